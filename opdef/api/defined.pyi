"""What a type checker sees of a user's operator. It does not exist at run time."""

# mypy: disable-error-code="override, overload-overlap, overload-cannot-match"
# ruff: noqa: E501
# fmt: off

from collections.abc import Callable
from typing import Any, Concatenate, Generic, Never, ParamSpec, TypeAlias, TypeVar, overload

from opdef.api.op import Op
from strategies import Target

_F = TypeVar("_F", covariant=True)
_G = TypeVar("_G", covariant=True)
_P = ParamSpec("_P")
_A = ParamSpec("_A")

# Computes that can be called with so many inputs, whatever their annotations.
_Of0: TypeAlias = Callable[[], Any]
_Of1: TypeAlias = Callable[[Never], Any]
_Of2: TypeAlias = Callable[[Never, Never], Any]
_Of3: TypeAlias = Callable[[Never, Never, Never], Any]
_Of4: TypeAlias = Callable[[Never, Never, Never, Never], Any]
_Of5: TypeAlias = Callable[[Never, Never, Never, Never, Never], Any]
_Of6: TypeAlias = Callable[[Never, Never, Never, Never, Never, Never], Any]
_OfMore: TypeAlias = Callable[Concatenate[Never, Never, Never, Never, Never, Never, Never, ...], Any]

class Defined(Op, Generic[_F, _G, _A]):
    """`_F` and `_G` are both the compute without its attrs, and `_A` the schema's parameters."""

    # The compute's own signature.
    @overload
    def __call__(self: Defined[Callable[_P, Any], Any, _A], /, *args: _P.args, **named: _P.kwargs) -> Any: ...

    # Arrays in place of its tensors, and then the attrs.
    @overload
    def __call__(self: Defined[_Of0, Any, _A], /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of1, Any, _A], a: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of2, Any, _A], a: Any, b: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of3, Any, _A], a: Any, b: Any, c: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of4, Any, _A], a: Any, b: Any, c: Any, d: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of5, Any, _A], a: Any, b: Any, c: Any, d: Any, e: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...
    @overload
    def __call__(self: Defined[_Of6, Any, _A], a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, /, *args: _A.args, **named: _A.kwargs) -> Any: ...

    # Python's types cannot join two sets of keywords, so where inputs are optional any will do.
    @overload
    def __call__(self: Defined[_Of0, _Of1, _A], /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_Of1, _Of2, _A], a: Any, /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_Of2, _Of3, _A], a: Any, b: Any, /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_Of3, _Of4, _A], a: Any, b: Any, c: Any, /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_Of4, _Of5, _A], a: Any, b: Any, c: Any, d: Any, /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_Of5, _Of6, _A], a: Any, b: Any, c: Any, d: Any, e: Any, /, *args: Any, **named: Any) -> Any: ...
    @overload
    def __call__(self: Defined[_OfMore, Any, _A], /, *args: Any, **named: Any) -> Any: ...

    # Nor can they add a keyword to a signature.
    @overload
    def __call__(self, /, *args: Any, out: Any, target: Target | str | None = None, **named: Any) -> Any: ...
    @overload
    def __call__(self, /, *args: Any, target: Target | str | None, **named: Any) -> Any: ...
