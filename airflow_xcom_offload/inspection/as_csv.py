"""A table as CSV that a spreadsheet will not run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from airflow_xcom_offload.codecs.contract import Opaque
from airflow_xcom_offload.inspection.as_json import json_pieces
from airflow_xcom_offload.inspection.nodes import Node
from airflow_xcom_offload.inspection.scalars import number_text, portable
from airflow_xcom_offload.inspection.tables import OpenTable

#: Spreadsheets skip leading blanks, and some take the full-width signs for the usual ones.
_FORMULA = re.compile("[\t\r\n]|[\\s\0-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def csv_pieces(table: OpenTable) -> Iterator[str]:
    yield _line(column.name for column in table.columns)
    for rows in table.rows():
        yield "".join(map(_line, rows))


def _line(cells: Iterable[Any]) -> str:
    # Readers skip an empty line.
    return (",".join(map(_field, cells)) or '""') + "\r\n"


def _field(cell: Any) -> str:
    if isinstance(cell, str):
        guard = "'" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else ""
        return '"' + guard + cell.replace('"', '""') + '"'
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float | int):
        return number_text(cell)
    if isinstance(cell, Decimal):
        return str(cell)
    return _field(
        "".join(json_pieces(cell)) if isinstance(cell, list | tuple | dict | Node | Opaque) else portable(cell)
    )
