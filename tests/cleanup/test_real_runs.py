"""Clean-up after tasks that really ran, and the maintenance DAG as it is shipped."""

from pathlib import Path

import pytest

from airflow_xcom_offload import fetch
from airflow_xcom_offload.compat import AIRFLOW_VERSION
from tests.support import metadata
from tests.support.airflow_home import AirflowHome
from tests.support.site import on

pytestmark = [pytest.mark.service, pytest.mark.matrix("2.11", "3.3", "3.4"), on("postgres")]

DAG_FILES = [Path(__file__).with_name("real_dags.py"), Path(__file__).parents[2] / "example_dags/xcom_maintenance.py"]


def run_ids(dag_id):
    runs = metadata.table("dag_run")
    return [run.run_id for run in metadata.execute(runs.select().where(runs.c.dag_id == dag_id).order_by(runs.c.id))]


def test_the_operator_removes_deleted_runs_and_gc_removes_the_rest(site, site_database, tmp_path):
    home = AirflowHome(tmp_path, site_database, {"AIRFLOW__XCOM_OFFLOAD__PATH": str(site.folder)})
    home.add_dags(*DAG_FILES)
    home.run(
        ["dags", "reserialize"],
        ["dags", "test", "kept", "2025-01-01"],
        ["dags", "test", "doomed", "2025-01-01"],
        ["dags", "test", "doomed", "2025-01-02"],
        ["dags", "test", "gone", "2025-01-01"],
        ["dags", "delete", "gone", "--yes"],
    )
    [run], [_, deleted] = run_ids("kept"), run_ids("doomed")
    site.delete_run(deleted)
    tries = 2 if AIRFLOW_VERSION >= (3, 4) else 1
    before = site.files()
    assert len(before) == 7 + tries
    # The audit log accounts for the deleted runs, so they are no sign of a clone.
    assert site.cli("gc", "--older-than", "0", "--force", "-o", "json").json["signs_of_another_writer"] == []
    site.age(before, 8)

    home.run(
        ["dags", "test", "xcom_maintenance", "2025-01-01", "--conf", '{"delete": false}'],
        ["dags", "test", "xcom_maintenance", "2025-01-02"],
    )
    reports = [fetch("xcom_maintenance", run_id, "sweep") for run_id in run_ids("xcom_maintenance")]
    assert [(report["orphaned"]["objects"], report["deleted"]["objects"]) for report in reports] == [(2, 0), (2, 2)]
    assert sorted(file.parts[-4] for file in before - site.files()) == ["doomed", "gone"]

    assert [orphan["task_id"] for orphan in site.gc()["orphans"]] == ["overwrite"]
    verdict = site.cli("verify", "--deep", "-o", "json")
    assert (verdict.code, verdict.json["rows"], len(site.files())) == (0, 4 + tries, 4 + tries)
    assert fetch("kept", run, "overwrite", "twice").startswith("second")
    assert fetch("kept", run, "flaky", "try").startswith("2")
    assert fetch("kept", run, "mapped", map_index=1).startswith("1")
