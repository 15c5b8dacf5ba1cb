"""`scanop` and `reduce` with `loop_ndim`, against a Python loop."""

import itertools

import numpy as np
import pytest
from gradients.differences import agrees, normal
from support import run, same, sample

import opdef
import topi

EYE = np.eye(3)


def product(early, late):
    return late @ early


def looped(x, exclusive=False, reverse=False, include_initial=False, initial=None, reset=None):
    """The scan and the total of `product` along axis 1."""
    state = np.broadcast_to(EYE if initial is None else initial, (len(x), 3, 3))
    results = [state] if include_initial and not exclusive else []
    for t in range(x.shape[1])[:: -1 if reverse else 1]:
        before = state if reset is None else np.where(reset[:, t, None, None], EYE, state)
        state = x[:, t] @ before
        results.append(before if exclusive else state)
    results += [state] if include_initial and exclusive else []
    scan = np.reshape(results[:: -1 if reverse else 1], (len(results), len(x), 3, 3))
    return scan.swapaxes(0, 1), state


def scanned(x, initial=None, reset=None, **options):
    options |= {"initial": initial, "reset": reset, "return_final": True, "loop_ndim": 2}
    return topi.scanop(x, product, EYE, axis=1, **options)


@pytest.mark.parametrize("flags", [*itertools.product([False, True], repeat=5)], ids=str)
@pytest.mark.sweep(1)
def test_every_option(flags):
    options = dict(zip(["exclusive", "reverse", "include_initial"], flags))
    scan = opdef.jit(lambda x, initial, reset: scanned(x, initial, reset, **options))
    for length in (0, 6):
        x = sample((2, length, 3, 3), "float64")
        initial = sample((2, 3, 3), "float64", 1) if flags[3] else None
        reset = sample((2, length), "bool") if flags[4] else None
        target = "llvm" if sum(flags) % 4 == 1 else "generic"
        expected = looped(x, initial=initial, reset=reset, **options)
        same(scan(x, initial, reset, target=target), expected)


def test_the_identity_never_meets_an_element(target):
    x = np.full((1, 1, 3, 3), np.inf)
    same(run(opdef.jit(scanned), x), (x, x[0]))


def test_a_tuple_of_unlike_shapes_and_a_number_for_identity(target):
    def affine(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    a, b = sample((7, 1), "float32"), sample((7, 2, 5), "float32")
    scan = opdef.jit(lambda a, b: topi.scanop((a, b), affine, (1, 0), 0, loop_ndim=2)[1])
    same(run(scan, a, b), opdef.linear_recurrence(a[..., None], b, axis=0, target="generic"))


@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), (0, True), ((0, 2), False), (-1, True)]
)
def test_reductions_meet_in_row_major_order(quick_target, axis, keepdims):
    x = sample((2, 2, 3, 3, 3), "int64")
    axes = np.arange(3)[list(np.ravel(axis))] if axis is not None else np.arange(3)
    rows = np.moveaxis(x, axes, range(len(axes)))
    total = np.eye(3, dtype="int64")
    for matrix in rows.reshape(-1, *rows.shape[len(axes) :]):
        total = matrix @ total
    fold = opdef.jit(lambda x: topi.reduce(x, product, EYE, axis, keepdims=keepdims, loop_ndim=3))
    same(run(fold, x), np.expand_dims(total, tuple(axes)) if keepdims else total)


def test_dtypes_follow_the_scans_of_scalars(quick_target):
    def scan(x, binop, **options):
        return run(opdef.jit(lambda x: topi.scanop(x, binop, 0, loop_ndim=1, **options)), x)

    ones = np.ones((3000, 2), "float16")
    same(scan(ones, topi.add), np.cumsum(ones, 0, "float64").astype("float16"))
    same(scan(ones.astype("int8"), topi.add, dtype="int32"), np.cumsum(ones, 0, "int32"))
    counts = sample((5, 2), "int32")
    same(scan(counts, topi.logaddexp), np.logaddexp.accumulate(counts, 0, "float64"), 1e-12)
    with pytest.raises(opdef.TypeInferenceError, match="int32 was asked for"):
        scan(counts, topi.logaddexp, dtype="int32")


def test_gradients(quick_target):
    reset = np.array([[False, False, True, False]])
    options = {"exclusive": True, "reverse": True, "include_initial": True}
    agrees(lambda x, h: scanned(x, h, reset, **options), normal(1, 4, 3, 3), normal(3, 3))
