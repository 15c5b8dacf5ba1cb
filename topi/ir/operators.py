"""Python's operators and NumPy's ufuncs, for everything that is traced."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, cast

import attrs
import numpy as np

from topi.errors import TraceError
from topi.ir import hints
from topi.ir.callers import is_users

_UFUNC_ALIASES = {"absolute": "abs", "invert": "bitwise_not", "conjugate": "conj"}
_UFUNC_OPTIONS = {"sign": {"propagate_nan": True}}  # Options that match NumPy's meaning.

# True while a compute is traced. There `n == 3` is a run-time question; elsewhere it is False.
tracing: ContextVar[bool] = ContextVar("tracing", default=False)

# The functions of `topi` by name. They are built on the IR, so `topi` itself enters them here.
# Under "numpy", opdef enters the function that takes each call of one of NumPy's functions.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def call(name: str, *operands: Any, **options: Any) -> Any:
    """Call the function that a Python operator, a method or a NumPy ufunc stands for."""
    return FUNCTIONS[name](*operands, **options)


def _forward(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._apply(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._apply(name, other, self)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: self._apply(name, self)


class Operators:
    """Sends each operator to `_apply`, under NumPy's name for it."""

    __slots__ = ()

    def _apply(self, name: str, *operands: Any, **options: Any) -> Any:
        return call(name, *operands, **options)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_not")
    real, imag, conj = property(_unary("real")), property(_unary("imag")), _unary("conj")

    def __hash__(self) -> int:
        """Hash by address, so dicts and sets never call the elementwise `==`, as lists would."""
        if tracing.get() and is_users(sys._getframe(1)):
            raise self._unknown(hints.AS_KEY)
        return id(self) >> 4

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__":
            return call("numpy", f"{name}.{method}", None, operands, options)
        if options:
            way = "leave out its keywords, and on a NumPy array write y = y + x for y += x"
            raise TraceError(f"only a plain call of numpy.{ufunc.__name__} can be traced; {way}")
        if name not in FUNCTIONS:
            return call("numpy", name, ufunc, operands, options)
        return self._apply(name, *operands, **_UFUNC_OPTIONS.get(name, {}))

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return call("numpy", name, function, args, named)

    def _unknown(self, message: str) -> TraceError:
        """Return the error to raise when Python asks for this value during tracing."""
        return TraceError(message)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), *_: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name.startswith("__"):  # An operator of a PyTorch tensor, as in `weights[traced]`.
            raise TraceError(hints.refusal(args[0], "a tensor"))
        raise TraceError(f"PyTorch's {name} cannot be traced; {hints.advice(name)}")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise self._unknown(
            "a traced value has no data for NumPy to read, as numpy.array and numpy.asarray do; "
            "use it as it is, join values with numpy.stack, or call a library through topi.extern"
        )

    def __bool__(self) -> bool:
        raise self._unknown(
            "a traced value is not known until run time, so Python cannot branch on it: write "
            "topi.where(c, a, b) or topi.cond for `if`, topi.while_loop for `while`, &, | and ~ "
            "for `and`, `or` and `not`, and topi.maximum or topi.minimum for `max` or `min`"
        )

    def __float__(self) -> float:
        raise self._unknown(
            "a traced value is not a Python number: use topi.cast for `float` or `int`, "
            "topi.exp and the like for the math module, a keyword-only argument for `range`, "
            "and topi.compute or topi.recur in place of filling a NumPy array"
        )

    def __index__(self) -> int:  # `int` falls back on this.
        return int(float(self))


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, **options: Any) -> Any:
        return self._apply(name, self, axis=axis, **options)

    method.__name__ = name
    method.__doc__ = f"`opdef.{name}` of this, with the same options."
    return method


def _as_in_numpy(name: str) -> Callable[..., Any]:
    """The method that calls NumPy's function `name`."""
    return lambda self, *args, **named: getattr(np, name)(self, *args, **named)


