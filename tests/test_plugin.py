import subprocess
import sys

from airflow_xcom_offload.compat.plugins import HAS_TABS

LOAD_PLUGINS = """
import sys
from airflow import plugins_manager
before = set(sys.modules)
import airflow_xcom_offload.plugin
added = {name for name in set(sys.modules) - before if not name.startswith("airflow.")}
heavy = ("fastapi", "starlette", "numpy", "pandas", "pyarrow", "airflow_xcom_offload.viewer.")
assert not [name for name in added if name.startswith(heavy)], added
[plugin] = [plugin for plugin in plugins_manager.get_plugin_info() if plugin["name"] == "xcom_offload"]
print(len(plugin.get("external_views", ())), len(plugin.get("fastapi_apps", ())))
"""


def test_airflow_finds_the_plugin_and_loads_nothing_heavy_for_it():
    done = subprocess.run([sys.executable, "-c", LOAD_PLUGINS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == ("1 1" if HAS_TABS else "0 0")
