"""The one path from arrays to kernels, which eager calls, modules and jitted functions share."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from opdef.runtime import arrays as users
from opdef.runtime.arena import Workspace
from opdef.runtime.cache import remember
from opdef.runtime.plan import Plan, Watch
from opdef.runtime.signature import Signature, Slot
from opdef.runtime.variant import Variant, specialize
from opdef.tracing import blaming
from strategies import Target, dispatch
from strategies.target import backend_for, current, parsed
from topi import trees
from topi.backend import Array, Backend
from topi.cpu import threads
from topi.errors import ArgumentError, TypeInferenceError
from topi.interning import ForkSafeLock
from topi.promotion import check_fits
from topi.sizes import Atom
from topi.types import ANY, TensorType, tensor_types

_MAX_VARIANTS = 32

_all: "WeakSet[Executable]" = WeakSet()
_lock = ForkSafeLock()


def forget_eager_plans() -> None:
    """Make a registration count from the next call on. Built modules keep what they have."""
    with _lock:
        for executable in _all:
            if executable._moment is None:
                executable.forget()


def set_num_threads(n: int) -> None:
    """Let CPU kernels use up to `n` threads, the caller's included. No result depends on it."""
    with _lock:
        if threads.set_limit(n):
            for executable in _all:  # Their work was cut to suit another number.
                executable._plans = {}


