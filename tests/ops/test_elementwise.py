"""The elementwise operators, in all thirteen dtypes, against NumPy."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from support import DTYPES, identical, run, same

import opdef
import topi
from topi.ir.dtypes import as_dtype, is_float

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT_UNARY = [
    "negative", "positive", "abs", "square", "isnan", "isinf", "isfinite", "bitwise_not",
    "logical_not", "floor", "ceil", "trunc", "rint", "sqrt",
]  # fmt: skip
EXACT_BINARY = [
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "maximum",
    "minimum", "copysign", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "logical_and",
    "logical_or", "logical_xor",
]  # fmt: skip
CLOSE_UNARY = [
    "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "arcsin", "arccos",
    "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh",
]  # fmt: skip
CLOSE_BINARY = ["logaddexp", "arctan2"]


def edge_values(dtype):
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if not is_float(dtype):
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max - 1, info.max]
        return np.array(values + [-1, -2, -7, info.min + 1, info.min] * (info.min < 0), dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 20, info.smallest_subnormal, info.tiny, info.max, np.inf]
    values = np.array([float(x) for x in values])
    return np.array([*values, *-values, np.nan]).astype(dtype)


def by_numpy(name, *operands):
    """None if NumPy refuses. bfloat16 goes through float32, as float16 does inside NumPy."""
    dtype = operands[0].dtype
    if dtype.name == "bfloat16":
        result = by_numpy(name, *(x.astype("float32") for x in operands))
        return result if result is None or result.dtype == bool else result.astype(dtype)
    if name in ("floor", "ceil", "trunc", "positive") and not is_float(dtype):
        return operands[0]
    try:
        return getattr(np, name)(*operands)
    except TypeError:
        return None


def compare(names, operands, check):
    """One kernel computes all that NumPy accepts. The rest are refused."""
    expected = {name: by_numpy(name, *operands) for name in names}
    known = [name for name in names if expected[name] is not None]
    results = run(opdef.jit(lambda *xs: tuple(opdef.get_op(k)(*xs) for k in known)), *operands)
    for name, result in zip(known, results):
        try:
            check(name, result, expected[name])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    for name in set(names) - set(known):
        with pytest.raises(opdef.TypeInferenceError, match=name):
            run(opdef.get_op(name), *operands)


def exactly(name, result, expected):
    # NumPy's choice between 0.0 and -0.0 depends on the processor.
    (same if name in ("maximum", "minimum") else identical)(result, expected)


def closely(name, result, expected):
    info = ml_dtypes.finfo(expected.dtype)
    same(result, expected, rtol=6 * float(info.eps), atol=2 * float(info.smallest_subnormal))


def pairs(first, second):
    a, b = edge_values(first), edge_values(second)
    return np.repeat(a, len(b)), np.tile(b, len(a))


def sampled(target, dtype):
    if target.device and dtype not in ("bool", "int8", "uint64", "float16", "float32"):
        pytest.skip("the emulator takes a sample")


@pytest.mark.sweep(6)
@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_operators(target, dtype):
    sampled(target, dtype)
    compare(EXACT_UNARY, [edge_values(dtype)], exactly)
    compare(EXACT_BINARY, pairs(dtype, dtype), exactly)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_transcendental_operators(target, dtype):
    sampled(target, dtype)
    compare(CLOSE_UNARY, [edge_values(dtype)], closely)
    compare(CLOSE_BINARY + ["power"] * (dtype != "uint8"), pairs(dtype, dtype), closely)


def test_result_dtypes_are_numpys():
    names = [name for name in DTYPES if name != "bfloat16"]
    variables = {name: opdef.var("x", (1,), name) for name in names}
    calls = [(name, [a]) for name in [*EXACT_UNARY, *CLOSE_UNARY, "reciprocal"] for a in names]
    for name in ["add", "divide", "floor_divide", "power", "less", "left_shift", *CLOSE_BINARY]:
        calls += [(name, [a, b]) for a in names for b in [*names, True, 2, 2.0]]
    wrong = []
    for name, operands in calls:
        expected = by_numpy(name, *(np.ones(1, x) if x in names else x for x in operands))
        try:
            dtype = opdef.get_op(name)(*(variables.get(x, x) for x in operands)).dtype.name
        except opdef.TypeInferenceError:
            dtype = None
        if dtype != (None if expected is None else expected.dtype.name):
            wrong.append((name, operands, dtype))
    assert wrong == []


@pytest.mark.parametrize(
    ("other", "expected"),
    [("int8", "bfloat16"), ("int16", "float32"), ("float16", "float32"), ("int64", "float64")],
)
def test_bfloat16_promotes_as_float16_does(other, expected):
    a, b = opdef.var("a", (), "bfloat16"), opdef.var("b", (), other)
    assert (a + b).dtype.name == (b * a).dtype.name == expected
    assert (a * 2.5).dtype.name == "bfloat16"


@pytest.mark.parametrize(
    "dtypes", [("int64", "uint64"), ("uint64", "int8"), ("uint8", "int8"), ("int32", "float32")]
)
def test_mixed_dtypes(quick_target, dtypes):
    compare(
        ["add", "multiply", "less", "greater_equal", "equal", "not_equal"], pairs(*dtypes), exactly
    )


@pytest.mark.sweep(4)
@pytest.mark.parametrize("source", DTYPES)
def test_casts_wrap_integers_and_saturate_floats(target, source):
    sampled(target, source)
    x = edge_values(source)
    results = run(opdef.jit(lambda x: tuple(x.astype(name) for name in DTYPES)), x)
    for result, dtype in zip(results, map(as_dtype, DTYPES)):
        if is_float(x.dtype) and dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            values = [0 if v != v else int(min(max(v, low), high)) for v in map(float, x)]
            same(result, np.array(values, dtype))
        else:
            identical(result, (x.astype("f4") if source == "bfloat16" else x).astype(dtype))


def test_float64_rounds_to_float16_once(target):
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 2**-25 + 2**-60, 65519.999999])
    identical(run(opdef.cast, x, "float16"), x.astype("float16"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "uint64"])
def test_integer_powers(quick_target, dtype):
    a, b = pairs(dtype, dtype)
    wide = np.dtype("int8" if dtype == "bool" else dtype)

    def power(x, y):
        return pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0

    expected = [power(int(x), int(y)) for x, y in zip(a, b)]
    same(run(opdef.power, a, b), np.array(expected, "uint64").astype(wide))
    same(run(opdef.reciprocal, a), np.where((a == 1) | (a == -1), a, 0).astype(wide))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sign(quick_target, dtype):
    x = edge_values(dtype)
    values = [(v > 0) - (v < 0) for v in map(float, x)]
    identical(run(opdef.sign, x), np.array(values).astype(x.dtype))


def test_operators_that_numpy_lacks(quick_target):
    x = np.array([-np.inf, -700, -30, -1, 0, 1e-9, 2, 40, np.inf, np.nan])
    same(run(opdef.sigmoid, x), np.exp(-np.logaddexp(0, -x)), rtol=1e-13)
    same(run(opdef.erf, x), np.array([math.erf(v) for v in x]), rtol=1e-14)


def test_clip_and_where(quick_target):
    x = np.array([-3, -1, 0.5, 2, np.nan], "float32")
    for bounds in [(-1, 1), (None, 1), (-1, None), (2, 1)]:
        same(run(opdef.clip, x, *bounds), np.clip(x, *bounds))
    same(run(opdef.clip, x, max=x[::-1]), np.clip(x, None, x[::-1]))
    same(run(opdef.where, x, np.int8(1), x[:, None]), np.where(x, np.int8(1), x[:, None]))


def test_python_scalars_are_weak(quick_target):
    small, single = np.array([1, 200], "uint8"), np.array([1, 3], "float32")
    for x, number in [(small, 100), (small, 0.5), (single, 0.1), (single, 2**40), (small, True)]:
        same(run(opdef.multiply, x, number), x * number)
        same(run(opdef.jit(lambda x, number=number: number * x), x), number * x)
    same(run(opdef.multiply, single, np.float64(0.1)), single * np.float64(0.1))
    same(run(opdef.add, np.ones(1, "uint64"), 2**63), np.array([2**63 + 1], "uint64"))


@pytest.mark.parametrize("number", [256, -1, 2**70])
def test_a_python_int_that_does_not_fit_is_refused(quick_target, number):
    x = np.ones(2, "uint8")
    run(opdef.add, x, 1)
    for call in (lambda x: opdef.add(x, number), opdef.jit(lambda x: x + number)):
        with pytest.raises(OverflowError, match=f"the Python int {number} does not fit"):
            run(call, x)


def test_any_python_int_compares_by_value(quick_target):
    x = np.array([0, 255], "uint8")
    for number in (-1, 255, 256, 2**63):
        same(run(opdef.less, x, number), x < number)


def test_broadcasting(quick_target):
    shapes = [(), (1,), (3,), (2, 1), (2, 3), (1, 3), (0, 1, 1)]
    for pair in itertools.combinations_with_replacement(shapes, 2):
        a, b = (np.arange(math.prod(shape), dtype="int32").reshape(shape) for shape in pair)
        same(run(opdef.subtract, a, b), a - b)


@pytest.mark.parametrize(
    "name",
    [
        "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift",
        "rshift", "lt", "le", "gt", "ge", "eq", "ne",
    ],
)  # fmt: skip
def test_pythons_operators_on_expressions_tensors_and_scalars(name):
    fn, x = getattr(operator, name), np.array([1, 2, 5], "int32")

    def both(x):
        return fn(x, 3), fn(3, x), fn(np.int16(3), x)

    v = opdef.var("v", (3,), "int32")
    with opdef.Target("generic"):
        same(opdef.build(opdef.Function([v], both(v)))(x), both(x))
        same(opdef.jit(both)(x), both(x))
        same(opdef.jit(lambda x: topi.compute(x.shape, lambda i: both(x[i])))(x), both(x))


def test_numpys_ufuncs_can_be_traced():
    def fn(x):
        return np.maximum(np.absolute(x), np.sqrt(np.square(x) + 9)), np.invert(np.isnan(x))

    x = np.array([-4, 0, np.nan], "float32")
    same(opdef.jit(fn)(x, target="generic"), fn(x))


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_of_two_zeros_the_second_is_the_extreme(quick_target, zero, shift):
    x = np.array([0.0, -0.0, 1.0, np.nan, 3.0, -3.0], "float32")
    both = opdef.jit(lambda x: (topi.maximum(x - shift, zero), topi.minimum(x - shift, zero)))
    y = x - shift
    identical(run(both, x), (np.where(y <= 0, zero, y), np.where(y >= 0, zero, y)))
