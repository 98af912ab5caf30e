"""Cuts a long list into segments of about equal size, so that one item or the first few can be read alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from airflow_xcom_offload.codecs.conversions import Rules
from airflow_xcom_offload.codecs.values import tags
from airflow_xcom_offload.codecs.values.plain import encode, encode_plain

#: Only a segment of one item is larger.
MAX_BYTES = 192 * 1024
_TARGET_BYTES = 128 * 1024
_MAX_RUN = 16_384


class Run(NamedTuple):
    """Consecutive items, encoded without an array header."""

    length: int
    body: bytes | memoryview
    rows: bool


def segments(items: list[Any], rules: Rules, pack_item: Callable[[int], Any]) -> Iterator[tuple[int, bytes]]:
    """Yield each segment's length and bytes. ``pack_item`` is given the position of each item that is not plain."""
    pending: list[Run] = []
    size = 0
    for run in _runs(items, rules, pack_item):
        if pending and (size + len(run.body) > MAX_BYTES or run.rows != pending[0].rows):
            yield _joined(pending)
            pending, size = [], 0
        pending.append(run)
        size += len(run.body)
    if pending:
        yield _joined(pending)


def _runs(items: list[Any], rules: Rules, pack_item: Callable[[int], Any]) -> Iterator[Run]:
    start, step = 0, 1
    while batch := items[start : start + step]:
        data, rows = encode_plain(batch, rules) or (None, False)
        if data is not None and len(data) <= MAX_BYTES:
            header = 1 if len(batch) < 16 else 3
            size = len(data)
            yield Run(len(batch), memoryview(data)[header:], rows)
        else:
            size = len(data or b"")
            for position in range(start, start + len(batch)):
                body = encode(pack_item(position))
                size += len(body) if data is None else 0
                yield Run(1, body, False)
        start += len(batch)
        step = max(1, min(step * 8, _MAX_RUN, _TARGET_BYTES * len(batch) // size))


def _joined(runs: list[Run]) -> tuple[int, bytes]:
    length = sum(run.length for run in runs)
    array = b"".join([b"\xdd", length.to_bytes(4, "big"), *(run.body for run in runs)])
    return length, encode(msgspec.msgpack.Ext(tags.ROWS, array)) if runs[0].rows else array
