"""The examples and mapped tasks under ``airflow dags test``, on every version."""

import re
from dataclasses import replace

import pytest

from airflow_xcom_offload.compat import AIRFLOW_VERSION
from airflow_xcom_offload.sizes import parse_size
from tests.e2e.dags import dag_files
from tests.e2e.examples import RESULTS, assert_example_result
from tests.support.airflow_home import EXAMPLES, AirflowHome, assert_succeeded
from tests.support.hooks import is_offloaded

pytestmark = [pytest.mark.service, pytest.mark.matrix]

HAS_LOOPS = AIRFLOW_VERSION >= (3, 4)
MIB = 1 << 20


@pytest.fixture(scope="module")
def home(tmp_path_factory, moto):
    moto.boto3_client().create_bucket(Bucket="examples")
    home = AirflowHome(tmp_path_factory.mktemp("airflow"), env=replace(moto, conn_id="s3").env)
    home.add_dags(*EXAMPLES, *dag_files("mapping", *["loop"] * HAS_LOOPS))
    return home


@pytest.fixture(scope="module")
def runs(home):
    return home.test_dags(*RESULTS, "mapping", *["looping"] * HAS_LOOPS)


@pytest.mark.parametrize("dag_id", RESULTS)
def test_example_gives_its_result(home, runs, dag_id):
    assert_succeeded(runs[dag_id])
    assert_example_result(home, dag_id)


@pytest.mark.matrix("3.4")
def test_each_pass_of_a_loop_has_its_own_object(home, runs):
    assert_succeeded(runs["looping"])
    rows = [row for (task_id, *_), row in home.rows("looping").items() if task_id == "passes.grow"]
    assert len({row["__data__"]["uri"] for row in rows if is_offloaded(row)}) == 3


@pytest.mark.parametrize(
    "task_id", ["expand", "map", "zip", "concat", "expand_kwargs", "group.member", "partial", "own_pull"]
)
def test_mapped_task_reads_only_its_item(home, runs, task_id):
    assert_succeeded(runs["mapping"])
    rows = home.rows("mapping")
    assert [rows[task_id, "return_value", index] for index in range(3)] == [0, 1, 2]

    output, case = runs["mapping"].output, task_id.partition(".")[0]
    uri = re.escape(rows[f"for_{case}", "return_value", -1]["__data__"]["uri"])
    reads = re.findall(rf"Loaded item (\d) of .* from {uri} in .*, reading ([\d.]+ \w?B)", output)
    assert {index for index, _ in reads} == {"0", "1", "2"}
    assert all(2.9 * MIB < parse_size(size) <= 4 * MIB for _, size in reads), reads
    was_loaded_whole = re.search(rf"Loaded (?!item).* from {uri}", output) is not None
    assert was_loaded_whole == (case in ("partial", "own_pull"))
