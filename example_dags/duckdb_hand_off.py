"""Stream a query's result into the store, then let DuckDB read the Parquet file where it lies.

Needs ``pip install duckdb``. With a cloud store, DuckDB needs its own credentials (``CREATE SECRET``).
"""

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task

SALES = """
    WITH RECURSIVE numbers(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM numbers WHERE id < 200000)
    SELECT id, 'shop-' || (id % 4) AS shop, id % 100 AS cents FROM numbers
"""


@dag(schedule=None, doc_md=__doc__, tags=["xcom-offload"])
def duckdb_hand_off():
    @task
    def extract():
        import sqlite3
        from contextlib import closing

        import pandas as pd

        from airflow_xcom_offload import offload

        # Only one chunk is in memory at a time.
        with closing(sqlite3.connect(":memory:")) as database:
            return offload(pd.read_sql(SALES, database, chunksize=50_000))

    @task
    def cents_by_shop(uri):
        import duckdb

        return dict(duckdb.execute("SELECT shop, sum(cents) FROM read_parquet(?) GROUP BY shop", [uri]).fetchall())

    extract() >> cents_by_shop("{{ macros.xcom_offload.table_uri(ti.xcom_pull(task_ids='extract')) }}")


duckdb_hand_off()
