"""What the configured locations hold, write by write."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, NamedTuple, TypeVar

import msgspec

from airflow_xcom_offload.cleanup.progress import Track
from airflow_xcom_offload.compat.variables import VariablesUnavailable
from airflow_xcom_offload.config import installation
from airflow_xcom_offload.config.settings import Settings
from airflow_xcom_offload.errors import DatabaseError
from airflow_xcom_offload.format.expiry import run_of_record
from airflow_xcom_offload.format.keys import UNCLAIMED, Write, caseless, folders_of
from airflow_xcom_offload.stores.base import Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.text import counted, format_size

Key = TypeVar("Key")
Kind = Literal["data", "temporary", "record"]

_folders_of = lru_cache(folders_of)


class Tally(msgspec.Struct):
    objects: int = 0
    size: int = 0

    def add(self, entries: Iterable[Entry]) -> Tally:
        for entry in entries:
            self.objects += 1
            self.size += entry.size
        return self

    def __str__(self) -> str:
        return f"{counted(self.objects, 'object')} ({format_size(self.size)})"


@dataclass(slots=True, eq=False)
class StoredWrite:
    """The objects of one write in one location. They stay or go together."""

    location: Location
    write: Write
    #: No row refers to a half-written file or to a record of expiry, though it may bear the row's id.
    kind: Kind
    entries: list[Entry]

    @property
    def modified(self) -> float:
        return max(entry.modified for entry in self.entries)

    @property
    def uris(self) -> list[str]:
        return [self.location.uri(entry.key) for entry in self.entries]

    @property
    def folders(self) -> tuple[str, str, str]:
        return self.write.dag, self.write.run, self.write.task

    @property
    def run(self) -> str:
        """A name for its run, as ``run_name`` gives it."""
        return sys.intern(caseless(self.write.dag, self.write.run))


class Scope(NamedTuple):
    """Exact ids. None stands for all."""

    dag_id: str
    run_id: str | None
    task_id: str | None

    def __str__(self) -> str:
        levels = zip(("DAG", "run", "task"), self, strict=True)
        return " of ".join(reversed([f"{level} {name!r}" for level, name in levels if name is not None]))

    def has(self, write: Write) -> bool:
        dag, run, task = _folders_of(self.dag_id, self.run_id or "", self.task_id or "")
        is_of_run = write.dag == dag and (self.run_id is None or write.run == run)
        return is_of_run and (self.task_id is None or write.task == task)


class OtherInstallation(msgspec.Struct):
    id: str
    about: str
    holds: Tally = msgspec.field(default_factory=Tally)
    #: The part that rows of this database refer to.
    in_use: Tally = msgspec.field(default_factory=Tally)
    last_written: float = 0

    def __str__(self) -> str:
        return f"{self.holds} under the id {self.id}: {self.about}"


def run_name(dag_id: str, run_id: str) -> str:
    """What to match a run with its objects by, since keys may cut its ids or change their case."""
    dag, run, _ = folders_of(dag_id, run_id, "")
    return caseless(dag, run)


def grouped(writes: Iterable[StoredWrite], by: Callable[[StoredWrite], Key]) -> dict[Key, list[StoredWrite]]:
    groups = defaultdict(list)
    for stored in writes:
        groups[by(stored)].append(stored)
    return dict(groups)


def group_by_run(writes: Iterable[StoredWrite]) -> dict[str, list[StoredWrite]]:
    return grouped(writes, lambda stored: stored.run)


def tally(writes: Iterable[StoredWrite]) -> Tally:
    return Tally().add(entry for stored in writes for entry in stored.entries)


def distinct_locations(settings: Settings) -> list[Location]:
    """A folder that is configured again through a symlink counts once."""
    found: dict[str, Location] = {}
    for location in settings.locations:
        name = os.path.realpath(f"/{location.prefix}") if location.scheme == "file" else location.url
        found.setdefault(name, location)
    return list(found.values())


def list_objects(settings: Settings, track: Track, ignored: Tally) -> Iterator[StoredWrite]:
    """Yield each object alone, and add to ``ignored`` the files whose names are not ones that we write."""
    locations = distinct_locations(settings)
    for location in locations:
        inner = [other for other in locations if location.key_of(other.url)]
        for entry in track(settings.store(location).list(), f"Listing {location.url}"):
            if inner and any(other.key_of(location.uri(entry.key)) for other in inner):
                continue
            write, kind = _write_of(entry.key)
            if write is None:
                ignored.add([entry])
            else:
                yield StoredWrite(location, write, kind, [entry])


def whole_writes(objects: Iterable[StoredWrite]) -> list[StoredWrite]:
    found: dict[tuple[Location, Kind], dict[Write, StoredWrite]] = defaultdict(dict)
    for stored in objects:
        alike = found[stored.location, stored.kind]
        if first := alike.get(stored.write):
            first.entries += stored.entries
        else:
            # Most ids repeat, and there may be millions of objects.
            installation_id, dag, run, task, *rest = stored.write
            stored.write = Write._make([*map(sys.intern, (installation_id, dag, run, task)), *rest])
            alike[stored.write] = stored
    return [stored for alike in found.values() for stored in alike.values()]


def _write_of(key: str) -> tuple[Write | None, Kind]:
    if (write := Write.of_key(key)) is None:
        return run_of_record(key), "record"
    return write, "temporary" if key.endswith(".tmp") else "data"


def other_installations(writes: Iterable[StoredWrite]) -> dict[str, OtherInstallation]:
    """Sum up the objects under every id that is not this installation's."""
    identify, found = cache(_identify), {}
    for stored in writes:
        if other := identify(stored.write.installation):
            found[other.id] = other
            other.holds.add(stored.entries)
            other.last_written = max(other.last_written, stored.modified)
    return dict(sorted(found.items()))


def is_own(installation_id: str) -> bool:
    return _identify(installation_id) is None


def _identify(installation_id: str) -> OtherInstallation | None:
    if installation_id == UNCLAIMED:
        return OtherInstallation(installation_id, "written by tasks that could not reach Variables, here or elsewhere")
    try:
        if installation.is_ours(installation_id):
            return None
        if installation.shares_seed(installation_id):
            return OtherInstallation(
                installation_id, "this database under another base_url: an earlier one, the workers', or a clone's"
            )
    except VariablesUnavailable as error:
        raise DatabaseError(
            f"Cannot read the Variables that tell whose objects these are ({error}). Check [core] fernet_key and "
            "the secrets backend."
        ) from None
    return OtherInstallation(installation_id, "unknown to this database")
