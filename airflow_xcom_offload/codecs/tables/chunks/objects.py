"""Drift among columns of Python objects, which keep every cell exactly."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from airflow_xcom_offload.codecs.tables import descriptions as described
from airflow_xcom_offload.codecs.tables.arrays import chunks_of
from airflow_xcom_offload.codecs.tables.chunks.kinds import Kind
from airflow_xcom_offload.codecs.tables.chunks.widening import cast, wider
from airflow_xcom_offload.codecs.tables.descriptions import Cells, Object
from airflow_xcom_offload.codecs.tables.header import ENCODED, MARK, RAW
from airflow_xcom_offload.codecs.tables.paired import PAIRED, pair_type, part_of
from airflow_xcom_offload.codecs.tables.pandas import alike, cells, columns, natural
from airflow_xcom_offload.codecs.tables.pandas.typed import MISSING, TypedCells

_is = pa.types
_INT64_DIGITS = 19
_TEXT = (pa.string(), pa.large_string())


class _Apart(Exception):
    """One description cannot give back the cells of both."""


def common_cells(old: Kind, new: Kind) -> Cells | None:
    """Return a description that reads the rows of both as they are, if there is one."""
    try:
        return _common(_as_cells(old), old.natural_type, _as_cells(new), new.natural_type)
    except _Apart:
        return None


def _as_cells(kind: Kind) -> Cells:
    if isinstance(kind.description, Object):
        return kind.description.cells
    name = natural.kind_of(kind.type) if kind.has_values else "str"
    if name not in ("str", "int", "float", "bool") or isinstance(kind.description, described.Extension):
        raise _Apart
    return Cells(name, _gap(kind.description) if kind.has_nulls else None)


def _gap(description: Any) -> str:
    """Return the name of the object that a gap in such a column becomes."""
    if isinstance(description, Object):
        return description.cells.missing or "None"
    if isinstance(description, described.Text):
        return description.missing
    if isinstance(description, described.Masked | described.Arrow):
        return "NA"
    is_time = isinstance(description, str) and np.dtype(description).kind in "Mm"
    if is_time or isinstance(description, described.Zoned | described.Period):
        return "NaT"
    return "None" if description is None or isinstance(description, described.Polars) else "nan"


def _common(one: Cells, one_type: pa.DataType, other: Cells, other_type: pa.DataType) -> Cells:
    missing = one.missing or other.missing
    if other.missing not in (None, missing):
        raise _Apart
    if _is.is_null(one_type) or _is.is_null(other_type):
        return replace(other if _is.is_null(one_type) else one, missing=missing)
    if one.kind != other.kind or type(one.detail) is not type(other.detail):
        raise _Apart
    if isinstance(one.detail, Cells):
        return Cells(one.kind, missing, _common(one.detail, one_type.value_type, other.detail, other_type.value_type))
    if one.kind == "dict":  # The caller has found a wider type, so the keys are the same.
        types = ([field.type for field in type_] for type_ in (one_type, other_type))
        return Cells("dict", missing, list(map(_common, one.detail, next(types), other.detail, next(types))))
    if one_type != other_type and one.kind != "str":
        raise _Apart
    return replace(one, missing=missing)


def widened(old: Kind, new: Kind) -> Kind:
    """Return the pair whose natural form suits both, or our value encoding if none does."""
    type_, is_json = _natural_form(old, new)
    if type_ is None:
        field, description = pa.field(old.field.name, pa.large_binary(), metadata={MARK: ENCODED}), Cells("encoded")
    else:
        field = pa.field(old.field.name, pair_type(type_, pa.large_binary()), metadata={MARK: PAIRED})
        description = Cells("json" if is_json else "paired", _gap(old.description))
    return replace(old, field=field, description=Object(description))


def _natural_form(old: Kind, new: Kind) -> tuple[pa.DataType | None, bool]:
    types = [_in_utc(kind.natural_type) for kind in (old, new)]
    if {old.mark, new.mark} & {ENCODED, RAW}:
        return None, False
    if any(isinstance(kind.description, Object) and kind.description.cells.kind == "json" for kind in (old, new)):
        return (None, False) if pa.large_binary() in types else (pa.large_string(), True)
    type_ = wider(*types)
    if type_ is not None and _is.is_decimal(type_):
        digits = max(old.whole_digits, new.whole_digits, _INT64_DIGITS * any(map(_is.is_integer, types)))
        return alike.decimal_type(digits, type_.scale), False
    if type_ is not None:
        return type_, False
    are_numbers = all(_is.is_integer(type_) or _is.is_floating(type_) or _is.is_decimal(type_) for type_ in types)
    if are_numbers or pa.large_binary() in types:
        return None, False
    return pa.large_string(), any(type_.num_fields for type_ in types)


def _in_utc(type_: pa.DataType) -> pa.DataType:
    return pa.timestamp(type_.unit, "UTC") if _is.is_timestamp(type_) and type_.tz else type_


def converted(data: pa.ChunkedArray, source: Kind, target: Kind) -> pa.ChunkedArray:
    objects = TypedCells(objects_of(data, source))
    if target.mark == ENCODED:
        return pa.chunked_array([cells.encoded(objects.cells)])
    type_, description = target.type.field("natural").type, target.description.cells
    if not source.has_values:
        array = pa.nulls(len(data), type_)
    elif type_ in _TEXT:
        try:
            array = natural.as_text(objects, is_json=description.kind == "json").cast(type_)
        except natural.NoNaturalForm:
            raise pa.ArrowInvalid("a cell cannot be written as text") from None
    else:
        array = pa.concat_arrays(chunks_of(cast(part_of(data, "natural") if source.mark else data, type_)))
    return pa.chunked_array([cells.paired(objects, array, description)])


def objects_of(data: pa.ChunkedArray, kind: Kind) -> list[Any]:
    if not kind.has_values and not kind.mark:
        return [MISSING[_gap(kind.description)]] * len(data)
    array = columns.reader(kind.final_description, len(data)).read(data).finish()
    objects: list[Any] = pd.Series(array, dtype=array.dtype).astype(object).tolist()
    return objects
