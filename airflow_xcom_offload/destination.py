"""The objects of one push: where they go, and their removal if the push fails."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from types import TracebackType

from airflow_xcom_offload import installation
from airflow_xcom_offload.codecs.contract import Sink
from airflow_xcom_offload.errors import OffloadError
from airflow_xcom_offload.keys import Write
from airflow_xcom_offload.objects import ObjectWriter, StoredObject
from airflow_xcom_offload.origin import Origin
from airflow_xcom_offload.settings import Settings
from airflow_xcom_offload.stores.base import Store
from airflow_xcom_offload.stores.location import Location

log = logging.getLogger(__name__)


class Destination:
    """Touches no storage, connection or Variable until an object is opened."""

    def __init__(self, settings: Settings, location: Location, origin: Origin) -> None:
        self._settings, self.location, self.origin = settings, location, origin
        self._writers: list[ObjectWriter] = []
        self._pool: ThreadPoolExecutor | None = None
        self._committing: deque[Future[StoredObject]] = deque()

    @cached_property
    def store(self) -> Store:
        return self._settings.store(self.location)

    @cached_property
    def write(self) -> Write:
        return Write.new(installation.current_id(), *self.origin[:3])

    def open(self, suffix: str) -> ObjectWriter:
        self._writers.append(ObjectWriter(self.store, self.write.stem + suffix))
        return self._writers[-1]

    def add_part(self, suffix: str, fill: Callable[[Sink], object]) -> Future[StoredObject]:
        """Write an object, and let it be committed while the next is encoded."""
        writer = self.open(suffix)
        fill(writer)
        self._pool = self._pool or ThreadPoolExecutor(self.store.concurrency)
        future = self._pool.submit(writer.commit)
        self._committing.append(future)
        if len(self._committing) > self.store.concurrency:
            self._committing.popleft().result()
        return future

    def __enter__(self) -> Destination:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        for writer in self._writers:
            writer.close()
        if error is None or not (keys := [key for writer in self._writers for key in writer.written]):
            return
        try:
            left = list(self.store.delete(keys))
        except OffloadError:
            left = keys
        if left:
            log.warning("%s: the failed push left %d objects for `airflow-xcom-offload gc`.", self.origin, len(left))