def _in_place(name: str, sign: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if is_users(frame := sys._getframe(1)) and self._is_shared(frame):
            raise TraceError(
                f"`y {sign}= ...` would also change another array that shares memory with y, but "
                f"traced values are immutable; write `y = y {sign} ...` for a new y, and change "
                "a part of an array with x.at[...].set(...)"
            )
        return self._apply(name, self, other)

    return method


def _update(operation: str | None, doc: str) -> Callable[..., Any]:
    def method(self: Any, values: Any, *, mode: str = "raise") -> Any:
        return self.array._updated(self.key, values, operation, mode)

    method.__doc__ = f"{doc} An index out of range raises, or with `mode='drop'` is left out."
    return method


@attrs.frozen(eq=False)
class Selection:
    """`array.at[key]`, as in JAX. Each method gives a new array, and leaves `array` as it is."""

    array: Any
    key: Any

    set = _update(None, "Replace the elements by `values`. Where an index repeats, the last wins.")
    add = _update("add", "Add `values` to the elements, as often as an index names each.")
    max = _update("maximum", "Raise the elements to `values`, where those are greater.")
    min = _update("minimum", "Lower the elements to `values`, where those are less.")


@attrs.define(eq=False)
class Indexer:
    """`x.at`, whose brackets select the elements to update."""

    _array: Any

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._array, key)


class ArrayMethods(Operators):
    """The methods that tensors and expressions share. Each has `_updated` and `_is_shared`."""

    __slots__ = ()

    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    sum, mean = _reduction("sum"), _reduction("mean")
    max, min = _reduction("max"), _reduction("min")
    prod, std, var, any, all = map(_as_in_numpy, ("prod", "std", "var", "any", "all"))
    argmax, argmin, argsort = map(_as_in_numpy, ("argmax", "argmin", "argsort"))
    cumsum, cumprod, dot, trace = map(_as_in_numpy, ("cumsum", "cumprod", "dot", "trace"))
    clip, round, take, repeat = map(_as_in_numpy, ("clip", "round", "take", "repeat"))
    copy, ravel, flatten, squeeze = map(_as_in_numpy, ("copy", "ravel", "ravel", "squeeze"))
    swapaxes, diagonal, nonzero = map(_as_in_numpy, ("swapaxes", "diagonal", "nonzero"))
    mT = property(_as_in_numpy("matrix_transpose"))

    __iadd__, __isub__ = _in_place("add", "+"), _in_place("subtract", "-")
    __imul__, __itruediv__ = _in_place("multiply", "*"), _in_place("divide", "/")
    __ifloordiv__, __imod__ = _in_place("floor_divide", "//"), _in_place("remainder", "%")
    __ipow__, __imatmul__ = _in_place("power", "**"), _in_place("matmul", "@")
    __iand__, __ior__ = _in_place("bitwise_and", "&"), _in_place("bitwise_or", "|")
    __ilshift__, __irshift__ = _in_place("left_shift", "<<"), _in_place("right_shift", ">>")
    __ixor__ = _in_place("bitwise_xor", "^")

    @property
    def at(self) -> Indexer:
        """For updates as in JAX: `x.at[index].set(values)`, `.add`, `.max` and `.min`."""
        return Indexer(self)

    def astype(self, dtype: Any) -> Self:
        return cast(Self, self._apply("cast", self, dtype))

    def reshape(self, *shape: Any) -> Self:
        return cast(Self, self._apply("reshape", self, shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> Self:
        if axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)) and is_users(sys._getframe(1)):
            raise TraceError(
                f"transpose{axes} changes nothing in NumPy, where it gives the order of all axes, "
                "and swaps two axes in PyTorch; write .T for a matrix, or else use moveaxis"
            )
        result: Self = self._apply("transpose", self, axes[0] if len(axes) == 1 else axes or None)
        return result

    @property
    def T(self) -> Self:
        return self.transpose()
