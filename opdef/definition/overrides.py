"""Calls whose gradient is not that of the stages that run: it is registered, or borrowed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdef.definition.declaration import Declaration
from opdef.definition.schema import value_key
from topi.autodiff import guards
from topi.autodiff.marks import variable
from topi.computes.elementwise.maps import as_tensor
from topi.computes.shapes.filling import zeros_like
from topi.errors import GradientError
from topi.ir import trace
from topi.ir.overrides import Override, Tensors, handed_on
from topi.ir.tensor import Tensor
from topi.util import trees


def registered(op: Declaration, options: Any, inputs: Sequence[Any], result: Any) -> Any:
    """`result`, with the gradient that was registered for `op`."""
    assert op.gradient is not None
    form = trees.structure(tuple(inputs), arguments=True)
    rule = _Registered(op.name, op.gradient, options, form, op.keywords[: len(inputs) - op._arity])
    return _overridden(rule, tuple(trees.present(inputs)), result)


def borrowed(own: Any, result: Any) -> Any:
    """An implementation's `result`, with the gradient of the operator's `own` result."""
    operands = tuple(trees.leaves(own))
    if all(a is b for a, b in zip(operands, trees.leaves(result))):
        return result
    return _overridden(handed_on, operands, result)


def _overridden(rule: Any, operands: Tensors, result: Any) -> Any:
    stage = Override.of(rule, operands, tuple(trees.leaves(result)))
    return trees.unflatten(trees.structure(result), stage.outputs)


@attrs.frozen
class _Registered:
    """A user's `fn(attrs, inputs, outputs, cotangents)` as a rule, with its answer checked."""

    name: str
    gradient: Callable[..., Any] = attrs.field(eq=id)
    options: Any = attrs.field(eq=value_key)
    structure: trees.Structure
    keywords: tuple[str, ...]  # The names of the last inputs.

    def __call__(
        self, operands: Tensors, results: Tensors, cotangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        inputs = trees.unflatten(self.structure, operands)
        # As variables, constant cotangents are not folded into the products that need a guard.
        filled = tuple(
            variable(zeros_like(x) if g is None else g) for x, g in zip(results, cotangents)
        )
        count = len(inputs) - len(self.keywords)
        named = {name: x for name, x in zip(self.keywords, inputs[count:]) if x is not None}
        arguments = self.options, inputs[:count], results, filled
        try:
            inspect.signature(self.gradient).bind(*arguments, **named)
        except TypeError as error:
            parameters = ", ".join(["attrs", "inputs", "outputs", "cotangents", *named])
            raise GradientError(
                f"{self.name}: its registered gradient cannot take this call ({error}); "
                f"give it the parameters ({parameters})"
            ) from None
        with trace.current().labelled(f"{self.name}.gradient"):
            answer = self.gradient(*arguments, **named)
        if count == 1 and not isinstance(answer, tuple | list):
            answer = (answer,)
        if isinstance(answer, tuple | list) and len(answer) == count:
            inputs = inputs[:count]  # The sweep raises if it needs a term that is left out.
        terms = self._checked(answer, inputs, "its gradient")
        guarded = iter(guards.downstream([x for x in terms if x is not None], filled))
        return [None if x is None else next(guarded) for x in terms]

    def _checked(self, answer: Any, like: Any, what: str) -> list[Tensor | None]:
        if answer is None or like is None:
            return [None for _ in trees.present(like)]
        several = isinstance(like, tuple)
        if several != isinstance(answer, tuple | list) or (several and len(answer) != len(like)):
            expected, came = (trees.describe(trees.structure(x)) for x in (like, answer))
            raise GradientError(f"{self.name}: {what}: expected {expected}, got {came}")
        if several:
            parts = (
                self._checked(*pair, f"{what}[{k}]") for k, pair in enumerate(zip(answer, like))
            )
            return [term for part in parts for term in part]
        return [shaped_like(as_tensor(answer), like, f"{self.name}: {what}")]


def shaped_like(x: Tensor, like: Tensor, what: str) -> Tensor:
    """`x`, which must turn out to have the shape of `like`."""
    if x.ndim != like.ndim:
        raise GradientError(f"{what}: expected rank {like.ndim}, got {x.ndim}")
    text = what.replace("{", "{{").replace("}", "}}")
    for axis, (expected, came) in enumerate(zip(like.shape, x.shape)):
        message = f"{text}: expected size {{}} on axis {axis}, got {{}}"
        trace.require(expected, "==", came, message, GradientError)
    return x
