"""Isolates the tests from the machine, before Airflow or any cloud client is imported."""

import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]

HOME = tempfile.mkdtemp(prefix="xcom-offload-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
CLOSED_PORT = "http://127.0.0.1:9"
os.environ.update(
    AIRFLOW_HOME=HOME,
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AIRFLOW__CORE__XCOM_BACKEND="airflow_xcom_offload.OffloadXCom",
    AIRFLOW__CORE__ALLOWED_DESERIALIZATION_CLASSES="airflow.* tests.*.Allowed*",
    # Cloud SDKs probe metadata addresses and public endpoints unless told otherwise.
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=CLOSED_PORT,
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    STORAGE_EMULATOR_HOST=CLOSED_PORT,
)

pytest_plugins = ["tests.support.storage_servers", "tests.support.airflow_plugin", "tests.support.site_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def configure(monkeypatch):
    """Set ``[xcom_offload]`` options for one test."""

    def set_options(**options):
        for option, value in options.items():
            monkeypatch.setenv(f"AIRFLOW__XCOM_OFFLOAD__{option.upper()}", str(value))

    return set_options


@pytest.fixture
def folder(tmp_path, configure):
    """The local folder that the backend offloads to."""
    configure(path=tmp_path / "xcom")
    return tmp_path / "xcom"
