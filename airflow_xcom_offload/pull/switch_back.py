"""The classes that our rows name. Stock Airflow calls them once allow-listed, so switching back loses nothing."""

from __future__ import annotations

from typing import Any

from airflow_xcom_offload.compat.serde import CLASSNAME, DATA, VERSION
from airflow_xcom_offload.format import reference
from airflow_xcom_offload.pull import own_row


class _Row:
    name: str

    @classmethod
    def deserialize(cls, data: Any, version: int) -> Any:
        row = reference.parse({CLASSNAME: f"{reference.PACKAGE}.{cls.name}", VERSION: version, DATA: data})
        assert row is not None, "the class name is ours"
        return own_row.load(row)


class ReferenceRow(_Row):
    """A row that points at an offloaded value."""

    name = "Reference"


class InlineRow(_Row):
    """A row that holds a small value in our own encoding."""

    name = "Inline"


# Rows name the classes thus.
Reference, Inline = ReferenceRow, InlineRow
