"""Long work on many items, which a command can show the progress of."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Protocol, TypeVar

T = TypeVar("T")

_PICKLED_AT_ONCE = 64


class Track(Protocol):
    """Passes items through, and may show how far the work has come."""

    def __call__(self, items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]: ...


def untracked(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return items


@contextmanager
def spooled(items: Iterable[T], track: Track, work: str) -> Iterator[Iterator[T]]:
    """Read a query to its end first, which gives the total and leaves no transaction open during slow work.

    The items wait in a private temporary file, since there may be millions.
    """
    with tempfile.TemporaryFile() as file:
        left, counts = iter(track(items, "Reading rows")), []
        while batch := list(islice(left, _PICKLED_AT_ONCE)):
            pickle.dump(batch, file)
            counts.append(len(batch))
        file.seek(0)
        yield iter(track((item for _ in counts for item in pickle.load(file)), work, sum(counts)))
