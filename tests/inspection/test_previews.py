import dataclasses
import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from airflow_xcom_offload import OffloadError
from airflow_xcom_offload.codecs import registry
from airflow_xcom_offload.codecs.contract import FunctionCodec
from airflow_xcom_offload.inspection import export, preview, previews
from airflow_xcom_offload.stores.local import LocalStore
from tests.inspection.conftest import saved, strict_json


def test_a_table_shows_typed_columns_and_its_first_rows(stored):
    frame = pd.DataFrame({"price": np.arange(70) / 2, "kind": pd.Categorical(["a", None] * 35)})
    shown = preview(stored(frame.set_index(pd.Index(np.arange(70) ** 2, name="id"))))
    assert (shown.kind, shown.summary, shown.formats) == ("table", "DataFrame, 70 × 2", ("parquet", "csv", "json"))
    assert [dataclasses.astuple(column) for column in shown.columns] == [
        ("id", "int64", True),
        ("price", "float64", False),
        ("kind", "category<string>", False),
    ]
    assert shown.rows[:2] == [["0", "0.0", "a"], ["1", "0.5", None]]
    assert (len(shown.rows), shown.more) == (50, 20)


def test_wide_tables_and_long_cells_are_cut(stored):
    shown = preview(
        stored(pa.table({"text": ["x" * 999], "list": [list(range(99))], **{f"c{n}": [n] for n in range(150)}}))
    )
    assert shown.rows[0][:2] == ["x" * 200 + "…", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, …]"]
    assert (len(shown.columns), shown.more_columns) == (100, 52)


def test_a_container_is_an_outline_with_its_tables_inside(stored):
    value = stored({"score": 0.5, "tags": ["a", None], "folds": [{"train": pd.DataFrame({"a": range(30)})}]})
    score, tags, folds = preview(value).children
    assert (score.label, score.text, tags.text) == ("score", "0.5", "['a', None]")
    table = folds.children[0].children[0]
    assert (table.label, table.at, len(table.rows), table.more) == ("train", "2.0.0", 10, 20)
    assert len(preview(value, at=table.at).rows) == 30


def test_records_are_shown_as_rows(stored):
    shown = preview(stored([{"id": number, "note": None if number else "first"} for number in range(99)]), rows=2)
    assert [(column.name, column.type) for column in shown.columns] == [("id", "int"), ("note", "str")]
    assert (shown.rows, shown.more) == ([["0", "first"], ["1", None]], 97)


def test_text_bytes_and_arrays_show_their_start(stored):
    text = preview(stored("line\n" * 20_000))
    assert (text.text, text.more) == ("line\n" * 800, 96_000)
    blob = preview(stored(b"PK\0" * 200_000))
    assert blob.text.startswith("50 4b 00 50 4b")
    assert (blob.summary, blob.more) == ("bytes, 600 kB", 600_000 - 256)
    array = preview(stored(np.arange(60_000).reshape(3000, 20).copy("F")))
    assert array.rows[1][:3] == ["1", "20", "21"]
    assert (array.more, array.more_columns) == (2950, 8)


def test_nothing_that_a_terminal_obeys_is_passed_on(stored):
    nasty = "\x1b[2J\u202e\ud800"
    shown = preview(stored({nasty: nasty, "table": pd.DataFrame([[nasty]], columns=["\x1b"], dtype=object)}))
    assert shown.children[0].label == shown.children[0].text == r"\x1b[2J\u202e\ud800"
    assert (shown.children[1].columns[0].name, shown.children[1].rows) == (r"\x1b", [[r"\x1b[2J\u202e\ud800"]])


def test_an_outline_of_many_tables_opens_only_the_first(stored):
    value = stored([pa.table({"a": [number]}) for number in range(20)])
    children = preview(value).children
    assert (children[0].rows, children[-1].unopened, children[-1].rows) == ([["0"]], True, [])
    assert preview(value, at=children[-1].at).rows == [["19"]]


def test_a_bushy_value_gives_a_short_outline(stored):
    value = "x" * 150
    for _ in range(4):
        value = [value] * 8
    assert len(json.dumps(dataclasses.asdict(preview(stored(value))))) < 250_000


@pytest.mark.parametrize(
    "make",
    [
        lambda random: random.bytes(20_000_000),
        lambda random: {"inside": (random.random((2500, 1000)),)},
        lambda random: random.bytes(10_000_000).hex(),
        lambda random: {"pages": {str(number): random.bytes(1000) for number in range(12_000)}},
        lambda random: pa.table({"a": pa.DictionaryArray.from_arrays([0, 1], random.random(1_200_000))}),
    ],
    ids=["bytes", "array", "text", "dict", "categories"],
)
def test_a_preview_reads_only_the_start_of_a_large_value(stored, monkeypatch, make):
    value, counts = stored(make(np.random.default_rng(0))), []
    for name, size in (("read", len), ("read_into", int)):
        real = getattr(LocalStore, name)

        def counting(*arguments, real=real, size=size):
            counts.append(size(result := real(*arguments)))
            return result

        monkeypatch.setattr(LocalStore, name, counting)
    preview(value)
    assert 0 < sum(counts) < 1_000_000


def test_a_frame_too_large_to_decode_is_refused_unless_there_is_no_limit(stored, monkeypatch):
    monkeypatch.setattr(previews, "MAX_PIECE", 200_000)
    value = stored({"a": [b"x" * 100_000] * 3})
    for look in (preview, partial(export, file_format="json", max_piece=200_000)):
        with pytest.raises(OffloadError, match="only be read in one piece"):
            look(value)
    assert len(strict_json(value)["a"]) == 3


def test_a_table_with_an_enormous_row_still_shows_its_columns_and_gives_its_file(stored, monkeypatch):
    monkeypatch.setattr(previews, "MAX_PIECE", 200_000)
    value = stored(pa.table({"a": ["x" * 14_000_000]}))
    shown = preview(value)
    assert (shown.columns[0].name, shown.rows, shown.formats) == ("a", [], ("parquet",))
    assert saved(value, "parquet", max_piece=200_000).endswith(b"PAR1")
    with pytest.raises(OffloadError, match="only be read in one piece"):
        export(value, "csv", max_piece=200_000)


@dataclass(frozen=True)
class AllowedModel:
    weight: int

    def __post_init__(self):
        BUILT.append(self)


class Custom:
    pass


BUILT = []


def test_users_classes_and_codecs_are_never_run(stored, monkeypatch):
    codec = FunctionCodec((Custom,), lambda value: [1], BUILT.append)
    monkeypatch.setattr(registry, "_installed", lambda: {"mine:custom": codec})
    model = AllowedModel(3)
    frame = pd.DataFrame({"cell": [model, Custom()], model: [1, 2]})
    frame.attrs["model"] = model
    value = stored({"model": model, "custom": Custom(), "frame": frame, "array": np.array([model], object)})
    BUILT.clear()

    shown, exported = preview(value), strict_json(value)
    saved(value, "csv", at="2")
    saved(value, "parquet", at="2")

    assert BUILT == []
    described = {"__classname__": f"{__name__}.AllowedModel", "__data__": {"weight": 3}}
    assert exported["model"] == exported["frame"][0]["cell"] == exported["array"][0] == described
    assert exported["custom"] == {"__classname__": "mine:custom", "__data__": [1]}
    assert shown.children[2].rows[0][0] == f"{__name__}.AllowedModel({{'weight': 3}})"
