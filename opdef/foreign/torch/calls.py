"""`opdef::run`: the one PyTorch op behind every call, with its fake kernel and its gradient.

Its first argument says in JSON what to run, so a compiled or exported graph needs nothing from this
process but the name that `to_torch` gave. The gradient of a run is another run.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch

from opdef import arrays as users
from opdef.foreign.torch.outline import is_number, outline
from opdef.gradients.passes import passes_of
from opdef.runtime.executable import Executable
from strategies.target import current, parsed
from topi.errors import ArgumentError, GradientError, UnknownOpError, blaming
from topi.ir import sizes
from topi.util import trees

# Never an empty list, which PyTorch would take for one of tensors.
Numbers: TypeAlias = list[Any] | None

# What a call may name. A `TorchOp`, or the autograd node of a direct call, keeps each alive.
sources: WeakValueDictionary[str, Any] = WeakValueDictionary()
_warned: set[str] = set()  # The ops of `to_torch` that have said that they widen to float64.


def call(executable: Executable, inputs: Sequence[Any], target: Any) -> Any:
    """A direct call, of which some input needs a gradient."""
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
    name = f"{executable.name}#{id(executable)}"
    sources[name] = executable
    with nullcontext() if target is None else parsed(target):
        return apply(name, {}, trees.unflatten(given.structure, leaves))


def apply(name: str, static: dict[str, Any], inputs: tuple[Any, ...]) -> Any:
    """The result of the source `name`."""
    tensors, numbers = _split(inputs)
    with blaming(name):
        for x in tensors or [None]:
            if not isinstance(x, torch.Tensor):
                came = "none" if x is None else f"a {type(x).__module__}.{type(x).__name__}"
                raise ArgumentError(f"expected torch tensors, besides any numbers, got {came}")
            if users.has_tangent(x):
                raise GradientError("gradients are derived in reverse mode only, got a dual tensor")
        text = json.dumps([name, static, [], _form(inputs)], default=_plain)
    results = _run(text, tensors, numbers)
    what = _parsed(text)
    shown = outline(what.executable, inputs)
    if shown.widened_by and not isinstance(what.source, Executable) and name not in _warned:
        _warned.add(name)
        warnings.warn(
            f"{name}: gives float64 from narrower floats, because {shown.widened_by} is float64 "
            "under NumPy's promotion rules, which differ from PyTorch's; set its dtype with "
            "opdef.cast",
            stacklevel=4,
        )
    return trees.unflatten(shown.structure, results)


def _plain(value: Any) -> Any:
    """A static value as JSON has it. A symbolic number is fixed, since attrs are compile-time."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    raise ArgumentError(
        f"a PyTorch graph cannot hold the attr value {value!r}; "
        "set it inside a function, and give that to opdef.to_torch"
    )


def _form(value: Any) -> Any:
    """`value` with "t" for each tensor and "n" for each number."""
    if isinstance(value, tuple):
        return tuple([_form(part) for part in value])
    return None if value is None else "n" if is_number(value) else "t"


def _filled(form: Any, leaves: dict[str, Iterator[Any]]) -> Any:
    if isinstance(form, tuple):
        return tuple([_filled(part, leaves) for part in form])
    return None if form is None else next(leaves[form])


def _split(inputs: Sequence[Any]) -> tuple[list[Any], Numbers]:
    leaves = trees.present(inputs)
    return [x for x in leaves if not is_number(x)], [x for x in leaves if is_number(x)] or None


class _Request:
    """The source `name`, differentiated once for each entry of `wanted`, on inputs of `form`."""

    def __init__(self, text: str) -> None:
        self.name, self.static, self.wanted, self.form = _with_tuples(json.loads(text))
        self.source = sources.get(self.name)
        if self.source is None:
            raise UnknownOpError(f"{self.name}: call opdef.to_torch on it before this graph runs")
        if isinstance(self.source, Executable):
            self.executable = self.source
        else:
            own = self.form[: len(self.form) - 2 * len(self.wanted)]
            self.executable = self.source._prepare(own, self.static)[0]
        for wanted in self.wanted:
            self.executable = passes_of(self.executable).backward(wanted)

    def inputs(self, tensors: Sequence[Any], numbers: Numbers) -> Any:
        return _filled(self.form, {"t": iter(tensors), "n": iter(numbers or ())})


_parsed = lru_cache(maxsize=256)(_Request)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(part) for key, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _kernel(text: str, tensors: list[Any], numbers: Numbers) -> list[Any]:
    what = _parsed(text)
    inputs = what.inputs([x.detach() for x in tensors], numbers)
    shown, device = outline(what.executable, inputs), tensors[0].device
    if device.type == "cpu":  # NumPy asks for huge pages, which are much quicker to touch first.
        return trees.leaves(what.executable(inputs))
    # Each result whose size is known beforehand comes from PyTorch's pool, and not from CuPy's.
    out = [
        torch.empty(shape, dtype=dtype, device=device)
        if all(type(n) is int for n in shape)
        else None
        for dtype, shape in shown.results
    ]
    return trees.leaves(what.executable(inputs, trees.unflatten(shown.structure, out)))


def _fake(text: str, tensors: list[Any], numbers: Numbers) -> list[Any]:
    what = _parsed(text)
    results = outline(what.executable, what.inputs(tensors, numbers)).results
    loose = dict.fromkeys(n for _, shape in results for n in shape if isinstance(n, sizes.Size))
    fresh = {n: torch.library.get_ctx().new_dynamic_size() for n in loose}
    return [
        tensors[0].new_empty([fresh[n] if isinstance(n, sizes.Size) else n for n in shape], dtype=t)
        for t, shape in results
    ]


def _remember(ctx: Any, inputs: tuple[str, list[Any], Numbers], output: list[Any]) -> None:
    text, tensors, ctx.numbers = inputs
    ctx.what, ctx.target, ctx.count = _parsed(text), current.get(), len(tensors)
    given = ctx.what.inputs(tensors, ctx.numbers)
    ctx.wanted = tuple(not is_number(x) and x.requires_grad for x in trees.present(given))
    keep = outline(ctx.what.executable, given).worth_saving(ctx.wanted)
    ctx.save_for_backward(*tensors, *(x if kept else None for x, kept in zip(output, keep)))
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    what, saved = ctx.what, ctx.saved_tensors
    inputs = (*what.inputs(saved[: ctx.count], ctx.numbers), saved[ctx.count :], tuple(cotangents))
    text = json.dumps([what.name, what.static, [*what.wanted, ctx.wanted], _form(inputs)])
    with ctx.target or nullcontext():  # Autograd may run this later, and on another thread.
        found = iter(_run(text, *_split(inputs)))
    gradients = [next(found) if needed else None for needed in ctx.needs_input_grad[1]]
    return None, gradients, None


_run = torch.library.custom_op(
    "opdef::run",
    _kernel,
    mutates_args=(),
    schema="(str call, Tensor[] tensors, Scalar[]? numbers) -> Tensor[]",
    tags=(torch.Tag.cudagraph_unsafe,),  # A replay would use scratch memory that CuPy has reused.
)
_run.register_fake(_fake)
_run.register_autograd(_backward, setup_context=_remember)
