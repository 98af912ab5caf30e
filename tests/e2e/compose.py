"""Airflow's settings from docker-compose.yaml, with its servers replaced by ones on loopback."""

import json
import os
import subprocess
import sys

import yaml

from tests.support.airflow_home import ROOT

FILE = ROOT / "docker-compose.yaml"


def settings(s3):
    """Also creates the buckets, as the ``set-up`` service does."""
    env = yaml.safe_load(FILE.read_text())["services"]["scheduler"]["environment"]
    connection = json.loads(env["AIRFLOW_CONN_S3"]) | {"login": s3.access_key, "password": s3.secret_key}
    connection["extra"]["endpoint_url"] = s3.endpoint
    env["AIRFLOW_CONN_S3"] = json.dumps(connection)
    subprocess.run([sys.executable, ROOT / "deploy/compose/create_buckets.py"], env=os.environ | env, check=True)
    return env
