"""Walking and rewriting whole graphs of stages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from topi.ir import scalar, trace
from topi.ir.scalar import Scalar
from topi.ir.tensor import Stage, Tensor
from topi.util import trees
from topi.util.interning import postorder


def references(stage: Stage) -> list[Tensor | Stage]:
    """The tensors and stages that the fields of `stage` name, outside any step of its own."""
    parts = trees.leaves([x for name, x in stage.fields.items() if name not in stage.closed])
    formulas = scalar.walk(x for x in parts if isinstance(x, Scalar))
    reads = [x.tensor for x in formulas if x.op == "read"]
    return [*(x for x in parts if isinstance(x, Tensor | Stage)), *reads]


def stage_of(x: Tensor | Stage) -> Stage:
    return x.stage if isinstance(x, Tensor) else x


def walk(
    results: Iterable[Tensor], is_leaf: Callable[[Stage], bool] = lambda _: False
) -> Iterator[Stage]:
    """Each stage behind `results` once, after its `references`. Those of a leaf are left out."""
    return postorder(
        (x.stage for x in results), lambda s: () if is_leaf(s) else map(stage_of, references(s))
    )


def substitute(
    results: Iterable[Tensor],
    values: Mapping[Tensor, Tensor],
    is_leaf: Callable[[Stage], bool] = lambda _: False,
) -> tuple[Tensor, ...]:
    """`results` with some tensors replaced, all at once, by others of the same type.

    Nothing behind a leaf is looked at.
    """
    ends = {x.stage for x in values if x.stage.num_outputs == 1}
    return _rebuilt(results, dict(values.items()), {}, lambda s: s in ends or is_leaf(s))


def superseded(
    results: Iterable[Tensor],
    outputs: Mapping[Stage, Sequence[Tensor]],
    is_leaf: Callable[[Stage], bool] = lambda _: False,
) -> tuple[Tensor, ...]:
    """`results` with equal `outputs` in place of those of some stages, also behind the new ones."""
    return _rebuilt(results, {}, outputs, is_leaf)


def _rebuilt(
    results: Iterable[Tensor],
    done: dict[Tensor | Stage, Any],
    outputs: Mapping[Stage, Sequence[Tensor]],
    is_leaf: Callable[[Stage], bool],
) -> tuple[Tensor, ...]:
    results, owners = tuple(results), trace.current().owners

    def behind(stage: Stage) -> Iterable[Stage]:
        return () if is_leaf(stage) else map(stage_of, outputs.get(stage) or references(stage))

    def read(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.op == "read":
            new = done.get(x.tensor, x.tensor).read(args, x.mode)
        else:
            new = scalar.rebuild(x, args)
        return scalar.with_weak(new, x.weak and x is getattr(stage, "body", None))

    def visit(part: Any) -> Any:
        if isinstance(part, tuple):
            formulas = part and isinstance(part[0], Scalar)
            return scalar.rewrite(part, read) if formulas else tuple(map(visit, part))
        if isinstance(part, Scalar):
            return visit((part,))[0]
        return done.get(part, part) if isinstance(part, Tensor | Stage) else part

    for stage in postorder((x.stage for x in results), behind):
        if stage in outputs:
            done.update((old, done.get(x, x)) for old, x in zip(stage.outputs, outputs[stage]))
        elif not is_leaf(stage) and not done.keys().isdisjoint(references(stage)):
            fields = (pair for pair in stage.fields.items() if pair[0] not in stage.closed)
            done[stage] = new = stage.replace(**{name: visit(x) for name, x in fields})
            owners[new] = owners.get(stage) or owners.get(new, "")
            if type(stage).output is Stage.output:  # Other outputs have stages of their own.
                for old, fresh in zip(stage.outputs, new.outputs):
                    done.setdefault(old, fresh)
    return tuple(done.get(x, x) for x in results)
