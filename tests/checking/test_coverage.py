"""`check` reaches every attr, implementation and reference, or its headline says otherwise."""

import enum
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np
import pytest

import opdef
import topi

X = np.array([1, -2, 3], "float32")


class Side(enum.Enum):
    LEFT, RIGHT = 0, 1


def headline(op, *examples, **options):
    return str(opdef.check(op, *examples, targets="generic", **options)).splitlines()[0]


def offer(op, compute, when=None):
    @op.register_strategy("generic")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(compute, "special", when=when)
        return strategy


def with_attr(annotation, default, compute, reference=None, name="option"):
    schema = attrs.make_class(
        "Options", {name: attrs.field(default=default, type=annotation)}, frozen=True
    )
    return opdef.define(name="op", attrs=schema, reference=reference)(compute)


def test_the_other_sizes_vary_while_a_when_holds():
    op = opdef.define(name="op")(lambda x, w: x * topi.sum(w))

    def first_row(x, w):
        return topi.broadcast_to(x[:1] * topi.sum(w), x.shape)

    offer(op, first_row, when=lambda x, w: w.shape[0] == 3)
    with pytest.raises(opdef.CheckError, match="special on generic gives other values") as caught:
        headline(op, np.ones((1, 4), "float32"), X)
    assert [x.shape for x in caught.value.inputs] == [(2, 1), (3,)]


@pytest.mark.parametrize(
    "when",
    [
        lambda x: x.shape[0] == 5,
        lambda x: x.shape[1] % 24 == 0,
        lambda x: x.shape[0] > 40 and x.shape[1] > 200,
    ],
)
def test_a_conditional_implementation_gets_as_many_cases_as_any_other(when, monkeypatch):
    monkeypatch.setattr("opdef.checking.trials._LENGTHS", [0, 1, 2, 17, 100, 513])
    op = opdef.define(name="op", reference=lambda x: 2 * x)(lambda x: 2 * x)
    offer(op, lambda x: x + x, when)
    report = opdef.check(op, X[:, None] * X, targets="generic")
    own, special = (int(row.detail.split()[0]) for row in report.rows if row.check == "values")
    assert own == special > 20 and not report.unchecked


FACTORS = {"half": 0.5, "twice": 2}


@pytest.mark.parametrize(
    ("annotation", "default", "factor"),
    [
        (tuple[int, int], (1, 1), lambda strides: strides[0]),
        (tuple[int, int], (1, 1), lambda strides: strides[1]),
        (tuple[int, int] | None, None, lambda pair: 1 if pair is None else pair[0] / pair[1]),
        (int | tuple[int, int], 1, lambda pair: 1 if isinstance(pair, int) else pair[1]),
        (tuple[int, ...], (1, 1), len),
        (tuple[tuple[int, int], ...], ((0, 0),), lambda pads: 1 + pads[0][1]),
        (tuple[float, bool], (0.5, False), lambda pair: 1 + pair[1]),
        (Sequence[float], attrs.Factory(lambda: (1.0, 2.0)), lambda weights: weights[1]),
        (Any, (1, 2), lambda pair: pair[1]),
        (float, 1e-9, lambda epsilon: 1 + epsilon),
        (float, np.inf, lambda limit: min(limit, 3)),
        (float | None, 0.5, lambda scale: 1 if scale is None else 0.5),
        (complex, 1j, abs),
        (int | str, "same", lambda padding: 1 if padding == "same" else 2),
        (str, "sum", lambda mode: 2 if mode == "max" else 1),
        (str | None, None, lambda mode: 2 if mode in ("max", "min") else 1),
        (Literal["a", "b", "c"], "a", lambda mode: 1 + (mode == "c")),
        (Side, Side.LEFT, lambda side: 1 + side.value),
    ],
)
def test_a_compute_that_ignores_an_attr(annotation, default, factor):
    usual = factor(default.factory() if isinstance(default, attrs.Factory) else default)
    op = with_attr(annotation, default, lambda a, x: x * usual, lambda a, x: x * factor(a.option))
    with pytest.raises(opdef.CheckError, match="other values than its reference") as caught:
        headline(op, X)
    assert factor(caught.value.attrs["option"]) != usual


