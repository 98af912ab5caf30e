"""Objects belong to their run: what a task may still need stays, though no row of its writer names it."""

import json
import math
import os
import shutil
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from airflow_xcom_offload import fetch
from airflow_xcom_offload.stores.local.store import LocalStore
from tests.support import metadata
from tests.support.site import LARGE, LONG_ID, encryption_key

TABLE = pa.table({"n": [1, 2, 3]})


def reasons(site):
    return {reason: held["objects"] for reason, held in site.gc()["kept"].items()}


@pytest.mark.parametrize(
    "ids", [{}, {"run_id": LONG_ID}, {"task_id": "t" * 200}], ids=["plain", "long run", "long task"]
)
def test_what_offload_wrote_stays_for_its_latest_try_and_while_its_run_exists(site, ids):
    site.offload(TABLE, try_number=1, **ids)
    site.try_again(**ids)
    _, latest = site.offload(TABLE, try_number=2, **ids)
    _, unknown = site.offload(TABLE, try_number=0, **ids)
    assert reasons(site) == {"latest_try": 2}
    assert site.files() == latest | unknown

    site.run(run_id="another")
    site.delete_run(ids.get("run_id", "run_1"))
    site.gc()
    assert not site.files()


def test_each_map_index_has_its_own_latest_try(site):
    site.task(map_index=0)
    site.try_again(map_index=1)
    kept = [site.offload(TABLE, map_index=index)[1] for index in (0, -1, 7)]
    site.offload(TABLE, map_index=1)
    site.gc()
    assert site.files() == set.union(*kept)


def test_a_killed_offload_of_the_latest_try_goes(site):
    site.task()
    _, [file] = site.offload(TABLE)
    file.rename(f"{file}.tmp")
    assert site.gc()["deleted"]["objects"] == 1


@pytest.mark.parametrize("beside", [None, math.nan, list(range(20_000))], ids=["stock", "inline", "offloaded"])
def test_a_uri_that_another_task_kept_outlives_its_try(site, beside):
    (table, files), _ = site.offload(TABLE), site.offload(TABLE)
    holder = site.push({"uri": table.uri, "beside": beside}, task_id="forward")
    site.try_again()
    site.gc()
    assert site.files() == files | holder.files


def among_others(uri, rows):
    return [f"{number:x}" for number in range(rows)] + [uri]


HOLDERS = {
    "text": lambda uri, rows: pd.DataFrame({"n": range(rows + 1), "uri": among_others(uri, rows)}),
    "category": lambda uri, rows: pd.Series(among_others(uri, rows), dtype="category"),
    "index": lambda uri, rows: pd.DataFrame({"n": range(rows + 1)}, index=among_others(uri, rows)),
    "object": lambda uri, rows: pd.DataFrame({"mixed": [*range(rows), {"sql": f"COPY FROM '{uri}'", 1: ()}]}),
    "list": lambda uri, rows: {"table": pl.DataFrame({"uris": [[text] for text in among_others(uri, rows)]})},
}


