"""Keys as data really comes: strings, categories, dates, nulls and several columns."""

import datetime

import numpy as np
import pytest
from keys.tables import sales
from support import run, same

import opdef
import topi

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

RNG = np.random.default_rng(0)
X = RNG.integers(1, 100, 40)
PICKS, OTHERS = RNG.integers(0, 4, (2, 40))
WORDS = [["b", "", "ü", None][k] for k in PICKS]
WHOLE = [[2**60 + 1, 2**60, -1, None][k] for k in PICKS]
DATES = [[*(datetime.date(2024, 3, d) for d in (9, 1, 5)), None][k] for k in PICKS]
COLUMNS = {
    "list": lambda: WORDS,
    "mixed list": lambda: [[1, "1", 2.5, np.nan][k] for k in PICKS],
    "NumPy objects": lambda: np.array(WORDS, object),
    "NumPy objects with NaN": lambda: np.array([np.nan if x is None else x for x in WORDS], object),
    "NumPy dates": lambda: np.array(DATES, "M8[D]"),
    "pandas strings": lambda: pd.Series(WORDS),
    "pandas objects": lambda: pd.Series(DATES, dtype=object),
    "pandas categories": lambda: pd.Series(pd.Categorical(WORDS, ["ü", "unused", "", "b"])),
    "pandas integers": lambda: pd.array(WHOLE, "Int64"),
    "pandas index": lambda: pd.to_datetime(DATES).tz_localize("Asia/Tokyo"),
    "pandas periods": lambda: pd.Series(pd.to_datetime(DATES)).dt.to_period("D"),
    "pandas on Arrow": lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(DATES))),
    "Polars strings": lambda: pl.Series(WORDS),
    "Polars categories": lambda: pl.Series(WORDS, dtype=pl.Categorical),
    "Polars enum": lambda: pl.Series(WORDS, dtype=pl.Enum(["ü", "unused", "", "b"])),
    "Polars integers": lambda: pl.Series(WHOLE),
    "Polars dates": lambda: pl.Series(DATES),
    "Arrow strings": lambda: pa.chunked_array([WORDS[:7], WORDS[7:]]),
    "Arrow integers": lambda: pa.array(WHOLE),
    "Arrow dictionaries": lambda: pa.chunked_array(
        [pa.array(x).dictionary_encode() for x in (WORDS[:7], WORDS[7:])]
    ),
    "Arrow repeats": lambda: pa.DictionaryArray.from_arrays(
        np.where((PICKS == 0) & (OTHERS == 0), 4, PICKS), pa.array(["b", "", "ü", None, "b"])
    ),
}


def running(x, *keys):
    totals, result = {}, []
    for value, *key in zip(x, *keys):
        totals[*key] = totals.get((*key,), 0) + value
        result.append(totals[*key])
    return np.array(result)


@opdef.define
def total_so_far(x, *, by=None):
    return topi.recur(lambda total, x: (total + x, total + x), 0, x, by=by)[1]


@opdef.jit
def jitted(x, keys):
    return opdef.cumsum(x, by=keys)


@pytest.mark.parametrize("kind", COLUMNS)
def test_any_column_is_a_key_and_nulls_are_one_group(kind):
    column, expected = COLUMNS[kind](), running(X, PICKS)
    same(opdef.cumsum(X, by=column), expected)
    same(total_so_far(X, by=column), expected)
    same(jitted(X, column), expected)
    if "list" not in kind:
        same(opdef.cumsum(X, by=[column, OTHERS]), running(X, PICKS, OTHERS))
        same(jitted(X, [OTHERS, column]), running(X, PICKS, OTHERS))


@pytest.mark.parametrize("kind", COLUMNS)
def test_factorize_gives_positions_and_drops_nulls(kind):
    codes, labels = opdef.factorize(COLUMNS[kind]())
    assert codes.dtype == "int64" and np.array_equal(codes < 0, PICKS == 3)
    assert len(set(labels.tolist())) == len(labels) and len({*zip(codes, PICKS)}) == 4
    if "b" in labels.tolist():
        assert [labels[k] if k >= 0 else None for k in codes] == WORDS
    totals = opdef.sum(X, by=codes, num_groups=len(labels))
    same(totals[codes[PICKS != 3]], np.bincount(PICKS, X).astype(int)[PICKS[PICKS != 3]])


def test_a_long_column_is_factorised_in_pieces():
    picks = np.sort(np.random.default_rng(0).integers(0, 50, 600_000))[::-1]
    words = pd.Series(picks.astype(str)).mask(picks == 7)
    codes, labels = opdef.factorize(words)
    assert np.array_equal(codes, words.factorize()[0])
    assert labels.tolist() == words.dropna().unique().tolist()


