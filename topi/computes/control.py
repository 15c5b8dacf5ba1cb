"""`while_loop` and `cond`. Each is the one `Loop`, with a flag that ends it or skips its step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from topi.computes.axes import kept_indices
from topi.computes.elementwise import as_scalar, as_tensor, maps, maths
from topi.computes.loops import make_loop, masked, paired, recurrence
from topi.computes.loops.carry import UserStep, cast_each, require_one_shape, type_of
from topi.computes.shapes.along import provided
from topi.computes.shapes.views import expand_dims
from topi.computes.watching import unwatched
from topi.errors import NeedsTensors, TraceError, TypeInferenceError, blaming
from topi.ir import Dim, Scalar, TensorType, assumptions, graphs, ranges, scalar, sizes, trace
from topi.ir.callers import called
from topi.ir.dtypes import BOOL, carry_dtype, is_complex, promote
from topi.ir.loops import ENDLESS, Loop, Tensors, Values, in_a_step
from topi.ir.tensor import Constant, Input, Map, Stage, Tensor
from topi.util import postorder, trees

_CHEAP = 100  # A branch of up to this `scalar.cost` is worked out whether or not it is taken.

PAST_MAX_STEPS = "while_loop: its condition still holds after max_steps steps; raise max_steps"
_MISMATCH = "cond: its branches give different types, {} if true and {} if false"


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, *, max_steps: Any = None
) -> Any:
    """Run `state = body(state)` for as long as `cond(state)` holds, and return the last state.

    The state is a value, or a tuple or record of them. `body` keeps its shapes, and its dtypes
    widen as in `recur`. Within a `compute` or a step, each element or series runs its own loop.

    Reverse mode needs `max_steps`. A loop whose condition still holds after that many steps raises
    `BoundsError`.
    """
    form = trees.structure(state)
    steps = ENDLESS if max_steps is None else maps.checked_size("max_steps", max_steps)
    with blaming("state"):
        state = trees.map_leaves(_traced, state)

    def flagged(state: Any) -> Any:
        return ~_truth(called("cond", "the whole state", cond, state), "cond's result"), state

    def step(carried: Any, _: None) -> Any:
        new = called("body", "the whole state", body, carried[1])
        trees.require(new, form, "body's result: expected {} like the state, got {}")
        with blaming("body's result"):
            new = trees.map_leaves(_traced, new)
            for pair in zip(trees.leaves(carried[1]), trees.leaves(new)):
                require_one_shape(*pair, "the state is a {}, and the body gives a {}")
        return flagged(new), None

    with unwatched():
        first = flagged(state)
        try:
            finished, last = _on_scalars(step, first, steps)
        except (NeedsTensors, TraceError) as error:
            if maps.in_scope():
                raise NeedsTensors(str(error)) from None
            (finished, last), _ = recurrence.recur(
                step, first, None, loop_ndim=1, length=steps, _finished=0
            )
    if max_steps is not None:
        last = trees.map_leaves(lambda x: provided(finished, x, PAST_MAX_STEPS), last)
    return trees.map_leaves(_result, last)


def _traced(x: Any) -> Any:
    return x if isinstance(x, Scalar) else as_tensor(x)


def _result(x: Any) -> Any:
    """`x` as a tensor, unless it is a scalar within a scalar function."""
    return x if isinstance(x, Scalar) and (x.free or maps.in_scope()) else as_tensor(x)


def _truth(x: Any, name: str) -> Any:
    with blaming(name):
        x = _traced(x)
    if x.shape or x.dtype != BOOL:
        hint = "; topi.any and topi.all give one, and topi.where chooses element by element"
        raise TypeInferenceError(
            f"{name}: expected one bool, got a {type_of(x)}{hint * bool(x.shape)}"
        )
    return x


@contextmanager
def _noting() -> Iterator[set[Stage]]:
    """Yield a set that, once this block ends, has the stages that were asked for within it."""
    made, found = trace.current().made, set[Stage]()
    first = len(made)
    yield found
    found.update(x for x in made[first:] if not isinstance(x, Input | Constant))


def _on_scalars(step: Any, initial: Any, steps: Dim) -> Any:
    """Run `step` on scalars, which may depend on a compute's indices, until the first is true."""
    form = trees.structure(initial)

    def flat_step(state: Values, _: Values) -> tuple[Values, Values]:
        with _noting() as made:
            update = trees.leaves(step(trees.unflatten(form, state), None)[0])
        if any(isinstance(x, Loop) for x in made):
            raise NeedsTensors("a loop or a reduction is within a while_loop")
        return update, ()

    start = [*map(as_scalar, trees.leaves(initial))]
    kept_indices(start, ())  # It raises if they depend on the state of a loop around this one.
    user = UserStep(flat_step, "body", on_scalars=True, lifts=True)
    dtypes = [x.dtype for x in recurrence.settled(user, [*map(type_of, start)], ())[0]]
    start = cast_each(cast_each(start, dtypes), carries := [*map(carry_dtype, dtypes)])
    update = cast_each(user(scalar.variables("state", start), (), user.halves.seen)[0], carries)
    return trees.unflatten(form, cast_each(_lifted(start, update, steps), dtypes))


