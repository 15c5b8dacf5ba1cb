"""The errors. Each derives from `OpdefError` and from the built-in that a user would catch."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
OWN_PACKAGES = ("opdef", "strategies", "topi")

__all__ = [
    "OpdefError", "AttrError", "TypeInferenceError", "AxisError", "RangeError", "TraceError",
    "DefinitionError", "UnknownOpError", "ArgumentError", "BoundsError", "DispatchError",
    "ParseError", "CheckError", "UnsupportedError", "GradientError", "LinAlgError",
]  # fmt: skip


class OpdefError(Exception):
    """The base of every error that opdef raises on purpose."""


class AttrError(OpdefError, ValueError, TypeError):
    """An attribute is unknown, missing or has a bad value."""


class TypeInferenceError(OpdefError, TypeError, ValueError):
    """Shapes or dtypes do not fit an operator."""


class AxisError(TypeInferenceError, IndexError):
    """An axis is out of range."""


class RangeError(TypeInferenceError, OverflowError):
    """An integer does not fit its dtype: a Python int, or a running sum or product."""


class TraceError(OpdefError, TypeError):
    """A compute asked for something that is not known until the kernel runs."""


class DefinitionError(OpdefError, ValueError, TypeError):
    """An operator is declared wrongly."""


class UnknownOpError(OpdefError, KeyError):
    """No operator has this name."""

    __str__ = Exception.__str__


class ArgumentError(OpdefError, TypeError, ValueError):
    """An input array or `out` cannot be used."""


class NotNumbers(ArgumentError):
    """An input is no array of numbers. A call that meets this tries it as labels or dates."""


class BoundsError(OpdefError, IndexError):
    """An index is out of range."""


class LinAlgError(OpdefError, np.linalg.LinAlgError):
    """A matrix is singular, or is not positive definite."""


class DispatchError(OpdefError, ValueError, RuntimeError):
    """A target is malformed, unavailable here, or has no implementation."""


class ParseError(OpdefError, ValueError):
    """A graph's text, or an ONNX model, is malformed."""


class UnsupportedError(OpdefError, NotImplementedError):
    """A well-formed model needs something that opdef lacks."""


class GradientError(OpdefError, TypeError, ValueError):
    """A gradient cannot be derived, or a registered one or a cotangent does not fit."""


class NeedsTensors(GradientError):
    """A call on scalars needs tensors. A loop that meets this traces its step on 0-d tensors."""


class CheckError(OpdefError, AssertionError):
    """`opdef.check` found a fault."""


class blaming(AbstractContextManager[Any]):
    """A context manager that puts `name` before the message of any opdef error raised in it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __exit__(self, cls: object, error: object, traceback: object) -> None:
        if isinstance(error, OpdefError) and not str(error).startswith(f"{self._name}: "):
            error.args = (f"{self._name}: {error}",)


def hide_own_frames(error: BaseException) -> None:
    """Drop opdef's frames from the traceback, unless OPDEF_FULL_TRACEBACK is set.

    An error that opdef's own code raised by accident keeps them all.
    """
    entries, entry = [], error.__traceback__
    while entry:
        is_own = entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in OWN_PACKAGES
        entries.append(None if is_own else entry)
        entry = entry.tb_next
    on_purpose = isinstance(error, OpdefError) or any(entries[-1:])
    if on_purpose and not os.environ.get("OPDEF_FULL_TRACEBACK"):
        for x in filter(None, reversed(entries)):
            entry = TracebackType(entry, x.tb_frame, x.tb_lasti, x.tb_lineno)
        error.__traceback__ = entry


def short_traceback(fn: F) -> F:
    """`fn`, whose errors go through `hide_own_frames`."""

    @functools.wraps(fn)
    def entry(*args: Any, **named: Any) -> Any:
        try:
            return fn(*args, **named)
        except Exception as error:
            hide_own_frames(error)
            raise

    return cast(F, entry)
