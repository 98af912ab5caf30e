"""The requests that obstore cannot make. They follow a failure, so botocore's slow import does not matter."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from airflow_xcom_offload.stores.patience import RETRIES
from airflow_xcom_offload.stores.s3_access import Access, Keys
from airflow_xcom_offload.stores.s3_errors import Failure
from airflow_xcom_offload.stores.s3_options import boto3_arguments

_COPIED_PART_SIZE = 512 << 20
_COPIES_IN_FLIGHT = 8


def region_of(bucket: str, access: Access) -> str | None:
    """Ask S3 where a bucket is. The answer needs no permission."""
    try:
        response = _client(access, None).head_bucket(Bucket=bucket)
    except ClientError as error:
        response = error.response
    except BotoCoreError:
        return None
    region: str | None = response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return region


def abort_upload(bucket: str, name: str, upload_id: str, access: Access) -> None:
    with suppress(BotoCoreError, ClientError):
        client = _client(access, access.keys() if access.keys else None)
        client.abort_multipart_upload(Bucket=bucket, Key=name, UploadId=upload_id)


def copy_in_parts(
    bucket: str, source: str, target: str, size: int, access: Access, config: Mapping[str, Any], timeout: float
) -> Failure | None:
    """Have the server copy an object of any size. If that fails, nothing is left."""
    client = _client(access, access.keys() if access.keys else None, timeout=timeout, tries=RETRIES + 1)
    arguments = {"Bucket": bucket, "Key": target, **boto3_arguments(config)}

    def call(operation: str, **more: Any) -> Any:
        taken = client.meta.service_model.operation_model(operation).input_shape.members
        given = {name: value for name, value in arguments.items() if name in taken}
        return getattr(client, botocore.xform_name(operation))(**given, **more)

    def copy_part(start: int) -> dict[str, Any]:
        number, last = start // _COPIED_PART_SIZE + 1, min(start + _COPIED_PART_SIZE, size) - 1
        original = {"CopySource": {"Bucket": bucket, "Key": source}, "CopySourceRange": f"bytes={start}-{last}"}
        part = call("UploadPartCopy", PartNumber=number, **original)["CopyPartResult"]
        return {"PartNumber": number, **{name: part[name] for name in part.keys() - {"LastModified"}}}

    try:
        arguments["UploadId"] = call("CreateMultipartUpload")["UploadId"]
        try:
            with ThreadPoolExecutor(_COPIES_IN_FLIGHT) as pool:
                parts = list(pool.map(copy_part, range(0, size, _COPIED_PART_SIZE)))
            call("CompleteMultipartUpload", MultipartUpload={"Parts": parts})
        except BaseException:
            abort_upload(bucket, target, arguments["UploadId"], access)
            raise
    except ClientError as error:
        answer = error.response["Error"]
        return Failure(error.response["ResponseMetadata"]["HTTPStatusCode"], answer["Code"], answer["Message"] or "")
    except BotoCoreError as error:
        return Failure(0, "", type(error).__name__)
    return None


def _client(access: Access, keys: Keys | None, *, timeout: float = 5, tries: int = 2) -> Any:
    config = Config(
        signature_version="s3v4" if keys else botocore.UNSIGNED,
        s3={"addressing_style": access.addressing},
        proxies=dict.fromkeys(("http", "https"), access.proxy) if access.proxy else None,
        proxies_config={"proxy_ca_bundle": access.proxy_ca} if access.proxy_ca else None,
        retries={"total_max_attempts": tries},
        connect_timeout=5,
        read_timeout=timeout,
    )
    session = botocore.session.Session()
    if keys:
        session.set_credentials(*keys)
    return session.create_client("s3", access.region, endpoint_url=access.endpoint, verify=access.verify, config=config)