def _lifted(start: Values, update: Values, steps: Dim) -> list[Scalar]:
    """Run the formulas `update` until state 0 holds, with a series for each value of their indices.

    What they read at those indices becomes the loop's elements. Return the final state.
    """
    dtypes, step = [x.dtype for x in start], paired.real_step(lambda *_: (update, ()), start, ())
    start = paired.split(start)
    update = step(scalar.variables("state", start), ())[0]
    kept = kept_indices([*start, *update], [x.var for x in scalar.variables("state", start)])
    rest, shape = tuple(kept.values()), (steps, *kept.values())

    def moved(roots: Values, shape: sizes.Shape) -> list[Scalar]:
        at = ranges.indices(shape)[len(shape) - len(rest) :]
        bodies = scalar.substituted(roots, dict(zip(kept, at)))
        return [assumptions.without_checks(x, shape) for x in bodies]

    update = moved(update, shape)
    leaves = [*filter(_is_element, postorder(update, lambda x: () if _is_element(x) else x.args))]
    update = scalar.replace(update, dict(zip(leaves, scalar.variables("late", leaves))))
    elements = [Map.of(shape, x).output() for x in leaves or [scalar.ZERO]]
    first = [Map.of(rest, x).output() for x in moved(start, rest)]
    loop = make_loop(lambda *_: (update, ()), first, elements, shape, 0, True, finished=0)
    return paired.joined((x.at((*map(sizes.of_atom, kept),)) for x in masked(loop).outputs), dtypes)


def _is_element(x: Scalar) -> bool:
    """Whether `x` is an index, or a read at indices that cannot fail, in a dtype for a loop."""
    if not x.free or not all(isinstance(v, sizes.Atom) for v in x.free) or scalar.cost([x]):
        return False
    return x.dtype == carry_dtype(x.dtype) and not is_complex(x.dtype) and not _may_raise([x])


