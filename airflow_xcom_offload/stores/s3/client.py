"""Signed requests to one bucket, tried again as botocore would.

botocore signs them. Its whole client takes longer to start than an everyday value takes to move, in every task.
"""

from __future__ import annotations

import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass
from xml.etree.ElementTree import Element, ParseError, fromstring

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from msgspec import Struct
from urllib3 import BaseHTTPResponse

from airflow_xcom_offload.compat.connections import describe
from airflow_xcom_offload.errors import SettingsError
from airflow_xcom_offload.stores.base import Buffer
from airflow_xcom_offload.stores.retries import RETRIES
from airflow_xcom_offload.stores.s3.access import Access
from airflow_xcom_offload.stores.s3.errors import S3Error
from airflow_xcom_offload.stores.s3.options import S3Options

log = logging.getLogger(__name__)

Result = TypeVar("Result")

#: A socket's timeout covers one whole send, so on a slow link a large one would look like silence.
_SEND_SIZE = 512 << 10
_KEPT_CONNECTIONS = 128


class Request(Struct, frozen=True):
    method: str
    #: An object's name, or nothing for the bucket.
    name: str = ""
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    body: Sequence[Buffer] = ()
    #: The server may work for minutes before it answers.
    is_slow: bool = False


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: Any) -> str:
        """Our own checksum covers every byte at a fraction of the cost, so a body is signed only on request."""
        return "UNSIGNED-PAYLOAD" if (body := request.context["signed_body"]) is None else sha256_of(body).hex()


class S3Client:
    def __init__(self, bucket: str, access: Access, options: S3Options) -> None:
        self.bucket, self.options, self._access = bucket, options, access
        try:
            self.connections = _connection_pool(access)
        except (OSError, ValueError) as error:
            files = ", ".join(
                file for file in (access.verify, access.proxy_ca, *access.client_cert) if type(file) is str
            )
            raise SettingsError(f"Cannot use the S3 proxy or certificates {files}: {describe(error)}") from None

    def headers(self, request: Request) -> Mapping[str, str]:
        return self.send(request, lambda response: response.headers)

    def xml(self, request: Request) -> Element:
        return self.send(request, _parse_xml)

    def send(self, request: Request, read: Callable[[BaseHTTPResponse], Result]) -> Result:
        """Return what ``read`` makes of a successful answer. It is called again if the answer breaks off."""
        policy, deadline = self.options.retries, None
        timeout = self.options.upload_timeout if request.is_slow else policy.timeout
        for retries in range(RETRIES):
            access = self._access
            try:
                return self._send_once(request, read, access, timeout)
            except S3Error as error:
                deadline = deadline or time.monotonic() + policy.deadline
                if error.maybe_wrong_region and self._follow_bucket(access):
                    continue
                if not error.is_transient or time.monotonic() >= deadline:
                    raise
                if error.timed_out and request.body:  # It may have been on its way still, in the network's buffers.
                    timeout = self.options.upload_timeout
            time.sleep(policy.pause(retries))
        return self._send_once(request, read, self._access, timeout)

    def _send_once(
        self, request: Request, read: Callable[[BaseHTTPResponse], Result], access: Access, timeout: float
    ) -> Result:
        try:
            response = self._open(request, access, timeout)
            try:
                if response.status >= 300:
                    raise S3Error.from_answer(response.status, response.read())
                result = read(response)
                response.drain_conn()
                return result
            finally:
                response.close()
        except urllib3.exceptions.HTTPError as error:
            raise S3Error.from_network(access.endpoint, error) from None

    def _open(self, request: Request, access: Access, timeout: float) -> BaseHTTPResponse:
        url = access.bucket_url(self.bucket) + (request.name and f"/{quote(request.name)}")
        if request.query:
            url += f"?{urlencode(request.query, quote_via=quote)}"
        prepared = AWSRequest(request.method, url, {**self.options.always, **request.headers})
        if access.keys:
            prepared.context["signed_body"] = request.body if access.sign_payload or self.options.sign_payload else None
            _Signer(access.keys(), "s3", access.region).add_auth(prepared)
        headers = dict(prepared.headers)
        if request.method in ("PUT", "POST"):
            headers["content-length"] = str(sum(map(len, request.body)))
        body: Any = _in_slices(request.body) if request.body else None
        try:
            return self.connections.urlopen(
                request.method,
                url,
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=self.options.retries.timeout, read=timeout),
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        except ValueError:  # Its text quotes the header, which may be a secret.
            raise SettingsError(
                "The S3 keys, region or storage_options cannot be put in a request. Look for stray characters in them."
            ) from None

    def _follow_bucket(self, tried: Access) -> bool:
        """Ask where the bucket is, which needs no permission, and return whether that is somewhere else."""
        if self._access is tried:
            with suppress(urllib3.exceptions.HTTPError):
                answer = self._open(Request("HEAD"), tried, self.options.retries.timeout)
                answer.drain_conn()
                if (region := answer.headers.get("x-amz-bucket-region", tried.region)) != tried.region:
                    log.info("Bucket %s is in %s. Setting that region saves time.", self.bucket, region)
                    self._access = tried.in_region(region)
        return self._access is not tried


def sha256_of(pieces: Sequence[Buffer]) -> bytes:
    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _in_slices(pieces: Sequence[Buffer]) -> Iterator[Buffer]:
    return (memoryview(piece)[at : at + _SEND_SIZE] for piece in pieces for at in range(0, len(piece), _SEND_SIZE))


def _parse_xml(response: BaseHTTPResponse) -> Element:
    """S3 sends 200 as soon as it starts on a copy or on joining parts, and reports a later failure in the body."""
    body = response.read().strip()
    with suppress(ParseError):
        root = fromstring(body)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        if root.tag != "Error":
            return root
    raise S3Error.from_answer(500, body)


def _connection_pool(access: Access) -> urllib3.PoolManager:
    url = urlsplit(access.endpoint)
    settings: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
    if url.scheme == "https":
        settings["ssl_context"] = context = _trusting(access.verify)
        settings["cert_reqs"] = context.verify_mode
        if access.client_cert:
            context.load_cert_chain(*access.client_cert)
    if not (proxy := access.proxy or (not proxy_bypass(url.netloc) and getproxies().get(url.scheme))):
        return urllib3.PoolManager(**settings)
    address = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    login, _, host = address.netloc.rpartition("@")
    if login:
        settings["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(login))
    if address.scheme == "https":
        settings["proxy_ssl_context"] = _trusting(access.proxy_ca or True)
    return urllib3.ProxyManager(f"{address.scheme}://{host}", **settings)


def _trusting(verify: bool | str) -> ssl.SSLContext:
    """One context serves all connections, as loading the system's certificates is slow."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    context.load_default_certs()
    if not context.cert_store_stats()["x509_ca"]:  # Some builds of Python do not know where the system keeps them.
        import certifi

        context.load_verify_locations(certifi.where())
    if isinstance(verify, str):
        context.load_verify_locations(os.path.expanduser(verify))
    return context
