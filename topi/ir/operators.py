"""Python's operators and NumPy's ufuncs, for everything that is traced."""

from collections.abc import Callable
from typing import Any

from topi.errors import TraceError
from topi.ir import hints

_UFUNC_ALIASES = {"absolute": "abs", "invert": "bitwise_not", "conjugate": "conj"}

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

    # Hashes are distinct, so dicts and sets never reach the elementwise `==`. Lists would.
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TraceError(f"only a plain call of numpy.{ufunc.__name__} can be traced")
        return self._apply(_UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__), *operands)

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


class ArrayMethods(Operators):
    """The reductions that tensors and expressions have as methods."""

    __slots__ = ()

    sum, mean = _reduction("sum"), _reduction("mean")
    max, min = _reduction("max"), _reduction("min")
