"""Loops over complex values, as loops over their parts. So no loop's state is ever complex."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar, cast

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor
from topi.computes.loops.carry import split_binop, split_step
from topi.computes.loops.monoid import asked_dtypes, spread
from topi.errors import TypeInferenceError
from topi.ir.dtypes import DType, complex_dtype, is_complex, part_dtype
from topi.util import trees

F = TypeVar("F", bound=Callable[..., Any])
Arguments = dict[str, Any]


class _TurnsComplex(Exception):
    """A binop or a step gave complex values where reals were expected, at these leaves."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.flags = list(map(_has_complex, values))


def on_parts(loop: F) -> F:
    """`loop`, which is `scanop`, `reduce` or `recur`, for complex values too."""
    signature = inspect.signature(loop)
    run = _recur if "step" in signature.parameters else _fold

    @functools.wraps(loop)
    def paired(*args: Any, **named: Any) -> Any:
        arguments = signature.bind(*args, **named).arguments
        given = arguments.get("step", arguments.get("binop"))
        return run(loop, arguments) if callable(given) else loop(**arguments)

    return cast(F, paired)


def _has_complex(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return isinstance(value, complex) or kind == "c"


def split(values: Iterable[Any], flags: Iterable[bool]) -> tuple[Any, ...]:
    """`values`, with two parts in the place of each one that is flagged."""
    pairs = ((maths.real(x), maths.imag(x)) if flag else (x,) for x, flag in zip(values, flags))
    return tuple(part for pair in pairs for part in pair)


def joined(parts: Iterable[Any], flags: Iterable[bool], structure: trees.Structure) -> Any:
    """The inverse of `split`, nested as `structure`."""
    rest = iter(parts)
    values = (maths.from_parts(next(rest), next(rest)) if flag else next(rest) for flag in flags)
    return trees.unflatten(structure, values)


def _starts(values: Iterable[Any], flags: Iterable[bool]) -> tuple[Any, ...]:
    """`split` for identities and initial states, which may be functions of a dtype."""

    def part(take: Callable[[Any], Any], x: Any) -> Any:
        if callable(x):
            return lambda dtype: part(take, x(complex_dtype(dtype)))
        return take(maths.from_parts(maths.real(x := as_tensor(x)), maths.imag(x)))

    pairs = zip(values, flags)
    each = ([part(maths.real, x), part(maths.imag, x)] if flag else [x] for x, flag in pairs)
    return tuple(x for some in each for x in some)


def _fold(loop: Callable[..., Any], arguments: Arguments) -> Any:
    data, binop, initial = arguments["data"], arguments["binop"], arguments.get("initial")
    structure, leaves = trees.structure(data), trees.leaves(data)
    asked = asked_dtypes(arguments.get("dtype"), structure)
    seeds = spread(initial, structure, "initial")
    found = [
        _has_complex(x) or any(map(_has_complex, trees.leaves(s))) for x, s in zip(leaves, seeds)
    ]

    def watched(early: Any, late: Any) -> Any:
        result = binop(early, late)
        if trees.structure(result) == structure and any(map(_has_complex, trees.leaves(result))):
            raise _TurnsComplex(trees.leaves(result))
        return result

    while True:
        dtypes = [
            complex_dtype(as_tensor(x).dtype) if wanted is None and flag else wanted
            for x, wanted, flag in zip(leaves, asked, found)
        ]
        try:
            if any(x is not None and is_complex(x) for x in dtypes):
                return _fold_parts(loop, arguments, dtypes)
            return loop(**arguments | {"binop": functools.wraps(binop, updated=())(watched)})
        except _TurnsComplex as turned:
            for wanted in (x for x, flag in zip(asked, turned.flags) if flag and x is not None):
                if not is_complex(wanted):
                    message = f"dtype: {wanted} was asked for, but binop gives complex numbers"
                    raise TypeInferenceError(message) from None
            found = [a or b for a, b in zip(found, turned.flags)]


def _fold_parts(
    loop: Callable[..., Any], arguments: Arguments, dtypes: Sequence[DType | None]
) -> Any:
    data, flags = arguments["data"], [x is not None and is_complex(x) for x in dtypes]
    structure = trees.structure(data)

    def binop(early: Any, late: Any) -> Any:
        operands = (joined(x, flags, (None,) * len(flags)) for x in (early, late))
        results = split_binop(arguments["binop"], structure, *operands)
        _require_real(results, flags)
        return split(results, flags)

    def component(value: Any, k: int, what: str) -> Any:
        return (
            (lambda dtype: spread(value(dtype), structure, what)[k]) if callable(value) else value
        )

    wide = [
        maths.cast(x, t) if flag else x for x, t, flag in zip(trees.leaves(data), dtypes, flags)
    ]
    asked = zip(asked_dtypes(arguments.get("dtype"), structure), flags)
    each = ([None if x is None else part_dtype(x)] * (1 + flag) for x, flag in asked)
    changes = {"data": split(wide, flags), "binop": binop, "dtype": tuple(chain(*each))}
    for what in ("identity", "initial"):
        if arguments.get(what) is not None:
            values = enumerate(spread(arguments[what], structure, what))
            changes[what] = _starts((component(x, k, what) for k, x in values), flags)
    result = loop(**arguments | changes)
    if arguments.get("return_final"):
        return tuple(joined(x, flags, structure) for x in result)
    return joined(result, flags, structure)


def _require_real(values: Sequence[Any], flags: Sequence[bool]) -> None:
    if any(_has_complex(x) and not flag for x, flag in zip(values, flags)):
        raise _TurnsComplex(values)


def _recur(loop: Callable[..., Any], arguments: Arguments) -> Any:
    initial, step = arguments["initial"], arguments["step"]
    flags = list(map(_has_complex, trees.leaves(initial)))

    def watched(state: Any, x: Any) -> Any:
        result = step(state, x)
        if any(map(_has_complex, trees.leaves(result))):
            raise _TurnsComplex(())
        return result

    if not any(flags) and not any(map(_has_complex, trees.leaves(arguments["data"]))):
        with contextlib.suppress(_TurnsComplex):
            return loop(**arguments | {"step": watched})
    while True:
        try:
            return _recur_parts(loop, arguments, flags)
        except _TurnsComplex as turned:
            flags = [a or b for a, b in zip(flags, turned.flags)]


def _recur_parts(loop: Callable[..., Any], arguments: Arguments, flags: Sequence[bool]) -> Any:
    initial, data = arguments["initial"], arguments["data"]
    given = list(map(_has_complex, trees.leaves(data)))
    ys: Any = None

    def step(state: Any, x: Any) -> Any:
        nonlocal ys
        state, x = (joined(*pair, (None,) * len(pair[1])) for pair in ((state, flags), (x, given)))
        update, ys = split_step(arguments["step"], initial, state, data, x)
        _require_real(update, flags)
        emitted = trees.leaves(ys)
        return split(update, flags), split(emitted, map(_has_complex, emitted))

    start, elements = _starts(trees.leaves(initial), flags), split(trees.leaves(data), given)
    final, emitted = loop(**arguments | {"step": step, "initial": start, "data": elements})
    return (
        final and joined(final, flags, trees.structure(initial)),
        joined(emitted, map(_has_complex, trees.leaves(ys)), trees.structure(ys)),
    )
