"""The time zone of a column or a Timestamp. Instants are stored in UTC, so the zone only says how to show them."""

from __future__ import annotations

import datetime as dt
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

from dateutil.tz import tzlocal

from airflow_xcom_offload.codecs.registry import codec_for
from airflow_xcom_offload.codecs.tables.pandas.labels import pack, unpack


def name_of(zone: Any) -> str:
    """Return the zone as other readers will see it."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


def describe(zone: Any) -> Any:
    if zone is dt.timezone.utc:
        return "UTC"
    if isinstance(zone, tzlocal):  # boto3 puts it on the times that it returns.
        return "local"
    kind: type = type(zone)
    if kind.__module__.partition(".")[0] == "pytz":
        return ["pytz", zone.zone or zone.utcoffset(None) // dt.timedelta(minutes=1)]
    if codec_for(kind) is None and (offset := zone.utcoffset(None)) is not None:
        zone = dt.timezone(offset)
    return pack(zone, ", its time zone")


def rebuild(description: Any) -> Any:
    if isinstance(description, bytes):
        return unpack(description)
    if isinstance(description, str):
        return tzlocal() if description == "local" else dt.timezone.utc
    _, name = description
    if not find_spec("pytz"):  # pandas 2 uses it for every named zone, and pandas 3 does not install it.
        return ZoneInfo(name) if isinstance(name, str) else dt.timezone(dt.timedelta(minutes=name))
    import pytz

    return pytz.timezone(name) if isinstance(name, str) else pytz.FixedOffset(name)
