"""``multiple_outputs`` pushes each item and then the whole dict. The dict shares the items' objects."""

from __future__ import annotations

import threading
from typing import Any

from msgspec import Struct

from airflow_xcom_offload.codecs.contract import Stored
from airflow_xcom_offload.codecs.conversions import Rules
from airflow_xcom_offload.compat.rows import RETURN_KEY
from airflow_xcom_offload.compat.task.outputs import result_being_pushed


class Output(Struct, frozen=True):
    value: Any
    rules: Rules
    is_encrypted: bool
    stored: Stored


class _Outputs(threading.local):
    def __init__(self) -> None:
        self.call: object = None
        self.by_key: dict[str, Output] = {}


_outputs = _Outputs()


def remember(key: str, output: Output) -> None:
    if key != RETURN_KEY and (call := result_being_pushed()) is not None:
        if call is not _outputs.call:
            _outputs.call, _outputs.by_key = call, {}
        _outputs.by_key[key] = output


def take(key: str) -> dict[str, Output]:
    """Return the items that were offloaded just now, if this is the push of the dict that holds them."""
    if key != RETURN_KEY or not _outputs.by_key:
        return {}
    call, found = _outputs.call, _outputs.by_key
    _outputs.call, _outputs.by_key = None, {}
    return found if call is result_being_pushed() else {}


def shared(mapping: dict[Any, Any], pushed: dict[str, Output], rules: Rules, *, encrypt: bool) -> dict[Any, Any]:
    """Put each item's objects in its place, where they hold just what this push would store."""

    def stand_in(item: Any, output: Output | None) -> Any:
        if output and output.value is item and output.rules == rules and output.is_encrypted == encrypt:
            return output.stored
        return item

    return {key: stand_in(item, pushed.get(key)) for key, item in mapping.items()}
