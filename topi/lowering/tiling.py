"""A reduction as a `ProductKernel`: its term is split into two sides and what joins them.

In sum(a[i, k] * b[k, j]) the term is the product, `a` is the left side and `b` the right. A right
side that is a constant is laid out once, in the panels that the kernel reads.
"""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from topi.computes.shapes.views import without
from topi.ir import Constant, DType, Loop, Scalar, Shape, Tensor, ranges, scalar, sizes
from topi.ir.dtypes import FLOAT32, FLOAT64, is_complex, is_float, is_half
from topi.ir.scalar import FALSE, TRUE, any_of, cast, make
from topi.lowering.domain import Domain, contiguous_run
from topi.lowering.emit import Body, Write
from topi.lowering.fusion import Fusion, Group
from topi.lowering.identities import identity
from topi.lowering.kernels import OUTER, Scalars, Store, variables
from topi.lowering.products import ALONG, LINE, PANEL, ProductKernel, Side, is_worth_tiling
from topi.lowering.reuse import Roles, axes_in, roles_of
from topi.lowering.steps import KernelStep, Worth
from topi.util.interning import intern, postorder

_FEWEST_COLUMNS = PANEL // 2  # With fewer, most of a panel would be padding.
_View = tuple[Tensor, int, tuple[int, ...]]  # A constant, an offset into it, and strides.
Axes = Sequence[int]
Writes = Sequence[Write]


def with_tiles(
    group: Group,
    fusion: Fusion,
    plain: KernelStep,
    shared: Collection[Tensor] | None = None,
    worth: Worth | None = None,
) -> KernelStep:
    """Return the reduction `plain` as a tiled `ProductKernel` step if it can be, else unchanged.

    Inside a loop's body, `shared` holds the tensors that are the same for all steps and series.
    """
    stage = group.roots[0].stage
    roles = roles_of(stage, fusion.inlined.__contains__)
    if not (isinstance(stage, Loop) and roles):
        return plain
    # A matrix of one row has a kernel of its own. Any other weighted sum keeps its wide carry.
    one_row = shared is None and any(sizes.same(n, 1) for n in stage.final_shape)
    if not (roles.rows or shared or one_row):
        return plain
    rows, columns, depth = (sizes.product(stage.shape[k] for k in axes) for axes in roles[1:])
    known = isinstance(rows, int) and isinstance(columns, int) and isinstance(depth, int)
    worth = worth or partial(is_worth_tiling, steady=bool(shared))
    if known and not worth(rows, columns, depth):  # type: ignore[arg-type]
        return plain
    if group.feeders or not all(root.final for root in group.roots[1:]):
        return plain
    body = Body(fusion, stage.shape)
    body.flag = body.flag if plain.kernel.fault is None else plain.operands[plain.kernel.fault]
    term = _Term(stage, roles, *body.load(stage.elements, ranges.indices(stage.shape)))
    values = _split([*(term.quick.args if term.contracts else [term.quick]), *term.masks], roles)
    faults = scalar.joined_by("bitwise_or", body.out_of_range[0])
    if values is None or any(_side(x, roles) is None for x in faults):
        return plain
    checks = [any_of(x for x in faults if _side(x, roles) == k) for k in (0, 1)]
    steady = shared is not None and _is_steady((*values[1], checks[1]), roles, shared)
    if not (roles.rows or steady or one_row):
        return plain

    row = without(ranges.indices(stage.shape), stage.axes)
    start = cast(body.load(stage.start, row, final=True)[0], term.state.dtype)
    total = make("where", scalar.at_least_zero(depth - 1), term.state, start)
    body.add_results(stage, (total,), group, row)

    domain, alone = Domain(stage.shape, roles[:3]), known and shared is None
    domain.operands.update({} if alone else {x: k for k, x in enumerate(plain.operands)})
    side = partial(_lowered, domain, stage.shape, roles.batch)
    left = side(values[0], body.raising(checks[0]), roles.rows, roles.terms)
    may_pack = shared is None and checks[1] is FALSE
    constant = _packed(domain, stage.shape, roles, values[1]) if may_pack else None
    right = constant or side(values[1], body.raising(checks[1]), roles.columns, roles.terms)
    result = side((), [*body.writes[1], *body.raising(body.out_of_range[1])], *roles[1:3])
    kernel = ProductKernel(
        depth=domain.parameter(depth),
        operands=tuple(x.dtype for x in domain.operands),
        num_parameters=len(domain.parameters),
        fault=domain.operands.get(body.flag),
        stores=result.stores,
        runs=result.runs,
        left=left,
        right=right,
        packed=bool(constant),
        steady=steady,
        **term.formulas(*values),
    )
    operands, fallback = list(domain.operands), None if alone else plain
    return KernelStep(kernel, domain.parameters, operands, plain.written, fallback, worth)


