"""A stream of pandas, polars or Arrow chunks as one table, even where their types drift."""

from airflow_xcom_offload.codecs.tables.chunks.sources import chunks_in, frame_state
from airflow_xcom_offload.codecs.tables.chunks.stream import ChunkStream

__all__ = ["ChunkStream", "chunks_in", "frame_state"]
