"""What Airflow knows of DAG runs: from the database, or from a task."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from airflow_xcom_offload.compat import AIRFLOW_2, database
from airflow_xcom_offload.compat.connections import describe
from airflow_xcom_offload.errors import DatabaseError

#: A DAG id and a run id.
RunId = tuple[str, str]

_FINISHED = ("success", "failed")
_TASK_IS_ACTIVE = ("queued", "running", "restarting", "deferred")
_IDS_IN_A_QUERY = 500
#: ``airflow tasks test`` makes such a run, logs nothing about it, and deletes it.
TEMPORARY_RUN = "__airflow_temporary_run_"


class Run(NamedTuple):
    succeeded: bool
    #: Seconds since the epoch, as are the other times here.
    ended: float | None


def in_runs(table: Any, runs: Iterable[RunId]) -> Iterator[Any]:
    """Yield conditions that together select some runs, each in a form that every database answers from an index."""
    by_dag = defaultdict(list)
    for dag_id, run_id in runs:
        by_dag[dag_id].append(run_id)
    for dag_id, run_ids in by_dag.items():
        for start in range(0, len(run_ids), _IDS_IN_A_QUERY):
            yield sa.and_(table.c.dag_id == dag_id, table.c.run_id.in_(run_ids[start : start + _IDS_IN_A_QUERY]))


def unfinished() -> set[RunId]:
    """Runs that are not over, or in which a task is still at work."""
    run, task = _dag_run(), database.table("task_instance", "dag_id", "run_id", "state")
    open_runs = sa.select(run.c.dag_id, run.c.run_id).where(run.c.state.is_(None) | run.c.state.not_in(_FINISHED))
    open_tasks = sa.select(task.c.dag_id, task.c.run_id).where(task.c.state.in_(_TASK_IS_ACTIVE)).distinct()
    return {(dag_id, run_id) for dag_id, run_id in database.stream(open_runs, open_tasks)}


def existing(runs: Iterable[RunId]) -> dict[RunId, Run]:
    run = _dag_run()
    rows = database.stream(*(sa.select(run).where(condition) for condition in in_runs(run, runs)))
    return {(row.dag_id, row.run_id): Run(row.state == "success", _seconds(row.end_date)) for row in rows}


def any_exist() -> bool:
    return bool(list(database.stream(sa.select(_dag_run().c.dag_id).limit(1))))


def in_audit_log(runs: Iterable[RunId]) -> set[RunId]:
    """Which of these runs the audit log mentions. Deleting a run or a DAG leaves its entries."""
    log = _log()
    queries = (sa.select(log.c.dag_id, log.c.run_id).where(condition).distinct() for condition in in_runs(log, runs))
    return {(dag_id, run_id) for dag_id, run_id in database.stream(*queries)}


def audit_log_is_used() -> bool:
    """Whether the audit log shows any work on a DAG, or a ``db clean`` that may have removed the entries."""
    log = _log()
    query = sa.select(log.c.event).where(log.c.dag_id.is_not(None) | (log.c.event == "cli_cleanup")).limit(1)
    return bool(list(database.stream(query)))


def audit_log_complete_since() -> float | None:
    """From when the audit log has an entry for every task that ran; None if it cannot be relied on."""
    log, task = _log(), database.table("task_instance", times=("start_date",))
    first_start, last_start, last_clean, last_task = _times(
        sa.select(sa.func.min(log.c.dttm)).where(log.c.event == "running"),
        sa.select(sa.func.max(log.c.dttm)).where(log.c.event == "running"),
        sa.select(sa.func.max(log.c.dttm)).where(log.c.event == "cli_cleanup"),
        sa.select(sa.func.max(task.c.start_date)),
    )
    # The first releases of Airflow 3 do not log that a task starts.
    if first_start is None or (last_task or 0) > (last_start or 0) + 600:
        return None
    return max(first_start, last_clean or 0)


def last_activity() -> float | None:
    """When anything last happened in this database; None if no scheduler has ever used it."""
    job = database.table("job", times=("latest_heartbeat",))
    columns = job.c.latest_heartbeat, _log().c.dttm, _dag_run().c.end_date
    heartbeat, *others = _times(*(sa.select(sa.func.max(column)) for column in columns))
    return heartbeat and max(heartbeat, *(time or 0 for time in others))


def count_from_task(task_instance: Any, dag_id: str, run_ids: list[str]) -> int:
    """How many of these runs exist, asked in the way that a running task can. A failed lookup raises."""
    if AIRFLOW_2:
        return len(existing((dag_id, run_id) for run_id in run_ids))
    try:
        return int(task_instance.get_dr_count(dag_id=dag_id, run_ids=run_ids))
    except Exception as error:
        raise DatabaseError(
            f"Cannot ask Airflow which runs of {dag_id!r} exist ({describe(error)}). Check the API server's log."
        ) from None


def _dag_run() -> Any:
    return database.table("dag_run", "dag_id", "run_id", "state", times=("end_date",))


def _log() -> Any:
    return database.table("log", "dag_id", "run_id", "event", times=("dttm",))


def _times(*queries: Any) -> list[float | None]:
    return [_seconds(time) for (time,) in database.stream(*queries)]


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
