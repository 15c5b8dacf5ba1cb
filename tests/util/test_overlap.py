"""Which arrays share memory, against a count of the bytes that each element covers."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import junk, same, to_device

import opdef
from strategies.target import backend_for
from topi.util.overlap import share_bytes

MEMORY = np.zeros(4096, "u1")


def any_view(rng, memory=MEMORY):
    """A view with any strides, and how many of its elements cover each byte."""
    dtype, ndim = np.dtype(rng.choice(["u1", "i2", "f8"])), rng.integers(0, 4)
    shape, strides = rng.choice(5, ndim, p=[0.04, *[0.24] * 4]), rng.integers(-24, 25, ndim)
    offset = int(rng.integers(2000, 2040))
    starts = [offset + int(strides @ at) for at in map(np.int64, np.ndindex(*shape))]
    covered = Counter(start + k for start in starts for k in range(dtype.itemsize))
    return np.ndarray(shape, dtype, memory, offset, strides), covered


def test_an_out_is_refused_exactly_if_its_elements_meet():
    rng, outcomes = np.random.default_rng(0), Counter()
    for _ in range(600):
        memory = MEMORY.copy()
        out, covered = any_view(rng, memory)
        x = rng.integers(1, 99, out.shape).astype(out.dtype)
        meet = max(covered.values(), default=0) > 1
        outcomes[meet] += 1
        if meet:
            with pytest.raises(opdef.ArgumentError, match="out: its elements share memory"):
                opdef.positive(x, out=out, target="generic")
            assert not memory.any()
        else:
            same(opdef.positive(x, out=out, target="generic"), x)
    assert min(outcomes.values()) > 100


def test_rows_that_overlap_are_refused_and_rows_that_interleave_are_not(target):
    x = np.arange(6.0).reshape(2, 3)
    with pytest.raises(opdef.ArgumentError, match="out: its elements share memory"):
        opdef.cumsum(to_device(x), 1, out=to_device(as_strided(np.zeros(6), (2, 3), (8, 8))))
    out = to_device(as_strided(junk(8, "float64"), (2, 3), (24, 16)))
    same(opdef.cumsum(to_device(x), 1, out=out), x.cumsum(1))


def test_two_arrays_meet_where_their_bytes_do():
    rng, backend = np.random.default_rng(1), backend_for(opdef.Target("cuda -device=emulator"))
    views = [any_view(rng) for _ in range(60)]
    for (a, under_a), (b, under_b) in itertools.combinations(views, 2):
        assert backend.overlap(a, b) == np.may_share_memory(a, b)
        distance = backend.address(b) - backend.address(a)
        assert share_bytes(a, b, distance) == bool(under_a & under_b)
