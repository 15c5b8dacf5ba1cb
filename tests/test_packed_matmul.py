"""`packed_matmul` against NumPy, at the edges of its tiles and panels."""

import numpy as np
import pytest
from support import function_of, run, same, sample

import opdef


@pytest.mark.parametrize("shape", [(5, 24), (1, 25), (0, 30), (700, 200), (3000, 49)], ids=str)
def test_constant_weights_with_any_number_of_rows(shape):
    weights = sample(shape, "float32")
    x = opdef.var("x", ("n", "t", shape[0]))
    module = opdef.build(opdef.Function([x], opdef.packed_matmul(x, opdef.const(weights)) + 1))
    for rows in [(1, 1), (2, 4), (3, 7), (0, 2)]:
        a = sample((*rows, shape[0]), "float32", 1)
        same(module(a), a @ weights + 1)


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3, 50)), ((2, 3, 5, 7), (2, 3, 7, 97)), ((2, 1, 5, 7), (3, 7, 30)), ((5, 7), (7,))],
    ids=str,
)
def test_batches_and_vectors(quick_target, shapes):
    a, b = (sample(shape, "float32", k) for k, shape in enumerate(shapes))
    same(run(opdef.packed_matmul, a, b), a @ b)
    same(run(opdef.build(function_of(opdef.packed_matmul, a, b)), a, b), a @ b)


def test_an_infinity_stays_in_its_row_and_the_gradient_is_matmuls():
    a, b = sample((5, 3), "float32"), np.ones((3, 25), "float32")
    by_b = opdef.grad(lambda a, b: opdef.packed_matmul(a, b).sum(), argnums=1)
    same(by_b(a, b), a.T @ np.ones((5, 25), "float32"))
    same(opdef.vmap(lambda row: opdef.packed_matmul(row, b))(a), a @ b)
    a[4, 0] = np.inf
    same(opdef.packed_matmul(a, b), a @ b)