def _lowered(
    domain: Domain, shape: Shape, batch: Axes, values: Scalars, writes: Writes, *spans: Axes
) -> Side:
    """Lower the `values` and `writes` of one matrix of the product, an operand or the result.

    `spans` are the axes that number its rows, and then the axes that run along a row.
    """
    roots = [*values, *(x for write in writes for x in write[1:])]
    groups, runs = {OUTER: batch}, []
    for (major, middle, minor), axes in zip((LINE, ALONG), spans):
        run = contiguous_run(shape, axes, roots)
        rest = axes[: len(axes) - len(run)]
        first = len(rest)
        while len(contiguous_run(shape, rest[:first], roots)) < first:
            first -= 1
        groups |= {major: rest[:first], middle: rest[first:], minor: run}
        inner = [x for x in (rest[first:], run) if x and rest]
        runs.append(tuple(domain.parameter(sizes.product(shape[k] for k in x)) for x in inner))
    domain.regroup(groups)
    stores = tuple(Store(domain.operand(x.tensor), *domain.lower(x[1:])) for x in writes)
    return Side(domain.lower(values), stores, (runs[0], runs[1]))


def _is_steady(values: Scalars, roles: Roles, shared: Collection[Tensor]) -> bool:
    """Whether `values` are one matrix that is the same at every step of every series."""
    nodes = list(scalar.walk(values))
    atoms = (atom for x in nodes if x.op == "size" for atom in x.dim.leaves)
    loads = (x.operand in shared for x in nodes if x.op == "load")
    return not roles.batch and all(loads) and all(atom.op != "position" for atom in atoms)


class _Term:
    """One term of a reduction. `quick` is `exact` without its test for 0, so may give a NaN."""

    def __init__(self, stage: Loop, roles: Roles, element: Scalar) -> None:
        self.operation = stage.update[0].op
        self.sums = self.operation == "add" and is_float(element.dtype)
        self.exact = _masked_factor(_in_own_dtype(element, stage), roles) if self.sums else element
        self.quick = self.exact.args[2] if self.sums and _tested(self.exact) else self.exact
        self.masks: Scalars = ()
        if self.sums and (masked := _masked_plain(self.exact, roles)) is not None:
            self.exact, self.quick, self.masks = masked, masked.args[2], masked.args[:1]
        self.contracts = self.sums and self.quick.op == "multiply"
        (self.state,) = variables("state", [self.exact])

    def formulas(self, left: Scalars, right: Scalars) -> dict[str, Any]:
        """The fields of a `ProductKernel` that say how terms of these operands are combined."""
        names = dict(zip((*left, *right), (*variables("left", left), *variables("right", right))))
        quick, exact = scalar.replace([self.quick, self.exact], names)
        state, guarded = self.state, quick is not exact
        if self.contracts:
            update = scalar.node("multiply_add", (*quick.args, state), state.dtype)
        else:
            update = make(self.operation, state, quick)
        wide = [cast(state, FLOAT64) if self.sums else state]
        start = 0 if guarded else identity(self.operation, state.dtype)
        return {
            "start": scalar.const(start, state.dtype),
            "update": update,
            "exact": make("where", exact.args[0], state, update) if guarded else None,
            "combine": make(self.operation, *variables("state", wide), *variables("late", wide)),
        }


def _in_own_dtype(element: Scalar, stage: Loop) -> Scalar:
    """A term of a float sum, without the cast to the carry's dtype. 16 bits count as float32."""

    def rule(x: Scalar, args: Scalars) -> Scalar:
        if x.op == "power" and args[1] is scalar.const(2, x.dtype):
            return make("multiply", args[0], args[0])
        # A cotangent has been through the carry's dtype, and back.
        returns = x.op == "cast" and args[0].op == "cast" and args[0].args[0].dtype == x.dtype
        if returns and is_float(x.dtype) and args[0].dtype == FLOAT64:
            return args[0].args[0]
        return scalar.rebuild(x, args)

    own = stage.output().dtype
    term = element.args[0] if element.op == "cast" and element.args[0].dtype == own else element
    (term,) = scalar.rewrite([term], rule)
    if not is_half(term.dtype):
        return term

    def widened(x: Scalar) -> Scalar:
        if x.op == "where":
            return make("where", compared(x.args[0]), *map(widened, x.args[1:]))
        factors = [cast(y, FLOAT32) for y in x.args] if x.op == "multiply" else []
        return make("multiply", *factors) if factors else cast(x, FLOAT32)

    def compared(x: Scalar) -> Scalar:
        if x.op == "bitwise_or":
            return any_of(map(compared, x.args))
        halves = x.op == "equal" and is_half(x.args[0].dtype)
        return make("equal", *(cast(y, FLOAT32) for y in x.args)) if halves else x

    return widened(term)


def _tested(x: Scalar) -> list[Scalar]:
    """If `x` is `where(a == 0 or ..., 0, a * b)`, list the factors tested for 0. Else []."""
    zero = scalar.const(0, x.dtype)
    if x.op != "where" or x.args[1] is not zero or x.args[2].op != "multiply":
        return []
    tests = {make("equal", zero, factor): factor for factor in x.args[2].args}
    conditions = scalar.joined_by("bitwise_or", x.args[0])
    return [tests[c] for c in conditions] if all(c in tests for c in conditions) else []


