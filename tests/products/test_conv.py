"""`opdef.conv` and its gradients against PyTorch's."""

import numpy as np
import pytest
from support import function_of, run, same, sample, seeds

import opdef

torch = pytest.importorskip("torch")


def by_torch(x, w, strides=1, padding=0, dilations=1, groups=1):
    """The result, a cotangent for it, and the gradients by x and w."""
    rank, leaves = x.ndim - 2, [torch.tensor(a, requires_grad=True) for a in (x, w)]
    widths = np.resize(padding, (2, rank)).T[::-1].ravel().tolist()
    convolve = getattr(torch.nn.functional, f"conv{rank}d")
    padded = torch.nn.functional.pad(leaves[0], widths)
    y = convolve(padded, leaves[1], None, strides, 0, dilations, groups)
    g = sample(y.shape, x.dtype, 2)
    y.backward(torch.tensor(g))
    return y.detach().numpy(), g, *(leaf.grad.numpy() for leaf in leaves)


def assert_like_torch(x, w, **options):
    def both_passes(x, w, g):
        y, pull = opdef.vjp(lambda x, w: opdef.conv(x, w, **options), x, w)
        return y, *pull(g)

    y, g, dx, dw = by_torch(x, w, **options)
    same(run(opdef.jit(both_passes), x, w, g), (y, dx, dw))


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_random_options(seed):
    rng = np.random.default_rng(seed)
    rank, groups, channels, filters, batch = rng.integers(1, 4, 5).tolist()
    strides, dilations, window = rng.integers(1, 4, (3, rank))
    lengths = dilations * (window - 1) + rng.integers(1, 6, rank)
    x = sample((batch, groups * channels, *lengths), "float32")
    w = sample((groups * filters, channels, *window), "float32", 1)
    padding = rng.integers(0, 3, 2 * rank).tolist()
    steps = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    with opdef.Target("generic" if seed % 4 else "llvm"):
        assert_like_torch(x, w, padding=padding, groups=groups, **steps)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("groups", [1, 5])
def test_on_every_target(target, groups):
    x, w = sample((2, 5, 13, 37), "float32"), sample((5, 5 // groups, 3, 3), "float32", 1)
    assert_like_torch(x, w, strides=2, padding=1, groups=groups)


def test_a_nan_reaches_only_its_windows():
    x, w = sample((2, 3, 9, 19), "float32"), sample((4, 3, 3, 3), "float32", 1)
    x[1, 2, 0, 7] = np.nan
    plain = opdef.conv.reference(opdef.conv.attrs(padding=1), x, w)
    assert np.isnan(plain).sum() == 4 * 2 * 3
    same(opdef.conv(x, w, padding=1), plain.astype("float32"))


@pytest.mark.parametrize(("batch", "channels", "filters"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_axes(batch, channels, filters):
    x, w = np.ones((batch, channels, 5), "float32"), np.ones((filters, channels, 2), "float32")
    same(opdef.conv(x, w), np.zeros((batch, filters, 4), "float32"))


def test_16_bit_floats_are_summed_widely():
    x = np.ones((1, 1000, 3), "float16")
    same(opdef.conv(x, x), np.full((1, 1, 1), 3000, "float16"))


def test_in_graph_text_and_under_the_transforms():
    def layer(x, w):
        return opdef.conv(x, w, strides=2, padding=(1, 0))

    x, w = sample((2, 3, 9), "float32"), sample((4, 3, 3), "float32", 1)
    y, g, _, dw = by_torch(x, w, 2, (1, 0))
    with opdef.Target("generic"):
        same(opdef.build(opdef.parse(str(function_of(layer, x, w))))(x, w), y)
        same(opdef.vmap(layer, (None, 0))(x, np.stack([w, -w])), np.stack([y, -y]))
        same(opdef.jvp(layer, (x, w), (x, w))[1], 2 * y)
        by_x = opdef.grad(lambda x, w, g: (layer(x, w) * g).sum())
        second = opdef.grad(lambda w, g, x: (by_x(x, w, g) * x).sum(), (0, 1))(w, g, x)
    same(second, (dw, y))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 3), {}, "x has 4 channels, but w takes 3 in 1 group"),
        ((3, 2, 3), {"groups": 2}, "w has 1 filters left over from 2 groups"),
        ((2, 4, 3), {"dilations": 3}, "on axis 2 w spans 7, but the padded x has 5"),
        ((2, 4), {}, "expected x and w of one rank from 3 to 5, got 3 and 2"),
        ((2, 4, 3), {"strides": 0}, "strides: expected 1 or more"),
        ((2, 4, 3), {"padding": (1, 2, 3)}, "padding: expected an int, or 1 or 2 of them"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.conv(np.ones((1, 4, 5)), np.ones(shape), **options)
