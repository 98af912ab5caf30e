"""How long a remote store waits, and how it tries again."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from airflow_xcom_offload.errors import SettingsError

RETRIES = 7


class Patience(Struct, frozen=True):
    #: Seconds of silence after which a request is tried again. The pauses between tries follow from it.
    timeout: float

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Patience:
        return cls(take_seconds(options, "timeout", 30))

    @property
    def first_pause(self) -> float:
        return min(self.timeout / 150, 0.2)

    @property
    def longest_pause(self) -> float:
        return min(self.timeout / 6, 5)

    @property
    def deadline(self) -> float:
        """Seconds after which no further try is started."""
        return 3 * self.timeout


def take_seconds(options: dict[str, Any], name: str, default: float) -> float:
    """Remove a duration from ``storage_options``."""
    try:
        seconds = float(options.pop(name, default))
    except (TypeError, ValueError):
        seconds = 0
    if not 0.01 <= seconds <= 1e6:
        raise SettingsError(f"storage_options {name!r} must be a positive number of seconds.")
    return seconds
