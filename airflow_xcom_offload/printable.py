"""Users' text, made safe to show."""

from __future__ import annotations


def printable(text: str, keep: str = "") -> str:
    """Spell out what a terminal would obey, and what cannot be encoded or seen."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)
