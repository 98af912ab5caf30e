import json

import pytest

from tests.support.airflow_home import AirflowHome
from tests.viewer.conftest import run_module


@pytest.mark.service
@pytest.mark.matrix
def test_the_stock_xcom_page_shows_a_readable_line_without_storage(tmp_path):
    (tmp_path / "webserver_config.py").write_text('AUTH_ROLE_PUBLIC = "Admin"')
    env = {
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.default",
        "AIRFLOW__API_AUTH__JWT_ISSUER": "airflow",
    }
    shown = json.loads(run_module("tests.viewer.stock_api", AirflowHome(tmp_path, env=env)).splitlines()[-1])
    assert "list, 20,000 items" in shown["large"], shown
    assert f"file://{tmp_path}/xcom/" in shown["large"]
    assert "dict, 1 key: {'loss': nan}" in shown["inline"], shown
