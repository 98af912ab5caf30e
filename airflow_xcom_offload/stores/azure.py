"""Objects in Azure Blob Storage, with or without a hierarchical namespace."""

from __future__ import annotations

import random
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.storage.blob import BlobBlock, ExponentialRetry

from airflow_xcom_offload.errors import StorageError
from airflow_xcom_offload.stores.azure_access import service_client
from airflow_xcom_offload.stores.base import Buffer, Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.options import refuse_unknown
from airflow_xcom_offload.stores.patience import RETRIES, Patience
from airflow_xcom_offload.stores.remote import RemoteStore

_OPTIONS = ("encryption_scope", "timeout")
#: A blob has at most 50,000 blocks, which makes 400 GB.
_BLOCK_SIZE = 8 << 20
_BLOCKS_IN_FLIGHT = 4


class _Retry(ExponentialRetry):  # type: ignore[misc]
    """The SDK's own first pause is 18 seconds."""

    def __init__(self, patience: Patience) -> None:
        super().__init__(retry_total=RETRIES, retry_connect=RETRIES, retry_read=3, retry_status=RETRIES)
        self._patience = patience

    def get_backoff_time(self, settings: dict[str, Any]) -> float:
        pause = min(self._patience.first_pause * 2 ** settings["count"], self._patience.longest_pause)
        return random.uniform(pause / 2, pause)


class AzureStore(RemoteStore):
    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        super().__init__(location, location.prefix)
        refuse_unknown("abfs", options, _OPTIONS)
        patience = Patience.take_from(dict(options))
        self._encryption = {name: options[name] for name in options.keys() & {"encryption_scope"}}
        client_options = {
            "retry_policy": _Retry(patience),
            "connection_timeout": patience.timeout,
            "read_timeout": patience.timeout,
            "connection_data_block_size": 1 << 20,
        }
        container = location.bucket.partition("@")[0]
        self._container = service_client(location, client_options).get_container_client(container)

    def _put(self, name: str, data: Buffer) -> None:
        self._container.upload_blob(name, bytes(data), overwrite=True, **self._encryption)

    def _send(self, name: str, pieces: Iterator[Buffer]) -> None:
        blob = self._container.get_blob_client(name)
        blocks: list[BlobBlock] = []
        in_flight: deque[Future[Any]] = deque()
        try:
            with ThreadPoolExecutor(_BLOCKS_IN_FLIGHT) as pool:
                for data in _in_blocks(pieces):
                    if len(in_flight) == _BLOCKS_IN_FLIGHT:
                        in_flight.popleft().result()
                    blocks.append(BlobBlock(f"{len(blocks):05}"))
                    in_flight.append(pool.submit(blob.stage_block, blocks[-1].id, data, **self._encryption))
                for staged in in_flight:
                    staged.result()
            blob.commit_block_list(blocks, **self._encryption)
        except Exception:
            # Azure drops blocks that were never committed after a week in any case.
            with suppress(AzureError):
                blob.delete_blob(retry_total=0)
            raise

    def _read(self, name: str, start: int, end: int) -> Buffer:
        data: bytes = self._container.download_blob(name, start, end - start).readall()
        return data

    def _size(self, name: str) -> int:
        return int(self._container.get_blob_client(name).get_blob_properties().size)

    def _copy(self, source: str, target: str) -> None:
        if self._encryption:  # A copy on the server would get the container's default scope.
            self._copy_through_here(source.removeprefix(self._start), target.removeprefix(self._start))
            return
        copy = self._container.get_blob_client(target)
        status: object = copy.start_copy_from_url(self._container.get_blob_client(source).url)["copy_status"]
        while status == "pending":
            time.sleep(0.5)
            status = copy.get_blob_properties().copy.status
        if status != "success":
            raise StorageError(f"Azure's copy of {source} in {self.location.url} ended as {status!r}. Try again.")

    def _list(self, start: str) -> Iterator[Entry]:
        for blob in self._container.list_blobs(start or None, include=["metadata"]):
            if "hdi_isfolder" not in (blob.metadata or {}):
                yield Entry(blob.name, blob.size, blob.last_modified.timestamp())

    def _delete(self, name: str) -> None:
        self._container.delete_blob(name)

    def _status(self, error: Exception) -> int | None:
        if isinstance(error, ClientAuthenticationError):
            return 401
        return error.status_code if isinstance(error, HttpResponseError) else None

    def _bucket_is_missing(self, not_found: Exception) -> bool:
        return getattr(not_found, "error_code", None) == "ContainerNotFound"


def _in_blocks(pieces: Iterator[Buffer]) -> Iterator[bytes]:
    """Blocks need not be of one size, so pieces are never cut."""
    block: list[Buffer] = []
    size = 0
    for piece in pieces:
        block.append(piece)
        if (size := size + len(piece)) >= _BLOCK_SIZE:
            yield b"".join(block)
            block, size = [], 0
    if block:
        yield b"".join(block)
