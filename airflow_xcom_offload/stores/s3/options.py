"""``storage_options`` for S3, as the headers that they stand for."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import md5
from typing import Any

from airflow_xcom_offload.errors import SettingsError
from airflow_xcom_offload.stores.options import refuse_unknown, seconds_in
from airflow_xcom_offload.stores.retries import RetryPolicy

_SWITCHES = ("sse_bucket_key_enabled", "request_payer", "unsigned_payload")
_NAMES = ("server_side_encryption", "sse_kms_key_id", "sse_customer_key_base64", "checksum_algorithm", *_SWITCHES)
#: Without case and underscores, boto3's names are the same as ours, but for the last one here.
_SPELLINGS = {name.replace("_", ""): name for name in _NAMES} | {"bucketkeyenabled": "sse_bucket_key_enabled"}
_KMS = ("aws:kms", "aws:kms:dsse")
_KEY_OF_ENCRYPTION = {"sse_kms_key_id": _KMS, "sse_customer_key_base64": ("sse-c",)}
_ON, _OFF = ("true", "1", "on", "yes", "y", "requester"), ("false", "0", "off", "no", "n")
_CHOICES = {
    "server_side_encryption": ("AES256", *_KMS, "sse-c"),
    "checksum_algorithm": ("SHA256",),
    **dict.fromkeys(_SWITCHES, _ON + _OFF),
}
_SSE = "x-amz-server-side-encryption"


class S3Options:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.retries = RetryPolicy(options)
        self.upload_timeout = seconds_in(options, "upload_timeout", 600)
        given = _checked(options)
        self.sign_payload = given.get("unsigned_payload") in _OFF
        self.checksums = "checksum_algorithm" in given
        #: Headers for every request, for those that read or add to an object, and for those that create one.
        self.always = {"x-amz-request-payer": "requester"} if given.get("request_payer") in _ON else {}
        self.to_access: dict[str, str] = {}
        self.to_create: dict[str, str] = {}
        if given.get("server_side_encryption") == "sse-c":
            self.to_access = self.to_create = _own_key_headers(given.get("sse_customer_key_base64", ""))
        elif "server_side_encryption" in given:
            self.to_create[_SSE] = given["server_side_encryption"]
            if "sse_kms_key_id" in given:
                self.to_create[f"{_SSE}-aws-kms-key-id"] = given["sse_kms_key_id"]
            if "sse_bucket_key_enabled" in given:
                self.to_create[f"{_SSE}-bucket-key-enabled"] = str(given["sse_bucket_key_enabled"] in _ON).lower()


def content_md5(data: bytes) -> str:
    return b64encode(md5(data, usedforsecurity=False).digest()).decode()


def _checked(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the options under our names, refusing any that would have no effect."""
    given = {
        _SPELLINGS.get(name.lower().removeprefix("aws_").replace("_", ""), name): options[name] for name in options
    }
    refuse_unknown("s3", given, (*_NAMES, "timeout", "upload_timeout"))
    for name in given.keys() & _NAMES:
        if not isinstance(given[name], str | bool) or given[name] == "":
            raise SettingsError(f"storage_options {name!r} must be text, true or false.")
        text = given[name] = str(given[name]).strip()
        if choices := _CHOICES.get(name):
            given[name] = next((choice for choice in choices if choice.lower() == text.lower()), None)
            if not given[name]:
                raise SettingsError(f"storage_options {name!r} is {text!r}. Give one of {', '.join(choices)}.")
    for key, kinds in _KEY_OF_ENCRYPTION.items():
        if key in given and given.setdefault("server_side_encryption", kinds[0]) not in kinds:
            raise SettingsError(f"storage_options has {key}, so server_side_encryption must be {kinds[0]!r}.")
    if "sse_bucket_key_enabled" in given and "server_side_encryption" not in given:
        raise SettingsError("storage_options has sse_bucket_key_enabled, so server_side_encryption must be 'aws:kms'.")
    return given


def _own_key_headers(text: str) -> dict[str, str]:
    with suppress(ValueError):
        if len(key := b64decode(text, validate=True)) == 32:
            fields = {"algorithm": "AES256", "key": text, "key-md5": content_md5(key)}
            return {f"{_SSE}-customer-{name}": value for name, value in fields.items()}
    raise SettingsError("For sse-c, storage_options 'sse_customer_key_base64' must be 32 bytes in base64.")
