"""Columns of pandas, Polars and Arrow: no null and no date becomes a number unnoticed."""

import datetime
import re
import subprocess
import sys

import numpy as np
import pytest
from support import same

import opdef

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
    steps = re.findall(r" (\.\w+\(.*?\))", str(caught.value).replace("...", "0"))
    assert steps
    return lambda x: [eval(f"x{step}", {"x": x, "pl": pl, "np": np}) for step in steps]


@pytest.mark.parametrize("kind", ["pandas series", "Polars series", "Arrow array"])
def test_an_integer_null_is_refused_with_remedies_that_work(target, kind):
    if target.kind == "cuda" and not target.device:
        pytest.skip("columns are in host memory")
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


DAYS = [datetime.date(1970, 1, 2), datetime.date(1970, 1, 4)]


@pytest.mark.parametrize(
    ("frame", "ticks"),
    [
        (pl.DataFrame({"x": [1.0, 2], "when": DAYS}), 1),
        (pl.DataFrame({"x": [1, 2], "when": [x - datetime.date(1970, 1, 1) for x in DAYS]}), 864e8),
        (pa.table({"x": [1.0, 2], "when": DAYS}), 1),
        (pd.DataFrame({"x": [1.0, 2], "when": np.array(DAYS, "datetime64[s]")}), 86400),
    ],
)
def test_a_date_column_is_named_with_its_conversion(frame, ticks):
    convert = advice(lambda x: opdef.cumsum(x, 0), frame, "the column 'when' of")
    (column,) = convert(frame["when"])
    assert opdef.cumsum(column).tolist() == [ticks, 4 * ticks]


@pytest.mark.parametrize("dtype", ["datetime64[D]", "timedelta64[s]"])
def test_an_array_of_dates_is_told_its_conversion(dtype):
    x = np.array([1, 3], dtype)
    (ticks,) = advice(opdef.cumsum, x, re.escape(f"got {dtype}; "))(x)
    same(opdef.cumsum(ticks), np.array([1, 4]))


@pytest.mark.parametrize(
    ("odd", "total"),
    [([True, True], 2), (pd.array([1, 2], "Int64"), 3), (pd.array([1, None], "Float64"), np.nan)],
)
def test_a_frame_of_mixed_dtypes_names_the_column_and_the_conversion(odd, total):
    frame = pd.DataFrame({"x": [1.0, 2], "odd": odd})
    (array,) = advice(opdef.cumsum, frame, "the column 'odd' of")(frame)
    same(opdef.sum(array, 0), np.array([3.0, total]))


def test_labels_are_ignored():
    a, b = pd.Series([1, 2], index=["p", "q"]), pd.Series([10, 20], index=["q", "p"])
    same(opdef.add(a, b), np.array([11, 22]))


def test_no_frame_library_is_imported():
    code = (
        "import sys, array, opdef; opdef.cumsum([array.array('i', [1])], target='generic');"
        "assert not {'pandas', 'polars', 'pyarrow', 'numpy.ma'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
