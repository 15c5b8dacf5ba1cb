"""Converting users' arrays to a back end's arrays and back, with no copy where possible."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from strategies.kinds import owner_of
from strategies.target import Target, backend_for, parsed
from topi.backend import Array, Backend
from topi.errors import ArgumentError, NotNumbers, RangeError, TypeInferenceError, blaming
from topi.ir.dtypes import as_dtype, is_complex, is_float, is_integer, is_native, kind
from topi.util import trees
from topi.util.columns import hidden_fault, is_several, mixture, rounding, ticks

_ON_HOST = (1, 3, 11)  # DLPack's CPU memory, and the pinned memory of CUDA and ROCm.
_CODES = "; for keys, opdef.factorize gives integer codes"
_ON_CUDA = (2, 13)
LITERALS = (int, float, complex, list, tuple, range, np.generic)  # These live on no device.


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def needs_gradient(value: Any) -> bool:
    """Whether `value` is a torch tensor that requires a gradient, or that carries a tangent."""
    if not is_torch(value):
        return False
    torch = sys.modules["torch"]
    if value.requires_grad and torch.is_grad_enabled():
        return True
    forward = torch.autograd.forward_ad
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
    if forward._current_level < 0 or is_excluded(torch.DispatchKey.AutogradFunctionality):
        return False  # A kernel runs below autograd, where tangents cannot be unpacked.
    return forward.unpack_dual(value).tangent is not None


def is_lazy(value: Any) -> bool:
    """Whether `value` is a Dask collection, which converting to NumPy would compute in full."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def on_gpu(value: Any, what: str) -> bool:
    return device_target(value, what) is not None


def device_target(value: Any, what: str) -> str | None:
    """Name the target whose device holds `value`, or None on the host. `what` is for errors."""
    if isinstance(value, (np.ndarray, *LITERALS)):
        return None
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise ArgumentError(
            f"{what}: got a JAX tracer, which has no data; inside jax.jit, jax.grad or jax.vmap, "
            "call what opdef.to_jax gives for this operator or function"
        )
    if (owner := owner_of(value)) or not hasattr(value, "__dlpack_device__"):
        return owner
    if is_torch(value):
        device = value.device.type
    else:
        code = value.__dlpack_device__()[0]
        device = "cpu" if code in _ON_HOST else "cuda" if code in _ON_CUDA else code
    if device not in ("cpu", "cuda"):
        raise ArgumentError(f"{what}: expected host or CUDA memory, got the device {device}")
    return "cuda" if device == "cuda" else None


def host_array(value: Any, what: str, dtype: Any = None) -> np.ndarray[Any, Any]:
    """Convert `value` to a supported NumPy array in native byte order. `what` is for errors."""
    if type(value) is np.ndarray and dtype is None and is_native(value.dtype):
        return value
    if on_gpu(value, what):
        raise ArgumentError(f"{what}: expected an array in host memory, got one on a GPU")
    if what == "by" and is_several(value):
        raise NotNumbers(f"by: expected one column of keys here, got several{_CODES}")
    is_plain = isinstance(value, int | float | complex) or is_torch(value)
    if not is_plain and (why := hidden_fault(value)):
        raise NotNumbers(f"{what}: {why}{_CODES * (what == 'by')}")
    array = _host_view(value, what) if not isinstance(value, np.ndarray) else np.asarray(value)
    if isinstance(value, int) and array.dtype == object:
        raise RangeError(f"{what}: the Python int {value} does not fit in 64 bits")
    try:
        native = as_dtype(array.dtype)
    except TypeInferenceError as error:
        came = "" if hasattr(value, "dtype") else f" from a {type(value).__name__}"
        advice = f"; {ticks(array.dtype.kind)}" if array.dtype.kind in "mM" else ""
        are_labels = what == "by" or (what == "const" and array.dtype.kind in "SUT")
        advice = _CODES if are_labels else advice
        raise NotNumbers(f"{what}: {mixture(value) or f'{error}{came}{advice}'}") from None
    if array.ndim == 2 and is_float(native) and (why := rounding(value)):
        raise ArgumentError(f"{what}: {why}")
    return array.astype(native if dtype is None else as_dtype(dtype), copy=False)


