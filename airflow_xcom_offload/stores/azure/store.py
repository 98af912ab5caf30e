"""Objects in Azure Blob Storage, with or without a hierarchical namespace."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

import requests
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.storage.blob import BlobBlock, ExponentialRetry

from airflow_xcom_offload.errors import StorageError
from airflow_xcom_offload.stores.azure.access import service_client
from airflow_xcom_offload.stores.base import Buffer, Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.options import refuse_unknown
from airflow_xcom_offload.stores.remote import NotOfferedError, RemoteStore, keep_out_of_task_logs
from airflow_xcom_offload.stores.retries import RETRIES, RetryPolicy
from airflow_xcom_offload.stores.uploads import Part, PartWriter

_OPTIONS = ("encryption_scope", "timeout")


class _Retry(ExponentialRetry):  # type: ignore[misc]
    """The SDK's own first pause is 18 seconds."""

    def __init__(self, policy: RetryPolicy) -> None:
        super().__init__(retry_total=RETRIES, retry_connect=RETRIES, retry_read=3, retry_status=RETRIES)
        self._policy = policy

    def get_backoff_time(self, settings: dict[str, Any]) -> float:
        return self._policy.pause(settings["count"] - 1)


class _BlockWriter(PartWriter):
    def __init__(self, blob: Any, encryption: Mapping[str, Any]) -> None:
        self._blob, self._encryption = blob, encryption
        self._blocks: list[str] = []

    def write(self, part: Part) -> None:
        self._blocks.append(block := f"{part.number:05}")
        self._blob.stage_block(block, b"".join(part.pieces), **self._encryption)

    def finish(self) -> None:
        self._blob.commit_block_list([BlobBlock(block) for block in sorted(self._blocks)], **self._encryption)

    def discard(self) -> None:
        # Azure drops blocks that were never committed after a week in any case.
        self._blob.delete_blob(retry_total=0)


class AzureStore(RemoteStore):
    #: A blob has at most 50,000 blocks, which makes 400 GB.
    _parts = 8 << 20, 4

    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        super().__init__(location, location.prefix)
        refuse_unknown("abfs", options, _OPTIONS)
        keep_out_of_task_logs("azure")
        policy = RetryPolicy(options)
        self._encryption = {name: options[name] for name in options.keys() & {"encryption_scope"}}
        self._session = requests.Session()
        client_options = {
            "session": self._session,
            "retry_policy": _Retry(policy),
            "connection_timeout": policy.timeout,
            "read_timeout": policy.timeout,
            "connection_data_block_size": 1 << 20,
        }
        self._account = service_client(location, client_options)
        self._container = self._account.get_container_client(location.bucket.partition("@")[0])

    def _put(self, name: str, data: Buffer) -> None:
        self._container.upload_blob(name, bytes(data), overwrite=True, **self._encryption)

    def _start_parts(self, name: str) -> PartWriter:
        return _BlockWriter(self._container.get_blob_client(name), self._encryption)

    def _read(self, name: str, start: int, end: int) -> Buffer:
        data: bytes = self._container.download_blob(name, start, end - start).readall()
        return data

    def _size(self, name: str) -> int:
        return int(self._container.get_blob_client(name).get_blob_properties().size)

    def _copy(self, source: str, target: str) -> None:
        if self._encryption:  # A copy on the server would get the container's default scope.
            raise NotOfferedError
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

    def _keeps_deleted_objects(self) -> bool | None:
        # The account's properties do not show versioning, but it gives each blob a version.
        blob = next(iter(self._container.list_blobs(self._start or None, results_per_page=1)), None)
        if (blob and blob.version_id) or self._account.get_service_properties()["delete_retention_policy"].enabled:
            return True
        return False if blob else None

    def _drop_connections(self) -> None:
        self._session.close()

    def _status(self, error: Exception) -> int | None:
        if isinstance(error, ClientAuthenticationError):
            return 401
        return error.status_code if isinstance(error, HttpResponseError) else None

    def _bucket_is_missing(self, not_found: Exception) -> bool:
        return getattr(not_found, "error_code", None) == "ContainerNotFound"
