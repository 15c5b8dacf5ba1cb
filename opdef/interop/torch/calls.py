"""Routes a call on torch tensors through the op `opdef::run`, for autograd and torch.compile."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from opdef import arrays as users
from opdef.conversions import per_result
from opdef.interop.torch import request
from opdef.interop.torch.outline import is_number, outline
from opdef.interop.torch.run import run, run_into
from opdef.runtime.executable import Executable
from opdef.transforms.derived import derived
from strategies.target import parsed
from topi.errors import ArgumentError, blaming
from topi.util import trees

_warned: set[str] = set()  # The ops of `to_torch` that have said that they widen to float64.
# The objects that compiled graphs name by `id`, as a graph cannot keep them alive itself.
_compiled: dict[int, Any] = {}


def call(executable: Executable, inputs: Sequence[Any], target: Any, out: Any = None) -> Any:
    """Run a call that did not go through `to_torch`, so that PyTorch's autograd sees it."""
    with blaming(executable.name):
        given = executable.bind(inputs, target)

        def adopted(k: int, x: Any) -> Any:
            if users.is_torch(x) or is_number(x):
                return x
            given.backend.require()
            with given.backend.context(given.values):
                # A copy, since autograd cannot see this array change.
                return users.like(given.values, given.array(k).copy(), None)

        leaves = [adopted(k, x) for k, x in enumerate(given.values)]
    form = given.structure
    if any(map(trees.nests, inputs)) and not executable.declared:  # A request has no records.
        executable, form = derived(executable, _nested, form), ((None,) * len(leaves),)
    name = f"{executable.name}#{id(executable)}"
    request.sources[name] = executable
    with nullcontext() if target is None else parsed(target):
        return apply(name, {}, trees.unflatten(form, leaves), out)


def _nested(fn: Any, form: trees.Structure, leaves: Sequence[Any]) -> Any:
    return fn(*trees.unflatten(form, leaves))


def compiled_call(source: Any, args: tuple[Any, ...], named: dict[str, Any], **place: Any) -> Any:
    """Call `source` in a way that TorchDynamo can trace. `place` holds `out` and `target`."""
    leaves = trees.leaves((args, tuple(named.values()), place["out"]))
    plain = place.get("target") is None and all(isinstance(x, _IN_GRAPHS) for x in leaves)
    if not plain or not any(isinstance(x, torch.Tensor) for x in leaves):
        return torch.compiler.disable(source.__call__)(*args, **named, **place)
    return _graph_call(_kept(source, id(source)), *args, out=place["out"], **named)


_IN_GRAPHS = (torch.Tensor, int, float, complex, str, torch.dtype, type(None))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _kept(source: Any, number: int) -> int:
    """Store `source` under `number`, its `id`, and return that for TorchDynamo to guard on."""
    _compiled[number] = source
    return number


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _graph_call(number: int, /, *args: Any, out: Any, **named: Any) -> Any:
    source = _compiled[number]
    if torch.compiler.is_dynamo_compiling():  # The graph broke here, as at a size that data sets.
        return torch.compiler.disable(source.__call__)(*args, out=out, **named)
    arity = getattr(source, "_arity", len(args))
    args = (*args[:arity], *request.fixed(args[arity:]))
    executable, inputs = source._prepare(args, {k: request.fixed(x) for k, x in named.items()})
    _compiled[id(executable)] = executable
    return call(executable, inputs, None, out)


def apply(name: str, static: dict[str, Any], inputs: tuple[Any, ...], out: Any = None) -> Any:
    """Call the operator or function that is registered as `name`, through `opdef::run`."""
    with blaming(name):
        text, tensors, numbers = request.arguments(name, static, [], inputs)
    what = request.parsed(text)
    shown = outline(what.executable, inputs)
    if shown.widened_by and not isinstance(what.source, Executable) and name not in _warned:
        _warned.add(name)
        warnings.warn(
            f"{name}: gives float64 from narrower floats, because {shown.widened_by} is float64 "
            "under NumPy's promotion rules, which differ from PyTorch's; set its dtype with "
            "opdef.cast",
            stacklevel=4,
        )
    if out is None:
        return trees.unflatten(shown.structure, run(text, tensors, numbers))
    given = per_result(out, shown.structure, f"{what.executable.name}: out")
    if any(map(users.needs_gradient, (*tensors, *given))):
        raise ArgumentError(f"{what.executable.name}: out= would lose the gradient of a tensor")
    if any(x.loose for x in shown.results):  # This breaks a compiled graph.
        raise torch._subclasses.fake_tensor.DynamicOutputShapeException(run_into)
    results = [new.like(tensors[0]) if x is None else x for x, new in zip(given, shown.results)]
    run_into(text, tensors, numbers, results)
    return trees.unflatten(shown.structure, results)
