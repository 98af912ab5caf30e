"""Every day, remove the offloaded XComs of DAG runs that have been deleted.

Trigger it with ``delete`` turned off to see what would go. Where the database can be reached,
``airflow-xcom-offload gc`` also finds the orphans of runs that still exist.
"""

from datetime import datetime, timezone

from airflow import DAG

from airflow_xcom_offload.operators import SweepOperator

with DAG(
    "xcom_maintenance",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    params={"delete": True, "older_than": "7d"},
    doc_md=__doc__,
    tags=["xcom-offload"],
) as dag:
    SweepOperator(task_id="sweep", delete="{{ params.delete }}", older_than="{{ params.older_than }}")
