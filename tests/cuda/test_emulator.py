"""The emulator catches bugs planted in the real kernels, and no schedule changes a result."""

import shutil

import numpy as np
import pytest
from support import junk, same, sample

import opdef
import topi
from topi.cuda import backend
from topi.cuda.emulator import Emulator, EmulatorError, schedule

pytestmark = pytest.mark.usefixtures("emulator")

TILE = 4096


@pytest.fixture
def plant(monkeypatch):
    """`plant(old, new)` changes the source of the kernels that are bound from now on."""

    def change(old, new):
        def changed(*key):
            source = original(*key)
            assert old in source
            return source.replace(old, new)

        original = backend._source
        monkeypatch.setattr(backend, "_source", changed)

    return change


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def scans_in_order(tiles, seed=0):
    """Whether a scan that does not commute, and never forgets an element, comes out right."""
    a, b = np.random.default_rng(0).integers(0, 2**31, (2, tiles * TILE - 1), "uint32") * 2 + 1
    scan = opdef.jit(lambda a, b: topi.scanop((a, b), compose, (1, 0))[1])
    with schedule(seed):
        return np.array_equal(scan(a, b), scan(a, b, target="llvm"))


BUGS = {
    "a missing barrier": ("if (TRANSPOSED) __syncthreads();", "", "race in shared memory"),
    "a barrier that some miss": (
        "if (count > 0 && begin + count",
        "if (threadIdx.x) __syncthreads(); if (count > 0 && begin + count",
        "deadlock: .* wait at a barrier",
    ),
    "a write past the end": (
        "low[k] = from.at[k];",
        "low[k] = from.at[k]; else low[k] = 0;",
        r"out of bounds: a write of 4 bytes .* in thread \d+ of block \d+",
    ),
    "a misaligned vector load": (
        " && u64(low) % alignof(Vector<T, N>) == 0",
        "",
        "misaligned: a read of 16 bytes",
    ),
    "a plain read of a flag": ("const volatile u64* from", "const u64* from", "race in global"),
    "tiles by block index": (
        "atomicAdd(reinterpret_cast<u32*>(a.scratch), 1u)",
        "blockIdx.x",
        "deadlock: a value is awaited",
    ),
}


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_raises(plant, name):
    old, new, message = BUGS[name]
    plant(old, new)
    x = sample(9 * TILE, "float32")[1:]
    with pytest.raises(EmulatorError, match=message), schedule(3):
        opdef.jit(lambda x: topi.cumsum(x))(x, out=junk(x.shape, x.dtype))


def test_swapped_look_back_operands_show(plant):
    assert scans_in_order(5)
    plant("join(a, agg, seen[k].value)", "join(a, seen[k].value, agg)")
    assert not scans_in_order(5)


def test_a_flag_before_its_value_shows(plant):
    plant("to[k] = PUBLISHED |", "to[k] = PUBLISHED, to[k] = PUBLISHED |")
    assert not scans_in_order(9, seed=1)


def test_look_backs_go_deeper_than_32_tiles(plant):
    """With only the records of more than 32 tiles ago corrupted, the result is wrong."""
    assert scans_in_order(70)
    first = "Aggregate agg = seen[0].value;"
    plant(first, f"{first} if (tile.number - from > 32) agg = {{}};")
    assert scans_in_order(33)
    assert not scans_in_order(35)


@pytest.mark.parametrize("shape", [(1, 40 * TILE, 1), (1, 3000, 40)], ids=str)
def test_float_bits_match_across_schedules(shape):
    x = np.random.default_rng(0).normal(size=shape)
    both = opdef.jit(lambda x: (topi.cumsum(x, 1), topi.sum(x, 1)))
    expected = both(x)
    same(expected, (x.cumsum(1), x.sum(1)), atol=1e-9)
    for seed in range(1, 5):
        with schedule(seed):
            same(both(x), expected)


def test_no_compiler(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(opdef.DispatchError, match=r"needs g\+\+"):
        Emulator().load("")
