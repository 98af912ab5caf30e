"""The sweep as a task runs it on Airflow 3, but with answers from the database in place of the task SDK's."""

from datetime import timedelta

from airflow_xcom_offload.cleanup.by_runs import RunChecker
from airflow_xcom_offload.cleanup.sweep import Sweep
from airflow_xcom_offload.compat import runs
from airflow_xcom_offload.config import settings


class RunsInDatabase:
    def count(self, dag_id, run_ids):
        return len(runs.existing((dag_id, run_id) for run_id in run_ids))

    def ends(self, dag_id, run_ids, newest_first):
        over = {(dag_id, run_id) for run_id in run_ids} - runs.unfinished() - runs.latest_successful([dag_id])
        return {run_id: run.ended for (_, run_id), run in runs.existing(over).items() if run.ended}


def found(answers=None, **options):
    sweep = Sweep(settings.current(), RunChecker(answers or RunsInDatabase(), **options), timedelta(days=7), None)
    sweep.find()
    return sweep
