"""What `numpy.asarray` would hide in a user's data: masks, nulls, dates and labels.

Columns come from pandas, Polars and Arrow, none of which is imported here.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

_PLAIN = (int, float, np.generic)
_BARE = (np.ndarray, *_PLAIN)
_MAX_RANK = 64  # NumPy's. It refuses a deeper list, such as one that holds itself.
_OTHER = "leave it out or, if it holds numbers, convert it with "
_TICKS = (
    "fill any missing value, convert it with {} to nanoseconds, which cover the years 1678 to "
    "2261, and give every date and span that it meets in nanoseconds too"
)


class _Column(NamedTuple):
    """A column that NumPy would convert wrongly. `remedy` tells the user what to do."""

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


def ticks(kind: str, method: str = "astype") -> str:
    """Advice on converting dates (NumPy `kind` "M") or time spans to integers of one unit."""
    name = "datetime64" if kind == "M" else "timedelta64"
    return _TICKS.format(f'.{method}("{name}[ns]").astype("int64")')


def is_frame(value: Any) -> bool:
    return not isinstance(value, _BARE) and (
        _is(value, "pandas", "DataFrame")
        or _is(value, "polars", "DataFrame")
        or _is(value, "pyarrow", "Table", "RecordBatch")
    )


def is_several(value: Any) -> bool:
    """Whether `value` is a frame or a list of columns."""
    listed = value if isinstance(value, list) else ()
    return is_frame(value) or any(np.ndim(x) for x in _arrays_in(listed))


def rounding(value: Any) -> str | None:
    """Why a frame must not become floats: one of its columns has integers that would round."""
    for name, found in _columns(value, "bfc") if is_frame(value) else ():
        column = np.asarray(found)
        if column.dtype.kind in "iu" and ((column > 2**53) | (column < -(2**53))).any():
            return (
                f"the column {name!r} has integers past 2**53, which would be rounded to the "
                "frame's common dtype; pass one column at a time, or cast that column to float64"
            )
    return None


def misalignment(named: Sequence[tuple[str, Any]]) -> str | None:
    """An error message if pandas would align two of the `named` inputs by label, or None."""
    named = [pair for pair in named if not isinstance(pair[1], _BARE)]
    if not named or "pandas" not in sys.modules:
        return None
    labelled = [
        (name, x.axes)
        for name, value in named
        for x in (_arrays_in(value) if isinstance(value, list) else [value])
        if _is(x, "pandas", "Series", "DataFrame")
    ]
    for (name, axes), (other, others) in combinations(sorted(labelled, key=lambda x: len(x[1])), 2):
        for labels in axes:
            alike = [x for x in others if len(x) == len(labels)]
            if alike and not any(map(labels.equals, alike)):
                return (
                    f"{name}, {other}: their labels differ, and opdef pairs elements by position; "
                    "line them up with reindex, or call to_numpy() if their positions are right"
                )
    return None


def _arrays_in(nested: Sequence[Any]) -> Iterator[Any]:
    """Yield the items of a nested list that are not numbers. Lists of numbers are skipped fast."""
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
    kind: type = type(value)
    return _derives(kind, module, classes)


@lru_cache(maxsize=1024)
def _derives(kind: type, module: str, classes: tuple[str, ...]) -> bool:
    loaded = sys.modules.get(module)
    return issubclass(kind, tuple(getattr(loaded, name, ()) for name in classes))


def _columns(frame: Any, skipped: str) -> Iterator[tuple[Any, Any]]:
    """Yield each (name, column) of `frame`. pandas columns of the `skipped` kinds are left out."""
    if _is(frame, "pandas", "DataFrame"):
        for k, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes)):
            if not (isinstance(dtype, np.dtype) and dtype.kind in skipped):
                yield name, frame.iloc[:, k]
    elif _is(frame, "polars", "DataFrame"):
        yield from zip(frame.columns, frame.get_columns())
    else:
        yield from zip(frame.column_names, frame.columns)


def _faulty_columns(value: Any) -> Iterator[_Column]:
    for name, column in _columns(value, "biufc") if is_frame(value) else [(None, value)]:
        if _is(column, "pandas", "Series", "Index") or _is(
            column, "pandas.api.extensions", "ExtensionArray"
        ):
            yield from _of_pandas(getattr(column, "name", None), column)
        elif _is(column, "polars", "Series"):
            yield from _of_polars(column)
        elif _is(column, "pyarrow", "Array", "ChunkedArray"):
            yield from _of_arrow(name, column)


def _of_pandas(name: Any, column: Any) -> Iterator[_Column]:
    dtype = column.dtype
    kind = getattr(dtype, "categories", column).dtype.kind
    if kind in "mM":
        yield _Column(name, dtype, False, ticks(kind, "to_numpy"))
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
        spans = {polars.Duration: ".dt.total_nanoseconds()", polars.Time: ".to_physical()"}
        yield _Column(name, dtype, False, _TICKS.format(spans.get(type(dtype), '.dt.epoch("ns")')))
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
        unit = "duration" if types.is_duration(dtype) else "timestamp"
        unit = "time64" if types.is_time(dtype) else unit
        yield _Column(name, dtype, False, _TICKS.format(f'.cast("{unit}[ns]").cast("int64")'))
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
