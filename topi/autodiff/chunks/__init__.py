"""Loops with more parallelism: in chunks of steps, blocks of `columns`, or stretches of `folds`.

For chunks, `moves` recognises the step, `algebra` has the products of one chunk, `scales` keeps
those in range, and `rewrite` makes a loop of them. This module chooses when to use each form.
"""

from topi.autodiff.checkpoints import Chunks
from topi.autodiff.chunks.columns import in_blocks
from topi.autodiff.chunks.folds import in_stretches
from topi.autodiff.chunks.hoisting import hoisted
from topi.autodiff.chunks.moves import Moves, is_zero
from topi.autodiff.chunks.packed import Packed
from topi.autodiff.chunks.rewrite import in_chunks, split
from topi.autodiff.marks import variable
from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.errors import DispatchError
from topi.ir import Loop, Stage, Tensor, Tensors, at_most, sizes, trace
from topi.lowering.abilities import for_step
from topi.lowering.schedule import BaseSchedule, Inapplicable, schedule_asked

_SHORTEST = 32  # The fewest steps, rows and columns for which chunks pay.
_GAVE_WAY = "a value is NaN or too large for chunks, sequences are short, or CUDA captures a graph"


def rearranged(stage: Stage) -> Tensors | None:
    """Compute the outputs of `stage` as its schedule asks, or with more parallelism. Else None."""
    assert isinstance(stage, Loop)
    asked, record = schedule_asked(stage), trace.current()
    forced = asked.options.get("algorithm") == "chunked"
    if stage.is_regrouped and (not forced or _resets(stage, stage.outputs)):
        return None
    if stage.combine and not record.on_gpu and asked.options.keys() == {"threads"}:
        return in_stretches(stage, forced=False)  # A number of threads must change no bit.
    with record.labelled(str(record.label)):  # The new stages have no schedule.
        if stage.chunked and record.on_gpu:
            loop = stage.step, stage.start, stage.elements, stage.shape, stage.axis
            return hoisted(*loop, reverse=stage.reverse)
        if stage.combine and asked.options in ({}, {"algorithm": "tiled"}):
            return in_stretches(stage, forced=bool(asked.options))
        if not asked.options:
            return in_blocks(stage)
        if not forced or stage.on_scalars or stage.combine:
            return None
        try:
            moves, chunks = _planned(stage, asked, "it runs")
        except Inapplicable as reason:
            if asked.tuned or not record.may_speculate:
                record.note(f"it goes step by step, as {reason}")
                return None
            raise DispatchError(f"{asked} cannot apply: {reason}") from None
        outputs, count = in_chunks(moves, chunks, split(chunks, stage.sources)), len(stage.emit)
        return [*(chunks.joined(y, chunks.axes) for y in outputs[:count]), *outputs[count:]]


def gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms | None:
    """Return (input, cotangent) pairs from the chunked form. None to differentiate step by step."""
    if stage.chunked or sweep.in_step or not any(x.ndim == 2 for x in stage.update):
        return None
    if stage.is_regrouped and _resets(stage, cotangents):
        return None
    emitted = {y: g for y, g in enumerate(cotangents[: len(stage.emit)]) if g is not None}
    asked, record = schedule_asked(stage), trace.current()
    record.end_if_draft()
    with record.labelled(str(record.owners.get(stage, ""))):
        try:
            used = stage.replace(emit=tuple(stage.emit[k] for k in emitted))
            moves, chunks = _planned(used, asked, "its backward pass runs")
        except Inapplicable as reason:
            record.note(f"its backward pass goes step by step, as {reason}")
            return None
        # The gradient is taken by the split elements: that of `split` itself would be a sum by key.
        given = list(map(variable, split(chunks, [*map(sweep.value, stage.sources)])))
        by = {y: x for x, y in zip(stage.sources, given) if x in sweep.active}
        seeds = [*map(chunks.split, emitted.values()), *cotangents[len(stage.emit) :]]
        found = sweep.pullback(in_chunks(moves, chunks, given), seeds, list(by), {})
        terms = [(x, g) for x, g in zip(by.values(), found) if g is not None]
        return iter([(x, _joined(chunks, g, x)) for x, g in terms])


def _resets(stage: Loop, used: Cotangents) -> bool:
    """Whether a loop by key, with these outputs `used`, can reset its state within chunks."""
    from_zero = all(is_zero(x.at((0,) * x.ndim)) for x in stage.start)
    return from_zero and all(y is None for y in used[len(stage.emit) :])


def _joined(chunks: Chunks, g: Tensor, x: Tensor) -> Tensor:
    """Give the cotangent `g` the shape of `x`, if it is that of an element cut into chunks."""
    long = (k for k in chunks.axes if not sizes.same(x.shape[k], 1))
    return g if g.ndim == x.ndim else chunks.joined(g, [*long])


def _planned(stage: Loop, asked: BaseSchedule, doing: str) -> tuple[Moves, Chunks]:
    """Recognise the step of `stage`, and cut its steps into chunks. Or raise `Inapplicable`."""
    algorithm, record = asked.options.get("algorithm"), trace.current()
    matrices = [k for k, x in enumerate(stage.update) if x.ndim > 1]
    if algorithm == "sequential":
        raise Inapplicable("its schedule asks for that")
    if not record.may_speculate:
        raise Inapplicable(_GAVE_WAY)
    if len(matrices) != 1 or (new := stage.update[matrices[0]]).ndim > 2 or new.dtype.kind != "f":
        raise Inapplicable("its state is not one matrix of floats beside vectors and scalars")
    lengths = *new.shape, stage.shape[stage.axis]
    if algorithm != "chunked" and not all(at_most(_SHORTEST, n) for n in lengths):
        raise Inapplicable(f"it has fewer than {_SHORTEST} steps, rows or columns")
    moves = Moves(for_step(stage), matrices[0], reads_late=True)
    moves = moves if moves.linear else Moves(for_step(stage), matrices[0], reads_late=False)
    # A vector of gates, or a loop within the chunk, costs in proportion to the chunk's length.
    light = moves.linear and all(x is None or sizes.same(x.size, 1) for x in moves.gates)
    size = (64 if record.on_gpu else 32) if light else 16
    size = asked.options.get("tile", size) if algorithm == "chunked" else size
    record.note(f"{doing} in chunks of {size} steps")
    record.speculates = True
    return moves, Chunks(stage, None, size) if stage.keys is None else Packed(stage, size)
