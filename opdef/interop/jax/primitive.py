"""The one JAX primitive behind every call. Its derivative and batching rules bind it again.

Its parameter, a `Run`, is an executable as XLA sees it: a function of flat arrays of fixed types.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

import topi
from opdef.api.jit import jit
from opdef.closures.reach import Reach, Uses
from opdef.conversions import result_tensors
from opdef.definition.schema import is_own_key
from opdef.runtime.arguments import Signature, Slot
from opdef.runtime.executable import Executable
from opdef.transforms.derived import Recorded, backward_pass, batched, derived, forward_mode
from opdef.transforms.deriving import keeps_traces, name_of
from strategies import Target
from strategies.target import current
from topi.cpu.runtime.pool import default_float_mode
from topi.errors import ArgumentError, TypeInferenceError, UnsupportedError, blaming
from topi.ir import Atom, Map, Tensor, TensorType, scalar, sizes, trace
from topi.ir.dtypes import is_complex, promote
from topi.util import cached_property, remember, trees

_LARGE = 1 << 22  # A result of this many bytes gets huge pages, as it would from NumPy.

# What a dtype becomes unless JAX has 64-bit types turned on.
_NARROW = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}

run_p = Primitive("opdef")
run_p.multiple_results = True


@attrs.frozen(eq=False, repr=False, slots=False)
class Run:
    """The primitive's parameter: a call of `source` on inputs of `form` and JAX types `avals`.

    `serial` is that of the guards of `source`, so a change to what it closes over makes a new run.
    `x64` is JAX's setting. `primal` is the run, if any, whose tangents this one gives.
    """

    source: Executable
    serial: int
    form: trees.Structure
    avals: tuple[Any, ...]
    target: Target | None
    x64: bool
    primal: "Run | None" = None

    def __repr__(self) -> str:
        return self.source.name

    @cached_property
    def flat(self) -> Executable:
        """The source as a function of flat arrays, whose results have dtypes that JAX has."""
        weak = tuple(x.weak_type and not x.ndim for x in self.avals)
        return _flattened(self.source, self.form, weak, self.x64)

    @cached_property
    def outline(self) -> tuple[trees.Structure, list[Any]]:
        """The structure of the source's result, and the JAX type of each array in it."""
        record = trace.Trace()
        with blaming(self.source.name):
            with record.active(), self.source.guards().tracing(self.source.fn, live=True):
                inputs, values = self.inputs()
                result = self.flat.fn(*inputs)
            for check in record.requirements:
                if check.leaves <= values.keys():
                    check.check(values)
            types = [(_shape(x, values, record), x.dtype) for x in trees.leaves(result)]
        return trees.structure(result), [jax.core.ShapedArray(*type_) for type_ in types]

    def inputs(self) -> tuple[list[Tensor], dict[Atom, int]]:
        """Return a symbolic tensor for each input, and the value of each named size in them."""
        types = [TensorType(x.shape, x.dtype) for x in self.avals]
        signature = Signature(list(map(Slot, self.flat.input_names, types)), self.source.declared)
        values = signature.values(self.avals)
        return signature.tensors({atom: values[atom] for atom in signature.free}), values

    def on_host(self, _: Any, results: Sequence[Any], *buffers: Any) -> None:
        """Run the call from XLA's input `buffers` into its `results`, and copy or keep neither."""
        out = tuple(map(np.asarray, results))
        for x in out:
            if x.nbytes >= _LARGE and sys.platform == "linux":
                _ask_for_huge_pages(x)
        with default_float_mode():
            self._run(tuple(map(np.asarray, buffers)), out)

    def on_cuda(self, context: Any, results: Sequence[Any], *buffers: Any) -> None:
        import cupy

        from topi.cuda.gpu import ForeignStream

        with cupy.cuda.Stream.from_external(ForeignStream(context.stream)):
            self._run(tuple(map(cupy.from_dlpack, buffers)), tuple(map(cupy.from_dlpack, results)))

    def _run(self, arrays: Sequence[Any], out: Any) -> None:
        out = trees.unflatten(self.outline[0], out)
        if plan := self.flat.known_plan(arrays, out, self.target):
            plan.run(arrays, out)
            return
        try:
            self.flat(arrays, out, self.target)
        except ArgumentError as error:
            if ": out" not in str(error):
                raise
            raise TypeInferenceError(
                f"{self.source.name}: a value that it closes over has changed the type of its "
                "result since JAX compiled this call; call opdef.to_jax again"
            ) from error


