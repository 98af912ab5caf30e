"""The only code that knows Airflow's versions or its private names."""

import airflow

AIRFLOW_VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_2 = AIRFLOW_VERSION < (3, 0)
