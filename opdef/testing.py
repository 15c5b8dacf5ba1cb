"""Helpers for testing your own operators or target with pytest."""

import re
from typing import Any

from opdef.checking import conformance
from opdef.conversions import type_of
from opdef.graph.expr import Function
from opdef.graph.queries import infer_type
from strategies.target import DEFAULT_TARGETS, Target, unavailable
from topi.errors import TypeInferenceError, UnsupportedError
from topi.ir import TensorType, TupleType

__all__ = [
    "assert_type", "assert_type_error", "available_targets", "conformance_tests",
    "parametrize_targets",
]  # fmt: skip


def available_targets() -> list[str]:
    """The targets among generic, llvm, the CUDA emulator and cuda that can run here."""
    return [text for text in DEFAULT_TARGETS if not unavailable(text)]


def parametrize_targets(*targets: Any) -> Any:
    """Decorate a test that takes `target`, to run it on `targets` or on the default targets.

    A target that cannot run here is skipped, with the reason. Bare `@parametrize_targets` works.
    """
    import pytest  # The assertions work without it.

    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])
    params = []
    for target in map(Target, targets or DEFAULT_TARGETS):
        reason = unavailable(target)
        marks = [pytest.mark.skip(reason=reason)] if reason else []
        params.append(pytest.param(str(target), id=str(target), marks=marks))
    return pytest.mark.parametrize("target", params)


def conformance_tests(target: Target | str, *, complete: bool = False) -> Any:
    """A pytest test that holds `target` to opdef's rules for results. Name it `test_...`.

    What the back end refuses is skipped, with the refusal, unless it should be `complete`.
    A target that cannot run here fails.
    """
    import pytest

    def test(case: str) -> None:
        try:
            conformance.CASES[case](Target(target))
        except UnsupportedError as error:
            if complete:
                raise
            pytest.skip(str(error))

    return pytest.mark.parametrize("case", conformance.CASES)(test)


def assert_type(value: Any, expected: Any, dtype: Any = None) -> None:
    """Assert the type of an expression, or of a function's result.

    `expected` is a type or a tuple of types, or a shape if `dtype` is given.
    """
    __tracebackhide__ = True
    wanted = type_of(expected) if dtype is None else TensorType(expected, dtype)
    found = infer_type(value)
    if isinstance(value, Function) and isinstance(wanted, TensorType | TupleType):
        found = found.ret_type
    if found != wanted:
        raise AssertionError(f"expected the type {wanted}, but inferred {found}")


def assert_type_error(value: Any, match: str = "") -> TypeInferenceError:
    """Assert that `value` has no type, with a message in which the regex `match` is found."""
    __tracebackhide__ = True
    try:
        found = infer_type(value)
    except TypeInferenceError as error:
        # The lines after the first quote the caller's source, which may hold `match` itself.
        if not re.search(match, str(error).partition('\n  File "')[0]):
            raise AssertionError(f"expected a type error with {match!r}, got: {error}") from error
        return error
    raise AssertionError(f"expected a type error, but inferred {found}")
