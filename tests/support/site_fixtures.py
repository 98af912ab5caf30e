"""The ``site`` fixture: this process's Airflow, pointed at a migrated database that each test finds empty."""

import os
import subprocess
import sys

import pytest

CONNECTION = "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"
#: Children before their parents.
_FILLED = ("xcom", "xcom_v1", "xcom_v2", "legacy_task_data_owner", "task_instance", "dag_run", "dag", "dag_bundle")


@pytest.fixture(scope="session", params=["sqlite"])
def site_database(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('site')}/airflow.db"
    migration = subprocess.run(
        [sys.executable, "-m", "airflow", "db", "migrate"], env={**os.environ, CONNECTION: url}, capture_output=True
    )
    assert migration.returncode == 0, migration.stderr.decode()
    return url


@pytest.fixture(scope="module")
def site_engine(site_database):
    from airflow import settings

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(CONNECTION, site_database)
            _reconnect(settings)
            yield settings.engine
    finally:
        _reconnect(settings)


@pytest.fixture
def site(site_engine, folder, monkeypatch):
    import sqlalchemy as sa

    from airflow_xcom_offload import installation
    from airflow_xcom_offload.compat import database
    from tests.support.site import Site

    with site_engine.begin() as connection:
        names = sa.inspect(connection).get_table_names()
        for name in names:
            if name.startswith("_airflow_deleted"):
                connection.execute(sa.text(f"DROP TABLE {name}"))
        for name in (*_FILLED, "log", "job", "variable", "connection"):
            if name in names:
                connection.execute(sa.table(name).delete())
    monkeypatch.setattr(installation, "_known_seed", None)
    with database.as_server():
        installation.current_id()
    return Site(folder)


def _reconnect(settings):
    settings.dispose_orm()
    settings.configure_vars()
    settings.configure_orm()
