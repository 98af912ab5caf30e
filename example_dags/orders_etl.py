"""Pass DataFrames between tasks like any other value. ``make demo`` runs this DAG."""

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task


@dag(schedule=None, doc_md=__doc__, tags=["xcom-offload"])
def orders_etl():
    @task
    def extract(rows=500_000):
        import numpy as np
        import pandas as pd

        random = np.random.default_rng(0)
        return pd.DataFrame(
            {
                "placed": pd.date_range("2025-01-01", periods=rows, freq="min", tz="UTC"),
                "country": pd.Categorical(random.choice(["BR", "DE", "IN", "US"], rows)),
                "quantity": random.integers(1, 10, rows),
                "price": random.uniform(1, 200, rows).round(2),
                "cancelled": np.arange(rows) % 10 == 0,
            }
        )

    @task
    def clean(orders):
        kept = orders[~orders["cancelled"]].drop(columns="cancelled")
        return kept.assign(revenue=kept["quantity"] * kept["price"])

    @task
    def summarise(orders):
        return orders.groupby("country", observed=True)["revenue"].agg(["size", "sum"])

    @task
    def report(by_country):
        return {"orders": int(by_country["size"].sum()), "countries": list(by_country.index)}

    report(summarise(clean(extract())))


orders_etl()
