"""Names, labels and other single values in a table's details."""

from __future__ import annotations

from typing import Any

from airflow_xcom_offload.codecs import values
from airflow_xcom_offload.errors import UnsupportedValueError


def pack(value: Any, place: str) -> str | bytes | None:
    """Keep None and plain text, and turn anything else into bytes in our value encoding."""
    if value is None or (type(value) is str and value.isascii()):
        return value
    try:
        return values.dumps(value)
    except UnsupportedValueError as error:
        raise error.inside(place) from error.__cause__


def unpack(packed: str | bytes | None) -> Any:
    return values.loads(packed) if isinstance(packed, bytes) else packed


def as_text(label: Any) -> str:
    """Return a label as other readers will see it."""
    text = "_".join(filter(None, map(as_text, label))) if isinstance(label, tuple) else str(label)
    if text.isascii() and text.isprintable():
        return text
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
