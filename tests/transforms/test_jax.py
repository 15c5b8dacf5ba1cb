"""`to_jax`, judged by JAX's own checker and functions."""

import numpy as np
import pytest
from support import function_of, same

import opdef
import topi

jax = pytest.importorskip("jax")
jnp, check_grads = jax.numpy, pytest.importorskip("jax.test_util").check_grads
recurrence, cumsum = opdef.to_jax(opdef.linear_recurrence), opdef.to_jax(opdef.cumsum)
A, B = np.random.default_rng(0).uniform(0.2, 0.9, (2, 2, 3))


@pytest.fixture
def x64():
    with jax.enable_x64(), opdef.Target("generic"):
        yield


def close(actual, expected, rtol=1e-10):
    jax.tree.map(lambda a, b: same(np.asarray(a), np.asarray(b), rtol, rtol), actual, expected)


def plain(a, b):
    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    return jax.lax.associative_scan(compose, (a, b), axis=a.ndim - 1)[1]


def loss(f):
    return lambda a, b: (f(jnp.sin(a), b) ** 2).sum()


def in_a_scan(f):
    return lambda a, b: jax.lax.scan(lambda h, x: (f(x, h), None), b[0], a)[0]


TRANSFORMS = {
    "plain": lambda f: f,
    "vmap": lambda f: lambda a, b: jax.vmap(f, (1, None), 1)(a.T, b[0]),
    "grad": lambda f: jax.value_and_grad(loss(f), (0, 1)),
    "per-sample": lambda f: jax.vmap(jax.grad(loss(f))),
    "grad of vmap": lambda f: jax.grad(loss(jax.vmap(f)), 1),
    "hessian": lambda f: jax.hessian(loss(f)),
    "reverse of forward": lambda f: jax.jacrev(jax.jacfwd(loss(f))),
    "scan and remat": lambda f: jax.grad(loss(in_a_scan(jax.checkpoint(f)))),
    "transpose": lambda f: lambda a, b: jax.linear_transpose(lambda x: f(a, x), b)(a),
}


QUICK = ("per-sample", "grad of vmap", "hessian", "transpose")


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in TRANSFORMS]
)
def test_transforms(x64, name):
    ours, theirs = (TRANSFORMS[name](f) for f in (recurrence, plain))
    expected = jax.jit(theirs)(A, B)
    close(jax.jit(ours)(A, B), expected)
    if name in ("plain", "per-sample"):
        close(ours(A, B), expected)


@opdef.to_jax
def mixed(x, weight, scale=2, *, reverse=False):
    def step(h, v):
        return topi.tanh(weight * h + v), h * scale

    return opdef.argmax(x), topi.recur(step, 0.0, x, reverse=reverse)


@pytest.mark.ci
@pytest.mark.slow
def test_check_grads(x64):
    check_grads(jax.jit(recurrence), (A, B), order=2)
    check_grads(jax.jit(lambda x, w: mixed(x, w, reverse=True)[1]), (A, 0.5), order=1)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8", "bool"])
def test_dtypes_are_those_that_jax_has(dtype):
    x = jnp.arange(4).astype(dtype)
    close(cumsum(x), x.cumsum())
    close(jax.jit(opdef.to_jax(opdef.multiply))(x, 0.5).astype("float32"), x.astype("float32") / 2)
    assert opdef.to_jax(opdef.multiply)(x, 2).dtype == (x * 2).dtype


def test_every_kind_of_function():
    x = A.astype("float32")
    graph = opdef.Function([rows := opdef.var("x", ("n", 3), "float32")], opdef.cumsum(rows, 1))
    for fn in (graph, function_of(opdef.vmap(opdef.cumsum), x), opdef.vmap(opdef.cumsum)):
        close(jax.vmap(opdef.to_jax(fn))(x[None]), x.cumsum(1)[None], 1e-6)
    close(cumsum(x, 1, exclusive=True), x.cumsum(1) - x, 1e-6)
    close(opdef.to_jax(opdef.concatenate)([x, x[:0], x]), np.concatenate([x, x]))


def test_nothing_is_copied_and_a_registered_gradient_is_used():
    seen = []

    def doubled(x, out):
        seen.extend(v.ctypes.data for v in (x, out))
        out[...] = 2 * x

    @opdef.define
    def library_double(x):
        return topi.extern(doubled, [x], x.type)

    library_double.register_gradient(lambda _, xs, ys, g: topi.extern(doubled, g, g[0].type))
    fn, x = opdef.to_jax(library_double), jnp.ones(4096)
    result = jax.jit(fn)(x).block_until_ready()
    assert seen == [x.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()]
    close(jax.grad(lambda x: fn(x).sum())(x), 2 * x)
    with pytest.raises(opdef.GradientError, match="registered gradient of library_double"):
        jax.jvp(fn, (x,), (x,))


def test_an_index_out_of_range_raises():
    with pytest.raises(Exception, match="take: an index is out of range"):
        opdef.to_jax(opdef.take)(A, jnp.array([9])).block_until_ready()


REFUSALS = {
    "result of nonzero depends on data": lambda: opdef.to_jax(opdef.nonzero)(A),
    "linear_recurrence: .*do not broadcast": lambda: jax.jit(recurrence)(A, B.T),
    "cumsum: .*axis 2 is out of range": lambda: cumsum(A, 2),
    "to_jax: expected an operator or a function": lambda: opdef.to_jax("cumsum"),
    r"cumsum: data: .*JAX tracer.*opdef.to_jax": lambda: jax.jit(opdef.cumsum)(A),
    r"exp: .*JAX tracer.*opdef.to_jax": lambda: jax.grad(opdef.exp)(1.0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(opdef.OpdefError, match=message):
        REFUSALS[message]()
