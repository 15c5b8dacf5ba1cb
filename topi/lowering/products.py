"""The tiled reduction: a reduction whose operands are reused along two axes, as one kernel."""

from collections.abc import Sequence

import attrs

from topi.ir import Scalar, scalar
from topi.lowering.kernels import Kernel, Scalars, Store, extra_axis, known_value, variables

# The variables of a `Side`: three that count its lines, and three that count along them.
LINE, ALONG = (tuple(extra_axis(f"{name} {k}") for k in range(3)) for name in ("line", "along"))

PANEL = 64  # The columns of a constant that are stored together.

# The fewest terms that repay the setting up of tiles: in a product of two matrices, of a vector and
# a matrix that is packed already, and of a vector and any other matrix.
_FEWEST_TERMS, _FEWEST_PACKED, _FEWEST_THIN = 1 << 10, 1 << 12, 1 << 14
_SHORTEST = 16  # A vector times a matrix is tiled only if both axes of the matrix are this long.


@attrs.frozen
class Side:
    """The operands on one side of a product, or its result, as expressions in `LINE` and `ALONG`.

    The left side's lines are rows and the right side's are columns, and both run along the terms.
    The result's lines are rows, and run along the columns. For each of the two, `runs` has up to
    two lengths. With (m, n), position p has the variables (p // (m * n), p // n % m, p % n). With
    (n,) it has (p // n, 0, p % n), and with () it has (0, 0, p). No index is divided within a run.
    """

    values: Scalars
    stores: tuple[Store, ...]
    runs: tuple[Scalars, Scalars]


@attrs.frozen(kw_only=True, cache_hash=True)
class ProductKernel(Kernel):
    """A matrix of totals for each OUTER. LENGTH counts the rows, and INNER the columns.

    A total takes in `depth` terms, in order and in blocks. A block begins at `start`, and `update`
    gives its next "state" from the "left" and "right" variables, which stand for the `values` of
    those sides. A block that comes out NaN is done again by `exact`, if there is one. `combine`
    joins the blocks, in its own dtype. The `stores` see the total as the "state", and are written
    in the variables of a `Side` with these `runs`. The stores of the two sides only flag faults.

    If `packed`, the right side loads whole panels of `PANEL` columns, each of which is contiguous.
    If `steady`, the kernel is a pass, and its right side is the same at each step of each series.
    """

    depth: Scalar = attrs.field(eq=id)
    left: Side
    right: Side
    runs: tuple[Scalars, Scalars]
    start: Scalar = attrs.field(eq=id)
    update: Scalar = attrs.field(eq=id)
    exact: Scalar | None = attrs.field(eq=id)
    combine: Scalar = attrs.field(eq=id)
    packed: bool = False
    steady: bool = False

    in_place = False

    @property
    def axes(self) -> Scalars:
        return LINE[-1], ALONG[-1]

    def transposed(self) -> "ProductKernel":
        """The kernel that stores the same values, with its rows and columns exchanged."""
        left, right = variables("right", self.left.values), variables("left", self.right.values)
        axes = dict(zip((*LINE, *ALONG), (*ALONG, *LINE)))
        return attrs.evolve(
            self.rewritten(lambda roots: scalar.applied(roots, left=left, right=right)),
            left=self.right,
            right=self.left,
            runs=self.runs[::-1],
            stores=tuple(store.replaced(axes) for store in self.stores),
        )

    def extents(self, parameters: Sequence[int]) -> tuple[int, int, int]:
        """The numbers of rows, columns and terms. Not for a kernel that is a pass of a loop."""
        return parameters[1], parameters[2], known_value(self.depth, parameters) or 0


def is_worth_tiling(rows: int, columns: int, depth: int, steady: bool = False) -> bool:
    """Whether a `ProductKernel` of these extents beats the plain reduction."""
    if min(rows, columns) > 1:
        return max(rows, columns) >= _SHORTEST // 2 and rows * columns * depth >= _FEWEST_TERMS
    fewest = _FEWEST_PACKED if steady else _FEWEST_THIN
    return min(rows * columns, depth) >= _SHORTEST and rows * columns * depth >= fewest
