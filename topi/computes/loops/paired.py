"""Loops over complex values, as loops over their parts. So no loop's state is ever complex."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any, TypeVar, cast

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor
from topi.computes.loops.carry import split_binop, split_step
from topi.computes.loops.monoid import asked_dtypes, spread
from topi.errors import TypeInferenceError
from topi.ir.dtypes import complex_dtype, is_complex, part_dtype
from topi.ir.scalar import Scalar
from topi.util import trees

F = TypeVar("F", bound=Callable[..., Any])
Arguments = dict[str, Any]


class _TurnsComplex(Exception):
    """A binop or a step gave complex values where reals were expected, at the leaves `places`."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.places = {k for k, x in enumerate(values) if _has_complex(x)}


def on_parts(loop: F) -> F:
    """Extend `scanop`, `reduce` or `recur` to complex values, by looping over their parts."""
    signature = inspect.signature(loop)
    run = _recur if "step" in signature.parameters else _fold

    @functools.wraps(loop)
    def paired(*args: Any, **named: Any) -> Any:
        arguments = signature.bind(*args, **named).arguments
        if not callable(arguments.get("step", arguments.get("binop"))):
            return loop(**arguments)
        turned: set[int] = set()  # The leaves that earlier attempts have shown to be complex.
        while True:
            try:
                return run(loop, arguments, turned)
            except _TurnsComplex as error:
                turned |= error.places

    return cast(F, paired)


def _has_complex(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return isinstance(value, complex) or kind == "c"


def split(values: Iterable[Any], flags: Iterable[bool]) -> tuple[Any, ...]:
    """Replace each of `values` that is flagged by its real and its imaginary part."""
    pairs = ((maths.real(x), maths.imag(x)) if flag else (x,) for x, flag in zip(values, flags))
    return tuple(part for pair in pairs for part in pair)


def joined(parts: Iterable[Any], flags: Iterable[bool], structure: trees.Structure) -> Any:
    """Undo `split`: join flagged pairs of `parts` into complex values, nested as `structure`."""
    rest = iter(parts)
    values = (maths.from_parts(next(rest), next(rest)) if flag else next(rest) for flag in flags)
    return trees.unflatten(structure, values)


def _starts(values: Iterable[Any], flags: Iterable[bool]) -> tuple[Any, ...]:
    """Split flagged identities or initial states into parts. They may be functions of a dtype."""

    def part(take: Callable[[Any], Any], x: Any) -> Any:
        if callable(x):
            return lambda dtype: part(take, x(complex_dtype(dtype)))
        x = x if isinstance(x, Scalar) else as_tensor(x)
        return take(maths.from_parts(maths.real(x), maths.imag(x)))

    pairs = zip(values, flags)
    each = ([part(maths.real, x), part(maths.imag, x)] if flag else [x] for x, flag in pairs)
    return tuple(x for some in each for x in some)


def _fold(loop: Callable[..., Any], arguments: Arguments, turned: set[int]) -> Any:
    structure, leaves = trees.structure(arguments["data"]), trees.leaves(arguments["data"])
    asked = asked_dtypes(arguments.get("dtype"), structure)
    seeds, dtypes = spread(arguments.get("initial"), structure, "initial"), list(asked)
    for k, (x, wanted) in enumerate(zip(leaves, asked)):
        if wanted is None and (k in turned or any(map(_has_complex, trees.leaves((x, seeds[k]))))):
            dtypes[k] = complex_dtype(as_tensor(x).dtype)
        elif wanted is not None and k in turned and not is_complex(wanted):
            message = f"dtype: {wanted} was asked for, but binop gives complex numbers"
            raise TypeInferenceError(message)
    flags = [x is not None and is_complex(x) for x in dtypes]

    @functools.wraps(arguments["binop"], updated=())
    def watched(early: Any, late: Any) -> Any:
        result = arguments["binop"](early, late)
        if trees.structure(result) == structure:
            _require_real(trees.leaves(result), flags)
        return result

    if not any(flags):
        return loop(**arguments | {"binop": watched})

    def binop(early: Any, late: Any) -> Any:
        operands = (joined(x, flags, (None,) * len(flags)) for x in (early, late))
        results = split_binop(arguments["binop"], structure, *operands)
        _require_real(results, flags)
        return split(results, flags)

    def component(x: Any, k: int, what: str) -> Any:
        return (lambda dtype: spread(x(dtype), structure, what)[k]) if callable(x) else x

    wide = [maths.cast(x, t) if flag else x for x, t, flag in zip(leaves, dtypes, flags)]
    each = ([None if x is None else part_dtype(x)] * (1 + flag) for x, flag in zip(asked, flags))
    changes = {"data": split(wide, flags), "binop": binop, "dtype": tuple(chain(*each))}
    for what in ("identity", "initial"):
        if arguments.get(what) is not None:
            values = enumerate(spread(arguments[what], structure, what))
            changes[what] = _starts((component(x, k, what) for k, x in values), flags)
    result = loop(**arguments | changes)
    if arguments.get("return_final"):
        return tuple(joined(x, flags, structure) for x in result)
    return joined(result, flags, structure)


def _require_real(values: Sequence[Any], flags: Iterable[bool]) -> None:
    if any(_has_complex(x) and not flag for x, flag in zip(values, flags)):
        raise _TurnsComplex(values)


def _recur(loop: Callable[..., Any], arguments: Arguments, turned: set[int]) -> Any:
    initial, data = arguments["initial"], arguments["data"]
    flags = [k in turned or _has_complex(x) for k, x in enumerate(trees.leaves(initial))]
    given = list(map(_has_complex, trees.leaves(data)))

    def watched(state: Any, x: Any) -> Any:
        result = arguments["step"](state, x)
        _require_real(trees.leaves(result), repeat(False))
        return result

    if not (turned or any(flags) or any(given)):
        return loop(**arguments | {"step": watched})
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
