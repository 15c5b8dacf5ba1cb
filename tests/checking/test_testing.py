import subprocess
import sys

import numpy as np
import pytest
from support import unavailable

import opdef
from opdef import TensorType, testing

x = opdef.var("x", ("n", 4), "float32")


def test_assert_type_takes_a_type_a_tuple_or_a_shape_and_dtype():
    flat = TensorType((4 * opdef.size("n"),), "float32")
    testing.assert_type(opdef.cumsum(x), flat)
    testing.assert_type(opdef.cumsum(x, axis=1, dtype="int8"), ("n", 4), "int8")
    testing.assert_type(opdef.Function([x], (x, opdef.cumsum(x))), (x.type, flat))
    testing.assert_type(opdef.Function([x], x), opdef.FuncType([x.type], x.type))
    testing.assert_type(opdef.nonzero(x), (opdef.Any, 2), "int64")


@pytest.mark.parametrize(
    "expected", [(("n", 4), "float64"), (("m", 4), "float32"), ((opdef.Any, 4), "float32")]
)
def test_assert_type_shows_both_types(expected):
    with pytest.raises(AssertionError, match=r"expected the type .* inferred Tensor\[\(n, 4\), f"):
        testing.assert_type(opdef.sign(x), *expected)


def test_assert_type_error():
    error = testing.assert_type_error(opdef.cumsum(x, axis=2), match="axis 2 is out of range")
    assert isinstance(error, IndexError)
    with pytest.raises(AssertionError, match="expected a type error, but inferred"):
        testing.assert_type_error(opdef.cumsum(x))
    with pytest.raises(AssertionError, match="expected a type error with 'another cause'"):
        testing.assert_type_error(opdef.cumsum(x, axis=2), "another cause")


def test_available_targets():
    everything = ["generic", "llvm", "cuda -device=emulator", "cuda"]
    assert testing.available_targets() == [t for t in everything if not unavailable(t)]


@testing.parametrize_targets("generic", opdef.Target("llvm"))
def test_a_parametrised_test_gets_its_target(target):
    assert opdef.cumsum(np.array([1, 2]), target=target).tolist() == [1, 3]


def test_parametrize_targets_skips_with_the_reason():
    @testing.parametrize_targets
    def test(target):
        pass

    (mark,) = test.pytestmark
    ready = [param.values[0] for param in mark.args[1] if not param.marks]
    assert ready == testing.available_targets()
    (rocm,) = testing.parametrize_targets("rocm").args[1]
    assert "no back end" in rocm.marks[0].kwargs["reason"]


def test_it_loads_on_first_use_and_without_pytest():
    code = (
        "import sys, opdef; assert 'opdef.checking' not in sys.modules; "
        "opdef.testing.assert_type; assert 'pytest' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
