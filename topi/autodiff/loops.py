"""The gradients of scans, reductions and recurrences.

Each step is s[t] = f(s[t-1], x[t]). The cotangents of the states obey a linear recurrence that runs
the other way, with the Jacobian of f by the state as its matrix. That is a scan for a scan, and a
recurrence for a recurrence. A map, which fuses into it, then gives those of x. Nothing is inverted.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

from topi.autodiff.contractions import written_out
from topi.autodiff.guards import is_one, times, unguarded
from topi.autodiff.reads import as_map
from topi.autodiff.scalars import Adjoint, adjoints
from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes.elementwise import broadcast_to, maths
from topi.computes.expansions.loops import side_by_side
from topi.computes.loops import reduction, scanop
from topi.computes.shapes import expand_dims, unbroadcast, without
from topi.ir import Dim, Loop, Scalar, Shape, Tensor, ranges, scalar, sizes
from topi.ir.scalar import TRUE, at_least_zero, cast, make, variables

_SHARED = ("add", "maximum", "minimum")  # The reductions whose gradient needs no loop.
# Maps (row, column) to each entry that may be other than zero.
Matrix: TypeAlias = Mapping[tuple[int, int], Adjoint]


class _Steps:
    """A loop along one axis: its variables, and positions in the order that it visits them."""

    def __init__(self, stage: Loop) -> None:
        self.stage, (self.axis,) = stage, stage.axes
        self.state = variables("state", stage.start)
        self.late = variables("late", stage.elements)
        self.length = stage.shape[self.axis]
        self.at = ranges.indices(stage.shape)
        self.row = without(self.at, stage.axes)

    def moved(self, at: Shape, by: int) -> Shape:
        step = -by if self.stage.reverse else by
        return tuple(i + step * (k == self.axis) for k, i in enumerate(at))

    def count(self, at: Shape) -> Dim:
        """Return how many steps the loop takes before it reaches the position `at`."""
        return self.length - 1 - at[self.axis] if self.stage.reverse else at[self.axis]

    def is_first(self, at: Shape) -> Scalar:
        return at_least_zero(-self.count(at))

    def before(self, k: int, states: Tensor, at: Shape) -> Scalar:
        """Return state `k` before the step at position `at`. `states` has it after each step."""
        start = self.stage.start[k].at(without(at, self.stage.axes))
        earlier = cast(states.at(self.moved(at, -1), "padded"), start.dtype)
        return make("where", self.is_first(at), start, earlier)

    def elements(self, at: Shape) -> dict[Scalar, Scalar]:
        return {x: tensor.at(at, "padded") for x, tensor in zip(self.late, self.stage.elements)}

    def reached(self, formulas: Iterable[Scalar], components: Iterable[int]) -> list[int]:
        """List the state's `components`, and all that they or `formulas` pass a gradient to."""
        found = set(components)
        pending = [*formulas, *(self.stage.update[k] for k in found)]
        while pending:
            by = _partials(pending.pop())
            more = {k for k, x in enumerate(self.state) if x in by} - found
            pending += [self.stage.update[k] for k in more]
            found |= more
        return sorted(found)

    def terms(
        self, found: Mapping[Scalar, Adjoint], known: Mapping[Scalar, Scalar], sweep: Sweep
    ) -> Terms:
        """Yield (tensor, cotangent) for elements and reads in `found`, with `known` put in."""
        for x, tensor in zip(self.late, self.stage.elements):
            if x in found and tensor in sweep.active:
                yield tensor, as_map(tensor.shape, *scalar.replace([found[x].total], known))
        yield from sweep.through_reads(found, self.stage.shape, known)


def _partials(formula: Scalar) -> dict[Scalar, Adjoint]:
    return adjoints([(formula, Adjoint(scalar.const(1, formula.dtype)))])


def _sum(terms: Sequence[Scalar], like: Scalar) -> Scalar:
    return reduce(maths.add, [cast(x, like.dtype) for x in terms] or [scalar.const(0, like.dtype)])


