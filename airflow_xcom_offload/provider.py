"""What Airflow learns from the provider entry point."""

from __future__ import annotations

from typing import Any

from airflow_xcom_offload import __version__


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-xcom-offload",
        "name": "XCom offload",
        "description": "Keeps small XComs in the database and moves large ones to object storage.",
        "versions": [__version__],
    }