class Executable:
    """Runs `fn`, a function of symbolic tensors, on arrays.

    Each of its inputs is an array, None, or a tuple of those; a list is an array's data. `declared`
    types bind the first arrays; for the others any dtype, rank and size will do. Strategies added
    after a `moment` are ignored. With a `workspace`, each thread keeps its arena between calls.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        input_names: Sequence[str],
        declared: Sequence[Any] | None = None,
        target: Target | None = None,
        moment: int | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.fn, self.name, self.input_names, self.target = fn, name, input_names, target
        self.declared = [x for t in declared or () for x in tensor_types(t)]
        self._moment, self._workspace = moment, workspace
        self._gpu: Backend | None = None  # Once a call has run on one.
        self.forget()
        with _lock:
            _all.add(self)

    def forget(self) -> None:
        self._plans: dict[Hashable, Plan] = {}
        self._variants: dict[Hashable, tuple[Signature, list[Variant]]] = {}

    def known_plan(self, inputs: Sequence[Any], out: Any, target: Any) -> Plan | None:
        """The plan for plain NumPy or CuPy arrays like ones that have been here before."""
        key = [(self.target or current.get()) if target is None else target]
        for x in inputs:
            if type(x) is not np.ndarray:
                if self._gpu is None:
                    return None
                key[1:] = [self._gpu.describe(inputs, out)]
                break
            key += x.dtype, x.shape, x.strides
        try:
            return self._plans.get(tuple(key))
        except TypeError:
            return None

    def __call__(
        self, inputs: Sequence[Any], out: Any = None, target: Any = None, watch: Watch | None = None
    ) -> Any:
        with blaming(self.name):
            named = flatten(inputs, self.input_names)
            leaves = [x for _, x in named]
            chosen = self.target_for(named, target)
            backend = backend_for(chosen)
            backend.require()
            described = backend.describe(inputs, out)
            context = backend.context(leaves if out is None else leaves + trees.leaves(out))
        with context as device:
            with blaming(self.name):
                arrays = [
                    self.adopt(k, name, x, backend, by_value=True)
                    for k, (name, x) in enumerate(named)
                ]
                form = (structure(tuple(inputs)), *[type(x) in (int, float) for x in leaves])
                shapes = [part for x in arrays for part in (x.dtype, x.shape, x.strides)]
                key = (chosen, device, form, *shapes)
                plan = None if watch else self._plans.get(key)
                if plan is None:
                    variant, values = self.variant(chosen, inputs, named, arrays)
                    plan = Plan(self.name, variant, values, device, self._workspace, watch)
                    if not watch:
                        remember(self._plans, key, plan, 512)
                for number, dtypes in plan.variant.record.fits.items():
                    for dtype in dtypes if number >= 0 else ():
                        check_fits(leaves[number], dtype)
            as_given = len(arrays) == len(inputs) and all(a is b for a, b in zip(arrays, inputs))
            if as_given and backend.on_host and backend.unaligned and not watch:
                remember(self._plans, (target or self.target or current.get(), *shapes), plan, 512)
            elif as_given and described and not watch:
                self._gpu = backend
                remember(
                    self._plans, (target or self.target or current.get(), described), plan, 512
                )
            return users.like(leaves, plan.run(arrays, out), out)

    def target_for(self, named: Sequence[tuple[str, Any]], target: Any) -> Target:
        """The call's own target, else the module's, the context's, or the one for the arrays."""
        target = (self.target or current.get()) if target is None else target
        if target is None:
            target = "cuda" if any(users.on_gpu(x, name) for name, x in named) else "llvm"
        return parsed(target)

    def adopt(
        self, number: int, name: str, value: Any, backend: Backend, by_value: bool = False
    ) -> Array:
        """Input `number` as kernels can read it, checked against its declared rank and dtype.

        With `by_value` a number stays in host memory, and each launch carries it to the device.
        """
        type_ = self.declared[number] if number < len(self.declared) else None
        if isinstance(value, users.LITERALS):
            if type_ is None or hasattr(value, "dtype"):
                array = users.host_array(value, name)
            else:
                array = users.literal_as(value, type_.dtype, name)
            array = array if by_value and not array.ndim else backend.upload(array)
        else:
            view = users.view(value, name, backend)
            array = users.readable(view, backend)
            if array is not view and self._workspace:
                self._workspace.keep_if_captured(array, backend)
        if type_ is not None and (array.dtype != type_.dtype or array.ndim != type_.ndim):
            came = TensorType(array.shape, array.dtype)
            raise TypeInferenceError(f"{name}: expected {type_}, got {came}")
        return array

    def variant(
        self, target: Target, inputs: Sequence[Any], named: Any, arrays: Sequence[Array]
    ) -> tuple[Variant, dict[Atom, int]]:
        """The trace that serves these adopted `arrays`, and the values of its sizes."""
        kinds = tuple(
            [
                (x.dtype, x.ndim, type(given) in (int, float), users.layout(x))
                for x, (_, given) in zip(arrays, named)
            ]
        )
        key = (target, structure(tuple(inputs)), kinds)
        found = self._variants.get(key)
        if found is None:
            types = [TensorType([ANY] * ndim, dtype, weak=weak) for dtype, ndim, weak, _ in kinds]
            types[: len(self.declared)] = self.declared
            slots = [Slot(name, t, kind[3]) for (name, _), t, kind in zip(named, types, kinds)]
            found = remember(self._variants, key, (Signature(slots), []))
        signature, variants = found
        values = signature.values(arrays)
        variant = next((v for v in variants if v.serves(values)), None)
        if variant is None:
            variant = self._specialize(signature, key[1], values, target)
            variants[:] = [*variants[1 - _MAX_VARIANTS :], variant]
        return variant, values

    def _specialize(
        self, signature: Signature, form: Any, values: dict[Atom, int], target: Target
    ) -> Variant:
        moment = dispatch.now() if self._moment is None else self._moment
        return specialize(
            lambda tensors: self.fn(*restore(form, iter(tensors))),
            signature,
            values,
            target,
            moment,
        )

    def prepare(self, inputs: Sequence[Any], target: Target) -> Variant:
        """Trace ahead of any call. `inputs` has a `TensorType` for each contiguous array."""
        named, form = flatten(inputs, self.input_names), structure(tuple(inputs))
        signature = Signature([Slot(name, type_) for name, type_ in named])
        with blaming(self.name):
            variant = self._specialize(signature, form, {}, target)
        if len(self.declared) == len(named):
            kinds = tuple((t.dtype, t.ndim, t.weak, "") for _, t in named)
            self._variants[target, form, kinds] = signature, [variant]
        return variant


def flatten(inputs: Sequence[Any], names: Sequence[str]) -> list[tuple[str, Any]]:
    """Each array among `inputs`, with a name for messages."""
    if len(inputs) != len(names):
        raise ArgumentError(f"expected {len(names)} inputs ({', '.join(names)}), got {len(inputs)}")
    found = []
    for name, value in zip(names, inputs):
        if isinstance(value, tuple):
            found += flatten(value, [f"{name}[{k}]" for k in range(len(value))])
        elif value is not None:
            found.append((name, value))
    return found


def structure(value: Any) -> Any:
    """`value` with True for each array, and False for each None."""
    return tuple(map(structure, value)) if isinstance(value, tuple) else value is not None


def restore(form: Any, leaves: Iterator[Any]) -> Any:
    """The inverse of `flatten`, given the inputs' `structure`."""
    if isinstance(form, tuple):
        return tuple([restore(part, leaves) for part in form])
    return next(leaves) if form else None
