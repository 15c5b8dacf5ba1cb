"""The parts of complex numbers. Each takes real numbers too."""

from typing import Any

import numpy as np

import topi
from opdef.api.op import define


@define(reference=np.real)
def real(x: Any) -> Any:
    """The real part."""
    return topi.real(x)


@define(reference=np.imag)
def imag(x: Any) -> Any:
    """The imaginary part."""
    return topi.imag(x)


@define(reference=np.conj)
def conj(x: Any) -> Any:
    """The complex conjugate."""
    return topi.conj(x)


@define(reference=np.angle)
def angle(x: Any) -> Any:
    """The angle from the positive real axis, from -pi to pi."""
    return topi.angle(x)
