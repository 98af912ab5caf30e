"""Time and memory of a preview, in a new process, for values of about 2 GB on local disk.

Run ``python -m benchmarks.preview``. It exits with an error if a preview takes over 2 seconds or 200 MB.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from typing import Any

MOST_SECONDS, MOST_BYTES = 2, 200_000_000


def build(name: str, size: int) -> Any:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)

    def frame(size: int, width: int = 10) -> Any:
        return pd.DataFrame(random.random((width, size // 8 // width)).T, copy=False).add_prefix("c")

    def orders() -> Any:
        table = frame(size * 3 // 4)
        table["at"] = pd.date_range("2025", periods=len(table), freq="s", tz="UTC")
        table["city"] = pd.array(["Lisbon", "Nairobi", "Osaka"], "string[pyarrow]").take(np.arange(len(table)) % 3)
        return table

    def indexed() -> Any:
        table = frame(size * 9 // 10)
        rows = np.arange(len(table))
        return table.set_axis(pd.MultiIndex([range(len(table) // 20 + 1), range(20)], [rows // 20, rows % 20]))

    def records() -> Any:
        return [{"id": number, "body": random.bytes(5000).hex()} for number in range(size // 10_000)]

    return {
        "table": orders,
        "MultiIndex": indexed,
        "wide table": lambda: frame(size, 2000),
        "dict of 40 tables": lambda: {f"fold {number}": frame(size // 40) for number in range(40)},
        "array": lambda: random.random((size // 8000, 1000)),
        "transposed array": lambda: random.random((size // 8000, 1000)).T,
        "records": records,
        "text": lambda: random.bytes(size // 2).hex(),
        "bytes": lambda: random.bytes(size),
    }[name]()


CASES = (
    "table",
    "MultiIndex",
    "wide table",
    "dict of 40 tables",
    "array",
    "transposed array",
    "records",
    "text",
    "bytes",
)


def push(name: str, size: int) -> Any:
    from airflow_xcom_offload import OffloadXCom

    row = OffloadXCom.serialize_value(build(name, size), key="k", dag_id="d", run_id="r", task_id="t", map_index=-1)
    return json.loads(row) if isinstance(row, bytes) else row


def measure(row: Any) -> SimpleNamespace:
    """Count what the first preview adds to a process that has Airflow loaded, imports included."""
    from airflow_xcom_offload import OffloadXCom, reference, settings  # noqa: F401
    from airflow_xcom_offload.stored_value import StoredValue

    before, started = _peak_bytes(), time.perf_counter()
    from airflow_xcom_offload.inspection import preview

    content = reference.parse(row)
    assert content is not None
    shown = preview(StoredValue(content, settings.current()))
    assert shown.rows or shown.children or shown.text
    return SimpleNamespace(seconds=time.perf_counter() - started, bytes=_peak_bytes() - before, summary=content.summary)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--case", action="append", choices=CASES)
    options = parser.parse_args()
    print("| Value | Stored | Seconds | Added memory, MB |\n|---|---|---|---|")
    missed = False
    for name in options.case or CASES:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(
                AIRFLOW_HOME=home, AIRFLOW__XCOM_OFFLOAD__PATH=f"{home}/xcom", AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR"
            )
            result = in_new_process(measure, in_new_process(push, name, int(options.gigabytes * 1e9)))
        print(f"| {name} | {result.summary} | {result.seconds:.2f} | {result.bytes / 1e6:.0f} |", flush=True)
        missed |= result.seconds > MOST_SECONDS or result.bytes > MOST_BYTES
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
