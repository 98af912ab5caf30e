"""Reads our Parquet files, fetching only the column chunks needed and decoding several row groups at once."""

from __future__ import annotations

import copy
import io
import threading
from bisect import bisect_right
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache, partial
from itertools import accumulate

import pyarrow as pa
from pyarrow._parquet import ParquetReader

from airflow_xcom_offload.codecs.contract import Source
from airflow_xcom_offload.codecs.tables.arrays import array_from_ipc, chunks_of, make_table
from airflow_xcom_offload.codecs.tables.file import TableFile
from airflow_xcom_offload.codecs.tables.header import mark_of
from airflow_xcom_offload.codecs.tables.parquet import footer, manifest, types
from airflow_xcom_offload.codecs.tables.parquet.row_groups import cores, in_parallel, target_bytes

_USUAL_TAIL_BYTES = 64 * 1024
# Fetching a gap this small is cheaper than another request.
_LARGEST_GAP = 128 * 1024
_LARGEST_THRIFT = 2**31 - 1


class ParquetTable(TableFile):
    def __init__(self, source: Source) -> None:
        self._source = source
        tail = _Tail(source)
        footer_bytes = int.from_bytes(tail.last(8)[:4], "little") + 8
        trailer_end = footer_bytes + manifest.TRAILER_BYTES
        length = manifest.packed_length(tail.last(trailer_end)[: manifest.TRAILER_BYTES])
        self._manifest = manifest.unpack(tail.last(trailer_end + length)[:length])
        reader = ParquetReader()
        reader.open(
            pa.BufferReader(footer.MAGIC + tail.last(footer_bytes)),
            thrift_string_size_limit=_LARGEST_THRIFT,
            thrift_container_size_limit=_LARGEST_THRIFT,
        )
        self._metadata = reader.metadata
        self._stored_types = reader.schema_arrow.types
        # Arrow's own pool is quicker, but buffers that grow, as those for text do, leave 50 MB unused in it.
        is_fixed_width = all(map(pa.types.is_primitive, self._stored_types))
        self._memory = pa.default_memory_pool() if is_fixed_width else pa.system_memory_pool()
        self._first_leaf = [0, *accumulate(map(_count_leaves, self._stored_types))]
        self._dictionary = _dictionary_reader(source, self._manifest)
        self._left_as_stored: set[int] = set()
        self._opaque = set(self._manifest.opaque)
        self.header = self._manifest.header
        self.schema = pa.ipc.read_schema(pa.py_buffer(self._manifest.schema))
        self.num_rows = sum(group.rows for group in self._manifest.row_groups)

    @property
    def non_native_columns(self) -> list[str]:
        return [field.name for position, field in enumerate(self.schema) if position in self._opaque or mark_of(field)]

    def excess_bytes(self) -> list[int]:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return [max(0, group.total_byte_size - target_bytes(len(self.schema))) for group in groups] or [0]

    def without_dictionaries(self) -> TableFile:
        plain = copy.copy(self)
        plain._left_as_stored = {column for group in self._manifest.row_groups for column in group.runs} - self._opaque
        plain.schema = pa.schema(
            field.with_type(self._stored_types[position]) if position in plain._left_as_stored else field
            for position, field in enumerate(self.schema)
        )
        return plain

    def _row_groups(self, positions: list[int], *, eager: bool) -> Generator[pa.Table]:
        schema = self.schema
        if positions != list(range(len(schema))):
            schema = pa.schema([schema.field(position) for position in positions], schema.metadata)
        wanted, first_leaf = sorted(set(positions)), self._first_leaf
        leaves = [leaf for column in wanted for leaf in range(first_leaf[column], first_leaf[column + 1])]
        fetch, decode = partial(self._fetch, leaves), partial(self._decode_group, positions, schema, leaves)
        numbers = range(len(self._manifest.row_groups))
        if not eager:
            yield decode(fetch(0))
            numbers = numbers[1:]
        # Each thread that decodes keeps a heap of its own, so the many that wait for the network only fetch.
        width = len(self.schema)
        with closing(in_parallel(fetch, numbers, threads=self._source.concurrency, num_columns=width)) as fetched:
            yield from in_parallel(decode, fetched, threads=cores(), num_columns=width)

    def _fetch(self, leaves: list[int], number: int) -> tuple[int, _Fetched | None]:
        group = self._manifest.row_groups[number]
        if not leaves or not group.rows:
            return number, None
        is_whole = len(leaves) == self._first_leaf[-1]
        return number, _Fetched(self._source, [(group.start, group.end)] if is_whole else self._ranges(number, leaves))

    def _decode_group(
        self, positions: list[int], schema: pa.Schema, leaves: list[int], fetched: tuple[int, _Fetched | None]
    ) -> pa.Table:
        number, file = fetched
        group = self._manifest.row_groups[number]
        wanted = sorted(set(positions))
        if file is not None:
            reader = ParquetReader(self._memory)
            reader.open(file, metadata=self._metadata, pre_buffer=False)
            stored = dict(zip(wanted, reader.read_row_group(number, leaves, use_threads=False).columns, strict=True))
            file.close()
        else:
            stored = {position: pa.chunked_array([], self._stored_types[position]) for position in wanted}
        columns = [
            self._restore(stored[position], type_, position, group)
            for position, type_ in zip(positions, schema.types, strict=True)
        ]
        return make_table(columns, schema, group.rows)

    def _ranges(self, number: int, leaves: list[int]) -> list[tuple[int, int]]:
        described = self._metadata.row_group(number)
        ranges: list[tuple[int, int]] = []
        for chunk in map(described.column, leaves):
            start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
            end = start + chunk.total_compressed_size
            if ranges and start - ranges[-1][1] <= _LARGEST_GAP:
                start = ranges.pop()[0]
            ranges.append((start, end))
        return ranges

    def _restore(
        self, column: pa.ChunkedArray, type_: pa.DataType, position: int, group: manifest.RowGroup
    ) -> pa.ChunkedArray:
        if position in self._opaque:
            return array_from_ipc(column[0].as_py()) if group.rows else self._dictionary(*group.runs[position][0][1])
        if position in self._left_as_stored or (types.is_kept(type_) and column.type == type_):
            return column
        restored = []
        start = 0
        for rows, numbers in group.runs.get(position, [(group.rows, [])]):
            for chunk in chunks_of(column.slice(start, rows)):
                restored.append(types.restore(chunk, type_, map(self._dictionary, numbers)))
            start += rows
        return pa.chunked_array(restored, type_)


