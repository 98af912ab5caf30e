"""``ls``, ``du``, ``show``, ``get`` and ``fetch``."""

import json
import os

import pandas as pd
import pytest

from airflow_xcom_offload import XComNotFoundError, fetch
from tests.support.site import LARGE

AT = ("sales", "run_1", "extract")
FRAME = pd.DataFrame({"order": range(20_000), "price": [number / 4 for number in range(20_000)]})
MARKUP = "[red]x[/] \x1b]0;title\x07\n\u202e"


def test_ls_lists_offloaded_rows_by_dag_run_and_task(site):
    pushed = site.push(FRAME)
    site.push(1, key="small")
    site.push(task_id="split", map_index=2)
    site.push(dag_id="other")

    def listed(*ids):
        return [(row["dag_id"], row["task_id"], row["map_index"]) for row in site.cli("ls", *ids, "-o", "json").json]

    assert listed() == [("other", "extract", -1), ("sales", "extract", -1), ("sales", "split", 2)]
    assert (listed("sales", "run_1", "split"), listed("nothing")) == ([("sales", "split", 2)], [])
    [row] = site.cli("ls", *AT, "-o", "json").json
    assert (row["uri"], row["size"]) == (f"file://{pushed.root}", pushed.root.stat().st_size)
    text = site.cli("ls").text
    assert "DataFrame, 20,000 × 2" in text
    assert "split[2]" in text


def test_long_tables_end_early_and_say_so(site):
    for number in range(101):
        site.write(dag_id=f"dag_{number}")
    assert "Add --all" in site.cli("du").text
    assert site.cli("du", "--all").text.count("dag_") == len(site.cli("du", "-o", "json").json["groups"]) == 101


def test_du_adds_up_every_level_largest_first(site):
    frame, text, orphan = site.push(FRAME), site.push(task_id="load"), site.write(run_id="a/b:c")
    site.write(dag_id="other")
    sizes = [pushed.root.stat().st_size for pushed in (frame, text, orphan)]

    def groups(*arguments):
        return [tuple(group.values()) for group in site.cli("du", *arguments, "-o", "json").json["groups"]]

    assert groups()[0] == ("sales", 3, sum(sizes))
    assert groups("sales") == [("sales", "run_1", 2, sizes[0] + sizes[1]), ("sales", "a/b:c", 1, sizes[2])]
    assert groups(*AT) == groups("--by", "task")[:1] == [(*AT, 1, sizes[0])]


def test_users_text_stays_text(site, capsys):
    site.push({MARKUP: MARKUP, "pad": LARGE}, run_id=MARKUP, key=MARKUP).root.rename(site.folder / "moved")
    site.push({MARKUP: MARKUP, "pad": LARGE}, run_id=MARKUP)
    site.write(run_id=MARKUP)
    for command in (["ls"], ["du", "sales"], ["gc"], ["verify"], ["show", "sales", MARKUP, "extract"]):
        text = site.cli(*command).text
        assert r"[red]x[/] \x1b]0;title\x07\n\u202e" in text
        assert text.replace("\n", "").isprintable()
    assert site.cli("ls", "-o", "json").json[0]["run_id"] == MARKUP
    site.cli("show", "sales", MARKUP, "absent")
    assert "\x1b]" not in capsys.readouterr().err


def test_show_prints_summary_schema_and_first_rows(site):
    site.push(FRAME)
    lines = [line.split() for line in site.cli("show", *AT, "--rows", "2").text.splitlines()[3:]]
    assert lines[0] == ["DataFrame,", "20,000", "×", "2"]
    assert [line[-2:] for line in lines[1:5]] == [["order", "price"], ["int64", "float64"], ["0", "0.0"], ["1", "0.25"]]
    assert lines[5:] == [["…", "19,998", "more", "rows"]]
    assert len(site.cli("show", *AT, "-o", "json").json["value"]["rows"]) == 10


@pytest.mark.parametrize("frame", [FRAME, FRAME.head(3)], ids=["offloaded", "inline"])
def test_get_saves_a_table_in_each_format(site, tmp_path, frame):
    site.push(frame)
    for ending, read in {"parquet": pd.read_parquet, "CSV": pd.read_csv, "json": pd.read_json}.items():
        assert site.cli("get", *AT, tmp_path / f"out.{ending}").code == 0
        pd.testing.assert_frame_equal(read(tmp_path / f"out.{ending}"), frame)


def test_a_table_inside_a_value_is_reached_by_the_address_that_show_prints(site, tmp_path):
    site.push({"name": "march", "orders": FRAME})
    assert "(--at 1)" in site.cli("show", *AT).text
    assert site.cli("get", *AT, tmp_path / "out.parquet").code == 3
    site.cli("get", *AT, tmp_path / "out.parquet", "--at", "1")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), FRAME)


@pytest.mark.parametrize(
    "value", [{"a": [1, "é"]}, 0.1234567890123456, 7, "12", None, [LARGE]], ids=lambda v: str(v)[:9]
)
def test_values_of_any_size_are_fetched_shown_and_saved(site, value):
    site.push(value)
    assert fetch(*AT) == value
    assert site.cli("show", *AT).code == 0
    assert json.loads(site.cli("get", *AT, "-", "--format", "json").text) == value


def test_get_never_leaves_a_partial_file_or_replaces_one_unasked(site, tmp_path):
    pushed = site.push({"data": os.urandom(400_000), "more": os.urandom(400_000)})
    target = tmp_path / "saved/out.json"
    assert site.cli("get", *AT, target).code == 3
    target.parent.mkdir()
    target.write_text("mine")
    assert site.cli("get", *AT, target).code == 3
    max(pushed.files - {pushed.root}).write_bytes(bytes(400_000))
    assert site.cli("get", *AT, target, "--force").code == 3
    assert [(file.name, file.read_text()) for file in target.parent.iterdir()] == [("out.json", "mine")]


def test_fetch_picks_a_key_and_a_map_index_and_leaves_the_environment_alone(site):
    site.push(FRAME, key="chunk", map_index=0)
    site.push(FRAME.tail(), key="chunk", map_index=1)
    before = dict(os.environ)
    pd.testing.assert_frame_equal(fetch(*AT, "chunk", map_index=1), FRAME.tail())
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("at", "map_index", "hint"),
    [
        (("sale", "run_1", "extract"), None, "DAGs with XComs include 'sales'"),
        (("sales", "run", "extract"), None, "runs with XComs are 'run_1'"),
        (("sales", "run_1", "x"), None, "tasks with XComs include 'extract', 'split'"),
        ((*AT, "x"), None, "keys include 'return_value'"),
        (AT, 0, "not mapped"),
        (("sales", "run_1", "split"), None, "map indexes, which include 3"),
        (("sales", None, "extract"), None, "must all be text"),
    ],
)
def test_a_wrong_coordinate_is_answered_with_the_choices(site, at, map_index, hint):
    site.push(1)
    site.push(2, task_id="split", map_index=3)
    with pytest.raises(XComNotFoundError, match=hint):
        fetch(*at, map_index=map_index)
