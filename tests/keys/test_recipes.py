"""The recipes of docs/pandas.md, on columns of each kind, against pandas and Polars."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from keys.tables import sales
from numpy.testing import assert_allclose

from opdef.definition import registry

pd, pl = map(pytest.importorskip, ["pandas", "polars"])
pytestmark = [pytest.mark.slow, pytest.mark.ci]


@pytest.fixture(scope="module")
def recipes():
    page = (Path(__file__).parents[2] / "docs" / "pandas.md").read_text("utf-8")
    names = {"__name__": "recipes"}
    with mock.patch.dict(registry._ops):  # The gallery has operators of the same names.
        for name in ("ffill", "ewm_mean"):
            registry._ops.pop(name, None)
        exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return names


@pytest.fixture(params=["int32", "Int64", "float64"])
def frame(request):
    """`gaps` has nulls, so the page says to cast it to floats."""
    frame = sales(request.param)
    frame["sales"] += 2**30 * (request.param == "int32")
    gaps = frame.sales.mask(np.random.default_rng(0).random(len(frame)) < 0.3)
    return frame.assign(gaps=gaps.astype("float64"))


def by_shop(frame, method):
    return pd.concat(method(x) for _, x in frame.groupby("shop", dropna=False)).sort_index()


@pytest.mark.parametrize("name", ["sales", "gaps"])
def test_rolling_mean(recipes, frame, name):
    mean, table, day = recipes["rolling_mean"], pl.from_pandas(frame), pd.Timedelta("1D")
    found = mean(frame[name], window=5, min_periods=3)
    assert_allclose(found, frame[name].rolling(5, min_periods=3).mean())
    assert_allclose(found, table[name].cast(pl.Float64).rolling_mean(5, min_samples=3))
    found = mean(table[name], table["day"], table["shop"], window=day, min_periods=1)
    assert_allclose(found, by_shop(frame, lambda x: x.rolling("24h", on="day")[name].mean()))
    rolled = pl.col(name).cast(pl.Float64).rolling_mean_by("day", "24h").over("shop")
    last = ~frame.duplicated(["shop", "day"], keep="last")
    assert_allclose(found[last], table.select(rolled)[name].to_numpy()[last])


def test_rolling_std(recipes, frame):
    found = recipes["rolling_std"](frame.sales, window=20)
    assert_allclose(found, frame.sales.rolling(20, min_periods=1).std(), 1e-6)
    theirs = pl.from_pandas(frame)["sales"].cast(pl.Float64).rolling_std(20, min_samples=2)
    assert_allclose(found, theirs, 1e-6)


def test_ffill(recipes, frame):
    found = recipes["ffill"](frame.gaps, by=frame.shop)
    assert_allclose(found, by_shop(frame, lambda x: x.gaps.ffill()))
    theirs = pl.from_pandas(frame).select(pl.col("gaps").forward_fill().over("shop"))
    assert_allclose(found, theirs["gaps"])


def test_ewm_mean(recipes, frame):
    found = recipes["ewm_mean"](frame.sales, 0.3, by=frame.shop)
    assert_allclose(found, by_shop(frame, lambda x: x.sales.ewm(alpha=0.3).mean()))
    theirs = pl.from_pandas(frame).select(pl.col("sales").ewm_mean(alpha=0.3).over("shop"))
    assert_allclose(found, theirs["sales"])
