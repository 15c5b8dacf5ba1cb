"""What a result does not depend on contributes exactly 0, even if it is NaN or infinite."""

import numpy as np
import pytest
from gradients.differences import by_differences, mostly_in_ci, normal
from support import executors, function_of, run, same, to_device

import opdef
import topi
from topi.ir.dtypes import as_dtype

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in matmul")


def slope(fn, *arrays, argnums=0):
    return run(opdef.grad(lambda *xs: topi.sum(fn(*xs)), argnums), *arrays)


def safe_root(x):
    return topi.where(x > 0, topi.sqrt(x), 0)


def in_a_step(fn):
    return lambda x: topi.recur(lambda h, v: (h, fn(v)), 0.0, x[None], axis=0, loop_ndim=1)[1]


@pytest.mark.parametrize("fn", [safe_root, in_a_step(safe_root)], ids=["tensors", "step"])
def test_the_branch_not_taken(target, fn):
    same(slope(fn, np.array([4.0, 0, -1])), np.array([0.25, 0, 0]))


def test_a_step_that_skips_missing_readings(target):
    def smoothed(g, ys):
        def step(m, y):
            return topi.where(topi.isnan(y), m, m + g * (y - m)), None

        return topi.recur(step, 0.0, ys, axis=0, loop_ndim=1)[0]

    same(slope(smoothed, np.array(0.5), np.array([2, NAN, 4])), np.array(4.0))


def test_an_element_that_is_sliced_away(target):
    same(slope(lambda x: opdef.cumprod(x)[:2], np.array([1, 2, NAN])), np.array([3.0, 1, 0]))


@pytest.mark.slow
@pytest.mark.ci
def test_products_that_overflow_outside_every_window(quick_target):
    n = 20_000
    found = slope(lambda x, w: opdef.cumprod(x, window=w), np.full(n, 1.1), np.full(n, 2))
    same(found, np.array([2.1, *[2.2] * (n - 2), 1.1]), 1e-12)


NORMS = {
    "product": lambda x: topi.sqrt(topi.sum(x * x)),
    "matmul": lambda x: topi.sqrt(x @ x),
    "cubes": lambda x: topi.sum(abs(x) ** 3) ** (1 / 3),
    "weighted": lambda x: topi.sqrt(topi.sum(np.array([2.0, 3]) * x * x)),
    "step": in_a_step(lambda x: topi.sqrt(x @ x)),
    "step with weights": in_a_step(lambda x: topi.sqrt(topi.sum(np.array([2.0, 3]) * x * x))),
    "after a loop": lambda x: topi.sqrt(topi.sum(in_a_step(lambda v: v * v)(x))),
    "products in a loop": lambda x: topi.sqrt(topi.sum(in_a_step(lambda v: v * (2 * v))(x))),
    "products before a loop": lambda x: in_a_step(topi.sqrt)(x * (2 * x)),
    "a root of the state": lambda x: topi.recur(
        lambda h, v: (v * (2 * v), topi.sqrt(h)), np.ones(2), topi.stack([x, x]), 0, loop_ndim=1
    )[1],
}


@pytest.mark.parametrize("name", mostly_in_ci(NORMS, "product", "matmul"))
def test_a_norm_at_zero(quick_target, name):
    same(slope(NORMS[name], np.zeros(2)), np.zeros(2))
    along = run(lambda x, t: opdef.jvp(NORMS[name], (x,), (t,))[1], np.zeros(2), np.ones(2))
    assert not along.any()


def test_a_nan_that_the_result_depends_on_still_shows(quick_target):
    x = np.array([[1, NAN], [2, 3]])
    same(slope(lambda w, x: x @ w, np.ones(2), x), np.array([3, NAN]))
    same(slope(topi.sqrt, np.array([0.0, -1])), np.array([INF, NAN]))


def test_a_zero_cotangent_keeps_its_own_derivative(quick_target):
    """At x = 0 the cotangent of sin(x) is 0, and all of the curvature comes from its change."""
    first = opdef.grad(lambda x: topi.sin(x) ** 2)
    same(run(opdef.grad(first), np.array(0.0)), np.array(2.0))
    along = run(lambda x, t: opdef.jvp(first, (x,), (t,))[1], np.array(0.0), np.array(1.0))
    same(along, np.array(2.0))


