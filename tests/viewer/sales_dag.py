"""The DAG whose values the browser test looks at."""

import numpy as np
import pandas as pd
from airflow.sdk import DAG, task


def orders(count):
    random = np.random.default_rng(7)
    return pd.DataFrame(
        {
            "order_id": np.arange(count) + 100_001,
            "placed_at": pd.date_range("2025-03-01", periods=count, freq="7s", tz="UTC"),
            "city": pd.Categorical(random.choice(["Lisbon", "Nairobi", "Osaka", "São Paulo", "Toronto"], count)),
            "product": random.choice(["Desk lamp", "Kettle", "Notebook", "Backpack"], count),
            "quantity": random.integers(1, 9, count),
            "total": random.gamma(2, 40, count).round(2),
            "coupon": np.where(random.random(count) < 0.3, "SPRING", None),
        }
    )


with DAG("sales") as dag:

    @task(show_return_value_in_logs=False)
    def extract():
        return orders(200_000)

    @task(show_return_value_in_logs=False)
    def train(fold):
        report = {"fold": fold, "auc": 0.91, "loss": float("nan"), "settings": {"depth": 6, "trees": 400}}
        return {**report, "errors": orders(30), "weights": np.eye(3, dtype="f4") / 3, "model": b"\x89MDL" * 99}

    extract()
    train.expand(fold=["north", "south"])