def _dictionary_reader(source: Source, described: manifest.Manifest) -> Callable[[int], pa.Array]:
    span = described.dictionaries_at
    stored = cache(lambda: manifest.unpack_dictionaries(source.read(*span)) if span else described.dictionaries)
    dictionary = cache(lambda number: chunks_of(array_from_ipc(stored()[number]))[0])
    lock = threading.Lock()

    def read(number: int) -> pa.Array:
        with lock:  # Row groups are decoded on several threads, and each would read its own copy.
            return dictionary(number)

    return read


def _count_leaves(type_: pa.DataType) -> int:
    return sum(_count_leaves(type_.field(number).type) for number in range(type_.num_fields)) or 1


class _Tail:
    """The end of a source, which one request usually covers."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._data = b""

    def last(self, count: int) -> bytes:
        if count > len(self._data):
            size = self._source.size
            start = max(0, size - count - _USUAL_TAIL_BYTES)
            self._data = bytes(self._source.read(start, size - len(self._data))) + self._data
        return self._data[-count:]


class _Fetched(io.RawIOBase):
    """A file of which some ranges are in memory. Fetching them first keeps a source's errors out of pyarrow."""

    def __init__(self, source: Source, ranges: list[tuple[int, int]]) -> None:
        self._size = source.size
        self._starts = [start for start, _ in ranges]
        self._buffers = [source.read(start, end) for start, end in ranges]
        self._position = 0

    def close(self) -> None:
        self._buffers = []
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read_buffer(self, count: int) -> memoryview:
        """What pyarrow calls in place of ``read``, to avoid a copy."""
        number = bisect_right(self._starts, self._position) - 1
        start = self._position - self._starts[number]
        self._position += count
        return self._buffers[number][start : start + count]
