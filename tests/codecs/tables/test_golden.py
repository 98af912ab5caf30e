"""Files of format 1, written by pandas 2 and by pandas 3. Every release must read them, so never write them again.

To add the files of a new pandas, run ``python -m tests.codecs.tables.test_golden`` under it.
"""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from airflow_xcom_offload.codecs import tables
from airflow_xcom_offload.codecs.contract import BytesSource
from tests.codecs.tables.forms import parquet_bytes, state_of
from tests.codecs.tables.samples import BERLIN, coded, objects
from tests.support.compare import assert_same

FOLDER = Path(__file__).with_name("golden")
MOMENTS = np.array(["2025-03-30T00:00", "2025-03-31T00:00"], "M8[s]")


def explicit():
    """Nothing here is left to pandas' defaults, so it is the same frame in every release."""
    cells = {
        "text": objects("a", None),
        "records": objects({"on": dt.date(2025, 1, 1), "tags": ["x"]}, None),
        "decimals": objects(Decimal("1.10"), pd.NA),
        "mixed": objects(1, pd.Timestamp(MOMENTS[0])),
    }
    arrays = {
        0: np.array([0.5, np.nan], "f4"),
        ("complex", 1): np.array([1j, 2]),
        "zoned": pd.array(MOMENTS).tz_localize("UTC").tz_convert(BERLIN),
        "nullable": pd.array([1, None], "UInt8"),
        "strings": pd.array(["a", None], "string[pyarrow]"),
        "arrow": pd.arrays.ArrowExtensionArray(pa.array([[1], None])),
        "categories": pd.Categorical([3, None], [4, 3], ordered=True),
        "bins": pd.cut([1, 9], 2),
        "periods": pd.array(["2025-01", None], "period[M]"),
        "sparse": pd.arrays.SparseArray([0, 4]),
    }
    columns = [pd.Series(array, dtype=array.dtype) for array in (cells | arrays).values()]
    frame = pd.concat(columns, axis=1)
    frame.columns = pd.Index(objects(*cells, *arrays), dtype=object, tupleize_cols=False)
    frame.index = pd.MultiIndex([pd.Index(["x", "y"], object), [7, 8]], [[1, 0], [0, -1]], names=["key", None])
    frame.attrs = {1: (b"kg",)}
    return frame


def defaults():
    """Its text dtype, time unit and class of time zone depend on the release."""
    index = pd.date_range("2025-03-29", periods=3, freq="D", tz="Europe/Berlin")
    return pd.DataFrame({"text": ["a", np.nan, "é"], "size": pd.Categorical(["s", "m", "s"])}, index)


def arrow():
    columns = {
        "seconds": pa.array([1, None], pa.timestamp("s")),
        "coded": coded([2, None], ["unused", "b", "a"]),
        "pairs": pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
        "interval": pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    }
    return pa.table(columns, metadata={"source": "crm"})


def polars():
    return pl.DataFrame({"n": [1, None], "sizes": pl.Series([["m"], []], dtype=pl.List(pl.Enum(["s", "m"])))})


def load(name):
    data = (FOLDER / name).read_bytes()
    return (tables.open_parquet(BytesSource(data)) if name.endswith("parquet") else tables.open_embedded(data)).load()


@pytest.fixture(params=["pandas2.parquet", "pandas2.embedded", "pandas3.parquet", "pandas3.embedded"])
def written_by(request):
    return request.param


@pytest.mark.parametrize("make", [explicit, arrow, polars])
def test_golden_tables_are_read_exactly(make, written_by):
    assert_same(load(f"{make.__name__}-{written_by}"), make())


@pytest.mark.parametrize("has_pytz", [True, False])
def test_other_releases_defaults_give_the_same_values(written_by, has_pytz, monkeypatch):
    if not has_pytz:
        monkeypatch.setitem(sys.modules, "pytz", None)
    frame = load(f"defaults-{written_by}")
    assert_same(frame.to_dict("list"), {"text": ["a", np.nan, "é"], "size": ["s", "m", "s"]})
    assert [str(day) for day in frame.index] == [str(day) for day in defaults().index]
    assert (str(frame.index.tz), frame.index.freq) == ("Europe/Berlin", pd.offsets.Day())


if __name__ == "__main__":
    for make in (explicit, defaults, arrow, polars):
        stem = f"{make.__name__}-pandas{pd.__version__.partition('.')[0]}"
        (FOLDER / f"{stem}.parquet").write_bytes(parquet_bytes(make()))
        (FOLDER / f"{stem}.embedded").write_bytes(state_of(make()).embed())
