"""obstore clients for one bucket, and what is done when a request fails."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar

from obstore.exceptions import BaseError
from obstore.store import S3Store as Client

from airflow_xcom_offload.compat.connections import describe, identity_of
from airflow_xcom_offload.errors import SettingsError, StorageError
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.patience import RETRIES, Patience, take_seconds
from airflow_xcom_offload.stores.s3_access import Access, find_access
from airflow_xcom_offload.stores.s3_errors import Failure
from airflow_xcom_offload.stores.s3_options import obstore_config

log = logging.getLogger(__name__)

T = TypeVar("T")
#: ``patient`` waits ``upload_timeout`` for an answer; ``bulk`` deletes many objects a request.
Kind = Literal["plain", "patient", "bulk"]

#: The process in which obstore's threads run. A fork has their queues but not the threads, and would wait for ever.
_obstore_pid: int | None = None
_UNKNOWN = Failure(0, "", "")


class RequestFailed(StorageError):
    def __init__(self, message: str, failure: Failure = _UNKNOWN) -> None:
        super().__init__(message)
        self.failure = failure


class Bucket:
    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        _refuse_after_fork()
        options = dict(options)
        self._location = location
        self._patience = Patience.take_from(options)
        self._upload_timeout = take_seconds(options, "upload_timeout", 600)
        self._config = obstore_config(options)
        self._access = find_access(location.conn_id, location.bucket)
        self._clients: dict[tuple[Kind, str], Client] = {}

    def refresh_keys(self) -> None:
        """Renew keys that are about to expire, here and not on obstore's threads, where the cause would be lost."""
        if self._access.keys:
            self._access.keys()

    def run(self, what: str, request: Callable[[Client], T], kind: Kind = "plain") -> T:
        """Make a request, and make it again in the right region if the bucket turns out to be elsewhere."""
        access = self._access
        try:
            return self._run_once(what, request, kind, access)
        except RequestFailed as error:
            if not error.failure.maybe_wrong_region:
                raise
            if self._access is access:
                from airflow_xcom_offload.stores.s3_recovery import region_of

                region = region_of(self._location.bucket, access)
                if not region or region == access.region:
                    raise
                log.info("Bucket %s is in %s. Setting that region saves time.", self._location.bucket, region)
                self._access = access.in_region(region)
        return self._run_once(what, request, kind, self._access)

    def abort_upload(self, name: str, upload_id: str) -> None:
        from airflow_xcom_offload.stores.s3_recovery import abort_upload

        abort_upload(self._location.bucket, name, upload_id, self._access)

    def copy_in_parts(self, what: str, source: str, target: str, size: int) -> None:
        from airflow_xcom_offload.stores.s3_recovery import copy_in_parts

        access, bucket = self._access, self._location.bucket
        if failure := copy_in_parts(bucket, source, target, size, access, self._config, self._upload_timeout):
            raise self._failed(what, failure, access)

    def _run_once(self, what: str, request: Callable[[Client], T], kind: Kind, access: Access) -> T:
        global _obstore_pid
        _refuse_after_fork()
        self.refresh_keys()
        if not (client := self._clients.get((kind, access.region))):
            client = self._clients[kind, access.region] = self._new_client(kind, access)
        _obstore_pid = os.getpid()
        try:
            return request(client)
        except (BaseError, OSError, ValueError) as error:
            failure = Failure.of(error)
        except BaseException as error:
            # obstore panics when it cannot build a request, and a panic would slip past `except Exception`.
            if type(error).__name__ != "PanicException":
                raise
            raise SettingsError(
                f"Cannot {what}: the keys, region, endpoint or storage_options cannot be put in a request "
                f"({describe(error)}). Look for stray characters in them."
            ) from None
        # Raised outside the handler, so that obstore's error is not chained to it.
        raise self._failed(what, failure, access)

    def _failed(self, what: str, failure: Failure, access: Access) -> RequestFailed:
        reason = failure.explain(self._location.bucket, access.endpoint, identity_of(self._location.conn_id))
        return RequestFailed(f"Cannot {what}: {reason}", failure)

    def _new_client(self, kind: Kind, access: Access) -> Client:
        bucket, virtual = self._location.bucket, access.addressing == "virtual"
        endpoint = access.bucket_url(bucket) if virtual else access.endpoint
        timeout = self._upload_timeout if kind == "patient" else self._patience.timeout
        # obstore reads AWS_* variables by rules of its own, so everything that they could change is given.
        config: Any = {
            "endpoint": endpoint,
            "aws_endpoint_url_s3": endpoint,
            "region": access.region,
            "virtual_hosted_style_request": virtual,
            "skip_signature": access.keys is None,
            "disable_bulk_delete": kind != "bulk",
            # Every byte is covered by our own checksum, which is several times cheaper than SHA-256.
            "unsigned_payload": not access.sign_payload,
            **self._config,
        }
        try:
            return Client(
                bucket,
                config=config,
                credential_provider=lambda: _credential(access),
                client_options=_client_options(access, timeout),
                retry_config={
                    "max_retries": RETRIES,
                    "backoff": {
                        "init_backoff": timedelta(seconds=self._patience.first_pause),
                        "max_backoff": timedelta(seconds=self._patience.longest_pause),
                        "base": 4,
                    },
                    # A retry reuses the signature, which S3 accepts for 15 minutes.
                    "retry_timeout": timedelta(seconds=min(Patience(timeout).deadline, 14 * 60)),
                },
            )
        except (BaseError, OSError, ValueError) as error:
            reason = describe(error)
        if secret := self._config.get("sse_customer_key_base64"):
            reason = reason.replace(str(secret), "***")
        raise SettingsError(f"Cannot set up S3 for {self._location.url}; check storage_options and verify. {reason}")


def _credential(access: Access) -> Any:
    key, secret, token = access.keys() if access.keys else ("", "", None)
    # A near expiry makes obstore ask every time. boto3 knows when keys really need renewing.
    soon = datetime.now(timezone.utc) + timedelta(seconds=1)
    return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": soon}


def _client_options(access: Access, timeout: float) -> Any:
    plain_http = access.endpoint.lower().startswith("http:")
    options: dict[str, Any] = {
        "allow_http": plain_http,
        # With no TLS to check, this only skips loading the system's certificates.
        "allow_invalid_certificates": not access.verify or (plain_http and not access.proxy),
        "read_timeout": timedelta(seconds=timeout),
        # The limit on a whole request cannot be turned off, and would cut a slow download.
        "timeout": timedelta(days=7),
    }
    if isinstance(access.verify, str) and access.verify and not plain_http:
        options["root_certificate"] = Path(access.verify).expanduser().read_bytes()
    if access.proxy:
        options["proxy_url"] = access.proxy
    if access.proxy_ca:
        options["proxy_ca_certificate"] = Path(access.proxy_ca).read_text()
    return options


def _refuse_after_fork() -> None:
    if _obstore_pid not in (None, os.getpid()):
        raise StorageError(
            "S3 cannot be used in a process that was forked after its parent used S3. "
            "Start the process with multiprocessing.get_context('spawn'), or push and pull in the parent."
        )
