"""``fetch``, ``show`` and ``get`` through the API server. This process has no database, store or keys."""

import io
import json
import logging
import pickle
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from airflow_xcom_offload import (
    ApiServerError,
    ClassNotAllowedError,
    DamagedDataError,
    ExpiredError,
    MissingObjectError,
    XComNotFoundError,
    fetch,
)
from airflow_xcom_offload.pull import api_client
from airflow_xcom_offload.pull.api_client import ApiClient
from tests.support.compare import assert_same
from tests.viewer.conftest import only_in_production
from tests.viewer.seed import ODD_RUN, exact_values

TOKEN = "eyJ.private.token"
service = pytest.mark.service


@pytest.fixture
def remote(airflow):
    def fetch_remotely(task_id, key="return_value", *, dag_id="odd", run_id="run", user="admin", **options):
        return fetch(dag_id, run_id, task_id, key, url=airflow.url, token=airflow.token(user), **options)

    return fetch_remotely


@service
@pytest.mark.parametrize("task_id", ["exact", "encrypted"])
def test_values_and_handles_arrive_exactly(airflow, remote, task_id):
    expected = exact_values()
    for key, value in expected.items():
        assert_same(remote(task_id, key), value)
    handles = remote(task_id, "handles")
    assert_same(handles["table"].head(3), expected["large"].head(3))
    part = handles["part"].to_pandas()
    assert_same(part, expected["large"].iloc[part.index[0] : part.index[-1] + 1])
    assert (handles["folder"].download() / "test_fetch.py").read_bytes() == Path(__file__).read_bytes()
    if task_id == "exact":
        assert airflow.token("admin").encode() not in pickle.dumps(handles)


@service
def test_mapped_results_odd_run_ids_and_the_latest_run(remote):
    assert remote("mapped") == [[index, b""] for index in range(12)]
    assert remote("mapped", map_index=11) == [11, b""]
    assert len(remote("extract", run_id=ODD_RUN)) == 20_000
    assert remote("cloud", dag_id="cloud", run_id="latest")[0] == "secret"


@service
def test_a_fetch_is_one_row_of_the_audit_log(airflow, remote):
    before = len(airflow.audit_log("exact"))
    remote("exact", "large", user="analyst")
    [(event, owner, details)] = airflow.audit_log("exact")[before:]
    assert (event, owner, details["key"]) == ("xcom_offload_download", "analyst", "large")


@service
@pytest.mark.parametrize(
    ("task_id", "error", "message"),
    [
        ("classes", ClassNotAllowedError, "Forbidden is not in Airflow's allow list"),
        ("damaged", DamagedDataError, "does not match its checksum"),
        ("lost", MissingObjectError, "is missing"),
        ("expired", ExpiredError, "expired on"),
        ("absent", XComNotFoundError, "tasks with XComs include"),
    ],
)
def test_errors_are_those_of_a_pull(remote, task_id, error, message):
    with pytest.raises(error, match=message):
        remote(task_id)


@service
@only_in_production
def test_it_has_the_viewers_permissions(airflow, remote):
    with pytest.raises(ApiServerError, match="read this DAG's XComs"):
        remote("exact", "small", user="outsider")
    with pytest.raises(ApiServerError, match="does not accept the token"):
        fetch("odd", "run", "exact", url=airflow.url, token=TOKEN)
    with pytest.raises(XComNotFoundError) as caught:
        remote("x", dag_id="unknown")
    assert "cloud" not in str(caught.value)
    assert "postgres" not in str(caught.value)


@service
@pytest.mark.parametrize(
    ("task_id", "key", "route"),
    [("exact", "ordinary", "/rows"), ("exact", "large", "/objects"), ("encrypted", "nested", "/objects")],
)
def test_bytes_that_change_on_the_way_are_noticed(remote, monkeypatch, task_id, key, route):
    def altered(client, asked, xcom, get=ApiClient.get, **parameters):
        data = get(client, asked, xcom, **parameters)
        if asked != route:
            return data
        return data.replace(b"[1,", b"[2,") if route == "/rows" else bytes([data[0] ^ 1]) + data[1:]

    monkeypatch.setattr(ApiClient, "get", altered)
    with pytest.raises(DamagedDataError):
        remote(task_id, key)


@service
def test_show_and_get_work_without_loading_airflow(airflow, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CLI_TOKEN", f"Bearer {airflow.token('admin')}\n")

    def run(command, *arguments):
        program = [sys.executable, "-X", "importtime", "-m", "airflow_xcom_offload.cli", command]
        options = ["odd", "run", "encrypted", *arguments, "--url", f"{airflow.url}/dags/odd/runs"]
        done = subprocess.run([*program, *options], capture_output=True, check=True)
        assert b" airflow\n" not in done.stderr
        return done.stdout

    assert json.loads(run("show", "--key", "ordinary", "-o", "json"))["value"]["children"][0]["text"] == "[1, 'é']"
    saved = run("get", "-", "--key", "nested", "--at", "secret.0", "--format", "parquet")
    assert list(pd.read_parquet(io.BytesIO(saved)).index) == [2020, 2021]


@pytest.fixture
def answering(monkeypatch):
    """Start a server that gives one answer to everything. Return its URL, and the headers that it has received."""
    monkeypatch.setattr(api_client, "_PAUSES", (0,))
    servers = []

    def start(status, body="", **headers):
        received = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                received.append(self.headers)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(body.encode())

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}", received

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def failure(caplog, url, token=TOKEN):
    """Return the message, after checking that the token is nowhere to be seen."""
    with caplog.at_level(logging.DEBUG), pytest.raises(ApiServerError) as caught:
        fetch("sales", "run", "extract", url=url, token=token)
    assert "private" not in caplog.text + "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_redirect_is_not_followed(answering, caplog):
    elsewhere, received = answering(200, "[]")
    url, _ = answering(307, Location=f"{elsewhere}/xcom-offload/rows")
    assert f"redirects to {elsewhere}, and a token is never sent on" in failure(caplog, url)
    assert received == []


@pytest.mark.parametrize(
    ("status", "body", "media_type", "message"),
    [
        (200, "<html>", "text/html", "does not answer as this package's viewer does"),
        (200, '{"a": 1}', "application/json", "does not answer as this package's viewer does"),
        (401, json.dumps({"detail": f"Bad: {TOKEN}"}), "application/json", "does not accept the token (Bad: ***)"),
        (500, '{"detail": "x", "error": "annotations"}', "application/json", "answers 500"),
        (502, TOKEN, "text/html", "answers 502"),
    ],
    ids=["page", "other JSON", "refusal", "unknown error", "proxy"],
)
def test_other_answers_are_explained(answering, caplog, status, body, media_type, message):
    assert message in failure(caplog, answering(status, body, Content_Type=media_type)[0])


def test_bad_addresses_and_tokens_are_refused_before_any_request(answering, caplog, monkeypatch):
    url, received = answering(200, "[]")
    monkeypatch.delenv("AIRFLOW_CLI_TOKEN", raising=False)
    assert "needs a token" in failure(caplog, url, None)
    assert "not an access token" in failure(caplog, url, f"{TOKEN}\r\nX: é")
    assert "whole address" in failure(caplog, TOKEN)
    assert "user or a password" in failure(caplog, url.replace("//", f"//ada:{TOKEN}@"))
    assert "address as url" in failure(caplog, None)
    assert received == []
