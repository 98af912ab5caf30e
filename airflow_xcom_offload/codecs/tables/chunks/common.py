"""The header and schema of the table that several make together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from airflow_xcom_offload.codecs.contract import Sink
from airflow_xcom_offload.codecs.tables.arrays import make_table
from airflow_xcom_offload.codecs.tables.chunks import drift
from airflow_xcom_offload.codecs.tables.chunks.kinds import Kind, Place
from airflow_xcom_offload.codecs.tables.descriptions import (
    Category,
    Cells,
    Details,
    Index,
    Level,
    Object,
    polars_details,
)
from airflow_xcom_offload.codecs.tables.for_readers import metadata_for_readers
from airflow_xcom_offload.codecs.tables.header import Header
from airflow_xcom_offload.codecs.tables.parquet.writer import write_parquet
from airflow_xcom_offload.codecs.tables.pyarrow import extension_names
from airflow_xcom_offload.errors import UnsupportedValueError


class CommonSchema:
    """``add`` the columns of each table. Then ``conform`` turns their rows into rows of ``schema``."""

    def __init__(self) -> None:
        #: The data's, then the index's.
        self.kinds: list[Kind] = []
        self.schema = pa.schema([])
        self._first: Header | None = None
        self._has_rows = False

    def add(
        self,
        header: Header,
        kinds: list[Kind],
        place: Place,
        *,
        has_rows: bool,
        metadata: dict[bytes, bytes] | None = None,
        is_records: bool = False,
    ) -> None:
        """Records may have any keys, and a key's values may be of any types."""
        if self._first is None:
            self._first, self._has_rows, self.kinds = header, has_rows, kinds
            self.schema = pa.schema([kind.field for kind in kinds], metadata)
            return
        library, first = (item.codec.partition(".")[0] for item in (header, self._first))
        if library != first:
            problem = f"it is a {library} table, but the first is a {first} one. Use one library."
            raise UnsupportedValueError(problem).inside(f", {place}")
        old = self.kinds
        # An empty table often has a default index, so the first with rows decides on that.
        if not has_rows:
            kinds = [*_data(kinds, header), *old[len(_data(old, self._first)) :]]
        elif not self._has_rows:
            old = [*_data(old, self._first), *kinds[len(_data(kinds, header)) :]]
            self._first = _with_index_of(header, self._first)
        if is_records:
            known = set(self.schema.names)
            old = [*old, *(absent(kind.field.name, place) for kind in kinds if kind.field.name not in known)]
        positions = _positions([kind.field.name for kind in old], kinds, place, may_lack=is_records)
        if has_rows and header.index_columns != self._first.index_columns:
            raise UnsupportedValueError("its index differs from the first's. Set the same one.").inside(f", {place}")
        if has_rows or not self._has_rows:
            self._has_rows |= has_rows
            new = [
                absent(kind.field.name, place) if at is None else kinds[at]
                for kind, at in zip(old, positions, strict=True)
            ]
            self._set([drift.merged(*pair, may_mix=is_records) for pair in zip(old, new, strict=True)])

    def settle(self) -> None:
        """Call it after the last ``add``."""
        self._set(list(map(drift.settled, self.kinds)))

    def conform(self, table: pa.Table, kinds: list[Kind]) -> pa.Table:
        place = kinds[0].place if kinds else Place(0)
        columns = []
        for target, at in zip(self.kinds, _positions(self.schema.names, kinds, place, may_lack=True), strict=True):
            if at is None:
                data, source = pa.chunked_array([pa.nulls(table.num_rows)]), absent(target.field.name, place)
            else:
                data, source = table.column(at), kinds[at]
            columns.append(drift.converted(data, source, target))
        return make_table(columns, self.schema, table.num_rows)

    def header(self) -> Header:
        first, descriptions = self._first, [kind.final_description for kind in self.kinds]
        if first is None or first.library == "pyarrow":
            return Header("pyarrow.Table", extension_names(self.schema.types) or None)
        if first.library == "polars":
            return Header(first.codec, polars_details(descriptions))
        width = len(_data(self.kinds, first))
        index = _index(first.details.index, descriptions[width:]) if first.index_columns else None
        return replace(first, details=replace(first.details, columns=descriptions[:width], index=index))

    def write(self, sink: Sink, tables: Iterable[pa.Table]) -> tuple[int, int]:
        """Write rows that conform to the present schema as one file, and return its shape."""
        schema, metadata = self.schema, metadata_for_readers(self.header(), self.schema)
        in_microseconds = {position for position, kind in enumerate(self.kinds) if kind.fits_microseconds}
        rows = write_parquet(
            sink, schema, tables, header=self.header, metadata=metadata, in_microseconds=in_microseconds
        )
        return rows, len(schema) - len(self.header().index_columns)

    def _set(self, kinds: list[Kind]) -> None:
        self.kinds, self.schema = kinds, pa.schema([kind.field for kind in kinds], self.schema.metadata)


def absent(name: str, place: Place) -> Kind:
    """The column of a key that some records lack."""
    return Kind(pa.field(name, pa.null()), Object(Cells("str", "None")), place, has_values=False, has_nulls=True)


def _data(kinds: list[Kind], header: Header) -> list[Kind]:
    return kinds[: len(kinds) - len(header.index_columns)]


def _with_index_of(source: Header, header: Header) -> Header:
    if not isinstance(header.details, Details):
        return header
    return Header(header.codec, replace(header.details, index=source.details.index), source.index_columns)


def _index(first: Index, descriptions: list[Any]) -> Index:
    if first.levels and all(isinstance(level, Category) for level in descriptions):
        return Index(first.names, levels=[Level(level.values, level.packed) for level in descriptions])
    return Index(first.names, arrays=descriptions)


def _positions(wanted: list[str], kinds: list[Kind], place: Place, *, may_lack: bool) -> Sequence[int | None]:
    """Return where each wanted column is among ``kinds``."""
    names = [kind.field.name for kind in kinds]
    if names == wanted:
        return range(len(names))
    position_of = {name: position for position, name in enumerate(names)}
    repeated = [name for position, name in enumerate(names) if position_of[name] != position]
    if not may_lack and (odd := sorted(set(names) ^ set(wanted)) or repeated or wanted[len(names) :]):
        raise place.refusal(odd[0], f"every {place.noun} must have the same columns as the first. Add or drop it.")
    return list(map(position_of.get, wanted))
