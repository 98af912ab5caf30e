"""Objects in S3, or in a server that speaks its protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from obstore.store import S3Store as Client

from airflow_xcom_offload.errors import MissingObjectError, OffloadError, StorageError
from airflow_xcom_offload.stores.base import Buffer, Entry, Store, Upload
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.s3_client import Bucket, Kind, RequestFailed
from airflow_xcom_offload.stores.streaming import StreamedUpload

T = TypeVar("T")

#: Some servers insist that all parts are of one size, so these allow 63 GB and 168 GB.
_PART_SIZE, _STREAM_PART_SIZE = 6 << 20, 16 << 20
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 5
_KEYS_PER_DELETE = 1000
#: Large enough that the GIL is seldom needed, small enough to be copied while it is in the CPU's cache.
_CHUNK_SIZE = 512 << 10


class S3Store(Store):
    concurrency = 8

    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        super().__init__(location)
        self._bucket = Bucket(location, options)
        self._start = f"{location.prefix}/" if location.prefix else ""

    def put(self, key: str, data: Buffer) -> None:
        def request(client: Client) -> None:
            client.put(self._path(key), _as_bytes(data), use_multipart=False)

        try:
            self._run("write", key, request)
        except RequestFailed as error:
            if not error.failure.timed_out:
                raise
            # obstore's timeout runs while the body is being sent, so the link may be merely slow.
            self._run("write", key, request, "patient")

    def upload(self, key: str) -> Upload:
        return self._upload(key, _PART_SIZE)

    def upload_stream(self, key: str) -> Upload:
        return self._upload(key, _STREAM_PART_SIZE)

    def _upload(self, key: str, part_size: int) -> Upload:
        self._checked(key)
        self._bucket.refresh_keys()
        return StreamedUpload(lambda data: self.put(key, data), lambda pieces: self._send(key, pieces, part_size))

    def read(self, key: str, start: int, end: int) -> Buffer:
        path = self._path(key)
        if end <= start:
            return b""
        try:
            return self._run("read", key, lambda client: memoryview(client.get_range(path, start=start, end=end)))
        except RequestFailed as error:
            if not error.failure.range_not_served:
                raise
            if error.failure.status == 416:
                return b""
        # Some servers answer as if there were no range when it covers the whole object, or the object is empty.
        return self._run("read", key, lambda client: memoryview(client.get(path).bytes())[start:end])

    def read_into(self, key: str, start: int, target: memoryview) -> int:
        def fill(client: Client) -> int:
            filled = 0
            for chunk in client.get(self._path(key), options={"range": (start, start + len(target))}).stream(
                _CHUNK_SIZE
            ):
                target[filled : filled + len(chunk)] = memoryview(chunk)
                filled += len(chunk)
            return filled

        try:
            return self._run("read", key, fill) if target else 0
        except RequestFailed as error:
            if not error.failure.range_not_served:
                raise
        return super().read_into(key, start, target)

    def size(self, key: str) -> int:
        try:
            return self._run("read", key, lambda client: client.head(self._path(key))["size"])
        except StorageError as error:
            # The answer to HEAD has no body, so only a GET tells a missing object from a missing bucket.
            if not (isinstance(error, RequestFailed) and error.failure.transient):
                self.read(key, 0, 1)
            raise

    def copy(self, source: str, target: str) -> None:
        try:
            self._copy_on_the_server(source, target)
        except RequestFailed as error:
            if error.failure.code != "NotImplemented":
                raise
            self._copy_through_here(source, target)

    def _copy_on_the_server(self, source: str, target: str) -> None:
        paths = self._path(source), self._path(target)
        try:
            self._run("copy", source, lambda client: client.copy(*paths), "patient")
        except RequestFailed as error:
            # S3 copies at most 5 GB in a request.
            if error.failure.code not in ("InvalidRequest", "EntityTooLarge"):
                raise
            self._bucket.copy_in_parts(f"copy {self.location.uri(source)}", *paths, self.size(source))

    def list(self, folder: str = "") -> Iterator[Entry]:
        folder = self._folder_key(folder)

        def first_page(client: Client) -> tuple[Any, Any]:
            pages = client.list(self._start + folder or None, chunk_size=1000)
            return pages, next(pages, None)

        pages, page = self._run("list", folder, first_page)
        while page:
            for item in page:
                # A console's marker for the folder itself comes back without its slash.
                if item["path"].startswith(self._start + (folder and f"{folder}/")):
                    yield Entry(item["path"][len(self._start) :], item["size"], item["last_modified"].timestamp())
            page = self._run("list", folder, lambda _: next(pages, None))

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        allowed, failures = self._split_refused(keys)
        for start in range(0, len(allowed), _KEYS_PER_DELETE):
            batch = allowed[start : start + _KEYS_PER_DELETE]
            error = self._delete(batch)
            if isinstance(error, RequestFailed) and not error.failure.transient and len(batch) > 1:
                # obstore reports only the first key that failed, and some servers have no bulk delete.
                with ThreadPoolExecutor(self.concurrency) as pool:
                    errors = pool.map(self._delete, ([key] for key in batch))
                    failures |= {key: str(error) for key, error in zip(batch, errors, strict=True) if error}
            elif error:
                return failures | dict.fromkeys(allowed[start:], str(error))
        return failures

    def _delete(self, keys: Sequence[str]) -> OffloadError | None:
        paths = [self._path(key) for key in keys]
        try:
            if len(keys) == 1:
                self._run("delete", keys[0], lambda client: client.delete(paths))
            else:
                self._run("delete from", "", lambda client: client.delete(paths), "bulk")
        except OffloadError as error:
            return None if len(keys) == 1 and isinstance(error, MissingObjectError) else error
        return None

    def _send(self, key: str, pieces: Iterator[Buffer], part_size: int) -> None:
        sent, most = 0, _MOST_PARTS * part_size

        def counted() -> Iterator[Buffer]:
            nonlocal sent
            for piece in pieces:
                sent += len(piece)
                if sent > most:
                    raise StorageError(f"This object in S3 can hold {most / 10**9:.0f} GB. Split the value.")
                yield piece

        def request(client: Client) -> None:
            if sent:
                raise StorageError(f"Cannot write {self.location.uri(key)}: the bucket moved. Try again.")
            client.put(self._path(key), counted(), chunk_size=part_size, max_concurrency=_PARTS_IN_FLIGHT)

        try:
            self._run("write", key, request, "patient")
        except RequestFailed as error:
            # obstore 0.11, the last for Python 3.10, leaves the upload open if one of the final parts fails.
            if error.failure.upload_id:
                self._bucket.abort_upload(self._path(key), error.failure.upload_id)
            raise

    def _path(self, key: str) -> str:
        return self._start + self._checked(key)

    def _run(self, action: str, key: str, request: Callable[[Client], T], kind: Kind = "plain") -> T:
        try:
            return self._bucket.run(f"{action} {self.location.uri(key)}", request, kind)
        except RequestFailed as error:
            self.stale |= error.failure.denied
            if error.failure.missing_object and action in ("read", "copy", "delete"):
                raise self._missing(key) from None
            raise


def _as_bytes(data: Buffer) -> Buffer:
    view = memoryview(data)
    return view.cast("B") if view.nbytes else b""
