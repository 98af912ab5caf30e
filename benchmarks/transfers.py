"""Push plus pull beside the alternatives: the headline values, other shapes, and the other clouds."""

import statistics
from contextlib import contextmanager

from benchmarks import chart, workloads
from benchmarks.contenders import BY_HAND, COMMON_IO, COMMON_IO_LZ4, OURS, Target, compare, saved
from benchmarks.report import megabytes, seconds, table, times
from tests.support.proxy import Proxy
from tests.support.storage_servers import azurite_server, ceph_server, gcs_server

LOCAL, LOOPBACK, NETWORK = "local", "S3", "S3, slow link"


@contextmanager
def _target(name):
    if name == LOCAL:
        yield Target(name)
        return
    with ceph_server() as server, Proxy(server.endpoint, latency=0.02, bandwidth=100e6) as proxy:
        yield Target(name, server.through(proxy.endpoint), proxy) if name == NETWORK else Target(name, server)


def headline(options):
    results = {}

    def rows():
        for store in options.stores or (LOCAL, LOOPBACK, NETWORK):
            with _target(store) as target:
                for name in options.only or workloads.HEADLINE:
                    others = [COMMON_IO, COMMON_IO_LZ4, *([BY_HAND] if name.endswith("frame") else [])]
                    contenders = [OURS, COMMON_IO] if options.quick else [OURS, *others]
                    found = compare(contenders, target, saved(options.workloads, name), options.repeats)
                    results[store, name] = found
                    cells = [f"{seconds(found[c])} ({times(found[OURS], found[c])})" for c in contenders[1:]]
                    yield [store, f"`{name}`", seconds(found[OURS]), *cells, *[""] * (3 - len(cells))]

    table("Seconds for push plus pull", ["Store", "Value", OURS, COMMON_IO, COMMON_IO_LZ4, BY_HAND], rows())
    speedups = {cell: found[COMMON_IO].seconds / found[OURS].seconds for cell, found in results.items()}
    if goal := [speedup for (store, _), speedup in speedups.items() if store != NETWORK]:
        print(f"\nGeometric mean over common.io, {len(goal)} cells: {statistics.geometric_mean(goal):.1f}×")
    if options.chart:
        chart.draw(speedups, options.chart)
    header = ["Store", "Value", "Stored MB", "Requests", "Push adds MB", "Pull adds MB"]
    table("Bytes, requests and memory: offload / common.io", header, _resources(results))


def _resources(results):
    for (store, name), found in results.items():
        pair = [found[contender] for contender in (OURS, COMMON_IO) if contender in found]
        requests = " / ".join(f"{result.requests:.0f}" for result in pair if result.requests is not None)
        sizes = [" / ".join(megabytes(getattr(r, f)) for r in pair) for f in ("stored", "push_memory", "pull_memory")]
        yield [store, f"`{name}`", sizes[0], requests, *sizes[1:]]


def shapes(options):
    def rows():
        target = Target(LOCAL)
        for name in options.only or workloads.SHAPES:
            file, tenth = saved(workloads.__name__, name), saved(workloads.__name__, name, 0.1)
            found = compare([OURS, COMMON_IO], target, file, options.repeats)
            ours, small = found[OURS], compare([OURS], target, tenth, options.repeats)[OURS]
            memory = [megabytes(max(result.push_memory, result.pull_memory)) for result in (ours, small)]
            other = f"{seconds(found[COMMON_IO])} {times(ours, found[COMMON_IO])}"
            yield [f"`{name}`", seconds(ours), other, seconds(small), " / ".join(memory)]

    header = ["Value", OURS, COMMON_IO, "offload, a tenth of the size", "Adds MB, whole / tenth"]
    table("Other shapes on local disk, seconds", header, rows())


def clouds(options):
    def rows():
        for store, start in (("GCS emulator", gcs_server), ("Azurite", azurite_server)):
            with start() as server:
                for name in options.only or ("orders_frame", "api_page"):
                    file = saved(options.workloads, name)
                    found = compare([OURS, COMMON_IO], Target(store, server), file, options.repeats)
                    other = f"{seconds(found[COMMON_IO])} ({times(found[OURS], found[COMMON_IO])})"
                    yield [store, f"`{name}`", seconds(found[OURS]), other]

    table("GCS and Azure, seconds", ["Store", "Value", OURS, COMMON_IO], rows())