def test_the_words_of_a_table_are_tried():
    op = with_attr(str, "half", lambda a, x: x / 2, lambda a, x: x * FACTORS[a.option])
    with pytest.raises(opdef.CheckError, match="option='twice'"):
        headline(op, X)


@pytest.mark.parametrize("given", ["float32", "float64", "int64"])
@pytest.mark.parametrize("annotation", [str | None, Any])
def test_a_compute_that_ignores_a_dtype(annotation, given):
    def reference(options, x):
        return x.astype(options.dtype or x.dtype)

    op = with_attr(annotation, None, lambda a, x: x + 0, reference, "dtype")
    with pytest.raises(opdef.CheckError, match="ignores dtype="):
        headline(op, X.astype(given))


def test_the_headline_names_an_attr_that_did_not_vary_unless_it_was_fixed():
    op = with_attr(str, "label", lambda a, x: -x)
    assert headline(op, X) == "op: no fault found, but not checked: the attr option"
    assert headline(op, X, attrs={"option": "other"}) == "op: no fault found"


def test_the_headline_names_a_value_that_the_reference_lacks():
    def reference(options, x):
        return {"a": -x, "b": -x}[options.option]

    op = with_attr(Literal["a", "b", "c"], "a", lambda a, x: -x, reference)
    assert headline(op, X).endswith("not checked: the attr option='c'")


def test_the_headline_names_an_implementation_that_never_applies():
    op = opdef.define(name="op")(lambda x: -x)
    offer(op, lambda x: x, when=lambda x: x.dtype == "int8")
    assert headline(op, X).endswith("not checked: the implementation special on generic")
    op.register_strategy("generic")(lambda *given: opdef.OpStrategy())
    assert headline(op, X).endswith("not checked: the strategy on generic")


def shifted(factor, reference):
    def compute(x, *, shift=None):
        return factor * x if shift is None else x - shift

    return opdef.define(name="op", reference=reference)(compute)


def test_a_reference_that_takes_any_keywords_is_used():
    op = shifted(1, lambda x, **named: x + named.get("shift", 0))
    with pytest.raises(opdef.CheckError, match="other values than its reference"):
        headline(op, X, shift=X)
    assert headline(op, X).endswith("not checked: the input shift")


def test_a_reference_that_lacks_a_keyword_judges_the_calls_without_it():
    with pytest.raises(opdef.CheckError, match="other values than its reference"):
        headline(shifted(2, lambda x: x), X, shift=X)
    found = headline(shifted(1, lambda x: x), X, shift=X)
    assert found.endswith("not checked: calls with shift= against the reference")


def test_an_implementation_that_lacks_a_keyword_gets_the_calls_without_it():
    op = shifted(1, None)
    offer(op, lambda x: -x)
    with pytest.raises(opdef.CheckError, match="special on generic gives other values"):
        headline(op, X, shift=X)


def test_the_headline_tells_of_a_disagreement_that_it_put_down_to_the_domain():
    op = opdef.define(name="op", reference=np.abs)(lambda x: topi.sqrt(x) ** 2)
    assert "only one of its compute and its reference gives NaN" in headline(op)
    assert headline(op, np.abs(X)) == "op: no fault found"


def test_the_headline_says_if_the_reference_refuses_most_cases():
    def picky(x):
        assert (x == X).all()
        return x

    op = opdef.define(name="op", reference=picky)(lambda x: x + 0)
    assert headline(op, X).endswith("not checked: most of the varied cases")


def test_an_axis_that_is_one_longer_than_another_varies_with_it():
    seen = set()

    def reference(edges, heights):
        seen.add((len(edges), len(heights)))
        return np.diff(edges) * heights

    op = opdef.define(name="op", reference=reference)(lambda e, h: (e[1:] - e[:-1]) * h)
    assert headline(op, np.arange(41.0), np.arange(40.0)) == "op: no fault found"
    assert {(1, 0), (18, 17), (1026, 1025)} <= seen
