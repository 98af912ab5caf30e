"""Sparse columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from airflow_xcom_offload.codecs.tables.pandas import numpy_columns
from airflow_xcom_offload.codecs.tables.pandas.labels import pack, unpack
from airflow_xcom_offload.codecs.tables.pandas.readers import Reader, collecting
from airflow_xcom_offload.codecs.tables.state import Column


def encode(array: Any) -> tuple[Column, list[Any]]:
    """Store every row, as other readers expect, but make only a row group of them dense at a time."""
    subtype, fill = array.dtype.subtype, array.fill_value
    # A fill value that the subtype lacks, such as NaN among integers, needs objects.
    if subtype.kind == "O" or fill is pd.NA or (subtype.kind in "iub" and pd.isna(fill)):
        dense = np.full(len(array), fill, object)
        dense[array.sp_index.indices] = array.sp_values
        column, description = numpy_columns.encode(dense)
    else:
        empty, description = numpy_columns.encode(np.empty(0, subtype))

        def rows(start: int, stop: int) -> pa.Array:
            return numpy_columns.encode(np.asarray(array[start:stop], subtype))[0].rows(0, stop - start)

        column = Column(empty.type, len(array) * subtype.itemsize, rows, empty.mark)
    return column, ["sparse", description, pack([subtype, fill], ".fill_value"), array.kind]


def reader(rows: int, description: Any, packed: bytes, kind: str) -> Reader:
    subtype, fill = unpack(packed)
    dtype = pd.SparseDtype(subtype, fill)

    def convert(array: pa.Array) -> Any:
        dense = np.empty(len(array), numpy_columns.dtype_of(description))
        numpy_columns.reader(description, dense).read(array)
        if dense.dtype.kind == "O":  # pandas would take None for a fill value of NaN.
            is_held = np.array([not _is_same(cell, fill) for cell in dense], bool)
        else:
            is_held = ~pd.isna(dense) if pd.isna(fill) else dense != fill
        places = pd.arrays.SparseArray(is_held, fill_value=False, kind=kind).sp_index
        return pd.arrays.SparseArray._simple_new(dense[is_held].astype(subtype), places, dtype)

    return collecting(pd.arrays.SparseArray._concat_same_type, convert)


def _is_same(cell: Any, fill: Any) -> bool:
    return cell is fill or (type(cell) is type(fill) and bool(cell == fill or (cell != cell and fill != fill)))
