"""Airflow's own command line, which takes subcommands from providers from 3.2."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any


def command_group(name: str, description: str, commands: Iterable[Any], run: Callable[[Any], object]) -> Any:
    airflow = import_module("airflow.cli.cli_config")
    subcommands = [
        airflow.ActionCommand(
            name=command.name,
            help=command.help,
            description=command.description,
            func=run,
            args=[airflow.Arg(flags, **options) for flags, options in command.arguments],
        )
        for command in commands
    ]
    return airflow.GroupCommand(name=name, help=description, subcommands=subcommands)
