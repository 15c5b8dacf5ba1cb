"""What `numpy.asarray` would hide in a user's data: masks, nulls and dates.

Columns come from pandas, Polars and Arrow, none of which is imported here.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

_PLAIN = (int, float, np.generic)
_MAX_RANK = 64  # NumPy's. It refuses a deeper list, such as one that holds itself.
_OTHER = "leave it out or, if it holds numbers, convert it with "
TICKS = 'fill any NaT, and convert it to ticks with .astype("int64")'


class _Column(NamedTuple):
    """A column that would not arrive as it is. `remedy` is what to do about that."""

    name: Any
    dtype: Any
    has_nulls: bool
    remedy: str


def hidden_fault(value: Any) -> str | None:
    """Why `value`, or a part of a nested list, must not become a NumPy array. None if it may.

    Nulls among floats are no fault: they become NaN.
    """
    if isinstance(value, list | tuple):
        return next(filter(None, map(hidden_fault, _arrays_in(value))), None)
    if _is(value, "numpy.ma", "MaskedArray"):
        return "expected a plain array, got a masked one; call its filled()"
    if isinstance(value, np.ndarray):
        return None
    for name, dtype, has_nulls, remedy in _faulty_columns(value):
        which = "a column" if name in (None, "") else f"the column {name!r}"
        nulls = " with missing values" * has_nulls
        return f"expected numbers, got {which} of {dtype}{nulls}; {remedy}"
    return None


def _arrays_in(nested: Sequence[Any]) -> Iterator[Any]:
    """What a nested list holds beside numbers. One of numbers alone takes no loop in Python."""
    level = nested
    for _ in range(_MAX_RANK):
        kinds = {x for x in set(map(type, level)) if not issubclass(x, _PLAIN)}
        if not kinds:
            return
        if not kinds <= {list, tuple}:
            yield from (x for x in level if not isinstance(x, list | tuple))
            level = [x for x in level if isinstance(x, list | tuple)]
        level = list(chain.from_iterable(dict(zip(map(id, level), level)).values()))


def _is(value: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def _faulty_columns(value: Any) -> Iterator[_Column]:
    if _is(value, "pandas", "DataFrame"):
        for k, (name, dtype) in enumerate(zip(value.columns, value.dtypes)):
            if not (isinstance(dtype, np.dtype) and dtype.kind in "biufc"):
                yield from _of_pandas(name, value.iloc[:, k])
    elif _is(value, "pandas", "Series", "Index") or _is(
        value, "pandas.api.extensions", "ExtensionArray"
    ):
        yield from _of_pandas(getattr(value, "name", None), value)
    elif _is(value, "polars", "DataFrame", "Series"):
        for column in value.get_columns() if hasattr(value, "columns") else [value]:
            yield from _of_polars(column)
    elif _is(value, "pyarrow", "Table", "RecordBatch"):
        for name, column in zip(value.column_names, value.columns):
            yield from _of_arrow(name, column)
    elif _is(value, "pyarrow", "Array", "ChunkedArray"):
        yield from _of_arrow(None, value)


def _of_pandas(name: Any, column: Any) -> Iterator[_Column]:
    dtype = column.dtype
    kind = getattr(dtype, "categories", column).dtype.kind
    if kind in "mM":
        yield _Column(name, dtype, False, TICKS)
    elif kind not in "biufc":
        yield _Column(name, dtype, False, _OTHER + '.astype("float64")')
    elif kind not in "fc" and not isinstance(dtype, np.dtype) and column.isna().any():
        remedy = 'fill them with .fillna(...), or make them NaN with .astype("float64")'
        yield _Column(name, dtype, True, remedy)


def _of_polars(column: Any) -> Iterator[_Column]:
    polars, name, dtype = sys.modules["polars"], column.name, column.dtype
    if dtype == polars.Struct:
        for field in column.struct.unnest().get_columns():
            yield from _of_polars(field)
    elif dtype == polars.Array:
        yield from _of_polars(column.reshape((-1,))) if len(column) else ()
    elif dtype.is_temporal():
        yield _Column(name, dtype, False, "convert it to ticks with .to_physical()")
    elif not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
        yield _Column(name, dtype, False, _OTHER + ".cast(pl.Float64)")
    elif (dtype.is_integer() or dtype == polars.Boolean) and column.null_count():
        remedy = "fill them with .fill_null(...), or make them NaN with .cast(pl.Float64)"
        yield _Column(name, dtype, True, remedy)


def _of_arrow(name: Any, column: Any) -> Iterator[_Column]:
    types, dtype = sys.modules["pyarrow"].types, column.type
    if types.is_dictionary(dtype):
        yield from _of_arrow(name, column.cast(dtype.value_type))
    elif types.is_run_end_encoded(dtype) or hasattr(dtype, "storage_type"):
        for chunk in getattr(column, "chunks", [column]):
            yield from _of_arrow(name, chunk.storage if hasattr(chunk, "storage") else chunk.values)
    elif types.is_temporal(dtype):
        yield _Column(name, dtype, False, f'convert it to ticks with .cast("int{dtype.bit_width}")')
    elif not (types.is_integer(dtype) or types.is_boolean(dtype) or types.is_floating(dtype)):
        yield _Column(name, dtype, False, _OTHER + '.cast("float64")')
    elif column.null_count and not types.is_floating(dtype):
        remedy = 'fill them with .fill_null(...), or make them NaN with .cast("float64", False)'
        yield _Column(name, dtype, True, remedy)


def mixture(value: Any) -> str | None:
    """Why a frame of numbers became an array of objects, and what to do. None if it is no frame."""
    if _is(value, "pandas", "DataFrame"):
        names, dtypes = value.columns, list(value.dtypes)
        odd = [k for k, x in enumerate(dtypes) if not isinstance(x, np.dtype) or x.kind == "b"]
        if odd:
            return (
                f"expected columns with a common NumPy dtype, got the column {names[odd[0]]!r} of "
                f'{dtypes[odd[0]]}; convert the frame with .to_numpy("float64", na_value=np.nan), '
                "or pass one column at a time"
            )
    return None
