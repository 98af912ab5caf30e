"""An object that S3 joins from parts, which are sent to it or which it copies."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

from msgspec.structs import replace

from airflow_xcom_offload.errors import StorageError
from airflow_xcom_offload.stores.base import Buffer
from airflow_xcom_offload.stores.s3.client import Request, S3Client, sha256_of
from airflow_xcom_offload.stores.s3.errors import S3Error
from airflow_xcom_offload.stores.uploads import Part, PartWriter

_MOST_PARTS = 10_000
_CHECKSUM = "x-amz-checksum-sha256"


class MultipartUpload(PartWriter):
    def __init__(self, client: S3Client, name: str) -> None:
        self._client, self._name = client, name
        started = client.xml(Request("POST", name, {"uploads": ""}, headers_to_create(client)))
        self._upload = {"uploadId": started.findtext("UploadId", "")}
        self._receipts: dict[int, str] = {}

    def write(self, part: Part) -> None:
        if part.number >= _MOST_PARTS:
            raise StorageError(
                f"{self._name} needs more than the {_MOST_PARTS:,} parts that S3 joins. Split the value."
            )
        checksum = checksum_header(self._client, part.pieces)
        answer = self._client.headers(replace(self._request(part.number, checksum), body=part.pieces))
        self._keep_receipt(part.number, answer["etag"], checksum.get(_CHECKSUM))

    def copy(self, number: int, source: Mapping[str, str]) -> None:
        answer = self._client.xml(replace(self._request(number, source), is_slow=True))
        self._keep_receipt(number, answer.findtext("ETag", ""), answer.findtext("ChecksumSHA256"))

    def finish(self) -> None:
        parts = "".join(self._receipts[number] for number in sorted(self._receipts))
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        headers = self._client.options.to_access
        try:
            self._client.xml(Request("POST", self._name, self._upload, headers, [body], is_slow=True))
        except S3Error as error:
            if error.code != "NoSuchUpload":
                raise
            try:  # An earlier try may have succeeded, and only its answer been lost.
                self._client.headers(Request("HEAD", self._name, headers=headers))
            except S3Error:
                raise error from None

    def discard(self) -> None:
        self._client.headers(Request("DELETE", self._name, self._upload))

    def _request(self, number: int, headers: Mapping[str, str]) -> Request:
        query = {"partNumber": str(number + 1), **self._upload}
        return Request("PUT", self._name, query, {**self._client.options.to_access, **headers})

    def _keep_receipt(self, number: int, etag: str, checksum: str | None) -> None:
        fields = {"PartNumber": str(number + 1), "ETag": etag, "ChecksumSHA256": checksum}
        receipt = "".join(f"<{name}>{escape(text, quote=False)}</{name}>" for name, text in fields.items() if text)
        self._receipts[number] = f"<Part>{receipt}</Part>"


def headers_to_create(client: S3Client) -> dict[str, str]:
    """For an object whose checksum S3 works out: a copy, or one made of parts."""
    return client.options.to_create | ({"x-amz-checksum-algorithm": "SHA256"} if client.options.checksums else {})


def checksum_header(client: S3Client, body: Sequence[Buffer]) -> dict[str, str]:
    return {_CHECKSUM: b64encode(sha256_of(body)).decode()} if client.options.checksums else {}
