"""``SweepOperator``'s guards. ``tests/cleanup/test_real_runs.py`` runs it as a task."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from airflow_xcom_offload import DatabaseError, SettingsError
from airflow_xcom_offload.compat import AIRFLOW_2
from airflow_xcom_offload.operators import SweepOperator


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"older_than": "2h"}, "force=True"),
        ({"older_than": "2h", "force": "False"}, "force=True"),
        ({"older_than": timedelta(days=-1), "force": True}, "negative"),
        ({"older_than": 7}, "a number and a unit"),
        ({"delete": "maybe"}, "True or False"),
    ],
)
def test_doubtful_arguments_fail_before_anything_is_done(arguments, message):
    with pytest.raises(SettingsError, match=message):
        SweepOperator(task_id="sweep", **arguments).execute({})


@pytest.mark.skipif(AIRFLOW_2, reason="Airflow 2 has no task SDK")
@pytest.mark.parametrize(("answer", "message"), [(0, "own run"), (None, "Cannot ask Airflow")])
def test_lookups_that_cannot_be_relied_on_stop_it(answer, message):
    task = SimpleNamespace(dag_id="maintenance", run_id="today", get_dr_count=lambda **_: answer)
    with pytest.raises(DatabaseError, match=message):
        SweepOperator(task_id="sweep", delete=True).execute({"ti": task})
