"""The DAGs that ``benchmarks.tasks`` runs: one value from one task to the next, plainly and with care."""

import json
import os
import pickle
from pathlib import Path

import pandas  # noqa: F401
from airflow.sdk import DAG, task


def produce(file):
    return pickle.loads(Path(file).read_bytes())


def take_argument(value):
    return len(value)


def pull(ti=None):
    return len(ti.xcom_pull(task_ids="produce"))


for name, file in json.loads(os.environ["BENCHMARK_VALUES"]).items():
    with DAG(f"{name}-plain"):
        task(take_argument)(task(produce)(file))
    with DAG(f"{name}-careful"):
        task(produce, show_return_value_in_logs=False)(file) >> task(pull)()
