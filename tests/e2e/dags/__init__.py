"""DAGs that check themselves: a task fails if it pulls anything but what was pushed."""

from pathlib import Path


def dag_files(*names):
    return [Path(__file__).with_name(f"{name}.py") for name in names]
