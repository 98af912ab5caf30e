"""What a running task can find out about DAG runs on Airflow 3, where it has only the task SDK."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_VERSION, runs
from airflow_xcom_offload.compat.connections import describe
from airflow_xcom_offload.errors import DatabaseError

log = logging.getLogger(__name__)

_END_OF_TIME = datetime(9000, 1, 1, tzinfo=timezone.utc)


class RunsThroughSdk:
    """Every lookup that fails raises ``DatabaseError``."""

    def __init__(self, task_instance: Any) -> None:
        self._task = task_instance

    def count(self, dag_id: str, run_ids: list[str]) -> int:
        """How many of these runs exist."""
        with _asking_about(dag_id):
            return int(self._task.get_dr_count(dag_id=dag_id, run_ids=run_ids))

    def ends(self, dag_id: str, run_ids: Sequence[str], newest_first: Sequence[str]) -> dict[str, float]:
        """When these existing runs ended, but for those that are not finished and the latest successful one.

        ``newest_first`` are all of the DAG's existing runs that have objects.
        """
        with _asking_about(dag_id):
            latest = [*filter(None, [_previous(dag_id, _END_OF_TIME, "success")])]
            if AIRFLOW_VERSION < (3, 2):
                found = _by_walking_back(dag_id, set(run_ids))
            else:
                found = [_run(dag_id, run_id) for run_id in run_ids]
                # No question finds the latest of the runs that have no logical date, so the store must tell.
                successes = (run for run_id in newest_first if (run := _run(dag_id, run_id)).state == "success")
                newest = next(successes, None)
                if newest and not (latest and latest[0].run_after >= newest.run_after):
                    latest.append(newest)
        kept = {run.run_id for run in latest}
        finished = (run for run in found if run.state in runs.FINISHED and run.end_date)
        return {run.run_id: run.end_date.timestamp() for run in finished if run.run_id not in kept}


def _by_walking_back(dag_id: str, wanted: set[str]) -> list[Any]:
    """Before Airflow 3.2, only the question for the run before a date gives a run's end."""
    found = []
    # By state, since these versions fail to describe a run that has not started.
    walks = [_each_previous(dag_id, state) for state in runs.FINISHED]
    while wanted and walks:
        walk = walks.pop(0)
        if run := next(walk, None):
            walks.append(walk)
            if run.run_id in wanted:
                wanted.remove(run.run_id)
                found.append(run)
    if wanted:
        log.info(
            "Keeping %d old runs of %r, such as %r, that are not finished or have no logical date. Before Airflow 3.2, "
            "only `airflow-xcom-offload gc` can apply retention to a run with no logical date.",
            *(len(wanted), dag_id, min(wanted)),
        )
    return found


def _each_previous(dag_id: str, state: str) -> Iterator[Any]:
    before = _END_OF_TIME
    try:
        while run := _previous(dag_id, before, state):
            yield run
            before = run.logical_date
    except Exception as error:
        # One run that was marked as failed before it started would otherwise stop every sweep.
        log.warning("Airflow cannot describe a %s run of %r, so older ones stay: %s", state, dag_id, describe(error))


def _previous(dag_id: str, before: datetime, state: str) -> Any:
    return _ask("GetPreviousDagRun", dag_id=dag_id, logical_date=before, state=state).dag_run


def _run(dag_id: str, run_id: str) -> Any:
    return _ask("GetDagRun", dag_id=dag_id, run_id=run_id)


def _ask(question: str, **fields: object) -> Any:
    """The task instance has methods for these questions only about its own DAG."""
    message = getattr(import_module("airflow.sdk.execution_time.comms"), question)(**fields)
    return import_module("airflow.sdk.execution_time.task_runner").SUPERVISOR_COMMS.send(message)


@contextmanager
def _asking_about(dag_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DatabaseError(
            f"Cannot ask Airflow about the runs of {dag_id!r} ({describe(error)}). Check the API server's log."
        ) from None
