"""`jvp` against finite differences and `vjp`, and the transforms within each other."""

import itertools

import numpy as np
import pytest
from every_stage import FUNCTIONS
from support import function_of, run, same

import opdef
import topi
from topi.autodiff.forward import pushforward
from topi.ir.trace import Trace
from topi.util import trees

rng = np.random.default_rng(0)
X, Y, DX, DY = rng.uniform(0.2, 0.9, (4, 2, 3))
SMOOTH = {name: fn for name, fn in FUNCTIONS.items() if name != "extern"}
SMOOTH["size from data"] = lambda x, y: topi.compact(y > 0.5, opdef.linear_recurrence(x, y)) ** 2
SMOOTH["three loops"] = lambda x, y: opdef.logcumsumexp(opdef.cumsum(opdef.cumsum(x, 1) * y, 0))


def differences(fn, primals, tangents, step=1e-6):
    with opdef.Target("generic"):
        ahead, behind = (
            fn(*(x if t is None else x + h * t for x, t in zip(primals, tangents)))
            for h in (step, -step)
        )
    pairs = zip(trees.leaves(ahead), trees.leaves(behind))
    return tuple((a - b) / (2 * step) for a, b in pairs if a.dtype.kind == "f")


def agrees(name, tangents):
    fn = opdef.jit(SMOOTH[name])
    result, found = run(lambda *xs: opdef.jvp(fn, xs[:2], xs[2:]), X, Y, *tangents)
    same(result, run(fn, X, Y), 1e-12)
    same(tuple(trees.present(found)), differences(fn, (X, Y), tangents), 1e-6, 1e-7)


@pytest.mark.sweep(5)
@pytest.mark.parametrize("name", SMOOTH)
def test_finite_differences(name):
    with opdef.Target("generic"):
        for tangents in [(DX, DY), (DX, None), (None, DY)]:
            agrees(name, tangents)


@pytest.mark.parametrize(
    "name",
    ["closure", *(pytest.param(x, marks=pytest.mark.slow) for x in SMOOTH if x != "closure")],
)
def test_every_target(target, name):
    agrees(name, (DX, DY))


@pytest.mark.parametrize("op", [opdef.cummax, opdef.max, opdef.abs, opdef.cumprod])
def test_ties_and_zeros_go_as_in_reverse_mode(quick_target, op):
    x, tangent = np.tile([1.0, 1, 0, 1], 10), rng.standard_normal(40)
    result, found = run(lambda x, t: opdef.jvp(op, (x,), (t,)), x, tangent)
    weights = rng.standard_normal(result.shape)
    (pulled,) = run(lambda x, w: opdef.vjp(op, x)[1](w), x, weights)
    assert np.sum(found * weights) == pytest.approx(pulled @ tangent)


def test_a_branch_that_is_not_taken_is_never_read(quick_target):
    def fn(x):
        def root(i):
            return topi.sqrt(topi.where(i > 0, topi.maximum(x[i - 1], 0), 0))

        return topi.compute(x.shape, root)

    found = run(lambda *xs: opdef.jvp(fn, xs[:1], xs[1:]), np.array([4.0, -1, 9]), np.ones(3))[1]
    same(found, np.array([0, 0.25, 0]))


def test_one_kernel_gives_a_recurrence_and_its_tangent():
    both = opdef.jit(lambda *xs: opdef.jvp(opdef.linear_recurrence, xs[:2], xs[2:]))
    both(X, Y, DX, DY)
    assert (both.num_kernels, both.arena_bytes) == (1, 0)


def test_the_stages_made_for_tangents_grow_with_the_graph():
    def made(layers):
        x = y = topi.compute(3, lambda i: i * 0.5)
        tangents = {x: -x}  # Within a trace, only opdef itself may use a tensor as a key.
        with Trace().active() as record:
            for _ in range(layers):
                y = topi.tanh(topi.cumsum(y))
            pushforward([y], tangents)
        return len(record.owners)

    assert made(24) <= 2 * made(12)


