"""`vmap`, `jvp`, complex numbers and `to_jax`."""

import jax
import numpy as np

import opdef
from benchmarks import gradients, peers
from benchmarks.gradients import SHAPE, both_passes, forward
from benchmarks.harness import Case
from examples import gated_delta


def batched_cases(a, b):
    for name, axis in (("the first", 0), ("the last", 2)):
        one = opdef.jit(lambda a, b, *, k=int(axis > 1): opdef.linear_recurrence(a, b, axis=k))
        yield Case(
            f"vmap of h = a·h + b over {name} axis",
            lambda fn=opdef.vmap(one, axis, axis): fn(a, b),  # noqa: B008
            {"opdef batched by hand": lambda: forward(a, b)},
            1 / 1.1,
        )
    inputs = [x.numpy() for x in gated_delta.random_inputs(4, 1024, 4, 64)]
    mapped, layer = opdef.vmap(gated_delta.gated_delta), gated_delta.gated_delta
    singles = [x[:, None] for x in inputs]
    yield Case(
        "vmap of the gated delta rule, 4×1024×4×64×64",
        lambda: [y[:, 0] for y in mapped(*singles)],
        {"opdef batched by hand": lambda: layer(*inputs)},
        1 / 1.1,
    )


def forward_mode_case(a, b, da, db):
    both = opdef.jit(lambda *xs: opdef.jvp(forward, xs[:2], xs[2:]))
    out = np.empty_like(a), np.empty_like(a)
    return Case(
        "jvp of h = a·h + b (both with out=)",
        lambda: both(a, b, da, db, out=out),
        {"opdef's forward pass": lambda: forward(a, b, out=out[0])},
        1 / 2.5,
        expected=peers.jitted(
            lambda *xs: jax.jvp(gradients.jax_sequential, xs[:2], xs[2:]), a, b, da, db
        ),
    )


def complex_cases(rng):
    parts = rng.random((3, *SHAPE, 2), "float32")
    a, b, g = (0.7 * parts).view("complex64")[..., 0]
    # JAX's cotangents are the conjugates of opdef's.
    theirs = gradients.with_jax(gradients.jax_associative, a, b, g.conj())
    name, peer = "h = a·h + b in complex64, both passes", {"JAX associative_scan": theirs}

    def expected():
        h, *slopes = theirs()
        return h, *map(np.conj, slopes)

    yield Case(name, lambda: both_passes(a, b, g), peer, 5, expected=expected)
    bridged = gradients.with_jax(opdef.to_jax(forward), a, b, g.conj())
    yield Case(f"{name}, through to_jax", bridged, peer, 5)


def cases():
    rng = np.random.default_rng(0)
    a, (b, da, db) = rng.random(SHAPE, "float32"), rng.standard_normal((3, *SHAPE), "float32")
    yield from batched_cases(a, b)
    yield forward_mode_case(a, b, da, db)
    yield from complex_cases(rng)
    small, cumsum = jax.numpy.ones(8, "float32"), opdef.to_jax(opdef.cumsum)
    own = {"JAX, jitted": peers.jitted(jax.numpy.cumsum, small)}
    yield Case("to_jax(cumsum) of 8 elements, under jit", peers.jitted(cumsum, small), own)
    yield Case("to_jax(cumsum) of 8 elements", lambda: cumsum(small).block_until_ready(), own)
