"""A call sees what plain Python would, whatever the function closes over."""

import dataclasses
import functools
import gc
import os
import random
import sys
import types
import weakref
from collections import namedtuple

import attrs
import numpy as np
import pytest
from support import run, same, to_device, to_host

import opdef
import topi

X = np.array([1, 2, 3], "float32")

# Each is the source of `f`, whose result on NumPy arrays is the oracle, and then some changes.
PROGRAMS = {
    "array": ("f = lambda x: x * w", "w *= 5", "w = w + 1", "w[0] = -1"),
    "global": ("f = lambda x: x * s", "s = 3.0", "s = 0.0", "s = -0.0", "s = 4"),
    "closure": (
        "def make(k):\n def put(v):\n  nonlocal k\n  k = v\n return (lambda x: x * k), put\n"
        "f, put = make(2)",
        *("put(3)", "put(w)", "w += 1"),
    ),
    "default": ("def g(x, k=w, *, j=1): return x * k + j\nf = lambda x: g(x)", "w += 1",
                "g.__defaults__ = (7,)", "g.__kwdefaults__['j'] = 2"),
    "attribute": ("c = Namespace(k=2, d=Namespace(w=w)); f = lambda x: x * c.k + c.d.w",
                  "c.k = 5", "w += 1", "c.d.w = w * 2", "c.d = Namespace(w=1)"),
    "items": ("p = {'w': w, 'l': [1, 2]}; f = lambda x: x * p['w'] + p['l'][-1] + p.get('b', 0)",
              "w += 1", "p['w'] = 2", "p['l'].append(9)", "p['b'] = 4", "del p['b']"),
    "long list": ("t = list(range(40)); f = lambda x: x * sum(t)", "t[30] = 0", "t.append(5)"),
    "set": ("t = {1}; f = lambda x: x * (2 in t)", "t.add(2)", "t.remove(2); t.add(3)"),
    "method": (
        "class A:\n k = 2\n def g(self, x): return x * self.w * self.k\n"
        " @property\n def b(self): return self.c\n @staticmethod\n def h(): return s\n"
        "class B(A):\n def g(self, x): return super().g(x) + self.b + self.h()\n"
        "m = B(); m.w, m.c = w, 1; f = m.g",
        *("w += 1", "m.w = 3", "A.k = 4", "m.k = 5", "m.c = 6", "s = 7", "m.h = lambda: 8"),
    ),
    "callable": (
        "class L:\n __slots__ = ('w',)\n def __call__(self, x): return x * self.w\n"
        "a, b = L(), L(); a.w, b.w = w, 2; layers = [a, b]\n"
        "def f(x):\n for layer in layers: x = layer(x)\n return x",
        *("w += 1", "b.w = 3", "layers.pop()", "L.__call__ = lambda self, x: x + self.w"),
    ),
    "helper": ("g = lambda x: x * s; h = functools.partial(lambda k, x: g(x) + k, w)\n"
               "f = lambda x: h(x)", "s = 5", "w += 1", "g = lambda x: x - s"),
    "getattr": ("c = Namespace(k=2); n = 'j'; f = lambda x: x * getattr(c, n, 1)",
                "c.j = 3", "n = 'k'", "c.k = 9"),
    "dict of attributes": (
        "class D(dict): __getattr__ = dict.__getitem__\nc = D(k=2); f = lambda x: x * c.k",
        "c['k'] = 3",
    ),
    "globals": ("f = lambda x: x * globals()['s']", "s = 3"),
    "thread-local": ("import threading; t = threading.local(); t.k = 2; f = lambda x: x * t.k",
                     "t.k = 3"),
    "dataclass": (
        "import dataclasses\nc = dataclasses.make_dataclass('C', ['k'])(2)\n"
        "f = lambda x: x * dataclasses.replace(c).k",
        "c.k = 3",
    ),
    "builtin": ("f = lambda x: x * abs(-2)", "abs = lambda v: 7"),
    "environment": ("f = lambda x: x * len(os.environ.get('SCALED', ''))",
                    "os.environ['SCALED'] = 'ab'", "del os.environ['SCALED']"),
    "import": ("def f(x):\n from settings import k\n return x * k", "settings.k = 3"),
    "derived": ("f = lambda x: x * (w * 2)", "w += 1"),
    "used twice": ("f = lambda x: x * w + float(w[0])", "w += 1"),
    "branch": ("f = lambda x: x * w if w.sum() < 9 else x - w", "w += 0.5", "w += 5"),
    "transposed": ("m = np.ones((3, 3), 'f4'); f = lambda x: x * m.T + m", "m[0, 1] = 5"),
    "view": ("v = w[::-1]; f = lambda x: x * v + w", "w[0] = 9"),
    "0-d": ("z = np.array(2.0, 'f4'); f = lambda x: x * z", "z += 1"),
    "reshaped": ("f = lambda x: x * w", "w.resize((3, 1), refcheck=False)"),
    "alias": ("def f(x):\n v = w\n return x * v * v.max()", "w += 1"),
    "rebound alias": ("def f(x):\n v = w\n v = v.max()\n return x * w * v", "w += 1"),
    "parameter": ("g = lambda x, v: x * v + v[1]\nf = lambda x: g(x, w)", "w += 1"),
    "two loops": (
        "ws = [w, w + 1]\ndef f(x):\n for a in ws: x = x * a\n for b in ws: x = x + b.sum()\n"
        " return x",
        "w += 1",
    ),
    "generator": (
        "ws = [w, w + 1]\ndef f(x):\n k = sum(v.max() for v in ws)\n"
        " for a, b in zip(ws, ws): x = x * a\n return x * k",
        "w += 1",
    ),
    "first step in NumPy": (
        "def f(x):\n h = np.ones(3, 'f4')\n for _ in range(2): h = h * w + x\n return h",
        "w += 1",
    ),
    "named tuple": ("p = namedtuple('P', 'a b')(w, w + 1); f = lambda x: x * p.a + p.b.sum()",
                    "w += 1", "p.b[0] = 7"),
    "scratch": ("def f(x):\n w[:] = s\n y = x * w\n w[:] = 1\n return y + w", "s = 5"),
    "lazy": (
        "c = Namespace(w=None)\ndef f(x):\n if c.w is None: c.w = w * s\n return x * c.w",
        *("c.w += 1", "c.w = w", "c.w = None; s = 9"),
    ),
}  # fmt: skip


