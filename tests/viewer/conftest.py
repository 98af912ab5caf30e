"""A real API server with the FAB auth manager, under a base URL prefix. No scheduler is needed."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.support.airflow_home import AirflowHome
from tests.support.storage_servers import free_port, running
from tests.viewer.seed import PASSWORD


class Airflow:
    def __init__(self, port):
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/team/airflow"
        self.token = cache(self._token)

    def _token(self, user):
        answer = httpx.post(f"{self.url}/auth/token", json={"username": user, "password": PASSWORD}, **_DIRECT)
        return answer.raise_for_status().json()["access_token"]

    def get(self, url, user="admin", headers=None, **params):
        headers = {**({"Authorization": f"Bearer {self.token(user)}"} if user else {}), **(headers or {})}
        return httpx.get(url, params=params or None, headers=headers, **_DIRECT)

    def viewer(self, route, task_id, dag_id="odd", run_id="run", **options):
        task = f"dags/{dag_id}/runs/{quote(run_id, safe='')}/tasks/{task_id}"
        return self.get(f"{self.url}/xcom-offload/{route}{task}", **options)


_DIRECT = {"trust_env": False, "timeout": 120}


@pytest.fixture(scope="package")
def airflow(tmp_path_factory, moto):
    port = free_port()
    server = Airflow(port)
    env = {
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__DATABASE__EXTERNAL_DB_MANAGERS": "airflow.providers.fab.auth_manager.models.db.FABDBManager",
        "AIRFLOW__API__BASE_URL": f"{server.url}/",
        # The first connection is only in the database, and the second does not exist.
        "AIRFLOW__XCOM_OFFLOAD__DAG_PATHS": json.dumps(dict.fromkeys(("sales", "cloud"), f"s3://lake@{moto.bucket}")),
        "AIRFLOW__XCOM_OFFLOAD__PREVIOUS_PATHS": "s3://unknown@closed",
        "LAKE_CONNECTION": json.dumps(moto.connection),
    }
    home = AirflowHome(tmp_path_factory.mktemp("viewer"), env=env)
    home.add_dags(Path(__file__).with_name("sales_dag.py"))
    run_module("tests.viewer.seed", home)
    with running([home.python, "-m", "airflow", "api-server", "-H", "127.0.0.1", "-p", str(port)], port, home.env):
        yield server


def run_module(name, home):
    done = subprocess.run([home.python, "-m", name], env=os.environ | home.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
