"""Two requests that obstore cannot make. They follow a failure, so botocore's slow import does not matter."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from airflow_xcom_offload.stores.s3_access import Access, Keys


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


def _client(access: Access, keys: Keys | None) -> Any:
    config = Config(
        signature_version="s3v4" if keys else botocore.UNSIGNED,
        s3={"addressing_style": access.addressing},
        proxies=dict.fromkeys(("http", "https"), access.proxy) if access.proxy else None,
        proxies_config={"proxy_ca_bundle": access.proxy_ca} if access.proxy_ca else None,
        retries={"total_max_attempts": 2},
        connect_timeout=5,
        read_timeout=5,
    )
    session = botocore.session.Session()
    if keys:
        session.set_credentials(*keys)
    return session.create_client("s3", access.region, endpoint_url=access.endpoint, verify=access.verify, config=config)
