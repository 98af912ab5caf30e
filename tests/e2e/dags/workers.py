"""What must work when producer and consumer share only the database and the bucket."""

import random

from airflow.providers.standard.operators.python import PythonVirtualenvOperator
from airflow.sdk import dag, task


def noise(seed, size=100_000):
    return random.Random(seed).randbytes(size)


@dag(schedule=None)
def wide():
    @task(show_return_value_in_logs=False)
    def produce():
        return [noise(number) for number in range(100)]

    @task(show_return_value_in_logs=False)
    def reverse(item):
        return item[::-1]

    @task
    def check(items):
        assert list(items) == [noise(number)[::-1] for number in range(100)]

    check(reverse.expand(item=produce()))


def double_all(numbers):
    return [number * 2 for number in numbers]


@dag(schedule=None)
def in_virtualenv():
    @task(show_return_value_in_logs=False)
    def produce():
        return list(range(30_000))

    @task
    def check(doubles):
        assert doubles == list(range(0, 60_000, 2))

    double = PythonVirtualenvOperator(
        task_id="double",
        python_callable=double_all,
        op_args=[produce()],
        system_site_packages=False,
        expect_airflow=False,
        show_return_value_in_logs=False,
    )
    check(double.output)


@dag(schedule=None)
def daily():
    @task
    def produce(ti=None):
        if ti.run_id == "first":
            ti.xcom_push(key="state", value=noise("first"))

    @task
    def check(ti=None):
        assert ti.xcom_pull(task_ids="produce", key="state", include_prior_dates=True) == noise("first")

    produce() >> check()


@dag(schedule=None)
def neighbour():
    @task(queue="consumers")
    def check(ti=None):
        assert ti.xcom_pull(dag_id="daily", run_id="first", task_ids="produce", key="state") == noise("first")

    check()


@dag(schedule=None)
def killed():
    @task(retries=1, retry_delay=1, show_return_value_in_logs=False)
    def interrupted(ti=None):
        return noise(ti.try_number, 30 << 20)

    @task
    def check(ti=None):
        assert ti.xcom_pull(task_ids="interrupted") == noise(2, 30 << 20)

    interrupted() >> check()


wide()
in_virtualenv()
daily()
neighbour()
killed()
