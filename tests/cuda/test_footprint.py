"""What the gallery's kernels would take of an H100, read from NVRTC's output for sm_90."""

import re

import pytest

import opdef

pytestmark = [pytest.mark.slow, pytest.mark.ci]

_MULTIPROCESSORS = 132
_FOOTPRINT = re.compile(
    r"(\d+) blocks of (\d+) threads; on sm_\d+, (\d+) registers, "
    r"(\d+) bytes shared, (\d+) local and (\d+) spilled"
)


def footprints(fn, *shapes):
    """Each kernel's blocks, threads, registers, and shared, local and spilled bytes."""
    xs = [opdef.var(f"x{k}", shape, "float32") for k, shape in enumerate(shapes)]
    text = str(opdef.build(opdef.Function(xs, fn(*xs)), "cuda").explain())
    found = [tuple(map(int, x)) for x in _FOOTPRINT.findall(text)]
    assert found, text
    return found


def test_a_product_fills_the_gpu_and_spills_nothing():
    ((blocks, _, _, shared, local, spilled),) = footprints(opdef.matmul, (4096, 4096), (4096, 4096))
    assert blocks >= 2 * _MULTIPROCESSORS and shared and not spilled
    assert local == 64 * 8  # The float64 totals, which are touched once in 512 terms.
