"""Right operators, of the kinds on which a careless checker would cry wolf."""

import enum
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Literal

import attrs
import ml_dtypes
import numpy as np
import pytest

import opdef
import topi

rng = np.random.default_rng(0)
NORMAL = rng.standard_normal((4, 50), "float32")
POSITIVE = rng.uniform(0.1, 3, (4, 50)).astype("float32")
ONES = np.ones(8, "float32")


def passes(op, *examples, **options):
    report = opdef.check(op, *examples, targets=["generic", "llvm"], **options)
    (cases,) = (row.detail for row in report.rows if row.subject == f"{op.name}.generic on llvm"
                and row.check == "values")  # fmt: skip
    assert int(cases.split()[0]) > 20
    return report


def along_rows(binop, identity, reference, **options):
    def compute(x):
        return topi.scanop(x, binop, identity, axis=-1, **options)

    return opdef.define(name="rows", reference=reference)(compute)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "examples",
    [(), (ONES,), (10 * NORMAL[0],), (POSITIVE[0].astype("f8"),), (POSITIVE[0].astype("f2"),)],
)
def test_a_float_product(examples):
    passes(along_rows(operator.mul, 1, lambda x: np.cumprod(x, -1)), *examples)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "int8", "uint64"])
def test_a_sum_whose_reference_rounds_or_wraps_otherwise(dtype):
    passes(
        along_rows(operator.add, 0, lambda x: np.cumsum(x, -1)), (30 * POSITIVE[0]).astype(dtype)
    )


def matrix_product(early, late):
    (a, b, c, d), (e, f, g, h) = early, late
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    "examples",
    [(), (rng.standard_normal((9, 2, 2), "float32"),), (np.ones((9, 2, 2)),),
     (rng.integers(-3, 4, (9, 2, 2)),)],
)  # fmt: skip
def test_a_scan_of_two_by_two_matrices(examples):
    def reference(m):
        out = m.copy()
        for t in range(1, len(m)):
            out[t] = out[t - 1] @ m[t]
        return out

    @opdef.define(reference=reference)
    def chained(m):
        parts = tuple(m[:, i, j] for i in (0, 1) for j in (0, 1))
        parts = topi.scanop(parts, matrix_product, (1, 0, 0, 1), axis=0)
        return topi.concatenate([x[:, None] for x in parts], 1).reshape(m.shape[0], 2, 2)

    passes(chained, *examples)


@pytest.mark.slow
@pytest.mark.parametrize("examples", [(), (ONES,), (POSITIVE[0],)])
@pytest.mark.parametrize(
    ("compute", "reference"),
    [
        (lambda x: topi.exp(topi.cumsum(topi.log(x), -1) / 1e3),
         lambda x: np.exp(np.cumsum(np.log(np.abs(x)), -1) / 1e3)),
        (lambda x: topi.scanop(x, lambda a, b: topi.sqrt(a * a + b * b), 0, -1),
         lambda x: np.hypot.accumulate(x, -1)),
        (lambda x: topi.scanop(x, lambda a, b: 1 / (1 / a + 1 / b), np.inf, -1),
         lambda x: 1 / np.cumsum(1 / x, -1)),
    ],
    ids=["logarithms", "norm", "resistors"],
)  # fmt: skip
def test_a_domain_of_positive_numbers(compute, reference, examples):
    passes(opdef.define(name="positive_only", reference=reference)(compute), *examples)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("binop", "identity", "examples"),
    [
        (lambda a, b: a + b - a * b, 0, ()),
        (lambda a, b: (a + b) / (1 + a * b), 0, ()),
        (lambda a, b: a * b / (a + b), np.inf, (POSITIVE[0],)),
    ],
    ids=["either", "velocities", "identity in the limit"],
)
def test_a_binop_that_cancels_or_has_a_pole(binop, identity, examples):
    passes(along_rows(binop, identity, None), *examples)


def test_a_binop_that_is_associative_only_in_the_examples_range_gets_a_remark():
    capped = along_rows(lambda a, b: topi.minimum(a + b, 5), 0, None, associative=True)
    (row,) = (row for row in passes(capped, POSITIVE[0]).rows if row.check == "laws")
    assert not row.ran and "not associative" in row.detail


@pytest.mark.parametrize("loop_ndim", [None, 1])
def test_a_binop_that_runs_in_order_need_obey_no_law(loop_ndim):
    def reference(x):
        return np.array(list(itertools.accumulate(x, lambda a, b: a / 2 + b)), x.dtype)

    passes(along_rows(lambda a, b: a / 2 + b, 0, reference, loop_ndim=loop_ndim), NORMAL[0])


