"""Labels, dates and spans as integers. Each frame library factorises its own columns."""

import datetime
import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topi.errors import ArgumentError
from topi.util.columns import columns_of, hidden_fault, is_several, misalignment, series_of

Array: TypeAlias = np.ndarray[Any, Any]

_PIECE = 1 << 18  # The fewest rows that are worth a thread.
_NAT = np.iinfo("int64").min


class Coding(NamedTuple):
    """What some integers stand for: dates or spans in the NumPy dtype `unit`, or else labels."""

    description: str
    unit: np.dtype[Any] | None = None
    has_nulls: bool = False
    is_positive: bool = True  # Of one span.
    complaint: str = ""  # The error for a use as numbers.


def encoded(value: Any, complaint: str) -> tuple[Array, Coding] | None:
    """Encode labels, dates or spans as (integers, `Coding`). Return None for other values."""
    is_masked = hasattr(value, "filled") or (isinstance(value, list) and hidden_fault(value))
    if is_masked or is_several(value):
        return None
    column = series_of(value)
    if column is None:
        try:
            array = _as_array(value)
        except ValueError:  # It is not rectangular.
            return None
        if array.dtype.kind not in "OSUTmM" or (array.dtype == object and not array.ndim):
            return None
    elif column.dtype.is_temporal() and str(column.dtype) != "Time":
        if str(column.dtype) == "Date":
            column = column.cast(sys.modules["narwhals"].Datetime("ms"))
        array = column.to_numpy()
    else:
        description = "integers with nulls" if column.dtype.is_integer() else "labels"
        return _of_column(column)[0], Coding(description, complaint=complaint)
    if array.dtype.kind in "mM":
        return ticks_of(array, complaint)
    return _of_array(array)[0], Coding("labels" if array.ndim else "a string", complaint=complaint)


def ticks_of(array: Array, complaint: str = "") -> tuple[Array, Coding]:
    """Return a datetime64 or timedelta64 `array` as (its int64 counts, their `Coding`)."""
    is_calendar = array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in ("Y", "M")
    array = array.astype("M8[D]" if is_calendar else array.dtype.newbyteorder("="), copy=False)
    ticks = array.view("int64")
    least = int(ticks.min(initial=1))
    description = "dates" if array.dtype.kind == "M" else "spans of time"
    is_positive = bool(ticks.ndim) or least > 0
    return ticks, Coding(description, array.dtype, least == _NAT, is_positive, complaint)


def _as_array(value: Any) -> Array:
    """`numpy.asarray`, but any span is a timedelta64, and a list's 1 does not become "1"."""
    value = value.as_py() if hasattr(value, "as_py") else value
    if isinstance(value, datetime.timedelta):
        return np.asarray(getattr(value, "asm8", None) or np.timedelta64(value))
    array = np.asarray(value)
    has_text = isinstance(value, list) and array.dtype.kind in "SU"
    return np.asarray(value, object) if has_text else array


def factorize(*columns: Any) -> tuple[np.ndarray[Any, np.dtype[np.int64]], Array]:
    """`(codes, labels)`: each row's position among the distinct `labels`, or -1 for a null.

    The codes are what a reduction takes as `by`, with `num_groups=len(labels)`. Labels come in the
    order of their first rows, or in a categorical's own order. With several columns, or a frame,
    each label is a tuple, and a row with a null in any column gets -1.
    """
    several = len(columns) != 1 or is_several(columns[0])
    flat = [x for given in columns for x in (columns_of(given) if is_several(given) else [given])]
    if why := misalignment([(f"column {k}", x) for k, x in enumerate(flat)]):
        raise ArgumentError(f"factorize: {why}")
    found = list(map(_with_labels, flat))
    shapes = {codes.shape for codes, _ in found}
    if len(shapes) != 1 or len(*shapes) != 1:
        raise ArgumentError(f"factorize: expected columns of one length, got the shapes {shapes}")
    codes, labels = found[0]
    if not several:
        return codes.astype("int64"), labels
    for own, names in found:
        pairs = codes.astype("int64") * len(names) + own
        codes, rows = _by_first_row(pairs, (codes < 0) | (own < 0))
    tuples = zip(*(names[own[rows]] for own, names in found))
    return codes.astype("int64"), np.fromiter(tuples, object, len(rows))


