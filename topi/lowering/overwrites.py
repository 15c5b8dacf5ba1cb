"""Results that take over the memory of a tensor which nothing reads afterwards.

An update of a few elements is lowered as a copy, and then a kernel that changes the copy. Fusion
puts every other read of the original first, and the copy is dropped if the original is then dead.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar, cast

from topi.ir import Concat, Loop, Map, Scalar, Stage, Tensor, ranges, scalar, sizes
from topi.lowering.reuse import long_axes
from topi.lowering.steps import KernelStep, Step
from topi.util.interning import postorder

S = TypeVar("S", bound=Step)


def is_flat(read: Scalar, shape: sizes.Shape) -> bool:
    """Whether `read`, in a map of `shape`, takes each element at that element's flat position."""
    tensor, at, own = read.tensor, scalar.positions(read), ranges.indices(shape)
    if at is None:
        return False
    if sizes.same_shape(tensor.shape, shape) and sizes.same_shape(at, own):
        return True
    fits = read.mode == "unchecked" and sizes.same(tensor.size, sizes.product(shape))
    return fits and sizes.same(ranges.ravel(at, tensor.shape), ranges.ravel(own, shape))


def unshaped(x: Tensor) -> Tensor:
    """The tensor of which `x` is only a reshape or a copy, or else `x`."""
    while isinstance(x.stage, Map) and x.stage.body.op == "read" and is_flat(x.stage.body, x.shape):
        x = x.stage.body.tensor
    return x


def overwritten(stage: Stage) -> dict[Tensor, Tensor]:
    """Map each output of `stage` that begins as a copy of a tensor to that tensor.

    They are those of an update, the tensor states of keys, the tensors that a branch of `cond` may
    change, and the states that the step of a single series only updates.
    """
    if not isinstance(stage, Loop):
        return {}
    pairs = list(zip(stage.outputs[stage.num_running :], stage.start))
    if stage.is_update or (stage.positional and not stage.on_scalars):
        return dict(pairs)
    if stage.on_scalars or not sizes.same(sizes.product(stage.final_shape), 1):
        return {}
    states = zip(pairs, stage.update, stage.parameters)
    branch = stage.skips is not None and sizes.same(stage.shape[stage.axis], 1)
    return dict(x for x, new, old in states if old.ndim and (branch or _original(new) is old))


def _original(x: Tensor) -> Tensor:
    """The tensor of which `x` is a copy with some updates, or else `x`."""
    x = unshaped(x)
    while x in (sources := overwritten(x.stage)):
        x = unshaped(sources[x])
    return x


def earlier_readers(stages: Sequence[Stage]) -> dict[Stage, list[Stage]]:
    """For each of `stages` that overwrites a tensor, list the other readers that can run first."""
    writers = [(stage, unshaped(x)) for stage in stages for x in overwritten(stage).values()]
    readers, found = defaultdict[Tensor, dict[Stage, None]](dict), dict[Stage, list[Stage]]()
    for stage in stages if writers else ():
        for x in stage.inputs if unshaped(stage.output()).stage is stage else ():
            readers[unshaped(x)][stage] = None

    def follows(reader: Stage, writer: Stage, old: Tensor) -> bool:
        def before(stage: Stage) -> list[Stage]:
            return [*(x.stage for x in stage.inputs if x is not old), *found.get(stage, ())]

        return writer in postorder([reader], before)

    for writer, old in writers:
        free = [reader for reader in readers[old] if not follows(reader, writer, old)]
        found.setdefault(writer, []).extend(free)
    return found


def picked(readers: Mapping[Stage, Sequence[Stage]]) -> set[Tensor]:
    """The parts that `readers` take of a tensor. Inlined, they would be read after the update."""
    maps = (x for some in readers.values() for x in some if isinstance(x, Map))
    views = (x for x in maps if x.body.op == "read" or not x.shape)
    return {x.output() for x in views if len(x.body.free) >= len(long_axes(x.output()))}


def without_copies(
    steps: Sequence[S], kept: Collection[Tensor], private: Collection[Tensor] = ()
) -> list[S]:
    """Let the kernels that compute a tensor write it to where its last use would copy it.

    That step then copies a tensor onto itself. Tensors that are `kept` or `private` stay where
    they are, and nothing moves into a `private` one.
    """
    last_use = {x: step for step in steps for x in step.operands}
    first_write = {x: step for step in reversed(steps) for x in step.written}
    movable = set(first_write).difference(kept, private)
    movable -= {x for step in steps if not isinstance(step, KernelStep) for x in step.operands}
    names: dict[Tensor, Tensor] = {}
    for step in reversed(steps):
        if isinstance(step, KernelStep) and step.copied:
            source, result = step.copied
            # A longer result may have a size that is read from data only after those kernels.
            sized = all(x.op != "data" for x in sizes.leaves(result.size - source.size))
            # The pieces of a concatenation lie apart. Any other first writer would spoil `source`.
            alone = first_write[result] is step or isinstance(result.stage, Concat)
            fits = sized and alone and result not in private
            if source in movable and last_use[source] is step and fits:
                names[source] = names.get(result, result)
    return [cast(S, x.renamed(names)) if names and isinstance(x, KernelStep) else x for x in steps]
