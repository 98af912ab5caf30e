"""polars DataFrame and Series. The details describe each dtype, since their Arrow forms change between releases."""

from __future__ import annotations

from typing import Any

import polars as pl
import pyarrow as pa

from airflow_xcom_offload.codecs import values
from airflow_xcom_offload.codecs.contract import Codec, FunctionCodec
from airflow_xcom_offload.codecs.tables.arrays import binary_array
from airflow_xcom_offload.codecs.tables.file import Selection
from airflow_xcom_offload.codecs.tables.header import ENCODED, Header
from airflow_xcom_offload.codecs.tables.state import Column, TableState
from airflow_xcom_offload.errors import MissingDependencyError, UnsupportedValueError

# Arrow has no 128-bit integers, and polars keeps categories outside the column.
_AS_TEXT = ("Int128", "UInt128", "Categorical", "Enum")


def _describe(dtype: Any) -> Any:
    """Return None if Arrow's own type says it all, and otherwise how to get this dtype from the stored one."""
    name = dtype.base_type().__name__
    if name == "Enum":
        return [name, dtype.categories.to_list()]
    if name == "Categorical" and (shared := getattr(dtype, "categories", None)) is not None and shared.name():
        return [name, shared.name(), shared.namespace(), str(shared.physical())]
    if name == "Categorical" and not hasattr(dtype, "categories"):
        return [name, dtype.ordering]
    if name in (*_AS_TEXT, "Object"):
        return [name]
    inner = [_describe(child) for child in _children(dtype)]
    return ["nested", *inner] if any(inner) else None


def _children(dtype: Any) -> list[Any]:
    if isinstance(dtype, pl.Struct):
        return [field.dtype for field in dtype.fields]
    if isinstance(dtype, pl.List | pl.Array):
        return [dtype.inner]
    return [dtype.key, dtype.value] if dtype.base_type().__name__ == "Map" else []


def _has_arrays(dtype: Any) -> bool:
    return isinstance(dtype, pl.Array) or any(map(_has_arrays, _children(dtype)))


def _converted(dtype: Any, description: Any, *, to_stored: bool) -> Any:
    """Turn a dtype into the one that is stored, or back."""
    if description is None:
        return dtype
    name, *details = description
    if name != "nested":
        return pl.String if to_stored else _leaf(name, details)
    inner = [_converted(*pair, to_stored=to_stored) for pair in zip(_children(dtype), details, strict=True)]
    if isinstance(dtype, pl.Struct):
        return pl.Struct([pl.Field(field.name, child) for field, child in zip(dtype.fields, inner, strict=True)])
    return pl.Array(inner[0], dtype.size) if isinstance(dtype, pl.Array) else type(dtype)(*inner)


def _leaf(name: str, details: list[Any]) -> Any:
    if name not in _AS_TEXT or not hasattr(pl, name):
        raise MissingDependencyError(f"this polars has no dtype {name}. Upgrade polars where this task runs.")
    if name != "Categorical":
        return getattr(pl, name)(*details)
    if not hasattr(pl, "Categories"):
        return pl.Categorical(*(details if len(details) == 1 else ()))
    if len(details) < 3:
        return pl.Categorical()
    width = {"UInt8": pl.UInt8, "UInt16": pl.UInt16, "UInt32": pl.UInt32}[details[2]]
    return pl.Categorical(pl.Categories(details[0], details[1], width))


def _column(series: pl.Series, description: Any) -> Column:
    if description == ["Object"]:
        return Column.of(binary_array(values.dumps_each(series.to_list())), ENCODED)
    stored = _converted(series.dtype, description, to_stored=True)
    has_arrays = _has_arrays(stored)

    def rows(start: int, stop: int) -> pa.Array:
        part = series.slice(start, stop - start)
        if has_arrays and len(part):  # Early releases of polars 1 export a slice of them with the wrong offset.
            part = part.gather(pl.int_range(len(part), eager=True))
        return (part.cast(stored) if description else part).to_arrow()

    # polars leaves the 16 bytes that each text cell takes out of its estimate.
    nbytes = int(series.estimated_size()) + (8 * len(series) if stored in (pl.String, pl.Binary) else 0)
    return Column(rows(0, 0).type, nbytes, rows, required=not series.null_count())


def _encode(all_series: list[pl.Series], height: int, codec: str, summary: str) -> TableState:
    descriptions = [_describe(series.dtype) for series in all_series]
    columns, fields = [], []
    for series, description in zip(all_series, descriptions, strict=True):
        try:
            columns.append(_column(series, description))
        except UnsupportedValueError as error:
            raise error.inside(f", column {series.name!r}") from error.__cause__
        fields.append(_field(series, columns[-1]))
    return TableState(Header(codec, descriptions), pa.schema(fields), columns, height, summary=summary)


def _field(series: pl.Series, column: Column) -> pa.Field:
    if hasattr(series.dtype, "ext_name"):  # Its name travels in the field's metadata.
        return series.clear().to_frame().to_arrow().schema.field(0)
    return column.field(series.name)


def _encode_frame(frame: pl.DataFrame) -> TableState:
    summary = f"polars DataFrame, {frame.height:,} × {frame.width:,}"
    return _encode(frame.get_columns(), frame.height, "polars.DataFrame", summary)


def _encode_series(series: pl.Series) -> TableState:
    return _encode([series], len(series), "polars.Series", f"polars Series, {len(series):,}")


def _decode_frame(selection: Selection) -> pl.DataFrame:
    names = selection.schema.names
    # polars would invent a name for a column called "".
    numbers = list(map(str, range(len(names))))
    pieces = [pl.DataFrame(piece.rename_columns(numbers) if "" in names else piece) for piece in selection.pieces]
    frame = pl.concat(pieces, rechunk=False)
    if "" in names:
        frame.columns = names
    descriptions = [selection.header.details[position] for position in selection.positions()]
    for position, description in enumerate(descriptions):
        if description == ["Object"]:
            cells = values.loads_each(frame.to_series(position).to_list())
            frame.replace_column(position, pl.Series(names[position], cells, pl.Object))
        elif description:
            series = frame.to_series(position)
            frame.replace_column(position, series.cast(_converted(series.dtype, description, to_stored=False)))
    return frame


def _refuse_lazy(frame: pl.LazyFrame) -> Any:
    raise UnsupportedValueError(
        "a polars LazyFrame is a plan, not data. Return frame.collect(), or offload(frame) to stream it."
    )


CODECS: dict[str, Codec] = {
    "polars.DataFrame": FunctionCodec((pl.DataFrame,), _encode_frame, _decode_frame),
    "polars.Series": FunctionCodec(
        (pl.Series,), _encode_series, lambda selection: _decode_frame(selection).to_series()
    ),
    "polars.LazyFrame": FunctionCodec((pl.LazyFrame,), _refuse_lazy, _refuse_lazy),
}
