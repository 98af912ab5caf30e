"""Awkward values through real databases, and through the migration from Airflow 2 to 3."""

import sys
from pathlib import Path

import pytest

from tests.e2e.dags import dag_files
from tests.support.airflow_home import AirflowHome, assert_succeeded

pytestmark = pytest.mark.service

AIRFLOW_2_PYTHON = Path(sys.prefix).with_name("airflow-2.11") / "bin" / "python"


def run_awkward_dag(home):
    home.add_dags(*dag_files("awkward"))
    assert_succeeded(home.test_dags("awkward")["awkward"])
    rows = home.rows("awkward")
    assert rows["push", "ordinary", -1] == {"rows": 3, "names": ["a", "b"]}
    assert rows["push", "nan", -1]["__classname__"] == "airflow_xcom_offload.Inline"
    assert rows["push", "large_frame", -1]["__classname__"] == "airflow_xcom_offload.Reference"
    assert rows["pull", "return_value", -1] == len(rows) - 1


@pytest.mark.matrix("3.3", "3.4")
def test_awkward_values_survive_postgresql(tmp_path, postgres):
    run_awkward_dag(AirflowHome(tmp_path, postgres.new_database()))


def test_awkward_values_survive_mariadb(tmp_path, mariadb):
    run_awkward_dag(AirflowHome(tmp_path, mariadb.new_database() + "?charset=utf8mb4"))


@pytest.mark.matrix("3.3")
def test_rows_written_on_airflow_2_read_after_the_migration(tmp_path, postgres):
    database, env = postgres.new_database(), {"AIRFLOW__XCOM_OFFLOAD__PATH": str(tmp_path / "xcom")}
    old = AirflowHome(tmp_path / "old", database, env, python=AIRFLOW_2_PYTHON)
    run_awkward_dag(old)
    [[run_id]] = old.sql("SELECT run_id FROM dag_run")
    rows = old.rows("awkward")

    new = AirflowHome(tmp_path / "new", database, env | {"AIRFLOW_VAR_EARLIER_RUN": run_id})
    new.add_dags(*dag_files("awkward"))
    assert_succeeded(new.test_dags("awkward_later")["awkward_later"])
    assert new.rows("awkward") == rows
