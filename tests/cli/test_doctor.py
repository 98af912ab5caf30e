import pytest

from airflow_xcom_offload import OffloadXCom
from airflow_xcom_offload.cli import doctor
from tests.support import metadata
from tests.support.site import on

pytestmark = on("sqlite")


def failures(site):
    result = site.cli("doctor", "-o", "json")
    failed = [check["message"] for check in result.json["checks"] if check["status"] == "failed"]
    assert (result.code, result.json["ok"]) == (int(bool(failed)), not failed)
    return failed


def test_a_sound_installation_passes_and_nothing_is_left(site, configure, tmp_path):
    earlier = tmp_path / "earlier"
    earlier.mkdir()
    (earlier / "object").touch()
    site.age([earlier], 1)
    changed = earlier.stat().st_mtime
    configure(previous_paths=earlier, dag_paths=f'{{"finance_*": "{tmp_path}/finance"}}')
    assert failures(site) == []
    assert site.cli("doctor").text.count("deleted from") == 3
    assert [*site.folder.iterdir(), *(tmp_path / "finance").iterdir()] == []
    assert earlier.stat().st_mtime == changed


def test_another_backend_fails(site, monkeypatch):
    stock = OffloadXCom.__base__
    monkeypatch.setenv("AIRFLOW__CORE__XCOM_BACKEND", f"{stock.__module__}.{stock.__name__}")
    [failure] = failures(site)
    assert "Set it to airflow_xcom_offload.OffloadXCom" in failure


def test_every_invalid_setting_is_named(site, configure):
    configure(threshold="large", dag_paths="{finance}")
    assert [failure.split()[1] for failure in failures(site)] == ["threshold", "dag_paths"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("AIRFLOW__XCOM_OFFLOAD__TRESHOLD", "AIRFLOW__XCOM_OFFLOAD__THRESHOLD"),
        ("AIRFLOW__XCOM_OFFLOAD_PATH", "AIRFLOW__XCOM_OFFLOAD__PATH"),
        ("AIRFLOW_XCOM_OFFLOAD__PREVIOUS_PATH", "AIRFLOW__XCOM_OFFLOAD__PREVIOUS_PATHS"),
        ("AIRFLOW__XCOM_OFLOAD__PATH", "AIRFLOW__XCOM_OFFLOAD__PATH"),
        ("airflow__xcom_offload__path", "AIRFLOW__XCOM_OFFLOAD__PATH"),
        ("AIRFLOW__CORE_XCOM_BACKEND", "AIRFLOW__CORE__XCOM_BACKEND"),
    ],
)
def test_a_misspelt_variable_gets_a_hint_and_its_value_is_not_shown(site, monkeypatch, typed, meant):
    monkeypatch.setenv(typed, "secret")
    monkeypatch.setenv("AIRFLOW_CONN_XCOM_OFFLOAD", "aws://")
    monkeypatch.setenv("AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD", "0")
    assert failures(site) == [
        f"The environment variable {typed} is not a setting, so it is ignored. Did you mean {meant}?"
    ]


def test_a_misspelt_section_of_the_config_file_gets_a_hint(site):
    from airflow.configuration import conf

    conf.read_string("[xcom-offload]\nthreshold = 1MB")
    try:
        [failure] = failures(site)
    finally:
        conf.remove_section("xcom-offload")
    assert failure.endswith("Did you mean [xcom_offload] threshold?")


def test_a_location_that_cannot_be_used_fails(site, configure, tmp_path):
    (tmp_path / "file").touch()
    configure(path=tmp_path / "file/xcom", dag_paths='{"a": "s3://absent@bucket/xcom"}')
    folder, bucket = failures(site)
    assert "Cannot write" in folder
    assert "connection 'absent' was not found" in bucket


def test_remote_workers_need_a_shared_store(site, monkeypatch, configure):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    monkeypatch.setattr(doctor.os.path, "ismount", lambda path: False)
    [failure] = failures(site)
    assert "own disk, but CeleryExecutor may run tasks on other machines" in failure

    monkeypatch.setattr(doctor.os.path, "ismount", lambda path: path == site.folder.resolve())
    assert failures(site) == []
    assert "every worker mounts the same one" in site.cli("doctor").text

    configure(path="")
    [failure] = failures(site)
    assert "Large values stay in the database" in failure


def test_the_id_is_never_made_and_one_that_cannot_be_read_fails(site):
    variables = metadata.table("variable")
    assert site.write().installation in site.cli("doctor").text
    metadata.execute(variables.update().values(val="edited", is_encrypted=False))
    [failure] = failures(site)
    assert "fernet_key" in failure
    metadata.execute(variables.delete())
    assert (failures(site), metadata.execute(variables.select())) == ([], [])
