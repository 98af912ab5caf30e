"""Airflow Variables, wherever this process can reach them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2
from airflow_xcom_offload.compat.context import in_isolated_task


class VariablesUnavailable(Exception):
    pass


def get(key: str) -> str | None:
    """Return None if there is no such Variable, which the task SDK also reports for a failed lookup."""
    value = _call(lambda variable: variable.get(key, None))
    return None if value is None else str(value)


def put(key: str, value: str, description: str) -> None:
    _call(lambda variable: variable.set(key, value, description=description))


def _call(action: Callable[[Any], Any]) -> Any:
    try:
        return action(_variable_class())
    except BaseException as error:
        # Airflow 3.3 raises this BaseException for a lookup on a busy event loop.
        if isinstance(error, Exception) or type(error).__name__ == "DeadlockImminentError":
            raise VariablesUnavailable(type(error).__name__) from error
        raise


def _variable_class() -> Any:
    if in_isolated_task():
        return import_module("airflow.sdk").Variable
    # On Airflow 3, a process with no supervisor has the database only if it has loaded the models.
    if AIRFLOW_2 or "airflow.models.xcom" in sys.modules:
        return import_module("airflow.models.variable").Variable
    raise LookupError("neither a task nor a process with database access")