def _host_view(value: Any, what: str) -> np.ndarray[Any, Any]:
    if "dask" in sys.modules and any(map(is_lazy, trees.leaves(value))):
        raise ArgumentError(
            f"{what}: got a lazy {type(value).__name__}, which is never gathered silently; "
            "compute it first, or pass a dask.array.Array straight to an operator"
        )
    try:
        if is_torch(value):
            tensor, torch = _plain(value, what), sys.modules["torch"]
            if tensor.dtype == torch.bfloat16:
                return np.asarray(tensor.view(torch.int16).numpy().view(as_dtype("bfloat16")))
            return np.asarray(tensor.numpy())
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except ArgumentError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"{what}: expected a rectangular array of numbers, got a {type(value).__name__} "
            f"that is none: {error}"
        ) from None


def _plain(tensor: Any, what: str) -> Any:
    if needs_gradient(tensor):
        raise ArgumentError(f"{what}: this tensor needs a gradient, which would be lost here")
    return tensor.detach().resolve_conj().resolve_neg()


def literal_as(value: Any, dtype: Any, what: str) -> np.ndarray[Any, Any]:
    """Convert a number or a list to `dtype`. Raise if that would lose more than precision."""
    array = host_array(value, what)
    if is_complex(array.dtype) and not is_complex(dtype):
        raise ArgumentError(f"{what}: expected {dtype}, got {array.dtype}")
    if array.size and not is_float(dtype) and kind(array.dtype) != "b":
        if is_float(array.dtype) or not is_integer(dtype):
            raise ArgumentError(f"{what}: expected {dtype}, got {array.dtype}")
        if int(array.min()) < np.iinfo(dtype).min or int(array.max()) > np.iinfo(dtype).max:
            raise RangeError(f"{what}: a value does not fit {dtype}")
    return array.astype(dtype)


def lies_on(value: Any, what: str, backend: Backend) -> bool:
    """Whether `value` is in the device memory of `backend`."""
    on_cuda = backend.kind == "cuda" and not backend.on_host
    return backend.owns(value) or (on_cuda and device_target(value, what) == "cuda")


def view(value: Any, what: str, backend: Backend, written: bool = False) -> Array:
    """View `value` as an array of `backend`, writable if `written`. Raise if on another device."""
    if backend.on_host:
        return host_array(value, what)
    if backend.owns(value):
        return value
    if not lies_on(value, what, backend):
        where = device_target(value, what)
        came = f"one on {where}" if where else f"a {type(value).__name__} in host memory"
        movers = "cupy.asarray or " * (backend.kind == "cuda")
        raise ArgumentError(
            f"{what}: expected an array on the {'GPU of this target' if where else 'GPU'}, "
            f"got {came}; move it with {movers}opdef.to_device"
        )
    array, writable = backend.adopt(_plain(value, what) if is_torch(value) else value)
    if written and not (writable or is_torch(value)):
        raise ArgumentError(f"{what}: expected a writable array, got a read-only one")
    try:
        as_dtype(array.dtype)
    except TypeInferenceError as error:
        raise ArgumentError(f"{what}: {error}") from None
    return array


def aligned(array: Array, backend: Backend) -> bool:
    return backend.unaligned or backend.address(array) % array.itemsize == 0


def readable(array: Array, backend: Backend) -> Array:
    """Return `array`, or a contiguous copy if `backend` cannot handle its strides or alignment."""
    whole = array.flags.c_contiguous or (
        backend.strided and not any(step % array.itemsize for step in array.strides)
    )
    if whole and aligned(array, backend):
        return array
    return backend.copy(array, backend.empty(array.shape, array.dtype))


