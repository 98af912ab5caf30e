"""Pushes and pulls from many processes, threads and an event loop, and what a failed push leaves behind."""

import asyncio
import multiprocessing
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_xcom_offload.errors import StorageError
from tests.stores.conftest import MIB, fresh, in_forked_child, noise, service, store_at
from tests.support.hooks import files_in, is_offloaded, pull, push


@pytest.fixture(params=["local", "moto", service("ceph"), service("gcs"), service("azurite")])
def path(request, tmp_path, configure):
    path = tmp_path if request.param == "local" else fresh(request.getfixturevalue(request.param))
    configure(path=path)
    return path


def push_noise(seed):
    return push(noise(100_000, seed))


def test_values_round_trip_from_threads_and_an_event_loop(path):
    async def on_the_loop(value):
        return pull(push(value))

    large = noise(MIB) * 2 + noise(9 * MIB, 1)
    assert asyncio.run(on_the_loop(large)) == large
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(push_noise, range(8)))
        assert list(pool.map(pull, rows)) == [noise(100_000, seed) for seed in range(8)]
    assert all(map(is_offloaded, rows))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_32_processes_pushing_one_xcom_never_mix_data(folder):
    push_noise(0)  # So that the children have nothing left to import.
    with multiprocessing.get_context("fork").Pool(32) as pool:
        rows = pool.map(push_noise, range(32), chunksize=1)
    assert [pull(row) for row in rows] == [noise(100_000, seed) for seed in range(32)]


def test_push_that_runs_out_of_room_leaves_no_file(folder):
    def push_too_much():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, 2 * MIB))
        return push(noise(12 * MIB))

    assert in_forked_child(push_too_much).startswith("StorageError: XCom 'return_value'")
    assert files_in(folder) == []


def test_push_that_fails_half_way_leaves_no_object(moto, proxied, configure):
    proxy, behind = proxied(moto)
    configure(path=(path := fresh(behind)))
    proxy.inject("status", on="partNumber=2", status=403, code="AccessDenied")
    with pytest.raises(StorageError, match=r"XCom 'return_value'.*access was denied"):
        push(noise(12 * MIB))
    assert list(store_at(path).list()) == []
