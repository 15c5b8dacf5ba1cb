"""Gives a call its registered gradient, or the gradient of its operator's own compute."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from opdef.definition.declaration import Declaration
from opdef.definition.schema import value_key
from topi.autodiff import guards, marks
from topi.computes.elementwise.maps import as_tensor
from topi.computes.shapes.assembly import zeros_like
from topi.errors import GradientError
from topi.ir import Constant, Map, Stage, Tensor, is_float, scalar, trace
from topi.ir.loops import Loop, Placeholder
from topi.ir.stages import Concat, MatMul, Override, Tensors, handed_on
from topi.util import trees

_JUMPS = {"floor", "ceil", "trunc", "rint", "floor_divide", "copysign", "bitcast"}
_TRANSPARENT = Map | Loop | Concat | Constant | MatMul | Override | Placeholder


def registered(op: Declaration, options: Any, inputs: Sequence[Any], result: Any) -> Any:
    """Wrap a call's `result` so that autodiff uses the gradient that was registered for `op`."""
    assert op.gradient is not None
    form = trees.structure(tuple(inputs), arguments=True)
    rule = _Registered(op.name, op.gradient, options, form, op.keywords[: len(inputs) - op._arity])
    return _overridden(rule, tuple(trees.present(inputs)), result)


def stands_for(result: Any, own: Any, inputs: Sequence[Any]) -> bool:
    """Whether an implementation's `result` surely has the same gradient as the compute's, `own`.

    Equal values have equal derivatives unless one side computes them in jumps, as a table or a
    bisection does, or the operator's author has set a gradient other than the true one.
    """
    given = {marks.producer(x) for x in trees.present(inputs)}

    def stages(value: Any) -> list[Stage]:
        inner = marks.producers(trees.leaves(value), lambda x: marks.producer(x) not in given)
        return [*inner, *(x for s in inner if isinstance(s, Loop) for x in s.body)]

    def jumps(stage: Stage) -> bool:
        nodes = (x for x in scalar.walk(stage.formulas) if x.args and is_float(x.args[0].dtype))
        opaque = not isinstance(stage, _TRANSPARENT)
        return opaque or any(x.op in _JUMPS or not is_float(x.dtype) for x in nodes)

    def is_set(stage: Stage) -> bool:
        if not (isinstance(stage, Override) and isinstance(stage.rule, _Registered)):
            return False
        # The gradients that opdef itself registers are tested against finite differences.
        return not str(getattr(stage.rule.gradient, "__module__", "")).startswith("opdef.")

    def stops(stage: Stage) -> bool:
        return any(x.op == "stop_gradient" for x in scalar.walk(stage.formulas))

    fits = not any(jumps(x) or is_set(x) for x in stages(result))
    return fits and not any(stops(x) or is_set(x) for x in stages(own))


def borrowed(own: Any, result: Any) -> Any:
    """Return the values of `result`, with the gradient of `own`, which the compute gave."""
    operands = tuple(trees.leaves(own))
    if all(a is b for a, b in zip(operands, trees.leaves(result))):
        return result
    return _overridden(handed_on, operands, result)


def _overridden(rule: Any, operands: Tensors, result: Any) -> Any:
    stage = Override.of(rule, operands, tuple(trees.leaves(result)))
    return trees.refilled(result, stage.outputs)


@attrs.frozen
class _Registered:
    """A gradient rule that calls a user's `gradient` function and checks the shapes it returns."""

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
        given = (zeros_like(x) if g is None else g for x, g in zip(results, cotangents))
        filled = tuple(map(marks.variable, given))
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
            inputs = inputs[:count]  # Autodiff raises later if it needs an omitted gradient.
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
            pairs = enumerate(zip(answer, like))
            return [term for k, pair in pairs for term in self._checked(*pair, f"{what}[{k}]")]
        return [shaped_like(as_tensor(answer), like, f"{self.name}: {what}")]


def shaped_like(x: Tensor, like: Tensor, what: str) -> Tensor:
    """Return `x`, and require it to have the shape of `like` when the call runs."""
    if x.ndim != like.ndim:
        raise GradientError(f"{what}: expected rank {like.ndim}, got {x.ndim}")
    text = what.replace("{", "{{").replace("}", "}}")
    for axis, (expected, came) in enumerate(zip(like.shape, x.shape)):
        message = f"{text}: expected size {{}} on axis {axis}, got {{}}"
        trace.require(expected, "==", came, message, GradientError)
    return x