def test_every_kind_of_function():
    expected, graph = (X.cumsum(), DX.cumsum()), function_of(opdef.cumsum, X)
    for fn in (opdef.cumsum, graph, opdef.build(graph), lambda x: topi.cumsum(x)):
        same(opdef.jvp(fn, [X], [DX]), expected, 1e-12)
    text = str(function_of(lambda x, t: opdef.jvp(opdef.multiply, (x, x), (None, t)), X, DX))
    same(opdef.build(opdef.parse(text))(X, DX), (X * X, X * DX))
    same(opdef.jvp(opdef.cumsum, (X, 1), (DX, None))[1], DX.cumsum(1), 1e-12)
    same(opdef.jvp(lambda p: p[0] * p[1], [(X, 2.0)], [(None, 1.0)]), (2 * X, X))
    assert opdef.jvp(opdef.argmax, (X,), (DX,))[1] is None


def squared(x, out):
    out[...] = x * x


def with_gradient(rule):
    @opdef.define
    def library_square(x):
        return topi.extern(squared, [x], x.type)

    if rule:
        library_square.register_gradient(lambda attrs, inputs, outputs, g: rule(inputs[0], g[0]))
    return library_square


def test_a_registered_gradient_is_transposed(quick_target):
    op = with_gradient(lambda x, g: 2 * x * g)
    for fn in (op, opdef.vmap(op)):
        same(run(lambda x, t, fn=fn: opdef.jvp(fn, (x,), (t,)), X, DX), (X * X, 2 * X * DX), 1e-12)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (None, "@library_square.register_gradient"),
        (lambda x, g: opdef.clip(g, -1, 1), "gradient of library_square, .* not linear"),
        (lambda x, g: topi.sign(g), "gradient of library_square, .* not linear"),
        (lambda x, g: topi.extern(np.multiply, [x, g], x.type), "library_square, .* extern stage"),
    ],
)
def test_a_registered_gradient_that_cannot_be_transposed(rule, message):
    with pytest.raises(opdef.GradientError, match=message):
        opdef.jvp(with_gradient(rule), (X,), (DX,))


def loss(x):
    return opdef.sum(opdef.linear_recurrence(x, opdef.sin(x)) ** 2)


def test_value_and_grad(quick_target):
    expected, both = (run(opdef.jit(loss), X), run(opdef.grad(loss), X)), opdef.value_and_grad(loss)
    for fn in (both, opdef.jit(both), opdef.build(opdef.parse(str(function_of(both, X))))):
        same(run(fn, X), expected, 1e-12)


# Each takes a scalar function of an array to another, in opdef and in PyTorch.
LAYERS = {
    "grad": lambda m, f: lambda x: (m.grad(f)(x) * x).sum(),
    "jvp": lambda m, f: lambda x: m.jvp(f, (x,), (x * x,))[1],
    "vmap": lambda m, f: lambda x: m.vmap(f, 1)(x[:, None] * (1 + x[None, :2])).sum(),
    "jit": lambda m, f: getattr(m, "jit", lambda f: f)(f),
}


def nested(order):
    torch = pytest.importorskip("torch")

    def plain(x):
        h, total = 0, 0
        for a in x:
            h = a * h + a.sin()
            total = total + h**2
        return total

    ours = loss
    for name in order:
        ours, plain = LAYERS[name](opdef, ours), LAYERS[name](torch.func, plain)
    with opdef.Target("generic"):
        found = opdef.value_and_grad(ours)(X[0])
    slope, value = torch.func.grad_and_value(plain)(torch.tensor(X[0]))
    same(found, (value.numpy(), slope.numpy()), 1e-10)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "order", list(itertools.product(["grad", "jvp", "vmap"], repeat=2)), ids="-".join
)
def test_any_two_nest(order):
    nested(order)


@pytest.mark.slow
@pytest.mark.parametrize("order", list(itertools.permutations(LAYERS)), ids="-".join)
def test_all_nest_in_any_order(order):
    nested(order)


REFUSALS = {
    "primals: expected a tuple": lambda: opdef.jvp(opdef.exp, X, DX),
    "expected 1 tangents, got 2": lambda: opdef.jvp(opdef.exp, (X,), (DX, DX)),
    "a tangent: expected size 3 on axis 1, got 2": lambda: opdef.jvp(opdef.exp, [X], [DX[:, :2]]),
    r"tangents\[0\]: expected None, as its primal has int": lambda: opdef.jvp(opdef.exp, [1], [1]),
    r"tangents\[0\]: expected a single value": lambda: opdef.jvp(opdef.exp, [X], [(DX, DX)]),
    "value_and_grad: argnums: expected an int": lambda: opdef.value_and_grad(loss, "x"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(opdef.OpdefError, match=message):
        REFUSALS[message]()
