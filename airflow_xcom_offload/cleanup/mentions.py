"""Which writes the rows of the database keep alive.

Any mention of a write id counts, however the location is spelled and wherever in the row it stands: in a reference,
inside another value, in a pickle, or in the text that the UI saves.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from airflow_xcom_offload.cleanup.inventory import StoredWrite, run_name
from airflow_xcom_offload.cleanup.report import Kept
from airflow_xcom_offload.compat.xcom_tables import XComRow
from airflow_xcom_offload.errors import InvalidRowError, UnknownVersionError
from airflow_xcom_offload.format import keys, reference
from airflow_xcom_offload.format.keys import Write
from airflow_xcom_offload.format.reference import Inline, Reference

#: Every row of ours holds this.
OUR_ROWS = (reference.PACKAGE.encode(),)
#: A row that holds none of these says nothing of our objects, so the database need not send it.
MARKS = (*OUR_ROWS, *(suffix.encode() for suffix in (keys.TABLE, keys.BUNDLE, keys.BYTES)))

_WRITE_ID = re.compile(rb"[0-9a-f]{32}(?![0-9a-f])")
_ROW_CLASS = f"{reference.PACKAGE}.".encode()


class Mentions:
    """Remembers only what concerns the writes that it was given, so memory does not grow with the number of rows."""

    def __init__(self, writes: Iterable[StoredWrite]) -> None:
        self._runs_by_id = {stored.write.id: stored.run for stored in writes}
        self._runs = set(self._runs_by_id.values())
        self._reasons: dict[str, Kept | None] = dict.fromkeys(self._runs_by_id)
        #: A damaged row may have lost some of its ids, and could have named any object of its run.
        self._doubtful_runs: set[str] = set()
        #: For each run, the rows whose indexes name further writes.
        self.sharing: dict[str, dict[Reference | Inline, Kept]] = defaultdict(dict)
        self.unreadable_rows = 0

    def read(self, rows: Iterable[XComRow], reason: Kept, table: str = "") -> None:
        """Raises ``UnknownVersionError``: a later format may refer to objects in another way."""
        for row in rows:
            ids = self.add(map(bytes.decode, _WRITE_ID.findall(row.data)), reason)
            try:
                ours = our_rows_in(row.data)
            except UnknownVersionError as error:
                error.xcom = f"Table {table}" if table else str(row.origin)
                raise
            if ours is None:
                self.unreadable_rows += 1
                self._doubtful_runs.update(map(self._runs_by_id.__getitem__, ids))
                self._doubtful_runs.add(run_name(row.origin.dag_id, row.origin.run_id))
            for inner in ours or ():
                root = write_at(inner.uri) if isinstance(inner, Reference) and inner.shares else None
                if root and (run := keys.caseless(root.dag, root.run)) in self._runs:
                    self.sharing[run].setdefault(inner, reason)

    def add(self, ids: Iterable[str], reason: Kept) -> list[str]:
        """Note that some writes are needed, and return the ids that are known."""
        known = [write_id for write_id in ids if write_id in self._reasons]
        for write_id in known:
            self._reasons[write_id] = self._reasons[write_id] or reason
        return known

    def naming(self, stored: StoredWrite) -> Kept | None:
        return None if stored.kind == "temporary" else self._reasons[stored.write.id]

    def keeping(self, stored: StoredWrite) -> Kept | None:
        return self.naming(stored) or (Kept.UNREADABLE_ROW if stored.run in self._doubtful_runs else None)


def our_rows_in(data: bytes) -> list[Reference | Inline] | None:
    """Return None if one cannot be read. Nearly always, the value is just one of our rows."""
    if _ROW_CLASS not in data:
        return []
    nested = []

    def note(inner: dict[str, Any]) -> dict[str, Any]:
        nested.append(reference.parse(inner))
        return inner

    try:
        if row := reference.parse(msgspec.json.decode(data)):
            return [row]
        json.loads(data, object_hook=note)
    except UnknownVersionError:
        raise
    except (InvalidRowError, msgspec.DecodeError, ValueError, RecursionError):
        return None
    return [row for row in nested if row]


def write_at(uri: str) -> Write | None:
    return Write.of_key(keys.key_in(uri))
