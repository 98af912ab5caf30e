"""The viewer's routes. Each is guarded by Airflow's own permission check, and takes coordinates, never a path."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from airflow_xcom_offload.compat import api_server
from airflow_xcom_offload.compat.rows import RETURN_KEY
from airflow_xcom_offload.errors import OffloadError
from airflow_xcom_offload.inspection.previews import View
from airflow_xcom_offload.pull import selection
from airflow_xcom_offload.pull.remote import LONGEST_RANGE
from airflow_xcom_offload.viewer import downloads, limits, pages, remote
from airflow_xcom_offload.viewer.failures import Failure
from airflow_xcom_offload.viewer.listing import PAGE_SIZE, Listing, with_previews
from airflow_xcom_offload.viewer.rows import Wanted

# A run id may hold slashes. A task id cannot, and each kind of answer has its own prefix, so no URL has two meanings.
_TASK = "/dags/{dag_id}/runs/{run_id:path}/tasks/{task_id}"
#: Airflow's UI leaves the placeholder in the URL of a task that is not mapped.
_NO_INDEX = "{MAP_INDEX}"

_Count = Annotated[int, Query(ge=0, le=10**18)]
_Format = Literal["parquet", "csv", "csv-exact", "json", "file", "zip"]

app = FastAPI(dependencies=[Depends(api_server.xcom_read_check())], openapi_url=None, redirect_slashes=False)


def _wanted(
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: Annotated[str, Query(pattern=r"^(-?[0-9]{1,9}|\{MAP_INDEX\})?$")] = "",
    key: str | None = None,
    checksum: str | None = None,
) -> Wanted:
    if "\0" in f"{dag_id}{run_id}{task_id}{key}":  # PostgreSQL would raise.
        raise Failure(404, "There is no such XCom.")
    index = None if map_index in ("", _NO_INDEX) else int(map_index)
    return Wanted(dag_id, selection.exact_run(dag_id, run_id), task_id, index, key, checksum)


_Wanted = Annotated[Wanted, Depends(_wanted)]


async def _one(wanted: _Wanted, key: str = RETURN_KEY) -> Wanted:
    return msgspec.structs.replace(wanted, key=key, map_index=-1 if wanted.map_index is None else wanted.map_index)


async def _view(at: str = "", start: _Count = 0, column: _Count = 0) -> View:
    return View(at, start, first_column=column)


async def _user_name(user: Annotated[Any, Depends(api_server.get_user)]) -> str:
    return str(user.get_name())


_One = Annotated[Wanted, Depends(_one)]
_View = Annotated[View, Depends(_view)]
_User = Annotated[str, Depends(_user_name)]


@app.get(_TASK)
async def page(
    request: Request, wanted: _Wanted, view: _View, offset: _Count = 0, download: _Format | None = None
) -> Response:
    listing = await limits.while_connected(with_previews(wanted, view, offset), request.receive)
    return _private(await run_in_threadpool(pages.values, pages.Links(request, wanted, view), listing, download))


@app.get(f"/api{_TASK}")
async def api(request: Request, wanted: _Wanted, view: _View, offset: _Count = 0) -> Response:
    listing = await limits.while_connected(with_previews(wanted, view, offset), request.receive)
    links = pages.Links(request, wanted, view)
    xcoms = [
        {
            **vars(xcom),
            "written": xcom.written.isoformat(),
            "failed_download": xcom.failed_download and xcom.failed_download.cause,
            "downloads": links.downloads(xcom, xcom.preview) if xcom.preview else {},
        }
        for xcom in listing.xcoms
    ]
    next_offset = offset + PAGE_SIZE if listing.has_more else None
    return _json({"xcoms": xcoms, "ordinary_keys": listing.ordinary_keys, "next_offset": next_offset})


@app.get(f"/version{_TASK}")
def version(wanted: _Wanted, offset: _Count = 0) -> Response:
    return _json(Listing.of(wanted, offset).version)


@app.get(f"/download{_TASK}")
def download(
    wanted: _One, user: _User, at: str = "", file_format: Annotated[_Format, Query(alias="format")] = "json"
) -> Response:
    return _private(downloads.Download(downloads.only_row(wanted), at, file_format, user))


@app.get(f"/rows{_TASK}")
async def rows(request: Request, wanted: _One, user: _User, every_index: bool = False) -> Response:
    work = partial(remote.rows, wanted, user, every_index=every_index)
    return await _transfer(request, work, "application/json")


@app.get(f"/objects{_TASK}")
async def objects(
    request: Request,
    wanted: _One,
    user: _User,
    name: str,
    start: _Count,
    length: Annotated[int, Query(ge=1, le=LONGEST_RANGE)],
) -> Response:
    work = partial(remote.object_range, wanted, user, name, start, length)
    return await _transfer(request, work, "application/octet-stream")


async def _transfer(request: Request, work: Callable[[], bytes], media_type: str) -> Response:
    async def in_turn() -> bytes:
        async with limits.turn(limits.transfers):
            return await limits.in_thread(work, limits.CHUNK_SECONDS)

    body = await limits.while_connected(in_turn(), request.receive)
    headers = {"Content-Encoding": "identity", "Content-Disposition": "attachment"}
    return _private(Response(body, headers=headers, media_type=media_type))


@app.exception_handler(HTTPException)
@app.exception_handler(OffloadError)
@app.exception_handler(Failure)
async def refusal(request: Request, error: Exception) -> Response:
    is_browser = "text/html" in request.headers.get("accept", "") and "authorization" not in request.headers
    if isinstance(error, HTTPException):
        if is_browser and api_server.is_signed_out(error):
            return _private(RedirectResponse(api_server.login_url(and_then=pages.after_login(request))))
        error = Failure(error.status_code, str(error.detail))
    failure = Failure.of(error)
    if is_browser:
        return _private(pages.refusal(request, failure))
    return _json({"detail": failure.message, **({"error": failure.kind} if failure.kind else {})}, failure.status)


def _json(content: Any, status: int = 200) -> Response:
    # Starlette's own JSON response fails on a lone surrogate.
    return _private(Response(json.dumps(content, default=msgspec.to_builtins), status, media_type="application/json"))


def _private(response: Response) -> Response:
    response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
    return response
