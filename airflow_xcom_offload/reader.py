"""A row to its value."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow_xcom_offload import common_io, reference, settings
from airflow_xcom_offload.codecs.collector import collector_paused
from airflow_xcom_offload.codecs.contract import Buffer, BytesSource, Source
from airflow_xcom_offload.codecs.values.bundle import BundleReader
from airflow_xcom_offload.codecs.values.decoder import Decoder
from airflow_xcom_offload.codecs.values.long_list import item_reader
from airflow_xcom_offload.compat import mapping, rows
from airflow_xcom_offload.objects import ObjectReader
from airflow_xcom_offload.objects.checksums import ONE_REQUEST
from airflow_xcom_offload.origin import naming
from airflow_xcom_offload.reference import Inline, Reference
from airflow_xcom_offload.sizes import format_size
from airflow_xcom_offload.stored_value import StoredValue

log = logging.getLogger(__name__)


def read(result: Any) -> Any:
    """Return the value of any row, ours or not. ``result.value`` is the row as Airflow passes it."""
    row = rows.peek(result.value)
    if (ours := reference.parse(row)) is not None:
        return load(ours)
    if type(row) is str and "://" in row and common_io.is_reference(row, current := settings.current()):
        return common_io.load(row, current)
    return rows.stock_value(result, row)


def load(row: Reference | Inline) -> Any:
    started = time.perf_counter()
    with naming(row.origin):
        stored = StoredValue(row, settings.current())
        if isinstance(row, Inline):
            return _Inlet(stored).whole()
        if row.form == "bundle" and row.total_size > ONE_REQUEST and mapping.only_indexed():
            inlet = _Inlet(stored)
            if items := item_reader(inlet.frame(stored.bundle.root), Decoder(inlet)):
                return _MappedList(row, inlet, *items)
        value = _Inlet(stored).whole()
    log.info("Loaded %s from %s in %.2f s", row.summary, row.uri, time.perf_counter() - started)
    return value


class _Inlet:
    """Feeds the decoder."""

    def __init__(self, stored: StoredValue) -> None:
        self._stored = stored
        self._opened: dict[int, ObjectReader] = {}
        self._pool: ThreadPoolExecutor | None = None
        self.sources: list[Source] = [stored.root]

    def whole(self) -> Any:
        stored = self._stored
        if stored.form != "bundle":
            return self.table(stored.root, embedded=False, handle=stored.form == "handle")
        # One parallel read is quicker than a request for each frame.
        stored.bundle = BundleReader(BytesSource(stored.root.read(0, stored.root.size)))
        with ThreadPoolExecutor(stored.root.concurrency) as self._pool, collector_paused():
            return Decoder(self).decode(self.frame(stored.bundle.root))

    def frame(self, number: int) -> Buffer:
        return self._stored.bundle.frame(number)

    def part(self, number: int) -> Source:
        source = self._opened.pop(number, None) or self._stored.part(number)
        if self._pool is None:
            self.sources.append(source)
            return source
        # Parts are decoded in order, so the next few can be on their way. A failure shows when its turn comes.
        for ahead in range(number + 1, min(number + source.concurrency, len(self._stored.bundle.parts))):
            if ahead not in self._opened:
                self._opened[ahead] = self._stored.part(ahead)
                self._pool.submit(self._opened[ahead].prefetch)
        return source

    def table(self, source: Source, *, embedded: bool, handle: bool) -> Any:
        from airflow_xcom_offload.codecs import tables

        table = tables.open_embedded(source.read(0, source.size)) if embedded else tables.open_parquet(source)
        return table.load()


class _MappedList(Sequence[Any]):
    """Stands in for a list that Airflow will only index. Task code receives the item, never this."""

    def __init__(self, row: Reference, inlet: _Inlet, length: int, item: Callable[[int], Any]) -> None:
        self._row, self._inlet, self._length, self._item = row, inlet, length, item

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        position = range(self._length)[index]
        row, started = self._row, time.perf_counter()
        with naming(row.origin):
            item = self._item(position)
        size = sum(source.bytes_read for source in self._inlet.sources if isinstance(source, ObjectReader))
        log.info(
            "Loaded item %d of %s from %s in %.2f s, reading %s",
            *(position, row.summary, row.uri, time.perf_counter() - started, format_size(size)),
        )
        return item
