"""How a command ends."""

from __future__ import annotations

from enum import IntEnum

#: Tables end after this many lines, unless --all is given.
TABLE_LINES = 100


class Exit(IntEnum):
    OK = 0
    #: The command ran, and found a failed check, a loss, another writer or an object that it could not delete.
    PROBLEMS = 1
    USAGE = 2
    #: The command could not do its work.
    STOPPED = 3
    INTERRUPTED = 130
    READER_LEFT = 141


class UsageError(Exception):
    """Arguments that turn out to be wrong once the value has been opened."""
