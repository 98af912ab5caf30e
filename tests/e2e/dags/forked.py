"""Tells what a task has imported before it has pushed or pulled anything."""

import sys

from airflow.sdk import dag, task


@dag(schedule=None)
def forked():
    @task
    def first():
        names = ("push.own_row", "pull.own_row", "stores.s3.client")
        assert all(f"airflow_xcom_offload.{name}" in sys.modules for name in names)

    first()


forked()
