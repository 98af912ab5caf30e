"""The DAGs of ``test_real_runs.py``."""

from datetime import timedelta

from airflow_xcom_offload.compat import AIRFLOW_2

if AIRFLOW_2:
    from airflow.decorators import dag, task
else:
    from airflow.sdk import dag, task

PADDING = "x" * 100_000


@task
def overwrite(ti=None):
    ti.xcom_push("twice", f"first{PADDING}")
    ti.xcom_push("twice", f"second{PADDING}")


@task(retries=1, retry_delay=timedelta(0))
def flaky(ti=None):
    ti.xcom_push("try", f"{ti.try_number}{PADDING}")
    if ti.try_number == 1:
        raise RuntimeError("The first try fails.")


@task
def mapped(number):
    return f"{number}{PADDING}"


@dag(schedule=None)
def kept():
    overwrite(), flaky(), mapped.expand(number=[0, 1])


@dag(schedule=None)
def doomed():
    mapped(0)


@dag(schedule=None)
def gone():
    mapped(0)


kept(), doomed(), gone()
