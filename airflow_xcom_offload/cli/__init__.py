"""The ``airflow-xcom-offload`` command. Nothing heavy is imported until the arguments have been understood."""

from __future__ import annotations

import argparse
import os
import sys
from gc import freeze
from importlib import import_module
from typing import NoReturn, TextIO

from airflow_xcom_offload import __version__
from airflow_xcom_offload.cli.definition import COMMANDS, DESCRIPTION, Exit, UsageError


def main() -> NoReturn:
    run(parse(sys.argv[1:]))


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="airflow-xcom-offload", description=DESCRIPTION)
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for command in COMMANDS:
        # An abbreviation such as --d must never come to mean --delete.
        subparser = subparsers.add_parser(
            command.name, help=command.help, description=command.description, allow_abbrev=False
        )
        for flags, options in command.arguments:
            subparser.add_argument(*flags, **options)
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> NoReturn:
    """Run a command as the last act of this process."""
    # Airflow, its plugins and their libraries log to standard output, which must carry only the result.
    sys.stdout.flush()
    result = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    try:
        code = execute(args, result)
        result.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), result.fileno())
        code = Exit.READER_LEFT
    # On its way out, Python would search all of Airflow's objects for cycles, which takes a third of a second.
    freeze()
    sys.exit(code)


def execute(args: argparse.Namespace, result: TextIO) -> Exit:
    [command] = (command for command in COMMANDS if command.name == args.subcommand)
    if problem := command.misuse(args):
        print(f"error: {problem}", file=sys.stderr)
        return Exit.USAGE
    from airflow_xcom_offload.cli.output import Output
    from airflow_xcom_offload.errors import OffloadError

    out = Output(result, is_json=args.output == "json", is_whole=getattr(args, "all", True))
    try:
        return Exit(import_module(f"{__name__}.{args.subcommand}").run(args, out))
    except (OffloadError, UsageError) as error:
        out.complain(f"error: {error}")
        return Exit.USAGE if isinstance(error, UsageError) else Exit.STOPPED
    except KeyboardInterrupt:
        out.complain("Interrupted.")
        return Exit.INTERRUPTED
    finally:
        out.end_progress()
