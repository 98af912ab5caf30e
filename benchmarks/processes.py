"""Runs each measurement in a new process that has loaded what a task has when its code starts, and no more."""

import atexit
import compileall
import gc
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tests.support.isolation import isolate

# Airflow forks a task from its supervisor, and the DAG file then imports pandas.
_PRELOADED = ["airflow", "airflow.sdk.execution_time.supervisor", "airflow.sdk.execution_time.task_runner", "pandas"]


@cache
def scratch():
    """Return a temporary folder, and keep Airflow and every cloud client away from the machine's own settings."""
    folder = Path(tempfile.mkdtemp(prefix="xcom-offload-bench-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    isolate(AIRFLOW_HOME=str(folder / "home"), AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR", PYTHONWARNINGS="ignore")
    # An installed package has its bytecode; a checkout may not.
    compileall.compile_dir(find_spec("airflow_xcom_offload").submodule_search_locations[0], quiet=1)
    return folder


def in_new_process(function, *arguments, env=None):
    scratch()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context, initializer=_set_environment, initargs=(env or {},)) as pool:
        return pool.submit(function, *arguments).result()


def _set_environment(env):
    os.environ.update(env)


@dataclass
class Cost:
    seconds: float = 0
    #: How far resident memory rose above where it started.
    memory: int = 0


@contextmanager
def measured():
    """Linux only."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    cost, before, started = Cost(), _memory("VmRSS"), time.perf_counter()
    yield cost
    cost.seconds, cost.memory = time.perf_counter() - started, _memory("VmHWM") - before


def _memory(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
