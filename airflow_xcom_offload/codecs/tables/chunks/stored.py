"""What a table's header says about each of its columns."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from airflow_xcom_offload.codecs.tables.descriptions import Category, Details, Level, polars_columns, polars_details
from airflow_xcom_offload.codecs.tables.file import TableFile
from airflow_xcom_offload.codecs.tables.header import Header
from airflow_xcom_offload.codecs.tables.state import TableState


def described(table: TableFile | TableState) -> tuple[Header, list[Any]]:
    """Return the header in records, and a description of each column. A level of a MultiIndex is like a category."""
    header = table.header
    if header.library == "pyarrow":
        return header, [None] * len(table.schema)
    if header.library == "polars":
        return header, polars_columns(header.details)
    details = Details.of(header.details)
    levels: list[Any] = []
    if index := details.index:
        coded = [Category(level.values, level.packed, False) for level in index.levels]
        levels = [index.values] if index.values else index.arrays or coded
    return replace(header, details=details), [*details.columns, *levels]


def with_descriptions(header: Header, descriptions: list[Any]) -> Header:
    """The reverse of ``described``, for polars and pandas."""
    if header.library == "polars":
        return replace(header, details=polars_details(descriptions))
    width, index = len(descriptions) - len(header.index_columns), header.details.index
    if levels := descriptions[width:]:
        if index.levels and all(isinstance(level, Category) for level in levels):
            index = replace(index, levels=[Level(level.values, level.packed) for level in levels])
        else:
            index = replace(index, values=None, levels=[], arrays=levels)
    return replace(header, details=replace(header.details, columns=descriptions[:width], index=index))
