"""A ``StoredTable`` under ``multiple_outputs``, and passed on."""

try:
    from airflow.sdk import dag, task
except ImportError:
    from airflow.decorators import dag, task


@dag(schedule=None)
def handles():
    @task(multiple_outputs=True)
    def split():
        import pyarrow as pa

        from airflow_xcom_offload import offload

        return {"orders": offload(pa.table({"id": [1, 2, 3]}))}

    @task
    def forward(table):
        return table

    @task
    def count(whole, passed_on):
        return [whole["orders"].to_arrow().num_rows, passed_on.to_arrow().num_rows]

    tables = split()
    count(tables, forward(tables["orders"]))


handles()
