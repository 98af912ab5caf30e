"""``offload(chunks, schema=)``: the columns and types that every chunk is made to have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from airflow_xcom_offload.codecs.tables.arrays import chunks_of, make_table
from airflow_xcom_offload.codecs.tables.chunks.casting import Misfit, as_declared
from airflow_xcom_offload.codecs.tables.chunks.chunk import Chunk
from airflow_xcom_offload.codecs.tables.chunks.common import absent
from airflow_xcom_offload.codecs.tables.chunks.kinds import Kind, Place
from airflow_xcom_offload.codecs.tables.chunks.sources import frame_state
from airflow_xcom_offload.codecs.tables.descriptions import SAID_BY_TYPE, Category, Details, Object, Polars
from airflow_xcom_offload.codecs.tables.header import Header
from airflow_xcom_offload.errors import UnsupportedValueError


class DeclaredSchema:
    def __init__(self, schema: Any) -> None:
        example = _example(schema)
        #: The table to store if there are no chunks.
        self.empty = example[:0]
        chunk = Chunk.of(example)
        self._library, table = chunk.state.header.library, chunk.state.to_arrow(0, 0)
        self.metadata = table.schema.metadata
        columns = zip(table.schema, chunk.descriptions, table.columns, strict=True)
        self._columns = {field.name: (Kind(field, description, Place(0)), data) for field, description, data in columns}
        self._index = set(chunk.state.header.index_columns)
        if len(self._columns) < table.num_columns:
            raise UnsupportedValueError("schema= names a column twice. Rename one.")

    def fit(
        self, header: Header, table: pa.Table, kinds: list[Kind], place: Place, *, is_records: bool
    ) -> tuple[Header, pa.Table, list[Kind]]:
        """Return the chunk with the declared columns, in order. Its index need not be declared."""
        position_of = {name: position for position, name in enumerate(table.schema.names)}
        left_to_the_index = self._index.union(header.index_columns)
        names = [*(name for name in self._columns if name not in left_to_the_index), *header.index_columns]
        repeated = [name for at, name in enumerate(table.schema.names) if position_of[name] != at]
        if odd := sorted(set(position_of) - set(names)) or repeated:
            raise place.refusal(odd[0], "schema= does not have it. Add it there, or drop it.")
        fitted = []
        for name in names:
            if name in position_of:
                data, kind = table.column(position_of[name]), kinds[position_of[name]]
            elif is_records or not table.num_rows:
                data, kind = pa.chunked_array([pa.nulls(table.num_rows)]), absent(name, place)
            else:
                raise place.refusal(name, f"schema= has it, but the {place.noun} does not. Add it, or drop it there.")
            try:
                fitted.append(self._fit(data, kind, header.library) if name in self._columns else (data, kind))
            except (Misfit, pa.ArrowException, OverflowError) as error:
                problem = f"it cannot be the {self._columns[name][0].type} that schema= says ({error}). Change either."
                raise place.refusal(name, problem) from None
        schema = pa.schema([kind.field for _, kind in fitted])
        if isinstance(header.details, Details) and schema.names != table.schema.names:
            data_names = names[: len(names) - len(header.index_columns)]
            header = _with_labels(header, data_names, list(map(position_of.get, data_names)))
        return header, make_table([data for data, _ in fitted], schema, table.num_rows), [kind for _, kind in fitted]

    def _fit(self, data: pa.ChunkedArray, kind: Kind, library: str) -> tuple[pa.ChunkedArray, Kind]:
        declared, example = self._columns[kind.field.name]
        field, description = declared.field, declared.description
        if declared.mark or pa.types.is_null(field.type):  # An example's column of objects has no one type.
            return data, kind
        categories = chunks_of(example)[0].dictionary if pa.types.is_dictionary(field.type) else None
        if isinstance(description, Category) and not categories:  # Nor has one that is just a "category".
            values = kind.natural_type if kind.has_values else pa.large_string()
            field, description = field.with_type(pa.dictionary(pa.int32(), values, field.type.ordered)), None
        elif library != "polars" and isinstance(description, Polars) and description.enum_categories is not None:
            categories = pa.array(description.enum_categories, field.type)
            field = field.with_type(pa.dictionary(pa.int32(), field.type, ordered=True))
        if library != self._library or description is None or isinstance(description, Object):
            description = kind.description if kind.type == field.type else _usual_description(field.type, library)
        elif kind.has_values and kind.description != description and not _suits(data, description):
            raise Misfit("its dtype is another")
        data = as_declared(data, kind, field.type, categories)
        if data.null_count and not field.nullable:
            raise Misfit("it has nulls")
        return data, Kind.of(field, description, kind.place, data)


def _example(schema: Any) -> Any:
    if isinstance(schema, pa.Schema):
        return pa.Table.from_batches([], schema)
    dtypes = schema.values() if isinstance(schema, Mapping) else ()
    if {type(dtype).__module__.partition(".")[0] for dtype in dtypes} == {"polars"}:
        import polars

        return polars.DataFrame(schema=schema)
    if frame_state(schema) is None:
        raise UnsupportedValueError(
            f"schema= got a {type(schema).__name__}. Give it a pyarrow or polars schema, or an example table."
        )
    return schema


def _with_labels(header: Header, names: list[str], positions: list[int | None]) -> Header:
    labels = header.details.labels
    if isinstance(labels, bytes):
        import pandas as pd

        from airflow_xcom_offload.codecs.tables.pandas.labels import pack, unpack

        labels = pack(pd.Index(names) if None in positions else unpack(labels).take(positions), ".columns")
    return replace(header, details=replace(header.details, labels=labels))


def _usual_description(type_: pa.DataType, library: str) -> Any:
    if library in ("pyarrow", "polars"):
        return None
    from airflow_xcom_offload.codecs.tables.chunks.dtypes import description_for

    return description_for(type_)


def _suits(data: pa.ChunkedArray, description: Any) -> bool:
    """Some dtypes say more than their Arrow type, so that a cast to that is not enough."""
    if isinstance(description, Polars):
        from airflow_xcom_offload.codecs.tables.polars import can_decode

        return can_decode(data, description)
    return isinstance(description, SAID_BY_TYPE) or (isinstance(description, Category) and bool(description.values))
