"""``rm``: lists the values of a DAG, run or task, asks, and erases them."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from typing import Any

from airflow_xcom_offload.cleanup.erasure import Erasure
from airflow_xcom_offload.cleanup.inventory import Scope, other_installations, tally
from airflow_xcom_offload.cleanup.report import ABOUT_SIGNS
from airflow_xcom_offload.cli.definition import Exit
from airflow_xcom_offload.cli.du import print_usage
from airflow_xcom_offload.cli.output import Output
from airflow_xcom_offload.compat import audit, database, runs
from airflow_xcom_offload.config import addresses, settings
from airflow_xcom_offload.errors import OffloadError, XComNotFoundError
from airflow_xcom_offload.format.keys import readable
from airflow_xcom_offload.pull import selection
from airflow_xcom_offload.text import counted


@database.as_server()
def run(args: Namespace, out: Output) -> Exit:
    scope = Scope(args.dag_id, args.run_id and selection.exact_run(args.dag_id, args.run_id), args.task_id)
    erasure = Erasure(settings.current(), scope, args.installation, out.track)
    erasure.find()
    if erasure.is_empty and not erasure.foreign:
        _fail_if_unknown(scope)
    if not out.is_json:
        _print_findings(erasure, out)
    if (signs := addresses.sign_of_a_clone(database.address())) and erasure.writes and not args.only_writer:
        raise OffloadError(f"Nothing was erased. {signs[0]} {ABOUT_SIGNS} add --only-writer.")
    goes_ahead = not erasure.is_empty and not args.dry_run and (args.yes or _is_confirmed(erasure, scope, out))
    try:
        if goes_ahead:
            details = {"objects": tally(erasure.writes).objects, "rows": len(erasure.rows)}
            audit.record("rm", details, dag_id=scope.dag_id, run_id=scope.run_id, task_id=scope.task_id)
            erasure.erase()
    finally:
        # Even after an error or an interrupt, what was erased must be told.
        if out.is_json:
            out.json(_as_json(erasure, scope))
        else:
            _print_outcome(erasure, goes_ahead, args, out)
    if args.dry_run:
        return Exit.OK
    is_left = erasure.out_of_reach or set(erasure.left).intersection(erasure.foreign)
    return Exit.OK if erasure.is_done and not is_left else Exit.PROBLEMS


def _fail_if_unknown(scope: Scope) -> None:
    """A mistyped id must not pass for a finished erasure."""
    selection.matching_dags(scope.dag_id)
    if scope.run_id is not None and not runs.has(*scope):
        raise XComNotFoundError(f"There is no {scope} in {database.address()}, and nothing of it is stored.")


def _is_confirmed(erasure: Erasure, scope: Scope, out: Output) -> bool:
    what = f"{tally(erasure.writes)} and {counted(len(erasure.rows), 'row')} of {scope}"
    out.complain(f"Erase {what}? This cannot be undone. [y/N]")
    return sys.stdin is not None and sys.stdin.readline().strip().lower() in ("y", "yes")


def _as_json(erasure: Erasure, scope: Scope) -> dict[str, Any]:
    return {
        **scope._asdict(),
        "found": tally(erasure.writes),
        **erasure.deletions.summary(),
        "erased_rows": erasure.erased_rows,
        "ordinary_rows": erasure.ordinary_rows,
        "unfinished_runs": erasure.unfinished_runs,
        "shared_with": [{**origin._asdict(), "unchecked": why or None} for origin, why in erasure.sharers.items()],
        "left": [uri for stored in erasure.left for uri in stored.uris],
        "out_of_reach": [{**origin._asdict(), "reason": why} for origin, why in erasure.out_of_reach.items()],
        "other_installations": {other.id: other.holds for other in other_installations(erasure.foreign).values()},
        "rows": ({**origin._asdict(), "table": row.table} for row, origin in erasure.rows),
        "uris": (uri for stored in erasure.writes for uri in stored.uris),
    }


def _print_findings(erasure: Erasure, out: Output) -> None:
    out.line(f"Database: {database.address()}")
    out.line()
    print_usage(out, "Objects to erase, of every try:", erasure.writes)
    counts = Counter((origin.run_id, origin.task_id, origin.key) for _, origin in erasure.rows)
    rows = ([f"{count:,}", *ids] for ids, count in sorted(counts.items()))
    out.section("Rows to erase:", ["ROWS", "RUN", "TASK", "KEY"], rows, numbers=(0,))
    rows = ([at.run_id, at.task, at.key, why and f"perhaps: {why}"] for at, why in sorted(erasure.sharers.items()))
    out.section("These XComs of other tasks share the objects, and lose them too:", ["RUN", "TASK", "KEY", ""], rows)
    for note in _notes(erasure):
        out.line(note)


def _notes(erasure: Erasure) -> list[str]:
    others = other_installations(erasure.foreign).values()
    notes = [f"Leaving {other}. To erase them, add --installation {other.id}." for other in others]
    if of_others := set(erasure.left).difference(erasure.foreign):
        tasks = ", ".join(sorted({repr(readable(stored.write.task)) for stored in of_others}))
        notes.append(f"Leaving {tally(of_others)} that these rows only pass on. To erase them, run rm for {tasks}.")
    if erasure.out_of_reach:
        origin, why = min(erasure.out_of_reach.items())
        notes.append(f"Cannot erase {counted(len(erasure.out_of_reach), 'XCom')}. {origin}: {why}")
    if erasure.ordinary_rows:
        notes.append(
            f"Leaving {counted(erasure.ordinary_rows, 'ordinary XCom')}, which Airflow stores itself. "
            "Delete such rows in the UI, or with their run."
        )
    if unfinished := erasure.unfinished_runs:
        notes.append(
            f"Not finished: {counted(len(unfinished), 'run')}, such as {unfinished[0]!r}. A task that pulls an erased "
            "value fails, and one that is still to run may store the data again."
        )
    return notes + erasure.deletions.warnings()


def _print_outcome(erasure: Erasure, went_ahead: bool, args: Namespace, out: Output) -> None:
    deletions = erasure.deletions
    if erasure.is_empty:
        out.line("Nothing was found that can be erased.")
    elif not went_ahead:
        out.line("Nothing was erased." + ("" if args.dry_run else " Answer y, or add --yes."))
    else:
        out.section("Not deleted:", ["OBJECT", "REASON"], deletions.failures.items())
        kept = ", of which the store keeps earlier versions" if any(deletions.keeps_deleted.values()) else ""
        out.line(f"Erased {counted(erasure.erased_rows, 'row')}, and deleted {deletions.deleted}{kept}.")
        if not erasure.is_done:
            out.line("That is not all of it. Run this again.")