def _scan_gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for a scan, from a linear scan that runs the other way."""
    assert stage.combine
    seeded, exclusive = stage.combine.seeded, stage.combine.exclusive
    steps, count = _Steps(stage), len(stage.start)
    at, state = steps.at, steps.state
    running, finals = cotangents[:count], cotangents[count:]
    components = steps.reached((), (k % count for k, g in enumerate(cotangents) if g is not None))
    partials = {k: _partials(stage.update[k]) for k in components}
    jacobian = {(j, k): by[x] for k, by in partials.items() for j, x in enumerate(state) if x in by}
    # A product's outputs may have left the range that its carry stayed in.
    carries = tuple(x.dtype for x in state)
    history = stage.recombined(dtypes=carries) if stage.combine.products else stage

    def known(at: Shape) -> dict[Scalar, Scalar]:
        values = steps.elements(at)
        for k, x in enumerate(state):
            states = sweep.value(history.output(k))
            if exclusive or not seeded:
                place = at if exclusive else steps.moved(at, -1)
                values[x] = cast(states.at(place, "padded"), x.dtype)
            else:
                values[x] = steps.before(k, states, at)
        return values

    def direct(k: int) -> Scalar:
        """Return the cotangent that state `k` after each step gets directly from the outputs."""
        terms = []
        if (g := running[k]) is not None:
            terms.append(g.at(steps.moved(at, exclusive), "padded"))
        if (g := finals[k]) is not None:
            last = at_least_zero(steps.count(at) + 1 - steps.length)
            terms.append(Adjoint(g.at(steps.row), last).total)
        return _sum(terms, state[k])

    following = known(steps.moved(at, 1))
    matrix = {key: Adjoint(*scalar.replace(entry, following)) for key, entry in jacobian.items()}
    vector = {k: direct(k) for k in components}
    totals = _affine_scan(matrix, vector, stage.shape, steps.axis, not stage.reverse)

    seeds = dict(zip(components, variables("seed", (state[k] for k in components))))
    found = adjoints((stage.update[k], Adjoint(seed)) for k, seed in seeds.items())
    if not seeded:
        found = _first_is_copied(found, {steps.late[k]: x for k, x in seeds.items()}, steps)
    values = known(at) | {seed: totals[k].at(at) for k, seed in seeds.items()}
    yield from steps.terms(found, values, sweep)

    row = ranges.indices(stage.final_shape)
    first = (*row[: steps.axis], steps.length - 1 if stage.reverse else 0, *row[steps.axis :])
    for j in (j for j in components if stage.start[j] in sweep.active):
        entries = {k: x for (i, k), x in jacobian.items() if i == j and seeded}
        firsts = {k: totals[k].at(first, "padded") for k in entries}
        terms = [Adjoint(times(x.value, firsts[k]), x.guard).total for k, x in entries.items()]
        if exclusive and (g := running[j]) is not None:
            terms.append(g.at(first, "padded"))
        (stepped,) = scalar.replace([_sum(terms, state[j])], known(first))
        untouched = _sum([g.at(row) for g in [finals[j]] if g is not None], state[j])
        body = make("where", at_least_zero(-steps.length), untouched, stepped)
        yield stage.start[j], as_map(stage.final_shape, body)


def _first_is_copied(
    found: Mapping[Scalar, Adjoint], seeds: Mapping[Scalar, Scalar], steps: _Steps
) -> dict[Scalar, Adjoint]:
    """Correct the adjoints `found` for a scan whose first state is a copy of its first element."""
    first = steps.is_first(steps.at)
    result = {x: Adjoint(value, ~first).given(guard) for x, (value, guard) in found.items()}
    for x, seed in seeds.items():
        later = found[x].total if x in found else scalar.const(0, x.dtype)
        result[x] = Adjoint(make("where", first, seed, later))
    return result


def fold_gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms | None:
    """Return (input, cotangent) pairs for a scan or reduction, or None if it must be expanded."""
    given = {k: g for k, g in enumerate(cotangents) if g is not None}
    if stage.is_reduction and all(stage.operations[k] in _SHARED for k in given):
        return (term for k, g in given.items() for term in _shared_out(stage, k, g, sweep))
    if not stage.on_scalars:
        return None
    return (_as_scan if stage.is_reduction else _scan_gradient)(stage, cotangents, sweep)


def _shared_out(stage: Loop, k: int, g: Tensor, sweep: Sweep) -> Terms:
    """Give the cotangent `g` of total `k` to each term of a sum, or evenly to tied extremes."""
    x, shares = stage.elements[k], expand_dims(g, stage.axes)
    if stage.operations[k] != "add":
        best = expand_dims(sweep.value(stage.output(k)), stage.axes)
        ties = (x == best) | maths.isnan(x)
        if (formula := written_out(ties.at(ranges.indices(x.shape)), x.shape)) is not None:
            ties = as_map(x.shape, formula)
        count = reduction.sum(ties, stage.axes, x.dtype, keepdims=True)
        shares = maths.where(ties, shares / count, 0)
    yield x, broadcast_to(shares, x.shape)
    if stage.start[k] in sweep.active:
        empty = at_least_zero(-sizes.product(stage.shape[k] for k in stage.axes))
        yield stage.start[k], maths.where(empty, g, 0)


def _as_scan(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Differentiate a reduction as the final state of a scan along its merged axes."""
    elements, axis = side_by_side(stage)
    scan = stage.recombined(dtypes=tuple(x.dtype for x in elements), running=True, exclusive=True)
    scan = scan.replace(elements=tuple(elements), shape=elements[0].shape, axes=(axis,))
    return sweep.through(scan.outputs[len(elements) :], cotangents, stage.inputs)


def hides_many_states(stage: Loop) -> bool:
    """Whether keeping every state of a recurrence would take much more memory than its data."""
    pairs = zip(variables("state", stage.start), stage.update)
    hidden = sum(set(pair).isdisjoint(stage.emit) for pair in pairs)
    return hidden > 2 * max(sum(unbroadcast(x) is x for x in stage.elements), 1)