@pytest.mark.parametrize("rows", [1, 50_000], ids=["in its row", "in Parquet"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_uri_in_a_tables_cell_outlives_its_try(site, holder, rows):
    (table, files), _ = site.offload(TABLE), site.offload(TABLE)
    pushed = site.push(HOLDERS[holder](table.uri, rows), task_id="forward")
    site.try_again()
    site.gc()
    assert site.files() == files | pushed.files


@pytest.mark.parametrize("encrypt", ["*.forward.*", "nothing.*"], ids=["encrypted", "plain"])
@pytest.mark.parametrize("form", ["table", "file"])
def test_a_uri_in_a_stored_table_or_a_manifest_outlives_its_try(site, configure, tmp_path, form, encrypt):
    configure(encryption_keys=encryption_key(1), encrypt=encrypt)
    (table, files), _ = site.offload(TABLE), site.offload(TABLE)
    (tmp_path / "manifest.json").write_text(json.dumps({"entries": [{"url": table.uri}]}))
    data = pa.table({"uri": [table.uri] * 100}) if form == "table" else tmp_path / "manifest.json"
    holder, held = site.offload(data, task_id="forward")
    pushed = site.push([holder, site.offload(TABLE, task_id="forward")[0]], task_id="forward")
    before = site.files()
    site.try_again()
    assert site.gc()["deleted"]["objects"] == 1
    assert files | held | pushed.files <= site.files() < before


def test_a_large_table_is_searched_without_its_large_columns(site, monkeypatch):
    table, files = site.offload(TABLE)
    blobs = [os.urandom(10_000) for _ in range(4000)]
    pushed = site.push(pa.table({"blob": blobs, "source": [table.uri] * len(blobs)}), task_id="forward")
    site.try_again()
    sizes, read_into = [], LocalStore.read_into
    monkeypatch.setattr(LocalStore, "read_into", lambda *call: sizes.append(read_into(*call)) or sizes[-1])
    site.gc()
    assert site.files() == files | pushed.files
    assert 0 < sum(sizes) < pushed.root.stat().st_size / 3


def test_a_table_that_cannot_be_searched_keeps_only_what_could_be_in_it(site):
    (_, doubtful), _ = site.offload(TABLE), site.write()
    damaged = site.push(pa.table({"text": among_others("", 50_000)}), task_id="forward")
    damaged.root.write_bytes(b"")
    site.try_again()
    assert reasons(site) == {"in_use": 1, "unread_value": 1}
    assert site.files() == doubtful | damaged.files


@pytest.mark.parametrize("keys", ["", encryption_key(1)], ids=["plain", "encrypted"])
@pytest.mark.parametrize("wrap", [lambda handle: handle, lambda handle: [handle]], ids=["alone", "in a list"])
def test_a_shared_object_stays_when_its_writer_is_cleared(site, configure, wrap, keys):
    configure(encryption_keys=keys)
    (table, files), _ = site.offload(TABLE), site.offload(TABLE)
    sharer = site.push(wrap(table), task_id="forward")
    site.try_again()
    assert list(reasons(site)) == ["in_use"]
    assert site.files() == files | sharer.files
    assert site.cli("verify", "--deep").code == 0

    site.delete_rows(sharer.task)
    site.gc()
    assert not site.files()


def test_files_and_folders_are_kept_verified_and_freed_like_tables(site, tmp_path):
    (tmp_path / "report/charts").mkdir(parents=True)
    (tmp_path / "report/charts/a.png").write_bytes(b"a" * 9_000_000)
    (tmp_path / "report/index.html").write_text("index")
    folder, files = site.offload(tmp_path / "report")
    sharer = site.push({"page": folder / "index.html", "all": folder}, task_id="forward")
    site.offload(tmp_path / "report/index.html")
    site.try_again()
    site.gc()
    assert site.files() == files | sharer.files
    assert site.cli("verify", "--deep", "-o", "json").json["sound"]["objects"] == len(site.files())
    assert (fetch("sales", "run_1", "forward")["page"]).download(tmp_path / "page").read_text() == "index"

    max(files, key=lambda file: file.stat().st_size).unlink()
    assert site.cli("verify").code == 1
    site.delete_run("run_1")
    site.gc("--only-writer")
    assert not site.files()


def test_an_archived_row_keeps_what_it_shares(site):
    table, files = site.offload(TABLE)
    sharer = site.push([table], task_id="forward")
    site.try_again()
    site.age_rows()
    site.db_clean(table_names=["xcom"])
    assert reasons(site) == {"archived": 2}
    assert site.files() == files | sharer.files


@pytest.mark.parametrize("obstacle", ["no key", "damaged", "missing"])
def test_an_index_that_cannot_be_read_keeps_its_runs_objects(site, configure, obstacle):
    configure(encryption_keys=encryption_key(1))
    sharer = site.push([site.offload(TABLE)[0]], task_id="forward")
    site.try_again()
    site.write(run_id="another")
    if obstacle == "no key":
        configure(encryption_keys="")
    elif obstacle == "damaged":
        sharer.root.write_bytes(b"")
    else:
        sharer.root.unlink()
    report = site.gc()
    assert (report["deleted"]["objects"], report["kept"]["unread_value"]["objects"]) == (1, 1)
    assert "sales.forward" in site.cli("gc").text


def test_nothing_is_downloaded_for_runs_that_lose_nothing(site, monkeypatch):
    site.task()
    site.push([site.offload(TABLE)[0]], task_id="forward")
    site.write(age=1)
    site.push(run_id="another")
    site.write(run_id="another")
    monkeypatch.setattr(LocalStore, "read", lambda *_: pytest.fail("An object was read."))
    assert site.gc()["deleted"]["objects"] == 1


def test_what_release_0_1_stored_is_verified_kept_and_swept(site):
    golden = Path(__file__).parents[1] / "golden/format_1"
    shutil.copytree(golden / "objects", site.folder)
    site.age(files := site.files(), 30)
    rows = json.loads((golden / "rows.json").read_text("utf-8").replace("file:///xcom", f"file://{site.folder}"))
    run_id = "scheduled__2025-03-01T00:00:00+00:00"
    metadata.add_rows([(site.task(run_id=run_id), key, row) for key, row in rows.items()])
    assert site.gc("--installation", "unclaimed")["kept"]["in_use"]["objects"] == len(files)
    verdict = site.cli("verify", "--deep", "-o", "json")
    assert (verdict.code, verdict.json["sound"]["objects"]) == (0, len(files))

    site.delete_run(run_id)
    site.gc("--installation", "unclaimed")
    assert not site.files()


def test_in_format_1_a_table_is_kept_while_its_run_exists_and_the_rest_is_swept(site):
    [file] = site.push(LARGE).files
    # An id ends with a check of its run's name.
    first, second, third = (f"{number:024x}{file.name[24:32]}" for number in range(3))
    doubtful = {file.with_name(f"{first}.parquet"), file.with_name(f"{first}.parquet.sums")}
    pushed = {file.with_name(f"{second}.msgpack.zst"), file.with_name(second) / "0.parquet"}
    for each in {*doubtful, *pushed, file.with_name(f"{third}.parquet.tmp")}:
        each.parent.mkdir(exist_ok=True)
        each.touch()
        site.age([each], 31)
    site.try_again()
    assert reasons(site) == {"unknown_try": 2}
    assert site.files() == doubtful

    site.run(run_id="another")
    site.delete_run("run_1")
    site.gc()
    assert not site.files()
