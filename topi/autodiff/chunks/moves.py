"""Recognising, by their algebra, the three moves of a step on its matrix state S.

A decay multiplies S by a scalar or a vector, a read is `x @ S`, and a write adds an outer product.
The formulas that mention S are multiplied out into sums of terms, so spelling and order do not
matter: every step that fits becomes some reads, and then `S = decay * S + the writes`.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from operator import add, mul
from typing import Any, NamedTuple

from topi.autodiff.chunks.hoisting import dependents
from topi.autodiff.guards import is_one
from topi.autodiff.marks import producer
from topi.autodiff.scalars import Adjoint
from topi.computes import axes
from topi.computes.elementwise.maps import formula_of, zeros
from topi.computes.loops.algebra import totals
from topi.computes.shapes.along import replaced
from topi.ir import TRUE, Extents, Map, Scalar, Stage, Tensor, graphs, holds, ranges, scalar, sizes
from topi.ir.loops import Loop, Tensors, placeholders
from topi.ir.types import TensorType
from topi.lowering.schedule import Inapplicable
from topi.util.interning import postorder

_MAX_TERMS = 64
_OTHER_USE = "the step uses its matrix state other than by a decay, a read or a write"

Test = Callable[[Scalar], bool]


class Term(NamedTuple):
    """The product of `factors` where the scalar condition `guard` holds, and 0 elsewhere."""

    factors: tuple[Scalar, ...]
    guard: Scalar = TRUE

    def split(self, test: Test) -> tuple["Term", "Term"]:
        """The factors that pass `test`, and the others. Both keep the guard."""
        others = tuple(x for x in self.factors if not test(x))
        return Term(tuple(filter(test, self.factors)), self.guard), Term(others, self.guard)


def _formulas(nodes: Iterable[Scalar]) -> dict[Scalar, Scalar]:
    """The formula of each of `nodes` that reads a plain map."""
    reads = (x for x in nodes if x.op == "read" and x.mode == "unchecked")
    found = {x: formula_of(x) for x in reads if type(producer(x.tensor)) is Map}
    return {x: formula for x, formula in found.items() if formula is not None}


def _terms(x: Scalar, is_joint: Test) -> list[Term]:
    """Multiply `x` out into terms, as far as is needed for no factor to be `is_joint`."""
    expand = partial(_terms, is_joint=is_joint)
    node: Any = (x.op, *x.args) if is_joint(x) else None
    match node:
        case "read", *_ if formulas := _formulas([x]):
            return expand(formulas[x])
        case "add", a, b:
            return expand(a) + expand(b)
        case "subtract", a, b:
            return expand(a + b * -1)
        case "negative", a:
            return expand(a * -1)
        case "divide", a, b if not is_joint(b):
            return expand(a * (1 / b))
        case "multiply", a, b if len(left := expand(a)) * len(right := expand(b)) <= _MAX_TERMS:
            return [Term(s.factors + t.factors, s.guard & t.guard) for s in left for t in right]
        case "where", c, a, b if not c.free:
            found = ((t, c) for y, c in ((a, c), (b, ~c)) if not is_zero(y) for t in expand(y))
            return [Term(t.factors, t.guard & c) for t, c in found]
        case "cast", a if a.dtype.kind == "f" and a.dtype < x.dtype:
            return [Term(tuple(y.astype(x.dtype) for y in t.factors), t.guard) for t in expand(a)]
    return [Term((x,))]


def is_zero(x: Scalar) -> bool:
    """Whether `x` is the constant 0, or is read from a tensor that is made of nothing else."""
    if x.op == "read" and type(x.tensor.stage) is Map:
        return is_zero(x.tensor.stage.body)
    return x.op == "const" and x.value == 0


def _on_diagonal(term: Term, k: sizes.Atom, extents: Extents) -> Term | None:
    """The sum of `term` over `k`, if a factor is 0 unless `k` equals another index, as in `eye`."""
    factors, at = term.factors, sizes.of_atom(k)
    while tests := _formulas(x for x in scalar.walk(factors) if x.dtype.kind != "f"):
        factors = scalar.replace(factors, tests)
    for i in (i for i in extents if i is not k):
        beyond = at + sizes.of_atom(i) + 1  # It stands for any index above the other one.
        apart = (scalar.substituted(factors, {x: beyond}) for x in (i, k))
        if all(any(map(is_zero, x)) for x in apart) and holds(extents[i], "==", extents[k]):
            return Term(scalar.substituted(factors, {k: sizes.of_atom(i)}), term.guard)
    return None


def _total(terms: Iterable[Term], like: Tensor) -> Scalar:
    """Add up `terms`, which have the dtype of `like`."""
    one = scalar.const(1, like.dtype)
    values = [Adjoint(reduce(mul, t.factors or [one]), t.guard).total for t in terms]
    return reduce(add, values or [one - one])


def _tensor(body: Scalar, extents: Extents) -> Tensor:
    """The map of `body`, with an axis for each index in `extents`."""
    return axes.laid_out([body], extents, {})[0][0]


def _mentions(stages: Collection[Stage], x: Scalar) -> bool:
    return any(y.op == "read" and y.tensor.stage in stages for y in scalar.walk([x]))


class Moves:
    """What the step of `stage` does to its state number `matrix`. Raises `Inapplicable`.

    Attributes:
        axis: The axis of the matrix that reads sum over. It is called the rows.
        reads: For each placeholder that stands for `x @ S`, its `x`. S is the state before the
            step, or after it for the placeholders in `late`, if `reads_late` allows any.
        gates: What multiplies the rows and the columns, and the condition for not resetting to 0.
        decays: The `gates` of the rows and the columns, where the step has them.
        writes: Each is (u, w), and adds their outer product. If the step is `linear`, no w depends
            on a read, but (u, w, z, guard) writes `w + z @ S` where the guard holds.
        update, emit: The rest of the step.
        early: Each small state that depends on no read, with those that it does depend on.
    """

    def __init__(self, stage: Loop, matrix: int, reads_late: bool) -> None:
        may_fail = any(x.mode == "checked" for part in stage.body for x in part.reads)
        if stage.finished is not None or (stage.flags and may_fail):
            raise Inapplicable("the loop ends early, or skips steps that could raise an error")
        states, given = stage.parameters[: len(stage.start)], zip(stage.parameters, stage.sources)
        # The step must show that a loop by key resets to 0, and what a captured `eye` holds.
        found = (x for x, y in given if x not in {*states} and is_zero(y.at((0,) * y.ndim)))
        known = {x: zeros(x.shape, x.dtype) for x in found}
        captured = zip(reversed(stage.parameters), reversed(stage.captured))
        known |= {x: y for x, y in captured if all(type(z) is Map for z in graphs.walk([y]))}
        rest = list(graphs.substitute([*stage.update, *stage.emit], known))
        new = rest.pop(matrix)
        self.matrix, self.state, self._axes = matrix, states[matrix], set[int]()
        self.reads, self.late = dict[Tensor, Tensor](), set[Tensor]()
        (self._next,) = placeholders([new.type], object())
        rest = list(graphs.substitute(rest, {new: self._next} if reads_late else {}))
        new, *rest = self._with_reads([new, *rest])
        if not self._large(rest).isdisjoint(x.stage for x in rest):
            raise Inapplicable("the step gives out its whole matrix state, and not just reads")
        if len(self._axes) > 1:
            raise Inapplicable("the step reads its matrix state along both of its axes")
        self.axis, small = min(self._axes, default=0), replaced(states, matrix)
        self.update, self.emit = dict(zip(small, rest)), rest[len(small) :]
        needs = [list(postorder([x], self._inputs)) for x in small]
        self.early = sorted((x for x in needs if self.reads.keys().isdisjoint(x)), key=len)
        sources = [*self.reads, *self.update.keys() - {x for some in self.early for x in some}]
        informed = dependents([new, *rest, *self.reads.values()], sources)
        self._is_informed = partial(_mentions, informed)
        self.gates, writes, self._keeps = self._sorted(new)
        self.decays = [x for x in self.gates[:2] if x is not None]
        fixed = *self.gates, *self.reads.values(), *(u for u, _ in writes)
        if any(y.stage in informed for x in fixed if x is not None for y in x.stage.inputs):
            raise Inapplicable("a gate, a query or a key depends on a read of the matrix state")
        solved = [self._solved(*write) for write in writes]
        self.linear = all(solved)
        self.writes = solved if self.linear else writes

    def _inputs(self, x: Tensor) -> Tensors:
        """The small states and the reads that the next value of the state `x` is made of."""
        stages = set(graphs.walk([self.update[x]] if x in self.update else []))
        return [y for y in (*self.update, *self.reads) if y.stage in stages]

    def _large(self, results: Tensors) -> set[Stage]:
        """The matrix, and the maps that are made of it with no reduction in between."""
        return dependents(results, [self.state, self._next], through=Map)

    def _with_reads(self, results: Tensors) -> Tensors:
        """Rewrite `results` so that each sum over the matrix is made of placeholders for reads."""
        large = self._large(results)
        for stage in graphs.walk(results):
            if stage not in large and any(x.stage in large for x in stage.inputs):
                summed = self._summed(stage, partial(_mentions, large))
                return self._with_reads(graphs.substitute(results, {stage.output(): summed}))
        return results

    def _summed(self, stage: Any, is_large: Test) -> Tensor:
        """Rewrite `stage`, which must be a sum over the matrix, and note its reads."""
        sums = stage.kind == "reduce" and stage.operations == ("add",) and not stage.combine.seeded
        if not sums or len(stage.axes) != 1:
            raise Inapplicable(_OTHER_USE)
        extents, (element,), found = ranges.extents_of(stage.shape), stage.elements, []
        k, formula = list(extents)[stage.axis], element.at(ranges.indices(stage.shape))
        for term in _terms(formula, lambda x: is_large(x) or {k} < x.free):
            if diagonal := _on_diagonal(term, k, extents):
                found.append(diagonal)
                continue
            matrix, term = term.split(is_large)
            inner, outer = term.split(lambda x: k in x.free)
            body = _total([inner], element)
            own = {atom: n for atom, n in extents.items() if atom in body.free - {k}}
            x = _tensor(body, own | {k: extents[k]})
            if matrix.factors:
                indices = self._indices(matrix, extents)
                late = matrix.factors[0].tensor is self._next
                if k not in indices or (j := indices[indices[0] is k]) in own:
                    raise Inapplicable(_OTHER_USE)
                own[j] = extents[j]
                (result,) = placeholders([TensorType([*own.values()], x.dtype)], (id(x), late))
                self.reads[result] = x
                self.late.update([result] * late)
                self._axes.add(indices.index(k))
            else:
                result = totals("add", x, [len(own)])
            read = result.at(tuple(map(sizes.of_atom, own)))
            found.append(Term((*outer.factors, read), term.guard))
        total = scalar.cast(_total(found, element), stage.output().dtype)
        return _tensor(total, {atom: n for atom, n in extents.items() if atom is not k})

    def _indices(self, matrix: Term, extents: Extents) -> list[Any]:
        """The two indices of `matrix`, which must be one plain read of the whole matrix."""
        x, *others = matrix.factors
        if not others and x.op == "read" and x.tensor in {self.state, self._next}:
            atoms: list[Any] = [sizes.as_atom(i.dim) if i.op == "size" else None for i in x.args]
            pairs = zip(atoms, x.tensor.shape)
            whole = (a in extents and holds(extents[a], "==", n) for a, n in pairs)
            if all(whole) and len(x.free) == 2:
                return atoms
        raise Inapplicable(_OTHER_USE)

    def _sorted(self, new: Tensor) -> tuple[list[Tensor | None], list[Tensors], Scalar]:
        """Sort the terms of the `new` matrix into `gates`, `writes` and the test for no reset."""
        is_large, extents = partial(_mentions, self._large([new])), ranges.extents_of(new.shape)
        i, j = list(extents)[self.axis], list(extents)[1 - self.axis]

        def is_joint(x: Scalar) -> bool:
            return is_large(x) or (i in x.free and (j in x.free or self._is_informed(x)))

        decays, writes = list[Term](), dict[Scalar, list[Term]]()
        for term in _terms(new.at(ranges.indices(new.shape)), is_joint):
            matrix, term = term.split(is_large)
            turned = matrix.factors and self._indices(matrix, extents) != [*extents]
            if turned or is_large(term.guard):
                raise Inapplicable(_OTHER_USE)
            if any(len(x.free) > 1 for x in term.factors):
                what = "multiplies its state by" if matrix.factors else "adds to its state"
                raise Inapplicable(f"the step {what} a matrix that is not an outer product")
            if matrix.factors:
                decays.append(term)
            else:
                u, w = term.split(lambda x: i in x.free)
                writes.setdefault(_total([u], new), []).append(w)
        used = {atom for term in decays for x in term.factors for atom in x.free}
        if not (decays and writes):
            raise Inapplicable("the step does not both keep its matrix state and write to it")
        if len(used) > 1 and len(decays) > 1:
            raise Inapplicable("a gate is a matrix, and no scalar, vector or outer product")
        columns, rows = (decays, []) if j in used else ([], decays)
        if len(used) > 1:
            columns, rows = ([x] for x in decays[0].split(lambda x: j in x.free))
        formulas = [_total(x or [Term(())], new) for x in (rows, columns)]
        keeps = scalar.any_of(term.guard for term in decays)
        gates = [
            None if is_one(x) else _tensor(x, {atom: extents[atom] if x.free else 1})
            for x, atom in zip((*formulas, keeps), (i, j, j))
        ]
        pairs = ((u, _total(w, new)) for u, w in writes.items())
        along = {i: extents[i]}, {j: extents[j]}
        return gates, [[*map(_tensor, pair, along)] for pair in pairs], keeps

    def _solved(self, u: Tensor, w: Any) -> Tensors:
        """Express a write as (u, w) or (u, w, z, guard), with no read in them, or return ()."""
        at = ranges.indices(w.shape)
        early = (r for r in self.reads if r.ndim == 1 and r not in self.late)
        reads = {r.at(at): self.reads[r].at(at) for r in early}
        free, fed = [], []
        for term in _terms(w.stage.body, self._is_informed):
            (read, _), (rest, guard) = term.split(self._is_informed)
            scaled = len(read) == 1 and read[0] in reads and not any(x.free for x in rest)
            # A read that is written back after a reset would carry earlier writes past that reset.
            keeps, given = ({*scalar.joined_by("bitwise_and", x)} for x in (self._keeps, guard))
            scaled &= keeps <= given
            if self._is_informed(guard) or (read and not (scaled and self.gates[1] is None)):
                return ()
            fed += [Term((*rest, reads[x]), guard) for x in read]
            free += [] if read else [term]
        formulas = _total(free, w), _total(fed, w), scalar.any_of(term.guard for term in fed)
        parts = (Map.of(*x).output() for x in zip((w.shape, u.shape, ()), formulas))
        return (u, *parts) if fed else (u, w)
