"""The only code that knows Airflow's versions or its private names.

Importing Airflow imports the configured backend, so modules that the backend imports reach Airflow inside functions.
"""

import sys
from importlib import metadata


def _installed_version() -> str:
    if loaded := getattr(sys.modules.get("airflow"), "__version__", None):
        return str(loaded)
    try:
        return metadata.version("apache-airflow-core")
    except metadata.PackageNotFoundError:
        return metadata.version("apache-airflow")


AIRFLOW_VERSION = tuple(int(part) for part in _installed_version().split(".")[:2])
AIRFLOW_2 = AIRFLOW_VERSION < (3, 0)
