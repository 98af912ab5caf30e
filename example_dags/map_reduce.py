"""Split a table into frames, process each in a mapped task, and combine the results."""

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task


@dag(schedule=None, doc_md=__doc__, tags=["xcom-offload"])
def map_reduce():
    @task
    def split_by_sensor():
        import numpy as np
        import pandas as pd

        minutes = pd.date_range("2025-01-01", periods=30 * 24 * 60, freq="min")
        random = np.random.default_rng(0)
        return [pd.DataFrame({sensor: random.normal(20, 5, len(minutes))}, index=minutes) for sensor in "abc"]

    @task
    def smooth(readings):
        return readings.rolling("1h").mean()

    @task
    def combine(frames):
        import pandas as pd

        table = pd.concat(list(frames), axis="columns")
        return {"rows": len(table), "sensors": list(table.columns)}

    combine(smooth.expand(readings=split_by_sensor()))


map_reduce()
