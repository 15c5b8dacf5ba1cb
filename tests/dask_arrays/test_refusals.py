"""What cannot be split says so at the call, and computes nothing."""

import os
import subprocess
import sys

import numpy as np
import pytest

import opdef
import topi

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture
def x():
    def scheduler(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=scheduler):
        yield da.ones((6, 4), chunks=(2, 4))


MOVES = "chunks of axis 0, along which it uses positions, neighbours or gathered elements"
CASES = {
    "index": (lambda x: topi.compute(x.shape, lambda i, j: x[i, j] * i), MOVES),
    "index apart": (lambda x: x + topi.compute(x.shape, lambda i, j: i), MOVES),
    "neighbour": (lambda x: x[1:] - x[:-1], MOVES),
    "prefix": (lambda x: x[:3], MOVES),
    "one row": (lambda x: x - x[0], MOVES),
    "flip": (lambda x: topi.flip(x, 0), MOVES),
    "gather": (lambda x: x[np.array([1, 0])], MOVES),
    "reshape": (lambda x: x.reshape(4, 6), MOVES),
    "reduce": (lambda x: topi.sum(x), r"along which it reduces.*rechunk\(\{0: -1\}\)"),
    "core": (
        lambda x: topi.recur(lambda s, v: (s + v.sum(), s), 0, x[None], loop_ndim=1),
        "each step takes a whole tensor",
    ),
    "compact": (opdef.nonzero, "selects by a mask, sorts or calls a library"),
    "extern": (opdef.argsort, "never gathered"),
}


@pytest.mark.parametrize(("fn", "message"), CASES.values(), ids=CASES)
def test_what_cannot_be_split(x, fn, message):
    with pytest.raises(opdef.ArgumentError, match=f"cannot be split.*{message}"):
        opdef.jit(lambda x: fn(x))(x)


def test_the_message_names_the_operator(x):
    with pytest.raises(opdef.ArgumentError, match="^unique: it cannot be split"):
        opdef.unique(x)


def test_out(x):
    with pytest.raises(opdef.ArgumentError, match="cumsum: out= cannot be used with Dask"):
        opdef.cumsum(x, 0, out=np.empty((6, 4)))
    with pytest.raises(opdef.ArgumentError, match="out"):
        opdef.cumsum(np.ones((6, 4)), 0, out=x)


def test_unknown_chunk_sizes(x):
    with pytest.raises(opdef.ArgumentError, match="data: expected known chunk sizes"):
        opdef.cumsum(x[x > 0])


def test_chunks_that_no_kernel_reads(x):
    with pytest.raises(opdef.ArgumentError, match="masked"):
        opdef.cumsum(da.ma.masked_less(x, 0))
    with pytest.raises(opdef.ArgumentError, match="got object"):
        opdef.cumsum(x.astype(object))
    with pytest.raises(opdef.ArgumentError, match="run in host memory"):
        opdef.cumsum(x, target="cuda")


def test_type_errors_come_at_the_call(x):
    with pytest.raises(opdef.AxisError):
        opdef.cumsum(x, axis=2)
    with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
        opdef.add(x, np.ones(3))
    with pytest.raises(opdef.RangeError, match="300 does not fit int8"):
        opdef.add(x.astype("int8"), 300)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: opdef.cumsum([x, x]),
        lambda x: opdef.cumsum(dask.delayed(np.ones)(3)),
        opdef.const,
        lambda x: opdef.jit(lambda x: -x).profile(x),
    ],
)
def test_nothing_else_gathers(x, call):
    with pytest.raises(opdef.ArgumentError, match="never gathered"):
        call(x)


def test_a_chunk_of_another_dtype_than_promised():
    lying = da.ones(4, chunks=2).map_blocks(np.negative, dtype="float32")
    with pytest.raises(opdef.TypeInferenceError, match="a chunk: expected .*float32"):
        opdef.cumsum(lying).compute()


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "printed"), [("True", "set it to False"), ("False", "[1 2]")])
def test_query_planning_is_refused_with_the_way_out(setting, printed):
    script = """
import dask.array as da, opdef
try:
    print(opdef.cumsum(da.ones(2, dtype=int, chunks=1), target="generic").compute())
except opdef.UnsupportedError as error:
    print(error)
"""
    env = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": setting}
    assert printed in subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
