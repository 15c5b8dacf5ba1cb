"""Calls as a type checker should see them. mypy reads this file, and nothing runs it.

Each mistake has an ignore comment, which strict mypy reports if the line is no error.
"""

from collections.abc import Sequence
from typing import Any, assert_type

import attrs
import numpy as np
from numpy.typing import NDArray

import opdef
import opdef.testing
import topi


def built_ins(x: NDArray[Any], graph: opdef.Expr, traced: topi.Tensor, unknown: Any) -> None:
    assert_type(opdef.cumsum(x, axis=0, dtype="float32", out=x, target="llvm"), NDArray[Any])
    assert_type(opdef.where(x > 0, 1.5, [1, 2]), NDArray[Any])
    assert_type(opdef.concatenate([x, x]), NDArray[Any])
    assert_type(opdef.transpose(opdef.reshape(x, ("n", -1)), [1, 0]), NDArray[Any])
    assert_type(opdef.unique(np.ones(3)), tuple[NDArray[Any], ...])
    assert_type(opdef.add(graph, x), opdef.Expr)
    assert_type(opdef.add(x, traced), Any)
    assert_type(opdef.exp(unknown), Any)
    opdef.check(opdef.cumsum, targets=opdef.testing.available_targets())

    opdef.cumsum(x, axes=0)  # type: ignore[call-overload]
    opdef.cumsum(x, axis="rows")  # type: ignore[call-overload]
    opdef.pad(x, 1, mode="mirror")  # type: ignore[call-overload]
    opdef.add(x)  # type: ignore[call-overload]
    opdef.cumsumm(x)  # type: ignore[attr-defined]
    topi.cumsumm(traced)  # type: ignore[attr-defined]


@attrs.frozen
class Options:
    axis: int = opdef.attr(-1)


@opdef.define
def mix(a: topi.Tensor, b: topi.Tensor) -> Any:
    return a + b


@opdef.define(name="other")
def loose(a: Any, b: Any) -> Any:
    return a + b


@opdef.define(attrs=Options)
def joined(attrs: Options, parts: Sequence[topi.Tensor]) -> Any:
    return topi.concatenate(parts, attrs.axis)


@opdef.define(attrs=Options)
def started(attrs: Options, x: topi.Tensor, initial: topi.Tensor | None = None) -> Any:
    return topi.cumsum(x, attrs.axis, initial=initial)


def users_operators(x: NDArray[Any], traced: topi.Tensor) -> None:
    mix(x, x)
    mix(traced, b=traced)
    mix(x, x, out=x)
    loose(b=x, a=x)
    joined([x, x], axis=0)
    joined([x, x], 0, target="llvm")
    started(x, initial=x, axis=0)
    opdef.check(mix, x, x)

    mix(x)  # type: ignore[call-overload]
    mix(x, x, x)  # type: ignore[call-overload]
    loose(x, c=x)  # type: ignore[call-overload]
    joined([x, x], axes=0)  # type: ignore[call-overload]
    joined([x, x], axis="rows")  # type: ignore[call-overload]
    started()  # type: ignore[call-overload]

    running_or = opdef.define_scan("running_or", lambda a, b: a | b, 0)
    assert_type(running_or(x, exclusive=True), NDArray[Any])
    running_or(x, axes=0)  # type: ignore[call-overload]
