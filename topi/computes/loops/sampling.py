"""Traced formulas evaluated with NumPy on many samples at once, to test a property of a `binop`.

Floats are evaluated in float64. Each value comes with a bound on its rounding error, so that a
difference between two results can be told from a cancellation.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi.computes.loops.algebra import sum_of_products
from topi.computes.shapes.views import spliced
from topi.ir import Atom, Dim, DType, Loop, Map, MatMul, Scalar, Tensor, scalar, semantics, sizes
from topi.ir.dtypes import FLOAT64, INT64, is_complex, is_float, is_half

ROUNDING = 1e-11  # The relative error that one operation is allowed.
_ORDINARY = (1e-100, 1e100)  # Outside these magnitudes, an overflow or underflow may be near.
_SIZE_OPERATIONS = {op: getattr(np, name) for op, name in sizes.UFUNCS.items()}

Positions = Sequence[Any]  # An integer array for each axis. The samples lie along its first axis.


class Sampled(NamedTuple):
    """Values, and how far rounding may have moved each. An infinite `error` rules a sample out."""

    value: Any
    error: Any = 0.0

    def at(self, index: Any) -> "Sampled":
        return Sampled(self.value[index], np.broadcast_to(self.error, self.value.shape)[index])


class Opaque(Exception):
    """The graph has a stage that cannot be evaluated on samples."""


def _sampled_dtype(dtype: DType) -> DType:
    return FLOAT64 if is_float(dtype) and not is_complex(dtype) else dtype


class Evaluator:
    """Evaluates tensors element by element. Use it under `np.errstate(all="ignore")`.

    Args:
        leaf: Gives the elements of a tensor at some positions, or None to have them computed.
        lengths: The value of each named size.
        exact: Whether the samples are so simple that a comparison of two results can be believed.
        choices: For each `where`, maximum and minimum, this counts how often each side is taken.
    """

    def __init__(
        self,
        leaf: Callable[[Tensor, Positions], Sampled | None],
        lengths: Mapping[Atom, int],
        exact: Any = False,
        choices: Counter[tuple[Scalar, bool]] | None = None,
    ) -> None:
        self._leaf, self._lengths, self._exact = leaf, lengths, exact
        self._choices = Counter() if choices is None else choices
        self._done: dict[tuple[Any, ...], tuple[Positions, Sampled]] = {}

    def element(self, x: Tensor, at: Positions) -> Sampled:
        key = (x, *map(id, at))
        if key not in self._done:
            self._done[key] = at, self._leaf(x, at) or self._computed(x, at)
        return self._done[key][1]

    def length(self, n: Dim, at: Positions = ()) -> Any:
        """The value of a size, or of an index at the positions `at`."""
        atom = sizes.as_atom(n)
        if atom is not None and atom.op == "index":
            return at[atom.label.axis]
        known = {
            a: at[a.label.axis] if a.op == "index" else self._lengths[a] for a in sizes.leaves(n)
        }
        return sizes.evaluate(n, known, _SIZE_OPERATIONS)

    def _computed(self, x: Tensor, at: Positions) -> Sampled:
        stage = x.stage
        if isinstance(stage, Map):
            return self.formulas([stage.body], at, {})[0]
        if isinstance(stage, MatMul):
            return self.element(sum_of_products(*stage.operands), at)
        if not isinstance(stage, Loop) or stage.kind != "reduce":
            raise Opaque
        state = [self.element(start, at) for start in stage.start]
        names = (*scalar.variables("state", stage.update), *scalar.variables("late", stage.update))
        places = np.ndindex(*(self.length(stage.shape[k]) for k in stage.axes))
        for count, place in enumerate(places):
            full = spliced(at, dict(zip(stage.axes, place)))
            late = [self.element(element, full) for element in stage.elements]
            operands = dict(zip(names, (*state, *late)))
            state = self.formulas(stage.update, (), operands) if count else late
        return state[x.slot]

    def formulas(
        self, roots: Sequence[Scalar], at: Positions, known: Mapping[Scalar, Sampled]
    ) -> list[Sampled]:
        """Evaluate `roots` at the positions `at`, given the `known` values of their variables."""
        values = dict(known)
        for x in scalar.walk(roots):
            args = [values[arg] for arg in x.args]
            if x.op == "const":
                # The shortest decimal gives back the 0.1 that was rounded to a float32.
                values[x] = Sampled(np.float64(str(x.value)) if x.dtype.kind == "f" else x.value)
            elif x.op == "size":
                values[x] = Sampled(np.asarray(self.length(x.dim, at), INT64))
            elif x.op == "read":
                values[x] = self._read(x, [arg.value for arg in args])
            elif x.op != "var":
                values[x] = self._operation(x, args)
        return [values[root] for root in roots]

    def _read(self, read: Scalar, at: Positions) -> Sampled:
        found = self.element(read.tensor, at)
        if read.mode != "padded":
            return found
        inside: Any = True
        for position, n in zip(at, read.tensor.shape):
            inside = inside & (position >= 0) & (position < self.length(n))
        return found._replace(value=np.where(inside, found.value, np.zeros_like(found.value)))

    def _operation(self, x: Scalar, args: Sequence[Sampled]) -> Sampled:
        values, errors = [arg.value for arg in args], [arg.error for arg in args]
        if x.op in ("where", "maximum", "minimum"):
            first = np.asarray(values[0] if x.op == "where" else values[0] > values[1])
            self._choices.update({(x, True): int(first.sum()), (x, False): int((~first).sum())})
        if x.op == "where":
            return Sampled(np.where(*values), errors[0] + np.where(values[0], *errors[1:]))
        if x.op in ("real", "imag"):
            return Sampled(getattr(np, x.op)(values[0]).astype(FLOAT64), errors[0])
        if x.op == "complex":
            return Sampled(values[0] + 1j * values[1], errors[0] + errors[1])
        source, dtype = x.args[-1].dtype, _sampled_dtype(x.dtype)
        if x.op == "bitcast" or (x.op == "cast" and is_half(x.dtype)):
            narrow = semantics.function(x.op, source, x.dtype)(values[0].astype(source))
            return Sampled(narrow.astype(dtype), errors[0])
        function = semantics.function(x.op, _sampled_dtype(source), dtype)
        result = function(*values)
        if not is_float(source):
            return Sampled(result, sum(errors))
        if not is_float(dtype):
            return Sampled(result, np.where(self._undecided(function, result, args), np.inf, 0))
        size = np.abs(result)
        ordinary = ~(size > _ORDINARY[1]) & ~((size > 0) & (size < _ORDINARY[0]))
        error = np.where(ordinary, ROUNDING * np.fmax(size, 0), np.inf)
        for k, (value, own) in enumerate(args):
            if np.any(own):
                moved = function(*values[:k], value + own, *values[k + 1 :])
                error = error + np.where(own == np.inf, own, np.fmax(np.abs(moved - result), 0))
        return Sampled(result, error)

    def _undecided(self, function: Callable[..., Any], result: Any, args: Sequence[Sampled]) -> Any:
        """Mask the samples where rounding may have decided a comparison or a cast to integer."""
        flips: Any = False
        for sign in (1, -1):
            moved = (value + sign * (-1) ** k * error for k, (value, error) in enumerate(args))
            flips = flips | (function(*moved) != result)
        return (flips & ~np.asarray(self._exact)) | (sum(arg.error for arg in args) == np.inf)
