"""The ``matrix`` marker, and database servers as session fixtures."""

from importlib.metadata import distributions

import pytest

from tests.support import databases


def pytest_configure(config):
    config.addinivalue_line(
        "markers", 'matrix(*versions): a service test for these Airflow versions, such as "2.11", or else for all'
    )


def pytest_collection_modifyitems(config, items):
    [airflow, *_] = *distributions(name="apache-airflow-core"), *distributions(name="apache-airflow")
    running = ".".join(airflow.version.split(".")[:2])
    others = {
        item for item in items if (mark := item.get_closest_marker("matrix")) and mark.args and running not in mark.args
    }
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


@pytest.fixture(scope="session")
def postgres():
    with databases.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with databases.mariadb_server() as server:
        yield server
