"""conv2d declared the long way, as in Relay: attrs, a relation, a compute and a strategy."""

import attrs
import numpy as np

import opdef
import topi


@attrs.frozen
class Conv2DAttrs:
    stride: int = opdef.attr(1, "The step between windows.", attrs.validators.ge(1))
    padding: int = opdef.attr(0, "The zeros on each side of the image.", attrs.validators.ge(0))


def out_shape(attrs, x, w):
    pairs = zip(x.shape[2:], w.shape[2:])
    lengths = ((n + 2 * attrs.padding - k) // attrs.stride + 1 for n, k in pairs)
    return x.shape[0], w.shape[0], *lengths


def conv2d_rel(types, attrs, reporter):
    x, w, result = types
    if isinstance(x, opdef.IncompleteType) or isinstance(w, opdef.IncompleteType):
        return False
    if (x.ndim, w.ndim) != (4, 4) or x.dtype != w.dtype:
        reporter.fail(f"expected x and w of rank 4 and of one dtype, got {x} and {w}")
    reporter.assert_eq(x.shape[1], w.shape[1], "x and w need the same number of channels")
    for n, k in zip(x.shape[2:], w.shape[2:]):
        reporter.assert_(k <= n + 2 * attrs.padding, "w must fit within the padded x")
    reporter.assign(result, opdef.TensorType(out_shape(attrs, x, w), x.dtype))
    return True


def conv2d_reference(attrs, x, w):
    padded = np.pad(x, [(0, 0), (0, 0), *[(attrs.padding,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("ncijuv,fcuv->nfij", windows[:, :, :: attrs.stride, :: attrs.stride], w)


@opdef.define(attrs=Conv2DAttrs, rel=conv2d_rel, reference=conv2d_reference)
def conv2d(attrs, x, w):
    """x: (batch, channels, height, width); w: (filters, channels, rows, columns)."""
    padded, s = topi.pad(x, [(0, 0), (0, 0), *[(attrs.padding,) * 2] * 2]), attrs.stride
    c, u, v = map(topi.reduce_axis, w.shape[1:])

    def element(n, f, i, j):
        return topi.sum(padded[n, c, s * i + u, s * j + v] * w[f, c, u, v], (c, u, v), x.dtype)

    return topi.compute(out_shape(attrs, x, w), element)


def pointwise(attrs, x, w):
    """A 1×1 filter only mixes the channels."""
    return opdef.einsum("ncij,fc->nfij", x[:, :, :: attrs.stride, :: attrs.stride], w[:, :, 0, 0])


@conv2d.register_strategy("cpu", "gpu")
def conv2d_strategy(attrs, input_types, out_type, target):
    strategy = opdef.OpStrategy()
    if not attrs.padding:
        strategy.add_implementation(
            pointwise, name="conv2d.pointwise", when=lambda x, w: w.shape[2:] == (1, 1)
        )
    return strategy


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print(opdef.check(conv2d, rng.random((2, 3, 5, 6)), rng.random((4, 3, 1, 1)), targets="llvm"))
