"""The one road from arrays to kernels, which eager calls, modules and jitted functions share.

A call binds its arguments, finds the specialization for their dtypes and layouts, finds the plan
for their sizes, and runs it. A call like an earlier one goes straight to its plan.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from opdef import arrays as users
from opdef.runtime.arena import Workspace
from opdef.runtime.arguments import Arguments
from opdef.runtime.signature import Signature, Slot
from opdef.runtime.tensors import OnViews, plain_views
from strategies import Target, dispatch
from strategies.target import current
from topi.backend import Array, Backend
from topi.cpu import threads
from topi.errors import blaming
from topi.ir.sizes import Atom
from topi.ir.types import ANY, TensorType, tensor_types
from topi.util import trees
from topi.util.cache import remember
from topi.util.interning import ForkSafeLock

if TYPE_CHECKING:  # They bring all of lowering with them, so the first call loads them.
    from opdef.runtime.plan import Plan, Watch
    from opdef.runtime.specialization import Specialization

_MAX_SPECIALIZATIONS = 32  # For one set of dtypes, ranks and layouts.
_MAX_PLANS = 512

_all: WeakSet[Executable] = WeakSet()
_lock = ForkSafeLock()


def forget_eager_plans() -> None:
    """Make a registration count from the next call on. Built modules keep what they have."""
    with _lock:
        for executable in _all:
            if executable._as_of is None:
                executable.forget()


def forget_plans_of(subjects: Set[str]) -> None:
    """Make new tuning records count from the next call on, also in built modules."""
    with _lock:
        for executable in _all:
            traced = (x for _, known in [*executable._specializations.values()] for x in known)
            if any(x.record.subjects & subjects for x in traced):
                executable.forget()


def set_num_threads(n: int) -> None:
    """Let CPU kernels use up to `n` threads, the caller's included. No result depends on it."""
    with _lock:
        if threads.set_limit(n):
            for executable in _all:  # Their work was cut to suit another number.
                executable._plans = {}


