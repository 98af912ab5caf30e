"""Some columns and rows of a stored table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from airflow_xcom_offload.codecs.tables.arrays import batches_of, from_numpy, join
from airflow_xcom_offload.codecs.tables.file import Rows, TableFile
from airflow_xcom_offload.codecs.tables.header import ENCODED, mark_of
from airflow_xcom_offload.errors import OffloadError

_ROW = "\0row"
_EXACT_IN_A_FLOAT = 2**53


class Query:
    """Unknown columns and malformed filters are refused here, before any data is read."""

    def __init__(self, file: TableFile, columns: Sequence[Any] | None, filters: Any, limit: int | None = None) -> None:
        self._file, self._limit = file, limit
        self._is_whole = columns is None and limit is None and not _is_given(filters)
        self._columns = file.positions([columns] if isinstance(columns, str) else columns and list(map(str, columns)))
        self._condition, tested = _condition(filters, file.schema.names)
        self._tested = file.positions(tested)
        self._refuse_objects(self._tested)

    def reader(self, batch_size: int | None = None) -> pa.RecordBatchReader:
        self._refuse_objects(self._columns)

        def batches() -> Iterator[pa.RecordBatch]:
            for table, _ in self._pieces(self._columns):
                if table.num_rows:
                    yield from table.to_batches(batch_size) if batch_size else batches_of(table)

        schema = self._file.schema
        return pa.RecordBatchReader.from_batches(
            pa.schema(map(schema.field, self._columns), schema.metadata), batches()
        )

    def to_arrow(self) -> pa.Table:
        self._refuse_objects(self._columns)
        return self._read(self._columns)[0]

    def as_pushed(self) -> Any:
        """Return a table of the library that pushed it, with its own dtypes, labels and index."""
        if self._file.header.codec.startswith("pyarrow."):
            return self.to_arrow()
        if self._is_whole:
            return self._file.load()
        index = [at for at in self._file.positions(self._file.header.index_columns) if at not in self._columns]
        return self._file.restore(*self._read([*self._columns, *index]))

    def to_pandas(self) -> Any:
        if "pandas." in self._file.header.codec:
            return self.as_pushed()
        table = self.to_arrow()
        frame = table.to_pandas()
        # pyarrow makes floats of an integer column with nulls.
        for field, column in zip(table.schema, table.columns, strict=True):
            is_lossy = pa.types.is_integer(field.type) and column.null_count
            if is_lossy and field.name in frame and (frame[field.name].abs() >= _EXACT_IN_A_FLOAT).any(axis=None):
                frame[field.name] = _nullable_integers(column)
        return frame

    def to_polars(self) -> Any:
        import polars

        return self.as_pushed() if self._file.header.codec.startswith("polars.") else polars.DataFrame(self.to_arrow())

    def _read(self, columns: list[int]) -> tuple[pa.Table, Rows]:
        tables, rows = zip(*self._pieces(columns), strict=True)
        table = join(tables)
        return table, range(table.num_rows) if self._condition is None else np.concatenate(rows)

    def _pieces(self, columns: list[int]) -> Iterator[tuple[pa.Table, NDArray[np.int64] | None]]:
        """Yield the matching rows of each row group, and where they stood if there is a filter."""
        wanted = list(dict.fromkeys([*columns, *self._tested]))
        start, room = 0, self._file.num_rows if self._limit is None else self._limit
        with closing(self._file.row_groups(wanted)) as groups:
            for group in groups:
                table, rows = group.select([wanted.index(at) for at in columns]), None
                if self._condition is not None:
                    rows = self._matches(group.select([wanted.index(at) for at in self._tested]))[:room]
                    table = table.take(from_numpy(rows)) if columns else table.slice(0, len(rows))
                    rows = rows + start
                table = table.slice(0, min(room, table.num_rows))
                yield table, rows
                start, room = start + group.num_rows, room - table.num_rows
                if not room:
                    return

    def _matches(self, tested: pa.Table) -> NDArray[np.int64]:
        numbered = tested.append_column(_ROW, from_numpy(np.arange(tested.num_rows)))
        try:
            found = numbered.filter(self._condition).column(_ROW)
        except pa.ArrowException as error:
            raise OffloadError(
                f"the filter cannot be applied ({str(error).splitlines()[0]}). "
                f"Compare each column with a value of its own type. The columns are {self._file.schema.names}."
            ) from None
        return np.sort(np.concatenate([np.empty(0, np.int64), *map(np.from_dlpack, found.chunks)]))

    def _refuse_objects(self, positions: list[int]) -> None:
        fields = map(self._file.schema.field, positions)
        if names := [field.name for field in fields if mark_of(field) == ENCODED]:
            raise OffloadError(
                f"the columns {names} hold Python objects that Arrow cannot represent or filter. "
                "Leave them out with columns=, or read them with the library that pushed them."
            )


def _is_given(filters: Any) -> bool:
    return filters is not None and not (isinstance(filters, list | tuple) and not filters)


def _condition(filters: Any, names: list[str]) -> tuple[Any, list[str]]:
    """Return the filter as an expression, and the columns that it may test."""
    if not _is_given(filters):
        return None, []
    import pyarrow.compute as pc
    from pyarrow.parquet import filters_to_expression

    if isinstance(filters, pc.Expression):
        return filters, [name for name in names if name in str(filters)]
    try:
        if isinstance(filters[0], str) and len(filters) == 3:
            filters = [filters]
        groups = [filters] if isinstance(filters[0][0], str) else filters
        return filters_to_expression(groups), list(dict.fromkeys(test[0] for group in groups for test in group))
    except (ValueError, TypeError, LookupError) as error:
        raise OffloadError(
            f"the filters cannot be used ({error}). Give a list such as [('status', '=', 'paid')], "
            "or a pyarrow.compute expression."
        ) from None


def _nullable_integers(column: pa.ChunkedArray) -> Any:
    import pandas as pd

    return (pd.Int64Dtype() if pa.types.is_signed_integer(column.type) else pd.UInt64Dtype()).__from_arrow__(column)
