"""Whether a DLPack producer lets its memory be written. CuPy does not ask."""

from ctypes import PYFUNCTYPE, c_char_p, c_int, c_uint64, c_void_p, py_object, pythonapi
from typing import Any

_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 24  # In a `DLManagedTensorVersioned`: after the version and two pointers.
_READ_ONLY = 1

_is_named = PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", pythonapi))
_contents = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


class Export:
    """Stands in for `producer` in a call of `from_dlpack`, after which `writable` is known.

    Before version 1.0 a capsule has no flags, and JAX's immutable arrays come in such capsules.
    NumPy takes them all for read-only. Here the CUDA array interface may say otherwise.
    """

    def __init__(self, producer: Any) -> None:
        self._producer, self.writable = producer, False

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if _is_named(capsule, _VERSIONED):
            flags = c_uint64.from_address(_contents(capsule, _VERSIONED) + _FLAGS_OFFSET).value
            self.writable = not flags & _READ_ONLY
        elif interface := getattr(self._producer, "__cuda_array_interface__", None):
            self.writable = not interface["data"][1]
        return capsule
