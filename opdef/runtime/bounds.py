"""The message for a read out of range. A kernel only raises a flag, so this names the suspects."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opdef.runtime.variant import Variant
from opdef.tracing import concrete
from topi import ranges, scalar
from topi.scalar import Scalar
from topi.sizes import Atom
from topi.tensor import Map, Stage, Tensor


def message(name: str, variant: Variant, stages: Iterable[Stage], values: dict[Atom, int]) -> str:
    """For a call of `name`: the operator and tensor of each read in `stages` that can fail."""
    suspects = {
        _described(name, variant, stage, read.value[0], values): None
        for stage in stages
        for read in stage.reads
        if _may_fail(read, stage)
    }
    return f"{name}: an index is out of range in {' or '.join(suspects) or 'a read'}"


def _may_fail(read: Scalar, stage: Stage) -> bool:
    tensor, mode = read.value
    extents = ranges.extents_of(stage.shape if isinstance(stage, Map) else ())
    return mode == "checked" and not all(
        i is not None and ranges.nonnegative(i, extents) and ranges.nonnegative(n - 1 - i, extents)
        for i, n in zip(map(scalar.as_size, read.args), tensor.shape)
    )


def _described(
    name: str, variant: Variant, stage: Stage, tensor: Tensor, values: dict[Atom, int]
) -> str:
    """The tensor goes by the operator's own name for it, or else by that of the call's input."""
    owner, operator = variant.record.owners.get(stage), ""
    names: list[tuple[str, Any]] = []
    for call in variant.record.calls:
        if call.choice.chosen.name == owner:
            operator = call.choice.op.name
            names += _named(call.choice.op.inputs, call.inputs)
    names += zip((slot.name for slot in variant.signature.slots), variant.inputs)
    called = next((f"`{label}`" for label, x in names if x is tensor), "an intermediate")
    reader = f"{operator}'s" if operator not in ("", name) else "its"
    return f"{reader} read of {called}, a {concrete(tensor.type, values)}"


def _named(names: Sequence[str], inputs: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for name, value in zip(names, inputs):
        if isinstance(value, tuple):
            yield from _named([f"{name}[{k}]" for k in range(len(value))], value)
        else:
            yield name, value
