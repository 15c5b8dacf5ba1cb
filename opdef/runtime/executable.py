"""`Executable`: runs a traced function on arrays, for eager calls, modules and `jit`.

A call binds its arguments, finds the specialization for their dtypes and layouts, finds the plan
for their sizes, and runs it. A call like an earlier one goes straight to its plan. All of that is
forgotten when something that the function closes over has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from opdef import arrays as users
from opdef.arrays import OnViews, plain_views
from opdef.closures.guards import Guards
from opdef.runtime.arena import Workspace
from opdef.runtime.arguments import Arguments, Signature, Slot
from strategies.target import Target, current
from topi.backend import Array, Backend
from topi.cpu.runtime import threads
from topi.errors import blaming
from topi.ir import ANY, Atom, TensorType, tensor_types
from topi.util import ForkSafeLock, remember, trees

if TYPE_CHECKING:  # These modules import all of lowering, so they load at the first call.
    from opdef.runtime.plan import Plan, Watch
    from opdef.runtime.specialization import Specialization, Specializer

_MAX_PLANS = 512

_all: WeakSet[Executable] = WeakSet()
_lock = ForkSafeLock()


def forget_eager_plans() -> None:
    """Drop cached traces, so that a new registration takes effect. Built modules keep theirs."""
    with _lock:
        for executable in _all:
            if executable._as_of is None:
                executable.forget()


def forget_plans_of(subject: str) -> None:
    """Drop the traces, also of built modules, that use the newly tuned operator `subject`."""
    with _lock:
        for executable in _all:
            traced = (x for made in [*executable._specializers.values()] for x in made.known)
            if any(subject in x.record.subjects for x in traced):
                executable.forget()


def set_num_threads(n: int) -> None:
    """Let CPU kernels use up to `n` threads, the caller's included. No result depends on it."""
    with _lock:
        if threads.set_limit(n):
            for executable in _all:  # Their plans divide work for the old number of threads.
                executable._plans = {}


