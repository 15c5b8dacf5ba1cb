"""An executable as XLA sees it: a function of flat arrays, whose types are fixed."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import attrs
import jax
import numpy as np

import topi
from opdef.conversions import result_tensors
from opdef.runtime.arguments import Signature, Slot
from opdef.runtime.executable import Executable
from opdef.transforms.derived import Recorded
from strategies import Target
from topi.cpu.runtime.pool import default_float_mode
from topi.errors import ArgumentError, TypeInferenceError, UnsupportedError, blaming
from topi.ir import Atom, Map, Tensor, TensorType, scalar, sizes, trace
from topi.ir.dtypes import promote
from topi.util import trees
from topi.util.interning import cached_property

_LARGE = 1 << 22  # A result of this many bytes gets huge pages, as it would from NumPy.

# What a dtype becomes unless JAX has 64-bit types turned on.
_NARROW = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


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
                inputs, values = self._inputs()
                result = self.flat.fn(*inputs)
            for check in record.requirements:
                if check.leaves <= values.keys():
                    check.check(values)
            types = [(_shape(x, values, record), x.dtype) for x in trees.leaves(result)]
        return trees.structure(result), [jax.core.ShapedArray(*type_) for type_ in types]

    def worth_saving(self, wanted: Sequence[bool]) -> tuple[bool, ...]:
        """For each result, whether the gradient by the `wanted` arrays reads it."""
        return Recorded.to_save(self.flat.fn, self._inputs()[0], wanted)

    def _inputs(self) -> tuple[list[Tensor], dict[Atom, int]]:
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