def loaded(source):
    """The globals of a module with this source."""
    settings = types.ModuleType("settings")
    settings.k = 2
    scope = {
        "np": np,
        "os": os,
        "functools": functools,
        "namedtuple": namedtuple,
        "topi": topi,
        "opdef": opdef,
        "random": random,
        "Namespace": types.SimpleNamespace,
        "w": X[::-1].copy(),
        "s": 2.0,
        "settings": settings,
        "__name__": __name__,
    }
    exec(source, scope)
    return scope


def follows(name, monkeypatch, wrap=opdef.jit):
    source, *changes = PROGRAMS[name]
    scope = loaded(source)
    monkeypatch.setitem(sys.modules, "settings", scope["settings"])
    fn = wrap(scope["f"])
    for change in ["", *changes]:
        exec(change, scope)
        got = [run(fn, X), run(fn, X)]
        for result in got:
            assert result.tobytes() == scope["f"](X).tobytes(), change


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_jitted_function_follows_python(name, monkeypatch):
    with opdef.Target("generic"):
        follows(name, monkeypatch)


@pytest.mark.parametrize("wrap", [opdef.jit, opdef.define(name="followed")], ids=["jit", "op"])
def test_on_every_target(wrap, target, monkeypatch):
    follows("array", monkeypatch, wrap)


def test_a_seeded_walk_through_changes_of_every_kind():
    scope = loaded(
        "c = Namespace(k=1, p={'a': w.copy(), 'b': [w.copy(), 2]})\n"
        "g = opdef.jit(lambda x: x * c.p['a'] + s)\n"
        "op = opdef.define(name='walked')(lambda x: x * c.k + c.p['b'][0][1])\n"
        "f = lambda x: op(g(x)) * w + c.p['b'][1]\n"
        "plain = lambda x: ((x * c.p['a'] + s) * c.k + c.p['b'][0][1]) * w + c.p['b'][1]"
    )
    places = ["w", "w[1]", "s", "c.k", "c.p['a']", "c.p['a'][:2]", "c.p['b'][0]", "c.p['b'][1]"]
    fn, rng = opdef.jit(scope["f"]), random.Random(0)
    for _ in range(60):
        place = rng.choice(places)
        exec(rng.choice([f"{place} += 1", f"{place} = 3 - {place}", ""]), scope)
        x = rng.choice([X, X[::-1], X.astype("float64")])
        same(fn(x, target="generic"), scope["plain"](x))


