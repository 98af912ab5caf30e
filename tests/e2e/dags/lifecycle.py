"""Retries, clears, mapping and skips, for a scheduler with threshold 0."""

from airflow.providers.standard.operators.python import ShortCircuitOperator
from airflow.sdk import dag, task


@task
def nothing(item=None):
    pass


@dag(schedule=None)
def retried():
    @task(retries=1, retry_delay=1)
    def flaky(ti=None):
        ti.xcom_push(key="attempt", value=ti.try_number)
        if ti.try_number == 1:
            raise RuntimeError("The first try fails after its push.")

    @task
    def check(ti=None):
        assert ti.xcom_pull(task_ids="flaky", key="attempt") == ti.try_number + 1

    flaky() >> check()


@dag(schedule=None)
def fanned_out():
    @task(multiple_outputs=True)
    def outputs():
        return {"numbers": [1, 2, 3], "a name": "odd"}

    @task
    def numbers(values, name):
        assert name == "odd"
        return values

    @task
    def double(number):
        return number * 2

    @task
    def gather(doubles):
        return doubles

    @task
    def check(doubles):
        assert type(doubles) is list
        assert doubles == [2, 4, 6]

    both = outputs()
    check(gather(double.expand(number=numbers(both["numbers"], both["a name"]))))


@dag(schedule=None)
def skips():
    @task.branch
    def branch():
        return "taken"

    branch() >> [nothing.override(task_id="taken")(), nothing.override(task_id="not_taken")()]
    gate = ShortCircuitOperator.partial(task_id="gate", python_callable=lambda is_open: is_open)
    gate.expand(op_args=[[False], [True]]) >> nothing.override(task_id="behind_gate").expand(item=[0, 1])


retried()
fanned_out()
skips()
