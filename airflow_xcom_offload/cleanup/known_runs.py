"""What the database knows of the runs that some writes belong to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from airflow_xcom_offload.cleanup.inventory import StoredWrite, run_name
from airflow_xcom_offload.compat import runs
from airflow_xcom_offload.format.keys import Attempt, caseless, folders_of


def existing_runs(writes: Collection[StoredWrite]) -> dict[str, list[runs.Run]]:
    """By run name. Runs whose ids differ only in case have one name."""
    ids = {stored.write.run_ids for stored in writes}
    if None in ids:
        unknown = {stored.run for stored in writes if not stored.write.run_ids}
        ids.update(run_id for run_id in runs.all_ids() if run_name(*run_id) in unknown)
    found = defaultdict(list)
    for run_id, run in runs.existing(filter(None, ids)).items():
        found[run_name(*run_id)].append(run)
    return dict(found)


class Tries:
    """The number of each task's latest try."""

    def __init__(self, writes: Collection[StoredWrite]) -> None:
        self.runs = existing_runs(writes)
        tasks = {caseless(*stored.folders) for stored in writes}
        #: By task and map index. None stands for any index, and has the lowest number, which keeps the most.
        self._latest: dict[str, dict[int | None, int]] = defaultdict(dict)
        self._retried: set[str] = set()
        for latest in runs.tries(run.id for same_name in self.runs.values() for run in same_name):
            if (task := caseless(*folders_of(*latest.run, latest.task_id))) in tasks:
                numbers = self._latest[task]
                for index in (latest.map_index, None):
                    numbers[index] = min(latest.number, numbers.get(index, latest.number))
                if latest.number > 1:
                    self._retried.add(task)

    def may_be_latest(self, stored: StoredWrite) -> bool:
        """False only if its run is gone, or its task is known to have been tried again."""
        try_number, map_index = stored.write.attempt or Attempt(0)
        latest = self._latest[caseless(*stored.folders)].get(map_index, 0)
        return stored.run in self.runs and (try_number == 0 or try_number >= latest)

    def was_retried(self, stored: StoredWrite) -> bool:
        return caseless(*stored.folders) in self._retried
