"""What the viewer needs from Airflow 3's API server."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from starlette.types import Send


def xcom_read_check() -> Any:
    """Return the dependency that guards Airflow's own XCom routes. It checks the path parameter ``dag_id``."""
    security = import_module("airflow.api_fastapi.core_api.security")
    return security.requires_access_dag(method="GET", access_entity=security.DagAccessEntity.XCOM)


async def break_connection(send: Send) -> None:
    """End a response that has begun, so that the client sees that it is incomplete.

    Raising is not enough: Airflow wraps plugins in Starlette's ``BaseHTTPMiddleware``, which then ends the response
    as if all were well. It does pass on any body, and a server that is given one that is not bytes hangs up.
    """
    await send({"type": "http.response.body", "body": _BrokenOffDownload(), "more_body": True})


class _BrokenOffDownload:
    """Named for the server's log, where it appears in a ``TypeError``."""
