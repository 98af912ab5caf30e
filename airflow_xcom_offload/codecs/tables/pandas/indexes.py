"""An index as columns and a description."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from airflow_xcom_offload.codecs.tables.file import Rows
from airflow_xcom_offload.codecs.tables.pandas import columns
from airflow_xcom_offload.codecs.tables.pandas.labels import pack, unpack
from airflow_xcom_offload.codecs.tables.pandas.readers import Reader
from airflow_xcom_offload.codecs.tables.state import Column
from airflow_xcom_offload.errors import UnsupportedValueError

TYPES = (
    *(pd.Index, pd.RangeIndex, pd.MultiIndex, pd.CategoricalIndex, pd.IntervalIndex),
    *(pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex),
)
PANDAS_MAJOR = int(pd.__version__.partition(".")[0])


def encode(index: Any) -> tuple[list[Column], dict[str, Any]]:
    if type(index) not in TYPES:
        raise UnsupportedValueError(f"{type(index).__name__} is not one of pandas' own indexes. Convert it first.")
    description: dict[str, Any] = {"names": [pack(name, ".name") for name in index.names]}
    if isinstance(index, pd.RangeIndex):
        return [], {**description, "range": [index.start, index.step]}
    if isinstance(index, pd.MultiIndex):
        pairs = zip(index.codes, index.levels, strict=True)
        coded = [columns.encode_coded(codes, level.rename(None)) for codes, level in pairs]
        levels = [details for _, details in coded]
        return [column for column, _ in coded], {**description, "levels": levels, "sortorder": index.sortorder}
    column, description["values"] = columns.encode(columns.values_of(index))
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        description["freq"] = [pack(index.freq, ".freq"), PANDAS_MAJOR]
    return [column], description


def readers(description: dict[str, Any], rows: int) -> list[Reader]:
    """Return a reader for each of the index's columns."""
    if "values" in description:
        return [columns.reader(description["values"], rows)]
    if "arrays" in description:
        return [columns.reader(level, rows) for level in description["arrays"]]
    return [columns.coded_reader(*level) for level in description.get("levels", ())]


def build(description: dict[str, Any], parts: Sequence[Any], rows: Rows) -> Any:
    names = [unpack(name) for name in description["names"]]
    if "range" in description:
        start, step = description["range"]
        if isinstance(rows, range):
            return pd.RangeIndex(start + rows.start * step, start + rows.stop * step, rows.step * step, name=names[0])
        return pd.Index(start + np.asarray(rows, np.int64) * step, name=names[0])
    is_unbroken = isinstance(rows, range) and rows.step == 1
    if "levels" in description:
        codes, levels = zip(*parts, strict=True)
        order = description["sortorder"] if is_unbroken else None
        return pd.MultiIndex(levels, codes, sortorder=order, names=names, verify_integrity=False)
    if len(parts) > 1:
        return pd.MultiIndex.from_arrays([columns.as_index(part) for part in parts], names=names)
    index = columns.as_index(parts[0])
    index.name = names[0]
    if "freq" in description and is_unbroken:
        _set_frequency(index, unpack(description["freq"][0]), description["freq"][1])
    return index


def _set_frequency(index: Any, freq: Any, written_by: int) -> None:
    if written_by == PANDAS_MAJOR:
        # The public setter walks the whole index, and rejects some frequencies that pandas itself gave.
        (index if hasattr(index, "_freq") else index._data)._freq = freq
        return
    try:
        index.freq = freq
    except (ValueError, TypeError):  # A day is 24 hours in pandas 2, and a calendar day in pandas 3.
        index.freq = None
