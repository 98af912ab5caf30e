"""Results on standard output, and progress and complaints on standard error. Users' text is never interpreted."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from itertools import chain, islice
from typing import Any, TextIO, TypeVar

import msgspec
from rich.cells import cell_len

from airflow_xcom_offload.cli.definition import TABLE_LINES
from airflow_xcom_offload.text import printable

T = TypeVar("T")
Rows = Iterable[Sequence[object]]

_encode = json.JSONEncoder(default=msgspec.to_builtins).encode


class Output:
    def __init__(self, stream: TextIO, *, is_json: bool, is_whole: bool) -> None:
        self.stream, self.is_json, self._is_whole = stream, is_json, is_whole
        self._progress: Any = None
        # Asked once, since a progress display replaces sys.stderr.
        self._on_terminal = sys.stderr.isatty()

    def json(self, data: object) -> None:
        """An iterator, alone or in a dict, is written item by item, so that it may be of any length."""
        for piece in _json_pieces(data):
            self._write(piece)
        self._write("\n")

    def line(self, text: str = "") -> None:
        self._write(printable(text) + "\n")

    def table(self, header: Sequence[str], rows: Rows, *, numbers: Collection[int] = (), indent: str = "") -> None:
        """Cells are never cut or wrapped, so that an id can be copied. ``numbers`` are the right-aligned columns."""
        rows = iter(rows)
        lines = [
            [printable(str(cell)) for cell in row] for row in islice(rows, None if self._is_whole else TABLE_LINES)
        ]
        lines = [[printable(name) for name in header], *lines] if header else lines
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        for number, cells in enumerate(lines):
            padded = []
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                gap = " " * (width - cell_len(cell))
                padded.append(gap + cell if column in numbers else cell + gap)
            text = indent + "  ".join(padded).rstrip()
            self._write(f"\x1b[1m{text}\x1b[0m\n" if header and number == 0 and self.stream.isatty() else f"{text}\n")
        if next(rows, None) is not None:
            self.line(f"{indent}… and more. Add --all or --output json to see everything.")

    def section(self, title: str, header: Sequence[str], rows: Rows, *, numbers: Collection[int] = ()) -> None:
        """A table under its title, and a blank line. Nothing if there are no rows."""
        rows = iter(rows)
        if (first := next(rows, None)) is not None:
            self.line(title)
            self.table(header, chain([first], rows), numbers=numbers)
            self.line()

    def complain(self, text: str) -> None:
        self.end_progress()
        self.stream.flush()
        print(printable(text), file=sys.stderr)

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
        return self._tracked(items, description, total) if self._on_terminal else items

    def end_progress(self) -> None:
        if self._progress is not None:
            self._progress.stop()
            self._progress = None

    def _tracked(self, items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        if self._progress is None:
            text = TextColumn("{task.description}", markup=False)
            columns = text, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
            self._progress = Progress(*columns, console=Console(stderr=True), transient=True)
            self._progress.start()
        progress = self._progress
        task = progress.add_task(printable(description), total=total)
        yield from progress.track(items, total=total, task_id=task)
        progress.remove_task(task)

    def _write(self, text: str) -> None:
        self.end_progress()
        self.stream.write(text)


def moment(time: datetime | float) -> datetime:
    exact = time.astimezone(timezone.utc) if isinstance(time, datetime) else datetime.fromtimestamp(time, timezone.utc)
    return datetime(*exact.timetuple()[:6], tzinfo=timezone.utc)


def minute(time: datetime | float) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M}"


def _json_pieces(data: object) -> Iterator[str]:
    if isinstance(data, Iterator):
        before = "["
        for item in data:
            yield f"{before}\n{_encode(item)}"
            before = ","
        yield "[]" if before == "[" else "\n]"
    elif isinstance(data, dict) and data:
        for number, (name, value) in enumerate(data.items()):
            yield f"{',' if number else '{'}\n{_encode(name)}: "
            yield from _json_pieces(value) if isinstance(value, Iterator) else [_encode(value)]
        yield "\n}"
    else:
        yield _encode(data)
