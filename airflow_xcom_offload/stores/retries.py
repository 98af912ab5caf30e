"""How long a remote store waits, and how it tries again."""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from airflow_xcom_offload.stores.options import seconds_in

RETRIES = 7


class RetryPolicy(Struct, frozen=True):
    #: Seconds of silence after which a request is tried again. The pauses between tries follow from it.
    timeout: float

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> RetryPolicy:
        return cls(seconds_in(options, "timeout", 30))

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

    def pause(self, retries_so_far: int) -> float:
        pause = min(self.first_pause * 4**retries_so_far, self.longest_pause)
        return random.uniform(pause / 2, pause)
