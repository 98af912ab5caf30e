"""``ls``: the rows whose values are in a store."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from airflow_xcom_offload.cli.definition import Exit
from airflow_xcom_offload.cli.output import Output, minute, moment
from airflow_xcom_offload.compat import database, xcom_tables
from airflow_xcom_offload.compat.xcom_tables import XComRow
from airflow_xcom_offload.config import settings
from airflow_xcom_offload.errors import InvalidRowError, XComNotFoundError
from airflow_xcom_offload.format import reference
from airflow_xcom_offload.format.expiry import Expiry
from airflow_xcom_offload.format.reference import Reference
from airflow_xcom_offload.pull.expired import ExpiredRows
from airflow_xcom_offload.pull.selection import Selection, select

_UNREADABLE = "(the row cannot be read: run verify)"


class _Listed(NamedTuple):
    row: XComRow
    #: None if the row cannot be read.
    ours: Reference | None
    expiry: Expiry | None


@database.as_server()
def run(args: Namespace, out: Output) -> Exit:
    try:
        rows = _offloaded(select(args.dag_id, args.run_id, args.task_id))
    except XComNotFoundError as error:  # An empty list is an answer, but a misspelt id deserves a hint.
        out.complain(str(error))
        rows = iter(())
    if out.is_json:
        out.json(_described(*row) for row in rows)
    elif first := next(rows, None):
        header = ["DAG", "RUN", "TASK", "KEY", "WRITTEN (UTC)", "VALUE"]
        out.table(header, (_cells(*row) for row in chain([first], rows)))
    else:
        out.line(f"No offloaded XComs{' match these ids' if args.dag_id else ''} in {database.address()}.")
    return Exit.OK


def _offloaded(selections: list[Selection]) -> Iterator[_Listed]:
    marks, expired = [f"{reference.PACKAGE}.{Reference.__name__}".encode()], ExpiredRows(settings.current())
    for selection in selections:
        for row in xcom_tables.find(*selection, marks=marks, earlier_attempts=True):
            try:
                if isinstance(ours := reference.parse(row.content), Reference):
                    yield _Listed(row, ours, expired.find(ours))
            except InvalidRowError:
                yield _Listed(row, None, None)


def _described(row: XComRow, ours: Reference | None, expiry: Expiry | None) -> dict[str, Any]:
    return {
        **row.origin._asdict(),
        "current": row.current,
        "written": moment(row.written),
        "summary": ours.summary if ours else _UNREADABLE,
        "size": ours.total_size if ours else None,
        "uri": ours.uri if ours else None,
        "state": expiry.state if expiry else "stored" if row.current else "replaced",
        "removed": moment(expiry.time) if expiry else None,
    }


def _cells(row: XComRow, ours: Reference | None, expiry: Expiry | None) -> list[str]:
    origin, summary = row.origin, ours.summary if ours else _UNREADABLE
    if ours and expiry and not ours.erased:
        summary += f" ({expiry.state} on {expiry.time:%Y-%m-%d})"
    summary += "" if row.current else " (earlier attempt)"
    return [origin.dag_id, origin.run_id, origin.task, origin.key, minute(row.written), summary]
