"""Creates the buckets for XComs and for the S3 example, unless they exist."""

import json
import os

import boto3

connection = json.loads(os.environ["AIRFLOW_CONN_S3"])
s3 = boto3.client(
    "s3", aws_access_key_id=connection["login"], aws_secret_access_key=connection["password"], **connection["extra"]
)
for name in {"xcom", "examples"} - {bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])}:
    s3.create_bucket(Bucket=name)
