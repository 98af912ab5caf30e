"""The Airflow plugin. Every Airflow process imports this, tasks included, so it must stay cheap."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin


class OffloadPlugin(AirflowPlugin):  # type: ignore[misc]
    name = "xcom_offload"
