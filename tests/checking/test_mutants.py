"""Small faults are seeded into the gallery's operators, and `check` must find every one.

A mutant is the source of a compute with one piece of text replaced. It stands either as the
compute, with the true operator for its reference, or as an implementation that a strategy offers.
"""

import inspect
import runpy
from pathlib import Path

import attrs
import numpy as np
import pytest

import opdef
from opdef.checking import explorer
from opdef.definition import registry
from topi.util import trees

EXAMPLES = Path(__file__).parents[2] / "examples"
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "float32")


def uniform(low, high, *shape):
    return rng.uniform(low, high, shape).astype("float32")


GAPS = np.array([1.5, np.nan, -2, np.inf, 0.5], "float32")
MODEL = normal(2, 5, 3), normal(3, 3), normal(2, 3)
EYE = np.eye(3, dtype="float32")
# The module of each operator, and an example of the kind that its author would give.
GALLERY = {
    "advantages": ("gae", normal(5, 2), normal(6, 2), normal(5, 2) > 1, 0.9, 0.8),
    "biquad": ("biquad", uniform(-0.4, 0.4, 6), normal(3, 5), normal(3, 2)),
    "csr_offsets": ("csr", np.array([2, 0, 5], "int32")),
    "decay": ("quickstart", uniform(0.1, 0.9, 2, 5), normal(2, 5)),
    "dtw": ("dtw", normal(2, 4), normal(2, 3)),
    "ewm_mean": ("ewm", GAPS, 0.3),
    "gated_delta": ("gated_delta", *uniform(-0.5, 0.5, 3, 2, 5, 1, 3), *uniform(0, 1, 2, 2, 5, 1),
                    normal(2, 1, 3, 3)),
    "group_cumsum": ("group_totals", np.array([0, 2, 0, 1, 2]), GAPS),
    "hmm_likelihood": ("hmm", *MODEL),
    "kalman": ("kalman", normal(2, 4, 1), EYE / 2, EYE / 9, normal(1, 3), uniform(1, 2, 1),
               normal(2, 3), np.stack([EYE, EYE])),
    "max_drawdown": ("drawdown", np.array([3, 5, np.nan, 1, 4], "float32")),
    "run_lengths": ("run_lengths", np.array([1, 1, 0, 2, 2])),
    "selective_scan": ("mamba", normal(2, 5, 3), uniform(0, 1, 2, 5, 3), uniform(-2, 0, 3, 4),
                       *normal(2, 2, 5, 4), normal(3), normal(2, 3, 4)),
    "top_p": ("top_p", 2 * normal(2, 6), 0.8),
    "viterbi": ("hmm", *MODEL),
}  # fmt: skip

IN_THE_COMPUTE = [
    ("advantages", "topi.where(ends, 0,", "topi.where(ends, 0.001,"),
    ("advantages", "discount * lam", "gamma * lam"),
    ("advantages", "reverse=True", "reverse=False"),
    ("biquad", "state[:, 1])", "0 * state[:, 1])"),
    ("biquad", "[first[:, None], second", "[second[:, None], first"),
    ("biquad", "- a2 * y", "- 1.001 * a2 * y"),
    ("csr_offsets", "(row_lengths, axis", "(topi.maximum(row_lengths, 1), axis"),
    ("csr_offsets", "include_initial", "exclusive"),
    ("decay", "axis=attrs.axis", "axis=-1"),
    ("decay", "reverse=attrs.reverse", "reverse=False"),
    ("decay", "reverse=attrs.reverse", "reverse=attrs.reverse and attrs.axis != 0"),
    ("decay", "late[0] * early[1]", "early[0] * early[1]"),
    ("dtw", "topi.minimum(previous[1:], previous[:-1])", "previous[:-1]"),
    ("dtw", "topi.where(j == 0, 0, far)", "topi.where(j <= 1, 0, far)"),
    ("dtw", "topi.cast(np.inf,", "topi.cast(100,"),
    ("ewm_mean", "topi.isfinite(value)", "~topi.isnan(value)"),
    ("ewm_mean", "(np.nan, 0.0, 0.0)", "(0.0, 0.0, 0.0)"),
    ("ewm_mean", "(1 - alpha) + seen", "(1 - alpha) + 1"),
    ("ewm_mean", "topi.isfinite(value)", "topi.isfinite(value) & (value != 0)"),
    ("gated_delta", "k @ S))", "k @ S / gate))"),
    ("group_cumsum", "topi.where(missing, values, totals)", "totals"),
    ("group_cumsum", "topi.isnan(values)", "~topi.isfinite(values)"),
    ("group_cumsum", "by=keys", "by=keys % 2"),
    ("hmm_likelihood", "+ trans", "+ trans.T"),
    ("kalman", "@ F.T", "@ F"),
    ("kalman", "2 * np.pi", "6.28"),
    ("max_drawdown", "topi.where(price > peak, price, peak)", "topi.maximum(price, peak)"),
    ("max_drawdown", "(0.0, 1.0)", "(0.0, 0.99)"),
    ("max_drawdown", "(0.0, 1.0)", "(1.5, 1.0)"),
    ("run_lengths", "x[i - 1], True)", "x[i - 1], x[i] != 0)"),
    ("run_lengths", "topi.where(i > 0,", "topi.where(i % 4096 > 0,"),
    ("run_lengths", "(x, topi.compute(x.shape, lambda i: i))",
     "(x, topi.compute(x.shape, lambda i: i % 65536))"),
    ("selective_scan", "return y + D * x, final", "return y + D * x, initial"),
    ("top_p", "attrs.k is None", "True"),
    ("top_p", "logits >= cutoff", "logits > cutoff"),
    ("top_p", ": attrs.k]", ": min(attrs.k, 4)]"),
    ("viterbi", "trans[:, state]", "trans[state]"),
    ("viterbi", "last = opdef.argmax(best, axis=1)",
     "last = best.shape[1] - 1 - opdef.argmax(best[:, ::-1], axis=1)"),
]  # fmt: skip

