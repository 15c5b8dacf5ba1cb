"""Python's operators and NumPy's ufuncs, for everything that is traced."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, Self

from topi.errors import TraceError
from topi.ir import hints
from topi.ir.callers import is_users

_UFUNC_ALIASES = {"absolute": "abs", "invert": "bitwise_not", "conjugate": "conj"}
_UFUNC_OPTIONS = {"sign": {"propagate_nan": True}}  # What gives a function NumPy's meaning.

# True while a compute is traced. There `n == 3` is a run-time question; elsewhere it is False.
tracing: ContextVar[bool] = ContextVar("tracing", default=False)

# The functions of `topi` by name. They are built on the IR, so `topi` itself enters them here.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def call(name: str, *operands: Any, **options: Any) -> Any:
    """Call the function that a Python operator, a method or a NumPy ufunc stands for."""
    if name not in FUNCTIONS:
        raise TraceError(f"numpy.{name} cannot be traced; topi offers {', '.join(FUNCTIONS)}")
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
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_not")
    real, imag, conj = property(_unary("real")), property(_unary("imag")), _unary("conj")

    def __eq__(self, other: object) -> Any:
        return self._apply("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return self._apply("not_equal", self, other)

    def __hash__(self) -> int:
        """Hashes are distinct, so dicts and sets never reach the elementwise `==`. Lists would."""
        if tracing.get() and is_users(sys._getframe(1)):
            raise TraceError(hints.AS_KEY)
        return id(self) >> 4

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TraceError(f"only a plain call of numpy.{ufunc.__name__} can be traced")
        name = _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__)
        return self._apply(name, *operands, **_UFUNC_OPTIONS.get(name, {}))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), *_: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name.startswith("__"):  # An operator of a PyTorch tensor, as in `weights[traced]`.
            raise TraceError(hints.refusal(args[0], "a tensor"))
        raise TraceError(f"PyTorch's {name} cannot be traced; {hints.advice(name, FUNCTIONS)}")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TraceError(
            "a traced value has no data for NumPy to read; use the topi or opdef function "
            "of that name, or topi.extern to call a library"
        )

    def __bool__(self) -> bool:
        raise TraceError(
            "a traced value is not known until run time, so Python cannot branch on it: write "
            "topi.where(c, a, b) for `if`, &, | and ~ for `and`, `or` and `not`, and "
            "topi.maximum or topi.minimum for `max` or `min`"
        )

    def __float__(self) -> float:
        raise TraceError(
            "a traced value is not a Python number: use topi.cast for `float` or `int`, "
            "and topi.exp and the like for the math module"
        )

    def __int__(self) -> int:
        return int(float(self))


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, *, out: None = None, **options: Any) -> Any:
        if out is not None:  # NumPy's function of this name calls the method with out=None.
            raise TraceError(f"{name}: out= goes with arrays, not with expressions or tensors")
        return self._apply(name, self, axis=axis, **options)

    method.__name__ = name
    method.__doc__ = f"`opdef.{name}` of this, with the same options."
    return method


def _in_place(name: str, sign: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if is_users(frame := sys._getframe(1)) and self._is_shared(frame):
            raise TraceError(
                f"`y {sign}= ...` would also change another array that shares memory with y, but "
                f"traced values are immutable; write `y = y {sign} ...` for a new y, and change "
                "a part of an array with where, concatenate or scatter"
            )
        return self._apply(name, self, other)

    return method


class ArrayMethods(Operators):
    """The methods that tensors and expressions share."""

    __slots__ = ()

    sum, mean = _reduction("sum"), _reduction("mean")
    max, min = _reduction("max"), _reduction("min")

    __iadd__, __isub__ = _in_place("add", "+"), _in_place("subtract", "-")
    __imul__, __itruediv__ = _in_place("multiply", "*"), _in_place("divide", "/")
    __ifloordiv__, __imod__ = _in_place("floor_divide", "//"), _in_place("remainder", "%")
    __ipow__, __imatmul__ = _in_place("power", "**"), _in_place("matmul", "@")
    __iand__, __ior__ = _in_place("bitwise_and", "&"), _in_place("bitwise_or", "|")
    __ilshift__, __irshift__ = _in_place("left_shift", "<<"), _in_place("right_shift", ">>")
    __ixor__ = _in_place("bitwise_xor", "^")

    def _is_shared(self, frame: FrameType) -> bool:
        """Whether the user's `frame` could see a write to this by another name, in NumPy."""
        raise NotImplementedError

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
