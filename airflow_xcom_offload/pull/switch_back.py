"""The classes that our rows name. Stock Airflow calls them once allow-listed, so switching back loses nothing."""

from __future__ import annotations

from typing import Any

from airflow_xcom_offload.compat import envelopes
from airflow_xcom_offload.format import reference
from airflow_xcom_offload.pull import own_row


class _Row:
    @classmethod
    def deserialize(cls, data: Any, version: int) -> Any:
        row = reference.parse(envelopes.wrap(f"{reference.PACKAGE}.{cls.__name__}", version, data))
        assert row is not None, "the class name is ours"
        return own_row.load(row)


class Reference(_Row):
    """A row that points at an offloaded value."""


class Inline(_Row):
    """A row that holds a small value in our own encoding."""
