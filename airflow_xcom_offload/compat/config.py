"""Airflow's configuration."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from airflow_xcom_offload.compat import AIRFLOW_2


@cache
def _module() -> Any:
    return import_module("airflow.configuration")


def get(section: str, option: str) -> str:
    """Return an option as text, without the spaces and quotes that an ``.env`` file leaves around it."""
    text = str(_module().conf.get(section, option, fallback=None) or "").strip()
    quoted = len(text) > 1 and text[0] in "'\"" and text.find(text[0], 1) == len(text) - 1
    return text[1:-1].strip() if quoted else text


def variable_name(section: str, option: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{option}".upper()


class Watcher:
    """Tells cheaply whether options have changed: reading one costs more than storing a small value."""

    def __init__(self, options: list[tuple[str, str]]) -> None:
        self._options = options
        self._variables = [os.environ.encodekey(variable_name(*option)) for option in options]

    def snapshot(self) -> list[Any]:
        sections = _module().conf._sections
        # The public lookup raises and catches a KeyError for each variable that is not set.
        environment = os.environ._data  # type: ignore[attr-defined]
        from_file = [sections[section].get(option) for section, option in self._options if section in sections]
        return [*map(environment.get, self._variables), *from_file]


def options_in_config_file() -> Iterator[tuple[str, str]]:
    """Yield each section and option. The public methods mix in defaults, and fetch secrets."""
    for section, options in _module().conf._sections.items():
        yield from ((section, option) for option in options)


def airflow_home() -> str:
    return str(_module().get_airflow_home())


def base_url() -> str:
    return get("webserver" if AIRFLOW_2 else "api", "base_url")
