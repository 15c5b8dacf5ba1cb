"""Walking and rewriting whole graphs of stages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from topi.ir import ranges, scalar, trace
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim, Size, data_size
from topi.ir.stages import Compact, Measure
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import postorder

Test = Callable[[Stage], bool]


def stage_of(x: Tensor | Stage) -> Stage:
    return x.stage if isinstance(x, Tensor) else x


def walk(results: Iterable[Tensor], is_leaf: Test = lambda _: False) -> Iterator[Stage]:
    """Yield each stage that `results` need, after its `references`. The walk stops at a leaf."""
    ends = (x.stage for x in results)
    return postorder(ends, lambda s: () if is_leaf(s) else map(stage_of, s.references))


def through_maps(tensors: Iterable[Tensor], depth: int) -> set[Tensor]:
    """Return `tensors`, and the tensors that they read through at most `depth` maps."""
    found = level = set(tensors)
    for _ in range(depth):
        level = {y for x in level if isinstance(x.stage, Map) for y in x.stage.inputs} - found
        found = found | level
    return found


def substitute(
    results: Iterable[Tensor], values: Mapping[Tensor, Tensor], is_leaf: Test = lambda _: False
) -> tuple[Tensor, ...]:
    """Rebuild `results` with each key of `values` replaced by its value, a tensor of equal type.

    All are replaced at once. The inputs of a stage for which `is_leaf` is true are not visited.
    No size may depend on a replaced tensor. A `Rewriter` with `sizes` renames such sizes.
    """
    ends = {x.stage for x in values if x.stage.num_outputs == 1}
    return Rewriter(dict(values.items()), is_leaf=lambda s: s in ends or is_leaf(s))(results)


@attrs.define
class Rewriter:
    """Rebuilds the stages behind some results, with other tensors, stages or sizes in them.

    Args:
        done: Maps tensors and stages to their replacements. Each one that is rebuilt is added.
        outputs: Maps stages to tensors that equal their outputs. Those tensors are rewritten too.
        sizes: Maps sizes to their replacements. If it is given, each size that depends on the data
            of a rebuilt stage is added.
        is_leaf: Tells the stages that stay as they are, and whose inputs are not visited.
        rule: Is asked for the `outputs` of each stage that is visited. None keeps the stage.
    """

    done: dict[Any, Any] = attrs.Factory(dict)
    outputs: dict[Any, Sequence[Tensor]] = attrs.Factory(dict)
    sizes: dict[Atom, Dim] | None = None
    is_leaf: Test = lambda _: False
    rule: Callable[[Stage], Sequence[Tensor] | None] | None = None

    def __call__(self, results: Iterable[Tensor]) -> tuple[Tensor, ...]:
        results, done = tuple(results), self.done
        for stage in postorder((x.stage for x in results), self._behind):
            if stage in self.outputs:
                done.update(zip(stage.outputs, (done.get(x, x) for x in self.outputs[stage])))
            elif not self.is_leaf(stage) and self._changes(stage):
                self._rebuild(stage)
        return tuple(done.get(x, x) for x in results)

    def _behind(self, stage: Stage) -> Iterable[Stage]:
        if self.is_leaf(stage):
            return ()
        if self.rule:
            with trace.current().deriving(stage):
                if (outputs := self.rule(stage)) is not None:
                    self.outputs[stage] = outputs
        counts = () if self.sizes is None else stage.counts
        return map(stage_of, [*(self.outputs.get(stage) or stage.references), *counts])

    def _changes(self, stage: Stage) -> bool:
        resized = self.sizes and not self.sizes.keys().isdisjoint(stage.size_names)
        return bool(resized) or not self.done.keys().isdisjoint(stage.references)

    def _rebuild(self, stage: Stage) -> None:
        fields = {k: self.part(x) for k, x in stage.fields.items() if k not in stage.closed}
        if self.sizes and stage.closed:
            within = Rewriter(sizes=dict(self.sizes))
            fields |= {name: within(getattr(stage, name)) for name in stage.closed}
        self.done[stage] = new = stage.replace(**fields)
        owners = trace.current().owners
        owners[new] = owners.get(stage) or owners.get(new, "")
        if type(stage).output is Stage.output:  # Other outputs have stages of their own.
            for old, fresh in zip(stage.outputs, new.outputs):
                self.done.setdefault(old, fresh)
        if self.sizes is not None and isinstance(stage, Compact | Measure):
            (atom,) = data_size(stage.output()).leaves
            self.sizes[atom] = data_size(new.output())

    def part(self, part: Any) -> Any:
        """Rewrite one field of a stage, putting in the replacements of `done` and `sizes`."""

        def read(x: Scalar, at: tuple[Scalar, ...]) -> Scalar:
            return scalar.with_weak(self.done.get(x.tensor, x.tensor).read(at, x.mode), False)

        match part:
            case (Scalar(), *_):
                return scalar.substituted(part, self.sizes or {}, read=read)
            case tuple():
                return tuple(map(self.part, part))
            case Scalar():
                return scalar.with_weak(self.part((part,))[0], part.weak)
            case Size() if self.sizes:
                return ranges.substitute(part, self.sizes)
            case TensorType() if self.sizes:
                return attrs.evolve(part, shape=self.part(part.shape))
        return self.done.get(part, part) if isinstance(part, Tensor | Stage) else part
