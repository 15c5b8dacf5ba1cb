"""The operations of legalized kernels fold on constants, as a GPU's printer may need."""

import numpy as np
import pytest

from topi.ir import scalar


@pytest.mark.parametrize(
    ("op", "args", "given", "result", "expected"),
    [
        ("quot", (-7, 2), "int32", "int32", -3),
        ("rem", (-7, 2), "int32", "int32", -1),
        ("shl", (3, 31), "uint32", "uint32", 2**31),
        ("shr", (-8, 1), "int64", "int64", -4),
        ("from_float16", (0x3E00,), "uint16", "float32", 1.5),
        ("to_float16", (1.5,), "float32", "uint16", 0x3E00),
    ],
)
def test_each_gives_the_value_that_c_does(op, args, given, result, expected):
    operands = (scalar.const(x, np.dtype(given)) for x in args)
    assert scalar.make(op, *operands, dtype=np.dtype(result)).value == expected