def layout(array: Array) -> str:
    """Describe the strides of `array` with a letter per axis, or "" if it is C-contiguous.

    "c" is contiguous with the axes after it, "u" is a stride of 1, "z" is 0, and "s" is any other.
    """
    if array.flags.c_contiguous:
        return ""
    letters, following = "", array.itemsize
    for n, step in zip(array.shape[::-1], array.strides[::-1]):
        step = following if n == 1 else step
        known = {0: "z", array.itemsize: "u", following: "c"}
        letters, following = known.get(step, "s") + letters, step * n
    return letters


def to_host(array: Array) -> np.ndarray[Any, Any]:
    """A result as a NumPy array, wherever it lies."""
    if is_torch(array):
        return host_array(array.detach().cpu(), "the result")
    return array if isinstance(array, np.ndarray) else array.get()


def on_host(result: Any) -> Any:
    """A copy of an array, or of a tuple of arrays, in NumPy arrays."""
    return trees.map_leaves(lambda x: np.array(to_host(x), order="C"), result)


def like(inputs: list[Any], result: Any, out: Any) -> Any:
    """Convert `result` to torch tensors if any input is a tensor. Arrays in `out` are kept."""
    if not any(map(is_torch, inputs)):
        return result
    given = {id(x) for x in trees.leaves(out)}
    return trees.map_leaves(lambda x: x if id(x) in given or is_torch(x) else _to_torch(x), result)


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    convert = torch.from_numpy if isinstance(array, np.ndarray) else torch.from_dlpack
    if array.dtype.kind not in "biufc":  # bfloat16
        return convert(array.view(np.int16)).view(torch.bfloat16)
    return convert(array)


def to_device(array: Any, target: Target | str) -> Any:
    """Put `array` on the device of `target`. Calls on it then keep their results there.

    An array that is there already is returned as it is. For a target that runs in host memory, the
    result is a NumPy array. `numpy.asarray` also brings back a `vulkan` or `metal` array.
    """
    with blaming("to_device"):
        backend = backend_for(parsed(target))
        backend.require()
        if lies_on(array, "array", backend):
            return array
        if (where := device_target(array, "array")) is not None:
            source = backend_for(parsed(where))
            with source.context([array]):
                array = to_host(view(array, "array", source))
        array = host_array(array, "array")
        return array if backend.on_host else backend.upload(np.asarray(array, order="C"))


def plain_views(inputs: Sequence[Any], out: Any) -> tuple[list[Any], Any] | None:
    """View `inputs` and `out` as NumPy arrays, if all are CPU tensors that nothing tracks."""
    torch = sys.modules.get("torch")
    if torch is None or type(inputs[0]) is not torch.Tensor or is_watched(torch):
        return None
    views, outs = {}, out if type(out) is tuple else (out,)
    for x in (*inputs, *[x for x in outs if x is not None]):
        if type(x) is not torch.Tensor or (x.requires_grad and torch.is_grad_enabled()):
            return None
        try:
            if id(x) not in views:
                views[id(x)] = x.numpy()
        except (TypeError, RuntimeError):  # Another device, dtype or layout than NumPy has.
            return None
    written = tuple(map(views.get, map(id, outs)))
    return [views[id(x)] for x in inputs], written if type(out) is tuple else written[0]


def is_watched(torch: Any) -> bool:
    """Whether forward-mode autograd, `torch.func` or a dispatch mode is active."""
    core = torch._C
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or core._are_functorch_transforms_active()
        or core._len_torch_dispatch_stack()
    )


class OnViews(NamedTuple):
    """Runs `plan` on the NumPy views of one call's torch tensors, and returns torch tensors."""

    plan: Any
    inputs: list[Any]
    out: Any

    def run(self, inputs: Sequence[Any], out: Any) -> Any:
        return _as_tensors(self.plan.run(self.inputs, self.out), out)


def _as_tensors(result: Any, out: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_as_tensors, result, out or (None,) * len(result)))
    if type(result) is not np.ndarray:  # A record.
        outs = iter(out or ())
        return trees.map_fields(lambda x: _as_tensors(x, next(outs, None)), result)
    if out is None:
        return _to_torch(result)
    sys.modules["torch"].autograd.graph.increment_version(out)
    return out if out.shape == result.shape else out[tuple(map(slice, result.shape))]
