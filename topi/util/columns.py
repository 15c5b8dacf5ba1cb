"""What `numpy.asarray` would hide in a user's data: masks, nulls, dates and labels.

Narwhals recognises the columns of pandas, Polars and Arrow. It is imported when one may have come.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np

_PLAIN = (int, float, np.generic)
_BARE = (np.ndarray, *_PLAIN)
_NESTED = (str, bytes, list, tuple)
_MAX_RANK = 64  # NumPy's. It refuses a deeper list, such as one that holds itself.
_FLOATS = 'numpy.asarray(column, "float64")'


def series_of(value: Any) -> Any:
    """`value` as a Narwhals series, or None if it is not a column of a frame library."""
    if isinstance(value, (*_BARE, list, tuple)):
        return None
    import narwhals

    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value, copy=False)
    if arrow and isinstance(value, arrow.Array):
        value = arrow.chunked_array([value])
    found = narwhals.from_native(value, series_only=True, pass_through=True)
    return found if isinstance(found, narwhals.Series) else None


def is_frame(value: Any) -> bool:
    """Whether `value` is a data frame in memory."""
    if not hasattr(type(value), "columns"):
        return False
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(value) or hasattr(value, "column_names")  # Or an Arrow batch.


def is_several(value: Any) -> bool:
    """Whether `value` is a frame, or a list or a tuple of columns."""
    listed = value if isinstance(value, list | tuple) else ()
    has_axes = (getattr(x, "ndim", hasattr(x, "__len__")) for x in _beside(listed))
    return is_frame(value) or any(has_axes)


def columns_of(several: Any) -> list[Any]:
    """The columns of a frame, or the items of a list."""
    return [x for _, x in _named_columns(several)] if is_frame(several) else list(several)


def hidden_fault(value: Any) -> str | None:
    """Why `value`, or a part of a nested list, must not become a NumPy array. None if it may.

    Nulls among floats are no fault: they become NaN.
    """
    if isinstance(value, list | tuple):
        return next(filter(None, map(hidden_fault, _arrays_in(value))), None)
    if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        return "expected a plain array, got a masked one; call its filled()"
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind in "biufc":
        return None
    named = _named_columns(value, "biufc") if is_frame(value) else [(None, value)]
    columns = ((name, x) for name, column in named if (x := series_of(column)) is not None)
    return next(filter(None, (_fault(name or x.name, x) for name, x in columns)), None)


def _fault(name: Any, column: Any) -> str | None:
    """Return an error message if the Narwhals series `column` is not plain numbers, else None."""
    import narwhals as nw

    dtype = column.dtype
    if dtype == nw.Struct:
        fields = (_fault(x.name, column.struct.field(x.name)) for x in dtype.fields)
        return next(filter(None, fields), None)
    which = "a column" if name in (None, "") else f"the column {name!r}"
    native = column.to_native()
    got = f"expected numbers, got {which} of {getattr(native, 'dtype', None) or native.type}"
    if dtype == nw.Time:
        return f"{got}; by= takes it as it is, and a cast to int64 gives its ticks since midnight"
    if dtype.is_temporal():
        return f"{got}; {ticks('m' if dtype == nw.Duration else 'M')}"
    decoded = getattr(getattr(native, "type", None), "value_type", None)  # Of an Arrow encoding.
    empty = native[:0] if decoded is None else sys.modules["pyarrow"].array([], decoded)
    kind = np.asarray(empty).dtype.kind  # What NumPy makes of the column when it has no nulls.
    if kind not in "biufc" or dtype == nw.List:
        return f"{got}; leave it out or, if it holds numbers, convert it with {_FLOATS}"
    if kind in "fc":
        return None
    is_encoded = not (dtype.is_integer() or dtype == nw.Boolean)  # Its nulls may lie deeper.
    if column.null_count() or (is_encoded and np.asarray(native).dtype.kind != kind):
        fill = "column.fillna(...)" if hasattr(native, "fillna") else "column.fill_null(...)"
        return f"{got} with missing values; fill them with {fill}, or make them NaN with {_FLOATS}"
    return None


def ticks(kind: str) -> str:
    """Return advice on converting dates (`kind` "M") or spans to int64 nanoseconds."""
    name = "datetime64" if kind == "M" else "timedelta64"
    return (
        "by= and times= take it as it is; for arithmetic, fill any missing value and convert it "
        f'with numpy.asarray(column, "{name}[ns]").astype("int64") to nanoseconds, which cover the '
        "years 1678 to 2261, as every span that it meets must be"
    )


def rounding(value: Any) -> str | None:
    """Return an error message if the frame `value` has integers that floats round, else None."""
    for name, found in _named_columns(value, "bfc") if is_frame(value) else ():
        column = np.asarray(found)
        if column.dtype.kind in "iu" and ((column > 2**53) | (column < -(2**53))).any():
            return (
                f"the column {name!r} has integers past 2**53, which would be rounded to the "
                "frame's common dtype; pass one column at a time, or cast that column to float64"
            )
    return None


def mixture(value: Any) -> str | None:
    """Return an error message if a pandas frame has a column that is not NumPy numbers, or None."""
    for name, column in _named_columns(value, "iufc") if _is_pandas(value, "DataFrame") else ():
        return (
            f"expected columns with a common NumPy dtype, got the column {name!r} of "
            f'{column.dtype}; convert the frame with frame.to_numpy("float64", na_value=np.nan), '
            "or pass one column at a time"
        )
    return None


def misalignment(named: Sequence[tuple[str, Any]]) -> str | None:
    """Return an error message if two pandas inputs in `named` have different labels, else None."""
    named = [pair for pair in named if not isinstance(pair[1], _BARE)]
    if not named or "pandas" not in sys.modules:
        return None
    labelled = [
        (name, x.axes)
        for name, value in named
        for x in (_arrays_in(value) if isinstance(value, list) else [value])
        if _is_pandas(x, "Series") or _is_pandas(x, "DataFrame")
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


def _beside(items: Sequence[Any]) -> Iterator[Any]:
    """Yield the `items` that are not numbers, strings, lists or tuples. Fast if there are none."""
    kinds = {x for x in set(map(type, items)) if not issubclass(x, (*_PLAIN, *_NESTED))}
    return (x for x in items if type(x) in kinds) if kinds else iter(())


def _arrays_in(nested: Sequence[Any]) -> Iterator[Any]:
    """Yield the items at any depth of the list `nested` that are not numbers, strings or lists."""
    level = nested
    for _ in range(_MAX_RANK):
        yield from _beside(level)
        if not any(issubclass(x, list | tuple) for x in set(map(type, level))):
            return
        lists = {id(x): x for x in level if isinstance(x, list | tuple)}
        level = list(chain.from_iterable(lists.values()))


def _is_pandas(value: Any, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), name, ()))


def _named_columns(frame: Any, skipped: str = "") -> Iterator[tuple[Any, Any]]:
    """Yield (name, column) from `frame`. In pandas, for speed, omit the dtype kinds `skipped`.

    Narwhals would refuse a pandas frame with repeated names, and does not know Arrow's batches.
    """
    if _is_pandas(frame, "DataFrame"):
        for k, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes)):
            if not (isinstance(dtype, np.dtype) and dtype.kind in skipped):
                yield name, frame.iloc[:, k]
    else:
        yield from ((x, frame[x]) for x in getattr(frame, "column_names", None) or frame.columns)
