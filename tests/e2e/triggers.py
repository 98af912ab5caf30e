"""A trigger must live outside its DAG's file, where the triggerer can import it."""

import asyncio

from airflow.triggers.base import BaseTrigger, TriggerEvent


class EchoTrigger(BaseTrigger):
    """Pulls a value several times at once, and pushes each copy, on the triggerer's event loop."""

    def __init__(self, ids):
        super().__init__()
        self.ids = ids

    def serialize(self):
        return f"{__name__}.EchoTrigger", {"ids": self.ids}

    async def run(self):
        # Until the store is open, Airflow may refuse a subtask the connection. The event carries that error.
        [refusal] = await asyncio.gather(self._echo(0), return_exceptions=True)
        await self._echo(0)
        await asyncio.gather(self._echo(1), self._echo(2))
        yield TriggerEvent(repr(refusal))

    async def _echo(self, number):
        from airflow.sdk.execution_time.xcom import XCom

        value = await XCom.aget_one(key="return_value", **self.ids | {"task_id": "produce"})
        await XCom.aset(f"copy_{number}", value, **self.ids)
