"""The one JAX primitive behind every call. Its derivative and batching rules bind it again."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from opdef.definition.schema import is_own_key
from opdef.interop.jax.runs import Run, run_of
from opdef.runtime.executable import Executable
from opdef.transforms.derived import backward_pass, batched, derived, forward_mode
from strategies.target import current
from topi.ir.dtypes import is_complex
from topi.util import trees
from topi.util.cache import remember

run_p = Primitive("opdef")
run_p.multiple_results = True


def function_of(source: Any) -> Callable[..., Any]:
    """Wrap `source` as a function of JAX arrays. Repeated calls go through a cached `jax.jit`."""
    jitted: dict[Hashable, Any] = {}

    def function(*args: Any, **named: Any) -> Any:
        count = min(len(args), getattr(source, "_arity", len(args)))
        arrays, rest = args[:count], args[count:]
        static = (*rest, *named.values())
        if not all(isinstance(x, jax.Array) for x in arrays) or not all(map(is_own_key, static)):
            return _call(*source._prepare(args, named))

        def traced(*inputs: Any) -> Any:
            return _call(*source._prepare((*inputs, *rest), named))

        key = (current.get(), *named, *static, *map(type, static))
        return (jitted.get(key) or remember(jitted, key, jax.jit(traced)))(*arrays)

    return function


def _call(executable: Executable, inputs: Sequence[Any]) -> Any:
    """Call `executable` on JAX arrays, or on whatever `jnp.asarray` takes."""
    run, results = _bound(executable, inputs, (current.get(), jax.config.jax_enable_x64, None))
    return trees.unflatten(run.outline[0], results)


def _bound(source: Executable, inputs: Any, settings: tuple[Any, ...]) -> tuple[Run, list[Any]]:
    """Bind the primitive. Return its `Run` and results. `settings` are the run's last fields."""
    named = trees.named_leaves(inputs, source.input_names)
    arrays = [x if isinstance(x, jax.Array) else jnp.asarray(x) for _, x in named]
    # Under `shard_map`, every result varies over each mesh axis that any input varies over.
    varying = [frozenset(jax.typeof(x).manual_axis_type.varying) for x in arrays]
    axes = frozenset().union(*varying)
    arrays = [jax.lax.pcast(x, tuple(axes - own), to="varying") for x, own in zip(arrays, varying)]
    form, avals = trees.structure(tuple(inputs), arguments=True), tuple(map(jax.typeof, arrays))
    run = run_of(source, source.guards().serial, form, avals, *settings)
    return run, run_p.bind(*arrays, run=run)


def _derived(run: Run, source: Executable, inputs: Any, primal: Run | None = None) -> list[Any]:
    return _bound(source, inputs, (run.target, run.x64, primal))[1]


def _is_float(aval: Any) -> bool:
    return bool(jnp.issubdtype(aval.dtype, jnp.inexact))


def _types(*_: Any, run: Run) -> list[Any]:
    # Reverse mode only transposes a run of tangents, so do not trace that run: it may not exist.
    if run.primal is not None:
        return list(filter(_is_float, _types(run=run.primal)))
    varying = [x for x in run.avals if x.manual_axis_type.varying]
    if not varying:
        return run.outline[1]
    whole = jax.NamedSharding(varying[0].sharding.mesh, jax.P())
    manual = varying[0].manual_axis_type
    return [x.update(sharding=whole, manual_axis_type=manual) for x in run.outline[1]]


def _lowered(method: Callable[..., None], *arrays: Any, run: Run) -> Any:
    return buffer_callback(partial(method, run), run.outline[1])(*arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, run: Run) -> Any:
    """Return results and their tangents. The tangent call also gets what its transpose reads."""
    results = run_p.bind(*primals, run=run)
    moved = (type(x) is not ad.Zero and _is_float(aval) for x, aval in zip(tangents, run.avals))
    given = tuple(x if moves else None for x, moves in zip(tangents, moved))
    wanted, types = [x is not None for x in given], _types(run=run)
    if not any(wanted) or not any(map(_is_float, types)):
        return results, [ad.Zero(x.to_tangent_aval()) for x in types]
    saved = tuple(x if kept else None for x, kept in zip(results, run.worth_saving(wanted)))
    source = derived(forward_mode(run.flat), _but_for_the_last, more=["saved"])
    found = iter(_derived(run, source, (*primals, given, saved), run))
    return results, [next(found) if _is_float(x) else ad.Zero(x.to_tangent_aval()) for x in types]


def _but_for_the_last(fn: Callable[..., Any], *inputs: Any) -> Any:
    return fn(*inputs[:-1])


def _transpose(cotangents: Sequence[Any], *arrays: Any, run: Run) -> list[Any]:
    """Return the cotangents of the `arrays` that JAX left undefined, and None for the rest."""
    given = [None if type(x) is ad.Zero else x for x in cotangents]
    linear = tuple(map(ad.is_undefined_primal, arrays))
    if run.primal is not None and not any(linear[: len(run.primal.avals)]):
        *inputs, tangents, saved = trees.unflatten(run.form, arrays)
        rest, wanted = iter(given), tuple(map(ad.is_undefined_primal, tangents))
        given = [next(rest) if _is_float(x) else None for x in _types(run=run.primal)]
        run = run.primal
    else:
        inputs = [ad.zeros_like_aval(x.aval) if open_ else x for x, open_ in zip(arrays, linear)]
        saved, wanted = (), linear
    source = derived(backward_pass(run.flat, wanted), _conjugated)
    found = iter(_derived(run, source, (*inputs, saved, tuple(given))))
    return [next(found) if open_ else None for open_ in linear]


def _conjugated(backward: Callable[..., Any], *inputs: Any) -> Any:
    """Call `backward` with JAX's complex cotangents, which are the conjugates of opdef's."""

    def conjugate(x: Any) -> Any:
        return x.conj() if x is not None and is_complex(x.dtype) else x

    return tuple(map(conjugate, backward(*inputs[:-1], tuple(map(conjugate, inputs[-1])))))


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, run: Run) -> Any:
    results = _derived(run, batched(run.flat, tuple(axes), 0), arrays)
    return results, [0] * len(results)


run_p.def_abstract_eval(_types)
run_p.def_impl(partial(xla.apply_primitive, run_p))
mlir.register_lowering(run_p, mlir.lower_fun(partial(_lowered, Run.on_host)), "cpu")
mlir.register_lowering(run_p, mlir.lower_fun(partial(_lowered, Run.on_cuda)), "cuda")
ad.primitive_jvps[run_p] = _jvp
ad.primitive_transposes[run_p] = _transpose
batching.primitive_batchers[run_p] = _batched
