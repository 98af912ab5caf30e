"""The Airflow plugin. Every Airflow process imports this, tasks included, so it must stay cheap."""

from __future__ import annotations

from airflow_xcom_offload import macros, viewer
from airflow_xcom_offload.compat.plugins import HAS_TABS, AirflowPlugin


class OffloadPlugin(AirflowPlugin):  # type: ignore[misc]
    name = "xcom_offload"
    macros = [macros.table_uri]  # noqa: RUF012
    fastapi_apps = [viewer.MOUNT] if HAS_TABS else []
    external_views = [viewer.TAB] if HAS_TABS else []
