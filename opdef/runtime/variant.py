"""A function traced and lowered for one signature and target, and the sizes that it serves."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from opdef.runtime.signature import Signature
from opdef.tracing import Dispatching, OtherChoice, as_tensors
from strategies import Target
from strategies.target import backend_for
from topi import ranges, sizes, trees
from topi.errors import DispatchError, OpdefError, TraceError, TypeInferenceError
from topi.interning import cached_property
from topi.sizes import Atom, Dim
from topi.stages import Compact, Loop
from topi.tensor import Constant, Tensor
from topi.trace import Check, equalities

if TYPE_CHECKING:
    from topi.lowering.program import Program


@attrs.define(eq=False, slots=False)
class Variant:
    """`assumed` says which sizes were taken to be 1, or to equal another."""

    signature: Signature
    assumed: dict[Atom, Dim]
    record: Dispatching
    inputs: list[Tensor]
    result: Any
    uploads: dict[Hashable, list[Any]] = attrs.Factory(dict)  # The constants, per device.

    @cached_property
    def checks(self) -> list[tuple[frozenset[Atom], Check]]:
        return [(check.leaves, check) for check in dict.fromkeys(self.record.requirements)]

    @cached_property
    def program(self) -> "Program":
        from topi.lowering.program import lower  # This keeps it out of `import opdef`.

        # A map's kernel can tile any transpose, so other stages may read a copy of such an input.
        barriers, backend = set(self.record.barriers), backend_for(self.record.target)
        loops = [stage for stage in self.record.owners if isinstance(stage, Loop | Compact)]
        for x, (_, _, layout) in zip(self.inputs, self.signature.slots):
            if "u" in layout[:-1] and not all(
                backend.transposes and _walks_along(stage, layout) for stage in loops
            ):
                barriers.add(x)
        return lower(trees.leaves(self.result), barriers)

    @cached_property
    def constants(self) -> dict[Tensor, Any]:
        operands = (x for step in self.program.steps for x in step.operands)
        return {x: x.stage.array for x in operands if isinstance(x.stage, Constant)}

    @cached_property
    def last_use(self) -> dict[Tensor, int]:
        return {x: k for k, step in enumerate(self.program.steps) for x in step.operands}

    def check(self, values: dict[Atom, int]) -> None:
        for leaves, check in self.checks:
            if leaves <= values.keys():
                check.check(values)

    def serves(self, values: dict[Atom, int]) -> bool:
        if any(values[atom] != sizes.evaluate(n, values) for atom, n in self.assumed.items()):
            return False
        try:
            self.check(values)
        except (OpdefError, OtherChoice):
            return False
        return True


def _walks_along(stage: Loop | Compact, layout: str) -> bool:
    """Whether the one axis of `stage` is that on which an input of this `layout` is contiguous."""
    alike = isinstance(stage, Loop) and len(stage.shape) == len(layout)
    return alike and tuple(stage.axes) == (layout.index("u"),)  # type: ignore[union-attr]


def specialize(
    fn: Callable[[Sequence[Tensor]], Any],
    signature: Signature,
    values: dict[Atom, int],
    target: Target,
    moment: int,
) -> Variant:
    """The most general variant of `fn` that serves `values`."""

    def attempt(assumed: dict[Atom, Dim]) -> Variant:
        kind = backend_for(target).kind
        record = Dispatching(kind, target=target, moment=moment, values=values)
        with record.active():
            inputs = signature.tensors(assumed)
            result = fn(inputs)
            if any(leaf is None for leaf in trees.leaves(result)):
                raise TraceError(
                    f"expected a tensor or a tuple of them as the result, got {result}"
                )
            variant = Variant(signature, assumed, record, inputs, as_tensors(result))
        variant.check(values)
        return variant

    known: dict[Atom, Dim] = {atom: values[atom] for atom in signature.free if atom in values}
    names = {a for type_ in signature.types for n in type_.shape for a in sizes.leaves(n)}
    ones: dict[Atom, Dim] = {atom: 1 for atom, n in known.items() if n == 1}
    for assumed in [{}, ones] if ones else [{}]:
        try:
            variant = attempt(assumed)
        except (TraceError, DispatchError):
            raise
        except OpdefError as error:
            failure = error
            continue
        # Where two sizes must be equal, saying so lets their axes merge and their stages fuse.
        merged = ranges.solve(equalities(variant.record.requirements, names), names, assumed)
        return _grounded(attempt(merged) if len(merged) > len(assumed) else variant, names)
    if not known:
        raise failure
    # With plain numbers for sizes, a length that merely came out as 1 broadcasts, as in NumPy, and
    # an error says more.
    return _grounded(attempt(known), names)


def _grounded(variant: Variant, names: set[Atom]) -> Variant:
    for stage in variant.record.owners:
        for atom in set().union(*map(sizes.leaves, stage.dims)) - names:
            if atom.op == "name" and not atom.label.startswith("?"):
                raise TypeInferenceError(f"no input's shape has the size {atom.label!r}")
    return variant
