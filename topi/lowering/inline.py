"""A tensor's element as one expression over flat loads, with the bounds checks that it needs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from topi.ir import Dim, Map, Scalar, Shape, Tensor, ranges, scalar, sizes
from topi.ir.scalar import FALSE, TRUE, ZERO, all_of, any_of, make, of_size
from topi.lowering.kernels import Scalars
from topi.util.interning import postorder


class Element(NamedTuple):
    """A value, and the condition under which an index that it needed was out of range."""

    value: Scalar
    out_of_range: Scalar = FALSE


class Inliner:
    """Builds the expression for a tensor's element. Loads name tensors, not yet operands."""

    def __init__(self, inlined: Collection[Tensor], domain: Shape) -> None:
        self.inlined = inlined
        self.extents = ranges.extents_of(domain)
        self.local: dict[Tensor, Scalar] = {}  # What this kernel has computed for this element.
        self._done: dict[tuple[object, ...], Element] = {}

    def element(self, tensor: Tensor, positions: Sequence[Dim], guard: Scalar = TRUE) -> Element:
        return self._element(tensor, tuple(map(of_size, positions)), guard)

    def _element(self, tensor: Tensor, positions: Scalars, guard: Scalar) -> Element:
        """Return the element of `tensor` at `positions`, which are in range if `guard` holds."""
        if tensor in self.local:
            return Element(self.local[tensor])
        if not (isinstance(tensor.stage, Map) and tensor in self.inlined):
            offset = _offset(positions, tensor.shape)
            return Element(scalar.node("load", (offset, guard), tensor.dtype, tensor))
        key = (tensor, guard, *positions)
        if key not in self._done:
            (self._done[key],) = self.formulas([tensor.stage.body], tensor.shape, positions, guard)
        return self._done[key]

    def formulas(
        self, roots: Sequence[Scalar], shape: Shape = (), at: Scalars = (), guard: Scalar = TRUE
    ) -> list[Element]:
        """Inline the reads in `roots`, with the positions `at` for the indices of `shape`."""
        own = ranges.extents_of(shape)
        done: dict[Scalar, Element] = {}
        for x in scalar.walk(roots):
            args = tuple(done[arg].value for arg in x.args)
            out_of_range = [done[arg].out_of_range for arg in x.args]
            if x.op == "size":
                done[x] = Element(self._substituted(x.dim, dict(zip(own, at))))
            elif x.op == "read":
                value, more = self._read(x, args, own, guard)
                done[x] = Element(value, any_of([*out_of_range, more]))
            elif x.op == "where":
                untaken = make("bitwise_not", args[0])
                branches = _given(args[0], out_of_range[1]), _given(untaken, out_of_range[2])
                done[x] = Element(scalar.rebuild(x, args), any_of([out_of_range[0], *branches]))
            else:
                done[x] = Element(scalar.rebuild(x, args), any_of(out_of_range))
        return [done[root] for root in roots]

    def _substituted(self, dim: Dim, at: dict[sizes.Atom, Scalar]) -> Scalar:
        used = {atom: at[atom] for atom in sizes.leaves(dim) if atom in at}
        affine = {a: i for a, x in used.items() if (i := scalar.as_size(x)) is not None}
        if len(affine) == len(used):
            return of_size(ranges.substitute(dim, affine, self.extents))
        values = {a: used[a] if a in used else of_size(sizes.of_atom(a)) for a in sizes.leaves(dim)}
        result: Scalar = ZERO + sizes.evaluate(dim, values, _ON_SCALARS)
        return result

    def _read(
        self, read: Scalar, positions: Scalars, own: ranges.Extents, guard: Scalar
    ) -> Element:
        tensor, mode = read.tensor, read.mode
        conditions = []
        for written, position, n in zip(read.args * (mode != "unchecked"), positions, tensor.shape):
            index = scalar.as_size(written)
            if index is None or not ranges.nonnegative(index, own):
                conditions.append(make("less_equal", ZERO, position))
            if index is None or not ranges.nonnegative(n - 1 - index, own):
                conditions.append(make("less", position, of_size(n)))
        inside = all_of(conditions)
        value, out_of_range = self._element(tensor, positions, all_of([guard, inside]))
        if mode == "padded":
            zero = scalar.const(0, value.dtype)
            return Element(make("where", inside, value, zero), all_of([inside, out_of_range]))
        return Element(value, any_of([make("bitwise_not", inside), out_of_range]))


_ON_SCALARS = {
    op: lambda a, b, name=name: make(name, ZERO + a, ZERO + b) for op, name in sizes.UFUNCS.items()
}


def _offset(positions: Scalars, shape: Shape) -> Scalar:
    affine = [scalar.as_size(position) for position in positions]
    offset = of_size(ranges.ravel([0 if i is None else i for i in affine], shape))
    for k, position in enumerate(positions):
        if affine[k] is None:
            step = of_size(sizes.product(shape[k + 1 :]))
            offset = make("add", offset, make("multiply", position, step))
    return offset


def _given(condition: Scalar, out_of_range: Scalar) -> Scalar:
    """Return `condition & out_of_range`, simplifying the latter by assuming `condition` holds."""
    if out_of_range is FALSE:
        return FALSE
    known: dict[Scalar, Scalar] = {}
    for fact in postorder([condition], _conjuncts):
        known[fact], known[make("bitwise_not", fact)] = TRUE, FALSE
    # Only the logic on top is rewritten. A load below it runs whatever the condition.
    for x in postorder([out_of_range], lambda x: x.args if _is_logic(x) and x not in known else ()):
        if x not in known:
            known[x] = scalar.rebuild(x, tuple(known[a] for a in x.args)) if _is_logic(x) else x
    return all_of([condition, known[out_of_range]])


def _conjuncts(x: Scalar) -> Scalars:
    if x.op == "bitwise_not" and x.args[0].op == "bitwise_or":
        return tuple(make("bitwise_not", arg) for arg in x.args[0].args)
    return x.args if x.op == "bitwise_and" else ()


def _is_logic(x: Scalar) -> bool:
    return x.op in ("bitwise_and", "bitwise_or", "bitwise_not")
