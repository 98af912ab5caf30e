"""Prints what Airflow's own REST API, asked as its XCom page asks, says of two of our rows whose storage is gone."""

import json
import os
import shutil

from airflow_xcom_offload.compat import AIRFLOW_2, AIRFLOW_VERSION


def client_and_headers():
    if AIRFLOW_2:
        from airflow.www.app import create_app

        return create_app(testing=True).test_client(), {}
    from airflow.api_fastapi.app import create_app
    from fastapi.testclient import TestClient

    client = TestClient(create_app(apps="core"))
    return client, {"Authorization": f"Bearer {client.get('/auth/token').json()['access_token']}"}


def main():
    from airflow.utils import db

    from tests.support import hooks, metadata

    db.initdb()
    values = {"large": ["some text"] * 20_000, "inline": {"loss": float("nan")}}
    if not AIRFLOW_2:
        metadata.insert("dag_bundle", [{"name": "dags"}])
    limits = {"max_active_tasks": 1, "max_consecutive_failed_dag_runs": 0, "has_task_concurrency_limits": False}
    metadata.insert("dag", [{"dag_id": "sales", "bundle_name": "dags", "timetable_type": "", **limits}])
    [task] = metadata.add_tasks(metadata.add_run("sales", "run_1"), ["extract"])
    metadata.add_rows([(task, key, hooks.push(value, key=key)) for key, value in values.items()])
    shutil.rmtree(os.environ["AIRFLOW__XCOM_OFFLOAD__PATH"])

    client, headers = client_and_headers()
    url = f"/api/v{1 if AIRFLOW_2 else 2}/dags/sales/dagRuns/run_1/taskInstances/extract/xcomEntries"
    options = "deserialize=true&stringify=false" if AIRFLOW_VERSION >= (3, 1) else f"stringify={not AIRFLOW_2}".lower()
    answers = {key: json.loads(client.get(f"{url}/{key}?{options}", headers=headers).text) for key in values}
    print(json.dumps({key: answer.get("value", answer) for key, answer in answers.items()}))


if __name__ == "__main__":
    main()