@pytest.mark.parametrize(("op", "expected"), [(topi.multiply, 8.0), (topi.divide, 0.5)])
def test_a_term_that_is_spelled_like_a_value_of_the_forward_pass(op, expected):
    """The cotangent of op(a, b) is a, so its term for a is op(a, b) again."""
    first = opdef.grad(lambda a, b: op(a, b) * a)
    same(opdef.grad(first)(np.array(0.0), np.array(4.0)), np.array(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats(quick_target, dtype):
    x, expected = np.array([[4, 0, -1], [0.25, 0, 0]]).astype(as_dtype(dtype))
    same(slope(safe_root, x), expected)


def _layer(h, v, w):
    return (h := topi.tanh(w @ h + v * v)), h


def _matrices(x):
    return x[:, :, None] * x[:, None, :]


KEYS, LENGTHS = np.array([[0], [1], [0], [1], [0], [2]]), np.array([[1], [2], [3], [2], [3], [2]])
# Row t of each result depends on w and on the rows of x up to t.
CAUSAL = {
    "maps": lambda x, w: topi.log(x) / (x * w[0]) + topi.arctan2(x, w[1]) ** w[0],
    "matmul": lambda x, w: topi.tanh(x @ w) @ w,
    "softmax": lambda x, w: opdef.softmax(x * w[0]),
    "log_softmax": lambda x, w: opdef.log_softmax(x * w[0]),
    "rows": lambda x, w: opdef.std(x * w[0], 1) * opdef.prod(x, 1) + opdef.max(x * w[1], 1),
    "complex": lambda x, w: abs(opdef.cumprod(topi.tanh(x + 1j * w[0]), 0)),
    "complex matmul": lambda x, w: abs((x + 1j * x * x) @ (w + 1j)),
    "cumprod": lambda x, w: opdef.cumprod(x * w[0], 0),
    "logcumsumexp": lambda x, w: opdef.logcumsumexp(x * w[0], 0),
    "recurrence": lambda x, w: opdef.linear_recurrence(x, x * w[0], axis=0),
    "recur": lambda x, w: topi.recur(
        lambda h, v: (h := topi.sin(h * v * w[0, 0] + v), h), 0.5, x, axis=0
    )[1],
    "tensor state": lambda x, w: topi.recur(
        lambda h, v: _layer(h, v, w), w[0], x, axis=0, loop_ndim=1
    )[1],
    "tensor scan": lambda x, w: topi.scanop(
        _matrices(x) * w, lambda a, b: a @ b, np.eye(2), 0, loop_ndim=1
    ),
    "keys": lambda x, w: opdef.cumprod(x * w[0], 0, by=KEYS),
    "groups": lambda x, w: topi.prod(x * w[0], 0, by=np.arange(6)[:, None] // 4 * 5, num_groups=6),
    "window": lambda x, w: opdef.cumprod(x * w[0], 0, window=2),
    "windows": lambda x, w: opdef.cumprod(x * w[0], 0, window=LENGTHS),
    "gather": lambda x, w: topi.exp(x * w[0])[np.array([0, 0, 2, 1, 5, 4])],
    "batched": lambda x, w: opdef.vmap(opdef.grad(lambda v: topi.sum(topi.sin(v @ w))))(x),
}


def _poisoned(name):
    """A loss that uses four rows of six, its clean arguments, and x with junk in the other rows."""
    rng = np.random.default_rng(list(name.encode()))
    x, w = rng.uniform(0.5, 1.5, (6, 2)), rng.uniform(0.5, 1, (2, 2))
    junk = x.copy()
    junk[4:] = rng.permutation([NAN, INF, -INF, rng.choice([0, -1, 1e300])]).reshape(2, 2)
    return (lambda x, w: topi.sum(topi.sin(CAUSAL[name](x, w)[:4]))), x, w, junk


@pytest.mark.parametrize("name", mostly_in_ci(CAUSAL, "matmul", "softmax"))
def test_junk_changes_no_first_derivative(quick_target, name):
    loss, x, w, junk = _poisoned(name)
    expected = by_differences(opdef.jit(loss), (x, w), [1])
    found = run(opdef.grad(loss, (0, 1)), junk, w)
    same(found, expected, 1e-5, 1e-7)
    assert not found[0][4:].any()
    dx, dw = normal(6, 2), normal(2, 2)
    along = run(lambda *xs: opdef.jvp(loss, xs[:2], xs[2:])[1], junk, w, dx, dw)
    same(along, np.sum(expected[0] * dx) + np.sum(expected[1] * dw), 1e-5, 1e-7)


@pytest.mark.parametrize("name", mostly_in_ci(CAUSAL, "matmul"))
def test_junk_changes_no_second_derivative(quick_target, name):
    loss, x, w, junk = _poisoned(name)
    first, along = opdef.jit(opdef.grad(loss, (0, 1))), (normal(6, 2), normal(2, 2))
    expected = by_differences(first, (x, w), along)
    same(
        run(lambda *xs: opdef.vjp(first, *xs[:2])[1](xs[2:]), junk, w, *along), expected, 1e-5, 1e-6
    )
    same(
        run(lambda *xs: opdef.jvp(first, xs[:2], xs[2:])[1], junk, w, *along), expected, 1e-5, 1e-6
    )


def test_a_direction_ignores_the_slopes_that_it_does_not_move(quick_target):
    def along(x, t):
        return opdef.jvp(lambda x: topi.sum(topi.sqrt(x)), (x,), (t,))[1]

    same(run(along, np.array([4.0, 0]), np.array([1.0, 0])), np.array(0.25))


def test_a_registered_gradient_that_holds_a_derived_one(quick_target):
    @opdef.define
    def halved_root(x):
        return topi.sqrt(x) / 2

    @halved_root.register_gradient
    def _(attrs, inputs, outputs, cotangents):
        return opdef.vjp(topi.exp, -topi.log(inputs[0]) / 2)[1](cotangents[0])[0] / (
            inputs[0] * 0 + 4
        )

    first = opdef.grad(lambda x: topi.sum((halved_root(x)[:2] - 1) ** 2))
    same(run(first, np.array([4, 16, NAN])), np.array([0, 0.125, 0]), 1e-12)
    same(slope(first, np.array([4, 16, NAN])), np.array([1 / 32, 1 / 256, 0]), 1e-12)


def test_in_graphs_and_batches():
    def loss(x):
        return opdef.sum(opdef.where(x > 0, opdef.sqrt(x), 0))

    x, expected = np.array([4.0, 0, -1]), np.array([0.25, 0, 0])
    for module in executors(function_of(opdef.grad(loss), x)):
        same(module(x), expected)
    same(opdef.vmap(opdef.grad(loss))(np.stack([x, x])), np.stack([expected] * 2))
    rows = np.array([[[1.0, 2], [NAN, INF]]] * 3)
    by_w = opdef.vmap(opdef.grad(lambda w, x: (x @ w)[0]), (None, 0))(np.ones(2), rows)
    same(by_w, rows[:, 0])


def test_through_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1, 2, NAN], requires_grad=True)
    opdef.to_torch(opdef.cumprod)(x)[:2].sum().backward()
    assert x.grad.tolist() == [3, 1, 0]


def test_through_jax():
    jax = pytest.importorskip("jax")
    cumprod = opdef.to_jax(opdef.cumprod)
    assert jax.grad(lambda x: cumprod(x)[:2].sum())(np.float32([1, 2, NAN])).tolist() == [3, 1, 0]


def _pulled_through_onnx(text, *arrays):
    """The gradient of the sum of a model's result, by each input."""
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 10, opset_import: ["": 21]> g '
    y, pull = opdef.vjp(opdef.from_onnx(onnx.parser.parse_model(header + text)), *to_device(arrays))
    return pull(opdef.ones_like(y))


def test_the_padding_of_an_onnx_layer(quick_target):
    text = """(float[3,1,1] x, float[1,1,1] w, float[1,1,1] r, int32[1] n) => (y) {
        y = RNN <hidden_size = 1, activations = ["Relu"]> (x, w, r, , n) }"""
    x, half = np.float32([2, 4, NAN]).reshape(3, 1, 1), np.full((1, 1, 1), 0.5, "float32")
    same(_pulled_through_onnx(text, x, half, half, np.int32([2]))[1:3], (14 * half, 2 * half))


def test_an_onnx_norm_at_zero(target):
    text = "(float[2,2] x) => (y) { a = Constant <value_ints = [1]> () y = ReduceL2(x, a) }"
    found = _pulled_through_onnx(text, np.float32([[0, 0], [3, 4]]))
    same(found, (np.float32([[0, 0], [0.6, 0.8]]),), 1e-6)
