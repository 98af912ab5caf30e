"""Objects in S3, or in a server that speaks its protocol."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from html import escape
from typing import Any
from urllib.parse import quote, unquote_plus

import msgspec
from urllib3 import BaseHTTPResponse

from airflow_xcom_offload.parallel import clean_up, in_parallel
from airflow_xcom_offload.stores.base import Buffer, Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.remote import PastTheEndError, RemoteStore, Result
from airflow_xcom_offload.stores.s3.access import find_access
from airflow_xcom_offload.stores.s3.client import Request, S3Client
from airflow_xcom_offload.stores.s3.errors import S3Error
from airflow_xcom_offload.stores.s3.multipart import MultipartUpload, checksum_header, headers_to_create
from airflow_xcom_offload.stores.s3.options import S3Options, content_md5

_COPIED_PART_SIZE = 512 << 20
#: Large enough that the GIL is seldom needed, small enough to be copied while it is in the CPU's cache.
_CHUNK_SIZE = 512 << 10


class S3Store(RemoteStore):
    #: Some servers insist that all parts are of one size, so these allow 63 GB and 168 GB.
    _parts, _parts_of_streams = (6 << 20, 8), (16 << 20, 4)
    _permissions = (
        "use s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload and s3:ListBucket there, "
        "and the KMS key if there is one"
    )

    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        super().__init__(location, location.prefix)
        self._options = S3Options(options)
        self._client = S3Client(location.bucket, find_access(location.conn_id, location.bucket), self._options)

    def _put(self, name: str, data: Buffer) -> None:
        body = [view.cast("B")] if (view := memoryview(data)).nbytes else []
        headers = self._options.to_create | checksum_header(self._client, body)
        self._client.headers(Request("PUT", name, headers=headers, body=body))

    def _start_parts(self, name: str) -> MultipartUpload:
        return MultipartUpload(self._client, name)

    def _read(self, name: str, start: int, end: int) -> Buffer:
        def whole(response: BaseHTTPResponse) -> Buffer:
            # Some servers answer as if there were no range.
            return response.read() if response.status == 206 else memoryview(response.read())[start:end]

        return self._get(name, start, end, whole)

    def read_into(self, key: str, start: int, target: memoryview) -> int:
        def fill(response: BaseHTTPResponse) -> int:
            if response.status != 206:
                return io.BytesIO(response.read()[start:]).readinto(target)
            filled = 0
            while count := response.readinto(target[filled : filled + _CHUNK_SIZE]):
                filled += count
            return filled

        name = self._name(key)
        with suppress(PastTheEndError):
            return self._run("read", key, self._get, name, start, start + len(target), fill) if target else 0
        return 0

    def _get(self, name: str, start: int, end: int, read: Callable[[BaseHTTPResponse], Result]) -> Result:
        headers = self._options.to_access | {"range": f"bytes={start}-{end - 1}"}
        return self._client.send(Request("GET", name, headers=headers), read)

    def _size(self, name: str) -> int:
        try:
            return int(self._client.headers(Request("HEAD", name, headers=self._options.to_access))["content-length"])
        except S3Error as error:
            if not error.is_transient:  # The answer to HEAD has no body, so only a GET tells what is wrong.
                self._read(name, 0, 1)
            raise

    def _copy(self, source: str, target: str) -> None:
        headers = {"x-amz-copy-source": quote(f"{self._client.bucket}/{source}")}
        headers |= {name.replace("x-amz", "x-amz-copy-source"): text for name, text in self._options.to_access.items()}
        try:
            self._client.xml(Request("PUT", target, {}, headers | headers_to_create(self._client), is_slow=True))
        except S3Error as error:
            if error.code not in ("InvalidRequest", "EntityTooLarge"):  # S3 copies at most 5 GB in a request.
                raise
            self._copy_in_parts(headers, self._size(source), target)

    def _copy_in_parts(self, source: dict[str, str], size: int, target: str) -> None:
        upload = self._start_parts(target)

        def copy_part(start: int) -> None:
            span = f"bytes={start}-{min(start + _COPIED_PART_SIZE, size) - 1}"
            upload.copy(start // _COPIED_PART_SIZE, source | {"x-amz-copy-source-range": span})

        try:
            list(in_parallel(copy_part, range(0, size, _COPIED_PART_SIZE), threads=self.concurrency))
            upload.finish()
        except Exception:
            clean_up(upload.discard)
            raise

    def _list(self, start: str) -> Iterator[Entry]:
        # Other people's keys may hold characters that XML cannot.
        query = {"list-type": "2", "prefix": start, "encoding-type": "url"}
        while True:
            page = self._client.xml(Request("GET", query=query))
            decode = unquote_plus if page.findtext("EncodingType") == "url" else str
            for item in page.findall("Contents"):
                modified = msgspec.convert(item.findtext("LastModified"), datetime).timestamp()
                yield Entry(decode(item.findtext("Key", "")), int(item.findtext("Size", "")), modified)
            if not (token := page.findtext("NextContinuationToken")):
                return
            query["continuation-token"] = token

    def _delete(self, name: str) -> None:
        self._client.headers(Request("DELETE", name))

    def _delete_at_once(self, names: Sequence[str]) -> set[str]:
        objects = "".join(f"<Object><Key>{escape(name, quote=False)}</Key></Object>" for name in names)
        body = f"<Delete>{objects}</Delete>".encode()
        answer = self._client.xml(Request("POST", "", {"delete": ""}, {"content-md5": content_md5(body)}, [body]))
        return {item.findtext("Key", "") for item in answer.findall("Deleted")}

    def _keeps_deleted_objects(self) -> bool:
        # Once suspended, a bucket still keeps what was written before.
        return self._client.xml(Request("GET", query={"versioning": ""})).findtext("Status") in ("Enabled", "Suspended")

    def _drop_connections(self) -> None:
        self._client.connections.clear()

    def _status(self, error: Exception) -> int | None:
        return error.usual_status if isinstance(error, S3Error) else None

    def _bucket_is_missing(self, not_found: Exception) -> bool:
        return isinstance(not_found, S3Error) and not_found.code == "NoSuchBucket"
