"""Columns of pandas, Polars and Arrow: no null and no date becomes a number unnoticed."""

import contextlib
import datetime
import functools
import re
import subprocess
import sys

import numpy as np
import pytest
from support import function_of, same

import opdef
import topi

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])


def _nullable(values, dtype):
    name = "boolean" if dtype == "bool" else dtype.capitalize().replace("Ui", "UI")
    return pd.array(values, name)


def _arrow(values, dtype):
    return pa.array(values, pa.from_numpy_dtype(np.dtype(dtype)))


# Name -> a function of (a list with None for a null, a NumPy dtype's name).
COLUMNS = {
    "pandas array": _nullable,
    "pandas series": lambda *x: pd.Series(_nullable(*x), index=range(len(x[0]), 0, -1)),
    "pandas on Arrow": lambda *x: pd.Series(pd.arrays.ArrowExtensionArray(_arrow(*x))),
    "pandas index": lambda *x: pd.Index(_nullable(*x)),
    "pandas frame": lambda *x: pd.DataFrame({"n": _nullable(*x)}),
    "Polars series": lambda *x: pl.Series("n", _arrow(*x)),
    "Polars frame": lambda *x: pl.DataFrame({"n": _arrow(*x)}),
    "Polars struct": lambda *x: pl.DataFrame({"n": _arrow(*x)}).to_struct(),
    "Polars array": lambda *x: pl.Series(_arrow(*x)).reshape((-1, 1)),
    "Arrow array": _arrow,
    "Arrow chunks": lambda v, t: pa.chunked_array([_arrow(v[:1], t), _arrow(v[1:], t)]),
    "Arrow dictionary": lambda *x: _arrow(*x).dictionary_encode(),
    "Arrow table": lambda *x: pa.table({"n": _arrow(*x)}),
    "Arrow batch": lambda *x: pa.record_batch({"n": _arrow(*x)}),
    "list of series": lambda *x: [[pl.Series(_arrow(*x))]],
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_arrives_exactly_or_is_refused(kind):
    rng = np.random.default_rng(0)
    for dtype in ["bool", "int8", "uint32", "int64", "float32", "float64"] * 6:
        exact = (rng.integers(0, 4, rng.integers(1, 6)) * (2**53 + 1)).astype(dtype)
        nulls = rng.random(len(exact)) < rng.choice([0, 0.5])
        column = COLUMNS[kind]([None if n else x for x, n in zip(exact.tolist(), nulls)], dtype)
        if nulls.any() and exact.dtype.kind != "f":
            with pytest.raises(opdef.ArgumentError, match="x: .* with missing values; fill"):
                opdef.reshape(column, -1, target="generic")
            continue
        result = opdef.reshape(column, -1, target="generic")
        assert type(result) is np.ndarray
        same(result, np.where(nulls, np.nan, exact) if nulls.any() else exact)


def advice(call, data, message):
    """`data` after each conversion that the error of `call` spells out."""
    with pytest.raises(opdef.ArgumentError, match=message) as caught:
        call(data)
    steps = re.findall(r"with (\w+(?:\.\w+\(.*?\))+)", str(caught.value).replace("...", "0"))
    assert steps
    return lambda x: [
        eval(step, {"column": x, "frame": x, "numpy": np, "np": np}) for step in steps
    ]


@pytest.mark.parametrize("kind", ["pandas series", "Polars series", "Arrow array"])
def test_an_integer_null_is_refused_with_remedies_that_work(cpu_target, kind):
    column = COLUMNS[kind]([2**53 + 1, None, 3], "int64")
    filled, floats = advice(opdef.cumsum, column, "cumsum: data: .*missing values")(column)
    same(opdef.cumsum(filled), np.array([2**53 + 1, 2**53 + 1, 2**53 + 4]))
    same(opdef.cumsum(floats), np.array([2.0**53, np.nan, np.nan]))
    with pytest.raises(opdef.ArgumentError, match="where: condition: .*missing values"):
        opdef.where(COLUMNS[kind]([1, None, 0], "int64"), 1, 2)


def test_other_encodings_hide_no_null():
    values = pa.array([1, None])
    for column in [
        pd.Series([1, None], dtype="category"),
        pa.DictionaryArray.from_arrays([0, 1], values),
        pa.RunEndEncodedArray.from_arrays([1, 2], values),
        pa.chunked_array([pa.ExtensionArray.from_storage(pa.opaque(values.type, "", ""), values)]),
    ]:
        with pytest.raises(opdef.ArgumentError, match="missing values"):
            opdef.const(column)


def test_a_masked_array_is_refused_at_any_depth_of_a_list():
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = rng.integers(1, 4, rng.integers(2, 5))
        nested = holder = np.ones(shape).tolist()
        *path, last = rng.integers(0, shape[: rng.integers(1, len(shape) + 1)])
        for k in path:
            holder = holder[k]
        holder[last] = np.array(holder[last])
        same(opdef.const(nested).value, np.ones(shape))
        holder[last] = np.ma.masked_equal(holder[last], 1)
        with pytest.raises(opdef.ArgumentError, match="cumsum: data: .* got a masked one"):
            opdef.cumsum(nested)


DAYS = np.array([1, 3], "datetime64[D]")
SPANS = DAYS - np.datetime64(0, "D")
NANOSECONDS = np.array([1, 4]) * 86400 * 10**9  # Of their running total.


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table, pd.DataFrame])
@pytest.mark.parametrize(
    "when",
    [
        DAYS.tolist(),
        SPANS.tolist(),
        DAYS.astype("M8[ms]"),
        DAYS.astype("M8[us]"),
        SPANS.astype("m8[ns]"),
    ],
)
def test_the_advice_for_dates_and_spans_gives_nanoseconds_in_any_unit(library, when):
    if library is pd.DataFrame and isinstance(when[0], datetime.date):
        when = DAYS  # pandas keeps Python's dates as objects.
    frame = library({"x": [1.0, 2], "when": when})
    convert = advice(lambda x: opdef.cumsum(x, 0), frame, "the column 'when' of.*nanoseconds")
    (column,) = convert(frame["when"])
    same(opdef.cumsum(column), NANOSECONDS)


