"""Loops over complex values, as loops over their parts. So no loop's state is ever complex."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from topi.computes.elementwise import maths
from topi.computes.loops.bodies import Step
from topi.computes.loops.carry import split_binop
from topi.computes.loops.monoid import ComplexState, asked_dtypes, per_component
from topi.ir import DType, Scalar, Values, scalar
from topi.ir.dtypes import is_complex, part_dtype
from topi.util import trees

F = TypeVar("F", bound=Callable[..., Any])


def split(values: Values, dtypes: Sequence[DType] = ()) -> tuple[Any, ...]:
    """Replace each of `values` whose dtype is complex, here or in `dtypes`, by its two parts."""
    parts: list[Any] = []
    for x, dtype in zip(values, dtypes or [x.dtype for x in values]):
        parts += [maths.real(x), maths.imag(x)] if is_complex(dtype) else [x]
    return tuple(parts)


def joined(parts: Iterable[Any], dtypes: Iterable[DType]) -> list[Any]:
    """Undo `split`: take a value of each of `dtypes` from `parts`, and two for a complex one."""
    rest = iter(parts)
    return [maths.from_parts(x, next(rest)) if is_complex(t) else x for t, x in zip(dtypes, rest)]


def real_step(step: Step, start: Values, elements: Values) -> Step:
    """Turn a `step` on values like `start` and `elements` into a step on their parts."""

    def on_reals(state: Values, element: Values) -> tuple[Values, Values]:
        given = joined([*state, *element], [x.dtype for x in (*start, *elements)])
        if not isinstance(state[0], Scalar):
            update, emit = step(given[: len(start)], given[len(start) :])
        else:
            names = scalar.variables("state", start), scalar.variables("late", elements)
            values = dict(zip([*names[0], *names[1]], given))
            update, emit = (scalar.replace(some, values) for some in step(*names))
        return split(update), split(emit)

    return on_reals


def on_parts(fold: F) -> F:
    """Extend `scanop` or `reduce` to a complex state, by calling it again on the parts."""

    @functools.wraps(fold)
    def paired(*args: Any, **named: Any) -> Any:
        try:
            return fold(*args, **named)
        except ComplexState as found:
            (dtypes,) = found.args
        return _fold_parts(fold, inspect.signature(fold).bind(*args, **named).arguments, dtypes)

    return cast(F, paired)


def _fold_parts(fold: Callable[..., Any], given: dict[str, Any], dtypes: Sequence[DType]) -> Any:
    """Call `fold` with the arguments `given`, split into the parts of a state of `dtypes`."""
    structure = trees.structure(given["data"])

    def binop(*operands: Values) -> Any:
        whole = (joined(x, dtypes) for x in operands)
        return split(split_binop(given["binop"], structure, *whole), dtypes)

    data, asked = trees.leaves(given["data"]), asked_dtypes(given.get("dtype"), structure)
    data = [maths.cast(x, t) if is_complex(t) else x for x, t in zip(data, dtypes)]
    each = [[part_dtype(t)] * 2 if is_complex(t) else [own] for t, own in zip(dtypes, asked)]
    changes = {"data": split(data, dtypes), "binop": binop, "dtype": tuple(trees.leaves(each))}
    for what in ("identity", "initial"):
        if given.get(what) is not None:
            changes[what] = split(per_component(given[what], structure, dtypes, what), dtypes)
    found = fold(**given | changes)
    if given.get("return_final"):
        return tuple(trees.unflatten(structure, joined(x, dtypes)) for x in found)
    return trees.unflatten(structure, joined(found, dtypes))
