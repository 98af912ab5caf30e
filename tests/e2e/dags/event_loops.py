"""Pushes and pulls on a running event loop, while other requests to Airflow are in flight."""

import asyncio

from airflow.sdk import BaseOperator, dag, task

from tests.e2e.triggers import EchoTrigger

VALUE = "x" * 100_000


@task(show_return_value_in_logs=False)
def produce():
    return VALUE


@task
def check(ti=None):
    assert [ti.xcom_pull(task_ids="echo", key=f"copy_{number}") for number in range(3)] == [VALUE] * 3


class Echo(BaseOperator):
    def execute(self, context):
        ids = {"dag_id": self.dag_id, "run_id": context["run_id"], "task_id": self.task_id}
        self.defer(trigger=EchoTrigger(ids), method_name="resume")

    def resume(self, context, event):
        self.log.info("The first subtask ended with %s", event)


@dag(schedule=None)
def in_async_task():
    @task
    async def echo(ti=None):
        async def copy(number):
            await ti.axcom_push(f"copy_{number}", await ti.axcom_pull(task_ids="produce"))

        await asyncio.gather(*map(copy, range(3)))

    produce() >> echo() >> check()


@dag(schedule=None)
def in_trigger():
    produce() >> Echo(task_id="echo") >> check()


in_async_task()
in_trigger()
