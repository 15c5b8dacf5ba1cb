"""The first argument of `opdef::run`, which says in JSON what to run.

It is [name, static values, steps, form]. Each step transforms what comes before it:

| Step | Gives | Further inputs |
|---|---|---|
| A list of bools | The cotangents of the inputs that it marks | The saved results, the cotangents |
| "jvp" | The tangents of the results that have floats | The tangents |
| {"vmap": an axis or null per input} | The results, with the examples on axis 0 | |

The form is the inputs, with "t" for each tensor and "n" for each number. Saved programs hold this
text, so a later format has to go on reading it.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch

from opdef.definition.declaration import Declaration
from opdef.interop.torch.outline import is_number
from opdef.runtime.executable import Executable
from opdef.transforms.derived import backward_pass, batched, forward_mode
from topi.errors import ArgumentError, UnknownOpError, UnsupportedError
from topi.util import trees

# Never an empty list, which PyTorch would take for one of tensors.
Numbers: TypeAlias = list[Any] | None
Arguments: TypeAlias = tuple[str, list[Any], Numbers]  # Those of `opdef::run`.

# What a request may name. A `TorchOp`, or the autograd node of a direct call, keeps each alive.
sources: WeakValueDictionary[str, Any] = WeakValueDictionary()
# The built-ins that saved programs may name, and those that have replaced them.
_REPLACED = {"opdef_packed_matmul": "matmul"}


class Request:
    """A parsed request, with the `executable` that runs the source `name` after its `steps`."""

    def __init__(self, text: str) -> None:
        name, self.static, self.steps, self.form = _with_tuples(json.loads(text))
        self.name = _REPLACED.get(name, name)
        self._letters = trees.present(self.form)
        self.structure = trees.structure(self.form, arguments=True)
        self.source = sources.get(self.name)
        if self.source is None:
            stem, direct, _ = self.name.partition("#")
            fix = "and export a call of what that gives" if direct else "before this graph runs"
            raise UnknownOpError(f"{stem}: call opdef.to_torch on it {fix}")
        if isinstance(self.source, Executable):
            self.executable = self.source
        else:
            added = sum(2 * isinstance(step, tuple) + (step == "jvp") for step in self.steps)
            own = self.form[: len(self.form) - added]
            named = self.source._named(own) if isinstance(self.source, Declaration) else {}
            own = own[: self.source._arity] if named else own
            self.executable = self.source._prepare(own, self.static | named)[0]
        for step in self.steps:
            self.executable = _after(self.executable, step)

    def inputs(self, tensors: Sequence[Any], numbers: Numbers) -> Any:
        rest = {"t": iter(tensors), "n": iter(numbers or ())}
        return trees.unflatten(self.structure, [next(rest[x]) for x in self._letters])

    def per_input(self, values: Sequence[Any], number: Any) -> tuple[Any, ...]:
        """Give each input a value: the next of `values` for a tensor, and else `number`."""
        rest = iter(values)
        return tuple([next(rest) if x == "t" else number for x in self._letters])

    def then(self, step: Any, inputs: Sequence[Any]) -> Arguments:
        """The arguments of `opdef::run` for this request with one more `step` applied."""
        return arguments(self.name, self.static, [*self.steps, step], inputs)


parsed = lru_cache(maxsize=256)(Request)


def _after(executable: Executable, step: Any) -> Executable:
    match step:
        case tuple():
            return backward_pass(executable, step)
        case "jvp":
            return forward_mode(executable)
        case {"vmap": axes}:
            return batched(executable, axes, 0)
    raise UnsupportedError(f"this graph is from a newer opdef: it has the step {step!r}")


def arguments(
    name: str, static: dict[str, Any], steps: Sequence[Any], inputs: Sequence[Any]
) -> Arguments:
    tensors, numbers = list[Any](), list[Any]()

    def form(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple([form(part) for part in value])
        if not (value is None or is_number(value) or isinstance(value, torch.Tensor)):
            came = f"a {type(value).__module__}.{type(value).__name__}".replace("builtins.", "")
            raise ArgumentError(f"expected torch tensors, besides any numbers, got {came}")
        if value is not None:
            (numbers if is_number(value) else tensors).append(value)
        return None if value is None else "n" if is_number(value) else "t"

    text = json.dumps([name, static, steps, form(tuple(inputs))], default=_plain)
    if not tensors:
        raise ArgumentError("expected torch tensors, besides any numbers, got none")
    return text, tensors, numbers or None


def fixed(value: Any) -> Any:
    """Replace each of PyTorch's symbolic numbers in `value` by a plain number, for an attr."""
    if type(value) in (tuple, list):
        return type(value)(map(fixed, value))
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value


def _plain(value: Any) -> Any:
    """Convert a static value that `json` does not know to one that it can write."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return fixed(value)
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


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(part) for key, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
