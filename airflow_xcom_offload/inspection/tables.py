"""A stored table, as columns of plain values. Its own codec is not run, since labels may hold users' classes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from airflow_xcom_offload.codecs import tables
from airflow_xcom_offload.codecs.contract import Stored
from airflow_xcom_offload.codecs.tables.arrays import batches_of, from_numpy
from airflow_xcom_offload.codecs.tables.chunks.outdated import outdated_columns
from airflow_xcom_offload.codecs.tables.chunks.stored import described
from airflow_xcom_offload.codecs.tables.header import mark_of, unique_names
from airflow_xcom_offload.codecs.tables.paired import is_paired
from airflow_xcom_offload.codecs.tables.parquet.types import holds
from airflow_xcom_offload.format.objects import reopened
from airflow_xcom_offload.inspection.columns import PushedColumn
from airflow_xcom_offload.inspection.nodes import Node, check_piece
from airflow_xcom_offload.pull.table_files import open_stored
from airflow_xcom_offload.text import printable

_CELLS_AT_ONCE = 250_000
_BYTES_AT_ONCE = 2 * 1024 * 1024
#: Statistics are read from every file's footer.
_MOST_FILES_FOR_STATISTICS = 16
_UNNAMED_LEVEL = re.compile(r"__index_level_(\d+)__")


@dataclass(eq=False)
class Table(Node):
    stored: Stored
    #: Turns a value in our own encoding into plain data and nodes.
    decode: Callable[[bytes], Any]
    max_piece: int | None
    embedded: bool = False

    def open(self) -> OpenTable:
        first, *others = self.stored.sources
        return OpenTable(replace(self, stored=Stored(self.stored.form, [reopened(first), *others], self.stored.state)))


class TableColumn(NamedTuple):
    name: str
    #: Among the stored columns. None for a pandas range index, which is not stored.
    position: int | None
    is_index: bool
    pushed: PushedColumn


class OpenTable(Node):
    """The columns of a pandas index come first, and repeated names are numbered."""

    def __init__(self, node: Table) -> None:
        self.node, first = node, node.stored.sources[0]
        self.file = file = (
            tables.open_embedded(first.read(0, first.size)) if node.embedded else open_stored(node.stored)
        )
        (header, descriptions), schema, fields = described(file), file.schema, list(file.schema)
        self.width = len(schema) - len(header.index_columns)
        index = header.details.index if "pandas." in header.codec else None
        if index and index.levels:
            descriptions[self.width :] = [level.values or "O" for level in index.levels]
        #: The start and step of a pandas index that is not stored as a column, and is not the default.
        self._range = index and index.range
        if index and self._range:
            name = node.decode(index.names[0]) if isinstance(index.names[0], bytes) else index.names[0]
            fields.append(pa.field("index" if name is None else printable(str(name)), pa.int64()))
            descriptions.append("i8")
        names = [field.name for field in fields]
        unnamed = "index" if len(names) == self.width + 1 else r"level_\1"
        names = unique_names(
            [*names[: self.width], *(_UNNAMED_LEVEL.sub(unnamed, name) for name in names[self.width :])]
        )
        self.columns = [
            TableColumn(
                names[at],
                at if at < len(schema) else None,
                at >= self.width,
                PushedColumn(fields[at], descriptions[at], header.codec, node.decode, node.max_piece),
            )
            for at in (*range(self.width, len(fields)), *range(self.width))
        ]

    @property
    def non_native_columns(self) -> list[str]:
        """Those of the Parquet file. Format 1 also has numbers that other programs would take for text."""
        positions = outdated_columns(self.file)
        if self.node.embedded:
            positions += [at for at, data in enumerate(self.file.read().columns) if not holds(data.type, [data])]
        return list(
            dict.fromkeys([*self.file.non_native_columns, *(self.file.schema.field(at).name for at in positions)])
        )

    @property
    def is_too_large_to_read(self) -> bool:
        return max(self.file.excess_bytes()) > (self.node.max_piece or math.inf)

    def page(self, columns: Sequence[TableColumn], rows: range, most_items: int) -> list[tuple[Any, ...]]:
        """Return some rows of some columns: fewer, or none, if they are stored in pieces that are too large."""
        room, excess, stop = self.node.max_piece or math.inf, self.file.excess_bytes(), rows.start
        for number, within in self.file.groups_holding(rows).items():
            if (room := room - excess[number]) < 0:
                break
            stop += len(within)
        page: list[tuple[Any, ...]] = []
        for arrays, count in self._batches(columns, range(rows.start, stop)):
            cells = [column.pushed.cells(array, most_items) for column, array in zip(columns, arrays, strict=True)]
            page += zip(*cells, strict=True) if cells else [()] * count
        return page

    def batches(self) -> Iterator[tuple[list[pa.Array], int]]:
        """Yield all rows, a few at a time: an array for each column, and their length."""
        check_piece(max(self.file.excess_bytes()), self.node.max_piece)
        return self._batches(self.columns, range(self.file.num_rows))

    def statistics(self, column: TableColumn) -> tuple[int, list[Any]] | None:
        """Return the number of nulls, and the minimum and maximum if there are any. It reads no rows."""
        field = column.pushed.field
        if column.position is None or len(self.node.stored.sources) > _MOST_FILES_FOR_STATISTICS:
            return None
        if (mark_of(field) and not is_paired(field)) or (found := self.file.statistics(column.position)) is None:
            return None
        has_bounds = found.bounds is not None and not column.pushed.is_json
        bounds = column.pushed.natural_cells(found.bounds, 0) if has_bounds else []
        # Parquet writes a minimum of zero as -0.0.
        return found.nulls, [bound + 0.0 if type(bound) is float else bound for bound in bounds]

    def _batches(self, columns: Sequence[TableColumn], rows: range) -> Iterator[tuple[list[pa.Array], int]]:
        positions, start = [column.position for column in columns if column.position is not None], rows.start
        if not rows:
            return
        with closing(self.file.without_dictionaries().row_groups(positions, rows)) as groups:
            for batch in chain.from_iterable(map(batches_of, groups)):
                by_bytes = _BYTES_AT_ONCE * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                step = max(1, min(_CELLS_AT_ONCE // max(batch.num_columns, 1), by_bytes))
                for offset in range(0, batch.num_rows, step):
                    count = min(step, batch.num_rows - offset)
                    stored = iter(batch.slice(offset, count).columns)
                    yield [self._labels(start, count) if c.position is None else next(stored) for c in columns], count
                    start += count

    def _labels(self, start: int, count: int) -> pa.Array:
        assert self._range
        first, step = self._range
        return from_numpy(first + (self.file.first_row + start + np.arange(count)) * step)