def test_a_categorical_keeps_its_codes():
    column = COLUMNS["pandas categories"]()
    codes, labels = opdef.factorize(column)
    assert codes.tolist() == column.cat.codes.tolist()
    assert labels.tolist() == column.cat.categories.tolist()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_several_columns(library):
    frame = library({"word": WORDS, "other": OTHERS})
    same(opdef.cumsum(X, by=frame), running(X, PICKS, OTHERS))
    for codes, labels in (opdef.factorize(frame), opdef.factorize(frame["word"], OTHERS)):
        rows = [None if word is None else (word, k) for word, k in zip(WORDS, OTHERS)]
        assert [labels[k] if k >= 0 else None for k in codes] == rows
        assert labels.tolist() == list(dict.fromkeys(filter(None, rows)))
    for bad in [(), (X, X[1:]), (np.ones((2, 2)),)]:
        with pytest.raises(opdef.ArgumentError, match="columns of one length"):
            opdef.factorize(*bad)


def test_several_integer_keys_never_collide(target):
    rng = np.random.default_rng(0)
    keys = [
        rng.choice([0, 2**32, -(2**63), -1], 40),
        rng.choice([0, -1], 40).astype("int8"),
        rng.choice([0, 2**32 - 1], 40).astype("uint32"),
    ]
    same(run(opdef.jit(lambda x, *k: topi.cumsum(x, by=k)), X, *keys), running(X, *keys))


def test_a_list_of_columns_is_several_keys_whatever_the_shape_of_the_data():
    x, expected = np.stack([X, X]), running(X, PICKS, OTHERS)
    same(opdef.cumsum(x, 1, by=[PICKS, OTHERS]), np.stack([expected] * 2))


def test_xarray_holds_labels_and_times():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(X, {"t": np.arange(40).astype("M8[D]"), "k": ("t", WORDS)}, "t")
    found = opdef.cumsum(x, by=x.k, times=x.t, window=np.timedelta64(40, "D"))
    same(found, running(X, PICKS))


def test_a_function_may_close_over_labels():
    column = np.array(WORDS, object)
    for f in (lambda x: topi.cumsum(x, by=column), lambda x: opdef.cumsum(x, by=[column, column])):
        same(opdef.jit(f)(X), running(X, PICKS))


def test_labels_go_through_the_transforms():
    words, x = pd.Series(WORDS), X.astype(float)
    expected = running(np.ones(40), PICKS[::-1])[::-1]
    same(opdef.grad(lambda x, k: opdef.cumsum(x, by=k).sum())(x, words), expected)
    same(opdef.vjp(jitted, x, words)[1](np.ones(40))[0], expected)
    same(opdef.jvp(jitted, (x, words), (x, None))[1], running(x, PICKS))
    same(opdef.vmap(jitted, (0, None))(np.stack([x, x]), words)[1], running(x, PICKS))
    assert "keyed scan" in jitted.profile(x, words) and "keyed scan" in jitted.explain()


def test_a_torch_tensor_gets_its_gradient_by_labels():
    x = pytest.importorskip("torch").ones(40, requires_grad=True)
    opdef.cumsum(x, by=pl.Series(WORDS)).sum().backward()
    same(x.grad.numpy(), running(np.ones(40, "float32"), PICKS[::-1])[::-1])


@pytest.mark.parametrize("column", [pd.Series(WORDS), np.array(DATES, "M8[D]")])
def test_codes_never_pass_for_numbers(column):
    for f in [
        lambda k: k,
        lambda k: k + 1,
        lambda k: k[1:],
        lambda k: topi.cumsum(k),
        lambda k: opdef.concatenate((k, k)),
        lambda k: topi.compute(k.shape, lambda i: k[i]),
        lambda k: topi.extern(np.copyto, [k], k.type),
    ]:
        with pytest.raises(opdef.ArgumentError, match="k: (expected numbers|.*datetime64)"):
            opdef.jit(f)(column)
    for by in (column, [PICKS, OTHERS]):
        with pytest.raises(opdef.ArgumentError, match="positions in the result; opdef.factorize"):
            opdef.sum(X, by=by, num_groups=4)


def test_labels_that_differ_are_still_refused():
    with pytest.raises(opdef.ArgumentError, match="their labels differ"):
        opdef.cumsum(pd.Series(X)[::-1], by=[pd.Series(WORDS), pd.Series(OTHERS)])


@pytest.mark.parametrize("dtype", ["int64", "Int32", "float64"])
@pytest.mark.parametrize("closed", ["right", "left"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.sweep(1)
def test_rolling_by_two_keys_agrees_with_pandas_and_polars(dtype, closed, library):
    frame = sales(dtype)
    own, keys = library(frame), ["shop", "item"]
    options = {"by": [own[k] for k in keys], "window": pd.Timedelta("1D"), "times": own["day"]}
    found = opdef.cumsum(own["sales"], exclusive=closed == "left", **options)
    expected = pd.concat(
        group.rolling("24h", on="day", closed=closed, min_periods=0).sales.sum()
        for _, group in frame.groupby(keys, dropna=False)
    )
    assert np.array_equal(found, expected.sort_index())
    rolled = pl.col("sales").rolling_sum_by("day", "24h", closed=closed).over(keys)
    theirs = pl.from_pandas(frame).select(rolled)["sales"].fill_null(0).to_numpy()
    # Polars also takes in the later rows of the same time, so only the last of them agrees.
    last = ~frame.duplicated([*keys, "day"], keep="last") | (closed == "left")
    assert np.array_equal(found[last], theirs[last])