def recur_gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for a recurrence of scalars, from one that runs backwards."""
    steps, count = _Steps(stage), len(stage.emit)
    emitted = [(x, g) for x, g in zip(stage.emit, cotangents) if g is not None]
    finals = {k: g for k, g in enumerate(cotangents[count:]) if g is not None}
    components = steps.reached((x for x, _ in emitted), finals)
    formulas = [*(stage.update[k] for k in components), *(x for x, _ in emitted)]
    seeds = variables("seed", formulas)
    carried = seeds[: len(components)]
    found = adjoints(zip(formulas, map(Adjoint, seeds)))

    tensors = dict(zip(steps.late, stage.elements))
    tensors.update(zip(steps.state, _states_before(steps, stage, sweep)))
    tensors.update(zip(seeds[len(components) :], (g for _, g in emitted)))
    if components:
        zeros = [scalar.const(0, x.dtype) for x in carried]
        states = [steps.state[k] for k in components]
        update = [found[x].total if x in found else zero for x, zero in zip(states, zeros)]
        read = [x for x in tensors if any(x.var in y.free for y in update)] or [steps.late[0]]
        state = variables("state", carried)
        names = dict(zip(carried, state)) | dict(zip(read, variables("late", read)))
        blanks = (broadcast_to(zero, stage.final_shape) for zero in zeros)
        start = [finals.get(k, blank) for k, blank in zip(components, blanks)]
        backward = Loop.of(
            shape=stage.shape,
            elements=tuple(tensors[x] for x in read),
            axes=stage.axes,
            reverse=not stage.reverse,
            start=tuple(start),
            update=scalar.replace(update, names),
            emit=state,
        ).outputs
        tensors.update(zip(carried, backward))
        yield from zip((stage.start[k] for k in components), backward[len(components) :])
    yield from steps.terms(found, {x: tensor.at(steps.at) for x, tensor in tensors.items()}, sweep)


def _states_before(steps: _Steps, stage: Loop, sweep: Sweep) -> Iterable[Tensor]:
    """Yield each state's values before every step, from an output or else by rerunning the loop."""
    shown = {x: sweep.value(tensor) for x, tensor in zip(stage.emit, stage.outputs)}
    again = stage.replace(emit=steps.state)
    for k, (old, new) in enumerate(zip(steps.state, stage.update)):
        if new in shown:
            yield as_map(stage.shape, steps.before(k, shown[new], steps.at))
        else:
            yield shown.get(old, again.output(k))


def _affine_scan(
    matrix: Matrix, vector: Mapping[int, Scalar], shape: Shape, axis: int, reverse: bool
) -> dict[int, Tensor]:
    """Solve v[t] = M[t] v[t-1] + u[t] as one scan, for a sparse `matrix` M and a `vector` u.

    Their entries are formulas in the indices of `shape`. The scan carries u, the entries of M that
    a product can change, and, if M can be all zero, a flag that stops even a NaN at such a place.
    """
    if not matrix:
        return {k: as_map(shape, x) for k, x in vector.items()}
    linked = scalar.any_of(dict.fromkeys(entry.guard for entry in matrix.values()))
    entries = {at: x.value if x.guard is linked else x.total for at, x in matrix.items()}
    masked = any(x.guard is not linked for x in matrix.values())  # Its zeros must win too.
    pattern = _closure(set(entries))
    cyclic = {j for j, k in pattern if j != k and (k, j) in pattern}
    ones = {(j, k): x for (j, k), x in entries.items() if j == k and is_one(x) and k not in cyclic}
    parts: dict[Any, Scalar] = dict(vector)
    for row, column in sorted(pattern - ones.keys()):
        parts[row, column] = entries.get((row, column), scalar.const(0, vector[row].dtype))
    if linked is not TRUE:
        parts["linked"] = linked

    def compose(first: Any, second: Any) -> Any:
        early, late = (dict(zip(parts, side)) | ones for side in (first, second))

        def combined(key: Any) -> Any:
            if key == "linked":
                return early[key] & late[key]
            row = key if key in vector else key[0]
            pairs = [((row, j), j if key in vector else (j, key[1])) for j in vector]
            terms = [times(early[b], late[a], masked) for a, b in pairs if a in late and b in early]
            # Entries of M get no guard, which would hide from the back end that they overflowed.
            terms = [*terms, late[key]] if key in vector else list(map(unguarded, terms))
            total = scalar.cast(reduce(maths.add, terms), late[key].dtype) if terms else 0
            return maths.where(late.get("linked", TRUE), total, late[key])

        return tuple(map(combined, parts))

    # No kernel uses the identity, but `check` holds every scan to its own.
    diagonal = {"linked", *((k, k) for k in vector)}
    identity = tuple(int(key in diagonal) for key in parts)
    elements = tuple(as_map(shape, x) for x in parts.values())
    scans = scanop(elements, compose, identity, axis, None, False, reverse, associative=True)
    return dict(zip(vector, scans))


def _closure(pattern: set[tuple[int, int]]) -> set[tuple[int, int]]:
    """Where a product of matrices with this pattern may be other than zero."""
    for via in {column for _, column in pattern}:
        rows, columns = [r for r, c in pattern if c == via], [c for r, c in pattern if r == via]
        pattern = pattern | {(r, c) for r in rows for c in columns}
    return pattern