run_of = lru_cache(maxsize=512)(Run)


def _ask_for_huge_pages(array: Any) -> None:
    """Ask Linux to back `array` with huge pages. XLA's small pages are slow to touch first."""
    skipped = -array.ctypes.data % mmap.PAGESIZE
    start, length = array.ctypes.data + skipped, array.nbytes - skipped
    ctypes.pythonapi.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


@lru_cache(maxsize=256)
def _flattened(source: Executable, form: Any, weak: tuple[bool, ...], x64: bool) -> Executable:
    named = trees.named_leaves(trees.unflatten(form, weak), source.input_names)
    fn, names = partial(_flat, source.fn, form, weak, x64), [name for name, _ in named]
    return Executable(fn, source.name, names, source.declared, source.target)


def _flat(fn: Any, form: Any, weak: Sequence[bool], x64: bool, *arrays: Tensor) -> Any:
    inputs = (_as_number(x) if number else x for x, number in zip(arrays, weak))
    result = result_tensors(fn(*trees.unflatten(form, inputs)))
    dtypes = {} if x64 else _NARROW
    return trees.map_leaves(lambda x: topi.cast(x, dtypes.get(x.dtype.name, x.dtype)), result)


def _as_number(x: Tensor) -> Tensor:
    """Make a weakly typed JAX scalar weak in opdef too, as a Python number is."""
    value = scalar.cast(x.at(()), promote([(x.dtype, True)])[0])
    return Map.of((), scalar.with_weak(value, True)).output()


def _shape(x: Tensor, values: dict[Atom, int], record: trace.Trace) -> list[int]:
    for atom in set().union(*map(sizes.leaves, x.shape)) - values.keys():
        if atom.op != "data":
            raise TypeInferenceError(f"no input's shape has the size {atom}")
        owner = record.owners.get(atom.label.stage, "").rpartition(".")[0] or "topi.compact"
        raise UnsupportedError(
            f"the size of the result of {owner} depends on data, and JAX needs fixed shapes; "
            "nonzero and topi.compact take a fixed size="
        )
    return [sizes.evaluate(n, values) for n in x.shape]


def function_of(fn: Any) -> Callable[..., Any]:
    """Wrap `fn` as a function of JAX arrays. Repeated calls go through a cached `jax.jit`."""
    source = fn if keeps_traces(fn) else jit(fn)
    closes_over, jitted = bool(Reach([fn], Uses()).slots), dict[Hashable, Any]()

    def function(*args: Any, **named: Any) -> Any:
        count = min(len(args), getattr(source, "_arity", len(args)))
        arrays, rest = args[:count], args[count:]
        static = (*rest, *named.values())

        def call(*inputs: Any) -> Any:
            executable, given = source._prepare((*inputs, *rest), named)
            settings = current.get(), jax.config.jax_enable_x64, None
            run, results = _bound(executable, given, settings)
            return trees.unflatten(run.outline[0], results)

        if all(isinstance(x, jax.Array) for x in arrays) and all(map(is_own_key, static)):
            key = (current.get(), *named, *static, *map(type, static))
            call = jitted.get(key) or remember(jitted, key, jax.jit(call))
        # JAX may run the kernels later, when the caller has changed what `fn` closes over.
        return jax.block_until_ready(call(*arrays)) if closes_over else call(*arrays)

    function.__name__ = function.__qualname__ = name_of(fn)
    function.__doc__ = fn.__doc__
    return function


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
    keep = Recorded.to_save(run.flat.fn, run.inputs()[0], wanted)
    saved = tuple(x if kept else None for x, kept in zip(results, keep))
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