def _with_labels(value: Any) -> tuple[Array, Array]:
    column = series_of(value)
    codes, labels = _of_array(_as_array(value)) if column is None else _of_column(column)
    return codes, np.asarray(labels)


def _of_column(column: Any) -> tuple[Array, Any]:
    """Factorize a Narwhals series into (integer codes, distinct labels in its own library)."""
    native, library = column.to_native(), sys.modules[str(column.implementation)]
    if getattr(getattr(native, "dtype", None), "storage", "") == "pyarrow":
        native = sys.modules["pyarrow"].chunked_array(native)  # The strings of pandas.
    if hasattr(native, "dictionary_encode"):
        whole = _dictionary_encoded(native)
        if whole.dictionary.null_count or len(whole.dictionary.unique()) < len(whole.dictionary):
            whole = whole.dictionary_decode().dictionary_encode()
        return whole.indices.cast("int32").fill_null(-1).to_numpy(), whole.dictionary
    if column.implementation.is_polars():
        if native.dtype == library.Enum:
            labels, codes = native.dtype.categories, native.to_physical()
        else:
            labels = native.unique(maintain_order=True).drop_nulls()
            if native.dtype in (library.String, library.Categorical):
                codes = native.cast(library.Enum(labels.cast(library.String))).to_physical()
            else:
                places = library.Series(range(len(labels)), dtype=library.Int32)
                codes = native.replace_strict(labels, places, default=None)
        return codes.cast(library.Int32).fill_null(-1).to_numpy(), labels
    if str(native.dtype) == "category":
        return native.array.codes, native.array.categories
    codes, labels = native.factorize()
    return codes, labels


def _dictionary_encoded(column: Any) -> Any:
    """An Arrow column as one dictionary array. As many threads as Arrow may use share the work."""
    from concurrent.futures import ThreadPoolExecutor  # It loads `logging`, which is slow.

    arrow = sys.modules["pyarrow"]
    size = max(len(column) // arrow.cpu_count() + 1, _PIECE)
    first, *others = (column[k : k + size] for k in range(0, len(column) + 1, size))

    def encode(piece: Any) -> Any:
        return piece.dictionary_encode().combine_chunks()

    with ThreadPoolExecutor() as pool:
        found = pool.map(encode, others)
        return arrow.concat_arrays([encode(first), *found])


def _of_array(array: Array) -> tuple[Array, Array]:
    """The codes and labels of a NumPy array. None, NaN and NaT are nulls."""
    flat = array.ravel()
    if flat.dtype.kind in "OSUT":
        numbers: dict[Any, int] = {}
        try:
            each = map(numbers.setdefault, flat.tolist(), range(flat.size))
            keys = np.fromiter(each, "int64", flat.size)
        except TypeError as error:
            raise ArgumentError(f"expected labels that can be hashed: {error}") from None
        rows = np.fromiter(numbers.values(), "int64")[[not _is_null(x) for x in numbers]]
        places = np.full(flat.size, -1, _code_dtype(flat.size))
        places[rows] = np.arange(len(rows))
        return places[keys].reshape(array.shape), flat[rows]
    codes, rows = _by_first_row(flat, flat != flat)
    return codes.reshape(array.shape), flat[rows]


def _is_null(label: Any) -> bool:
    """Whether `label` is None, or is not plainly equal to itself, as NaN, NaT and `pandas.NA`."""
    is_itself = label == label
    return label is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def _by_first_row(keys: Array, nulls: Array) -> tuple[Array, Array]:
    """Return (a code per row, each code's first row) for `keys`. Rows in `nulls` get -1."""
    present, codes = np.flatnonzero(~nulls), np.full(len(keys), -1, _code_dtype(len(keys)))
    _, first, inverse = np.unique(keys[present], return_index=True, return_inverse=True)
    order = np.argsort(first)
    codes[present] = np.argsort(order)[inverse]
    return codes, present[first[order]]


def _code_dtype(count: int) -> str:
    return "int32" if count < 2**31 else "int64"
