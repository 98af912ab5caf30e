import importlib
import sys

import pytest

from airflow_xcom_offload import MissingDependencyError, UnsupportedValueError
from airflow_xcom_offload.codecs import registry
from airflow_xcom_offload.compat import AIRFLOW_VERSION
from tests.support.hooks import pull, push, round_trip

PLUGIN = """
class Money:
    def __init__(self, cents):
        self.cents = cents

class MoneyCodec:
    types = (Money,)

    def encode(self, value):
        return {1: abs(value.cents)}

    def decode(self, state):
        return Money(state[1])
"""


def rescan():
    scanner = "airflow._shared.module_loading" if AIRFLOW_VERSION >= (3, 2) else "airflow.utils.entry_points"
    importlib.invalidate_caches()
    for cached in (importlib.import_module(scanner)._get_grouped_entry_points, registry._installed):
        cached.cache_clear()
    registry.codec_for.cache_clear()
    registry.codec_named.cache_clear()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Install a distribution that publishes a codec."""
    info = tmp_path / "acme_money-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-money\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[airflow_xcom_offload.codecs]\nmoney = acme_money:MoneyCodec\n")
    (tmp_path / "acme_money.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    rescan()
    yield importlib.import_module("acme_money")
    monkeypatch.undo()
    del sys.modules["acme_money"]
    rescan()


def test_users_codec_is_found_by_entry_point(plugin, folder):
    assert round_trip({"price": plugin.Money(5)})["price"].cents == 5
    assert round_trip([plugin.Money(7)] * 10_000)[-1].cents == 7


def test_failing_codec_names_the_place(plugin, folder):
    with pytest.raises(UnsupportedValueError, match=r"value\[0\]: the codec 'acme-money:money' failed"):
        push([plugin.Money("five")])


def test_missing_codec_says_what_to_install(plugin, folder, tmp_path):
    row = push(plugin.Money(5))
    (tmp_path / "acme_money-1.0.dist-info" / "entry_points.txt").unlink()
    rescan()
    with pytest.raises(MissingDependencyError, match="Install or upgrade acme-money"):
        pull(row)


def test_missing_library_says_what_to_install(folder, monkeypatch):
    import polars

    row = push(polars.DataFrame({"a": [1]}))
    monkeypatch.setitem(sys.modules, "polars", None)
    monkeypatch.delitem(sys.modules, "airflow_xcom_offload.codecs.tables.polars")
    registry.codec_named.cache_clear()
    with pytest.raises(MissingDependencyError, match="Install polars"):
        pull(row)
