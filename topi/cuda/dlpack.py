"""Whether a DLPack producer lets its memory be written. CuPy does not ask."""

import ctypes
from typing import Any

_VERSIONED = b"dltensor_versioned"
_READ_ONLY = 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The first fields of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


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
            flags = _Header.from_address(_contents(capsule, _VERSIONED)).flags
            self.writable = not flags & _READ_ONLY
        elif interface := getattr(self._producer, "__cuda_array_interface__", None):
            self.writable = not interface["data"][1]
        return capsule
