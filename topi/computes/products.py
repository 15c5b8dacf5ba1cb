"""`matmul` and `einsum`: sums of products, or a library's where no kernel can run those."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi.computes import axes
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_shapes
from topi.computes.loops.reduction import reduce
from topi.computes.shapes.views import expand_dims, squeeze
from topi.errors import AttrError, TypeInferenceError
from topi.ir import Dim, MatMul, Scalar, Tensor, TensorType, assumptions, scalar, sizes, trace
from topi.ir.dtypes import carry_dtype, is_complex, promote

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
_TYPICAL_SIZE = 64  # The value assumed for an unknown size when choosing the order of products.


def _matmul(a: Any, b: Any, out: Any) -> None:
    if out.ndim and a.ndim > 1 and b.ndim > 1:
        np.matmul(a, b, out=out)
    else:
        out[...] = a @ b


def guarded_matmul(a: Any, b: Any, out: Any) -> None:
    """Write `a @ b` to `out`. If that holds a NaN, redo it without the terms with a zero factor."""
    with np.errstate(all="ignore"):
        _matmul(a, b, out)
        if np.isnan(np.vdot(out, out)):
            bad_a, bad_b = ((~np.isfinite(x)).astype("float32") for x in (a, b))
            some_a, some_b = ((x != 0).astype("float32") for x in (a, b))
            finite = np.where(bad_a, 0, a) @ np.where(bad_b, 0, b)
            out[...] = np.where(bad_a @ some_b + some_a @ bad_b, out, finite)


def matmul(a: Any, b: Any) -> Tensor:
    """NumPy's `matmul`. 16-bit floats are multiplied in float32.

    It is a sum of products that fuses with its neighbours. Outside of a step, NumPy or CuPy takes
    complex numbers, and every product on a target that has no tiled kernel, such as `generic`.
    """
    return product(a, b, by_library=False)


def product(a: Any, b: Any, by_library: bool, guarded: bool = False) -> Tensor:
    """Return `a @ b`. The options are those of a `MatMul`."""
    left, right = as_tensor(a), as_tensor(b)
    if not left.ndim or not right.ndim:
        raise TypeInferenceError(f"expected rank 1 or more, got {left.type} and {right.type}")
    shared = right.shape[-2 if right.ndim > 1 else 0]
    message = "expected equal inner sizes, got {} in a and {} in b"
    trace.require(left.shape[-1], "==", shared, message)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *left.shape[-2:-1], *right.shape[1:][-1:])
    dtype = promote([(left.dtype, False), (right.dtype, False)])[0]
    wide = carry_dtype(dtype)
    operands, types = (left.astype(wide), right.astype(wide)), (TensorType(shape, wide),)
    fn = guarded_matmul if guarded else _matmul
    return MatMul.of(fn, operands, types, by_library, guarded).output().astype(dtype)


def as_sum(stage: MatMul) -> Tensor:
    """`stage` as a reduction. A vector counts as a matrix of one row or one column."""
    a, b = stage.operands
    rows = expand_dims(a, (0, -1) if a.ndim == 1 else -1)
    columns = expand_dims(b, (0, -1) if b.ndim == 1 else -3)
    totals = reduce(terms_of(stage)(rows, columns), maths.add, 0, -2)
    return squeeze(totals, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))


def terms_of(stage: MatMul) -> Callable[[Tensor, Tensor], Any]:
    """The function that multiplies the factors of `stage`, element by element."""

    def guarded(a: Scalar, b: Scalar) -> Scalar:
        zero = scalar.const(0, a.dtype)
        vanishes = scalar.any_of(scalar.make("equal", zero, x) for x in (a, b))
        return scalar.make("where", vanishes, zero, a * b)

    is_plain = not stage.guarded or is_complex(stage.operands[0].dtype)
    return maths.multiply if is_plain else lambda a, b: apply(guarded, [a, b])


class _Operand(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are "-1", "-2" and so on."""

    tensor: Tensor
    labels: Sequence[str]

    def element(self, at: Mapping[str, Scalar]) -> Scalar:
        pairs = zip(self.labels, self.tensor.shape)
        positions = (scalar.ZERO if sizes.same(n, 1) else at[label] for label, n in pairs)
        return self.tensor.read(tuple(positions), "unchecked")


def checked_subscripts(text: Any) -> Any:
    """`text` without its spaces, if it is well formed."""
    if isinstance(text, str):
        text = text.replace(" ", "")
        if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text):
            raise AttrError(f'expected letters and "...", as in "...ij,jk->...ik", got {text!r}')
    return text


