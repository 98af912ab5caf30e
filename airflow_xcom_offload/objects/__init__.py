"""Checksummed objects: the one writer and the one verifying reader that every codec goes through."""

from airflow_xcom_offload.objects.checksums import StoredObject
from airflow_xcom_offload.objects.reading import ObjectReader
from airflow_xcom_offload.objects.writing import ObjectWriter

__all__ = ["ObjectReader", "ObjectWriter", "StoredObject"]
