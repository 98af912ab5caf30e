"""``du``: the space that the stores hold, by DAG, run or task."""

from __future__ import annotations

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache

from airflow_xcom_offload.cleanup.inventory import Scope, StoredWrite, Tally, list_objects, other_installations
from airflow_xcom_offload.cli.definition import Exit
from airflow_xcom_offload.cli.output import Output
from airflow_xcom_offload.compat import database
from airflow_xcom_offload.config import settings
from airflow_xcom_offload.format import keys
from airflow_xcom_offload.format.keys import Write
from airflow_xcom_offload.pull import selection
from airflow_xcom_offload.text import format_size

_LEVELS = ("dag", "run", "task")


@database.as_server()
def run(args: Namespace, out: Output) -> Exit:
    given = [name for name in (args.dag_id, args.run_id, args.task_id) if name is not None]
    depth = 1 if len(given) == 1 and selection.is_pattern(args.dag_id) else len(given) + 1
    levels = _LEVELS[: _LEVELS.index(args.by) + 1 if args.by else depth]
    is_chosen, usage = chosen_by(args), _Usage(levels)
    objects = list_objects(settings.current(), out.track, Tally())
    # Each object is counted as it passes, so memory does not grow with their number.
    counted = (usage.add(stored) for stored in objects if stored.kind != "record" and is_chosen(stored.write))
    others = other_installations(counted).values()
    if out.is_json:
        names = [f"{level}_id" for level in levels]
        groups = [dict(zip(names, ids, strict=True), objects=held.objects, size=held.size) for ids, held in usage]
        out.json({"total": usage.total, "groups": groups, "other_installations": {o.id: o.holds for o in others}})
        return Exit.OK
    usage.print(out, f"By {levels[-1]}:")
    out.line(f"Total: {usage.total}.")
    for other in others:
        out.line(f"That includes {other}.")
    return Exit.OK


def chosen_by(args: Namespace) -> Callable[[Write], bool]:
    """A pattern is matched with the names in the store, which also holds DAGs that have been deleted."""

    @cache
    def scope_of(dag: str) -> Scope | None:
        dag_id = keys.readable(dag) if selection.is_pattern(args.dag_id) else args.dag_id
        if not fnmatchcase(dag_id, args.dag_id):
            return None
        return Scope(dag_id, args.run_id and selection.exact_run(dag_id, args.run_id), args.task_id)

    return lambda write: args.dag_id is None or bool((scope := scope_of(write.dag)) and scope.has(write))


def print_usage(out: Output, title: str, writes: Iterable[StoredWrite]) -> None:
    usage = _Usage(_LEVELS)
    for stored in writes:
        usage.add(stored)
    usage.print(out, title)


class _Usage:
    """Adds up objects by their first ids."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._levels, self.total = levels, Tally()
        self._groups: dict[tuple[str, ...], Tally] = defaultdict(Tally)

    def add(self, stored: StoredWrite) -> StoredWrite:
        self._groups[stored.folders[: len(self._levels)]].add(stored.entries)
        self.total.add(stored.entries)
        return stored

    def __iter__(self) -> Iterator[tuple[list[str], Tally]]:
        """Largest first."""
        for folders, held in sorted(self._groups.items(), key=lambda group: (-group[1].size, group[0])):
            yield list(map(keys.readable, folders)), held

    def print(self, out: Output, title: str) -> None:
        rows = ([format_size(held.size), f"{held.objects:,}", *ids] for ids, held in self)
        out.section(title, ["SIZE", "OBJECTS", *map(str.upper, self._levels)], rows, numbers=(0, 1))
