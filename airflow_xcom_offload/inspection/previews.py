"""Some of one stored value, as a plain structure that is ready to print."""

from __future__ import annotations

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from airflow_xcom_offload.inspection.arrays import Array
from airflow_xcom_offload.inspection.nodes import (
    MAX_PIECE,
    Binary,
    ChoiceError,
    Kind,
    Text,
    check_piece,
    holds_nodes,
    image_type,
)
from airflow_xcom_offload.inspection.one_line import one_line
from airflow_xcom_offload.text import printable

if TYPE_CHECKING:
    from airflow_xcom_offload.inspection.tables import OpenTable

_ARRAY_COLUMNS = 12
_ITEMS_IN_CELL = 10
#: A line of a hex dump shows 16 bytes, and takes the room of this much text.
_CHARACTERS_PER_LINE = 250
_LARGEST_IMAGE = 20_000_000
_NUMBERS = {"int", "float", "Decimal"}


class View(Struct, frozen=True):
    """Which part of a value to show, and how much of it."""

    #: The address of a value inside it.
    at: str = ""
    #: The first row, item or key, and how many.
    start: int = 0
    rows: int = 50
    #: The first column and how many, or else their names. A pandas index is always shown.
    first_column: int = 0
    columns: int = 100
    names: Sequence[str] = ()
    characters: int = 4000
    #: False keeps a dict's keys and a folder's file names out of the addresses of what is inside.
    by_key: bool = True


class Heading(Struct):
    name: str
    #: In the words of the library that pushed it.
    type: str
    #: Whether it is part of a pandas index.
    is_index: bool = False
    is_number: bool = False
    #: Of the whole column, where the file has statistics.
    nulls: int | None = None
    minimum: str | None = None
    maximum: str | None = None


class Preview(Struct):
    """All text is cut short and free of control characters, except for line breaks and tabs in ``text``."""

    kind: Kind
    #: Type and shape, such as ``DataFrame, 2,000,000 × 11``.
    summary: str
    #: Its key or position in its container.
    label: str = ""
    #: Its address.
    at: str = ""
    formats: tuple[str, ...] = ("json",)
    #: A scalar or a short container, or the start of text, bytes or a file. For a table, why rows are missing.
    text: str | None = None
    #: Whether its bytes are a PNG or JPEG picture that is small enough to show.
    is_image: bool = False
    #: Some of a table, an array or a list of records. A missing cell is None.
    columns: list[Heading] = []
    rows: list[list[str | None]] = []
    #: The columns that other programs cannot read as they were pushed.
    non_native_columns: list[str] = []
    #: Some of any other container.
    children: list[Preview] = []
    #: How many rows, children, characters or bytes come before those shown, and how many after.
    start: int = 0
    more: int = 0
    first_column: int = 0
    more_columns: int = 0
    #: Whether the outline had no room left to look inside it. Preview it by its address.
    unopened: bool = False
    #: Why this part cannot be shown, though the rest of the value can.
    error: str | None = None

    @property
    def unit(self) -> str:
        """What ``start`` and ``more`` count."""
        units = {"text": "character", "bytes": "byte", "file": "byte", "folder": "file", "container": "item"}
        return "row" if self.columns else units.get(self.kind, "row")

    def take_rows(self, view: View, total: int) -> range:
        """Choose the rows or items to show, and note how many come before and after."""
        rows = range(total)[view.start : view.start + view.rows]
        self.start, self.more = rows.start, total - rows.stop
        return rows

    def take_columns(self, first: int, count: int, total: int) -> range:
        columns = range(total)[first : first + count]
        self.first_column, self.more_columns = columns.start, total - columns.stop
        return columns

    def set_grid(self, columns: list[Heading], rows: Iterable[Iterable[Any]]) -> None:
        for column in columns:
            column.name, column.type = one_line(column.name) or "", one_line(column.type) or ""
        self.columns, self.rows = columns, [list(map(one_line, row)) for row in rows]


def _choose_columns(shown: Preview, view: View, names: list[str], also_known: Sequence[str] = ()) -> Sequence[int]:
    if not view.names:
        return shown.take_columns(view.first_column, view.columns, len(names))
    # A name may itself hold a comma.
    wanted = [part for text in view.names for part in ([text] if text in names else map(str.strip, text.split(",")))]
    if unknown := [name for name in wanted if name and name not in (*names, *also_known)]:
        raise ChoiceError(f"it has no column {unknown[0]!r}. Its columns include {', '.join(map(repr, names[:50]))}.")
    return [names.index(name) for name in dict.fromkeys(wanted) if name in names]


