"""Users' classes, as Airflow's serializer describes them and under its allow-list."""

from __future__ import annotations

import dataclasses
import logging
from typing import Any, NamedTuple

from airflow_xcom_offload.codecs.scope import current_scope
from airflow_xcom_offload.compat import serde
from airflow_xcom_offload.errors import ClassNotAllowedError, MissingDependencyError, UnsupportedValueError

log = logging.getLogger(__name__)


class Instance(NamedTuple):
    """What Airflow's envelope says of an object, with the state not yet encoded, so that it can hold any value."""

    name: str
    version: int
    state: Any


def describe(value: Any) -> Instance | None:
    """Take apart a dataclass, an attrs instance or an object with ``serialize``; anything else is for ``envelope``."""
    kind, name = type(value), serde.class_name(value)
    if isinstance(value, type) or serde.has_serializer(name) or hasattr(kind, "model_validate"):
        return None
    if hasattr(value, "serialize"):
        state = value.serialize()
    elif dataclasses.is_dataclass(kind):
        state = {field.name: _field(getattr(value, field.name)) for field in dataclasses.fields(kind)}
    elif hasattr(kind, "__attrs_attrs__"):
        state = {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__ if field.init}
    else:
        return None
    _warn_if_unreadable(name)
    return Instance(name, getattr(kind, "__version__", 0), state)


def envelope(value: object) -> dict[str, Any]:
    """Return Airflow's own envelope: for pydantic models and the types that it has serializers for."""
    kind = type(value)
    try:
        row = serde.serialize(value)
    except Exception as error:
        raise unsupported(kind) from error
    if not isinstance(row, dict) or serde.CLASSNAME not in row:
        raise unsupported(kind)
    _warn_if_unreadable(row[serde.CLASSNAME])
    return row


def unsupported(kind: type) -> UnsupportedValueError:
    return UnsupportedValueError(
        f"the type {kind.__module__}.{kind.__qualname__} is not supported here. Convert it to a supported type, "
        "give it serialize() and deserialize(), or install a Codec for it."
    )


def rebuild(name: str, version: int, state: Any) -> Any:
    """Build the object as Airflow would. Its own function would walk the state again, and change what it holds."""
    kind = _allowed_class(name)
    if hasattr(kind, "deserialize"):
        return kind.deserialize(state, version)
    if int(version) > getattr(kind, "__version__", 0):
        raise MissingDependencyError(f"the value holds version {version} of {name}. Upgrade that code here.")
    if hasattr(kind, "__attrs_attrs__"):
        aliases = {field.name: field.alias for field in kind.__attrs_attrs__}
        return kind(**{aliases.get(key, key): item for key, item in state.items()})
    if not dataclasses.is_dataclass(kind) or not isinstance(kind, type):
        raise MissingDependencyError(f"{name} cannot be rebuilt. Give it a deserialize(data, version) static method.")
    late = _late_fields(kind)
    value = kind(**{key: item for key, item in state.items() if key not in late})
    for key in late & state.keys():
        object.__setattr__(value, key, state[key])
    return value


def open_envelope(row: dict[str, Any]) -> Any:
    _allowed_class(row[serde.CLASSNAME])
    return serde.deserialize(row)


def airflow_can_rebuild(kind: Any) -> bool:
    """Airflow passes every stored field to the constructor by name, which some classes do not accept."""
    if hasattr(kind, "deserialize"):
        return True
    if dataclasses.is_dataclass(kind):
        return not _late_fields(kind)
    return all(field.alias == field.name for field in getattr(kind, "__attrs_attrs__", ()) if field.init)


def _late_fields(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if not field.init}


def _field(value: Any) -> Any:
    """Airflow flattens a dataclass inside another to a dict. Do so only where its class could not be pulled."""
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(_field, value))
    if kind is dict:
        return dict(zip(value, map(_field, value.values()), strict=True))
    if dataclasses.is_dataclass(kind) and not serde.is_allowed(name := serde.class_name(value)):
        _warn_once(f"{name} is not in [core] allowed_deserialization_classes, so it is stored as a dict.")
        return {field.name: _field(getattr(value, field.name)) for field in dataclasses.fields(kind)}
    return value


def _allowed_class(name: str) -> Any:
    if not serde.is_allowed(name):
        raise ClassNotAllowedError(
            f"{name} is not in Airflow's allow list. Add it to [core] allowed_deserialization_classes."
        )
    try:
        return serde.import_class(name)
    except ImportError as error:
        raise MissingDependencyError(
            f"the class {name} cannot be imported ({error}). Install its module where this task runs."
        ) from error


def _warn_if_unreadable(name: str) -> None:
    if "<locals>" in name:
        _warn_once(f"{name} is defined inside a function, so pulling this XCom will fail. Move it to a module.")
    elif not serde.is_allowed(name):
        _warn_once(f"{name} is not in [core] allowed_deserialization_classes, so pulling this XCom will fail. Add it.")


def _warn_once(message: str) -> None:
    if message not in (given := current_scope().warnings):
        given.add(message)
        log.warning(message)
