"""Rotation: a new key goes first, ``rekey`` runs, and the old key can be dropped."""

import json

import pytest

from airflow_xcom_offload import EncryptionKeyError, fetch
from airflow_xcom_offload.compat import row_edits, xcom_tables
from airflow_xcom_offload.config.keyring import Keyring
from tests.cleanup.test_gc_interrupted import after_call
from tests.support import hooks, metadata
from tests.support.site import EVERY_DATABASE, WITH_PARTS, encryption_key

OLD, NEW = encryption_key(1), encryption_key(2)
OLD_ID, NEW_ID = Keyring(f"{OLD},{NEW}").ids


@pytest.fixture(autouse=True)
def old_key(configure):
    configure(encryption_keys=OLD)


def rows_by_key(site, *command):
    return {key["id"]: key["rows"] for key in site.cli(*command, "-o", "json").json["keys"]}


@EVERY_DATABASE
def test_every_row_of_every_table_moves_and_no_object_changes(site, configure):
    site.push("archived", run_id="old")
    site.age_rows()
    site.db_clean(table_names=["xcom"])
    site.push("earlier")
    task = site.try_again()
    site.push(WITH_PARTS)
    site.push("small é", key="small")
    if metadata.BY_ATTEMPT:
        metadata.insert("legacy_task_data_owner", [{**task, "task_instance_id": task["id"]}])
        metadata.add_rows([(task, "legacy", site.write("legacy").row)], "xcom_v1")
    count = 5 if metadata.BY_ATTEMPT else 3
    objects = {file: file.stat().st_mtime_ns for file in site.files()}

    configure(encryption_keys=f"{NEW},{OLD}")
    assert rows_by_key(site, "rekey", "--dry-run") == rows_by_key(site, "verify") == {NEW_ID: 0, OLD_ID: count}
    assert "still needed" in site.cli("verify").text
    result = site.cli("rekey")
    assert (result.code, f"Rewrote {count} rows" in result.text, "no longer needed" in result.text) == (0, True, True)
    assert rows_by_key(site, "verify") == {NEW_ID: count, OLD_ID: 0}
    assert "no longer needed" not in site.cli("verify", "sales").text

    configure(encryption_keys=NEW)
    assert (fetch("sales", "run_1", "extract"), fetch("sales", "run_1", "extract", "small")) == (WITH_PARTS, "small é")
    [archived] = [row.data for name in xcom_tables.archives() for row in xcom_tables.archived(name, ())]
    assert hooks.pull(json.loads(archived)) == "archived"
    assert site.cli("verify", "--deep").code == 0
    assert {file: file.stat().st_mtime_ns for file in site.files()} == objects
    [event] = metadata.events("xcom_offload_rekey")
    assert NEW_ID in event.extra
    assert not [key for key in (OLD, NEW) if key in event.extra + result.text]


def test_an_interruption_loses_nothing(site, configure, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    for number in range(3):
        site.push(number, key=str(number))
    configure(encryption_keys=f"{NEW},{OLD}")
    after_call(monkeypatch, row_edits, "replace", interrupt)
    assert site.cli("rekey").code == 130
    assert rows_by_key(site, "verify") == {NEW_ID: 1, OLD_ID: 2}
    assert [fetch("sales", "run_1", "extract", str(number)) for number in range(3)] == [0, 1, 2]
    assert site.cli("rekey", "-o", "json").json["rewritten"] == 2


@EVERY_DATABASE
def test_a_value_that_a_task_pushes_meanwhile_is_not_replaced_by_the_one_before(site, configure, monkeypatch):
    task, late, replace = site.push("before").task, site.write("after").row, row_edits.replace

    def push_then_replace(*arguments):
        monkeypatch.setattr(row_edits, "replace", replace)
        site.delete_rows(task)
        metadata.add_rows([(task, "return_value", late)])
        return replace(*arguments)

    configure(encryption_keys=f"{NEW},{OLD}")
    monkeypatch.setattr(row_edits, "replace", push_then_replace)
    assert site.cli("rekey").code == 0
    configure(encryption_keys=NEW)
    assert fetch("sales", "run_1", "extract") == "after"


def test_a_key_that_is_missing_is_named_and_the_other_rows_still_move(site, configure):
    site.push("lost")
    configure(encryption_keys=encryption_key(3))
    site.push("kept", key="other")
    configure(encryption_keys=f"{NEW},{encryption_key(3)}")
    result = site.cli("rekey", "-o", "json")
    assert (result.code, result.json["rewritten"], result.json["left"]) == (1, 1, 1)
    assert OLD_ID in result.json["failures"][0]["reason"]
    verdict = site.cli("verify", "-o", "json")
    assert (verdict.code, verdict.json["keys"][-1]) == (3, {"id": OLD_ID, "rows": 1, "configured": False})
    with pytest.raises(EncryptionKeyError):
        fetch("sales", "run_1", "extract")


def test_it_needs_a_key(site, configure):
    configure(encryption_keys="")
    assert site.cli("rekey").code == 3