@pytest.mark.parametrize(
    "x",
    [
        DAYS,
        SPANS.astype("m8[us]"),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Index(SPANS),
        pl.Series(DAYS.astype("M8[us]")).dt.replace_time_zone("UTC"),
        pa.array(DAYS.astype("M8[s]"), pa.timestamp("s", "UTC")),
    ],
)
def test_an_array_of_dates_is_told_its_conversion(x):
    (ticks,) = advice(opdef.cumsum, x, "to nanoseconds")(x)
    same(opdef.cumsum(ticks), NANOSECONDS)


@pytest.mark.parametrize(
    ("library", "int64", "ticks"),
    [(pl.Series, pl.Int64, 2 * 10**9), (pa.array, "int64", 2 * 10**6)],
)
def test_a_time_of_day_is_told_its_conversion(library, int64, ticks):
    x = library([datetime.time(0, 0, 2)])
    with pytest.raises(opdef.ArgumentError, match="a cast to int64 gives its ticks since midnight"):
        opdef.cumsum(x)
    same(opdef.cumsum(x.cast(int64)), np.array([ticks]))


@pytest.mark.parametrize(
    ("odd", "total"),
    [([True, True], 2), (pd.array([1, 2], "Int64"), 3), (pd.array([1, None], "Float64"), np.nan)],
)
def test_a_frame_of_mixed_dtypes_names_the_column_and_the_conversion(odd, total):
    frame = pd.DataFrame({"x": [1.0, 2], "odd": odd})
    (array,) = advice(opdef.cumsum, frame, "the column 'odd' of")(frame)
    same(opdef.sum(array, 0), np.array([3.0, total]))


