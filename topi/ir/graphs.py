"""Walking and rewriting whole graphs of stages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from topi.ir import ranges, scalar, trace
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim, Size, data_size
from topi.ir.stages import Compact, Measure
from topi.ir.tensor import Stage, Tensor
from topi.ir.types import TensorType
from topi.util import trees
from topi.util.interning import postorder


def references(stage: Stage) -> list[Tensor | Stage]:
    """List the tensors and stages that the fields of `stage` refer to, except in a loop's graph."""
    parts = trees.leaves([x for name, x in stage.fields.items() if name not in stage.closed])
    formulas = scalar.walk(x for x in parts if isinstance(x, Scalar))
    reads = [x.tensor for x in formulas if x.op == "read"]
    return [*(x for x in parts if isinstance(x, Tensor | Stage)), *reads]


def stage_of(x: Tensor | Stage) -> Stage:
    return x.stage if isinstance(x, Tensor) else x


def walk(
    results: Iterable[Tensor], is_leaf: Callable[[Stage], bool] = lambda _: False
) -> Iterator[Stage]:
    """Yield each stage that `results` need, after its `references`. The walk stops at a leaf."""
    return postorder(
        (x.stage for x in results), lambda s: () if is_leaf(s) else map(stage_of, references(s))
    )


def substitute(
    results: Iterable[Tensor],
    values: Mapping[Tensor, Tensor],
    is_leaf: Callable[[Stage], bool] = lambda _: False,
) -> tuple[Tensor, ...]:
    """Rebuild `results` with each key of `values` replaced by its value, a tensor of equal type.

    All are replaced at once. The inputs of a stage for which `is_leaf` is true are not visited.
    """
    ends = {x.stage for x in values if x.stage.num_outputs == 1}
    return Rewriter(dict(values.items()), is_leaf=lambda s: s in ends or is_leaf(s))(results)


@attrs.define
class Rewriter:
    """Rebuilds the stages behind some results, with other tensors, stages or sizes in them.

    Args:
        done: What stands for each tensor or stage. It gains all that is rebuilt.
        outputs: Equal tensors for the outputs of some stages. What is behind them is rebuilt too.
        sizes: What stands for some sizes. If it is given, it gains each size that depends on the
            data of a rebuilt stage.
        is_leaf: Nothing behind such a stage is looked at.
    """

    done: dict[Any, Any] = attrs.Factory(dict)
    outputs: Mapping[Stage, Sequence[Tensor]] = attrs.Factory(dict)
    sizes: dict[Atom, Dim] | None = None
    is_leaf: Callable[[Stage], bool] = lambda _: False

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
        counts = () if self.sizes is None else stage.counts
        return map(stage_of, [*(self.outputs.get(stage) or references(stage)), *counts])

    def _changes(self, stage: Stage) -> bool:
        resized = self.sizes and not self.sizes.keys().isdisjoint(stage.size_names)
        return bool(resized) or not self.done.keys().isdisjoint(references(stage))

    def _rebuild(self, stage: Stage) -> None:
        fields = {k: self.part(x, stage) for k, x in stage.fields.items() if k not in stage.closed}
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

    def part(self, part: Any, stage: Stage | None = None) -> Any:
        """Rewrite one field of `stage`, putting in the replacements of `done` and `sizes`."""

        def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            if x.op == "read":
                new = self.done.get(x.tensor, x.tensor).read(args, x.mode)
            elif x.op == "size":
                new = scalar.of_size(self.part(x.dim))
            else:
                new = scalar.rebuild(x, args)
            return scalar.with_weak(new, x.weak and x is getattr(stage, "body", None))

        match part:
            case (Scalar(), *_):
                return scalar.rewrite(part, rule)
            case tuple():
                return tuple(self.part(x, stage) for x in part)
            case Scalar():
                return scalar.rewrite([part], rule)[0]
            case Size() if self.sizes:
                return ranges.substitute(part, self.sizes)
            case TensorType() if self.sizes:
                return attrs.evolve(part, shape=self.part(part.shape))
        return self.done.get(part, part) if isinstance(part, Tensor | Stage) else part
