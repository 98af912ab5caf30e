"""The fast path: runs of plain JSON-like items, checked and encoded without a Python call for each one."""

from __future__ import annotations

import gc
from itertools import chain
from typing import Any

import msgspec

from airflow_xcom_offload.codecs.conversions import RESERVED_KEYS, Rules

encode = msgspec.msgpack.Encoder().encode

#: How many levels the check descends before it gives up.
_DEPTH = 12
#: It also gives up at this many elements, which is how it survives a cycle.
_ELEMENTS = 200_000
_SCALARS = frozenset({str, int, float, bool, type(None)})
_RESERVED = [encode(key) for key in RESERVED_KEYS]


def encode_plain(items: list[Any], rules: Rules) -> tuple[bytes, bool] | None:
    """Return the items as an array, and whether each one is a tuple; or None if they need a closer look.

    msgspec would write a tuple, set, UUID or dataclass as something else without a word, hence the check.
    """
    rows = not rules.as_json and type(items[0]) is tuple and set(map(type, items)) == {tuple}
    containers: set[type] = {list, dict, tuple} if rules.as_json else {list, dict}
    found = _containers_in(list(chain.from_iterable(items)) if rows else items, containers)
    if found is None:
        return None
    try:
        data = encode(items)
    except (OverflowError, UnicodeEncodeError, msgspec.EncodeError):
        return None
    if dict in found and rules.refuses_reserved_keys and any(key in data for key in _RESERVED):
        return None
    return data, rows


def _containers_in(level: list[Any], allowed: set[type]) -> set[type] | None:
    """Return the container types present if everything is a scalar or an allowed container with text keys."""
    found: set[type] = set()
    budget = _ELEMENTS
    for _ in range(_DEPTH):
        if not found and _SCALARS.issuperset(map(type, level)):
            return found
        containers = [item for item in level if type(item) not in _SCALARS]
        found.update(map(type, containers))
        if not found <= allowed:
            return None
        size = sum(map(len, containers))
        budget -= size
        if budget < 0:
            return None
        # CPython leaves out a dict's keys only when all are exactly ``str``, so the count checks them too.
        level = gc.get_referents(*containers)
        if len(level) != size:
            return None
        if not level:
            return found
    return None
