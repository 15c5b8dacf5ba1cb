"""Scans, maps, compaction, small calls and a whole graph."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.harness import Case

_rng = np.random.default_rng(0)
T = torch.from_numpy

running_max = opdef.define_scan("running_max", topi.maximum, topi.lowest)


@opdef.jit
def decay(a, b):
    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    return topi.scanop((a, b), compose, (1, 0), axis=min(a.ndim - 1, 1))[1]


@numba.njit
def _decay_loop(a, b, out):
    h = np.float32(0)
    for t in range(len(a)):
        out[t] = h = a[t] * h + b[t]
    return out


@numba.njit(parallel=True)
def _decay_loops(a, b, out):
    for n in numba.prange(a.shape[0]):
        h = np.zeros(a.shape[2], np.float32)
        for t in range(a.shape[1]):
            for c in range(a.shape[2]):
                out[n, t, c] = h[c] = a[n, t, c] * h[c] + b[n, t, c]
    return out


def normal(shape, dtype="float32"):
    return (_rng.standard_normal(shape) * (100 if "int" in dtype else 1)).astype(dtype)


def _scan(name, op, x, axis, target):
    out, theirs = np.empty_like(x), np.empty_like(x)
    ours, numpys, torchs, jaxs = (getattr(library, op) for library in (opdef, np, torch, jnp))
    tx, tout = T(x), T(theirs)
    rivals = {
        "PyTorch": lambda: torchs(tx, axis, out=tout),
        "NumPy": lambda: numpys(x, axis, out=theirs),
        "JAX": peers.jitted(lambda x: jaxs(x, axis), x),
    }
    if op == "cumsum":
        rivals["ONNX Runtime"] = peers.onnx_node("CumSum", [x], theirs, [axis])
    return Case(
        name,
        lambda: ours(x, axis=axis, out=out),
        rivals,
        target,
        peers.copy(2 * x.nbytes) if x.nbytes > 1 << 24 else None,
        expected=lambda: numpys(x, axis, "f8"),
    )


def _scans():
    yield _scan("cumsum, 65,536", "cumsum", normal(65536), 0, 1.8)
    yield _scan("cumsum, 2^24", "cumsum", normal(1 << 24), 0, 3)
    yield _scan("cumsum float64, 2^24", "cumsum", normal(1 << 24, "float64"), 0, 1.8)
    yield _scan("cumsum int64, 2^24", "cumsum", normal(1 << 24, "int64"), 0, None)
    yield _scan("cumsum 4096×4096, axis 0", "cumsum", normal((4096, 4096)), 0, 1.3)
    yield _scan("cumsum 4096×4096, axis 1", "cumsum", normal((4096, 4096)), 1, 1.8)
    yield _scan("cumprod near 1, 2^24", "cumprod", 1 + normal(1 << 24) / 10000, 0, 1.5)
    yield _scan("cumsum 2^22×3, axis 0", "cumsum", normal((1 << 22, 3)), 0, 1.5)
    yield _scan("cumsum 2^22×3, axis 1", "cumsum", normal((1 << 22, 3)), 1, 1.5)


def _other_scans():
    x = normal(1 << 22)
    out, theirs, places = np.empty_like(x), np.empty_like(x), torch.empty(len(x), dtype=torch.long)
    yield Case(
        "user's running maximum, 2^22",
        lambda: running_max(x, out=out),
        {
            "NumPy": lambda: np.maximum.accumulate(x, out=theirs),
            "PyTorch": lambda: torch.cummax(T(x), 0, out=(T(theirs), places))[0],
            "JAX": peers.jitted(jax.lax.cummax, x),
        },
        6,
        peers.copy(2 * x.nbytes),
    )
    yield Case(
        "logcumsumexp, 2^22",
        lambda: opdef.logcumsumexp(x, out=out),
        {
            "PyTorch": lambda: torch.logcumsumexp(T(x), 0, out=T(theirs)),
            "NumPy": lambda: np.logaddexp.accumulate(x, out=theirs),
            "JAX": peers.jitted(jax.lax.cumlogsumexp, x),
        },
        8,
        expected=lambda: np.logaddexp.accumulate(x, dtype="f8"),
    )
    yield _decay("user's h = a·h + b, 2^23", 1 << 23, _decay_loop, 2)
    yield _decay("the same, 8×4096×256, axis 1", (8, 4096, 256), _decay_loops, 0.95)


def _decay(name, shape, loop, target):
    a, b = _rng.random(shape, "float32"), normal(shape)
    out, theirs = np.empty_like(a), np.empty_like(a)
    rivals = {"Numba": lambda: loop(a, b, theirs)}
    return Case(name, lambda: decay(a, b, out=out), rivals, target, peers.copy(3 * a.nbytes))


def _maps():
    x, y = normal(1 << 22), normal(1 << 22)
    out, theirs, both, their_both = (np.empty(n << 22, "float32") for n in (1, 1, 2, 2))
    yield Case(
        "sign, 2^22",
        lambda: opdef.sign(x, out=out),
        {
            "PyTorch": lambda: torch.sign(T(x), out=T(theirs)),
            "NumPy": lambda: np.sign(x, out=theirs),
            "JAX": peers.jitted(jnp.sign, x),
            "ONNX Runtime": peers.onnx_node("Sign", [x], theirs),
        },
        0.95,
        peers.copy(2 * x.nbytes),
    )
    yield Case(
        "arctan, 2^22",
        lambda: opdef.arctan(x, out=out),
        {"PyTorch": lambda: torch.arctan(T(x), out=T(theirs))},
        1,
    )
    yield Case(
        "concatenate 2 × 2^22",
        lambda: opdef.concatenate((x, y), out=both),
        {
            "PyTorch": lambda: torch.cat((T(x), T(y)), out=T(their_both)),
            "NumPy": lambda: np.concatenate((x, y), out=their_both),
            "JAX": peers.jitted(lambda x, y: jnp.concatenate((x, y)), x, y),
            "ONNX Runtime": peers.onnx_node("Concat", [x, y], their_both, axis=0),
        },
        0.95,
        peers.copy(4 * x.nbytes),
    )
    fused, t = opdef.jit(lambda x, y: opdef.cumsum(opdef.sign(x) * y)), T(theirs)
    yield Case(
        "cumsum(sign(x) * y), 2^22",
        lambda: fused(x, y, out=out),
        {
            "PyTorch": lambda: torch.sign(T(x), out=t).mul_(T(y)).cumsum_(0),
            "NumPy": lambda: np.multiply(np.sign(x, out=theirs), y, out=theirs).cumsum(out=theirs),
            "JAX": peers.jitted(lambda x, y: jnp.cumsum(jnp.sign(x) * y), x, y),
        },
        3,
        peers.copy(3 * x.nbytes),
    )


def _nonzero(name, share, target):
    mask = _rng.random((2048, 2048)) < share
    out, theirs = np.argwhere(mask).copy(), torch.nonzero(T(mask))
    rivals = {
        "PyTorch": lambda: torch.nonzero(T(mask), out=theirs),
        "NumPy": lambda: np.nonzero(mask),
        "ONNX Runtime": peers.onnx_node("NonZero", [mask], out.T.copy()),
    }
    return Case(name, lambda: opdef.nonzero(mask, out=out), rivals, target)


def _our_graph(a, b):
    e = opdef.cumsum(opdef.concatenate([opdef.cumsum(opdef.sign(a) * b, 1), a], 0), 0)
    g = opdef.sign(e) * opdef.log1p(abs(e))
    return opdef.nonzero(g > 0.5), g + 1


class _TorchGraph(torch.nn.Module):
    def forward(self, a, b):
        e = torch.cumsum(torch.cat([torch.cumsum(torch.sign(a) * b, 1), a], 0), 0)
        g = torch.sign(e) * torch.log1p(torch.abs(e))
        return torch.nonzero(g > 0.5), g + 1


def _graph(name, shape, target):
    a, b, eager = normal(shape), normal(shape), _TorchGraph().eval()
    params = [opdef.var(name, shape, "float32") for name in "ab"]
    module = opdef.build(opdef.Function(params, _our_graph(*params)))
    static, ta, tb = torch._C._jit_to_static_module(torch.jit.script(eager)._c), T(a), T(b)
    rivals = {
        "PyTorch": lambda: eager.forward(ta, tb),
        "PyTorch Static Runtime": lambda: static(ta, tb),
    }
    return Case(name, lambda: module(a, b), rivals, target)


def cases():
    yield from _scans()
    yield from _other_scans()
    yield from _maps()
    yield _nonzero("nonzero 2048×2048, 50% set", 0.5, 2.5)
    yield _nonzero("nonzero 2048×2048, 1% set", 0.01, 4)
    x = normal(16)
    yield Case("eager cumsum, 16", lambda: opdef.cumsum(x), {"NumPy": lambda: np.cumsum(x)}, 0.7)
    yield _graph("a graph of ten operators, 4×8", (4, 8), 1.5)
    yield _graph("the same, 64×256", (64, 256), 4)
