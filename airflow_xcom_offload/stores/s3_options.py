"""``storage_options`` for S3."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from airflow_xcom_offload.errors import SettingsError
from airflow_xcom_offload.stores.options import refuse_unknown

_NAMES = (
    "server_side_encryption",
    "sse_kms_key_id",
    "sse_bucket_key_enabled",
    "sse_customer_key_base64",
    "checksum_algorithm",
    "request_payer",
    "unsigned_payload",
)
#: Without case and underscores, boto3's names are the same as obstore's, but for the last one here.
_SPELLINGS = {name.replace("_", ""): name for name in _NAMES} | {"bucketkeyenabled": "sse_bucket_key_enabled"}
_KEY_OF_ENCRYPTION = {"sse_kms_key_id": ("aws:kms", "aws:kms:dsse"), "sse_customer_key_base64": ("sse-c",)}


def obstore_config(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options under obstore's names, refusing any that would have no effect."""
    config = {
        _SPELLINGS.get(name.lower().removeprefix("aws_").replace("_", ""), name): options[name] for name in options
    }
    refuse_unknown("s3", config, (*_NAMES, "timeout", "upload_timeout"))
    for name, value in config.items():
        if not isinstance(value, str | bool) or value == "":
            raise SettingsError(f"storage_options {name!r} must be text, true or false.")
    for key, kinds in _KEY_OF_ENCRYPTION.items():
        if key in config and config.setdefault("server_side_encryption", kinds[0]) not in kinds:
            raise SettingsError(f"storage_options has {key}, so server_side_encryption must be {kinds[0]!r}.")
    if "sse_bucket_key_enabled" in config and "server_side_encryption" not in config:
        raise SettingsError("storage_options has sse_bucket_key_enabled, so server_side_encryption must be 'aws:kms'.")
    return config


def boto3_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return what ``obstore_config`` did, as the arguments of boto3's operations."""
    arguments = {
        "SSEKMSKeyId": config.get("sse_kms_key_id"),
        "ChecksumAlgorithm": config.get("checksum_algorithm", "").upper(),
        "RequestPayer": "requester" if _is_on(config.get("request_payer")) else None,
    }
    if key := config.get("sse_customer_key_base64"):
        own_key = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": base64.b64decode(key)}
        arguments |= own_key | {f"CopySource{name}": value for name, value in own_key.items()}
    else:
        arguments["ServerSideEncryption"] = config.get("server_side_encryption")
    if "sse_bucket_key_enabled" in config:
        arguments["BucketKeyEnabled"] = _is_on(config["sse_bucket_key_enabled"])
    return {name: value for name, value in arguments.items() if value not in (None, "")}


def _is_on(value: object) -> bool:
    """As obstore reads it."""
    return str(value).lower() in ("true", "1", "on", "yes", "y", "requester")
