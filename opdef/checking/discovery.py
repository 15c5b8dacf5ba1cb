"""Where a check begins: the user's example or inputs that are found to work, and attrs to try."""

import cmath
import enum
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import attrs
import numpy as np

from opdef import tracing
from opdef.api.op import Op
from opdef.checking.case import Case, Fault, Refused, told
from opdef.checking.report import listed_types
from opdef.checking.runner import answer
from opdef.checking.values import Hint, Style, drawn
from opdef.definition import Declaration, schema
from topi.errors import CheckError
from topi.ir import Size
from topi.ir.dtypes import FLOAT32, INT64, as_dtype, doubled, is_float
from topi.util import trees

_AXIS = re.compile(r"(^|_)(axis|axes)\d*($|_)|^dims?\d*$")
_SHAPES = [(3, 4), (4, 4), (4,), (4, 2), (4, 3), (4, 2, 2), (4, 3, 3), (4, 4, 4), (2, 3, 4, 4), ()]
_MIXED_SHAPES = [(4, 4), (4,), (), (4, 4, 4), (8,)]
_DTYPES = [as_dtype(name) for name in ("float32", "int32", "bool")]
_RARE_DTYPES = [as_dtype(name) for name in ("float64", "int64", "uint8", "uint32", "uint64")]
_MAX_MIXTURES = 60  # The most combinations that are tried of shapes, of dtypes or of attrs.
_MAX_TRIES = 1500  # The most guesses that are traced.
_MAX_RUNS = 100  # The most guesses that are also run.


def attr_choices(case: Case, fixed: dict[str, Any]) -> dict[str, list[Any]]:
    """List the values worth trying for each attr that is not `fixed`. A default comes first."""
    choices = {}
    for field in (x for x in schema.fields_of(case.op.attrs) if x.alias not in fixed):
        kind, known = schema.annotations(case.op.attrs)[field.name], _choices(case, field)
        if known and (str in (kind, *get_args(kind)) or (kind is Any and type(known[0]) is str)):
            known += [word for word in _words(case, field.alias, known) if word not in known]
        choices[field.alias] = known
    return choices


def _choices(case: Case, field: Any) -> list[Any]:
    """List the default of an attr, and the values that its validator or annotation suggests."""
    like, default = case.arrays[0] if case.arrays else np.zeros((), FLOAT32), field.default
    if hasattr(default, "factory"):
        default = attrs.NOTHING if default.takes_self else default.factory()
    if (others := getattr(field.validator, "options", None)) is None:
        others = _values(schema.annotations(case.op.attrs)[field.name], field.alias, default, like)
    values = [] if default is attrs.NOTHING else [default]
    values += sorted(others, key=repr) if isinstance(others, set | frozenset) else others
    return list({repr(value): value for value in values}.values())


def _words(case: Case, name: str, known: list[Any]) -> list[str]:
    """Find the strings that the code compares the attr `name` with, or looks it up among."""
    met: list[Any] = []

    class Listener(str):
        __hash__ = str.__hash__
        __ne__ = object.__ne__  # Unlike that of `str`, it asks `__eq__`.

        def __eq__(self, other: object) -> bool:
            met.append(other)
            return False

    listening = case.with_attrs(case.named | {name: Listener()})
    refusal(listening)
    with suppress(Exception):
        answer(listening)
    # A lookup compares nothing, so take the other keys of each table that holds a known word.
    for function in filter(inspect.isfunction, (case.op.compute, case.reference)):
        nonlocals, globals_, *_ = inspect.getclosurevars(function)
        for table in (*function.__code__.co_consts, *nonlocals.values(), *globals_.values()):
            if isinstance(table, dict | set | frozenset | tuple):
                keys = sorted(key for key in table if type(key) is str)
                met += keys if any(key in known for key in keys) else []
    return list(dict.fromkeys(x for x in met if type(x) is str))


