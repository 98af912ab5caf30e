"""Single values that JSON and CSV have no type for."""

from __future__ import annotations

import base64
import datetime as dt
import math
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SECONDS = {"W": 7 * 86_400, "D": 86_400, "h": 3600, "m": 60, "s": 1}
NANOSECONDS = {unit: count * 10**9 for unit, count in _SECONDS.items()} | {"ms": 10**6, "us": 10**3, "ns": 1}


def portable(value: Any) -> Any:
    """Return a value as JSON can hold it: as text, unless it is a number of NumPy's or a kind of null."""
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numpy_time(value)
    if isinstance(value, np.generic) and value.dtype.char not in "gG":
        return elements(np.array([value]))[0]
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return _span(value)
    return str(value)


def elements(array: NDArray[Any]) -> list[Any]:
    """Like ``tolist``, but with no digits lost or invented."""
    dtype = array.dtype
    if array.ndim > 1:
        return list(map(elements, array))
    if dtype.names:
        fields = [elements(array[name]) for name in dtype.names]
        return [dict(zip(dtype.names, row, strict=True)) for row in zip(*fields, strict=True)]
    if dtype.kind == "f" and dtype.itemsize < 8:
        array = array.astype(str).astype(float)
    is_kept = dtype.kind in "Mm" or dtype.char in "gG"
    return list(array) if is_kept else array.tolist()


def number_text(number: float) -> str:
    if isinstance(number, int):
        # ``str`` refuses a very long int.
        return str(number if number.bit_length() < 2000 else Decimal(number))
    if math.isfinite(number):
        return float.__repr__(number)
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def duration(nanoseconds: int) -> str:
    """ISO 8601, such as ``P2DT1H0M30.5S``."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    decimals = f".{fraction:09}".rstrip("0") if fraction else ""
    return f"{'-' if nanoseconds < 0 else ''}P{days}DT{hours}H{minutes}M{seconds}{decimals}S"


def _span(span: Any) -> str | None:
    if hasattr(span, "asm8"):
        return _numpy_time(span.asm8)
    # pendulum's durations redefine the fields.
    days, seconds, micro = (getattr(dt.timedelta, name).__get__(span) for name in ("days", "seconds", "microseconds"))
    return duration(((days * 86400 + seconds) * 10**6 + micro) * 1000)


def _numpy_time(value: Any) -> str | None:
    if np.isnat(value):
        return None
    unit, step = np.datetime_data(value.dtype)
    if isinstance(value, np.timedelta64) and unit in NANOSECONDS:
        return duration(int(value.astype(np.int64)) * step * NANOSECONDS[unit])
    return str(value)
