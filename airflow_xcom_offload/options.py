"""The options of ``[xcom_offload]``, declared once for the settings, the provider info and ``doctor``."""

from __future__ import annotations

from typing import NamedTuple

SECTION = "xcom_offload"


class Option(NamedTuple):
    description: str
    example: str
    default: str = ""
    type: str = "string"
    sensitive: bool = False


OPTIONS = {
    "path": Option(
        "Where large values go: s3://conn_id@bucket/prefix, gs://, abfs://, a folder, or any fsspec URL. When empty, "
        "$AIRFLOW_HOME/xcom is used if every executor is local and that folder outlives a container; otherwise "
        "values stay in the database.",
        "s3://aws_default@lake/xcom",
    ),
    "threshold": Option("Values larger than this are offloaded. 0 offloads everything.", "1MiB", "60KiB"),
    "previous_paths": Option(
        "Earlier locations, separated by commas. They are read and cleaned, never written.", "s3://old-lake/xcom"
    ),
    "dag_paths": Option(
        "A JSON object from DAG id pattern to location. The first match wins; other DAGs use path.",
        '{"finance_*": "s3://finance@ledger/xcom"}',
    ),
    "keep_inline": Option(
        "Patterns of dag.task.key, separated by commas, whose values are always stored as stock Airflow stores them.",
        "reports.publish.*",
    ),
    "storage_options": Option(
        "A JSON object of options for the store, such as server-side encryption.",
        '{"ServerSideEncryption": "aws:kms"}',
        sensitive=True,
    ),
    "keep_key_types": Option(
        "Keep dict keys that are not text, instead of converting them as Airflow does.", "True", "False", "boolean"
    ),
}
