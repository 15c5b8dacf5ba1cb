"""The operators that take `by` and `window`, and keyword-only inputs in general."""

import attrs
import numpy as np
import pytest
from keys import loops
from support import executors, function_of, run, same

import opdef
import topi

X, KEYS = np.array([3.0, 1, 4, 1, 5, 9]), np.array([7, -2, 7, 7, -2, 0])
BY_KEYS, IN_THREES = np.array([3.0, 1, 7, 8, 6, 9]), np.array([3.0, 4, 8, 6, 10, 15])


def test_a_users_scan(target):
    affine = opdef.define_scan("affine", loops.compose, loops.NEUTRAL)
    x = loops.maps(6)
    for named in {"by": KEYS}, {"window": 2}:
        same(run(affine, x, **named), loops.scan(x, loops.compose, loops.NEUTRAL, 0, **named))


def test_each_way_to_call(quick_target):
    def fn(x, keys):
        return (
            opdef.cumsum(x, by=keys),
            opdef.cumsum(x, window=3),
            opdef.sum(x, by=opdef.remainder(keys, 2), num_groups=2),
        )

    expected = BY_KEYS, IN_THREES, np.array([15.0, 8])
    same(run(opdef.jit(fn), X, KEYS), expected)
    for module in executors(function_of(fn, X, KEYS)):
        same(run(module, X, KEYS), expected)
    for _ in range(2):
        same(run(fn, X, KEYS), expected)


def test_calls_that_differ_only_in_a_keyword():
    lengths = np.full(6, 3)
    for _ in range(2):
        same(opdef.cumsum(X), np.cumsum(X))
        same(opdef.cumsum(X, by=lengths), np.cumsum(X))
        same(opdef.cumsum(X, by=None, window=None), np.cumsum(X))
        for three in 3, np.uint8(3), np.array(3), lengths, [3] * 6:
            same(opdef.cumsum(X, window=three), IN_THREES)
        same(opdef.cumsum(X, window=1), X)


def test_keys_broadcast_to_the_data():
    keys = np.stack([KEYS, KEYS * 0])
    expected = np.stack([BY_KEYS, np.cumsum(X)])
    same(opdef.cumsum(np.stack([X, X]), -1, by=keys), expected)
    call = opdef.cumsum(opdef.var("x", (2, "n"), "float64"), 1, by=opdef.var("k", (1, "n"), "int8"))
    assert call.checked_type == opdef.TensorType((2, "n"), "float64")
    same(opdef.cumsum(X.reshape(2, 3), by=KEYS), BY_KEYS)
    same(opdef.cumsum(X.reshape(2, 3), by=[[0], [1]]), np.array([3.0, 4, 8, 1, 6, 15]))


def test_what_does_not_name_a_keyword_never_meets_it():
    def plain(attrs, data):
        return topi.cumsum(data, attrs.axis) * 0

    def keyed(attrs, data, by=None):
        return topi.cumsum(data, attrs.axis, by=by) * -1

    scan = opdef.define_scan("scan", topi.add, 0, reference=lambda attrs, data: 1 / 0)

    @scan.register_strategy("cpu")
    def strategy(attrs, input_types, out_type, target):
        (_,), options = input_types, opdef.OpStrategy()
        options.add_implementation(plain, "plain", 30)
        options.add_implementation(keyed, "keyed", 20, when=lambda data: data.ndim == 1)
        return options

    scan.register_gradient(lambda attrs, inputs, outputs, cotangents: inputs[0] * 0)
    same(scan(X), X * 0)
    same(scan(X, by=KEYS), -BY_KEYS)
    same(scan(X, window=3), IN_THREES)
    same(opdef.grad(lambda x: opdef.sum(scan(x)))(X), X * 0)
    with pytest.raises(opdef.GradientError, match="cotangents, window"):
        opdef.grad(lambda x: opdef.sum(scan(x, window=2)))(X)

    own = opdef.define(attrs=opdef.ScanopAttrs, rel=opdef.scanop_rel, name="own")(plain)
    with pytest.raises(opdef.AttrError, match="unknown attr 'window'"):
        own(X, window=2)


def test_a_users_keyword_only_input():
    @attrs.frozen
    class Options:
        axis: int = 0

    @opdef.define(attrs=Options)
    def total(attrs, x, *, weights=None):
        return topi.sum(x if weights is None else x * weights, attrs.axis)

    @total.register_gradient
    def gradient(attrs, inputs, outputs, cotangents, weights=None):
        return cotangents[0] * weights * 2, cotangents[0] * inputs[0]

    assert (total(X, 0), total(X, 0, weights=X), total(X, weights=2)) == (23, 133, 46)
    same(opdef.grad(lambda x, w: total(x, weights=w), (0, 1))(X, X + 1), (2 * X + 2, X))
    with pytest.raises(opdef.DefinitionError, match="keyword-only one default to None"):
        opdef.define(name="bad")(lambda x, *, y: x)


