"""Keys and windows on Dask arrays, against the same calls on NumPy arrays."""

import numpy as np
import pytest
from keys.loops import NEUTRAL, compose, maps
from support import same

import opdef
import topi

da = pytest.importorskip("dask.array")

RNG = np.random.default_rng(0)
X, KEYS = maps((23, 3)), RNG.integers(-1, 4, 23)
CHUNKS = ((4, 0, 1, 2, 9, 7), (2, 1))


def agree(fn, *arrays, chunks=CHUNKS):
    lazy = [da.from_array(x, chunks[: x.ndim]) if x.ndim else x for x in arrays]
    jitted = opdef.jit(fn)
    same(jitted(*lazy).compute(scheduler="sync"), jitted(*arrays), 1e-12)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("flags", [{}, {"exclusive": True, "reverse": True}])
def test_scans(flags):
    def rolling(window):
        return lambda x: topi.scanop(x, compose, NEUTRAL, 0, window=window, **flags)

    for window in (1, 6, 100):
        agree(rolling(window), X)
    for keys in KEYS * 2**60, RNG.integers(0, 4, X.shape):
        agree(lambda x, k: topi.scanop(x, compose, NEUTRAL, 0, by=k, **flags), X, keys)


def test_recur_with_a_parameter():
    def fn(x, k, rate):
        return topi.recur(lambda s, v: (rate * s + v, s), 1.0, x, 0, by=k)[1]

    agree(fn, X / 7, KEYS, np.array(0.5))


def test_reductions():
    agree(lambda x, k: topi.reduce(x, compose, NEUTRAL, 0, by=k, num_groups=6), X, KEYS)
    agree(lambda x, k: topi.std(x, 0, by=k, num_groups=4), X / 7, KEYS)
    agree(lambda x, k: topi.prod(x, 0, by=k, num_groups=5), X / 2**31, KEYS)
    agree(lambda x, k: topi.sum(x, 0, by=k, num_groups=2), X[:0], KEYS[:0], chunks=(1, 2))


def test_a_key_out_of_range():
    total = opdef.jit(lambda x, k: topi.sum(x, by=k, num_groups=2))
    with pytest.raises(IndexError, match="a key is num_groups or more"):
        total(da.ones(23, chunks=5), KEYS).compute(scheduler="sync")


def test_what_passes_between_chunks_follows_the_keys():
    keys = da.arange(4000, chunks=1000) % 5
    lazy = opdef.jit(lambda k: topi.cumsum(k, by=k))(keys)
    graph = dict(lazy.dask)
    tables = da.core.Array.__dask_scheduler__(graph, [k for k in graph if "-carry-" in k[0]])
    assert [table[-1].size for table in tables] == [5] * 4


def test_a_short_window_loads_only_the_chunk_before():
    loaded = []
    x = da.arange(20, chunks=4).map_blocks(lambda b: loaded.append(b[0]) or b, meta=np.arange(0))
    assert opdef.cumsum(x, window=3)[-2:].compute(scheduler="sync").tolist() == [51, 54]
    assert sorted(loaded) == [12, 16]


def test_totals_by_key_meet_an_array_in_other_chunks():
    def shifted(x, k, shift):
        return topi.sum(x, 0, by=k, num_groups=23) + shift

    agree(shifted, X, KEYS, X + 1)


def test_one_loop_with_keys_or_a_window_feeds_another():
    agree(lambda x, k: topi.cumsum(topi.cumsum(topi.cumsum(x, 0), 0, by=k), 0, window=3), X, KEYS)


def test_refusals():
    x, lengths = da.ones(23, chunks=5), np.full(23, 2)
    for fn in (lambda x, w: topi.cumsum(x, window=w), lambda x, w: topi.cumsum(x, by=w, window=2)):
        with pytest.raises(opdef.ArgumentError, match="rechunk"):
            opdef.jit(fn)(x, lengths)
        same(opdef.jit(fn)(x.rechunk(-1), lengths).compute(), np.minimum(np.arange(1.0, 24), 2))
    with pytest.raises(opdef.ArgumentError, match="rechunk"):
        opdef.jit(lambda x, w: topi.cumsum(x, window=w))(x, np.array(2))