FRAME = pd.DataFrame({"v": [3.0, 1, 2], "w": [1.0, 10, 100], "a": [0, 0, 1], "b": [0, 1, 1]})
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.table]


def test_labels_that_differ_are_refused():
    v, w, values = FRAME.v.sort_values(), FRAME.w, FRAME[["v", "w"]]
    for call in [
        lambda: opdef.sum(v, by=FRAME.a, num_groups=2),
        lambda: opdef.subtract(v, w),
        lambda: opdef.subtract(w[1:], w[:-1]),
        lambda: opdef.subtract(values, FRAME[["w", "v"]]),
        lambda: opdef.subtract(values, values.mean()[::-1]),
        lambda: opdef.cumsum(values.sort_values("v"), 0, by=FRAME.a),
        lambda: opdef.stack((v, w)),
        lambda: opdef.cumsum([v, w], 0),
        lambda: opdef.jit(lambda x, y: x - y)(v, w),
        lambda: opdef.grad(lambda x, y: (x * y).sum())(v, w),
        lambda: opdef.vmap(lambda x, y: x * y)(v, w),
        lambda: opdef.build(function_of(opdef.add, np.ones(3), np.ones(3)))(v, w),
    ]:
        with pytest.raises(opdef.ArgumentError, match="their labels differ.*reindex"):
            call()


def test_what_is_not_refused_has_the_values_of_pandas():
    rng, met = np.random.default_rng(0), 0
    for _ in range(100):
        rows, columns = (rng.permutation(2), rng.permutation(2) + 5), (["p", "q"], ["q", "p"])
        a, b = (
            pd.DataFrame(rng.random((2, 2)), rows[rng.integers(2)], columns[rng.integers(2)])
            for _ in range(2)
        )
        a, b = [(a, b), (a["p"], b["q"]), (a, b.iloc[0])][rng.integers(3)]
        with contextlib.suppress(opdef.ArgumentError):
            same(opdef.subtract(a, b, target="generic"), (a - b).reindex_like(a))
            met += 1
    assert 20 < met < 80
    same(opdef.subtract(FRAME.v.sort_values().to_numpy(), FRAME.w), np.array([0.0, -8, -97]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("target", ["generic", "llvm"])
def test_a_scan_does_not_run_the_columns_of_a_frame_together(library, target):
    frame = library(FRAME[["v", "w"]])
    for scan in [
        opdef.cumsum,
        functools.partial(opdef.cummax, window=2),
        functools.partial(opdef.cumsum, window=np.full(6, 2)),
        functools.partial(opdef.cumsum, by=np.zeros(6, int)),
        opdef.jit(lambda x: topi.cumsum(x * 2, exclusive=True)),
    ]:
        with pytest.raises(opdef.ArgumentError, match="run its columns together; pass axis=0"):
            scan(frame, target=target)
    same(opdef.cumsum(frame, 0, target=target), FRAME[["v", "w"]].cumsum())
    same(opdef.cumsum(library(FRAME[["v"]]), target=target), FRAME.v.cumsum())
    same(opdef.sum(frame, target=target), np.float64(117))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_does_not_round_its_integers(library):
    for large in (2**53 + 1, -(2**63) + 1, np.uint64(2**64 - 1)):
        with pytest.raises(opdef.ArgumentError, match="the column 'n' has integers past 2"):
            opdef.cumsum(library(pd.DataFrame({"x": [0.5], "n": [large]})), 0)
    exact = pd.DataFrame({"x": [0.5], "n": [2**53]})
    same(opdef.cumsum(library(exact), 0), np.array([[0.5, 2**53]]))


def test_no_frame_library_is_imported():
    code = (
        "import sys, array, opdef; opdef.cumsum([array.array('i', [1])], target='generic');"
        "assert not {'pandas', 'polars', 'pyarrow', 'numpy.ma'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
