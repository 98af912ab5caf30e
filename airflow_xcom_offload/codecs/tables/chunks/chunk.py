"""One chunk of a stream, as Arrow data that belongs to us."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from airflow_xcom_offload.codecs.tables.arrays import (
    array_from_ipc,
    array_to_ipc,
    chunks_of,
    from_ipc,
    make_table,
    to_ipc,
)
from airflow_xcom_offload.codecs.tables.chunks.sources import frame_state, not_a_table
from airflow_xcom_offload.codecs.tables.descriptions import Category, Index, polars_columns
from airflow_xcom_offload.codecs.tables.header import Header, unique_names
from airflow_xcom_offload.codecs.tables.state import LazyColumn, TableState

_WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


class Chunk(Struct, frozen=True):
    state: TableState
    #: For each column, those of the index too.
    descriptions: list[Any]

    @classmethod
    def of(cls, value: Any) -> Chunk:
        state = frame_state(value)
        if state is None:
            raise not_a_table(value)
        if state.header.library == "pyarrow":
            return cls(state, [None] * len(state.columns))
        if state.header.library == "polars":
            return cls(state, polars_columns(state.header.details))
        return _of_pandas(value, state)


def _of_pandas(frame: Any, state: TableState) -> Chunk:
    """Give each index level a plain column. Unnamed integers only number the rows, so they are left out."""
    from airflow_xcom_offload.codecs.tables.pandas import columns, frames
    from airflow_xcom_offload.codecs.tables.pandas.labels import pack_labels

    index, details = frame.index, state.header.details
    width = len(details.columns)
    numbers_rows = index.names == [None] and index.dtype.kind in "iu"
    levels = [] if numbers_rows else [index.get_level_values(level) for level in range(index.nlevels)]
    if not len(index) and index.names == [None] and index.dtype == object:
        levels = []
    encoded = [
        *zip(state.columns, details.columns, strict=False),
        *(columns.encode(columns.values_of(level)) for level in levels),
    ]
    stored = [
        _with_wide_codes(column) if isinstance(description, Category) else column for column, description in encoded
    ]
    names = unique_names([*state.schema.names[:width], *frames.level_names([level.name for level in levels])])
    described = Index([pack_labels(level.name) for level in levels]) if levels else None
    header = Header(state.header.codec, replace(details, index=described), tuple(names[width:]))
    schema = pa.schema([column.field(name) for column, name in zip(stored, names, strict=True)])
    flat = TableState(header, schema, stored, state.num_rows, summary=state.summary)
    return Chunk(flat, [description for _, description in encoded])


def _with_wide_codes(column: LazyColumn) -> LazyColumn:
    """pandas fits its codes to the number of categories, which should not count as a drift."""
    type_ = pa.dictionary(pa.int32(), column.type.value_type, column.type.ordered)

    def rows(start: int, stop: int) -> pa.Array:
        coded = column.rows(start, stop)  # A cast of no rows would lose the categories.
        return pa.DictionaryArray.from_arrays(
            coded.indices.cast(pa.int32()), coded.dictionary, ordered=type_.ordered, safe=False
        )

    return replace(column, type=type_, rows=rows)


class Copier:
    """Rows wait for their row group while the next chunks are made.

    A view would change if the generator refills its frame, and would keep all of a frame that it is a slice of.
    """

    def __init__(self) -> None:
        self._dictionaries: dict[int, pa.Array] = {}

    def copy(self, table: pa.Table) -> pa.Table:
        columns, types = table.columns, table.schema.types
        coded = {at: columns[at] for at, type_ in enumerate(types) if isinstance(type_, pa.DictionaryType)}
        for position, type_ in enumerate(types):
            if position in coded:
                columns[position] = pa.nulls(table.num_rows)
            elif type_.id in _WITHOUT_VIEWS:  # A slice of these refers to all of the text.
                with suppress(pa.ArrowNotImplementedError):
                    columns[position] = columns[position].cast(_WITHOUT_VIEWS[type_.id]).cast(type_)
        copies = from_ipc(to_ipc(pa.Table.from_arrays(columns, [""] * len(columns)))).columns if columns else []
        for position, data in coded.items():
            copies[position] = pa.chunked_array([self._copy_coded(position, chunk) for chunk in chunks_of(data)])
        return make_table(copies, table.schema, table.num_rows)

    def _copy_coded(self, position: int, array: pa.DictionaryArray) -> pa.Array:
        """Chunks with the same categories share one copy of them."""
        known = self._dictionaries.get(position)
        if known is None or not known.equals(array.dictionary):
            known = self._dictionaries[position] = _copy(array.dictionary)
        return pa.DictionaryArray.from_arrays(_copy(array.indices), known, ordered=array.type.ordered, safe=False)


def _copy(array: pa.Array) -> pa.Array:
    return chunks_of(array_from_ipc(array_to_ipc(array)))[0]
