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

# Airflow forks a task from its supervisor, and the DAG file then imports pandas.
_PRELOADED = ["airflow", "airflow.sdk.execution_time.supervisor", "airflow.sdk.execution_time.task_runner", "pandas"]
_CLOSED_PORT = "http://127.0.0.1:9"


@cache
def scratch():
    """Return a temporary folder, and keep Airflow and every cloud client away from the machine's own settings."""
    folder = Path(tempfile.mkdtemp(prefix="xcom-offload-bench-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "AZURE_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(folder / "home"),
        AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=_CLOSED_PORT,
        NO_GCE_CHECK="true",
        GCSFS_NO_TELEMETRY="1",
        STORAGE_EMULATOR_HOST=_CLOSED_PORT,
        PYTHONWARNINGS="ignore",
    )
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
