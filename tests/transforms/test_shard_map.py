"""`to_jax` under `jax.shard_map`, whose types say which mesh axes each value varies over."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import same

import opdef

jax = pytest.importorskip("jax")


def plain(a, b):
    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    return jax.lax.associative_scan(compose, jax.numpy.broadcast_arrays(a, b), axis=1)[1]


def derivatives(fn, a, b):
    """Every device has the same `a`, so its gradient is a sum over the devices."""
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
    mapped = jax.shard_map(
        fn, mesh=mesh, in_specs=(jax.P(), jax.P("rows")), out_specs=jax.P("rows")
    )
    first = jax.grad(lambda a, b: (mapped(a, b) ** 2).sum(), (0, 1))
    second = jax.grad(lambda b: (first(a, b)[0] ** 2).sum())
    return *first(a, b), second(b), jax.jvp(mapped, (a, b), (a, b))[1]


def test_derivatives():
    a, b = np.split(np.random.default_rng(0).random((5, 3), "float32"), [1])
    ours = opdef.to_jax(lambda a, b: opdef.linear_recurrence(a, b, axis=1))
    with opdef.Target("generic"):
        found, expected = (jax.jit(derivatives, static_argnums=0)(f, a, b) for f in (ours, plain))
    same(tuple(map(np.asarray, found)), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.ci
def test_on_four_devices():
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_derivatives"]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
