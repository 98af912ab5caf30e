"""What a sweep found and did."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import msgspec

from airflow_xcom_offload.cleanup.deletions import Deletions
from airflow_xcom_offload.cleanup.inventory import OtherInstallation, StoredWrite, Tally, tally

#: Each command ends this with its own way to go on.
ABOUT_SIGNS = (
    "If this database is a clone or a restored backup, or its Variables were imported, these objects may be another "
    "database's live data. In a clone, delete the Variables that start with xcom_offload_installation. If the database "
    "has only moved, or no other uses the objects,"
)


class Kept(Enum):
    """Why objects stay."""

    IN_USE = "a row refers to them"
    ARCHIVED = "a row in an archive table refers to them"
    UNREADABLE_ROW = "their run has a row that cannot be read"
    UNREAD_VALUE = "a value of their run may need them, and could not be read"
    LATEST_TRY = "offload() wrote them in their task's latest try"
    UNKNOWN_TRY = "offload() may have written them in release 0.1, which did not record the try"
    UNFINISHED_RUN = "their run is not finished"
    RUN_EXISTS = "their run exists"
    SHORTENED_IDS = "their key does not tell their run"
    WRITTEN_ELSEWHERE = "their DAG's latest runs are unknown here, so a clone may be writing them"
    TOO_YOUNG = "they are too young"


Needed = dict[StoredWrite, Kept]


@dataclass
class Report:
    deletions: Deletions
    orphans: list[StoredWrite] = field(default_factory=list)
    #: What goes by ``retention``, though rows may name it.
    expired: list[StoredWrite] = field(default_factory=list)
    kept: dict[Kept, Tally] = field(default_factory=lambda: defaultdict(Tally))
    other_installations: list[OtherInstallation] = field(default_factory=list)
    ignored: Tally = field(default_factory=Tally)
    #: Signs of another writer. With any, nothing is deleted.
    signs: list[str] = field(default_factory=list)
    empty_folders: int = 0

    def summary(self) -> dict[str, Any]:
        """The totals, as plain data."""
        totals = {
            "orphaned": tally(self.orphans),
            "expired": tally(self.expired),
            **self.deletions.summary(),
            "empty_folders_removed": self.empty_folders,
            "kept": {reason.name.lower(): held for reason, held in self.kept.items()},
            "ignored": self.ignored,
        }
        return dict(msgspec.to_builtins(totals))
