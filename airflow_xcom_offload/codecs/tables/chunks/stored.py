"""What a stored table's header says about each of its columns."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from airflow_xcom_offload.codecs.tables.descriptions import Category, Details, polars_columns
from airflow_xcom_offload.codecs.tables.file import TableFile
from airflow_xcom_offload.codecs.tables.header import Header


def described(file: TableFile) -> tuple[Header, list[Any]]:
    """Return the header in records, and a description of each column. A level of a MultiIndex is like a category."""
    header = file.header
    if header.library == "pyarrow":
        return header, [None] * len(file.schema)
    if header.library == "polars":
        return header, polars_columns(header.details)
    details = Details.of(header.details)
    levels: list[Any] = []
    if index := details.index:
        coded = [Category(level.values, level.packed, False) for level in index.levels]
        levels = [index.values] if index.values else index.arrays or coded
    return replace(header, details=details), [*details.columns, *levels]
