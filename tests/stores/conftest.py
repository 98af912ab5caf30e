import random
import uuid
from contextlib import ExitStack

import pytest

from airflow_xcom_offload.stores import open_store
from airflow_xcom_offload.stores.location import Location
from tests.support.proxy import Proxy

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def store_at(path, **options):
    return open_store(Location.parse(str(path)), options)


def fresh(server):
    """A location of its own on a server."""
    return f"{server.path}/{uuid.uuid4().hex}"


def service(name):
    return pytest.param(name, marks=pytest.mark.service)


@pytest.fixture
def proxied(monkeypatch):
    """Put a proxy before a server, and return the proxy and the server as it is reached through it."""
    with ExitStack() as stack:

        def start(server, **shaping):
            proxy = stack.enter_context(Proxy(server.endpoint, **shaping))
            behind = server.through(proxy.endpoint)
            for variable, value in behind.env.items():
                monkeypatch.setenv(variable, value)
            return proxy, behind

        yield start
