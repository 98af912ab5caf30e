"""Random histories, against a model in memory: a sweep never loses a value, and frees what nothing can reach."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_xcom_offload import StoredTable, fetch
from airflow_xcom_offload.stores.local.store import LocalStore
from tests.support.site import LARGE, encryption_key, on

RUNS, TASKS, KEYS = ["run_1", "run_2"], ["a", "b", "secret"], ["return_value", "other"]


@dataclass
class Row:
    #: What a pull must give, with each table as its number.
    value: object
    #: The files that it needs.
    files: set


@dataclass
class Run:
    rows: dict = field(default_factory=dict)
    #: What offload() wrote in each task's latest try.
    offloaded: dict = field(default_factory=dict)


def numbers_in(value):
    if isinstance(value, StoredTable):
        return value.to_arrow()["n"][0].as_py()
    if isinstance(value, list):
        return list(map(numbers_in, value))
    if isinstance(value, pa.Table):
        return numbers_in({"uri": value["uri"][0].as_py()})
    if isinstance(value, dict):
        return pq.read_table(value["uri"].removeprefix("file://"))["n"][0].as_py()
    return value


@contextmanager
def files_read():
    """What a pull really opens is what its row needs, whatever the row and its index say."""
    files, read = set(), LocalStore.read

    def noting(store, key, *extent):
        files.add(Path("/", store.location.prefix, key))
        return read(store, key, *extent)

    with mock.patch.object(LocalStore, "read", noting):
        yield files


class History:
    def __init__(self, site, seed):
        self.site, self.random, self.runs = site, random.Random(seed), {run_id: Run() for run_id in RUNS}
        self.count = 0

    def step(self):
        self.count += 1
        self.run_id = self.random.choice(list(self.runs))
        self.run = self.runs[self.run_id]
        self._turn_to(self.random.choice(TASKS))
        weights = {self.push: 2, self.stream: 4, self.share: 6, self.pass_uri: 2, self.clear: 4, self.sweep: 2}
        weights |= {self.killed_push: 1, self.delete_row: 1, self.delete_run: 0.3}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def push(self):
        self._store(f"{self.count}{LARGE}", f"{self.count}{LARGE}", set())

    def killed_push(self):
        self.site.write(**self.ids)

    def stream(self):
        self._store(*self._offloaded())

    def pass_uri(self):
        """Another task keeps only the URI: in a dict, or in a table that is small or large."""
        table, number, files = self._offloaded()
        if not table.is_encrypted:
            self._turn_to(self.random.choice(TASKS))
            in_cells = [pa.table({"uri": [table.uri] * rows, "n": range(rows)}) for rows in (1, 20_000)]
            self._store(self.random.choice([{"uri": table.uri, "mean": math.nan}, *in_cells]), number, files)

    def share(self):
        """Pull some rows, mostly those of the run's other tasks, and push their handles."""
        rows = [(run_id, *at) for run_id, run in self.runs.items() for at in run.rows]
        if self.random.random() < 0.8:
            rows = [row for row in rows if row[0] == self.run_id and row[1] != self.task_id]
        pulled = [fetch("sales", *row) for row in self.random.sample(rows, min(3, len(rows)))]
        items = [item for value in pulled for item in (value if isinstance(value, list) else [value])]
        handles = [item for item in items if isinstance(item, StoredTable)][:4]
        if handles:
            value = handles[0] if self.random.random() < 0.3 else handles
            self._store(value, numbers_in(value), set())

    def clear(self):
        self.site.try_again(**self.ids)
        self.run.offloaded.pop(self.task_id, None)
        for key in KEYS:
            self.run.rows.pop((self.task_id, key), None)

    def delete_row(self):
        self.site.delete_rows(self.task, key := self.random.choice(KEYS))
        self.run.rows.pop((self.task_id, key), None)

    def delete_run(self):
        # Its place goes to a run of another id, since the tries of one with the same id would count from 1 again.
        self.site.delete_run(self.run_id)
        del self.runs[self.run_id]
        self.runs[f"run_after_{self.count}"] = Run()

    def sweep(self):
        self.site.gc("--older-than", "0", "--force", "--only-writer")
        reachable = set()
        for run_id, run in self.runs.items():
            reachable = reachable.union(*run.offloaded.values(), *(row.files for row in run.rows.values()))
            for at, row in run.rows.items():
                assert numbers_in(fetch("sales", run_id, *at)) == row.value
        left = self.site.files()
        assert reachable <= left
        # The objects of one write go together.
        assert {file.name[:32] for file in left} <= {file.name[:32] for file in reachable}

    def _turn_to(self, task_id):
        self.task_id, self.ids = task_id, {"run_id": self.run_id, "task_id": task_id}
        self.task = self.site.task(**self.ids)

    def _offloaded(self):
        table, files = self.site.offload(pa.table({"n": [self.count]}), try_number=self.task["try_number"], **self.ids)
        self.run.offloaded.setdefault(self.task_id, set()).update(files)
        return table, self.count, files

    def _store(self, value, expected, files):
        self.site.delete_rows(self.task, key := self.random.choice(KEYS))
        pushed = self.site.push(value, key=key, **self.ids)
        with files_read() as needed:
            assert numbers_in(fetch("sales", self.run_id, self.task_id, key)) == expected
        self.run.rows[self.task_id, key] = Row(expected, files | pushed.files | needed)


@on("sqlite")
@pytest.mark.parametrize("seed", range(3))
def test_no_history_loses_a_value_or_keeps_an_orphan(site, configure, seed):
    configure(encryption_keys=encryption_key(1), encrypt="*.secret.*")
    history = History(site, seed)
    for _ in range(60):
        history.step()
    history.sweep()
    assert site.cli("verify", "--deep").code == 0
