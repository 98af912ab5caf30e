"""Variables as the database holds them. This needs no Fernet key, and sees those of every team."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa

from airflow_xcom_offload.compat import database
from airflow_xcom_offload.compat.variables import HAS_TEAMS


def has(key: str) -> bool:
    """Airflow reports a Variable as missing if it cannot be decrypted, or belongs to a team."""
    variable = _table()
    return database.exists(variable, variable.c.key == key)


def team_of(key: str) -> str | None:
    variable = _table()
    team: str | None = database.first(sa.select(variable.c.team_name).where(variable.c.key == key))
    return team


def teams_that_own(prefix: str) -> list[str]:
    if not HAS_TEAMS:
        return []
    variable = _table()
    query = sa.select(variable.c.team_name).where(*_owned(variable, prefix)).distinct()
    return sorted(team for (team,) in database.stream(query))


def share_with_all_teams(prefix: str) -> None:
    variable = _table()
    database.change(sa.update(variable).where(*_owned(variable, prefix)).values(team_name=None))


def _owned(variable: Any, prefix: str) -> tuple[Any, Any]:
    return variable.c.key.startswith(prefix, autoescape=True), variable.c.team_name.is_not(None)


def _table() -> Any:
    return database.table("variable", "key", "team_name")
