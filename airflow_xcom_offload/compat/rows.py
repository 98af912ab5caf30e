"""The form of a row. Airflow 3 passes decoded JSON to and from the hooks; Airflow 2 passes bytes."""

from __future__ import annotations

import json
from functools import cache
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2

#: The migration to Airflow 3 rewrites these in every row; early releases do so inside strings too.
_MIGRATION_ESCAPES = {"NaN": r"Na\u004e", "Infinity": r"\u0049nfinity", r"\u0000": r"\\u00750000"}
_JSON_STARTS = (b"{", b'"')


@cache
def stock_backend() -> Any:
    import_module("airflow")
    return import_module("airflow.models.xcom" if AIRFLOW_2 else "airflow.sdk.bases.xcom").BaseXCom


def as_stored(row: Any, text: str | None = None) -> Any:
    """Return what the write hook must, for a row and its JSON text if that is at hand."""
    if not AIRFLOW_2:
        return row
    text = text or json.dumps(row)
    for original, escaped in _MIGRATION_ESCAPES.items():
        text = text.replace(original, escaped)
    return text.encode()


def peek(stored: Any, *marks: bytes) -> Any:
    """Return a stored row as plain JSON. On Airflow 2, return None instead unless it holds one of the marks."""
    if not isinstance(stored, bytes | memoryview):
        return stored
    data = bytes(stored)
    return json.loads(data) if data.startswith(_JSON_STARTS) and any(mark in data for mark in marks) else None


def stored_value_for_purge(xcom: Any, session: Any) -> Any:
    """Airflow 2 has replaced the value with its printed line by now, so read the column again."""
    if not AIRFLOW_2 or session is None or isinstance(xcom.value, bytes):
        return xcom.value
    model = stock_backend()
    coordinates = {name: getattr(xcom, name) for name in ("dag_run_id", "task_id", "map_index", "key")}
    return session.query(model.value).filter_by(**coordinates).scalar()
