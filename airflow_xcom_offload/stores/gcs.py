"""Objects in Google Cloud Storage."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import google.auth
from google.api_core.exceptions import NotFound, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import RefreshError
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2.service_account import Credentials as ServiceAccount

from airflow_xcom_offload.compat.connections import extra_of, get_connection, using_connection
from airflow_xcom_offload.errors import MissingDependencyError
from airflow_xcom_offload.stores.base import Buffer, Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.options import refuse_unknown
from airflow_xcom_offload.stores.patience import Patience
from airflow_xcom_offload.stores.remote import RemoteStore

_OPTIONS = ("kms_key_name", "user_project", "timeout")
#: With only these set, Airflow's hook would do what ``_plain_credentials`` does, after a long import.
_PLAIN_EXTRAS = {"is_anonymous", "key_path", "keyfile_dict", "project", "num_retries"}
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CHUNK_SIZE = 16 << 20


class GcsStore(RemoteStore):
    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        super().__init__(location, location.prefix)
        refuse_unknown("gs", options, _OPTIONS)
        patience = Patience.take_from(dict(options))
        retry = DEFAULT_RETRY.with_delay(patience.first_pause, patience.longest_pause).with_timeout(patience.deadline)
        # Keys are never reused, so repeating a write or a delete is safe.
        self._patiently: dict[str, Any] = {"timeout": patience.timeout, "retry": retry}
        self._kms_key_name = options.get("kms_key_name")
        with using_connection(conn_id := location.conn_id):
            extra = extra_of(get_connection(conn_id)) if conn_id else {}
            client = Client(
                project=None,
                credentials=_credentials(conn_id, extra),
                client_options={"api_endpoint": extra["gcs.endpoint"]} if "gcs.endpoint" in extra else None,
            )
        # For tracing, the library would ask for the bucket's metadata: one more request, and one more permission.
        client._bucket_metadata_cache = None
        payer = extra.get("gcs.requester-pays")
        payer = options.get("user_project") or (extra.get("project") if payer is True else payer or None)
        self._bucket = client.bucket(location.bucket, user_project=payer)

    def _put(self, name: str, data: Buffer) -> None:
        self._new(name).upload_from_string(bytes(data), "application/octet-stream", **self._patiently)

    def _send(self, name: str, pieces: Iterator[Buffer]) -> None:
        # Not ``blob.open``: before version 3 of the library it commits what was written when the writer fails.
        # An upload that is never finished stays invisible, and Google discards it.
        self._new(name).upload_from_file(_Stream(pieces), **self._patiently)

    def _read(self, name: str, start: int, end: int) -> Buffer:
        data: bytes = self._bucket.blob(name).download_as_bytes(
            start=start, end=end - 1, raw_download=True, checksum=None, **self._patiently
        )
        return data

    def _size(self, name: str) -> int:
        blob = self._bucket.blob(name)
        blob.reload(**self._patiently)
        return int(blob.size)

    def _copy(self, source: str, target: str) -> None:
        original, copy, token = self._bucket.blob(source), self._new(target), None
        while token := copy.rewrite(original, token, **self._patiently)[0]:
            pass

    def _list(self, start: str) -> Iterator[Entry]:
        fields = "items(name,size,updated),nextPageToken"
        for blob in self._bucket.list_blobs(prefix=start, fields=fields, **self._patiently):
            yield Entry(blob.name, blob.size, blob.updated.timestamp())

    def _delete(self, name: str) -> None:
        self._bucket.delete_blob(name, **self._patiently)

    def _new(self, name: str) -> Any:
        return self._bucket.blob(name, chunk_size=_CHUNK_SIZE, kms_key_name=self._kms_key_name)

    def _status(self, error: Exception) -> int | None:
        if isinstance(error, RetryError):
            return self._status(error.cause)
        if isinstance(error, RefreshError):
            return 401
        return getattr(getattr(error, "response", None), "status_code", None)

    def _bucket_is_missing(self, not_found: Exception) -> bool:
        if "No such object" in str(not_found):
            return False
        with suppress(Exception):
            try:
                next(iter(self._bucket.list_blobs(prefix=self._start, max_results=1, **self._patiently)), None)
            except NotFound:
                return True
        return False


class _Stream:
    """Pieces as a file, whose first short read is its end."""

    def __init__(self, pieces: Iterator[Buffer]) -> None:
        self._pieces, self._rest, self._position = pieces, memoryview(b""), 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        taken = []
        while size and (piece := self._rest or memoryview(next(self._pieces, b""))):
            taken.append(piece[:size])
            self._rest, size = piece[size:], size - len(taken[-1])
        data = b"".join(taken)
        self._position += len(data)
        return data


def _credentials(conn_id: str | None, extra: dict[str, Any]) -> Any:
    set_extras = {name for name, value in extra.items() if value and not name.startswith("gcs.")}
    if not conn_id or (set_extras <= _PLAIN_EXTRAS and not {"key_path", "keyfile_dict"} <= set_extras):
        return _plain_credentials(extra)
    try:
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
    except ImportError as error:
        raise MissingDependencyError(
            f"The connection {conn_id!r} has settings that only Airflow's Google hook knows. "
            "Install apache-airflow-providers-google."
        ) from error
    return GoogleBaseHook(gcp_conn_id=conn_id).get_credentials()


def _plain_credentials(extra: dict[str, Any]) -> Any:
    if extra.get("is_anonymous"):
        return AnonymousCredentials()
    if path := extra.get("key_path"):
        return ServiceAccount.from_service_account_file(path, scopes=_SCOPES)
    if key := extra.get("keyfile_dict"):
        key = key if isinstance(key, dict) else json.loads(key)
        # Line breaks are often escaped twice on their way through a form.
        key = {**key, "private_key": key["private_key"].replace("\\n", "\n")}
        return ServiceAccount.from_service_account_info(key, scopes=_SCOPES)
    return google.auth.default(scopes=_SCOPES)[0]
