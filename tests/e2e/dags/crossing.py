"""Handles cross into and out of tasks in other Pythons, and a shell command gets a file's local path."""

import os
import sys
import tempfile
from pathlib import Path

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import dag, task
except ImportError:
    from airflow.decorators import dag, task
    from airflow.operators.bash import BashOperator

from airflow_xcom_offload.compat import AIRFLOW_2


@dag(schedule=None)
def crossing():
    @task
    def produce():
        import pyarrow as pa

        from airflow_xcom_offload import offload

        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "note.txt")).write_text("hello")
            return {"table": offload(pa.table({"id": [1, 2]})), "file": offload(file), "folder": offload(Path(folder))}

    def elsewhere(given):
        from airflow_xcom_offload import offload

        assert given["file"].download().read_text() == (given["folder"] / "note.txt").download().read_text() == "hello"
        return given | {"made_there": offload(given["table"].to_arrow())}

    @task
    def check(given):
        assert given["table"].to_arrow() == given["made_there"].to_arrow()
        assert given["file"].download().read_text() == (given["folder"] / "note.txt").download().read_text() == "hello"
        return given["made_there"].uri

    handles = produce()
    returned = task.external_python(python=sys.executable)(elsewhere)(handles)
    if not AIRFLOW_2:  # Airflow 2 needs the package virtualenv for this.
        # The new environment borrows this one's packages, so that nothing is installed.
        options = {"system_site_packages": False, "env_vars": {"PYTHONPATH": os.pathsep.join(sys.path)}}
        returned = task.virtualenv(task_id="in_virtualenv", **options)(elsewhere)(returned)
    check(returned)
    handles >> BashOperator(
        task_id="shell",
        bash_command='grep -q hello "$FILE" && echo "$FILE"',
        env={"FILE": "{{ macros.xcom_offload.local_path(ti.xcom_pull(task_ids='produce').file) }}"},
        append_env=True,
    )


crossing()