def _values(annotation: Any, name: str, default: Any, like: Any) -> list[Any]:
    """List values to try for the attr `name`, near its default. `like` is the first input."""
    origin, args = get_origin(annotation), get_args(annotation)
    axis = _AXIS.search(name)
    if origin in (Union, UnionType):
        return [value for arg in args for value in _values(arg, name, default, like)]
    if origin is Literal:
        return list(args)
    cls = origin or annotation
    if cls in (Any, str) and name.endswith("dtype"):
        cls = np.dtype
    elif cls is Any:
        cls = int if axis and not isinstance(default, tuple) else type(default)
    if cls is type(None):
        return [None]
    if cls is bool:
        return [False, True]
    if isinstance(cls, enum.EnumMeta):
        return list(cls)
    if cls is np.dtype:
        wide = doubled(like.dtype) if is_float(like.dtype) else INT64
        return [wide.name, np.dtype(f"{wide.kind}{wide.itemsize // 2}").name]
    if cls is int and axis:
        return [*range(like.ndim - 1), -1] if default == -1 else [*range(like.ndim), -1]
    if cls is int and isinstance(default, int):
        return [default + 1, default - 1][: 1 + (default > 1)]
    is_finite = isinstance(default, int | float | complex) and cmath.isfinite(default)
    if cls in (float, complex) and is_finite:
        # Half of a tiny epsilon would change too little to see.
        return [default / 2 or 0.5, *[0.25] * (0 < abs(default) < 0.01)]
    if cls in (int, float, complex):
        return [2, 1, 5] if cls is int else [0.5, 2.0]
    return _tuples(args, name, default, like) if cls in (tuple, list, Sequence) else []


def _tuples(args: tuple[Any, ...], name: str, default: Any, like: Any) -> list[tuple[Any, ...]]:
    """List values to try for the tuple attr `name`, whose items have the annotations `args`."""
    kind, is_fixed = args[0] if args else Any, len(args) > 1 and args[-1] is not ...
    if isinstance(default, tuple | list) and default:
        first = tuple(default)
    elif is_fixed or kind not in (int, Any, int | Size):
        kinds = args if is_fixed else [kind] * like.ndim
        options = [_values(x, name, attrs.NOTHING, like) for x in kinds]
        first = tuple(values[k % len(values)] for k, values in enumerate(options) if values)
    elif _AXIS.search(name):
        return [tuple(range(like.ndim))[::-1]]
    else:
        return [(-1,), (2, *like.shape), (1, 2), (2,), tuple(range(2, 2 + like.ndim))]
    changed = [
        (*first[:k], value, *first[k + 1 :])
        for k, item in enumerate(first)
        for value in _values(args[k] if is_fixed else kind, name, item, like)
    ]
    return [first, *changed, first[::-1], *[first[:-1], first + first[-1:]] * (not is_fixed)]


def with_required(case: Case) -> list[Case]:
    """List versions of `case` with guesses for the attrs that have no default and no value yet."""
    required = (x for x in schema.fields_of(case.op.attrs) if x.default is attrs.NOTHING)
    guessed = {x.alias: _choices(case, x) for x in required if x.alias not in case.named}
    for name in (name for name, values in guessed.items() if not values):
        raise CheckError(
            f"the attr {name!r} has no default, and its annotation suggests no value; "
            f"give one, as in opdef.check(op, attrs={{{name!r}: ...}})"
        )
    picks = itertools.islice(itertools.product(*guessed.values()), _MAX_MIXTURES)
    return [case.with_attrs(case.named | dict(zip(guessed, pick))) for pick in picks]


def refusal(case: Case) -> str | None:
    """Why the schema, the relation or the compute does not take `case`, or None if all do."""
    try:
        if case.op.rel is not None:
            tracing.related_type(case.op, case.options, case.types())
        case.computed_type()
    except Exception as error:  # On a rank that it was not written for, code may raise anything.
        return told(error)
    return None


def forms(op: Declaration) -> list[tuple[Any, ...]]:
    """List the nestings of inputs to try: with every optional input, and with none.

    None marks a tensor, and False an input that is left out. A `Sequence` holds two tensors.
    """
    full = tuple((None, None) if name in op.sequences else None for name in op.inputs)
    bare = tuple(name not in op.optional and part for name, part in zip(op.inputs, full))
    return list(dict.fromkeys([full, bare]))


