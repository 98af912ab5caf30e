"""Streams Arrow data into one Parquet file, encoding several row groups at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
from pyarrow._parquet import ParquetWriter

from airflow_xcom_offload.codecs.contract import Sink
from airflow_xcom_offload.codecs.tables.arrays import array_to_ipc, binary_array, chunks_of, make_table
from airflow_xcom_offload.codecs.tables.header import Header, unique_names
from airflow_xcom_offload.codecs.tables.parquet import footer, manifest, types
from airflow_xcom_offload.codecs.tables.parquet.encodings import writer_options
from airflow_xcom_offload.codecs.tables.parquet.row_groups import cores, in_parallel, regroup
from airflow_xcom_offload.errors import UnsupportedValueError

_ARROW_TABLE = Header("pyarrow.Table")


def write_parquet(
    sink: Sink,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch | pa.Table],
    *,
    header: Header | Callable[[], Header] = _ARROW_TABLE,
    metadata: Mapping[bytes, bytes] | None = None,
    opaque: Collection[int] | None = None,
) -> int:
    """Write batches of any size, all of this schema, in bounded memory, and return how many rows they had.

    ``batches`` and ``sink`` are used on the caller's thread only. A function given as ``header`` is called after the
    last batch. ``metadata`` is for other readers. ``opaque`` lists the columns to store as Arrow IPC: by default,
    those whose type Parquet cannot hold.
    """
    if opaque is None:
        opaque = [position for position, type_ in enumerate(schema.types) if not types.holds(type_)]
    encoder = _Encoder(schema, set(opaque), metadata or {})
    file = _File(sink)
    groups = enumerate(regroup(_tables(batches, schema), len(schema)))
    with closing(in_parallel(encoder.encode, groups, threads=cores(), num_columns=len(schema))) as encoded:
        for group in encoded:
            file.append(group)
    return file.finish(header() if callable(header) else header, schema, sorted(opaque))


def _tables(batches: Iterable[pa.RecordBatch | pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    batch = None
    for number, batch in enumerate(batches):
        if not batch.schema.equals(schema):
            raise UnsupportedValueError(f"batch {number} has another schema than its table. Cast it first.")
        yield batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
    if batch is None:
        yield pa.Table.from_batches([], schema)


@dataclass(frozen=True)
class _EncodedGroup:
    rows: int
    #: A whole Parquet file.
    file: pa.Buffer
    #: By column position, the length and dictionaries of each chunk.
    runs: dict[int, list[tuple[int, list[pa.Array]]]]


class _Encoder:
    def __init__(self, schema: pa.Schema, opaque: set[int], metadata: Mapping[bytes, bytes]) -> None:
        self._opaque = opaque
        self._names = unique_names(schema.names)
        self._types = [
            pa.large_binary() if position in opaque else types.stored_type(type_)
            for position, type_ in enumerate(schema.types)
        ]
        self._converted = [
            position for position, type_ in enumerate(schema.types) if position in opaque or not types.is_kept(type_)
        ]
        # Query engines refuse a file with no columns.
        fields = list(zip(self._names, self._types, strict=True)) or [("__no_columns__", pa.null())]
        self._stored = pa.schema(fields, metadata=metadata)

    def encode(self, job: tuple[int, pa.Table]) -> _EncodedGroup:
        number, table = job
        columns = table.columns or [pa.nulls(table.num_rows)]
        runs: dict[int, list[tuple[int, list[pa.Array]]]] = {}
        for position in self._converted:
            try:
                columns[position] = self._lower(position, columns[position], runs)
            except pa.ArrowInvalid as error:
                problem = f"Parquet cannot hold one of its values ({error}). Cast the column to another type."
                raise UnsupportedValueError(problem).inside(f", column {self._names[position]!r}") from error
        stored = make_table([pa.chunked_array(chunks_of(column)) for column in columns], self._stored, table.num_rows)
        return _EncodedGroup(table.num_rows, _to_parquet(stored, with_metadata=number == 0), runs)

    def _lower(
        self, position: int, column: pa.ChunkedArray, runs: dict[int, list[tuple[int, list[pa.Array]]]]
    ) -> pa.ChunkedArray:
        if position in self._opaque:
            first = binary_array([array_to_ipc(column)])
            return pa.chunked_array([first, pa.nulls(len(column) - 1, first.type)] if len(column) else [first[:0]])
        lowered = []
        for chunk in chunks_of(column):
            dictionaries: list[pa.Array] = []
            lowered.append(types.lower(chunk, self._types[position], dictionaries))
            if dictionaries:
                runs.setdefault(position, []).append((len(chunk), dictionaries))
        return pa.chunked_array(lowered)


def _to_parquet(table: pa.Table, *, with_metadata: bool) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    try:
        writer = ParquetWriter(
            stream,
            table.schema,
            version="2.6",
            data_page_version="1.0",
            writer_engine_version="V2",
            use_compliant_nested_type=True,
            write_statistics=False,
            store_schema=with_metadata,
            **writer_options(table),
        )
        writer.write_table(table, row_group_size=max(1, table.num_rows))
        writer.close()
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:  # pyarrow reports Parquet's own errors as OSError.
        raise UnsupportedValueError(f"Parquet cannot hold this table ({error}). Split cells over 2 GiB.") from error
    return stream.getvalue()


class _File:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._position = len(footer.MAGIC)
        self._first_footer = b""
        self._later_groups: list[bytes] = []
        self._row_groups: list[manifest.RowGroup] = []
        self._dictionaries: list[bytes] = []
        self._last_used: dict[tuple[int, int], tuple[pa.Array, int]] = {}
        sink.write(footer.MAGIC)

    def append(self, group: _EncodedGroup) -> None:
        pages, own_footer = footer.split(memoryview(group.file).cast("B"))
        self._sink.write(pages)
        if self._first_footer:
            self._later_groups.append(footer.moved_row_group(own_footer, self._position - len(footer.MAGIC)))
        else:
            self._first_footer = own_footer
        runs = {
            column: [
                (rows, [self._number((column, slot), one) for slot, one in enumerate(used)]) for rows, used in chunks
            ]
            for column, chunks in group.runs.items()
        }
        self._row_groups.append(manifest.RowGroup(group.rows, self._position, self._position + len(pages), runs))
        self._position += len(pages)

    def _number(self, place: tuple[int, int], dictionary: pa.Array) -> int:
        """Store a dictionary, unless the rows before used the same one."""
        if place not in self._last_used or not self._last_used[place][0].equals(dictionary):
            self._last_used[place] = dictionary, len(self._dictionaries)
            self._dictionaries.append(array_to_ipc(dictionary))
        return self._last_used[place][1]

    def finish(self, header: Header, schema: pa.Schema, opaque: list[int]) -> int:
        num_rows = sum(group.rows for group in self._row_groups)
        described = manifest.Manifest(header, bytes(schema.serialize()), self._row_groups, opaque, self._dictionaries)
        self._sink.write(manifest.pack(described))
        self._sink.write(footer.ending(footer.extended(self._first_footer, self._later_groups, num_rows)))
        return num_rows
