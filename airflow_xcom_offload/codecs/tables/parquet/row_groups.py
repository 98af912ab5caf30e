"""How large row groups are, and how several are worked on at once."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

from airflow_xcom_offload.codecs.tables.arrays import join, size_of

_MIB = 1024 * 1024
_USUAL_BYTES = 10 * _MIB
_MOST_BYTES = 40 * _MIB
# Each column of each row group has a fixed cost, so wide tables get larger row groups.
_BYTES_PER_COLUMN = 32 * 1024
_BYTES_IN_FLIGHT = 72 * _MIB
_SLACK = 1.25
# pyarrow would split a row group at 64 Mi rows. No single piece has so many, since a row weighs at least a byte.
_MOST_ROWS = 16 * _MIB

Job = TypeVar("Job")
Result = TypeVar("Result")


def target_bytes(num_columns: int) -> int:
    return min(max(_USUAL_BYTES, num_columns * _BYTES_PER_COLUMN), _MOST_BYTES)


def row_ranges(num_rows: int, nbytes: int, num_columns: int) -> list[tuple[int, int]]:
    """Cut rows into equal ranges of at most a row group's bytes, on average. Return at least one."""
    count = max(1, min(num_rows, -(-nbytes // target_bytes(num_columns))))
    return [(num_rows * number // count, num_rows * (number + 1) // count) for number in range(count)]


def regroup(pieces: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Cut large pieces and join small ones. Empty pieces are dropped, unless there is no other."""
    target = target_bytes(len(schema))
    coded = [position for position, type_ in enumerate(schema.types) if isinstance(type_, pa.DictionaryType)]
    waiting: list[pa.Table] = []
    waiting_bytes = waiting_rows = 0
    has_rows = False
    for piece in pieces:
        if not has_rows:
            has_rows = piece.num_rows > 0
            waiting = [] if has_rows else [piece]
        if not piece.num_rows:
            continue
        # Each row group searches its dictionaries when read, which stays linear if it is as large as they are.
        most = max(target * _SLACK, 2 * _dictionary_bytes(piece, coded, max))
        for part, nbytes in _cut(piece, _weight(piece, coded), target, coded):
            if waiting and (waiting_bytes + nbytes > most or waiting_rows + part.num_rows > _MOST_ROWS):
                yield join(waiting)
                waiting, waiting_bytes, waiting_rows = [], 0, 0
            waiting.append(part)
            waiting_bytes += nbytes
            waiting_rows += part.num_rows
            if waiting_bytes > most * 0.6:
                yield join(waiting)
                waiting, waiting_bytes, waiting_rows = [], 0, 0
    if waiting:
        yield join(waiting)


def _cut(table: pa.Table, nbytes: int, target: int, coded: list[int]) -> Iterator[tuple[pa.Table, int]]:
    """Halve a table until it is small enough, which also copes with rows of very unequal sizes."""
    if nbytes > target * _SLACK and table.num_rows > 1:
        middle = table.num_rows // 2
        halves = [table.slice(0, middle), table.slice(middle, table.num_rows - middle)]
        weights = [_weight(half, coded) for half in halves]
        if sum(weights) > nbytes * 1.5:  # Both are weighed with buffers that they share, so take the average.
            weights = [nbytes // 2] * 2
        for half, weight in zip(halves, weights, strict=True):
            yield from _cut(half, weight, target, coded)
    else:
        yield table, nbytes


def _weight(table: pa.Table, coded: list[int]) -> int:
    """A table's bytes, less the dictionaries that all of its slices share."""
    return max(size_of(table) - _dictionary_bytes(table, coded, sum), table.num_rows)


def _dictionary_bytes(table: pa.Table, coded: list[int], combine: Callable[[list[int]], int]) -> int:
    return sum(combine([0, *(size_of(chunk.dictionary) for chunk in table[position].chunks)]) for position in coded)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[Job], Result], jobs: Iterable[Job], *, threads: int, num_columns: int
) -> Generator[Result]:
    """Yield results in order, with few enough under way to bound memory. ``jobs`` runs on the caller's thread."""
    jobs = iter(jobs)
    first = deque(islice(jobs, 2))
    window = min(threads + 1, _BYTES_IN_FLIGHT // target_bytes(num_columns))
    is_alone = len(first) < 2
    jobs = chain((first.popleft() for _ in range(len(first))), jobs)
    if is_alone or window < 2:
        yield from map(work, jobs)
        return
    under_way: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="xcom-parquet")
    try:
        for job in jobs:
            under_way.append(pool.submit(work, job))
            if len(under_way) >= window:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
