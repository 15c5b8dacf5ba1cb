"""Types, sizes, relations and the solver."""

import inspect
import random

import attrs
import numpy as np
import pytest
from support import executors, run, same

import opdef
import topi
from opdef import Any, Function, IncompleteType, TensorType, TupleType, infer_type, size, var

n, m = size("n"), size("m")


def test_types_are_frozen_and_comparable():
    a, b = TensorType(("n", 4), "float32"), TensorType([n, np.int8(4)], np.dtype(">f4"))
    assert a == b and hash(a) == hash(b) and a.dtype == np.float32 and isinstance(a.dtype, np.dtype)
    assert a != TensorType(("m", 4), "float32") and a != TensorType(("n", 4), "float64")
    assert TupleType([a, TupleType([b])]) == TupleType((b, TupleType((a,))))
    assert opdef.FuncType([a], b) == opdef.FuncType((b,), a)
    assert str(a) == "Tensor[(n, 4), float32]"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        a.shape = ()


def test_unequal_sizes_never_share_a_hash():
    """A dict would compare them, which is traced. Python hashes ints modulo 2^61 - 1."""
    n = size("n")
    unequal = [2 * n, 2**62 * n, n - 1, n - 2, n + 1, n + 2**61]
    assert len(set(map(hash, unequal))) == len(unequal)


def test_equal_polynomials_compare_equal():
    assert (n + m) * (n - m) == n * n - m * m and n * 4 == n + 3 * n and n + 1 != n
    assert n - n == 0 and (6 * n + 3) // 3 == 2 * n + 1 and 2 * n % 2 == 0
    assert len({n * m + 1, 1 + m * n}) == 1


@pytest.mark.parametrize("seed", range(5))
def test_arithmetic_on_sizes_is_that_of_ints(seed):
    rng = random.Random(seed)

    def formula(depth):
        if not depth:
            return rng.choice(["n", "m", "n", "1", "2", "3"])
        a, b = formula(depth - 1), formula(rng.randrange(depth))
        divisor = rng.choice(["2", "3", "(m + 1)"])
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} // {divisor}", f"{a} % {divisor}"]
        return f"({rng.choice(forms)})"

    text = f"[{', '.join(formula(3) for _ in range(40))}]"
    fn = opdef.jit(lambda x: tuple(eval(text, {"n": x.shape[0], "m": x.shape[1]})))
    for shape in [(0, 0), (1, 5), (7, 2), (12, 3)]:
        expected = eval(text, dict(zip("nm", shape)))
        assert list(fn(np.zeros(shape), target="generic")) == expected


@pytest.mark.parametrize("shape", [(-1,), (2.0,), (True,), ("",), (None,), (1,) * 65])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(opdef.OpdefError):
        TensorType(shape, "float32")


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (("n", 4), {}, (4 * n,)),
        (("n", "m"), {"include_initial": True}, (n * m + 1,)),
        (("n", 4), {"axis": -2, "include_initial": True}, (n + 1, 4)),
        ((Any, 4), {"axis": 1}, (Any, 4)),
        ((Any, 4), {}, (Any,)),
        ((), {}, (1,)),
    ],
)
def test_the_scan_relation(shape, options, expected):
    assert infer_type(opdef.cumprod(var("x", shape, "int8"), **options)) == TensorType(
        expected, "i1"
    )
    assert infer_type(opdef.cummax(var("x", shape), dtype="int64", **options)).dtype == "int64"


def test_with_no_relation_the_type_comes_from_the_compute():
    x, y = var("x", ("n", 3), "int8"), var("y", TensorType(("m", 3), "float16"))
    body = opdef.concatenate([x, y]), opdef.nonzero(x), opdef.unique(y)[1:], x.reshape(-1)
    lengths = TupleType([TensorType((Any,), "int64"), TensorType((3 * m,), "int64")])
    fields = [((n + m, 3), "float16"), ((Any, 2), "int64"), ((3 * n,), "int8")]
    a, b, c = (TensorType(*field) for field in fields)
    assert infer_type(Function([x, y], body)) == opdef.FuncType(
        [x.type, y.type], TupleType([a, b, lengths, c])
    )


def alike(types, attrs, reporter):
    """All types are one, and whichever is known tells the others."""
    known = [t for t in types if not isinstance(t, IncompleteType)]
    for t in types if known else ():
        reporter.assign(t, known[0])
    return bool(known)


@opdef.define(rel=alike)
def sum_of_alike(a, b):
    return a + b


def test_information_flows_both_ways():
    x, y, z = var("x"), var("y"), var("z", ("n",), "int16")
    inner = sum_of_alike(x, y)
    function = Function([x, y, z], (opdef.cumsum(inner), sum_of_alike(inner, z)))
    assert infer_type(function).arg_types == (z.type,) * 3
    data = np.arange(3, dtype="int16")
    same(opdef.build(function)(data, data, data), (np.cumsum(2 * data, dtype="int16"), 3 * data))
    assert infer_type(Function([x, y], inner, ret_type=z.type)).arg_types == (z.type,) * 2


