"""The gradient of a loop whose series share a large tensor, in memory proportional to the data.

A series is one of the loop's independent sequences. They are dealt to a few parallel workers, or
teams. In each turn a team works out the whole backward pass of one series in scratch memory, and
adds to its gradient of the shared tensors.
"""

from collections.abc import Sequence
from functools import partial

from topi.autodiff.checkpoints import CHUNK
from topi.autodiff.marks import variable
from topi.autodiff.reads import summed_to
from topi.autodiff.steps import BackwardStep, parts, pulled, total_size
from topi.autodiff.sweep import Sweep, Terms
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import mapped, zeros
from topi.computes.loops import reduction
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes.views import expand_dims, moveaxis, without
from topi.ir import Shape, Tensor, Tensors, ranges, scalar, sizes, trace
from topi.ir.assumptions import at_most
from topi.ir.dtypes import carry_dtype

_CPU_TEAMS, _GPU_TEAMS = 16, 512  # How many series still run side by side.
_LARGE = 1 << 10  # Elements of a shared block whose products a turn had better store.
_NEGLIGIBLE = 1 << 20  # Elements of memory.


def axes_for(step: BackwardStep) -> list[int]:
    """Return the axes along which series share tensors, or [] if turns would not save memory."""
    stage, shared = step.stage, [step.among_series(x) for x in (step.varying, step.steady)]
    axes = [k for k, n in enumerate(stage.shape) if k != stage.axis and not sizes.same(n, 1)]
    axes = [a for a in axes if all(a in step.shared_axes(k) for some in shared for k in some)]
    if not (axes and any(shared)):
        return []
    blocks, totals = (total_size([*map(step.core, some)]) for some in shared)
    per_step = sizes.product(stage.shape) * (blocks + total_size(stage.update)) if shared[0] else 0
    memory = per_step // CHUNK + sizes.product(stage.final_shape) * totals
    wasteful = at_most(_LARGE, blocks) or at_most(8 * step.data_size + _NEGLIGIBLE, memory)
    return axes if wasteful else []


class _Teams:
    """Deals the `series` on the axes `shared` to teams. `shape` is (*other axes, teams, turns)."""

    def __init__(self, series: Shape, shared: Sequence[int]) -> None:
        self.series, self.shared, others = series, shared, without(series, shared)
        self.lengths = tuple(series[k] for k in shared)
        self.count = sizes.product(self.lengths)
        most = _GPU_TEAMS if trace.current().on_gpu else _CPU_TEAMS
        wanted = sizes.floordiv(most, sizes.product(others))
        self.teams = ranges.maximum(ranges.minimum(self.count, wanted), 1)
        self.shape = (*others, self.teams, sizes.floordiv(self.count + self.teams - 1, self.teams))

    def pools(self, x: Tensor) -> bool:
        """Whether `x`, whose first axes are those of the series, is the same in every turn."""
        return all(sizes.same(x.shape[k], 1) for k in self.shared)

    def dealt(self, x: Tensor) -> Tensor:
        """Replace the `shared` axes of `x` by (team, turn). Spare turns repeat the last series."""
        ndim, own = len(self.series), len(self.shape) - 2

        def element(at: Shape) -> scalar.Scalar:
            number = ranges.minimum(at[own + 1] * self.teams + at[own], self.count - 1)
            dealt, kept = iter(ranges.unravel(number, self.lengths, {})), iter(at)
            place = [next(dealt if k in self.shared else kept) for k in range(ndim)]
            place = [0 if sizes.same(n, 1) else i for i, n in zip(place, x.shape)]
            return x.at((*place, *at[own + 2 :]))

        dealing = (1, 1) if self.pools(x) else self.shape[own:]
        return mapped((*without(x.shape[:ndim], self.shared), *dealing, *x.shape[ndim:]), element)

    def collected(self, x: Tensor) -> Tensor:
        """Undo `dealt`: replace the team and turn axes of `x` by the original `shared` axes."""
        ndim = len(self.series)

        def element(at: Shape) -> scalar.Scalar:
            number = ranges.ravel([at[k] for k in self.shared], self.lengths)
            place = number % self.teams, number // self.teams
            return x.at((*without(at[:ndim], self.shared), *place, *at[ndim:]))

        return mapped((*self.series, *x.shape[len(self.shape) :]), element)

    def real(self) -> Tensor:
        """Return a mask over (team, turn) that is false for the spare turns, which are padding."""
        return mapped(
            (*[1] * (len(self.shape) - 2), *self.shape[-2:]),
            lambda at: scalar.at_least_zero(self.count - 1 - at[-1] * self.teams - at[-2]),
        )


def gradient(step: BackwardStep, axes: Sequence[int], sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for the loop of `step`, whose series on `axes` take turns."""
    stage, count, ndim = step.stage, len(step.stage.start), len(step.stage.final_shape)
    teams = _Teams(stage.final_shape, [k - (k > stage.axis) for k in axes])
    # The loop's own axis becomes the first core axis.
    data = [moveaxis(sweep.value(x), stage.axis, ndim) for x in stage.elements]
    operands = [*map(sweep.value, stage.start), *data]
    given = [*(moveaxis(g, stage.axis, ndim) for g in step.emitted.values()), *step.finals.values()]
    slots = [*step.emitted, *(len(stage.emit) + k for k in step.finals)]
    captured, sources = [*map(sweep.value, stage.captured)], stage.sources
    wanted = [k for k in step.carried if sources[k] in sweep.active]
    wanted += [count + k for k in (*step.varying, *step.steady, *step.deferred)]
    pooled = [k for k in wanted if k >= len(operands) or teams.pools(operands[k])]
    own = [k for k in wanted if k not in pooled]

    def turn(totals: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        inputs, gs, (real,) = parts(x, len(operands), len(given))
        inputs = list(map(variable, [*inputs, *captured]))
        start, elements, rest = parts(inputs, count, len(stage.elements))
        body, length = partial(stage.step, captured=rest), stage.shape[stage.axis]
        series = make_loop(
            body, start, elements, (length,), 0, reverse=stage.reverse, skips=stage.skips
        )
        by = [inputs[k] for k in (*pooled, *own)]
        found = pulled(sweep, [series.output(k) for k in slots], gs, by)
        return [a + maths.where(real, g, 0) for a, g in zip(totals, found)], found[len(pooled) :]

    cores = [*(x.shape[ndim:] for x in operands), *(x.shape for x in captured)]
    start = [zeros((*teams.shape[:-1], *cores[k]), carry_dtype(sources[k].dtype)) for k in pooled]
    elements = [*map(teams.dealt, [*operands, *given]), teams.real()]
    loop = make_loop(turn, start, elements, teams.shape, len(teams.shape) - 1)
    each, totals = parts(loop.outputs, len(own))
    totals = [expand_dims(reduction.sum(g, len(teams.shape) - 2), teams.shared) for g in totals]
    for k, g in (*zip(own, map(teams.collected, each)), *zip(pooled, totals)):
        term = moveaxis(g, ndim, stage.axis) if count <= k < len(operands) else g
        yield sources[k], summed_to(term, sources[k])
