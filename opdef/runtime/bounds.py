"""Builds the error for a failed check. A kernel only sets a flag, so it lists possible causes."""

from collections.abc import Iterator, Sequence
from typing import Any

from opdef.conversions import concrete
from opdef.runtime.specialization import Specialization
from topi.computes.loops.scan import overflow_message
from topi.errors import BoundsError, OpdefError, RangeError
from topi.ir import Atom, Failure, Loop, Map, Scalar, Stage, Tensor, graphs, ranges, scalar, sizes
from topi.ir.loops import DESCENDING
from topi.util import trees

Values = dict[Atom, int]
_MAX_SEARCHED = 1 << 24  # The elements of a map that is searched for the index that failed.


class _BoundsOrRangeError(BoundsError, RangeError):
    """The error of a kernel that may have failed on an index or on a result out of range."""


def error(
    name: str, specialization: Specialization, stages: Sequence[Stage], values: Values, run: Any
) -> OpdefError:
    """Return an error for a call of `name`, naming each check and read in `stages` that can fail.

    `values` are the call's sizes. `run`, if given, is a function that computes a list of tensors
    on the call's inputs, and is used to find the bad index or value.
    """
    suspects: dict[str, None] = {}
    causes: dict[str, type[OpdefError]] = {}
    index = ""
    for stage in stages:
        for reader, read, tensor in _unproved_reads(stage, {}):
            found = _bad_value(stage, read, values, run) if run and reader is stage else ""
            if isinstance(tensor.stage, Failure):
                causes[tensor.stage.message + found] = tensor.stage.error
            else:
                suspects[_described(name, specialization, stage, tensor, values)] = None
                index = index or found
    for stage in (*stages, *(x for own in stages if isinstance(own, Loop) for x in own.body)):
        for k in stage.combine.checked if isinstance(stage, Loop) and stage.combine else ():
            causes[overflow_message(stage.output(k).dtype)] = RangeError
        if isinstance(stage, Loop) and stage.times is not None:
            causes[DESCENDING] = BoundsError
    if suspects or not causes:
        where = " or ".join(suspects) or "a read"
        causes[f"an index is out of range in {where}{index}"] = BoundsError
    kinds = set(causes.values())
    kind = kinds.pop() if len(kinds) == 1 else _BoundsOrRangeError
    return kind(f"{name}: {', or '.join(causes)}")


def _bad_value(stage: Stage, read: Scalar, values: Values, run: Any) -> str:
    """Describe the first index or checked integer for which `read` fails in a map, or return ""."""
    if not isinstance(stage, Map) or sizes.evaluate(stage.output().size, values) > _MAX_SEARCHED:
        return ""
    taken = {read: scalar.TRUE}  # For each node, the condition under which it needs `read`.
    for x in scalar.walk([stage.body]):
        args = [taken[arg] for arg in x.args]
        args[1:] = [scalar.make("where", x.args[0], *args[1:])] if x.op == "where" else args[1:]
        taken.setdefault(x, scalar.any_of(args))
    wanted = [Map.of(stage.shape, x).output() for x in (taken[stage.body], *read.args)]
    if isinstance(read.tensor.stage, Failure):
        # `provided` subtracts its read from a value, which is shown if the condition tests it.
        for value in (x.args[0] for x in taken if x.op == "subtract" and x.args[1] is read):
            if value.op == "read" and value.tensor.stage in graphs.walk(wanted[1:]):
                mask, failed, found = run([*wanted, Map.of(stage.shape, value).output()])
                return "".join(f", got {k}" for k in found[mask & (failed != 0)][:1])
        return ""
    mask, *positions = run(wanted)
    for axis, (at, n) in enumerate(zip(positions, concrete(read.tensor.type, values).shape)):
        for k in at[mask & ((at < 0) | (at >= n))][:1]:
            return f": the index is {k} on axis {axis}, of length {n}"
    return ""


def _unproved_reads(
    stage: Stage, arguments: dict[Tensor, Tensor]
) -> Iterator[tuple[Stage, Scalar, Tensor]]:
    """Yield (reader, read, tensor) for each read in `stage` or its loop body that can fail.

    `arguments` maps the parameters of the loop body around `stage` to the tensors passed in.
    """
    extents = ranges.extents_of(stage.shape if isinstance(stage, Map) else ())
    for read in stage.reads:
        pairs = zip(map(scalar.as_size, read.args), read.tensor.shape)
        inside = all(i is not None and ranges.in_range(i, n, extents) for i, n in pairs)
        if read.mode == "checked" and not inside:
            yield stage, read, arguments.get(read.tensor, read.tensor)
    if isinstance(stage, Loop) and not stage.on_scalars:
        inner = {p: arguments.get(x, x) for p, x in zip(stage.parameters, stage.sources)}
        for part in graphs.walk([*stage.update, *stage.emit]):
            yield from _unproved_reads(part, inner)


def _described(
    name: str, specialization: Specialization, stage: Stage, tensor: Tensor, values: Values
) -> str:
    """Describe `stage`'s read of `tensor` for an error. An input is called by its name."""
    owner, operator = specialization.record.owners.get(stage), ""
    names: list[tuple[str, Any]] = []
    for call in specialization.record.calls:
        if call.chosen.name == owner:
            operator = call.op.name
            names += trees.named_leaves(call.inputs, call.op.input_names)
    names += zip((slot.name for slot in specialization.signature.slots), specialization.inputs)
    called = next((f"`{label}`" for label, x in names if x is tensor), "an intermediate")
    reader = f"{operator}'s" if operator not in ("", name) else "its"
    lines = " or ".join(filter(None, specialization.record.indexed.get(tensor, ())))
    return f"{reader} read of {called}, a {concrete(tensor.type, values)}{lines and f' ({lines})'}"
