"""From a stage's N axes and symbolic sizes to a kernel's three axes and numbered parameters."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from topi.ir import Atom, Dim, Monomial, Scalar, Shape, Tensor, make, ranges, scalar, sizes
from topi.lowering.kernels import AXES, LENGTH, Scalars, parameter

# The stage's axes that make up OUTER, LENGTH and INNER.
Split: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int]]


class Parameter(NamedTuple):
    """A kernel's integer parameter. The host computes it as `derive(size)` before the launch."""

    size: Dim
    derive: Callable[[int], int] = int


def _wrapped(coefficient: int) -> int:
    """Wrap `coefficient` to int64. It may be huge, but the offset that it is part of is not."""
    return (coefficient + 2**63) % 2**64 - 2**63


def _shift(divisor: int) -> int:
    return max(divisor - 1, 0).bit_length()


def _magic(divisor: int) -> int:
    """ceil(2**(63 + shift) / divisor), as the int64 with those bits."""
    return -(-(1 << (63 + _shift(divisor))) // divisor) - 2**64 if divisor else 0


def contiguous_run(shape: Shape, axes: Sequence[int], roots: Iterable[Scalar]) -> list[int]:
    """Return the longest tail of `axes` that `roots` can index as one axis, with no division."""
    polynomials = [x.dim for x in scalar.walk(roots) if x.op == "size" and x.free]
    atoms, run = list(ranges.extents_of(shape)), list(axes[-1:])
    for k in reversed(axes[:-1]):
        joined = sizes.index(k) * shape[run[0]] + sizes.index(run[0])
        merge = {atoms[k]: 0, atoms[run[0]]: joined}
        if not all(sizes.same(ranges.substitute(p, merge), p) for p in polynomials):
            break
        run.insert(0, k)
    return run


def split_map(shape: Shape, roots: Iterable[Scalar]) -> Split:
    """Share a map's axes among OUTER, LENGTH and INNER, so that the last two need no division."""
    nodes = list(scalar.walk(roots))
    axes = [k for k, n in enumerate(shape) if not sizes.same(n, 1)]
    atoms = list(ranges.extents_of(shape))
    inner = contiguous_run(shape, axes, nodes)
    axes = [k for k in axes if k not in inner]
    # A load that is contiguous along some other axis makes this a transpose, tiled over that axis.
    offsets = [x.args[0].dim for x in nodes if x.op == "load" and x.args[0].op == "size"]
    moving = [p for p in offsets if inner and atoms[inner[-1]] in p.leaves]
    fast = [k for k in axes if any(abs(p.terms.get((atoms[k],), 0)) == 1 for p in moving)]
    length = contiguous_run(shape, axes[: axes.index(fast[-1]) + 1] if fast else axes, nodes)
    return [k for k in axes if k not in length], length, inner


class Domain:
    """Rewrites one kernel's expressions, and gathers its `parameters` and `operands` on the way.

    `split` lists the axes of `shape` that make up OUTER, LENGTH and INNER. Any other axis has
    length one, except that a variable `last` may stand for the index of the last axis.
    """

    def __init__(
        self, shape: Shape, split: Split, reverse: bool = False, last: Scalar | None = None
    ) -> None:
        lengths = tuple(sizes.product(shape[k] for k in axes) for axes in split)
        self.parameters = [Parameter(n) for n in lengths]
        self.operands: dict[Tensor, int] = {}
        self._numbers: dict[Parameter, int] = {}
        self._shape, self._reverse = shape, reverse
        self._scalars = dict[Atom, Scalar]()
        self.regroup(dict(zip(AXES, split)))
        if last is not None:
            self._indices[list(ranges.extents_of(shape))[-1]] = sizes.index(3)
            self._scalars.update(dict.fromkeys(sizes.index(3).leaves, last))

    def regroup(self, groups: Mapping[Scalar, Sequence[int]]) -> None:
        """Make each axis variable in `groups` a flat index over its listed axes of the stage."""
        atoms = list(ranges.extents_of(self._shape))
        self._extents: dict[Atom, Dim] = {}
        self._indices: dict[Atom, Dim] = {}
        for variable, axes in groups.items():
            flat, dims = sizes.index(variable.var.number), tuple(self._shape[k] for k in axes)
            (atom,) = flat.leaves
            self._scalars[atom], self._extents[atom] = variable, sizes.product(dims)
            flat = self._extents[atom] - 1 - flat if self._reverse and variable is LENGTH else flat
            at = ranges.unravel(flat, dims, self._extents)
            self._indices.update(zip((atoms[k] for k in axes), at))

    def operand(self, tensor: Tensor) -> int:
        return self.operands.setdefault(tensor, len(self.operands))

    def lower(self, roots: Iterable[Scalar]) -> Scalars:
        """Rewrite `roots` in the kernel's own axes, parameters and numbered operands."""
        indices, extents = self._indices, self._extents
        return scalar.rewrite(
            roots,
            size=lambda x, _: self._polynomial(ranges.substitute(x.dim, indices, extents)),
            load=lambda x, args: scalar.node("load", args, x.dtype, self.operand(x.operand)),
        )

    def parameter(self, size: Dim, derive: Callable[[int], int] = int) -> Scalar:
        if isinstance(size, int) and abs(size) <= 1 and derive in (int, _wrapped):
            return scalar.const(size)
        number = self._numbers.setdefault(Parameter(size, derive), len(self.parameters))
        if number == len(self.parameters):
            self.parameters.append(Parameter(size, derive))
        return parameter(number)

    def _polynomial(self, dim: Dim) -> Scalar:
        """Lower `dim` to a sum of indices times parameters, outermost first so that it hoists."""
        factors: defaultdict[Monomial, dict[Monomial, int]] = defaultdict(dict)
        for monomial, c in sizes.terms_of(dim).items():
            moving = tuple(atom for atom in monomial if _axes_of(atom))
            factors[moving][tuple(atom for atom in monomial if atom not in moving)] = c
        total, derive = scalar.ZERO, _wrapped if any(factors) else int
        for moving in sorted(factors, key=lambda m: sorted(map(_axes_of, m), reverse=True)):
            term = scalar.ONE
            for atom in moving:
                term = make("multiply", term, self._atom(atom))
            coefficient = self.parameter(sizes.from_terms(factors[moving]), derive)
            total = make("add", total, make("multiply", term, coefficient))
        return total

    def _atom(self, atom: Atom) -> Scalar:
        if atom not in self._scalars:
            a, b = map(self._polynomial, atom.args)
            divisor = atom.args[1]
            on_host = not any(x.op in ("index", "position") for x in sizes.leaves(divisor))
            if atom.op == "//" and on_host and ranges.nonnegative(divisor):
                magic, shift = self.parameter(divisor, _magic), self.parameter(divisor, _shift)
                self._scalars[atom] = make("index_divide", a, b, magic, shift)
            else:
                self._scalars[atom] = make(sizes.UFUNCS[atom.op], a, b)
        return self._scalars[atom]


def _axes_of(atom: Atom) -> list[int]:
    """The axes that `atom` depends on, innermost first."""
    return sorted((a.label.axis for a in atom.leaves or [atom] if a.op == "index"), reverse=True)