def _masked_factor(x: Scalar, roles: Roles) -> Scalar:
    """`where(c, a * b, 0)` as `where(c, a, 0) * b`, if the product is 0 wherever `a` is."""
    zero = scalar.const(0, x.dtype)
    if x.op != "where" or x.args[2] is not zero:
        return x
    condition, product = x.args[0], _masked_factor(x.args[1], roles)
    for factor in _tested(product):
        if _side(masked := make("where", condition, factor, zero), roles) is not None:
            return scalar.replace([product], {factor: masked})[0]
    return x


def _masked_plain(x: Scalar, roles: Roles) -> Scalar | None:
    """`where(c, a * b, 0)` as `where(~c, 0, where(c, a, 0) * b)`, if `c` is on the side of `a`."""
    zero = scalar.const(0, x.dtype)
    if x.op == "where" and x.args[2] is zero and x.args[1].op == "multiply":
        condition, factors = x.args[0], x.args[1].args
        for a, b in (factors, factors[::-1]):
            if _side(masked := make("where", condition, a, zero), roles) is not None:
                return make("where", ~condition, zero, masked * b)
    return None


def _side(x: Scalar, roles: Roles) -> int | None:
    """The side of `x`: 0 (left) if it is the same in every column, 1 if in every row, or None."""
    axes = axes_in(x)
    return 0 if axes.isdisjoint(roles.columns) else 1 if axes.isdisjoint(roles.rows) else None


def _split(roots: Sequence[Scalar], roles: Roles) -> tuple[Scalars, Scalars] | None:
    """The largest parts of `roots` that belong to the left side, and to the right.

    None if a load or an index belongs to neither.
    """

    def is_joint(x: Scalar) -> bool:
        """Whether `x` needs both sides. With no rows, that is so if it has a leaf of each."""
        if roles.rows or x.op in ("load", "size"):
            return _side(x, roles) is None
        leaves = postorder([x], lambda y: () if y.op == "load" else y.args)
        return len({_side(y, roles) for y in leaves if y.op in ("load", "size")}) > 1

    nodes = list(postorder(roots, lambda x: x.args if is_joint(x) else ()))
    if any(is_joint(x) for x in nodes if x.op in ("load", "size")):
        return None
    parts = [x for x in nodes if x.op != "const" and not is_joint(x)]
    left, right = (tuple(x for x in parts if _side(x, roles) == k) for k in (0, 1))
    return left, right


def _packed(domain: Domain, shape: Shape, roles: Roles, values: Scalars) -> Side | None:
    """Return a `Side` that loads `values` from packed panels. None unless all are constants."""
    axes = (*roles.terms, *roles.columns)
    lengths = tuple(n for k in axes if isinstance(n := shape[k], int))
    atoms = list(ranges.extents_of(shape))
    views = [view for x in values if (view := _view(x, [atoms[k] for k in axes]))]
    depth = math.prod(lengths[: len(roles.terms)])
    if len(views) < max(len(values), 1) or len(lengths) < len(axes) or not depth:
        return None
    if math.prod(lengths) // depth < _FEWEST_COLUMNS:
        return None
    offset = (LINE[0] * domain.parameter(depth) + ALONG[-1]) * PANEL + LINE[-1]
    loads = []
    for x, view in zip(values, views):
        parts = view, lengths, depth, x.dtype
        panels = intern((_panels, *parts), partial(_panels, *parts))
        loads.append(scalar.node("load", (offset, TRUE), x.dtype, domain.operand(panels)))
    return Side(tuple(loads), (), ((scalar.const(PANEL),), ()))


def _view(x: Scalar, indices: Sequence[sizes.Atom]) -> _View | None:
    """If `x` loads (and perhaps widens) a constant, return the view that its `indices` take."""
    if is_half(x.dtype):  # The kernel would have to widen it at every use.
        return None
    if x.op == "cast" and np.can_cast(x.args[0].dtype, x.dtype):
        x = x.args[0]
    plain = x.op == "load" and x.args[1] is TRUE and not is_complex(x.dtype)
    offset = scalar.as_size(x.args[0]) if plain and isinstance(x.operand.stage, Constant) else None
    if offset is None:
        return None
    terms = dict(sizes.terms_of(offset))
    first, strides = terms.pop((), 0), tuple(terms.pop((atom,), 0) for atom in indices)
    return None if terms else (x.operand, first, strides)


def _panels(view: _View, lengths: tuple[int, ...], depth: int, dtype: DType) -> Tensor:
    """Copy `view` to a constant of the shape (panels, depth, `PANEL`), padded with 0."""
    source, first, strides = view
    assert isinstance(source.stage, Constant)
    flat = source.stage.array.reshape(-1)[first:]
    steps = [n * flat.itemsize for n in strides]
    matrix = np.lib.stride_tricks.as_strided(flat, lengths, steps).reshape(depth, -1)
    shape = -(-matrix.shape[1] // PANEL), depth, PANEL
    # No vector of a panel should straddle two cache lines.
    memory = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    panels = memory[-memory.ctypes.data % 64 :][: memory.size - 64].view(dtype).reshape(shape)
    for k, panel in enumerate(panels):
        columns = matrix[:, k * PANEL : (k + 1) * PANEL]
        panel[:, : columns.shape[1]] = columns
    return Constant(panels).output()
