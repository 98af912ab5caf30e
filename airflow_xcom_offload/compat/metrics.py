"""Our metrics, sent through Airflow's own StatsD or OpenTelemetry client. Nothing here raises."""

from __future__ import annotations

import atexit
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import Any, Literal

from airflow_xcom_offload.compat import AIRFLOW_VERSION, config

log = logging.getLogger(__name__)

#: A ``load`` is one pull. A ``read`` is one request for a pull, a handle or a preview.
Work = Literal["offload", "load", "read"]

_TAGGING_CLIENTS = ("otel_on", "statsd_datadog_enabled")
#: Leaves room for the rest of a name within the 250 characters that Airflow allows.
_LONGEST_NAME_PART = 150
_FLUSH_MILLISECONDS = 3000


class Measure:
    size: int = 0


@contextmanager
def measured(work: Work, dag_id: str, store: str) -> Iterator[Measure]:
    """Time the block and count its failure. It sets the size. ``store`` is a location's scheme."""
    measure, started = Measure(), time.perf_counter()
    try:
        yield measure
    except Exception:
        failed(work, dag_id, store)
        raise
    succeeded(work, dag_id, store, measure.size, time.perf_counter() - started)


def succeeded(work: Work, dag_id: str, store: str, size: int, seconds: float) -> None:
    _send("incr", f"{work}.bytes", size, dag_id, store)
    _send("timing", f"{work}.duration", timedelta(seconds=seconds), dag_id, store)


def failed(work: Work, dag_id: str, store: str) -> None:
    _send("incr", f"{work}.failures", 1, dag_id, store)


def freed(dag_id: str, store: str, size: int) -> None:
    _send("incr", "freed.bytes", size, dag_id, store)


def flush() -> None:
    """OpenTelemetry sends once a minute, and not every Airflow makes it send before a task's process ends."""
    with suppress(Exception):
        if _client.cache_info().currsize and _is_on("otel_on"):
            import_module("opentelemetry.metrics").get_meter_provider().force_flush(_FLUSH_MILLISECONDS)


def _send(method: str, name: str, amount: object, dag_id: str, store: str) -> None:
    try:
        if not _is_on("statsd_on", *_TAGGING_CLIENTS):
            return
        send = getattr(_client(), method)
        tags = {"store": _name_part(store), "dag_id": _name_part(dag_id, keep=".")}
        send(f"xcom_offload.{name}", amount, tags=tags)
        if not _is_on("statsd_influxdb_enabled", *_TAGGING_CLIENTS):
            # Plain StatsD drops tags. Airflow's own metrics come under two names for the same reason.
            send(f"xcom_offload.{name}.{_name_part(store)}.{_name_part(dag_id)}", amount)
    except Exception as error:
        log.debug("The metric %s was not sent: %r", name, error)


@cache
def _is_on(*options: str) -> bool:
    """Whether any of these is on. Airflow itself reads them once in a process."""
    return any(config.is_on("metrics", option) for option in options)


def _name_part(text: str, keep: str = "") -> str:
    return re.sub(f"[^A-Za-z0-9_{keep}-]", "_", text[:_LONGEST_NAME_PART]) or "unknown"


@cache
def _client() -> Any:
    atexit.register(flush)
    if AIRFLOW_VERSION < (3, 2):
        return import_module("airflow.stats").Stats
    # Outside a task, importing the serializer is what connects the client.
    import_module("airflow.sdk.serde")
    return import_module("airflow.sdk.observability.stats").Stats