def test_what_nothing_settles_is_an_error():
    with pytest.raises(opdef.TypeInferenceError, match="cumsum: cannot infer a type"):
        infer_type(opdef.cumsum(var("x")))


def test_an_undecided_equality_is_checked_by_the_relation_at_run_time(quick_target):
    seen = []

    def rel(types, attrs, reporter):
        a, b, result = types
        seen.append(a.shape)
        reporter.assert_eq(a.shape[0], b.shape[0], "a and b need as many rows")
        reporter.assign(result, a)
        return True

    @opdef.define(rel=rel)
    def first_of_two(a, b):
        return a

    a, b = var("a", ("n",), "float64"), var("b", (Any,), "float64")
    for call in (first_of_two, *executors(Function([a, b], first_of_two(a, b)))):
        same(run(call, np.ones(3), np.ones(3)), np.ones(3))
        with pytest.raises(
            ValueError, match="first_of_two: a and b need as many rows: got 3 and 1"
        ):
            run(call, np.ones(3), np.ones(1))
    assert (n,) in seen and (3,) in seen
    with pytest.raises(opdef.TypeInferenceError, match=r"rows: got n and n \+ 1"):
        infer_type(first_of_two(a, var("b", (n + 1,))))


def test_a_relation_can_fail_with_its_own_words():
    def floats_only(types, attrs, reporter):
        if types[0].dtype.kind != "f":
            reporter.fail(f"x: expected floats, got {types[0].dtype}")
        reporter.assign(*types)
        return True

    op = opdef.define(rel=floats_only, name="picky")(lambda x: ~x)
    for call in (lambda: op(np.ones(2, "int8")), lambda: infer_type(op(var("x", (2,), "int8")))):
        with pytest.raises(opdef.TypeInferenceError, match="picky: x: expected floats, got int8"):
            call()


def test_a_shape_that_breaks_the_relation_only_for_some_sizes_is_caught(quick_target):
    op = opdef.define(rel=alike, name="first_four")(lambda x: x[:4])
    x = var("x", ("n",), "float64")
    for call in (op, *executors(Function([x], op(x)))):
        same(run(call, np.ones(4)), np.ones(4))
        with pytest.raises(opdef.TypeInferenceError, match=r"first_four: .*\(5,\).*\(4,\)"):
            run(call, np.ones(5))


def test_a_type_error_waits_for_inference_and_points_to_the_users_line():
    x = var("x", (2, 3))
    bad, line = opdef.cumsum(x + 1, axis=2), inspect.currentframe().f_lineno
    for check in (infer_type, opdef.build):
        with pytest.raises(IndexError, match="cumsum: axis 2 is out of range for rank 2") as caught:
            check(Function([x], -bad))
        assert isinstance(caught.value, opdef.TypeInferenceError)
        assert f'File "{__file__}", line {line}' in str(caught.value)


def test_a_module_checks_its_inputs_against_their_types(quick_target):
    a, b = var("a", ("n", 2), "float64"), var("b", (2 * n + 1,), "float64")
    for module in executors(Function([a, b], opdef.sum(a) + opdef.sum(b))):
        same(run(module, np.ones((3, 2)), np.ones(7)), np.float64(13))
        for shapes, dtype, message in [
            ([(3, 3), 7], "f8", r"a: expected shape \(n, 2\), got \(3, 3\)"),
            ([(3, 2), 6], "f8", r"b: expected shape \(2\*n \+ 1,\) with 2\*n \+ 1 = 7, got \(6,\)"),
            ([6, 7], "f8", r"a: expected Tensor\[\(n, 2\), float64\], got Tensor\[\(6,\)"),
            ([(3, 2), 7], "f4", r"a: expected .*float64\], got .*float32"),
            ([(3, 2)], "f8", r"expected 2 inputs \(a, b\), got 1"),
        ]:
            with pytest.raises(opdef.OpdefError, match=message):
                run(module, *(np.ones(shape, dtype) for shape in shapes))


def test_a_size_that_no_input_has_is_refused():
    x = var("x", ("n",))
    with pytest.raises(opdef.TypeInferenceError, match="no input's shape has the size 'k'"):
        opdef.build(Function([x], opdef.broadcast_to(x, ("k", "n"))))


def test_a_size_that_meets_a_narrow_integer_must_fit(quick_target):
    fn = opdef.jit(lambda x: x + x.size)
    same(run(fn, np.zeros(127, "int8")), np.full(127, 127, "int8"))
    with pytest.raises(OverflowError, match="128 does not fit int8"):
        run(fn, np.zeros(128, "int8"))


def test_a_size_may_not_turn_out_negative(quick_target):
    fn = opdef.jit(lambda x: topi.compute((x.size - 2,), lambda i: x[i + 2]))
    same(run(fn, np.arange(3)), np.array([2]))
    with pytest.raises(opdef.TypeInferenceError, match="-1"):
        run(fn, np.arange(1))