class Executable:
    """Runs `fn`, a function of symbolic tensors, on arrays.

    `declared` types bind the first arrays; for the others any dtype, rank and size will do.
    Strategies that were registered after `as_of`, a `dispatch.now()`, are ignored. With a
    `workspace`, each thread keeps its arena between calls.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        input_names: Sequence[str],
        declared: Sequence[Any] | None = None,
        target: Target | None = None,
        as_of: int | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.fn, self.name, self.input_names, self.target = fn, name, input_names, target
        self.declared = [x for t in declared or () for x in tensor_types(t)]
        self._as_of, self._workspace = as_of, workspace
        self._gpu: Backend | None = None  # Once a call has run on one.
        self.forget()
        with _lock:
            _all.add(self)

    def copy(self, workspace: Workspace) -> Executable:
        """The same function, with nothing traced yet."""
        given = self.fn, self.name, self.input_names, self.declared, self.target, self._as_of
        return Executable(*given, workspace)

    def forget(self) -> None:
        self._plans: dict[Hashable, Plan] = {}
        self._specializations: dict[Hashable, tuple[Signature, list[Specialization]]] = {}
        self._prepared: Specialization | None = None

    def known_plan(self, inputs: Sequence[Any], out: Any, target: Any) -> Plan | OnViews | None:
        """The plan for plain arrays or tensors like ones that have been here before."""
        context = None
        for x in inputs:
            if type(x) is not np.ndarray:
                context = self._gpu and self._gpu.plain_context(inputs, out)
                if not context:
                    views = plain_views(inputs) if out is None else None
                    plan = views and self.known_plan(views, None, target)
                    return OnViews(plan, views) if views and plan else None
                break
        try:
            return self._plans.get(self._plan_key(target, context, inputs))
        except TypeError:  # The target is malformed.
            return None

    def __call__(
        self, inputs: Sequence[Any], out: Any = None, target: Any = None, watch: Watch | None = None
    ) -> Any:
        with blaming(self.name):
            given = self.bind(inputs, target)
            backend, values = given.backend, given.values
            backend.require()
            device = backend.context(values if out is None else values + trees.leaves(out))
        with device as context:
            with blaming(self.name):
                arrays = given.arrays(by_value=True)
                key = self._plan_key(target, _with_form(context, given), arrays)
                plan = None if watch else self._plans.get(key)
                if plan is None:
                    from opdef.runtime.plan import Plan

                    specialization, sizes = self.specialization(given, arrays)
                    plan = Plan(self.name, specialization, sizes, context, self._workspace, watch)
                    if not watch:
                        remember(self._plans, key, plan, _MAX_PLANS)
                plan.specialization.check_numbers(values)
            if not backend.on_host:
                self._gpu = backend
                if self._workspace:
                    self._workspace.keep_if_captured(given.copies, backend)
            return users.like(values, plan.run(arrays, out), out)

    def bind(self, inputs: Sequence[Any], target: Any = None) -> Arguments:
        """`inputs` for the call's own `target`, or else for the one that this was built for."""
        chosen = self.target if target is None else target
        return Arguments(inputs, self.input_names, self.declared, chosen)

    def specialization(
        self, given: Arguments, arrays: Sequence[Array]
    ) -> tuple[Specialization, dict[Atom, int]]:
        """The trace that serves the `arrays` of these arguments, and the values of its sizes."""
        kinds = [(x.dtype, x.ndim, weak, users.layout(x)) for x, weak in zip(arrays, given.weak)]
        key = (given.target, given.structure, *kinds)
        found = self._specializations.get(key)
        if found is None:
            types = [TensorType([ANY] * ndim, dtype, weak=weak) for dtype, ndim, weak, _ in kinds]
            types[: len(self.declared)] = self.declared
            slots = [Slot(name, t, kind[3]) for name, t, kind in zip(given.names, types, kinds)]
            found = remember(self._specializations, key, (Signature(slots), []))
        signature, known = found
        sizes = signature.values(arrays)
        specialization = next((x for x in known if x.serves(sizes)), None)
        if specialization is None:
            specialization = self._specialize(signature, given, sizes)
            known[:] = [*known[1 - _MAX_SPECIALIZATIONS :], specialization]
        return specialization, sizes

    def prepare(self, types: Sequence[Any], target: Target) -> Specialization:
        """Trace ahead of any call, with a `TensorType` in the place of each contiguous array.

        Later calls give the same trace, until `forget`.
        """
        if self._prepared:
            return self._prepared
        given = self.bind(types, target)
        signature = Signature([Slot(*pair) for pair in zip(given.names, given.values)])
        with blaming(self.name):
            specialization = self._specialize(signature, given, {})
        if len(self.declared) == len(given.values):
            kinds = ((t.dtype, t.ndim, t.weak, "") for t in given.values)
            self._specializations[target, given.structure, *kinds] = signature, [specialization]
            self._prepared = specialization
        return specialization

    def _specialize(
        self, signature: Signature, given: Arguments, sizes: dict[Atom, int]
    ) -> Specialization:
        from opdef.runtime.specialization import specialize

        return specialize(
            lambda tensors: self.fn(*trees.unflatten(given.structure, tensors)),
            signature,
            sizes,
            given.target,
            dispatch.now() if self._as_of is None else self._as_of,
        )

    def _plan_key(self, target: Any, context: Hashable, arrays: Sequence[Array]) -> Hashable:
        """All that a plan depends on. `target` is as the caller spelled it."""
        key = [(self.target or current.get()) if target is None else target, context]
        for x in arrays:
            key += x.dtype, x.shape, x.strides
        return tuple(key)


def _with_form(context: Hashable, given: Arguments) -> Hashable:
    """`context`, with whatever else keeps a later call from going straight to this one's plan."""
    count = len(given.values)
    flat = given.structure == (None,) * count + (False,) * (len(given.structure) - count)
    aligned = given.backend.unaligned or not given.backend.on_host
    plain = flat and aligned and not any(given.weak)
    return context if plain else (context, given.structure, given.weak)
