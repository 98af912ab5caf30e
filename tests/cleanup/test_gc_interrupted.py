"""A sweep that meets errors, or an installation that changes under it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from airflow_xcom_offload import fetch
from airflow_xcom_offload.cleanup import sweep
from airflow_xcom_offload.errors import StorageError
from airflow_xcom_offload.format import reference
from airflow_xcom_offload.stores.local.store import LocalStore
from tests.support import metadata
from tests.support.site import LARGE, LONG_ID


def after_call(monkeypatch, owner, name, action):
    """Do something, once, as soon as a method has returned."""
    original = getattr(owner, name)

    def method(*args):
        monkeypatch.setattr(owner, name, original)
        result = original(*args)
        action()
        return result

    monkeypatch.setattr(owner, name, method)


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: [row]], ids=["alone", "nested"])
def test_a_row_of_unknown_version_stops_everything(site, capsys, wrap):
    orphan = site.write(run_id="gone")
    later = {
        "__classname__": "airflow_xcom_offload.Reference",
        "__version__": reference.FORMAT_VERSION + 1,
        "__data__": {},
    }
    metadata.add_rows([(site.task(), "return_value", wrap(later))])
    assert site.cli("gc", "--delete", "--only-writer").code == 3
    assert "Upgrade airflow-xcom-offload here. Nothing was deleted." in capsys.readouterr().err
    assert site.files() == orphan.files


def test_a_listing_error_stops_everything(site, configure, tmp_path):
    site.run()
    orphan = site.write(run_id="gone")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    configure(previous_paths=tmp_path / "loop")
    assert site.cli("gc", "--delete").code == 3
    assert site.files() == orphan.files


def test_a_database_error_between_batches_stops_it_and_the_deletions_are_told(site, monkeypatch):
    site.run()
    for number in range(3):
        site.write(run_id=f"gone_{number}")
    monkeypatch.setattr(sweep, "FIRST_BATCH", 1)
    broken = sa.text("CREATE TABLE _airflow_deleted__xcom__1 (other INTEGER)")
    after_call(monkeypatch, LocalStore, "delete", lambda: metadata.execute(broken))
    assert site.gc(code=3)["deleted"]["objects"] == 1
    assert len(site.files()) == 2


def test_failed_deletions_are_reported_apart(site, monkeypatch):
    site.run()
    stuck, _ = site.write(run_id="a"), site.write(run_id="b")
    after_call(monkeypatch, sweep.Sweep, "find", lambda: (stuck.root.unlink(), stuck.root.mkdir()))
    report = site.gc(code=1)
    assert report["deleted"]["objects"] == 1
    assert [failure["uri"] for failure in report["failures"]] == [f"file://{stuck.root}"]


def test_a_deletion_that_raises_is_not_confirmed(site, monkeypatch):
    def fail(self, keys):
        raise StorageError("The store went away.")

    site.run()
    site.write(run_id="gone")
    monkeypatch.setattr(LocalStore, "delete", fail)
    report = site.gc(code=3)
    assert (report["deleted"]["objects"], len(report["failures"])) == (0, 1)


@pytest.mark.parametrize("run_id", ["run_1", LONG_ID], ids=["plain", "shortened"])
@pytest.mark.parametrize("reason", ["in_use", "unfinished_run", "archived"])
def test_what_comes_alive_during_the_sweep_stays(site, monkeypatch, run_id, reason):
    def come_alive():
        if reason == "unfinished_run":
            site.set_run(run_id, state="queued")
        else:
            metadata.add_rows([(task, "return_value", late.row)])
        if reason == "archived":
            site.age_rows()
            site.db_clean(table_names=["xcom"])

    task, late, _ = site.task(run_id=run_id), site.write(run_id=run_id), site.write(run_id="gone")
    after_call(monkeypatch, sweep.Sweep, "find", come_alive)
    report = site.gc()
    assert (report["orphaned"]["objects"], list(report["kept"])) == (2, [reason])
    assert site.files() == late.files


def test_concurrent_pushes_lose_nothing_even_with_no_grace(site):
    site.run()
    done = threading.Event()

    def push_in_runs(name):
        try:
            for number in range(12):
                run_id = f"{name}_{number}"
                site.run(run_id=run_id, state="running")
                site.write(run_id=run_id, age=0)
                site.push(f"{run_id}{LARGE}", run_id=run_id, age=0)
                site.set_run(run_id, state="success")
        finally:
            done.set()

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(push_in_runs, name) for name in "ab"]
        while not done.is_set():
            site.gc("--older-than", "0", "--force")
        for writer in writers:
            writer.result()
    site.gc("--older-than", "0", "--force")
    assert len(site.files()) == 24
    assert all(fetch("sales", f"{w}_{n}", "extract") == f"{w}_{n}{LARGE}" for w in "ab" for n in range(12))
