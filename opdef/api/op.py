"""`define` and `Op`: a declaration, and the call that goes to the runtime, a graph or a trace."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypedDict, TypeVar, Unpack, overload

from numpy import integer, ndarray, timedelta64

from opdef import tracing
from opdef.conversions import input_tensors, keyword_tensors
from opdef.definition import Declaration, Options, pickling, registry, schema
from opdef.runtime import routing
from opdef.runtime.executable import Executable, Prepared, forget_eager_plans
from strategies.dispatch import Forced, StrategyFunction, StrategyTable, check_schedule
from strategies.kinds import check_key
from topi.computes.elementwise.maps import as_tensor, beside_floats
from topi.errors import ArgumentError, AttrError, DefinitionError, blaming, hide_own_frames
from topi.ir import Operators, Scalar, sizes
from topi.lowering.schedule import BaseSchedule
from topi.util import remember, trees

if TYPE_CHECKING:
    from opdef.api.defined import Defined

F = TypeVar("F", bound=Callable[..., Any])
A = ParamSpec("A")
P = ParamSpec("P")
Constants = tuple[tuple[str, Any], ...]  # Keyword-only inputs, by name.


class Op(Declaration):
    """An operator. `define` makes one."""

    def __init__(self, *declared: Any) -> None:
        super().__init__(*declared)
        self._executables: dict[Any, Executable] = {}
        self._using: dict[Forced, Op] = {}

    def __call__(self, /, *args: Any, out: Any = None, target: Any = None, **named: Any) -> Any:
        if (not args or type(args[0]) is not ndarray) and routing.is_compiling():
            return routing.torch.compiled_call(self, args, named, out=out, target=target)
        # A repeated call on plain arrays goes straight to its plan.
        arrays, spelling = args[: self._arity], args[self._arity :]
        for value in spelling:
            spelling += (type(value),)
        for name, value in named.items():
            spelling += name, value, type(value)
        try:
            executable = self._executables.get(spelling)
        except TypeError:
            executable = None
        try:
            if executable and (plan := executable.known_plan(arrays, out, target)):
                return plan.run(arrays, out)
            inputs, options = self._split(args, named)
            leaves = trees.leaves(inputs) if self.sequences else inputs
            if not any(isinstance(x, Operators) for x in leaves):
                inputs, constants = self._without_ints(inputs)
                if executable is None:
                    executable = self._spelled(options, constants)
                    has_no_array = len(options[1]) + len(constants) == len(named)
                    if has_no_array and all(map(schema.is_own_key, spelling)):
                        remember(self._executables, spelling, executable)
                return routing.call(executable, inputs, out, target)
            return self._symbolic(inputs, options, out, target)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _symbolic(self, inputs: Sequence[Any], options: Options, out: Any, target: Any) -> Any:
        """Call the operator on expressions, giving a graph node, or on traced values."""
        from opdef.graph.expr import Call, Expr, as_expr

        leaves = trees.leaves(inputs) if self.sequences else inputs
        attrs, inputs = self._instantiate(options), tuple(beside_floats(inputs))
        if out is not None or target is not None:
            raise ArgumentError(
                f"{self.name}: out= and target= go with arrays, not with expressions or tensors; "
                "give them to opdef.build and to its module"
            )
        with blaming(self.name):
            if any(isinstance(x, Expr) for x in leaves):
                return Call(self, [x if x is None else as_expr(x) for x in inputs], attrs)
            if any(isinstance(x, Scalar) and x.free for x in leaves):
                return tracing.apply_to_scalars(self, attrs, inputs)
            tensors = [x if x is None else input_tensors(x) for x in inputs[: self._arity]]
            named = zip(self.keywords, inputs[self._arity :])
            tensors += [x if x is None else keyword_tensors(name, x) for name, x in named]
        return tracing.apply(self, attrs, tensors)

    def _prepare(self, args: Sequence[Any], named: dict[str, Any]) -> Prepared:
        inputs, attrs = self._bind(args, named)
        inputs, constants = self._without_ints(inputs)
        return self._executable(attrs, constants), inputs

    def _without_ints(self, inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], Constants]:
        """Split off keyword-only inputs that are ints, to be compiled in. Return (rest, ints)."""
        if len(inputs) == self._arity:
            return inputs, ()
        named = self._named(inputs)
        whole = {k: x for k, x in named.items() if isinstance(x, int | integer)}
        ints = {k: x for k, x in whole.items() if not isinstance(x, timedelta64)}
        rest = [None if name in ints else named.get(name) for name in self.keywords]
        return (*inputs[: self._arity], *(rest if len(ints) < len(named) else ())), (*ints.items(),)

    def _spelled(self, options: Options, constants: Constants) -> Executable:
        """Return the cached executable for the attr values `options` and the int `constants`."""
        try:
            key = schema.value_key((options, constants))
        except AttrError:  # A value has no hash, but its converter may give one that has.
            return self._executable(self._instantiate(options), constants)
        return self._executables.get(key) or remember(
            self._executables, key, self._executable(self._instantiate(options), constants)
        )

    def _executable(self, attrs: Any, constants: Constants = ()) -> Executable:
        """The cached `Executable` that runs this operator, with `attrs`, on arrays."""
        with blaming(self.name):
            key = "attrs", schema.value_key(attrs), schema.value_key(constants)
        if executable := self._executables.get(key):
            return executable
        call = tracing.applied(self, schema.value_copy(attrs))
        call = partial(self._with_ints, call, constants) if constants else call
        return remember(self._executables, key, Executable(call, self.name, self.input_names))

    def _with_ints(self, call: Callable[..., Any], constants: Constants, *inputs: Any) -> Any:
        named = self._named(inputs) | {name: as_tensor(x) for name, x in constants}
        return call(*inputs[: self._arity], *map(named.get, self.keywords))

    def using(self, name: str, *, schedule: BaseSchedule | None = None) -> Op:
        """This operator with the implementation `name` forced, and with `schedule` if given.

        A call raises `DispatchError` if its target offers no such name, or its `when` is false.
        """
        with blaming(self.name):
            check_schedule(schedule)
            if not isinstance(name, str):
                raise ArgumentError(f"using: expected an implementation's name, got {name!r}")
        forced = Forced(name, schedule)
        return self._using.get(forced) or remember(self._using, forced, _Using(self, forced))

    def register_strategy(
        self, *keys: str, extend: bool = False
    ) -> Callable[[StrategyFunction], StrategyFunction]:
        """Decorate `fn(attrs, input_types, out_type, target) -> OpStrategy` for target `keys`.

        It replaces what a key had. With `extend`, its implementations join those.
        """
        if not keys or not all(isinstance(key, str) for key in keys):
            raise DefinitionError(
                f"{self.name}: expected target keys, as in @op.register_strategy('cpu'), got {keys}"
            )
        with blaming(self.name):
            for key in keys:
                check_key(key)

        def register(function: StrategyFunction) -> StrategyFunction:
            self.strategies.register(keys, function, extend)
            forget_eager_plans()
            return function

        return register

    def register_gradient(self, function: F) -> F:
        """Decorate `fn(attrs, inputs, outputs, cotangents)`, which gives a gradient per input."""
        self.gradient = function
        forget_eager_plans()
        return function

    @property
    def pattern(self) -> IntEnum:
        """An `OpPattern`: how it fuses with its neighbours, by the stages of its compute."""
        pattern: IntEnum = importlib.import_module("opdef.checking.pattern").derive(self)
        return pattern

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        return self  # `help` shows a signature only for what looks like a routine.

    __reduce__, __dask_tokenize__ = pickling.reduce, pickling.token

    def __getstate__(self) -> dict[str, Any]:
        caches: dict[str, Any] = {"_executables": {}, "_using": {}}
        return {**vars(self), "strategies": self.strategies.latest(), **caches}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, strategies=StrategyTable())
        for key, function in state["strategies"].items():
            self.strategies.register([key], function)


class _Using(Op):
    """The operator `base` with one implementation forced. The two share all registrations."""

    _base: Op
    gradient: Any = property(lambda self: self._base.gradient)

    def __init__(self, base: Op, forced: Forced) -> None:
        own = {"_base": base, "forced": forced, "_executables": {}}
        vars(self).update(vars(base), register_gradient=base.register_gradient, **own)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Using, (self._base, self.forced)


class _Parts(TypedDict, total=False):
    rel: Callable[..., Any] | None
    reference: Callable[..., Any] | None
    name: str | None
    opaque: bool


@overload
def define(compute: F, /) -> Defined[F, F, []]: ...
@overload
def define(*, attrs: None = None, **parts: Unpack[_Parts]) -> Callable[[F], Defined[F, F, []]]: ...
@overload
def define(
    *, attrs: Callable[A, Any], **parts: Unpack[_Parts]
) -> Callable[
    [Callable[Concatenate[Any, P], Any]], Defined[Callable[P, Any], Callable[P, Any], A]
]: ...
def define(
    attrs: Any = None,
    rel: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    name: str | None = None,
    opaque: bool = False,
) -> Any:
    """Make and register an operator from `compute(attrs, *inputs)`, or `compute(*inputs)`.

    The function gives the name, the inputs and the doc. An input annotated `Sequence[...]` takes a
    tuple of tensors, and one that defaults to None is optional. An optional one may be
    keyword-only. It then reaches only those implementations, references and gradients that name it.

    Args:
        attrs: A frozen attrs class: the compile-time options.
        rel: `rel(types, attrs, reporter) -> bool`. Without one the type comes from the compute.
        reference: The compute's signature on NumPy arrays, for `opdef.check`.
        opaque: Never fuse this operator with its neighbours.
    """
    bare = callable(attrs) and not isinstance(attrs, type)

    def decorate(compute: Callable[..., Any]) -> Op:
        if not callable(compute) or isinstance(compute, type):
            raise DefinitionError(f"define: expected a function, got {compute!r}")
        called = getattr(compute, "__name__", "") if name is None else name
        op = Op(compute, None if bare else attrs, rel, reference, called, opaque)
        is_again = registry.find(called) is not None
        registry.register(op)
        if is_again and not sizes.tracing.get():  # A cached trace may use the old operator.
            forget_eager_plans()
        return op

    return decorate(attrs) if bare else decorate