class Executable:
    """Runs `fn`, a function of symbolic tensors, on arrays.

    The first arrays must have the `declared` types; the others may have any dtype and shape.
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
        self._as_of, self.workspace = as_of, workspace
        self._gpu: Backend | None = None  # The back end of the latest call on a GPU.
        self.forget()
        with _lock:
            _all.add(self)

    def copy(self, workspace: Workspace) -> Executable:
        """A new executable of the same function, with `workspace` and nothing traced yet."""
        given = self.fn, self.name, self.input_names, self.declared, self.target, self._as_of
        return Executable(*given, workspace)

    def forget(self) -> None:
        self._plans: dict[Hashable, Plan] = {}
        self._specializers: dict[Hashable, Specializer] = {}
        self._guards = Guards()

    def guards(self) -> Guards:
        """Return the guards on closed-over values. If a value changed, drop the traces first."""
        if (hold := self._guards.hold) and not hold():
            self.forget()
        return self._guards

    def known_plan(
        self, inputs: Sequence[Any], out: Any, target: Any, form: trees.Structure = None
    ) -> Plan | OnViews | None:
        """The cached plan for these dtypes, shapes and strides, if any. `form` nests the inputs."""
        context = None
        for x in inputs:
            if type(x) is not np.ndarray:
                context = self._gpu and self._gpu.plain_context(inputs, out)
                if not context:
                    views = plain_views(inputs, out)
                    plan = views and self.known_plan(*views, target, form)
                    return OnViews(plan, *views) if views and plan else None
                break
        guards = self._guards
        if (hold := guards.hold) and (not hold() or (out is not None and guards.overlaps(out))):
            return None
        if form and not _is_flat(form, len(inputs)):
            context = context, form, (False,) * len(inputs)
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
                plan = self._plan(key, given, arrays, context, watch, backend.on_host)
                if out is not None and self._guards.overlaps(out):
                    plan = self._plan((key, "copies"), given, arrays, context, watch, False)
                plan.specialization.check_numbers(values)
            if not backend.on_host:
                self._gpu = backend
            return users.like(values, plan.run(arrays, out), out)

    def _plan(
        self,
        key: Hashable,
        given: Arguments,
        arrays: Sequence[Array],
        context: Hashable,
        watch: Watch | None,
        live: bool,
    ) -> Plan:
        self.guards()
        plans = self._plans
        if plan := None if watch else plans.get(key):
            return plan
        from opdef.runtime.plan import Plan

        specialization, sizes = self.specialization(given, arrays, live)
        plan = Plan(self.name, specialization, sizes, context, self.workspace, watch)
        return plan if watch else remember(plans, key, plan, _MAX_PLANS)

    def bind(self, inputs: Sequence[Any], target: Any = None) -> Arguments:
        """Wrap `inputs` as `Arguments` for `target`, by default this executable's own target."""
        chosen = self.target if target is None else target
        return Arguments(inputs, self.input_names, self.declared, chosen)

    def specialization(
        self, given: Arguments, arrays: Sequence[Array], live: bool = False
    ) -> tuple[Specialization, dict[Atom, int]]:
        """Find or trace the specialization for `arrays`. Return it and the values of its sizes.

        With `live`, it may read closed-over arrays in place. Otherwise it holds copies of them.
        """
        kinds = [(x.dtype, x.ndim, weak, users.layout(x)) for x, weak in zip(arrays, given.weak)]
        specializer = self._specializer(given, kinds, live and self._as_of is None)
        sizes = specializer.signature.values(arrays)
        return specializer.serving(sizes), sizes

    def prepare(self, types: Sequence[Any], target: Target) -> Specialization:
        """Return a trace for the declared `types`, ahead of any call. It is made only once."""
        given = self.bind(types, target)
        found = self._specializer(given, [(t.dtype, t.ndim, t.weak, "") for t in given.values])
        with blaming(self.name):
            return found.known[0] if found.known else found.serving({})

    def _specializer(self, given: Arguments, kinds: list[Any], live: bool = False) -> Specializer:
        """`kinds` has the dtype, the rank, whether it is a number, and the layout of each input."""
        guards, key = self.guards(), (given.target, live, given.structure, *kinds)
        if found := self._specializers.get(key):
            return found
        from opdef.runtime.specialization import Specializer

        types = [TensorType([ANY] * ndim, dtype, weak=weak) for dtype, ndim, weak, _ in kinds]
        slots = [Slot(name, t, kind[3]) for name, t, kind in zip(given.names, types, kinds)]
        # A built module keeps what it has traced, so its guards are not kept.
        guarded = partial((guards if self._as_of is None else Guards()).tracing, self.fn, live)
        signature = Signature(slots, self.declared)
        made = Specializer(self.fn, signature, given.structure, given.target, self._as_of, guarded)
        return remember(self._specializers, key, made)

    def _plan_key(self, target: Any, context: Hashable, arrays: Sequence[Array]) -> Hashable:
        """A plan's cache key: `target` as given, `context`, and all dtypes, shapes and strides."""
        key = [(self.target or current.get()) if target is None else target, context]
        for x in arrays:
            key += x.dtype, x.shape, x.strides
        return tuple(key)


# What a callable's `_prepare` method gives for a call: an executable, and the inputs to run it on.
Prepared = tuple[Executable, tuple[Any, ...]]


def _is_flat(form: tuple[Any, ...], count: int) -> bool:
    """Whether `form` is that of `count` arrays, and then of inputs that were left out."""
    return form == (None,) * count + (False,) * (len(form) - count)


def _with_form(context: Hashable, given: Arguments) -> Hashable:
    """Extend the key `context` by how the inputs nest and which are Python numbers, if any."""
    aligned = given.backend.unaligned or not given.backend.on_host
    plain = _is_flat(given.structure, len(given.values)) and aligned and not any(given.weak)
    return context if plain else (context, given.structure, given.weak)
