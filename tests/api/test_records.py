"""States, data and results that are named tuples, dicts and attrs classes."""

import pickle
from typing import NamedTuple

import attrs
import numpy as np
import pytest
from support import function_of, same, sample

import opdef
import topi
from topi.util import trees

X = sample((2, 5), "float64")


class Pair(NamedTuple):
    total: object
    peak: object


@attrs.frozen
class Fields:
    total: object
    peak: object = attrs.field(validator=lambda *_: None)


def part(record, name):
    return record[name] if isinstance(record, dict) else getattr(record, name)


def same_record(actual, make, **expected):
    assert type(actual) is make
    for name, value in expected.items():
        same(part(actual, name), value, 1e-14)


@pytest.fixture(autouse=True)
def interpreted():
    with opdef.Target("generic"):
        yield


KINDS = pytest.mark.parametrize("make", [Pair, Fields, dict])


@KINDS
def test_a_record_is_a_state_and_data_and_a_result(make):
    def both(a, b):
        peak = np.maximum(part(a, "peak"), part(b, "peak"))
        return make(peak=peak, total=part(a, "total") + part(b, "total"))

    @opdef.jit
    def fn(data):
        start = make(total=0.0, peak=-np.inf)
        return *topi.recur(lambda *xs: (both(*xs),) * 2, start, data), topi.scanop(
            data, both, start, -1
        )

    for _ in range(2):
        final, *running = fn(make(total=X, peak=-X))
        same_record(final, make, total=X.sum(1), peak=(-X).max(1))
        for result in running:
            same_record(result, make, total=X.cumsum(1), peak=np.maximum.accumulate(-X, 1))


@KINDS
def test_records_under_the_transforms(make):
    def fn(p):
        return make(total=part(p, "total") * part(p, "peak"), peak=part(p, "peak") + 1)

    p, ones = make(total=X, peak=2 * X), make(total=X * 0 + 1, peak=X * 0 + 1)
    slope = opdef.grad(lambda p: part(fn(p), "total").sum())
    for call in (slope, opdef.jit(slope)):
        same_record(call(p), make, total=2 * X, peak=X)
    same_record(opdef.vjp(fn, p)[1](ones)[0], make, total=2 * X, peak=X + 1)
    same_record(opdef.jvp(fn, [p], [ones])[1], make, total=3 * X, peak=X * 0 + 1)
    mapped = opdef.vmap(fn, (make(total=0, peak=None),))(make(total=X, peak=X[0]))
    same(part(mapped, "total"), X * X[0])
    out = make(total=np.empty_like(X), peak=np.empty_like(X))
    assert part(opdef.jit(fn)(p, out=out), "peak") is part(out, "peak")
    same_record(out, make, total=2 * X * X, peak=2 * X + 1)


def test_the_order_of_a_dict_is_kept_and_its_keys_are_checked():
    first = opdef.jit(lambda d: {"z": next(iter(d.values())), "a": 0})
    assert [*first({"a": 1, "b": 2}).items()] == [("z", 1), ("a", 0)]
    assert first({"b": 2, "a": 1})["z"] == 2
    with pytest.raises(opdef.TraceError, match="a dict of a like initial, got a dict of b"):
        opdef.jit(lambda x: topi.recur(lambda h, v: ({"b": v}, v), {"a": 0.0}, x))(X)
    form = trees.structure({"b": (1, 2), "a": Pair(3, 4)})
    assert pickle.loads(pickle.dumps(form)) == form != trees.structure({"b": (1, 2), "c": (3, 4)})


def test_a_step_may_give_a_plain_tuple_for_a_named_one():
    fn = opdef.jit(lambda x: topi.recur(lambda h, v: ((h.total + v, v), None), Pair(0, 0), x)[0])
    same_record(fn(X), Pair, total=X.sum(1), peak=X[:, -1])


@KINDS
def test_an_operator_gives_a_record_which_a_graph_holds_as_a_tuple(make):
    op = opdef.define(name="gives_a_record")(lambda x: make(total=x.sum(), peak=x.max()))
    same_record(op(X), make, total=X.sum(), peak=X.max())
    fields = (X.max(), X.sum()) if make is dict else (X.sum(), X.max())
    for executor in ("graph", "debug"):
        same(
            opdef.build(function_of(lambda x: op(x)[1], X), executor=executor)(X), fields[1], 1e-14
        )


@pytest.mark.slow
@pytest.mark.ci
def test_records_in_other_libraries():
    torch, jax, da = map(pytest.importorskip, ("torch", "jax", "dask.array"))
    fn, x = opdef.jit(lambda p: {"y": p["a"] * p["b"]}), X.astype("float32")
    with opdef.Target("llvm"):
        leaf = torch.tensor(x, requires_grad=True)
        fn({"a": leaf, "b": torch.tensor(2 * x)})["y"].sum().backward()
        same(leaf.grad.numpy(), 2 * x)
        slope = jax.grad(lambda p: opdef.to_jax(fn)(p)["y"].sum())({"a": x, "b": 2 * x})
        same(np.asarray(slope["a"]), 2 * x)
        same(fn({"a": da.from_array(x, chunks=2), "b": x})["y"].compute(), x * x)