def _fill_table(shown: Preview, table: OpenTable, view: View) -> None:
    names, index_names = ([column.name for column in columns] for columns in (table.data, table.index))
    columns = [*table.index, *(table.data[position] for position in _choose_columns(shown, view, names, index_names))]
    headings = []
    for column in columns:
        nulls, bounds = table.statistics(column)
        headings.append(
            Heading(column.name, column.type_name(), column.is_index, column.is_number, nulls, *map(one_line, bounds))
        )
    shown.set_grid(headings, table.page(columns, shown.take_rows(view, table.file.num_rows), _ITEMS_IN_CELL))
    shown.more = table.file.num_rows - shown.start - len(shown.rows)
    shown.non_native_columns = [one_line(name) or "" for name in table.non_native_columns]
    if table.is_too_large_to_read:
        shown.formats = ("parquet",)
        shown.text = "Its rows are stored in pieces too large to read here. The Parquet file has them all."


def _fill_array(shown: Preview, array: Array, view: View) -> None:
    """The last axis runs across, and the others down."""
    has_columns = len(array.shape) > 1
    axes, width = (array.shape[:-1], array.shape[-1]) if has_columns else (array.shape or (1,), 1)
    down = shown.take_rows(view, math.prod(axes))
    across = shown.take_columns(view.first_column, min(view.columns, _ARRAY_COLUMNS), width)
    check_piece(len(down) * len(across) * array.dtype.itemsize, MAX_PIECE)
    cells = iter(array.take(np.add.outer(np.array(down, int) * width, np.array(across, int)).ravel()))
    places = [", ".join(map(str, np.unravel_index(row, axes))) for row in down]
    names = [str(column) if has_columns else "value" for column in across]
    headings = [Heading(name, str(array.dtype), is_number=array.dtype.kind in "iuf") for name in names]
    shown.set_grid([Heading("", "", is_index=True), *headings], ([at, *islice(cells, len(across))] for at in places))


def fill_records(shown: Preview, items: Iterable[Any], view: View) -> bool:
    """Show dicts that share most of their keys, or tuples of one length, as the rows of a table."""
    records: list[dict[str, str | None]] = []
    kinds: dict[str, set[str]] = defaultdict(set)
    for item in items:
        if type(item) not in (dict, tuple) or holds_nodes(item):
            return False
        cells = item if type(item) is dict else {str(place): cell for place, cell in enumerate(item)}
        # Cut now, so that no more than one large record is held.
        records.append({name: one_line(cell) for name, cell in cells.items()})
        for name, cell in cells.items():
            kinds[name].update([] if cell is None else [type(cell).__name__])
    if not kinds or len(kinds) > 2 * min(map(len, records)):
        return False
    known = list(kinds)
    names = [known[position] for position in _choose_columns(shown, view, known)]
    shown.columns = [
        Heading(one_line(name) or "", " | ".join(sorted(kinds[name])), is_number=kinds[name] <= _NUMBERS)
        for name in names
    ]
    shown.rows = [list(map(record.get, names)) for record in records]
    return True


def _fill_text(shown: Preview, text: Text, view: View) -> None:
    start = text.pieces[0][: view.characters]
    shown.text, shown.more = printable(start, keep="\n\t"), text.length - len(start)


def _fill_bytes(shown: Preview, data: Binary, view: View) -> None:
    """A file that is text is shown as text, whatever language it is in."""
    start = data.head(view.characters)
    shown.is_image = image_type(start) is not None and data.size <= _LARGEST_IMAGE
    if data.kind == "file" and b"\0" not in start:
        with suppress(UnicodeDecodeError):
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(start, final=len(start) == data.size)
            shown.text, shown.more = printable(text.replace("\r\n", "\n"), keep="\n\t"), data.size - len(start)
            return
    lines = [start[offset : offset + 16] for offset in range(0, len(start), 16)]
    lines = lines[: max(4, view.characters // _CHARACTERS_PER_LINE)]
    shown.text = "\n".join(f"{line.hex(' '):47}  {re.sub(rb'[^ -~]', b'.', line).decode()}" for line in lines)
    shown.more = data.size - sum(map(len, lines))


FILLERS: dict[Kind, Callable[[Preview, Any, View], None]] = {
    "table": _fill_table,
    "array": _fill_array,
    "text": _fill_text,
    "bytes": _fill_bytes,
    "file": _fill_bytes,
}
