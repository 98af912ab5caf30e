"""The base class of operators."""

from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2

BaseOperator: Any = import_module("airflow.models.baseoperator" if AIRFLOW_2 else "airflow.sdk").BaseOperator