def test_steps_binops_relations_and_strategies(quick_target):
    state = types.SimpleNamespace(decay=0.5, cap=9, limit=9, fast=False)

    def rel(given, attrs, reporter):
        reporter.assert_(given[0].shape[0] <= state.limit, "too long")
        reporter.assign(given[1], given[0])
        return True

    @opdef.define(rel=rel)
    def capped(x):
        y = topi.recur(lambda h, v: (h * state.decay + v,) * 2, np.float32(0), x)[1]
        return topi.scanop(y, lambda a, b: topi.minimum(topi.maximum(a, b), state.cap), 0)

    @capped.register_strategy("generic")
    def _(*_):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(lambda x: -x, "negated", when=lambda x: state.fast)
        return strategy

    assert run(capped, X).tolist() == [1, 2.5, 4.25]
    state.decay = 1
    assert run(capped, X).tolist() == [1, 3, 6]
    state.cap = 4
    assert run(capped, X).tolist() == [1, 3, 4]
    state.fast = True
    assert run(capped, X).tolist() == [-1, -2, -3]
    state.limit = 2
    with pytest.raises(opdef.TypeInferenceError):
        run(capped, X)


def test_an_operator_that_is_defined_again():
    op = opdef.define(name="again")(lambda x: x * 2)
    by_variable, by_name = opdef.jit(lambda x: op(x)), opdef.jit(lambda x: opdef.get_op("again")(x))
    slope = opdef.grad(opdef.jit(lambda x: by_variable(x).sum()))
    for k in (2, 3):
        same((by_variable(X), by_name(X), slope(X)), (X * k, X * k, np.full(3, k, "float32")))
        op = opdef.define(name="again")(lambda x: x * 3)


def test_static_objects_and_attrs():
    @dataclasses.dataclass(eq=False)
    class Config:
        scale: float

    fn, config = opdef.jit(lambda x, *, config: x * config.scale), Config(2)
    same(fn(X, config=config), X * 2)
    config.scale = 3
    same(fn(X, config=config), X * 3)

    @attrs.frozen
    class Table:
        table: np.ndarray

    op = opdef.define(attrs=Table, name="tabled")(lambda attrs, x: x * attrs.table)
    for fn in op, opdef.jit(lambda x, *, table: x * table):
        first = X.copy()
        same(fn(X, table=first), X * X)
        first += 1
        same((fn(X, table=X.copy()), fn(X, table=first)), (X * X, X * first))
        same(fn(X[::-1], table=X.copy()), X[::-1] * X)


def test_transforms_agree_with_the_forward_pass(quick_target):
    w, state = X.copy(), types.SimpleNamespace(k=2)
    op = opdef.define(name="weighted")(lambda x: x * w * state.k)
    total = opdef.jit(lambda x: op(x).sum())
    transforms = opdef.grad(total), opdef.jit(opdef.grad(total)), opdef.vmap(op)
    for _ in range(2):
        slope = w * state.k
        same(run(transforms[0], X), slope)
        same(run(transforms[1], X), slope)
        same(run(transforms[2], X[None]), (X * slope)[None])
        same(run(lambda x: opdef.jvp(op, [x], [x]), X), (X * slope,) * 2)
        same(run(lambda x: opdef.vjp(op, x)[1](x), X), (X * slope,))
        w += 1
        state.k = 3


def test_a_registered_gradient():
    state, op = {"k": 2}, opdef.define(name="registered")(lambda x: x + 1)
    op.register_gradient(lambda attrs, inputs, outputs, cotangents: cotangents[0] * state["k"])
    plain = lambda x: op(x)  # noqa: E731
    for state["k"] in (2, 3):
        for fn in op, plain:
            same(opdef.vjp(fn, X)[1](X), (X * state["k"],))


def test_out_may_be_a_captured_array():
    w = np.arange(100, dtype="float32")
    fn, x = opdef.jit(lambda x: opdef.flip(x + w)), np.ones(100, "float32")
    fn(x)
    for _ in range(2):
        expected = (x + w)[::-1].copy()
        same(fn(x, out=w), expected)


@pytest.mark.parametrize(
    "body",
    [
        "global n; n += 1",
        "c.n += 1",
        "d['n'] = d.get('n', 0) + 1",
        "log.append(x)",
        "log.append(len(log))",
        "c.last = x",
        "setattr(c, 'n', c.n + 1)",
        "x = x * d.setdefault(x.dtype, 1)",
        "x = topi.extern(lambda x, out: (np.copyto(out, x), np.add(w, 1, w)), [x], x.type)",
    ],
)
def test_a_function_s_own_state_and_what_it_does_not_read_trace_nothing(body):
    scope = loaded(
        "n, c, d, log, traces = 0, Namespace(n=0, k=2, step=0), {}, [], []\n"
        f"def f(x):\n traces.append(1)\n {body}\n return x * c.k * s"
    )
    both = opdef.jit(scope["f"]), opdef.jit(scope["f"])
    for k in range(6):
        if k == 3:
            scope["traces"].clear()
        scope["c"].step, scope["s"] = k, float("2")
        for fn in both:
            same(fn(X, target="generic"), X * 4)
    assert not scope["traces"]


