"""Where the viewer is. Tasks import this, so it must stay cheap."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote, urlencode

from airflow_xcom_offload.compat import AIRFLOW_VERSION, config
from airflow_xcom_offload.compat.origin import Origin

VIEWER_ROOT = "/xcom-offload"


def task_url(root: str, task: Iterable[str], /, **parameters: object) -> str:
    """A task instance's URL below Airflow's own root, or one of the viewer's. Parameters that are None are left out."""
    path = "/dags/{}/runs/{}/tasks/{}".format(*(quote(name, safe="") for name in task))
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{root}{path}?{query}".removesuffix("?")


def viewer_url(origin: Origin) -> str | None:
    """Return an XCom's page, or with an empty key its task's; None where this Airflow has no viewer.

    It is only a path unless ``[api] base_url`` is set.
    """
    if AIRFLOW_VERSION < (3, 1):
        return None
    root, index = config.base_url().rstrip("/") + VIEWER_ROOT, origin.map_index if origin.map_index >= 0 else None
    return task_url(root, origin[:3], key=origin.key or None, map_index=index)
