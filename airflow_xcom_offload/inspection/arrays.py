"""A stored NumPy array, of which any elements can be read."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from airflow_xcom_offload.codecs import registry
from airflow_xcom_offload.codecs.contract import BytesSource, Source
from airflow_xcom_offload.errors import DamagedDataError
from airflow_xcom_offload.inspection.nodes import Binary, Items, Node, holds_nodes

_WINDOW_BYTES = 4 * 1024 * 1024


@dataclass(eq=False)
class Array(Node):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Any
    data: bytes | Binary | list[Any] | Items

    @classmethod
    def of(cls, codec: str, described: Any, shape: list[int], order: str, data: Any) -> Array | None:
        """Return None for the rare arrays whose state is not one run of elements."""
        if holds_nodes(described):
            return None
        dtype = registry.codec_named("numpy.dtype").decode(described)
        if dtype.hasobject and isinstance(data, bytes | Binary):
            raise DamagedDataError("an array of objects is stored as raw bytes. Clear the task that pushed it.")
        if not dtype.itemsize or (dtype.hasobject and dtype.names):
            return None
        return cls(codec.partition(".")[2], dtype, tuple(shape), order, data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def take(self, positions: NDArray[Any]) -> list[Any]:
        """Return the elements at these positions, counted row by row whatever the order in storage."""
        if not len(positions):
            return []
        if self.order == "F":
            positions = np.ravel_multi_index(np.unravel_index(positions, self.shape), self.shape, order="F")
        ranks = np.argsort(positions, kind="stable")
        found = np.empty(len(positions), object if self.dtype.hasobject else self.dtype)
        if isinstance(self.data, list | Items):
            for rank, position in zip(ranks.tolist(), positions[ranks].tolist(), strict=True):
                found[rank] = self.data[position]
            return list(found)
        size = self.dtype.itemsize
        for group in np.split(ranks, np.flatnonzero(np.diff(positions[ranks] * size // _WINDOW_BYTES)) + 1):
            first, last = int(positions[group[0]]), int(positions[group[-1]])
            window = np.frombuffer(self._source.read(first * size, (last + 1) * size), self.dtype)
            found[group] = window[positions[group] - first]
        return elements(found)

    @cached_property
    def _source(self) -> Source:
        assert isinstance(self.data, bytes | Binary)
        return self.data.open() if isinstance(self.data, Binary) else BytesSource(self.data)


def elements(array: NDArray[Any]) -> list[Any]:
    """Like ``tolist``, but with no digits lost or invented."""
    dtype = array.dtype
    if array.ndim > 1:
        return list(map(elements, array))
    if dtype.names:
        fields = [elements(array[name]) for name in dtype.names]
        return [dict(zip(dtype.names, row, strict=True)) for row in zip(*fields, strict=True)]
    if dtype.kind == "f" and dtype.itemsize < 8:
        array = array.astype(str).astype(float)
    is_kept = dtype.kind in "Mm" or dtype.char in "gG"
    return list(array) if is_kept else array.tolist()
