"""What is common to stores that are reached through a library with exceptions of its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from airflow_xcom_offload.compat.connections import describe, identity_of
from airflow_xcom_offload.errors import MissingObjectError, OffloadError, StorageError
from airflow_xcom_offload.stores.base import Buffer, Entry, Store, Upload
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.streaming import StreamedUpload


class RemoteStore(Store):
    """A subclass works with whole object names and lets its library raise."""

    concurrency = 8

    def __init__(self, location: Location, folder: str) -> None:
        super().__init__(location)
        self._start = f"{folder.rstrip('/')}/" if folder else ""

    @abstractmethod
    def _put(self, name: str, data: Buffer) -> None: ...

    @abstractmethod
    def _send(self, name: str, pieces: Iterator[Buffer]) -> None:
        """Write an object from pieces, leaving nothing if the pieces or the store raise."""

    @abstractmethod
    def _read(self, name: str, start: int, end: int) -> Buffer: ...

    @abstractmethod
    def _size(self, name: str) -> int: ...

    @abstractmethod
    def _copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def _list(self, start: str) -> Iterator[Entry]:
        """Yield the objects whose names begin with ``start``, under their whole names."""

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _status(self, error: Exception) -> int | None:
        """Return the HTTP status that an error stands for."""

    @abstractmethod
    def _bucket_is_missing(self, not_found: Exception) -> bool: ...

    def put(self, key: str, data: Buffer) -> None:
        with self._explaining("write", key):
            self._put(self._name(key), data)

    def upload(self, key: str) -> Upload:
        name = self._name(key)

        def send(pieces: Iterator[Buffer]) -> None:
            with self._explaining("write", key):
                self._send(name, pieces)

        return StreamedUpload(lambda data: self.put(key, data), send)

    def read(self, key: str, start: int, end: int) -> Buffer:
        with self._explaining("read", key):
            try:
                return self._read(self._name(key), start, end) if start < end else b""
            except Exception as error:
                if self._status(error) != 416:
                    raise
                return b""

    def size(self, key: str) -> int:
        with self._explaining("read", key):
            return self._size(self._name(key))

    def copy(self, source: str, target: str) -> None:
        with self._explaining("copy", source):
            self._copy(self._name(source), self._name(target))

    def list(self, folder: str = "") -> Iterator[Entry]:
        folder = self._folder_key(folder)
        start = self._start + (folder and f"{folder}/")
        with self._explaining("list", folder):
            for name, size, modified in self._list(start):
                if name.startswith(start) and not name.endswith("/"):
                    yield Entry(name[len(self._start) :], size, modified)

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        allowed, failures = self._split_refused(keys)
        outage: str | None = None

        def reason_it_stays(key: str) -> str | None:
            nonlocal outage
            if outage:  # Each further key would wait through all the retries.
                return outage
            try:
                with self._explaining("delete", key):
                    self._delete(self._name(key))
            except MissingObjectError:
                pass
            except OffloadError as error:
                if isinstance(error, _Outage):
                    outage = str(error)
                return str(error)
            return None

        with ThreadPoolExecutor(self.concurrency) as pool:
            reasons = zip(allowed, pool.map(reason_it_stays, allowed), strict=True)
            return failures | {key: reason for key, reason in reasons if reason}

    def _name(self, key: str) -> str:
        return self._start + self._checked(key)

    @contextmanager
    def _explaining(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except OffloadError:
            raise
        except Exception as error:
            # Not chained: a library's own text may quote a signed URL.
            raise self._explain(error, action, key) from None

    def _explain(self, error: Exception, action: str, key: str) -> StorageError:
        cannot, status = f"Cannot {action} {self.location.uri(key)}", self._status(error)
        if status == 404 and self._bucket_is_missing(error):
            return StorageError(
                f"{cannot}: the bucket {self.location.bucket!r} does not exist. Create it, or correct the location."
            )
        if status == 404 and action in ("read", "copy", "delete"):
            return self._missing(key)
        if status in (401, 403):
            self.stale = True
            return StorageError(
                f"{cannot}: access was denied to {identity_of(self.location.conn_id)} ({describe(error)}). "
                "Check its credentials, and let it read, write, list and delete objects there."
            )
        kind = StorageError if status and status < 500 and status != 429 else _Outage
        return kind(f"{cannot}: {describe(error)}. Check the service and the network, then try again.")


class _Outage(StorageError):
    """The store could not be reached, or kept failing."""
