"""How long a remote store waits, and how it tries again."""

from __future__ import annotations

import random
from collections.abc import Mapping
from typing import Any

from airflow_xcom_offload.stores.options import seconds_in

RETRIES = 7


class RetryPolicy:
    def __init__(self, options: Mapping[str, Any]) -> None:
        #: Seconds of silence after which a request is tried again. The pauses between tries follow from it.
        self.timeout = timeout = seconds_in(options, "timeout", 30)
        self.first_pause, self.longest_pause = min(timeout / 150, 0.2), min(timeout / 6, 5)
        #: Seconds after which no further try is started.
        self.deadline = 3 * timeout

    def pause(self, retries_so_far: int) -> float:
        pause = min(self.first_pause * 4**retries_so_far, self.longest_pause)
        return random.uniform(pause / 2, pause)
