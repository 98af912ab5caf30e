"""The sweep that ``gc`` and ``SweepOperator`` share. They differ in what they can ask, which is the ``Checker``."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import suppress
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import Protocol

from airflow_xcom_offload.cleanup.deletions import Deletions, Why
from airflow_xcom_offload.cleanup.inventory import (
    StoredWrite,
    distinct_locations,
    is_own,
    list_objects,
    other_installations,
    whole_writes,
)
from airflow_xcom_offload.cleanup.progress import Track, untracked
from airflow_xcom_offload.cleanup.report import Kept, Needed, Report
from airflow_xcom_offload.cleanup.retention import Retention
from airflow_xcom_offload.compat.variables import VariablesUnavailable
from airflow_xcom_offload.config import addresses
from airflow_xcom_offload.config.durations import format_duration
from airflow_xcom_offload.config.settings import Settings
from airflow_xcom_offload.format.expiry import Expiry
from airflow_xcom_offload.format.keys import Write, is_our_folder

FIRST_BATCH = 1000


class Checker(Protocol):
    def examine(self, writes: list[StoredWrite], swept: list[StoredWrite], cutoff: float) -> Needed:
        """Say which writes are needed. Called once, after the listing. Only those in ``swept`` can be deleted."""

    def check_again(self, writes: list[StoredWrite]) -> Needed:
        """Say which of these are needed now."""

    def expired_runs(self, writes: list[StoredWrite], retention: Retention) -> dict[str, str]:
        """Say which of these writes' runs have expired now, and give the DAG id of each."""

    def signs_of_another_writer(self, unneeded: list[StoredWrite], in_use: list[StoredWrite]) -> list[str]:
        """Give the reasons to think that some other database needs these."""


