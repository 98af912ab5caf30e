"""Whole tasks on a real Airflow with PostgreSQL and S3, which includes all that Airflow does around the backend."""

import json
import statistics
from pathlib import Path

from benchmarks.contenders import BACKENDS, COMMON_IO, OURS, saved, settings_for
from benchmarks.processes import scratch
from benchmarks.report import table
from tests.support.airflow_cluster import running_cluster
from tests.support.airflow_home import AirflowHome
from tests.support.databases import postgres_server
from tests.support.storage_servers import ceph_server

_STYLES = ("plain", "careful")


def tasks(options):
    names = options.only or ("orders_frame", "api_records", "api_page")
    files = {name: str(saved(options.workloads, name)) for name in names}
    with postgres_server() as postgres, ceph_server() as server:
        found = {who: _durations(who, files, postgres, server, options.repeats) for who in (OURS, COMMON_IO)}
    header = ["Value", *(f"{who}, {style}" for style in _STYLES for who in found)]
    rows = (
        [f"`{name}`", *(f"{found[who][f'{name}-{style}']:.1f}" for style in _STYLES for who in found)] for name in names
    )
    table("Whole tasks: seconds for the producer plus the consumer", header, rows)


def _durations(contender, files, postgres, server, repeats):
    env = {
        **server.env,
        **settings_for(contender, server.path),
        "AIRFLOW__CORE__XCOM_BACKEND": BACKENDS[contender],
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__API_AUTH__JWT_SECRET": "benchmark-" * 8,
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "INFO",
        "BENCHMARK_VALUES": json.dumps(files),
    }
    home = AirflowHome(scratch() / f"tasks-{contender}", postgres.new_database(), env)
    home.add_dags(Path(__file__).with_name("tasks_dags.py"))
    home.run(["db", "migrate"])
    dag_ids = [f"{name}-{style}" for name in files for style in _STYLES]
    with running_cluster(home) as cluster:
        for number in range(repeats):
            for dag_id in dag_ids:
                cluster.trigger(dag_id, f"run_{number}")
                cluster.finish(dag_id, f"run_{number}")
    total = "SELECT sum(duration) FROM task_instance WHERE dag_id = :dag_id GROUP BY run_id"
    return {dag_id: statistics.median(run for (run,) in home.sql(total, dag_id=dag_id)) for dag_id in dag_ids}