def einsum(subscripts: str, tensors: Sequence[Tensor]) -> Tensor:
    """NumPy's `einsum`, one pair of operands at a time. 16-bit floats are multiplied in float32."""
    left, arrow, right = subscripts.partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors):
        raise TypeInferenceError(f"{subscripts!r} has {len(terms)} operands, got {len(tensors)}")
    dtype = promote([(x.dtype, False) for x in tensors])[0]
    labels = (_labels(terms[k], x.ndim, f"operand {k}") for k, x in enumerate(tensors))
    operands = [_Operand(x.astype(carry_dtype(dtype)), own) for x, own in zip(tensors, labels)]
    lengths = _lengths(operands)
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    rank = len(right.replace("...", "")) + sum(not label.isalpha() for label in lengths)
    result = _labels(right, rank, "the result")
    for label in result:
        if label not in lengths or result.count(label) > 1:
            raise TypeInferenceError(
                f"{subscripts!r}: the result's {label!r} must appear once there, and in an operand"
            )

    def needed(pair: Collection[int]) -> list[str]:
        """List the labels of the operands numbered in `pair` that the result or others use."""
        others = [x.labels for k, x in enumerate(operands) if k not in pair]
        own = dict.fromkeys(label for k in pair for label in operands[k].labels)
        return [label for label in own if any(label in some for some in (result, *others))]

    for k, operand in enumerate(operands if len(operands) > 1 else ()):
        if set(needed([k])) != set(operand.labels):
            operands[k] = _contracted([operand], needed([k]), lengths)
    while len(operands) > 2:
        pairs = list(itertools.combinations(range(len(operands)), 2))
        made = (sizes.product(lengths[label] for label in needed(pair)) for pair in pairs)
        freed = (sizes.total(operands[k].tensor.size for k in pair) for pair in pairs)
        pair = pairs[_least([new - old for new, old in zip(made, freed)])]
        joined = _contracted([operands[k] for k in pair], needed(pair), lengths)
        operands[:] = [*(x for k, x in enumerate(operands) if k not in pair), joined]
    return _contracted(operands, result, lengths).tensor.astype(dtype)


def _labels(term: str, rank: int, what: str) -> list[str]:
    before, ellipsis, after = term.partition("...")
    rest = rank - len(before) - len(after)
    if rest < 0 or (rest and not ellipsis):
        raise TypeInferenceError(f"{what} has rank {rank}, which does not fit {term!r}")
    return [*before, *map(str, range(-rest, 0)), *after]


def _lengths(operands: Sequence[_Operand]) -> dict[str, Dim]:
    """The length of each label. Between operands, a length of one broadcasts."""
    found: dict[str, tuple[int, Dim]] = {}
    for k, (tensor, labels) in enumerate(operands):
        own: dict[str, Dim] = {}
        for label, n in zip(labels, tensor.shape):
            message = f"the label {label!r} has lengths {{}} and {{}} in operand {k}"
            trace.require(own.setdefault(label, n), "==", n, message)
        for label, n in own.items():
            if label not in found or sizes.same(found[label][1], 1):
                found[label] = k, n
            elif not sizes.same(n, 1):
                first, length = found[label]
                what = f"the label {label!r}" if label.isalpha() else f"axis {label} of '...'"
                message = f"{what} has length {{}} in operand {first}, but {{}} in operand {k}"
                trace.require(length, "==", n, message)
    return {label: n for label, (_, n) in found.items()}


def _least(costs: Sequence[Dim]) -> int:
    """Return the position of the first least of `costs`. The trace assumes that it stays least."""
    values = list(map(assumptions.value_of, costs))
    if None in values:
        values = [sizes.evaluate(n, dict.fromkeys(sizes.leaves(n), _TYPICAL_SIZE)) for n in costs]
    best = values.index(min(values))  # type: ignore[type-var]
    for k, cost in enumerate(costs):
        assumptions.holds(costs[best] + int(k < best), "<=", cost)
    return best


def _contracted(
    operands: Sequence[_Operand], kept: Sequence[str], lengths: Mapping[str, Dim]
) -> _Operand:
    """The product of `operands`, summed over each label that is not `kept`."""
    labels = dict.fromkeys(label for x in operands for label in x.labels)
    summed = {label: axes.reduce_axis(lengths[label]) for label in labels if label not in kept}

    def element(*indices: Any) -> Any:
        at = dict(zip(kept, indices)) | summed
        term = functools.reduce(maths.multiply, (operand.element(at) for operand in operands))
        return axes.sum(term, [*summed.values()], term.dtype) if summed else term

    return _Operand(axes.compute([lengths[label] for label in kept], element), kept)