class Sweep:
    """``find``, then perhaps ``delete``. Either may raise, and ``report`` then holds what was done before."""

    def __init__(
        self,
        settings: Settings,
        checker: Checker,
        older_than: timedelta,
        address: str | None,
        *,
        installations: Collection[str] = (),
        only_writer: bool = False,
        chosen: Callable[[Write], bool] = bool,
        track: Track = untracked,
    ) -> None:
        """``address`` is the database's, as the scheduler knows it."""
        self._settings, self._checker, self._older_than, self._track = settings, checker, older_than, track
        self._address, self._named, self._only_writer, self._chosen = address, set(installations), only_writer, chosen
        self._should_sweep = self._named.__contains__ if self._named else cache(is_own)
        self._retention = Retention(settings)
        # Taken before the listing, so that whatever is written from now on is too young.
        self._cutoff = time.time() - older_than.total_seconds()
        self._unused_records: list[StoredWrite] = []
        #: For each run that has expired.
        self._dag_of: dict[str, str] = {}
        self.report = Report(Deletions(settings))

    def find(self) -> None:
        report = self.report
        listed = whole_writes(list_objects(self._settings, self._track, report.ignored))
        writes = [stored for stored in listed if stored.kind != "record"]
        swept, records = self._swept(writes), self._swept([stored for stored in listed if stored.kind == "record"])
        # An object is written before its row, so rows that are read after the listing cover it.
        needed = self._checker.examine(listed, swept + records, self._cutoff)
        others = other_installations(writes)
        in_use = [stored for stored in writes if needed.get(stored) is Kept.IN_USE]
        for stored in in_use:
            if stored.write.installation in others:
                others[stored.write.installation].in_use.add(stored.entries)
        report.other_installations = [other for other in others.values() if other.id not in self._named]
        # The choice limits what goes, but not the search for signs of another writer.
        chosen = [stored for stored in swept if self._chosen(stored.write)]
        expired, orphans = self._expired(chosen, needed), []
        for stored in chosen:
            if stored in expired:
                continue
            if stored in needed or stored.modified >= self._cutoff:
                report.kept[needed.get(stored, Kept.TOO_YOUNG)].add(stored.entries)
            else:
                orphans.append(stored)
        report.orphans, report.expired = _in_order(orphans), _in_order(expired)
        unused = (record for record in records if record not in needed and record.modified < self._cutoff)
        self._unused_records = _in_order(record for record in unused if self._chosen(record.write))
        if (orphans or expired or self._unused_records) and not self._only_writer:
            report.signs = self._signs(swept, needed, in_use, others.keys())
        report.deletions.ask_about([*orphans, *expired])

    def delete(self) -> None:
        if self.report.signs:
            return
        self._in_batches(self.report.orphans + self._unused_records, "Deleting orphans", self._checker.check_again)
        self._in_batches(self.report.expired, "Deleting expired values", self._not_expired, self._why_expired)
        for location in distinct_locations(self._settings):
            self.report.empty_folders += self._settings.store(location).remove_empty_folders(
                self._cutoff, lambda folder: is_our_folder(folder) and self._should_sweep(folder.partition("/")[0])
            )
        # Clean-up also works for a database user who may only read.
        with suppress(VariablesUnavailable):
            if self._address:
                addresses.note(self._address, is_confirmed=self._only_writer)

    def _swept(self, writes: list[StoredWrite]) -> list[StoredWrite]:
        return [stored for stored in writes if self._should_sweep(stored.write.installation)]

    def _expired(self, swept: list[StoredWrite], needed: Needed) -> set[StoredWrite]:
        if not self._retention.is_set:
            return set()
        dag_of = self._dag_of = self._checker.expired_runs(
            list(filter(self._retention.may_apply_to, swept)), self._retention
        )
        # A late write that no row here names may be another database's, so it waits like any orphan.
        return {
            stored
            for stored in swept
            if stored.run in dag_of
            and (stored in needed or self._retention.has_passed(dag_of[stored.run], stored.modified))
        }

    def _signs(
        self, swept: list[StoredWrite], needed: Needed, in_use: list[StoredWrite], others: Set[str]
    ) -> list[str]:
        """Another id whose recent values are used here, such as the workers', is judged like our own."""
        recent = [stored for stored in swept if stored.modified >= self._cutoff]
        foreign = others - {stored.write.installation for stored in recent if needed.get(stored) is Kept.IN_USE}
        signs = [
            f"{other} was written to in the last {format_duration(self._older_than)}, so it is not abandoned."
            for other in sorted(foreign & {stored.write.installation for stored in recent})
        ]
        unneeded = [stored for stored in swept if stored not in needed and stored.write.installation not in foreign]
        return (
            signs + addresses.sign_of_a_clone(self._address) + self._checker.signs_of_another_writer(unneeded, in_use)
        )

    def _in_batches(
        self, writes: list[StoredWrite], what: str, check: Callable[[list[StoredWrite]], Needed], why: Why | None = None
    ) -> None:
        """Each batch is checked again just before it goes."""
        size, left = FIRST_BATCH, iter(self._track(writes, what, len(writes)))
        while batch := list(islice(left, size)):
            started = time.monotonic()
            needed = check(batch)
            checked = time.monotonic()
            for stored, reason in needed.items():
                self.report.kept[reason].add(stored.entries)
            self.report.deletions.delete([stored for stored in batch if stored not in needed], why)
            # A check can read a whole run's rows. Repeating a slow one for small batches would take quadratic time.
            if checked - started > time.monotonic() - checked:
                size *= 2

    def _not_expired(self, batch: list[StoredWrite]) -> Needed:
        expired = self._checker.expired_runs(batch, self._retention)
        return {stored: Kept.UNFINISHED_RUN for stored in batch if stored.run not in expired}

    def _why_expired(self, stored: StoredWrite) -> Expiry:
        return self._retention.expiry(self._dag_of[stored.run])


def _in_order(writes: Iterable[StoredWrite]) -> list[StoredWrite]:
    """Finding rows by run is quick, so the writes that do not tell theirs are kept together."""
    return sorted(writes, key=lambda stored: (stored.location.url, not stored.write.run_ids, stored.entries[0].key))
