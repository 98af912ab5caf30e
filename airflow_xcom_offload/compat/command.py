"""What the command line needs from Airflow's own."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from airflow_xcom_offload import cli
from airflow_xcom_offload.cli.definition import COMMANDS, DESCRIPTION


def get_cli_commands() -> list[Any]:
    """``airflow xcom-offload``. From 3.2, Airflow calls this on every start."""
    airflow = import_module("airflow.cli.cli_config")
    commands = [
        airflow.ActionCommand(
            name=command.name,
            help=command.help,
            description=command.description,
            func=cli.run,
            args=[airflow.Arg(flags, **options) for flags, options in command.arguments],
        )
        for command in COMMANDS
    ]
    return [airflow.GroupCommand(name="xcom-offload", help=DESCRIPTION, subcommands=commands)]


def options_in_config_file() -> Iterator[tuple[str, str]]:
    """Yield each section and option. The public methods mix in defaults, and fetch secrets."""
    for section, options in import_module("airflow.configuration").conf._sections.items():
        yield from ((section, option) for option in options)
