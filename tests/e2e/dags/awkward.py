"""Small values that a database or Airflow's own encoding would reject or alter, with a few others."""

import datetime as dt
import decimal
import math
import uuid

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task


def values():
    import numpy as np
    import pandas as pd

    return {
        "nan": {"loss": math.nan, "bound": -math.inf},
        "nul": "a\x00b",
        "nul_in_key": {"a\x00": 1},
        "escaped_nul": r"a\u0000b",
        "surrogate": "report-\udce9.csv",
        "emoji": "\N{GRINNING FACE} é",
        "huge_int": [2**70, -(2**64)],
        "large_floats": [1e16, 1e22, 1.7e308, 5e-324],
        "bytes": b"\x00\xff\x10",
        "decimal": decimal.Decimal("12345678901234567890.123456789"),
        "uuid": uuid.UUID(int=7),
        "dates": [dt.date(2025, 3, 1), dt.time(9, 30), dt.timedelta(days=2, microseconds=1)],
        "set": {1, 2, 3},
        "json_text": '{"a": NaN}',
        "nan_in_text": ["NaN", "got NaN, then Infinity", {"note": "[NaN]"}],
        "valid_json_text": '{"a": 1}',
        "path_text": "s3://bucket/xcom/part-0.parquet",
        "legacy_envelope": {"__type": "dict", "__var": {"a": 1}},
        "deep": nested(150),
        "array": np.arange(12, dtype="int16").reshape(3, 4),
        # Labels are numbers, since text has different dtypes in pandas 2 and 3.
        "frame": pd.DataFrame([[1, 0.5], [2, math.nan]]),
        "ordinary": {"rows": 3, "names": ["a", "b"]},
        "large_list": list(range(50_000)),
        "large_frame": pd.DataFrame(np.random.default_rng(0).random((25_000, 2))),
    }


def nested(depth):
    return [nested(depth - 1)] if depth else []


@task
def push(ti=None):
    for key, value in values().items():
        ti.xcom_push(key=key, value=value)


@task
def pull(source, ti=None):
    from tests.support.compare import assert_same

    for key, value in values().items():
        print("Comparing", key)
        assert_same(ti.xcom_pull(task_ids="push", key=key, **source), value)
    return len(values())


@dag(schedule=None)
def awkward():
    push() >> pull({})


@dag(schedule=None)
def awkward_later():
    pull({"dag_id": "awkward", "run_id": "{{ var.value.earlier_run }}"})


awkward()
awkward_later()
