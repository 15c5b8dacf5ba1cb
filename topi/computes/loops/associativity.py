"""Whether a `binop` may be regrouped: a search for three states on which the grouping matters.

A binop that fails runs in order, so a false alarm costs only speed, and the search is hard. It
tries small whole numbers, values around the binop's own constants, many magnitudes, and NaN. A
binop also fails if it has a branch that the samples hardly reach.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from topi.computes.loops.bodies import as_graph
from topi.computes.loops.sampling import Evaluator, Opaque, Positions, Sampled
from topi.ir import DType, Loop, Map, Scalar, Tensor, Tensors, graphs, scalar, semantics, sizes
from topi.ir.dtypes import BOOL, is_complex, is_float
from topi.ir.loops import Placeholder

_SAMPLES = 2048
_VALUES = 1 << 20  # The most that one stage of a binop on tensors may have, over all samples.
_SEQUENCES = 128
_DOUBLINGS = 40  # The states that are reached total up to 2 ** this many elements.
_CORE_LENGTH, _LOOP_LENGTH = 3, 1 << 20  # What stands for a size that only a run knows.
_ELEMENT_DEPTH = 6  # How many maps behind the elements are taken into account.
_PRIME = 1_000_003
_RARE = 8  # A branch that is taken fewer times than this has not been tested.
NOT_YET = "its state is a tensor"  # Such a binop is tested only once regrouping would pay.
_UNTESTED = "binop cannot be tested for associativity; associative=True vouches for it"

State = Sequence[Sampled]  # Each component has the samples on its first axis, then its core axes.


@lru_cache(maxsize=32)
def counterexample(fold: Loop, initial: Tensors = ()) -> str:
    """Why the binop of `fold` may not be regrouped, or "" if it may.

    Many a binop is associative only on what it is fed, such as flags and counts. So a binop that
    fails on arbitrary states is tried again on the states that it can reach from its elements and
    its carry-in `initial`.
    """
    stage = as_graph(fold)
    try:
        with np.errstate(all="ignore"):
            probe = _Probe(stage.parameters[: 2 * len(stage.start)], stage.update, stage.elements)
            if not probe.counterexample(probe.arbitrary()):
                return _UNTESTED if probe.rare_choices() else ""
            found = probe.counterexample(probe.reachable(initial))
            return found or _UNTESTED * any(map(_has_threshold, probe.rare_choices()))
    except Opaque:
        return _UNTESTED


def _has_threshold(choice: Scalar) -> bool:
    """Whether `choice` is a `where` whose test has a nonzero constant, which samples may miss."""
    nodes = scalar.walk(choice.args[:1] if choice.op == "where" else ())
    return any(x.op == "const" and x.value != 0 and x.dtype != BOOL for x in nodes)


class _Probe:
    """Tests a binop on random states. Even-numbered samples are simple, so arithmetic is exact."""

    def __init__(self, operands: Tensors, update: Tensors, elements: Tensors) -> None:
        import random  # It is loaded only here. NumPy's generators are slower still to import.

        self._update, self._elements, self._random = update, elements, random.Random(0)
        self._body = {x.stage for x in operands}
        for stage in graphs.walk(update):
            if any(x.stage in self._body for x in stage.inputs):
                self._body.add(stage)
        outside = (x for stage in self._body for x in stage.inputs)
        behind = graphs.through_maps([*elements, *update, *outside], _ELEMENT_DEPTH - 1)
        self._maps = {x.stage for x in behind if isinstance(x.stage, Map)} - self._body
        self._lengths: defaultdict[sizes.Atom, int] = defaultdict(lambda: _LOOP_LENGTH)
        dims = (n for stage in self._body for n in stage.dims)
        self._lengths.update((atom, _CORE_LENGTH) for n in dims for atom in sizes.leaves(n))
        self._length = Evaluator(self._drawn, self._lengths).length
        largest = max((math.prod(map(self._length, s.dims)) for s in self._body), default=1)
        self._count = min(max(_VALUES // max(largest, 1), 4), _SAMPLES) // 2 * 2
        self._pools: dict[Any, Any] = {}
        self._choices: Counter[tuple[Scalar, bool]] = Counter()
        self._ndim = max(x.ndim for x in update)

    def arbitrary(self) -> list[State]:
        """Draw three random states for each sample, with every component drawn independently."""
        shapes = [(self._count, *map(self._length, x.shape)) for x in self._update]
        dtypes = [x.dtype for x in self._update]
        return [list(map(Sampled, map(self._values, dtypes, shapes))) for _ in range(3)]

    def reachable(self, initial: Tensors) -> list[State]:
        """Draw three random batches of states that the binop can reach by combining elements.

        If the scan has an `initial`, some states of the first batch are its values.
        """
        count, self._count = self._count, min(self._count, _SEQUENCES)
        draws = range(_SAMPLES // _SEQUENCES)
        found = [self._given(self._elements) for _ in draws]
        for _ in range(_DOUBLINGS if self._ndim == 0 else 2):
            state = self._combined(found[-1], [x.at(self._picks(self._count)) for x in found[-1]])
            found.append([Sampled(x.value, np.where(x.error < np.inf, 0, np.inf)) for x in state])
        firsts = [*found, *(self._given(initial) for _ in draws if initial)]
        self._count = count
        return [self._mixed(some) for some in (firsts, found, found)]

    def counterexample(self, triple: Sequence[State]) -> str:
        """Describe a sample of `triple` where (ab)c and a(bc) differ past rounding, or give ""."""
        a, b, c = triple
        self._choices.clear()
        left = self._combined(self._combined(a, b), c)
        right = self._combined(a, self._combined(b, c))
        broken = np.zeros(self._count, bool)
        for (x, x_error), (y, y_error) in zip(left, right):
            allowed = x_error + y_error
            floats = x.dtype.kind == "f"
            apart = (np.abs(x - y) > allowed) | ((x != x) != (y != y)) if floats else x != y
            broken |= (apart & (allowed < np.inf)).reshape(self._count, -1).any(1)
        if not broken.any():
            return ""
        plainest = np.flatnonzero(broken)[np.argmin(np.flatnonzero(broken) % 2)]

        def shown(state: State) -> str:
            texts = (np.array2string(x.value[plainest], threshold=9, separator=", ") for x in state)
            parts = ", ".join(" ".join(text.split()) for text in texts)
            return f"({parts})" if len(state) > 1 else parts

        return (
            f"binop is not associative: for a = {shown(a)}, b = {shown(b)} and c = {shown(c)}, "
            f"binop(binop(a, b), c) is {shown(left)} and binop(a, binop(b, c)) is {shown(right)}"
        )

    def rare_choices(self) -> list[Scalar]:
        """List the branches on the operands that the last test almost always took one way."""

        def is_by_operands(choice: Scalar) -> bool:
            nodes = scalar.walk(choice.args[:1] if choice.op == "where" else choice.args)
            return any(x.op == "read" and x.tensor.stage in self._body for x in nodes)

        return [x for (x, _), count in self._choices.items() if count < _RARE and is_by_operands(x)]

    def _combined(self, early: State, late: State) -> State:
        operands = [*early, *late]

        def leaf(x: Tensor, at: Positions) -> Sampled | None:
            if x.stage not in self._body:
                return self._drawn(x, at)
            if not isinstance(x.stage, Placeholder):
                return None
            state = operands[x.stage.number]
            inside = (np.clip(i, 0, n - 1) for i, n in zip(at, state.value.shape[1:]))
            return state.at((self._samples, *inside))

        evaluator = Evaluator(leaf, self._lengths, self._samples % 2 == 0, self._choices)
        return [self._whole(evaluator, x, (), x.shape) for x in self._update]

    def _given(self, tensors: Tensors) -> State:
        """Sample `tensors` (elements or a carry-in) at one random loop position per sample."""
        self._pools.update({x: pool[self._picks(len(pool))] for x, pool in self._pools.items()})
        loop = tensors[0].shape[: tensors[0].ndim - self._update[0].ndim]
        limits = (max(self._length(n), 1) for n in loop)
        at = [(n ** self._uniform(self._samples.shape)).astype(int) - 1 for n in limits]
        evaluator = Evaluator(self._drawn, self._lengths)
        found = (self._whole(evaluator, x, at, x.shape[len(loop) :]) for x in tensors)
        return [Sampled(x.value, np.where(x.error < np.inf, 0, np.inf)) for x in found]

    def _whole(self, evaluator: Evaluator, x: Tensor, at: Positions, core: Any) -> Sampled:
        """Evaluate, for each sample, the block of `x` of shape `core` at leading indices `at`."""
        lengths = [*map(self._length, core)]
        padded = (self._count, *lengths, *[1] * (self._ndim - len(lengths)))
        grid = np.indices(padded, sparse=True)[1 : 1 + len(lengths)]
        found = evaluator.element(x, [*at, *grid])
        return Sampled(*(np.broadcast_to(y, padded).reshape(self._count, *lengths) for y in found))

    def _drawn(self, x: Tensor, at: Positions) -> Sampled | None:
        """Draw repeatable random values for `x` at `at`. None if `x` is a map to be evaluated."""
        if x.stage in self._maps:
            return None
        if x not in self._pools:
            self._pools[x] = self._values(x.dtype, (_SAMPLES,))
        place = self._samples + 2 * sum(i * _PRIME**k % _SAMPLES for k, i in enumerate(at))
        return Sampled(self._pools[x][place % _SAMPLES])

    @property
    def _samples(self) -> Any:
        return np.arange(self._count).reshape(-1, *[1] * self._ndim)

    def _mixed(self, states: Sequence[State]) -> State:
        """Build one state, drawing each sample at random from all the samples of `states`."""
        joined = [Sampled(*map(np.concatenate, zip(*parts))) for parts in zip(*states)]
        picks = self._picks(len(joined[0].value), self._count)
        return [x.at(picks) for x in joined]

    def _picks(self, limit: int, count: int = 0) -> Any:
        """Draw `count` sample numbers below `limit`: even ones at even positions, odd at odd."""
        count = count or limit
        return (self._uniform((count,)) * (limit // 2)).astype(int) * 2 + np.arange(count) % 2

    def _uniform(self, shape: tuple[int, ...]) -> Any:
        words = np.frombuffer(self._random.randbytes(4 * math.prod(shape)), "<u4")
        return words.reshape(shape) / 2**32

    def _values(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        if dtype == BOOL:
            return self._uniform(shape) < 0.5
        if is_complex(dtype):
            return self._values(np.dtype("f8"), shape) + 1j * self._values(np.dtype("f8"), shape)

        def one_of(choices: Any) -> Any:
            return np.asarray(choices)[(self._uniform(shape) * len(choices)).astype(int)]

        # The elements of one sample share a magnitude or a constant more often than not.
        mode = (np.arange(shape[0]) % 8).reshape(-1, *[1] * (len(shape) - 1))
        bits = 40 if is_float(dtype) else 8 * dtype.itemsize - 4 * (dtype.itemsize > 2)
        scale = (np.arange(shape[0]) * 0.618 % 1).reshape(mode.shape)
        exponent = np.where(mode == 3, self._uniform(shape), scale)
        exponent = bits * (2 * exponent - 1 if is_float(dtype) else exponent)
        spread = 2 * self._uniform(shape) - (1 if dtype.kind != "u" else 0)
        small = one_of([0, 1, 1, 2, 3, 5, *([-1, -2, -4] if dtype.kind != "u" else [])])
        constants = np.asarray(self._constants())
        constant = constants[(scale * len(constants)).astype(int)]
        near = constant * one_of([1, 1, -1, 0.5, 0.75, 2, 0, 0]) + small * one_of([0, 1])
        values = np.select(
            [mode % 4 == 0, mode % 4 == 2, mode == 1, mode == 7],
            [small, near, 4 * spread, 2 * constant * spread],
            spread * 2.0**exponent,
        )
        if is_float(dtype):
            return np.where((mode == 4) & (self._uniform(shape) < 0.1), np.nan, values)
        return semantics.convert(values, dtype)

    def _constants(self) -> list[float]:
        nodes = scalar.walk(x for stage in (*self._body, *self._maps) for x in stage.formulas)
        numbers = {float(str(x.value)) for x in nodes if x.op == "const" and x.dtype.kind in "iuf"}
        return sorted({1.0, *(x for x in numbers if x and not math.isnan(x))})
