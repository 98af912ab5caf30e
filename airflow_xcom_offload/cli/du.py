"""``du``: the space that the stores hold, by DAG, run or task."""

from __future__ import annotations

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache

from airflow_xcom_offload.cleanup.inventory import Scope, StoredWrite, Tally, other_installations, take_inventory, tally
from airflow_xcom_offload.cli.definition import Exit
from airflow_xcom_offload.cli.output import Output, Rows
from airflow_xcom_offload.compat import database
from airflow_xcom_offload.config import settings
from airflow_xcom_offload.format import keys
from airflow_xcom_offload.format.keys import Write
from airflow_xcom_offload.pull import selection
from airflow_xcom_offload.text import format_size

_LEVELS = ("dag", "run", "task")

Usage = list[tuple[list[str], Tally]]


@database.as_server()
def run(args: Namespace, out: Output) -> Exit:
    given = [name for name in (args.dag_id, args.run_id, args.task_id) if name is not None]
    writes = take_inventory(settings.current(), out.track, chosen_by(args)).writes
    depth = 1 if len(given) == 1 and selection.is_pattern(args.dag_id) else len(given) + 1
    levels = _LEVELS[: _LEVELS.index(args.by) + 1 if args.by else depth]
    groups, total, others = _usage(writes, len(levels)), tally(writes), other_installations(writes).values()
    if out.is_json:
        names = [f"{level}_id" for level in levels]
        listed = [dict(zip(names, ids, strict=True), objects=held.objects, size=held.size) for ids, held in groups]
        out.json({"total": total, "groups": listed, "other_installations": {o.id: o.holds for o in others}})
        return Exit.OK
    if groups:
        out.table(["SIZE", "OBJECTS", *map(str.upper, levels)], _cells(groups), numbers=(0, 1))
    out.line(f"Total: {total}.")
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
    out.section(title, ["SIZE", "OBJECTS", "DAG", "RUN", "TASK"], _cells(_usage(writes, len(_LEVELS))), numbers=(0, 1))


def _usage(writes: Iterable[StoredWrite], depth: int) -> Usage:
    """Add up the writes by their first ``depth`` ids, largest first."""
    groups: dict[tuple[str, ...], Tally] = defaultdict(Tally)
    for stored in writes:
        groups[stored.folders[:depth]].add(stored.entries)
    ordered = sorted(groups.items(), key=lambda group: (-group[1].size, group[0]))
    return [(list(map(keys.readable, folders)), held) for folders, held in ordered]


def _cells(groups: Usage) -> Rows:
    return ([format_size(held.size), f"{held.objects:,}", *ids] for ids, held in groups)
