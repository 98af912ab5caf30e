"""Reads a query to its end before any of it is used, so that no transaction stays open during slow work."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from airflow_xcom_offload.cleanup.tally import Track

T = TypeVar("T")


@contextmanager
def spooled(items: Iterable[T], track: Track, work: str) -> Iterator[Iterator[T]]:
    """The items wait in a private temporary file, since there may be millions."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for item in track(items, "Reading rows"):
            pickle.dump(item, file)
            count += 1
        file.seek(0)
        yield iter(track((pickle.load(file) for _ in range(count)), work, count))
