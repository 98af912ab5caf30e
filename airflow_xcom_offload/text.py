"""Sizes, counts, shapes and users' text, as people write and read them."""

from __future__ import annotations

import re
from collections.abc import Iterable

_SIZE = r"(\d{1,3}(?:[,_ ]\d{3})+|\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i?))?(?:b|bytes?)?"
_UNITS = ("B", "kB", "MB", "GB", "TB")


def parse_size(text: str) -> int:
    """``KB`` is 1,000 bytes and ``KiB`` 1,024. Raises ``ValueError``."""
    match = re.fullmatch(_SIZE, text.lower())
    if match is None:
        raise ValueError(f"{text!r} is not a size. Write a number of bytes that is not negative, 64 KB or 1MiB.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(re.sub("[,_ ]", "", number)) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    for unit in _UNITS:
        if size < 999.5 or unit == _UNITS[-1]:
            break
        size /= 1000
    return f"{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{size:.0f} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_shape(lengths: Iterable[int]) -> str:
    return " × ".join(f"{length:,}" for length in lengths)


def printable(text: str, keep: str = "") -> str:
    """Spell out what a terminal would obey, and what cannot be encoded or seen."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def split_items(text: str) -> list[str]:
    """Split at commas and line ends. A JSON or Python list comes to the same."""
    if re.fullmatch(r"""\[\s*(["'].*)?\]""", text, re.DOTALL):
        text = text[1:-1]
    return [item for piece in re.split(r"[,\n]", text) if (item := piece.strip().strip("'\""))]
