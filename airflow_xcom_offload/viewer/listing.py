"""A task's XComs, and what there is to show of each."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TypeVar

import anyio
import xxhash
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from airflow_xcom_offload.compat import runs
from airflow_xcom_offload.compat.rows import is_control_key
from airflow_xcom_offload.compat.xcom_tables import XComRow
from airflow_xcom_offload.errors import ExpiredError
from airflow_xcom_offload.format import reference
from airflow_xcom_offload.format.reference import Reference
from airflow_xcom_offload.inspection.outlines import Outline, UnreadPart
from airflow_xcom_offload.inspection.previews import Preview, View
from airflow_xcom_offload.viewer import audit, limits
from airflow_xcom_offload.viewer.audit import FailedDownload
from airflow_xcom_offload.viewer.failures import Failure
from airflow_xcom_offload.viewer.rows import Wanted, checksum_of, is_ours, open_row

T = TypeVar("T")

#: Each preview reads from storage, so a task with many keys or mapped instances is shown in pages.
PAGE_SIZE = 10
_READS_AT_ONCE = 4
#: A read that takes longer than this lets the next one start.
_SLOW_SECONDS = 0.5


@dataclass
class ShownXCom:
    key: str
    map_index: int
    written: datetime
    checksum: str
    try_number: int | None
    failed_download: FailedDownload | None
    #: Type, shape and size, as the row gives them.
    summary: str | None = None
    size: int | None = None
    #: None for a value that is kept in its row.
    location: str | None = None
    encrypted: bool = False
    #: ``stored``, ``expired`` or ``erased``.
    state: str = "stored"
    preview: Preview | None = None
    #: Why there is no preview.
    error: str | None = None


@dataclass
class Listing:
    """One page of our own rows. Making it reads the database, and no storage."""

    rows: list[XComRow]
    xcoms: list[ShownXCom]
    offset: int
    has_more: bool
    #: Whether a value that is shown will go when its task runs again.
    is_waiting: bool
    #: Whether the request asked for a value that has been replaced since.
    was_replaced: bool
    ordinary_keys: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, wanted: Wanted, offset: int) -> Listing:
        def page(wanted: Wanted) -> list[XComRow]:
            ours = filter(is_ours, wanted.rows(reference.PACKAGE.encode()))
            return list(islice(ours, offset, offset + PAGE_SIZE + 1))

        rows = page(wanted)
        if was_replaced := bool(wanted.checksum and not rows):
            rows = page(replace(wanted, checksum=None))
        dag_id, run_id, task_id = wanted.task
        tries = {each.map_index: each for each in runs.tries([(dag_id, run_id)], task_id, wanted.map_index)}
        failures = audit.failed_downloads(wanted)
        xcoms = []
        for row in rows[:PAGE_SIZE]:
            key, index, checksum = row.origin.key, row.origin.map_index, checksum_of(row)
            number = tries[index].number if index in tries else None
            xcoms.append(ShownXCom(key, index, row.written, checksum, number, failures.get((index, key, checksum))))
        is_waiting = any(tries[xcom.map_index].is_waiting for xcom in xcoms if xcom.map_index in tries)
        return cls(rows[:PAGE_SIZE], xcoms, offset, len(rows) > PAGE_SIZE, is_waiting, was_replaced)

    @property
    def version(self) -> str:
        """It changes when the page would."""
        shown = [(xcom.checksum, xcom.written, xcom.try_number, xcom.failed_download) for xcom in self.xcoms]
        return xxhash.xxh3_64_hexdigest(ascii((shown, self.has_more, self.is_waiting)).encode())


def _ordinary_keys(wanted: Wanted) -> list[str]:
    keys = {row.origin.key for row in replace(wanted, checksum=None).rows() if not is_ours(row)}
    return sorted(key for key in keys if not is_control_key(key))


async def with_previews(wanted: Wanted, view: View, offset: int) -> Listing:
    listing, reads = await run_in_threadpool(Listing.of, wanted, offset), _Reads()
    if wanted.key is None:
        listing.ordinary_keys = await run_in_threadpool(_ordinary_keys, wanted)
    await asyncio.gather(*map(partial(_preview, reads, view), listing.rows, listing.xcoms))
    return listing


class _Reads:
    """The reads for one page: a few at a time, and none held up by one that hangs."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_READS_AT_ONCE)
        self._deadline = time.monotonic() + limits.PREVIEW_SECONDS

    async def run(self, work: Callable[[], T]) -> T:
        async with self._slots:
            seconds = max(self._deadline - time.monotonic(), limits.PREVIEW_SECONDS / 4)
            reading = asyncio.ensure_future(limits.in_thread(work, seconds))
            with anyio.move_on_after(_SLOW_SECONDS):
                await asyncio.shield(reading)
        return await reading


async def _preview(reads: _Reads, view: View, row: XComRow, xcom: ShownXCom) -> None:
    """Each value fails alone, and so does each part that has an object of its own."""

    async def read_part(part: UnreadPart) -> None:
        try:
            part.fill(await reads.run(part.read))
        except Exception as error:
            part.fail(Failure.of(error).message)

    try:
        ours = reference.parse(row.value)
        assert ours is not None
        xcom.summary, xcom.size, xcom.encrypted = ours.summary, len(row.data), bool(ours.wrapped_key)
        if isinstance(ours, Reference):
            xcom.size, xcom.location = ours.total_size, ours.uri
        # Addresses end up in access logs.
        view = replace(view, by_key=not xcom.encrypted)
        outline = await reads.run(lambda: Outline.of(open_row(row, ours), view))
        await asyncio.gather(*map(read_part, outline.unread))
        xcom.preview = outline.shown
    except Exception as error:
        xcom.error = Failure.of(error).message
        if isinstance(error, ExpiredError):
            xcom.state = "expired" if xcom.location else "erased"