# Each `when` is over the operator's own parameters. Few of these faults show on the example.
IN_A_STRATEGY = [
    ("advantages", "rewards.shape[1] == 2", "ends, 0,", "ends & (rewards != 0), 0,"),
    ("advantages", "rewards.shape[0] >= 2000 and rewards.shape[1] >= 16", "* lam", "* gamma"),
    ("biquad", "x.shape[1] == 5", "(state[:, 0],",
     "(topi.compute(x.shape[:1], lambda i: state[i % 3, 0]),"),
    ("biquad", "x.shape[0] == 12", "b1 * value", "b2 * value"),
    ("csr_offsets", "row_lengths.shape[0] % 48 == 0", "(row_lengths, axis",
     "(topi.compute(row_lengths.shape, lambda i: row_lengths[i % 96]), axis"),
    ("decay", "gate.shape[attrs.axis] >= 4096", "reverse=attrs.reverse", "reverse=False"),
    ("decay", "gate.shape[0] == 2", "reverse=attrs.reverse",
     "reverse=attrs.axis == -1 and attrs.reverse"),
    ("decay", "gate.shape[0] == gate.shape[1]", "((gate, value)",
     "((topi.compute(gate.shape, lambda i, j: gate[i % 8, j]), value)"),
    ("decay", "attrs.reverse and gate.shape[1] == 7", "((gate,", "((0.999 * gate,"),
    ("dtw", "b.shape[1] == 3", "(a, b[:, None])", "(a[:, :64], b[:, None])"),
    ("ewm_mean", "x.shape[0] > 1000", "(np.nan, 0.0, 0.0)", "(0.0, 0.0, 0.0)"),
    ("group_cumsum", "keys.shape[0] >= 512", "topi.isnan(values)", "~topi.isfinite(values)"),
    ("hmm_likelihood", "trans.shape[0] == 5", "start + emit[:, 0]", "start[:1] + emit[:, 0]"),
    ("top_p", "logits.shape[-1] >= 2048", "attrs.k is None", "True"),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _only_built_ins(monkeypatch):
    """The gallery's files run afresh, and their operators must not meet namesakes."""
    own = {name: op for name, op in registry._ops.items() if op.__module__.startswith("opdef.")}
    monkeypatch.setattr(registry, "_ops", own)


def from_gallery(name):
    module, *example = GALLERY[name]
    if module in ("gated_delta", "mamba"):
        pytest.importorskip("torch")
    return runpy.run_path(str(EXAMPLES / f"{module}.py"))[name], example


def mutated(op, old, new):
    _decorator, source = inspect.getsource(op.compute).split("\n", 1)
    assert source.count(old) == 1
    scope = {**op.compute.__globals__, "__name__": __name__}
    exec(source.replace(old, new), scope)
    return scope[op.name]


def with_reference(op, compute):
    """An operator with this compute, whose reference calls `op`."""

    def reference(*given):
        options = attrs.asdict(given[0]) if op.attrs else {}
        return op(*given[bool(op.attrs) :], **options, target="llvm")

    return opdef.define(name="mutant", attrs=op.attrs, reference=reference)(compute)


def with_strategy(op, compute, condition):
    """A copy of `op` that offers `compute` on the CPU under `condition`."""
    copy = with_reference(op, op.compute)

    @copy.register_strategy("cpu")
    def _(options, input_types, out_type, target):
        when = eval(f"lambda {', '.join(op.inputs)}: {condition}", {"attrs": options})
        strategy = opdef.OpStrategy()
        strategy.add_implementation(compute, "special", when=when)
        return strategy

    return copy


def assert_found(mutant, op, example, culprit):
    """The input that `check` gives really tells the mutant from `op`, so the alarm is not false."""
    with pytest.raises(opdef.CheckError, match=f"^mutant: {culprit}") as caught:
        opdef.check(mutant, *example, targets="llvm")
    results = (x(*caught.value.inputs, **caught.value.attrs, target="llvm") for x in (mutant, op))
    pairs = zip(*map(trees.leaves, results))
    assert not all(np.array_equal(got, want, equal_nan=True) for got, want in pairs)


def sampled(mutants, quick):
    """The mutants of the operator `quick` run by default too."""
    marks = [pytest.mark.slow, pytest.mark.ci]
    return [
        pytest.param(*x, id=f"{x[0]}-{k}", marks=marks * (x[0] != quick))
        for k, x in enumerate(mutants)
    ]


@pytest.mark.parametrize(("name", "old", "new"), sampled(IN_THE_COMPUTE, "max_drawdown"))
def test_a_fault_in_the_compute(name, old, new, monkeypatch):
    if "65536" in new:  # One pause of the process could make `check` leave out so long a case.
        monkeypatch.setattr(explorer, "_MAX_SECONDS", 10)
    op, example = from_gallery(name)
    assert_found(with_reference(op, mutated(op, old, new)), op, example, "mutant.generic")


@pytest.mark.parametrize(("name", "when", "old", "new"), sampled(IN_A_STRATEGY, "csr_offsets"))
def test_a_fault_in_a_conditional_implementation(name, when, old, new):
    op, example = from_gallery(name)
    assert_found(with_strategy(op, mutated(op, old, new), when), op, example, "special")
