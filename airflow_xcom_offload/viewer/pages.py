"""Renders the viewer's HTML."""

from __future__ import annotations

import secrets
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from airflow_xcom_offload.compat.urls import VIEWER_ROOT, task_path
from airflow_xcom_offload.inspection.previews import Preview, View
from airflow_xcom_offload.text import counted, format_size, printable
from airflow_xcom_offload.viewer.failures import Failure
from airflow_xcom_offload.viewer.listing import PAGE_SIZE, Listing, ShownXCom
from airflow_xcom_offload.viewer.rows import Wanted

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(size=format_size, number="{:,}".format, counted=counted, printable=printable)


class Links:
    """URLs for one task. They have no host and keep Airflow's base path, so they work behind any proxy."""

    def __init__(self, request: Request, wanted: Wanted, view: View) -> None:
        self.wanted, self.view = wanted, view
        self._root, self._task = request.scope["root_path"], task_path(*wanted.task)

    def in_airflow(self) -> str:
        index = self.wanted.map_index
        mapped = "" if index is None or index < 0 else f"/mapped/{index}"
        return f"{self._root.removesuffix(VIEWER_ROOT)}{self._task}{mapped}"

    def page(self, offset: int = 0) -> str:
        return self._url("", map_index=self.wanted.map_index, offset=offset or None)

    def neighbour(self, offset: int) -> str:
        """Another page of the same list."""
        return self._url("", **self._asked, offset=offset or None)

    def version(self, offset: int) -> str:
        return self._url("/version", **self._asked, offset=offset or None)

    def inside(self, xcom: ShownXCom, shown: Preview, start: int = 0, column: int = 0) -> str:
        return self._url("", **_coordinates(xcom, shown), start=start or None, column=column or None)

    def downloads(self, xcom: ShownXCom, shown: Preview) -> dict[str, str]:
        return {name: self._url("/download", **_coordinates(xcom, shown), format=name) for name in shown.formats}

    def download(self, file_format: str) -> str:
        return self._url("/download", **self._asked, format=file_format)

    @property
    def _asked(self) -> dict[str, Any]:
        wanted = self.wanted
        return {
            "key": wanted.key,
            "map_index": wanted.map_index,
            "checksum": wanted.checksum,
            "at": self.view.at or None,
        }

    def _url(self, prefix: str, **parameters: Any) -> str:
        given = urlencode({name: value for name, value in parameters.items() if value is not None})
        return f"{self._root}{prefix}{self._task}?{given}".removesuffix("?")


def values(links: Links, listing: Listing, download: str | None) -> HTMLResponse:
    """With ``download``, the page starts one in that format."""
    offset = listing.offset
    previous = links.neighbour(max(offset - PAGE_SIZE, 0)) if offset else None
    following = links.neighbour(offset + PAGE_SIZE) if listing.has_more else None
    download = None if listing.was_replaced else download
    context = {"links": links, "listing": listing, "previous": previous, "following": following, "download": download}
    return _render("values.html", 200, **context)


def refusal(request: Request, failure: Failure) -> HTMLResponse:
    index = {name: value for name, value in request.query_params.items() if name == "map_index"}
    return _render("refusal.html", failure.status, failure=failure, back=_task_url(request, index))


def after_login(request: Request) -> str:
    """A download would leave the browser on the login form, so it is started from its value's page."""
    given = dict(request.query_params)
    if request.scope["endpoint"].__name__ == "download":
        given["download"] = given.pop("format", "json")
    return _task_url(request, given, "/api" if request.scope["endpoint"].__name__ == "api" else "")


def _task_url(request: Request, parameters: dict[str, str], prefix: str = "") -> str:
    path = task_path(**request.path_params)
    return f"{request.scope['root_path']}{prefix}{path}?{urlencode(parameters)}".removesuffix("?")


def _coordinates(xcom: ShownXCom, shown: Preview) -> dict[str, Any]:
    return {"key": xcom.key, "map_index": xcom.map_index, "checksum": xcom.checksum, "at": shown.at or None}


def _render(template: str, status: int, **context: Any) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    html = _templates.get_template(template).render(nonce=nonce, **context)
    policy = (
        f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status, {"Content-Security-Policy": policy})
