"""complex64 and complex128, against NumPy for values and PyTorch for gradients."""

import itertools

import numpy as np
import pytest
from support import LAYOUTS, function_of, peak_bytes, run, same, to_host

import opdef
import topi

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")

DTYPES = ["complex64", pytest.param("complex128", marks=pytest.mark.slow)]


def sample(*shape, dtype="complex128", seed=0):
    real, imag = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imag, dtype)


def close(actual, expected, ulps=16):
    """The same dtype and shape, and values within `ulps` of their magnitudes, or of 1."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            close(*pair, ulps)
        return
    actual, expected = to_host(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = ulps * np.finfo(actual.dtype).eps if actual.dtype.kind in "fc" else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance)


UNARY = "negative abs square reciprocal sqrt exp expm1 log sin cos sinh cosh tanh real imag conj"
UNARY = [*UNARY.split(), "angle", "isnan", "isfinite", "logical_not"]
BINARY = ["add", "subtract", "multiply", "divide"]


def elementwise(m, z, w):
    mixed = (
        z * w.real,
        w.real * z,
        z / w.imag,
        2 / z,
        z**3,
        z**-2,
        z**0.5,
        z**w,
        w.real + 2j,
        z == w,
        z != z,
    )
    return (*(getattr(m, f)(z) for f in UNARY), *(getattr(m, f)(z, w) for f in BINARY), *mixed)


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise(quick_target, dtype):
    z, w = 2 * sample(37, dtype=dtype), sample(37, dtype=dtype, seed=1)
    close(run(opdef.jit(lambda z, w: elementwise(opdef, z, w)), z, w), elementwise(np, z, w))


@pytest.mark.parametrize("name", ["abs", "sqrt", "log", "angle", "isinf", "reciprocal"])
def test_zeros_cuts_and_extremes(quick_target, name):
    values = [0.0, -0.0, 1, -4, 1e-30, -2e37] + [np.inf, -np.inf] * (name != "reciprocal")
    z = np.array([complex(*pair) for pair in itertools.product(values, values)], "complex64")
    with np.errstate(all="ignore"):
        actual, expected = run(getattr(opdef, name), z), getattr(np, name)(z)
    for part in (np.real, np.imag):
        chosen = z != 0 if name == "reciprocal" else ...
        np.testing.assert_allclose(part(actual)[chosen], part(expected)[chosen], 1e-6, 1e-37)


def test_promotion_and_casts():
    z = sample(3, dtype="complex64")
    for other in [2, 0.5, 1j, *(np.ones(3, t) for t in ("?", "i2", "i4", "f2", "f8", "c16"))]:
        for a, b in [(z, other), (other, 2j)]:
            close(opdef.multiply(a, b, target="generic"), np.multiply(a, b))
    close(run(opdef.cast, z, dtype="complex128"), z.astype("complex128"))
    close(run(opdef.cast, np.arange(3), dtype="complex64"), np.arange(3).astype("complex64"))
    same(run(opdef.cast, np.array([0, 1j, 1]), dtype="bool"), np.array([False, True, True]))
    with pytest.warns(np.exceptions.ComplexWarning, match="discards the imaginary part"):
        close(run(opdef.jit(lambda z: z.astype("float32")), z), z.real)


ORDERING = (
    "searchsorted less greater_equal maximum minimum sign max min argmax argsort sort unique cummax"
)


@pytest.mark.parametrize("name", ORDERING.split())
def test_ordering_operations_refuse_them(name):
    op = opdef.get_op(name)
    with pytest.raises(opdef.TypeInferenceError, match=f"{name}: .*complex128 has no order"):
        op(*[sample(3)] * len(set(op.inputs) - op.optional))


@pytest.mark.parametrize("name", ["floor", "erf", "remainder", "bitwise_and", "softmax"])
def test_so_do_other_operations_on_real_numbers(name):
    op = opdef.get_op(name)
    with pytest.raises(opdef.TypeInferenceError, match=f"{name}: .*complex128"):
        op(*[sample(3)] * len(op.inputs))


@pytest.mark.parametrize("dtype", DTYPES)
def test_moving_data(quick_target, dtype):
    def moves(m, z):
        joined = m.concatenate([z.T[::-1], z.T * 2])
        return joined, m.where(z.real > 0, z, 1j), z[[1, 0, 1]], z @ z.T, m.pad(z, 1)

    z = sample(19, 21, dtype=dtype)
    close(run(opdef.jit(lambda z: moves(opdef, z)), z), moves(np, z), 64)
    close(run(opdef.jit(lambda z: topi.compact(z.imag > 0, z)), z), z[z.imag > 0])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_layouts(quick_target, layout, dtype):
    z = sample(5, 33, dtype=dtype)
    close(run(opdef.conj, LAYOUTS[layout](z)), z.conj(), 0)


def test_arrays_are_read_and_written_in_place():
    z = sample(64, 1024, dtype="complex64")
    expected, view, out = z.cumsum(0), z[:, ::2], np.empty((64, 512), "complex64")
    opdef.cumsum(view, 0, out=out)
    assert peak_bytes(lambda: opdef.cumsum(view, 0, out=out)) < out.nbytes / 8
    close(opdef.cumsum(z, 0, out=z), expected, 256)


def recurrence(a, b, h=0):
    states = []
    for t in range(b.shape[-1]):
        states.append(h := a[..., t] * h + b[..., t])
    return np.stack(states, -1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scans_and_reductions(target, dtype):
    a, b = np.exp(1j * sample(3, 70, dtype=dtype).real), sample(3, 70, dtype=dtype, seed=1)

    @opdef.jit
    def loops(a, b):
        carried = opdef.linear_recurrence(a.T, b.T.real, b[:, 0], axis=0)
        return opdef.cumsum(b, 1), opdef.cumprod(a), b.sum(0), b.mean(), opdef.prod(a, 1), carried

    expected = b.cumsum(1), a.cumprod(), b.sum(0), b.mean(), a.prod(1)
    close(run(loops, a, b), (*expected, recurrence(a, b.real, b[:, 0]).T), 256)


def test_options_of_a_scan(quick_target):
    z, x = sample(6), np.arange(6.0)

    @opdef.jit
    def scans(z, x):
        options = {"exclusive": True, "reverse": True, "return_final": True}
        both = topi.scanop((x, z), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0, 1), 0, **options)
        turned = topi.reduce(x, lambda a, b: a + b + 1j * a * b, lambda dtype: dtype.type(0))
        return both, topi.cumsum(x, initial=1j), topi.cumsum(z, reset=x == 3), turned

    tails = np.append(x[::-1].cumsum()[-2::-1], 0), np.append(z[::-1].cumprod()[-2::-1], 1)
    restarted = z.reshape(2, 3).cumsum(1).ravel()
    expected = (tails, (x.sum(), z.prod())), x.cumsum() + 1j, restarted
    close(run(scans, z, x), (*expected, ((1 + 1j * x).prod() - 1) / 1j))
    with pytest.raises(opdef.TypeInferenceError, match="float64 was asked for, but binop gives"):
        opdef.jit(lambda x: topi.reduce(x, lambda a, b: a + b + 1j, 0, dtype="float64"))(
            x, target="llvm"
        )


def test_keys_and_windows(quick_target):
    z, keys = sample(6), np.array([0, 1, 0, 1, 0, 1])

    @opdef.jit
    def grouped(z, keys):
        loops = (
            topi.cumprod(z, by=keys),
            topi.cumsum(z, window=2),
            topi.mean(z, by=keys, num_groups=2),
        )
        return *loops, opdef.scatter(z[:2], keys, z, reduce="add"), opdef.std(z)

    pairs = z.reshape(3, 2)
    expected = pairs.cumprod(0).ravel(), z + np.append(0, z[:-1]), pairs.mean(0)
    close(run(grouped, z, keys), (*expected, z[:2] + pairs.sum(0), z.std()))


@pytest.mark.parametrize("start", [0, 0.5, np.float32(1), 1j])
def test_a_state_becomes_complex(quick_target, start):
    def oscillator(x):
        return topi.recur(lambda h, v: (h := 0.5j * h + v, (abs(h), h)), start, x)

    x = sample(2, 9, dtype="complex64").real
    states = recurrence(np.full_like(x, 0.5) * 1j, x, start)
    close(run(opdef.jit(oscillator), x), (states[:, -1], (abs(states), states)))


def test_a_real_state_becomes_complex_in_a_while_loop(cpu_target):
    def escaped(loop, c):
        return loop(lambda z: abs(z) < 9, lambda z: z * z + c, 0.0)

    def in_python(cond, body, z):
        return in_python(cond, body, body(z)) if cond(z) else z

    points = sample(5) + 2
    fn = opdef.jit(lambda c: topi.compute(c.shape, lambda i: escaped(topi.while_loop, c[i])))
    close(fn(points), [escaped(in_python, c) for c in points], 64)


def rotated(m, x, w):
    """A state that is a complex vector."""

    def step(h, v):
        h = m.tanh(0.3 * (w @ h)) + v
        return h, (h * h.conj()).sum() + m.cumsum(h, 0)

    if m is opdef:
        return topi.recur(step, w[0], x, axis=0, loop_ndim=1)[1]
    h, ys = w[0], []
    for v in x:
        h, y = step(h, v)
        ys.append(y)
    return m.stack(ys)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensor_states(quick_target, dtype):
    x, w = sample(5, 3, dtype=dtype), sample(3, 3, dtype=dtype, seed=1)
    close(run(opdef.jit(lambda x, w: rotated(opdef, x, w)), x, w), rotated(np, x, w), 64)
    products = opdef.jit(lambda w: topi.scanop(w, topi.matmul, np.eye(3), 0, loop_ndim=1))
    close(run(products, np.stack([w, w.T, w]))[-1], w @ w.T @ w, 64)


def floats_of(m, z, w):
    return tuple(x for x in elementwise(m, z, w) if "bool" not in str(x.dtype))


DIFFERENTIATED = {
    "elementwise": floats_of,
    "loops": lambda m, z, w: (m.cumprod(z, 1) * m.cumsum(w, 0), z.mean(), m.prod(w.real * z)),
    "moves": lambda m, z, w: (z @ w.T, z[[1, 1, 0]] * w[0], m.concatenate([z, w.imag + 0j])),
    "tensor state": lambda m, z, w: (rotated(m, z.T, w[:, :2]),),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_both_modes_follow_pytorch(name):
    torch = pytest.importorskip("torch")
    z, w, dz, dw = (sample(2, 3, seed=k) for k in range(4))
    z[0] = [0.5, -0.5, 0.5j]  # On the axes, where a formula changes its branch.
    ours, theirs = (lambda z, w, m=m: DIFFERENTIATED[name](m, z, w) for m in (opdef, torch))
    tensors = tuple(map(torch.tensor, (z, w, dz, dw)))
    results, tangents = torch.func.jvp(theirs, tensors[:2], tensors[2:])
    slopes = torch.func.vjp(theirs, *tensors[:2])[1](results)
    results, tangents, slopes = (
        tuple(x.numpy(force=True) for x in some) for some in (results, tangents, slopes)
    )
    with opdef.Target("generic"):
        close(opdef.jvp(ours, (z, w), (dz, dw)), (results, tangents), 1e4)
        close(opdef.vjp(ours, z, w)[1](results), slopes, 1e4)
        close(opdef.vmap(ours)(z[None], w[None]), tuple(x[None] for x in results), 1e4)


def test_the_gradient_of_a_real_loss(quick_target):
    z = np.array([3 + 4j, 0])
    close(run(opdef.grad(lambda z: abs(z).sum()), z), np.array([0.6 + 0.8j, 0]))
    with pytest.raises(opdef.GradientError, match="expected one float scalar .* complex128"):
        run(opdef.grad(opdef.sum), z)


def test_both_passes_of_a_recurrence_store_nothing_else():
    @opdef.jit
    def both(a, b, g):
        h, pull = opdef.vjp(opdef.linear_recurrence, a, b)
        return h, pull(g)

    both(*[sample(2, 5)] * 3)
    assert (both.num_kernels, both.arena_bytes) == (2, 0)


@pytest.mark.slow
def test_the_checkers_of_pytorch_and_jax():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    op, arrays = opdef.to_torch(opdef.linear_recurrence), (sample(2, 3), sample(2, 3).real)
    tensors = tuple(torch.tensor(x, requires_grad=True) for x in arrays)
    with opdef.Target("generic"), jax.enable_x64():
        modes = {"check_forward_ad": True, "check_batched_grad": True}
        assert torch.autograd.gradcheck(lambda a, b: op(a.conj(), b, 1j), tensors, **modes)
        assert set(torch.library.opcheck(op, tensors).values()) == {"SUCCESS"}
        close(opdef.exp(torch.tensor(arrays[0]).conj()).numpy(), np.exp(arrays[0].conj()))
        fn = jax.jit(opdef.to_jax(opdef.linear_recurrence))
        pytest.importorskip("jax.test_util").check_grads(fn, arrays, order=1)


def test_graphs_print_and_parse():
    z, long = sample(2, dtype="complex64"), sample(70, 1)
    graph = function_of(lambda z: (z * 2j + z.conj() * opdef.const(z_), z.real * long), z_ := z)
    assert "complex[0.0, 2.0]" in str(graph)
    for executor in ("graph", "debug"):
        module = opdef.build(opdef.parse(str(graph)), executor=executor)
        close(module(z), (z * 2j + z.conj() * z, z.real * long))
    with pytest.raises(opdef.ParseError, match="is not a value of float32"):
        opdef.parse("const([complex[1, 2]], float32)")


def test_check_takes_complex_examples():
    @opdef.define(reference=lambda z: np.cumsum(z * z))
    def squares(z):
        return topi.cumsum(z * z)

    @opdef.define(reference=np.conj)
    def forgets_the_sign(z):
        return z

    z = sample(5, dtype="complex64")
    assert "finite differences" in str(opdef.check(squares, z, targets=["generic"]))
    with pytest.raises(opdef.CheckError, match=r"other values than its reference(?s:.*)complex\("):
        opdef.check(forgets_the_sign, z, targets=["generic"])
    squares.register_gradient(lambda _, xs, ys, g: 2 * xs[0] * topi.cumsum(g[0], reverse=True))
    with pytest.raises(opdef.CheckError, match="registered gradient by z differs"):
        opdef.check(squares, z, targets=["generic"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *UNARY,
        *BINARY,
        "power",
        "cumsum",
        "cumprod",
        "linear_recurrence",
        "sum",
        "prod",
        "mean",
        "std",
    ],
)
def test_built_ins_agree_with_their_references(name):
    op = opdef.get_op(name)
    count = len(set(op.inputs) - op.optional)
    opdef.check(
        op, *(sample(3, 4, dtype="complex64", seed=k) for k in range(count)), targets=["llvm"]
    )


def test_a_complex_attr_keeps_the_sign_of_its_zero():
    def root(border):
        return opdef.sqrt(opdef.pad(np.zeros(0, "complex128"), (1, 0), constant_values=border))

    assert [root(complex(-4, zero))[0] for zero in (0.0, -0.0)] == [2j, -2j]
