import os
import shutil
from urllib.parse import quote

import pandas as pd
import pytest

from airflow_xcom_offload.compat import AIRFLOW_VERSION
from airflow_xcom_offload.compat.plugins import HAS_TABS
from tests.viewer.seed import PASSWORD

pytestmark = [pytest.mark.service, pytest.mark.skipif(not HAS_TABS, reason="plugins have tabs from Airflow 3.1")]
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def page(airflow):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 820}, locale="en-US")
        page.set_default_timeout(60_000)
        page.goto(f"{airflow.url}/auth/login/")
        page.fill("#username", "admin")
        page.fill("#password", PASSWORD)
        page.press("#password", "Enter")
        page.wait_for_url(lambda url: "/auth/" not in url)
        yield page


def open_tab(airflow, page, task):
    [run] = airflow.get(f"{airflow.url}/api/v2/dags/sales/dagRuns").json()["dag_runs"]
    page.goto(f"{airflow.url}/dags/sales/runs/{quote(run['dag_run_id'])}/tasks/{task}")
    if AIRFLOW_VERSION >= (3, 4):
        page.get_by_role("button", name="More", exact=True).click()
    page.locator("a[href$='plugin/xcom-offload']:visible").click()
    return page.frame_locator("iframe[title='XCom Data']")


def save(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value


def screenshot(page, name):
    """Set SCREENSHOTS to a folder to keep pictures, such as the one in the docs."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_the_tab_shows_rows_and_downloads_the_file(airflow, page):
    tab = open_tab(airflow, page, "extract")
    assert tab.locator("tbody td").first.inner_text() == "100001"
    assert tab.locator("tbody tr").count() == 50
    assert tab.locator("th").first.inner_text().split() == ["order_id", "int64"]
    screenshot(page, "table")

    download = save(page, tab.get_by_role("link", name="Parquet"))
    assert download.suggested_filename == "sales-extract-return_value.parquet"
    assert list(pd.read_parquet(download.path())["order_id"]) == list(range(100_001, 300_001))


def test_a_mapped_instance_shows_its_own_outline_in_airflows_theme(airflow, page):
    tab = open_tab(airflow, page, "train/mapped/1")
    assert tab.locator("li code").first.inner_text() == "south"
    assert tab.locator("section").count() == 1
    assert len(pd.read_csv(save(page, tab.get_by_role("link", name="CSV")).path())) == 30

    for theme, text_colour in (("dark", "rgb(238, 241, 247)"), ("light", "rgb(24, 32, 47)")):
        page.emulate_media(color_scheme=theme)
        body = tab.locator(f"html.{theme} body")
        assert body.evaluate("body => getComputedStyle(body).color") == text_colour
        screenshot(page, f"outline-{theme}")

    tab.get_by_role("link", name="Open").first.click()
    tab.get_by_role("link", name="All values").wait_for()
    assert tab.locator("tbody tr").count() == 30
