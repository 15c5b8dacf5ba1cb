"""The three kinds of step in a program."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import attrs

from topi.ir import TRUE, Atom, Concat, Extern, Tensor, sizes
from topi.lowering.domain import Parameter
from topi.lowering.kernels import Kernel, MapKernel, RecurKernel
from topi.lowering.products import ProductKernel, is_worth_tiling
from topi.util.interning import cached_property

Worth: TypeAlias = Callable[[int, int, int], bool]  # Tests a product's rows, columns, depth.


@attrs.frozen(eq=False, repr=False, slots=False)
class KernelStep:
    """A kernel, with the sizes and tensors that its parameters and operands stand for.

    A `ProductKernel` may have a `plain` form, for sizes that are not `worth` tiling. The operands
    of that form are the first of the step's own. `carried` pairs the operand numbers of a loop's
    first and final state, where each series loads only its own part of the first.
    """

    kernel: Kernel
    parameters: Sequence[Parameter]
    operands: Sequence[Tensor]
    written: frozenset[Tensor]
    plain: "KernelStep | None" = None
    worth: Worth = is_worth_tiling
    carried: Collection[tuple[int, int]] = ()

    def changed(self, change: Callable[[Kernel], Kernel]) -> "KernelStep":
        """This step with `change(kernel)` for the kernel of each of its forms."""
        plain = self.plain and self.plain.changed(change)
        return attrs.evolve(self, kernel=change(self.kernel), plain=plain)

    def renamed(self, names: Mapping[Tensor, Tensor]) -> "KernelStep":
        """This step with the tensor `names[x]` for each operand x that is in `names`."""
        operands, written = ([names.get(x, x) for x in xs] for xs in (self.operands, self.written))
        plain = self.plain and self.plain.renamed(names)
        return attrs.evolve(self, operands=operands, written=frozenset(written), plain=plain)

    @cached_property
    def copied(self) -> tuple[Tensor, Tensor] | None:
        """(source, result), if this step only copies a whole tensor to the start of another."""
        if not isinstance(self.kernel, MapKernel) or len(self.kernel.stores) != 1:
            return None
        (store,), count = self.kernel.stores, sizes.product(n for n, _ in self.parameters[:3])
        load = store.value
        if load.op != "load" or load.args[0] is not store.offset or len(self.operands) != 2:
            return None
        pair = self.operands[load.operand], self.operands[store.operand]
        is_whole = pair[0] is pair[1] or sizes.same(pair[0].size, count)
        return pair if is_whole and store.guard is load.args[1] is TRUE else None

    def sized(self, values: dict[Atom, int]) -> tuple["KernelStep", list[int]]:
        """Choose this step or its `plain` form for these sizes, and evaluate its parameters."""
        numbers = [derive(sizes.evaluate(n, values)) for n, derive in self.parameters]
        extents = self.kernel.extents(numbers) if isinstance(self.kernel, ProductKernel) else None
        if self.plain and extents and not self.worth(*extents):
            return self.plain.sized(values)
        return self, numbers


@attrs.frozen(eq=False, repr=False)
class ExternStep:
    stage: Extern

    @property
    def operands(self) -> Sequence[Tensor]:
        return (*self.stage.operands, *self.stage.outputs)

    @property
    def written(self) -> frozenset[Tensor]:
        return frozenset(self.stage.outputs)


@attrs.frozen(eq=False, repr=False)
class ReadStep:
    """The host reads a 0-d tensor: a data-dependent size, or else a fault flag."""

    tensor: Tensor
    is_size: bool
    written: frozenset[Tensor] = frozenset()

    @property
    def operands(self) -> Sequence[Tensor]:
        return (self.tensor,)


Step: TypeAlias = KernelStep | ExternStep | ReadStep


def in_lockstep(step: Step, source: Tensor, result: Tensor) -> bool:
    """Whether `step` loads `source` only where it is about to store `result`."""
    if not isinstance(step, KernelStep):
        return False
    kernel, operands = step.kernel, step.operands
    if not kernel.in_place:
        return any(operands[a] is source and operands[b] is result for a, b in step.carried)
    loaded = {x.args[0] for x in kernel.nodes() if x.op == "load" and operands[x.operand] is source}
    stores = kernel.all_stores() if isinstance(kernel, RecurKernel) else kernel.stores
    offsets = [store.offset for store in stores if operands[store.operand] is result]
    pieces = len(result.stage.pieces) if isinstance(result.stage, Concat) else 1
    return pieces == len(offsets) == 1 and loaded == {*offsets}
