"""What the database can tell: an object is needed while a row refers to it, or may hold its URI."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from airflow_xcom_offload.cleanup import clones, contents
from airflow_xcom_offload.cleanup.contents import Row
from airflow_xcom_offload.cleanup.inventory import StoredWrite, group_by_run, run_name
from airflow_xcom_offload.cleanup.known_runs import Tries, existing_runs
from airflow_xcom_offload.cleanup.mentions import MARKS, OUR_ROWS, Mentions, our_rows_in
from airflow_xcom_offload.cleanup.progress import Track, untracked
from airflow_xcom_offload.cleanup.report import Kept, Needed
from airflow_xcom_offload.cleanup.retention import Retention
from airflow_xcom_offload.compat import runs, xcom_tables
from airflow_xcom_offload.compat.xcom_tables import XComRow
from airflow_xcom_offload.errors import OffloadError
from airflow_xcom_offload.format import keys
from airflow_xcom_offload.parallel import in_parallel


class RowChecker:
    def __init__(self, track: Track = untracked) -> None:
        self._track = track
        # A sweep asks again before each batch, and a large run spans many batches.
        self._shared_by = lru_cache(maxsize=4096)(contents.shared_by)
        self.mentions = Mentions([])
        self.archives: list[str] = []
        #: For each run that is kept because one of its values could not be read, the reason.
        self.unread_values: dict[str, str] = {}

    def examine(self, writes: list[StoredWrite], swept: list[StoredWrite], cutoff: float) -> Needed:
        self.mentions = Mentions(writes)
        needed = self._by_rows(writes, self._track(_every_row(), "Reading rows"))
        needed |= _of_latest_tries([stored for stored in swept if stored not in needed])
        # Only now is the store read, and only for the runs that would lose something.
        for find in (self._shared, self._quoted):
            needed |= find([stored for stored in swept if stored not in needed and stored.modified < cutoff])
        return needed

    def check_again(self, writes: list[StoredWrite]) -> Needed:
        run_ids = {stored.write.run_ids for stored in writes}
        rows = _every_row() if None in run_ids else xcom_tables.find_in_runs(list(filter(None, run_ids)), MARKS)
        needed = self._by_rows(writes, rows)
        for find in (_of_latest_tries, self._shared):
            needed |= find([stored for stored in writes if stored not in needed])
        return needed

    def expired_runs(self, writes: list[StoredWrite], retention: Retention) -> dict[str, str]:
        existing, expired = existing_runs(writes), {}
        kept = runs.unfinished() | runs.latest_successful(
            {run.id[0] for of_name in existing.values() for run in of_name}
        )
        for name, of_run in group_by_run(writes).items():
            if name in existing:
                ends = {run.id: None if run.id in kept else run.ended for run in existing[name]}
            elif (ids := of_run[0].write.run_ids) and any(map(self.mentions.naming, of_run)):
                # A run that was archived has no end but its last write. What no row names is an orphan instead.
                ends = {ids: max(stored.modified for stored in of_run)}
            else:
                continue
            if all(end and retention.has_passed(dag_id, end) for (dag_id, _), end in ends.items()):
                expired[name], _ = min(ends)
        return expired

    def signs_of_another_writer(self, unneeded: list[StoredWrite], in_use: list[StoredWrite]) -> list[str]:
        return clones.signs(unneeded, in_use)

    def _by_rows(self, writes: list[StoredWrite], rows: Iterable[XComRow]) -> Needed:
        """The order matters: a run that has finished has its rows, and ``db clean`` archives before it deletes."""
        unfinished = {run_name(*run): Kept.UNFINISHED_RUN for run in runs.unfinished()}
        self.mentions.read(rows, Kept.IN_USE)
        for name in sorted(set(xcom_tables.archives()).difference(self.archives)):
            self.mentions.read(self._track(xcom_tables.archived(name, MARKS), f"Reading {name}"), Kept.ARCHIVED, name)
            self.archives.append(name)
        reasons = ((stored, self.mentions.keeping(stored) or unfinished.get(stored.run)) for stored in writes)
        return {stored: reason for stored, reason in reasons if reason}

    def _shared(self, candidates: list[StoredWrite]) -> Needed:
        """The writes that only a bundle's index names."""
        by_run = group_by_run(stored for stored in candidates if stored.kind == "data")
        for run in by_run.keys() & self.mentions.sharing.keys():
            self._search(by_run[run], self._shared_by, self.mentions.sharing[run])
        return self._named(candidates)

    def _quoted(self, candidates: list[StoredWrite]) -> Needed:
        """What ``offload()`` wrote in an earlier try, and whose URI another task has kept inside our encoding."""
        by_run = group_by_run(filter(_may_have_been_passed_on, candidates))
        for run, same_name in existing_runs([of_run[0] for of_run in by_run.values()]).items():
            found = xcom_tables.find_in_runs([each.id for each in same_name], OUR_ROWS)
            rows = {ours: Kept.IN_USE for row in found for ours in our_rows_in(row.data) or ()}
            self._search(by_run[run], contents.quoted_by, rows)
        return self._named(candidates)

    def _search(self, of_run: list[StoredWrite], find: Callable[[Row], set[str]], rows: dict[Row, Kept]) -> None:
        try:
            for ids, reason in zip(in_parallel(find, rows, threads=contents.THREADS), rows.values(), strict=True):
                self.mentions.add(ids, reason)
        except OffloadError as error:
            self.unread_values[of_run[0].run] = str(error)
            self.mentions.add((stored.write.id for stored in of_run), Kept.UNREAD_VALUE)

    def _named(self, writes: list[StoredWrite]) -> Needed:
        return {stored: reason for stored in writes if (reason := self.mentions.naming(stored))}


def _of_latest_tries(candidates: list[StoredWrite]) -> Needed:
    """A URI can be passed on where no sweep sees it. A record of expiry has no try, so it lasts as its run does."""
    doubtful = [stored for stored in candidates if stored.kind == "record" or _may_be_from_offload(stored)]
    tries = Tries(doubtful)
    return {
        stored: Kept.LATEST_TRY if stored.write.attempt else Kept.UNKNOWN_TRY
        for stored in doubtful
        if tries.may_be_latest(stored)
    }


def _may_be_from_offload(stored: StoredWrite) -> bool:
    """Format 1 names a table from ``offload()`` as it does a table that was pushed alone."""
    write = stored.write
    if write.format == 1:
        return any(entry.key.endswith(write.id + keys.TABLE) for entry in stored.entries)
    return write.attempt is not None and stored.kind == "data"


def _may_have_been_passed_on(stored: StoredWrite) -> bool:
    """Encrypted data gives out no URI."""
    is_plain = not stored.entries[0].key.endswith(keys.ENCRYPTED)
    return stored.write.attempt is not None and stored.kind == "data" and is_plain


def _every_row() -> Iterable[XComRow]:
    return xcom_tables.find(marks=MARKS, ordered=False)
