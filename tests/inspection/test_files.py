import csv
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_xcom_offload import DamagedDataError, MissingObjectError, OffloadError
from airflow_xcom_offload.inspection import export
from tests.inspection.conftest import saved
from tests.support.hooks import files_in, round_trip


def csv_rows(stored_value):
    return list(csv.reader(io.StringIO(saved(stored_value, "csv").decode(), newline="")))


def test_formulas_stay_text_in_cells_and_headers(stored):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1", "-cmd|' /C calc'!A0"]
    frame = pd.DataFrame({"=h": formulas, "coded": pd.Categorical(formulas), "mixed": [*formulas[:-1], 1]})
    header, *rows = csv_rows(stored(frame))
    assert header == ["'=h", "coded", "mixed"]
    assert rows[:-1] == [[f"'{text}"] * 3 for text in formulas[:-1]]
    assert rows[-1] == [f"'{formulas[-1]}", f"'{formulas[-1]}", "1"]


def test_negative_numbers_are_left_alone(stored):
    frame = pd.DataFrame({"i": [-5], "f": [-1e-7], "d": [Decimal("-1.10")], "s": ["-2.5"], "inf": [-np.inf]})
    assert csv_rows(stored(frame))[1] == ["-5", "-1e-07", "-1.10", "-2.5", "-Infinity"]


@settings(max_examples=25)
@given(st.lists(st.text(st.sampled_from("a1 ,;\"'\r\n=-é")), min_size=1, max_size=8))
def test_csv_text_comes_back_with_at_most_a_guard(stored, texts):
    cells = [cell for (cell,) in csv_rows(stored(pa.table({"text": texts})))[1:]]
    for text, cell in zip(texts, cells, strict=True):
        assert cell in (text, f"'{text}")
        assert not cell.lstrip().startswith("=")


def test_a_row_of_one_null_is_not_a_blank_line(stored):
    assert len(pd.read_csv(io.BytesIO(saved(stored(pa.table({"a": [1, None, 3]})), "csv")))) == 3


def test_parquet_is_the_stored_file(stored, folder):
    data = export(stored(pd.DataFrame({"a": range(1000)})), "parquet")
    (file,) = files_in(folder)
    assert b"".join(data) == file.read_bytes()
    assert data.size == file.stat().st_size


def test_large_categories_are_exported_and_still_pulled_exactly(stored):
    frame = pd.DataFrame({"a": pd.Categorical.from_codes([7, -1, 0], np.arange(200_000) * 3)})
    assert csv_rows(stored(frame)) == [["a"], ["21"], [""], ["0"]]
    pd.testing.assert_frame_equal(round_trip(frame), frame)


def test_tables_inside_containers_can_be_saved(stored):
    small, large = pa.table({"a": [1, 2]}), pa.table({"b": np.arange(100_000)})
    value = stored({"small": small, "folds": [*range(50_000), large]})
    assert pq.read_table(io.BytesIO(saved(value, "parquet", at="0"))).to_pydict() == small.to_pydict()
    assert pq.read_table(io.BytesIO(saved(value, "parquet", at="1.50000")))["b"].equals(large["b"])
    assert saved(value, "csv", at="0") == b'"a"\r\n1\r\n2\r\n'


@pytest.mark.parametrize("at", ["1", "0.0.0", "-1", "../0", "0.", "\u0660", "9" * 5000], ids=lambda at: ascii(at[:6]))
def test_an_address_that_leads_nowhere_is_refused(stored, at):
    with pytest.raises(OffloadError, match="holds nothing at"):
        export(stored([[1]]), "json", at=at)


def test_a_format_that_does_not_fit_names_those_that_do(stored):
    with pytest.raises(OffloadError, match=r"sales\.extract.*cannot be saved as 'csv'\. Choose json"):
        export(stored({"a": 1}), "csv")


@pytest.mark.parametrize("file_format", ["parquet", "csv", "json"])
def test_a_missing_object_fails_before_the_first_byte(stored, folder, file_format):
    value = stored(pa.table({"a": [1]}))
    files_in(folder)[0].unlink()
    with pytest.raises(MissingObjectError):
        export(value, file_format)


def test_damage_further_on_fails_the_stream(stored, folder):
    value = stored(np.random.default_rng(0).bytes(9_000_000))
    with open(next(folder.rglob("*.bin")), "r+b") as file:
        file.seek(8_000_000)
        file.write(b"damage")
    data = export(value, "json")
    assert next(data)
    with pytest.raises(DamagedDataError):
        list(data)
