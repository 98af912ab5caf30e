"""Writes chunks as they come. A Parquet file has one schema, so a drift in types ends a stretch and starts another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from airflow_xcom_offload.codecs.contract import Sink
from airflow_xcom_offload.codecs.tables.arrays import make_table
from airflow_xcom_offload.codecs.tables.chunks.kinds import Kind
from airflow_xcom_offload.codecs.tables.chunks.sources import frame_state, not_a_table
from airflow_xcom_offload.codecs.tables.file import TableFile
from airflow_xcom_offload.codecs.tables.header import Header
from airflow_xcom_offload.codecs.tables.parquet.writer import write_parquet
from airflow_xcom_offload.codecs.tables.state import TableState
from airflow_xcom_offload.errors import UnsupportedValueError


@dataclass(frozen=True)
class _Piece:
    table: pa.Table
    kinds: list[Kind]


class ChunkStream:
    """Call ``write_stretch`` until ``finished``. If that took more than one file, ``write_joined`` makes one."""

    def __init__(self, chunks: Iterator[Any]) -> None:
        self._header = Header("pyarrow.Table")
        self._names: list[str] | None = None
        self._schema_metadata: dict[bytes, bytes] | None = None
        self._file_metadata: dict[bytes, bytes] = {}
        self._pieces = self._read(chunks)
        self._waiting = next(self._pieces, None)
        self._kinds = self._waiting.kinds if self._waiting else []
        self._stretches: list[list[Kind]] = []
        #: The rows and columns of the latest file.
        self.shape = 0, 0

    @property
    def finished(self) -> bool:
        return self._waiting is None

    def write_stretch(self, sink: Sink) -> None:
        self._write(sink, self._until_drift())

    def write_joined(self, sink: Sink, stretches: Iterable[TableFile]) -> None:
        def tables() -> Iterator[pa.Table]:
            for file, kinds in zip(stretches, self._stretches, strict=True):
                for group in file.row_groups():
                    yield self._conformed(_Piece(group, kinds))

        self._write(sink, tables())

    def _write(self, sink: Sink, tables: Iterator[pa.Table]) -> None:
        schema = self._schema()
        rows = write_parquet(
            sink,
            schema,
            tables,
            header=self._final_header,
            metadata=self._file_metadata,
            in_microseconds={position for position, kind in enumerate(self._kinds) if kind.fits_microseconds},
        )
        self.shape = rows, len(schema)

    def _until_drift(self) -> Iterator[pa.Table]:
        kinds = self._kinds
        while self._waiting is not None and all(map(Kind.is_stored_like, kinds, self._kinds)):
            kinds = self._kinds
            yield self._conformed(self._waiting)
            # The chunk that was just written must be free before the next is made.
            self._waiting = None
            self._waiting = next(self._pieces, None)
            if self._waiting is not None:
                self._kinds = [old.merged(new) for old, new in zip(kinds, self._waiting.kinds, strict=True)]
        self._stretches.append(kinds)

    def _conformed(self, piece: _Piece) -> pa.Table:
        triples = zip(self._kinds, piece.table.columns, piece.kinds, strict=True)
        return make_table([kind.convert(*source) for kind, *source in triples], self._schema(), piece.table.num_rows)

    def _schema(self) -> pa.Schema:
        return pa.schema([kind.field for kind in self._kinds], self._schema_metadata)

    def _final_header(self) -> Header:
        family = _library(self._header)
        if family == "pyarrow":
            return Header("pyarrow.Table", self._header.details)
        if family == "polars":
            return Header(self._header.codec, [kind.description for kind in self._kinds])
        from airflow_xcom_offload.codecs.tables.chunks.pandas import header_of

        return header_of(self._header, self._kinds)

    def _read(self, chunks: Iterator[Any]) -> Iterator[_Piece]:
        for number, chunk in enumerate(chunks):
            try:
                state, descriptions = _encoded(chunk)
                if not state.num_rows and not state.columns:
                    continue
                order = self._order_in(state)
            except UnsupportedValueError as error:
                raise error.inside(f", chunk {number}") from error.__cause__
            for table in state.slices():
                table = table.select(order)
                parts = zip(table.schema, order, table.columns, strict=True)
                yield _Piece(table, [Kind.of(field, descriptions[at], number, data) for field, at, data in parts])

    def _order_in(self, state: TableState) -> list[int]:
        """Return where this chunk has the first chunk's columns."""
        names = state.schema.names
        if self._names is None:
            self._names, self._header, self._schema_metadata = names, state.header, state.schema.metadata
            # What the first chunk tells ``pd.read_parquet`` about dtypes and index may not hold for the rest.
            self._file_metadata = {key: data for key, data in state.file_metadata().items() if key != b"pandas"}
        if (library := _library(state.header)) != _library(self._header):
            raise UnsupportedValueError(
                f"it is a {library} table, but the first chunk is a {_library(self._header)} one. Use one library."
            )
        if names == self._names:
            return list(range(len(names)))
        if odd := sorted(set(names) ^ set(self._names)) or [name for name in names if names.count(name) > 1]:
            problem = "every chunk must have the same columns as the first. Add or drop it."
            raise UnsupportedValueError(problem).inside(f", column {odd[0]!r}")
        return [names.index(name) for name in self._names]


def _encoded(chunk: Any) -> tuple[TableState, list[Any]]:
    state = frame_state(chunk)
    if state is None:
        raise not_a_table(chunk)
    if _library(state.header) == "pyarrow":
        return state, [None] * len(state.columns)
    if _library(state.header) == "polars":
        return state, state.header.details
    from airflow_xcom_offload.codecs.tables.chunks.pandas import with_plain_index

    return with_plain_index(chunk, state)


def _library(header: Header) -> str:
    return header.codec.partition(".")[0]
