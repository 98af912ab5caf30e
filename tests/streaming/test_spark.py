import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from airflow_xcom_offload import offload
from airflow_xcom_offload.macros import table_uri
from tests.support.hooks import round_trip

pytestmark = pytest.mark.service


@pytest.fixture
def spark(monkeypatch, tmp_path):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    options = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.warehouse.dir": str(tmp_path)}
    session = SparkSession.builder.master("local[1]").config(map=options).getOrCreate()
    yield session
    session.stop()


def chunk(ids):
    return pd.DataFrame(
        {
            "id": ids,
            "placed": pd.to_datetime(ids, unit="s", utc=True).as_unit("ns"),
            "price": np.where(ids % 10, ids / 4, np.nan),
            "status": pd.Categorical.from_codes(ids % 2, ["new", "paid"]),
            "reference": [f"order-{number}" for number in ids],
            "day": dt.date(2025, 3, 1),
            "fee": Decimal("1.50"),
        }
    )


def test_spark_reads_a_streamed_table(spark):
    rows = 400_000
    table = round_trip(offload(map(chunk, np.array_split(np.arange(rows), 4))))
    orders = spark.read.parquet(table_uri(table)).where("status = 'paid' or id % 10 = 0")
    totals = ["count(*)", "count(price)", "max(unix_seconds(placed))", "max(reference)", "max(day)", "sum(fee)"]
    expected = 240_000, 200_000, rows - 1, "order-99999", dt.date(2025, 3, 1), Decimal(360_000)
    assert tuple(orders.selectExpr(*totals).first()) == expected
