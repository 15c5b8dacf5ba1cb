"""Forward plus backward passes of scans, and the peak memory of Mamba's selective scan.

`python -m benchmarks gradients` gives the times, and `python -m benchmarks.gradients` the memory.
"""

import tracemalloc

import jax
import numpy as np
import torch

import opdef
from benchmarks import peers
from benchmarks.harness import Case
from examples import mamba

SHAPE = (8, 4096, 256)
MAMBA = (2, 2048, 256, 16)


@opdef.jit
def forward(a, b):
    return opdef.linear_recurrence(a, b, axis=1)


@opdef.jit
def both_passes(a, b, g):
    h, pull = opdef.vjp(forward, a, b)
    return h, *pull(g)


def jax_associative(a, b):
    return jax.lax.associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b), axis=1)[
        1
    ]


def jax_sequential(a, b):
    steps = a.swapaxes(0, 1), b.swapaxes(0, 1)
    _, h = jax.lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, jax.numpy.zeros_like(b[:, 0]), steps)
    return h.swapaxes(0, 1)


def torch_loop(a, b):
    h, states = 0, []
    for gate, value in zip(a.unbind(1), b.unbind(1)):
        h = gate * h + value
        states.append(h)
    return torch.stack(states, 1)


def with_jax(fn, a, b, g):
    def passes(a, b, g):
        h, pull = jax.vjp(fn, a, b)
        return h, *pull(g)

    return peers.jitted(passes, a, b, g)


def with_autograd(fn, inputs, cotangents):
    """A call that gives the results of `fn` and the gradients, through PyTorch's autograd."""
    leaves = [torch.as_tensor(x).detach().requires_grad_() for x in inputs]
    cotangents = list(map(torch.as_tensor, cotangents))

    def passes():
        results = fn(*leaves)
        results = results if isinstance(results, tuple) else (results,)
        return *(y.detach() for y in results), *torch.autograd.grad(results, leaves, cotangents)

    return passes


def cases():
    rng = np.random.default_rng(0)
    a, (b, g) = rng.random(SHAPE, "float32"), rng.standard_normal((2, *SHAPE), "float32")
    out = tuple(np.empty_like(a) for _ in range(3))
    loop = with_autograd(torch_loop, (a, b), [g])
    in_jax = {
        "JAX associative_scan": with_jax(jax_associative, a, b, g),
        "JAX lax.scan": with_jax(jax_sequential, a, b, g),
    }
    name = "h = a·h + b, both passes"
    yield Case(name, lambda: both_passes(a, b, g), in_jax, 5)
    yield Case(
        f"{name}, against our forward pass (both with out=)",
        lambda: both_passes(a, b, g, out=out),
        {"opdef's forward pass": lambda: forward(a, b, out=out[0])},
        1 / 4,
        expected=loop,
    )
    ours = with_autograd(opdef.to_torch(forward), (a, b), [g])
    yield Case(f"{name}, through autograd", ours, {"PyTorch loop": loop})

    inputs = mamba.random_inputs(*MAMBA)
    scans = opdef.to_torch(mamba.selective_scan), mamba.selective_scan_loop
    ours, loop = (lambda scan=scan: scan(*inputs) for scan in scans)
    yield Case("selective scan, forward", ours, {"PyTorch loop": loop})
    ours, loop = (with_autograd(scan, inputs, (inputs[0], inputs[-1])) for scan in scans)
    yield Case("selective scan, both passes", ours, {"PyTorch loop": loop}, rtol=1e-3, atol=1e-2)


def peak_megabytes(call):
    """The most memory that `call` holds at once, its results included."""
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


if __name__ == "__main__":
    arrays = [x.numpy() for x in mamba.random_inputs(*MAMBA)]
    result, pull = opdef.vjp(mamba.selective_scan, *arrays)
    print(f"All states: {np.prod(MAMBA) * 4 / 2**20:.1f} MiB")
    print(f"Forward: {peak_megabytes(lambda: mamba.selective_scan(*arrays)):.1f} MiB")
    print(f"Backward: {peak_megabytes(lambda: pull(result)):.1f} MiB")
