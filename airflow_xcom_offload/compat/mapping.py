"""Recognises the one pull whose result Airflow only indexes: resolving what a task is mapped over."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType

_WRAPPERS = {"MapXComArg", "ZipXComArg", "ConcatXComArg"}
_EXPANDERS = {"DictOfListsExpandInput", "ListOfDictsExpandInput"}
#: Decorators that Airflow 2 puts around its methods.
_DECORATOR_MODULES = {"airflow.utils.session", "airflow.api_internal.internal_api_call"}


def only_indexed() -> bool:
    """Whether the value being pulled goes straight to ``expand()``, which takes one item and drops the rest.

    The call stack shows this for certain. The task's context does not: a template or a ``map()`` function may pull
    the same XCom while arguments are resolved. Any frame that is not expected here means no.
    """
    frames = _callers()
    for frame in frames:
        if _owner(frame) == "PlainXComArg" and frame.f_code.co_name == "resolve":
            break
        if not _module(frame).startswith(("airflow.", "airflow_xcom_offload.")) or "lazy" in _module(frame):
            return False
    else:
        return False
    # The values of a mapped upstream task are themselves the items that task code receives.
    upstream = frame.f_locals["self"].operator
    if hasattr(upstream, "partial_kwargs") or upstream.get_closest_mapped_task_group() is not None:
        return False
    for frame in frames:
        if _owner(frame) not in _WRAPPERS and not _is_comprehension(frame):
            return _owner(frame) in _EXPANDERS
    return False


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _module(frame) not in _DECORATOR_MODULES:
            yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _owner(frame: FrameType) -> str | None:
    """The Airflow class whose method this frame runs."""
    if not _module(frame).endswith((".xcom_arg", ".expandinput")) or not _module(frame).startswith("airflow."):
        return None
    return None if _is_comprehension(frame) else type(frame.f_locals.get("self")).__name__


def _is_comprehension(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("<listcomp>", "<dictcomp>") and _module(frame).startswith("airflow.")
