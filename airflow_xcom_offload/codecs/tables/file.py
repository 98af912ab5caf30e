"""A stored table, in either form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from airflow_xcom_offload.codecs import registry
from airflow_xcom_offload.codecs.collector import collector_paused
from airflow_xcom_offload.codecs.tables.arrays import batches_of, join
from airflow_xcom_offload.codecs.tables.header import Header, mark_of
from airflow_xcom_offload.errors import OffloadError

#: Where some rows stood in the stored table.
Rows = range | NDArray[np.int64]


class Selection(Struct, frozen=True):
    """What a table codec's ``decode`` receives: all of a stored table, or some columns and rows of it."""

    header: Header
    #: The names of all stored columns, in order.
    stored_names: Sequence[str]
    schema: pa.Schema
    rows: Rows
    #: The data, in at least one piece. It can be iterated once.
    pieces: Iterable[pa.Table]
    is_whole: bool

    def positions(self) -> Sequence[int]:
        """Where the selected columns stood in the stored table."""
        if self.is_whole:
            return range(len(self.stored_names))
        position_of = {name: position for position, name in enumerate(self.stored_names)}
        return [position_of[name] for name in self.schema.names]


class TableFile(ABC):
    header: Header
    #: The types that were pushed, and not the ones that Parquet holds.
    schema: pa.Schema
    num_rows: int

    @property
    def non_native_columns(self) -> list[str]:
        """The columns whose cells mean nothing to other Parquet readers."""
        return [field.name for field in self.schema if mark_of(field)]

    def excess_bytes(self) -> list[int]:
        """For each piece, about how much larger it is than usual. Only an enormous row makes one much larger."""
        return [0]

    def without_dictionaries(self) -> TableFile:
        """The same cells, for reading only: categorical columns may change type, to spare loading every category."""
        return self

    def row_groups(self, columns: Sequence[str | int] | None = None) -> Generator[pa.Table]:
        """Yield the columns with these names or positions in pieces of bounded size, and at least one.

        The first piece is read alone. From the second on, a few are read ahead, until the generator is closed.
        """
        return self._row_groups(self.positions(columns), eager=False)

    def batches(self, columns: Sequence[str | int] | None = None) -> Iterator[pa.RecordBatch]:
        """Like ``row_groups``, as record batches."""
        with closing(self.row_groups(columns)) as groups:
            for group in groups:
                yield from batches_of(group)

    def read(self, columns: Sequence[str | int] | None = None) -> pa.Table:
        return join(list(self._row_groups(self.positions(columns), eager=True)))

    def head(self, count: int, columns: Sequence[str | int] | None = None) -> pa.Table:
        pieces = []
        with closing(self.row_groups(columns)) as groups:
            for group in groups:
                pieces.append(group.slice(0, min(count, group.num_rows)))
                count -= group.num_rows
                if count <= 0:
                    break
        return join(pieces)

    def load(self) -> Any:
        """Return the value that was pushed."""
        with closing(self._row_groups(self.positions(None), eager=True)) as groups:
            return self._decode(self.schema, range(self.num_rows), groups, is_whole=True)

    def restore(self, table: pa.Table, rows: Rows | None = None) -> Any:
        """Turn columns and rows read from this file into the type that was pushed, with its dtypes and labels.

        A pandas value gets its index if ``table`` has ``header.index_columns``. A range index has no column, and
        comes from ``rows``: where the rows stood in this file, by default at its start.
        """
        return self._decode(table.schema, range(table.num_rows) if rows is None else rows, [table], is_whole=False)

    def _decode(self, schema: pa.Schema, rows: Rows, pieces: Iterable[pa.Table], *, is_whole: bool) -> Any:
        selection = Selection(self.header, self.schema.names, schema, rows, pieces, is_whole)
        with collector_paused():
            return registry.codec_named(self.header.codec).decode(selection)

    def positions(self, columns: Sequence[str | int] | None) -> list[int]:
        if columns is None:
            return list(range(len(self.schema)))
        positions: list[int] = []
        for column in columns:
            found = self.schema.get_all_field_indices(column) if isinstance(column, str) else [column]
            if not found or not 0 <= found[0] < len(self.schema):
                raise OffloadError(f"the table has no column {column!r}. Its columns are {self.schema.names}.")
            positions += found
        return positions

    @abstractmethod
    def _row_groups(self, positions: list[int], *, eager: bool) -> Generator[pa.Table]:
        """``eager`` says that every piece will be wanted."""
