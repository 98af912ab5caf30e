"""Signs that objects with this installation's id belong to another database.

A clone of both database and config has the same id, and so has a new database into which the Variables were imported.
Such a writer leaves objects that nothing in this database can account for.
"""

from __future__ import annotations

from airflow_xcom_offload.cleanup.inventory import StoredWrite
from airflow_xcom_offload.cleanup.known_runs import Tries
from airflow_xcom_offload.compat import audit, config, database, runs
from airflow_xcom_offload.format.reference import PACKAGE
from airflow_xcom_offload.text import counted

#: How far the store's clock may be from Airflow's.
_CLOCK_SECONDS = 600
#: One late write can be ``airflow tasks test`` or an unused ``offload()``. A twin makes one in run after run.
_LATE_RUNS = 3


def signs(unneeded: list[StoredWrite], in_use: list[StoredWrite]) -> list[str]:
    unneeded = [stored for stored in unneeded if not stored.write.run.startswith(runs.TEMPORARY_RUN)]
    if not unneeded:
        return []
    run_of = {stored: ids for stored in unneeded if (ids := stored.write.run_ids)}
    if not runs.has() and not audit.is_used():
        return [f"No DAG has ever run in {database.address()}, so it is not the database that these were written for."]
    existing = runs.existing(set(run_of.values()))
    of_existing = {stored: existing[ids] for stored, ids in run_of.items() if ids in existing}
    found = [
        _after_last_activity(unneeded),
        _of_unknown_runs({stored: ids for stored, ids in run_of.items() if ids not in existing}),
        _late(of_existing, in_use),
    ]
    backend = config.get("core", "xcom_backend")
    if of_existing and not in_use and not backend.startswith(f"{PACKAGE}."):
        found.append(
            f"[core] xcom_backend is {backend}, and no row refers to any object although "
            "their runs exist. That backend may keep the references where they cannot be seen."
        )
    return [sign for sign in found if sign]


def _after_last_activity(unneeded: list[StoredWrite]) -> str | None:
    last = audit.last_activity()
    later = [stored for stored in unneeded if last and stored.modified > last + _CLOCK_SECONDS]
    return _sign(later, "written after the last activity in this database")


def _of_unknown_runs(run_of: dict[StoredWrite, runs.RunId]) -> str | None:
    since = audit.complete_since()
    covered = {stored: ids for stored, ids in run_of.items() if since and stored.modified > since}
    logged = audit.mentioned(set(covered.values()))
    unknown = [stored for stored, ids in covered.items() if ids not in logged]
    return _sign(unknown, "written for runs that this database never had, by its audit log")


def _late(run_of: dict[StoredWrite, runs.Run], in_use: list[StoredWrite]) -> str | None:
    """An overwritten value is older than the one that was kept. Where a task ran again, any order is possible."""
    tries = Tries(run_of)
    kept_at: dict[str, float] = {}
    for stored in in_use:
        kept_at[stored.write.folder] = max(kept_at.get(stored.write.folder, 0), stored.modified)
    late = [
        stored
        for stored, run in run_of.items()
        if (run.ended and stored.modified > run.ended + _CLOCK_SECONDS)
        or (
            run.succeeded
            and not tries.was_retried(stored)
            and stored.modified > kept_at.get(stored.write.folder, stored.modified)
        )
    ]
    if len({stored.write.run_ids for stored in late}) < _LATE_RUNS:
        return None
    return _sign(late, "written after their task's own result, or after their run had ended")


def _sign(writes: list[StoredWrite], what: str) -> str | None:
    if not writes:
        return None
    latest = max(writes, key=lambda stored: stored.modified)
    verb = "was" if len(writes) == 1 else "were"
    return f"{counted(len(writes), 'value')} {verb} {what}, such as {latest.uris[0]}."