def test_old_traces_let_go_of_their_arrays():
    state = types.SimpleNamespace(w=None)
    fn, old = opdef.jit(lambda x: x * state.w), []
    for k in range(5):
        state.w = X + k
        old.append(weakref.ref(state.w))
        fn(X)
    gc.collect()
    assert [x() is not None for x in old] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("setup", "draw", "name"),
    [
        ("", "np.random.normal()", "np.random.normal"),
        ("rng = np.random.default_rng(0)", "rng.normal(size=())", "rng.normal"),
        ("c = Namespace(rng=np.random.RandomState(0))", "c.rng.rand()", "c.rng.rand"),
        ("", "np.random.default_rng().normal()", "np.random.default_rng"),
        ("", "random.random()", "random.random"),
        ("from random import gauss\nnoise = lambda: gauss(0, 1)", "noise()", "gauss"),
        ("", "random.SystemRandom().random()", "random.SystemRandom"),
    ],
)
def test_random_numbers_are_refused(setup, draw, name):
    scope = loaded(
        f"{setup}\nf = lambda x: topi.recur(lambda h, v: (h + v + {draw},) * 2, 0.0, x)[0]"
    )
    f, x = scope["f"], opdef.var("x", (3,))
    op = opdef.define(name="noisy")(f)
    built = lambda _: opdef.build(opdef.Function([x], op(x)))  # noqa: E731
    for fn in op, opdef.jit(f), opdef.grad(f), built:
        with pytest.raises(opdef.TraceError, match=f"{name} draws random numbers.*as an input"):
            fn(X)


def test_random_numbers_that_python_would_repeat_or_that_are_not_drawn():
    rng, training = np.random.default_rng(0), False

    def f(x):
        fixed = np.random.default_rng(1).normal(size=3)
        return x * fixed + (rng.normal() if training else 0)

    same(opdef.jit(f)(X), f(X))
    noise = opdef.jit(lambda x: topi.extern(lambda x, out: rng.random(3, "f4", out), [x], x.type))
    assert (noise(X) != noise(X)).all()


def test_a_module_keeps_the_values_that_it_was_built_with(quick_target):
    w, state, x = X.copy(), types.SimpleNamespace(k=2), opdef.var("x", ("n",))
    op = opdef.define(name="kept")(lambda x: opdef.cumsum(x * w * state.k))
    function = opdef.Function([x], op(x) + w)
    module, debug = opdef.build(function), opdef.build(function, executor="debug")
    w += 1
    state.k = 3
    for given in X, X[::-1]:
        same(run(module, given), np.cumsum(given * X * 2) + X)
    same(run(opdef.build(function), X), np.cumsum(X * w * 3) + X)
    same(run(opdef.vmap(module), X[None]), np.cumsum(X * X * 2)[None] + X)
    same(run(debug, X), np.cumsum(X * X * 2) + X)
    with pytest.raises(opdef.TraceError, match=r"changed since it was built.*build it again"):
        run(lambda x: opdef.vjp(module, x), X)


def test_a_module_s_data_dependent_sizes_follow_the_inputs_after_a_change():
    w, x, mask = np.ones(1, "float32"), opdef.var("x", ("n",)), np.float32([0, 1, 0, 1, 0, 1, 1, 1])
    found = opdef.define(name="found")(lambda x: 2 * opdef.nonzero(x * w)[:, 0])
    paired = opdef.define(name="paired")(lambda x: found(x) + found(1 - x))
    module, checked = (opdef.build(opdef.Function([x], op(x)), "llvm") for op in (found, paired))
    w += 1
    for given in (mask, mask[::2], mask[1::2], mask[::-1]):
        same(module(given), 2 * np.flatnonzero(given))
    with pytest.raises(opdef.TraceError, match="changed since it was built"):
        checked(mask[::2])


@pytest.mark.parametrize("fn", [opdef.square, lambda x: x * x], ids=["op", "plain"])
def test_vjp_keeps_its_point(fn, quick_target):
    x = to_device(X.copy())
    _, pull = opdef.vjp(fn, x)
    x[...] = to_device(X + 10)
    same(to_host(pull(to_device(np.ones(3, "float32")))), (2 * X,))


def test_vjp_never_mixes_old_and_new_closures():
    w = X.copy()
    plain, jitted = (opdef.vjp(wrap(lambda x: x * w), X)[1] for wrap in (lambda f: f, opdef.jit))
    w += 1
    same(plain(X), (X * X,))
    with pytest.raises(opdef.GradientError, match="changed since the forward pass"):
        jitted(X)