def guesses(op: Declaration, form: tuple[Any, ...], fixed: dict[str, Any]) -> Iterator[Case]:
    """Yield calls of `op` on zeros nested as `form`, the most usual shapes and dtypes first."""
    count = trees.leaves(form).count(None)
    shapes = [(shape,) * count for shape in _SHAPES]
    shapes[3:3] = _mixtures(_MIXED_SHAPES, count)
    dtypes = [(dtype,) * count for dtype in _DTYPES + _RARE_DTYPES]
    dtypes[1:1] = _mixtures(_DTYPES, count)
    pairs = itertools.product(enumerate(dict.fromkeys(shapes)), enumerate(dict.fromkeys(dtypes)))
    ordered = sorted(pairs, key=lambda pair: pair[0][0] + pair[1][0])
    bare = (Case(op, form, tuple(map(np.zeros, s, d)), fixed) for (_, s), (_, d) in ordered)
    return itertools.islice((x for case in bare for x in with_required(case)), _MAX_TRIES)


def examples(op: Declaration) -> Iterator[Case]:
    """Yield a call that `op` accepts with its optional inputs, and one without, where found."""
    for form in forms(op):
        with suppress(CheckError):  # An attr has no value to try.
            yield from itertools.islice(itertools.filterfalse(refusal, guesses(op, form, {})), 1)


def _mixtures(options: Sequence[Any], count: int) -> list[tuple[Any, ...]]:
    """Tuples of `count` options, in which all but one or two items are the first option."""
    found = []
    for changed in (1, 2)[: max(count - 1, 0)]:
        for kinds in itertools.product(options[1:], repeat=changed):
            for places in itertools.combinations(reversed(range(count)), changed):
                chosen = dict(zip(places, kinds))
                found.append(tuple(chosen.get(k, options[0]) for k in range(count)))
    return found[:_MAX_MIXTURES]


class Example(NamedTuple):
    """A call to vary, the range of values for each of its arrays, and whether the user gave it."""

    case: Case
    hints: list[Hint]
    is_given: bool


def given(op: Op, inputs: Sequence[Any], fixed: dict[str, Any]) -> list[Example]:
    """Make an example of the user's `inputs`. A required attr that is not `fixed` gets a guess.

    A second example has no keyword-only inputs, in case a reference or a strategy lacks those.
    """
    cases = with_required(Case.of(op, inputs, fixed))
    case = next((case for case in cases if not refusal(case)), cases[0])
    schema.instantiate(op.attrs, (), case.named)  # Bad attrs raise here.
    hints = [Hint.of(x, x.size == 1 < case.size) for x in case.arrays]
    bare = Case.of(op, inputs[: len(op.inputs)], case.named)
    is_needed = case.reference is not op.reference or op.strategies.latest()
    if len(bare.arrays) == len(case.arrays) or not is_needed or refusal(bare):
        return [Example(case, hints, True)]
    return [Example(case, hints, True), Example(bare, hints[: len(bare.arrays)], False)]


def found(op: Op, fixed: dict[str, Any]) -> list[Example]:
    """Search for two examples that `op` runs on: with its optional inputs, and without them."""
    results, reasons, nestings = list[Example](), list[str](), forms(op)
    schema.instantiate(op.attrs, (), next(guesses(op, nestings[0], fixed)).named)
    for form in nestings:
        results += itertools.islice(_search(guesses(op, form, fixed), reasons), 1)
    if not results:
        advice = "give some, as in opdef.check(op, x)"
        raise CheckError(f"found no inputs that it accepts; {advice}\n  {reasons[0]}")
    return results


def _search(cases: Iterable[Case], reasons: list[str]) -> Iterator[Example]:
    """Yield an example for each guess that runs. Add why the other guesses fail to `reasons`."""
    runs = 0
    for guess in cases:
        if reason := refusal(guess):
            reasons.append(f"for {listed_types(guess)}: {reason}")
            continue
        hints = [Hint.unknown(x.dtype) for x in guess.arrays]
        for case in drawn(guess, hints, Style.PLAIN, [0]):
            try:
                answer(case)
                yield Example(case, hints, False)
            except (Refused, Fault) as error:  # A library crashes on a dtype that it lacks.
                reason = ": ".join([str(error), *getattr(error, "details", ())])
        reasons.insert(runs, f"for {listed_types(guess)}: {reason}")  # It says more than a refusal.
        if (runs := runs + 1) == _MAX_RUNS:
            return
