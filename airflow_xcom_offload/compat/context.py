"""The task that this code is running in."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2


def in_isolated_task() -> bool:
    """Whether this is an Airflow 3 task, which reaches Airflow only through the task SDK."""
    return hasattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS")


def running_task() -> Any:
    """Return the task instance, or None outside a task."""
    module = import_module("airflow.operators.python" if AIRFLOW_2 else "airflow.sdk")
    try:
        return module.get_current_context()["ti"]
    # Airflow 2 raises its own exception, and Airflow 3 a RuntimeError.
    except Exception:
        return None
