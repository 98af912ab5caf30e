"""Airflow Variables, wherever this process can reach them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2, AIRFLOW_VERSION, config
from airflow_xcom_offload.compat.connections import describe
from airflow_xcom_offload.compat.context import in_isolated_task
from airflow_xcom_offload.errors import DatabaseError

HAS_TEAMS = AIRFLOW_VERSION >= (3, 2)


class VariablesUnavailable(DatabaseError):
    """Airflow's Variables cannot be read or written from here."""


def belong_to_teams() -> bool:
    return HAS_TEAMS and config.is_on("core", "multi_team")


def get(key: str) -> str | None:
    """Return None if there is no such Variable, which the task SDK also reports for a failed lookup."""
    value = _call(lambda variable: variable.get(key, None))
    return None if value is None else str(value)


def exists(key: str) -> bool:
    """A process that has the database also finds those that belong to a team."""
    if get(key) is not None:
        return True
    if in_isolated_task() or not HAS_TEAMS:
        return False
    from airflow_xcom_offload.compat import variable_table

    team = variable_table.team_of(key)
    return team is not None and _call(lambda variable: variable.get(key, None, team_name=team)) is not None


def keys_from_task(prefix: str) -> list[str]:
    """The keys of a team's Variables. Only a task can ask for them, and only from Airflow 3.3."""
    with suppress(VariablesUnavailable):
        if in_isolated_task():
            return list(_call(lambda variable: [*variable.keys(prefix)]))
    return []


def put(key: str, value: str, description: str) -> None:
    _call(lambda variable: variable.set(key, value, description=description))


def _call(action: Callable[[Any], Any]) -> Any:
    try:
        return action(_variable_class())
    except BaseException as error:
        # Airflow 3.3 raises this BaseException for a lookup on a busy event loop.
        if isinstance(error, Exception) or type(error).__name__ == "DeadlockImminentError":
            raise VariablesUnavailable(describe(error)) from error
        raise


def _variable_class() -> Any:
    if in_isolated_task():
        return import_module("airflow.sdk").Variable
    # On Airflow 3, a process with no supervisor has the database only if it has loaded the models.
    if AIRFLOW_2 or "airflow.models.xcom" in sys.modules:
        return import_module("airflow.models.variable").Variable
    raise LookupError("this process is not a task's own, and has no access to the database")