def test_a_sum_that_does_not_fit_is_refused_and_is_no_fault():
    op = opdef.define(name="total", reference=np.cumsum)(lambda x: topi.cumsum(x))
    report = opdef.check(op, np.int8([1, 2, 3]), targets=["generic", "llvm"])
    assert any("RangeError" in row.detail for row in report.rows if not row.ran)


def test_a_reference_that_raises_marks_the_domain():
    def reference(x):
        if (np.diff(x) < 0).any():
            raise ValueError("x must ascend")
        return x

    report = opdef.check(along_rows(topi.maximum, -np.inf, reference), ONES, targets="llvm")
    assert any("x must ascend" in row.detail for row in report.rows if not row.ran)


@pytest.mark.slow
@pytest.mark.ci
def test_a_running_variance():
    def merge(early, late):
        (n, mean, spread), (m, other, rest) = early, late
        total, gap = n + m, other - mean
        share = topi.where(total > 0, m / total, 0)
        return total, mean + gap * share, spread + rest + gap * gap * n * share

    def reference(x):
        x, n = x.astype("f8"), np.arange(1, len(x) + 1)
        return np.cumsum(x * x) / n - (np.cumsum(x) / n) ** 2

    @opdef.define(reference=reference)
    def variance(x):
        n, _, spread = topi.scanop((x * 0 + 1, x, x * 0), merge, (0, 0, 0))
        return spread / n

    passes(variance, 100 + NORMAL[0])


def test_a_forward_fill_whose_identity_is_nan():
    fill = along_rows(lambda a, b: topi.where(topi.isnan(b), a, b), np.nan, None)
    passes(fill, np.array([1, np.nan, 3], "float32"))


def test_a_chaotic_recurrence():
    @opdef.define
    def logistic(r):
        return topi.recur(lambda x, r: (r * x * (1 - x) + 0.001,) * 2, 0.3, r)[1]

    passes(logistic, rng.uniform(3.7, 3.9, 20))


def test_a_threshold_on_a_float_sum():
    @opdef.define(reference=lambda x, limit: x[np.cumsum(x) < limit])
    def within_budget(x, limit):
        return topi.compact(topi.cumsum(x) < limit, x)

    passes(within_budget, POSITIVE[0], 500.0)


@pytest.mark.slow
@pytest.mark.ci
def test_a_gather_and_its_indices():
    op = opdef.define(name="lookup", reference=operator.getitem)(lambda table, at: table[at])
    passes(op, NORMAL, np.array([3, 0, 2]))
    passes(op)


class Side(enum.Enum):
    LEFT, RIGHT = 0, 1


@pytest.mark.slow
@pytest.mark.ci
def test_sequences_optional_inputs_and_attrs_of_every_kind():
    @attrs.frozen
    class Options:
        power: int
        side: Side = Side.LEFT
        mode: Literal["sum", "max"] = "sum"
        label: str = "x"

    def join(options, parts, bias=None, lib=np):
        parts = parts[::-1] if options.side is Side.RIGHT else parts
        total = functools.reduce(lib.add if options.mode == "sum" else lib.maximum, parts)
        return total**options.power, total if bias is None else total + bias

    @opdef.define(attrs=Options, reference=join)
    def joined(options, parts: Sequence[topi.Tensor], bias=None):
        return join(options, parts, bias, topi)

    assert ("varying", "label") in [row[:2] for row in passes(joined).rows]
    passes(joined, [ONES, NORMAL[0, :8], ONES], attrs={"power": 3})


def test_an_extern_with_a_right_gradient_or_none():
    def cubes(x, out):
        np.power(x, 3, out=out)

    op = opdef.define(name="cubed")(lambda x: topi.extern(cubes, [x], x.type))
    (row,) = (row for row in passes(op, ONES).rows if row.check == "gradient")
    assert not row.ran and "register_gradient" in row.detail
    op.register_gradient(lambda _, inputs, outputs, cotangents: 3 * inputs[0] ** 2 * cotangents[0])
    (row,) = (row for row in passes(op, ONES).rows if row.check == "gradient")
    assert row.ran


def test_a_straight_through_gradient():
    op = opdef.define(name="quantized")(lambda x: topi.rint(x))
    op.register_gradient(lambda attrs, inputs, outputs, cotangents: cotangents)
    assert any("surrogate" in row.detail for row in passes(op, NORMAL[0]).rows)
