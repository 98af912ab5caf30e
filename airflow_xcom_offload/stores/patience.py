"""How long a remote store waits, and how often it tries again."""

from __future__ import annotations

from typing import Any, NamedTuple

from airflow_xcom_offload.errors import SettingsError


class Patience(NamedTuple):
    #: Seconds of silence after which a request is tried again.
    timeout: float = 30
    #: Seconds for sending one part and hearing back. No client library reports the progress of a request's body.
    upload_timeout: float = 600
    retries: float = 7

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Patience:
        """Remove these settings from ``storage_options``."""
        given = {}
        for name in options.keys() & cls._fields:
            try:
                given[name] = float(options.pop(name))
            except (TypeError, ValueError):
                given[name] = -1
            if not (0 if name == "retries" else 0.001) <= given[name] <= 1e6:
                raise SettingsError(f"storage_options {name!r} must be a positive number.")
        return cls(**given)