def test_text():
    def fn(x, keys):
        return opdef.max(opdef.cumsum(x, 0, by=keys, window=2), by=keys, num_groups=8)

    function = function_of(fn, X, KEYS)
    text = str(function)
    assert ", axis=0, by=%" in text and ", window=2)" in text and "num_groups=8, by=%" in text
    assert opdef.structural_equal(opdef.parse(text), function)
    same(opdef.build(opdef.parse(text))(X, KEYS), fn(X, KEYS))


@pytest.mark.slow
def test_compiled_torch():
    torch = pytest.importorskip("torch")
    x, keys = torch.tensor(X, requires_grad=True), torch.tensor(KEYS)
    op = opdef.to_torch(opdef.cumsum)
    torch.library.opcheck(op, (x,), {"by": keys, "window": 2})
    compiled = torch.compile(
        lambda x, k: opdef.cumsum(x, by=k, window=9), backend="aot_eager", fullgraph=True
    )
    same(compiled(x, keys).detach().numpy(), BY_KEYS)


def test_torch():
    torch = pytest.importorskip("torch")
    x, keys = torch.tensor(X, requires_grad=True), torch.tensor(KEYS)
    for op in opdef.cumsum, opdef.to_torch(opdef.cumsum):
        same(op(x, by=keys).detach().numpy(), BY_KEYS)
        same(op(x, window=3).detach().numpy(), IN_THREES)
        (gradient,) = torch.autograd.grad(op(x, by=keys, window=2).sum(), x)
        same(gradient.numpy(), np.array([2.0, 2, 2, 1, 1, 1]))


def test_check():
    both = {"targets": ["generic", "llvm"], "attrs": {"axis": 0, "dtype": None, "reverse": False}}
    report = opdef.check(
        opdef.mean, X, by=KEYS % 3, targets="llvm", attrs={"num_groups": 4, "axis": 0}
    )
    assert {"values", "gradient", "associativity"} <= {row.check for row in report.rows if row.ran}
    wrong = opdef.define_scan("wrong", topi.maximum, 2.0)
    with pytest.raises(opdef.CheckError, match=r"wrong identity(.|\n)*, by=np.array.*, window="):
        opdef.check(wrong, X, by=KEYS, window=2, **both)
    with pytest.raises(opdef.ArgumentError, match="has no input 'axis'"):
        opdef.check(wrong, X, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("op", [opdef.cumsum, opdef.cumprod, opdef.cummax, opdef.logcumsumexp])
def test_check_finds_no_fault_in_a_scan(op):
    for named in {"by": KEYS}, {"window": 3}:
        opdef.check(op, X / 4, targets=["generic", "llvm"], **named)


@pytest.mark.slow
@pytest.mark.parametrize("op", [opdef.sum, opdef.prod, opdef.min, opdef.std])
def test_check_finds_no_fault_in_a_reduction(op):
    x = np.stack([X, X[::-1]], 1)
    opdef.check(op, x, by=KEYS % 3, attrs={"num_groups": 4, "axis": 0}, targets=["generic", "llvm"])


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_floats_are_not_keys(dtype):
    with pytest.raises(opdef.OpdefError, match=r"cumsum: by: .*opdef\.factorize"):
        opdef.cumsum(X, by=X.astype(dtype))


def test_what_other_libraries_get_wrong(target):
    same(run(opdef.cumsum, np.array([1, -4e30, 2, 3, 4, 5]), window=2)[3:], [5.0, 7, 9])
    same(
        run(opdef.cumsum, np.array([np.inf, 1, 2, 3]), by=np.array([0, 1, 0, 1])),
        [np.inf, 1, np.inf, 4],
    )
    rows = 2**61 + np.array([0, 2, 4, 6], "uint64")
    same(run(opdef.searchsorted, rows, np.array([2**61 + 3, -1])), [2, 0])


def test_a_nan_leaves_the_window(quick_target):
    x = np.array([1, np.nan, 2, np.inf, 3, 4, 5], "float32")
    same(
        run(opdef.cummax, x, window=2),
        np.array([1, np.nan, np.nan, np.inf, np.inf, 4, 5], "float32"),
    )


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "bfloat16", "complex64"])
def test_dtypes(dtype):
    x = (X % 3).astype(opdef.TensorType((), dtype).dtype)
    result = opdef.cumsum(x).dtype
    keys = KEYS.astype("uint64")
    same(opdef.cumsum(x, by=keys), loops.scan(x.astype(result), np.add, 0, 0, keys))
    same(opdef.cumsum(x, window=2), loops.scan(x.astype(result), np.add, 0, 0, window=2))
    same(opdef.scatter(x, [1], x[5:], reduce="add"), x)