def _may_raise(roots: Sequence[Scalar]) -> bool:
    return any(x.op == "read" and x.mode == "checked" for x in scalar.walk(roots))


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if the bool `pred` holds, and else `if_false(*operands)`.

    Both give the same types. The branch that is not taken raises nothing. It also costs nothing,
    unless it is cheap, or a neighbouring element of the same vector takes it.
    """
    flag, results = _truth(pred, "pred"), []
    found: Values
    with _noting() as made, unwatched():
        for name, branch in (("if_true", if_true), ("if_false", if_false)):
            result = called(name, "the operands that follow the branches", branch, *operands)
            results.append(trees.map_leaves(_traced, result))
        if trees.structure(results[0]) != trees.structure(results[1]):
            raise TypeInferenceError(_MISMATCH.format(*trees.map_leaves(type_of, results)))
        types = [*map(_common_type, *map(trees.leaves, results))]
        dtypes = [x.dtype for x in types]
        yes, no = (paired.split(cast_each(trees.leaves(x), dtypes)) for x in results)
        if not (on_scalars := any(isinstance(x, Scalar) and x.free for x in (flag, *yes, *no))):
            flag, yes, no = trees.map_leaves(as_tensor, (flag, yes, no))
    if not on_scalars:
        found = _either(flag, yes, no, made - set(graphs.walk([flag])))
    elif any(x.shape for x in yes) or (maps.in_scope() and any(isinstance(x, Loop) for x in made)):
        raise NeedsTensors("a loop or a tensor is within a branch of cond")
    else:
        flag, yes, no = trees.map_leaves(as_scalar, (flag, yes, no))
        given = [x for x in (flag, *trees.leaves(operands)) if isinstance(x, Scalar)]
        both = _scalars_if(flag, yes, [*given, *no]), _scalars_if(~flag, no, [*given, *yes])
        found = [maths.where(flag, *pair) for pair in zip(*both)]
    found = paired.joined(found, dtypes)
    found = [scalar.with_weak(as_scalar(x), True) if t.weak else x for x, t in zip(found, types)]
    return trees.refilled(results[0], map(_result, found))


def _common_type(a: Any, b: Any) -> TensorType:
    """The type of a result that is `a` in one branch and `b` in the other."""
    require_one_shape(a, b, _MISMATCH)
    types = type_of(a), type_of(b)
    dtype, weak = promote((x.dtype, x.weak) for x in types)
    if any(x.dtype != dtype and not x.weak for x in types):
        raise TypeInferenceError(_MISMATCH.format(*types) + "; topi.cast converts one")
    return TensorType(a.shape, dtype, weak=weak and not a.shape)


def _scalars_if(taken: Scalar, values: Values, anyway: Values) -> Values:
    """`values`, worked out only where `taken` if they cost much more than `anyway` does."""
    if scalar.cost([*values, *anyway]) - scalar.cost(anyway) <= _CHEAP:
        return values
    kept_indices([taken, *values], ())  # It raises if they depend on the state of a loop.
    wide = cast_each(values, [carry_dtype(x.dtype) for x in values])
    start = [~taken, *(scalar.const(0, x.dtype) for x in wide)]
    return cast_each(_lifted(start, [scalar.TRUE, *wide], 1)[1:], [x.dtype for x in values])


def _either(flag: Tensor, yes: Tensors, no: Tensors, made: set[Stage]) -> Tensors:
    """Choose between the results of two branches, which are worked out by the stages `made`."""

    def origin(a: Tensor, b: Tensor) -> Tensor:
        """A tensor from outside that has the results' type, so that a branch may update it."""
        alike = (x for x in (b, a, *_within([a, b], made)[1]) if x.type == a.type == b.type)
        return next((x for x in alike if x.stage not in made), maps.zeros(a.shape, a.dtype))

    origins = [*map(origin, yes, no)]
    return _update_if(flag, yes, made, origins, _update_if(~flag, no, made, origins, origins))


def _within(values: Tensors, made: set[Stage]) -> tuple[list[Stage], list[Tensor]]:
    """Return the stages of `made` that `values` need, and the other tensors that those read."""
    inside = [x for x in graphs.walk(values, lambda x: x not in made) if x in made]
    named = (x for stage in inside for x in stage.references if isinstance(x, Tensor))
    return inside, [x for x in dict.fromkeys(named) if x.stage not in made]


def _update_if(
    taken: Tensor, values: Tensors, made: set[Stage], origins: Tensors, start: Tensors
) -> Tensors:
    """`values` if `taken`, in which case `start` equals `origins`, and otherwise `start`."""
    changed = [k for k, x in enumerate(values) if x is not origins[k]]
    new, old, was = ([some[k] for k in changed] for some in (values, start, origins))
    inside, given = _within(new, made)
    formulas = [x.body for x in inside if isinstance(x, Map)]
    cheap = len(formulas) == len(inside) and scalar.cost(formulas) <= _CHEAP
    # In a step, `where` would copy a whole state. Outside one it fuses, and runs on all threads.
    if cheap and not (any(x.shape for x in new) and in_a_step([taken])):
        risky: list[Any] = [x for x in inside if _may_raise(x.formulas)]
        quiet = {x: x.replace(body=maths.where(taken.at(()), x.body, False)).outputs for x in risky}
        found = [maths.where(taken, *x) for x in zip(graphs.Rewriter(outputs=quiet)(new), old)]
    else:
        given = [x for x in given if x not in set(was)]

        def step(state: Values, elements: Values) -> tuple[Values, Values]:
            return graphs.substitute(new, dict(zip([*given, *was], [*elements[1:], *state]))), ()

        # As elements, and not as captured tensors, they keep every stage behind them in the step.
        elements = [expand_dims(x, 0) for x in (~taken, *given)]
        found = [*make_loop(step, old, elements, (1,), 0, skips=0).outputs]
    chosen = dict(zip(changed, found))
    return [chosen.get(k, x) for k, x in enumerate(start)]
