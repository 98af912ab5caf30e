import io
from html.parser import HTMLParser

import httpx
import pandas as pd
import pytest

from airflow_xcom_offload.compat import AIRFLOW_VERSION
from airflow_xcom_offload.compat.plugins import HAS_TABS
from tests.viewer.seed import MARKUP, ODD_KEY, ODD_RUN

pytestmark = [pytest.mark.service, pytest.mark.skipif(not HAS_TABS, reason="plugins have tabs from Airflow 3.1")]
ROUTES = ("", "api/", "download/")


def entries(airflow, task_id, **options):
    return {entry["key"]: entry for entry in airflow.viewer("api/", task_id, **options).json()["xcoms"]}


def test_these_are_all_the_routes():
    from airflow_xcom_offload.viewer.routes import app

    assert sorted(route.path.partition("dags/{dag_id}/")[0] for route in app.routes) == [f"/{name}" for name in ROUTES]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("user", "status"), [(None, 401), ("outsider", 403), ("no_xcoms", 403), ("insider", 200)])
def test_a_route_needs_permission_to_read_that_dags_xcoms(airflow, route, user, status):
    assert airflow.viewer(route, "extract", run_id=ODD_RUN, user=user).status_code == status


@pytest.mark.parametrize("route", ROUTES)
def test_permission_for_one_dag_opens_no_other(airflow, route):
    url = f"{airflow.url}/xcom-offload/{route}dags/cloud/runs/run/tasks/cloud"
    assert "secret" in airflow.get(url).text
    assert airflow.get(url, "insider", dag_id="odd").status_code == 403
    assert "secret" not in airflow.viewer(route, "cloud", dag_id="~", user="insider").text


def test_a_signed_out_browser_is_told_to_sign_in(airflow):
    assert "Sign in to Airflow" in airflow.viewer("", "small", user=None, headers={"Accept": "text/html"}).text


def test_a_listing_describes_the_value_and_links_to_each_format(airflow):
    entry = entries(airflow, "extract", run_id=ODD_RUN)["return_value"]
    assert entry["summary"].startswith("DataFrame, 20,000 × 1")
    assert entry["location"].endswith(".parquet")
    assert entry["preview"]["rows"] == [[str(number)] for number in range(50)]
    readers = {"parquet": pd.read_parquet, "csv": pd.read_csv, "json": pd.read_json}
    for name, read in readers.items():
        answer = airflow.get(airflow.origin + entry["downloads"][name])
        assert list(read(io.BytesIO(answer.content))["n"]) == list(range(20_000))
        assert f'filename="odd-extract-return_value.{name}"' in answer.headers["content-disposition"]


def test_mapped_instances_are_found_by_index_or_listed_in_pages(airflow):
    assert airflow.viewer("download/", "mapped", map_index=11).json() == [11, ""]
    assert airflow.viewer("download/", "mapped").status_code == 404
    first = airflow.viewer("api/", "mapped", map_index="{MAP_INDEX}").json()
    second = airflow.viewer("api/", "mapped", offset=first["next_offset"]).json()
    assert [entry["map_index"] for entry in first["xcoms"] + second["xcoms"]] == list(range(12))
    assert second["next_offset"] is None


@pytest.mark.skipif(AIRFLOW_VERSION < (3, 4), reason="rows share coordinates only from Airflow 3.4")
def test_rows_that_share_coordinates_are_never_mixed_up(airflow):
    assert airflow.viewer("download/", "looped", map_index=0).status_code == 409
    links = [entry["downloads"]["json"] for entry in airflow.viewer("api/", "looped").json()["xcoms"]]
    assert sorted(airflow.get(airflow.origin + link).json()[0] for link in links) == [0, 1]


def test_ordinary_rows_are_not_listed_but_can_be_fetched(airflow):
    assert list(entries(airflow, "small")) == ["nan"]
    assert airflow.viewer("download/", "small").json() == {"a": 1}
    assert airflow.viewer("download/", "small", key="nan").json() == "NaN"


@pytest.mark.parametrize("key", ["dag", "run", "task"])
def test_an_object_of_another_dag_run_or_task_is_refused(airflow, key):
    assert "another DAG, run or task" in entries(airflow, "forged")[key]["error"]
    assert airflow.viewer("download/", "forged", key=key).status_code == 422
    assert not any("secret" in airflow.viewer(route, "forged", key=key).text for route in ROUTES)


@pytest.mark.parametrize(
    ("task_id", "key", "status", "message"),
    [
        ("lost", "return_value", 404, "cannot find the object"),
        ("unreachable", "return_value", 502, "cannot reach the storage"),
        ("elsewhere", "outside", 422, "outside the configured locations"),
        ("elsewhere", "edited", 422, "saved in the UI"),
    ],
)
def test_a_value_that_cannot_be_read_says_why(airflow, task_id, key, status, message):
    page, download = (airflow.viewer(route, task_id, key=key) for route in ("", "download/"))
    assert (page.status_code, download.status_code) == (200, status)
    assert message in page.text
    assert message in download.json()["detail"]


def test_one_lost_value_does_not_hide_the_others(airflow):
    assert entries(airflow, "lost")["kept"]["preview"]["children"][0]["text"] == "secret"


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("file_format", ["parquet", "csv", "json"])
def test_a_download_that_fails_part_of_the_way_does_not_look_complete(airflow, file_format, encoding):
    with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
        airflow.viewer("download/", "damaged", format=file_format, headers={"Accept-Encoding": encoding})


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"map_index": "9" * 30}, 422),
        ({"format": "pickle"}, 422),
        ({"at": "../x"}, 422),
        ({"key": "\0"}, 404),
        ({"checksum": "0" * 32}, 404),
    ],
)
def test_bad_parameters_are_refused(airflow, options, status):
    assert airflow.viewer("download/", "extract", run_id=ODD_RUN, **options).status_code == status


def test_users_text_stays_text_in_the_page_and_the_file_name(airflow):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), texts.append
    parser.feed(airflow.viewer("", "markup").text)
    assert "img" not in tags
    assert texts.count(MARKUP) == 3
    table = entries(airflow, "markup")[ODD_KEY]
    header = airflow.get(airflow.origin + table["downloads"]["json"]).headers["content-disposition"]
    name = "odd-markup-_img_src_x_onerror_document_title_1_{}_at_1.json"
    assert header == f"attachment; filename=\"{name.format('_')}\"; filename*=UTF-8''{name.format('%C3%A9')}"
