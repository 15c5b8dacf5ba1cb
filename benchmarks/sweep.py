"""Looks for cliffs: cumsum over many shapes, dtypes and layouts, beside NumPy and PyTorch.

``python -m benchmarks.sweep`` prints the slowest points, and draws all of them as a chart.
"""

import argparse
import itertools
import math
from typing import NamedTuple

import matplotlib.pyplot as plt
import ml_dtypes
import numpy as np
import torch

import opdef
from benchmarks.harness import duration, interleaved

DTYPES = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", ml_dtypes.bfloat16, "float64",
]  # fmt: skip
SMALLEST = 4096  # From here on, no point should be under `LEAST` twice in a row.
LEAST = 0.9


class Point(NamedTuple):
    family: str
    label: str
    size: int
    threads: int
    seconds: float
    ratio: float


def _filled(shape, dtype="float32"):
    """Ones and minus ones in turn, so that sums are exact. Narrow integers get 100 ones, to fit."""
    size = math.prod(shape)
    if np.dtype(dtype).kind == "u" or dtype in ("int8", "int16"):
        return (np.arange(size) % (size // 100 + 1) == 0).astype(dtype).reshape(shape)
    signs = np.array([1, -1, -1, 1, -1, 1], "int8").astype(dtype)
    return np.tile(signs, size // 6 + 1)[:size].reshape(shape)


def _shapes(size):
    """Ranks 2 to 4 of about `size` elements: even, and with a short extent in each place."""
    for rank in (2, 3, 4):
        yield (round(size ** (1 / rank)),) * rank
    for n in (2, 3, 7, 12, 33, 100):
        yield from ((n, size // n), (size // n, n))
    for n, m in ((2, 2), (3, 5), (10, 9)):
        yield from ((n, size // n // m, m), (size // n // m, n, m))


def _inputs():
    for k in range(27):
        for n in {1 << k, (3 << k) // 4 | 1}:
            yield "one row", _filled((n,)), 0
    for size in (4500, 70_000, 3_000_000):
        for shape in _shapes(size):
            for axis in range(len(shape)):
                yield "ranks 2 to 4", _filled(shape), axis
        side = math.isqrt(size)
        for dtype in DTYPES:
            yield "other dtypes", _filled((size,), dtype), 0
            for axis in (0, 1):
                yield "other dtypes", _filled((side, side), dtype), axis
        yield "reversed, strided, transposed", _filled((size,))[::-1], 0
        yield "reversed, strided, transposed", _filled((2 * size,))[::2], 0
        square, tall = _filled((side, side)), _filled((size // 3, 3))
        cube = _filled((round(size ** (1 / 3)),) * 3)
        for x in (square.T, square[::-1, ::-1], tall.T, tall.T.copy().T, cube.T):
            for axis in range(x.ndim):
                yield "reversed, strided, transposed", x, axis


def _tensor(x):
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(x)


def _measure(family, x, axis, threads):
    opdef.set_num_threads(threads)
    torch.set_num_threads(threads)
    out = opdef.cumsum(x, axis=axis)
    theirs = np.empty_like(out)
    exact = np.cumsum(x, axis, out.dtype if out.dtype.kind in "iu" else "float64")
    np.testing.assert_array_equal(out, exact.astype(out.dtype))
    works = {
        "opdef": lambda: opdef.cumsum(x, axis=axis, out=out),
        "NumPy": lambda: np.cumsum(x, axis, out.dtype, out=theirs),
    }
    if min(x.strides) >= 0 and (x.dtype.kind != "u" or x.itemsize == 1):  # PyTorch has no others.
        source, result = _tensor(x), _tensor(theirs)
        works["PyTorch"] = lambda: torch.cumsum(source, axis, dtype=result.dtype, out=result)
    times = interleaved(works, seconds=0, settle=0.03 * (threads > 1))
    ours = times.pop("opdef")
    steps = "" if x.flags.c_contiguous else f", strides {x.strides}"
    label = f"{x.dtype} {x.shape}{steps}, axis {axis}"
    return Point(family, label, x.size, threads, ours, min(times.values()) / ours)


def _confirmed(*job):
    """A point under `LEAST` is measured again, and the better of the two counts."""
    first = _measure(*job)
    return first if first.ratio >= LEAST else max(first, _measure(*job), key=lambda p: p.ratio)


def _draw(points, path):
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    for threads, panel in enumerate(panels, 1):
        for family in dict.fromkeys(p.family for p in points):
            chosen = [p for p in points if (p.family, p.threads) == (family, threads)]
            panel.loglog([p.size for p in chosen], [p.ratio for p in chosen], ".", label=family)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.axvline(SMALLEST, color="grey", linewidth=0.8, linestyle=":")
        panel.set(title=f"cumsum, {threads} thread" + "s" * (threads > 1), xlabel="elements")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    panels[0].set_yticks(ticks, [f"{tick:g}×" for tick in ticks])
    panels[0].set_ylabel("speed over the faster of NumPy and PyTorch")
    panels[0].legend(loc="upper left")
    figure.savefig(path, dpi=110)


def _growth():
    for shape, axis in (((1,), 0), ((1, 256), 0), ((1, 256), 1)):
        sizes = [10**k for k in range(5, 9)]
        arrays = (_filled((n // math.prod(shape), *shape[1:])) for n in sizes)
        works = (lambda x=x: opdef.cumsum(x, axis=axis, out=x) for x in arrays)  # noqa: B023
        times = [interleaved({"": work}, 0.2)[""] for work in works]
        factors = ", ".join(f"{b / a:.1f}" for a, b in itertools.pairwise(times))
        print(f"Time per tenfold size from 10^5, rank {len(shape)}, axis {axis}: ×{factors}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--chart", default="docs/sweep.png")
    parser.add_argument("--show", type=int, default=10, help="how many of the slowest to print")
    options = parser.parse_args()
    points = [_confirmed(*job, threads) for job in _inputs() for threads in (1, 2)]
    _draw(points, options.chart)
    judged = sorted((p for p in points if p.size >= SMALLEST), key=lambda p: p.ratio)
    for p in judged[: options.show]:
        print(f"{p.ratio:5.2f}×  {duration(p.seconds):>8}  {p.label}, threads {p.threads}")
    slower, median = sum(p.ratio < 1 for p in judged), judged[len(judged) // 2].ratio
    print(f"From {SMALLEST} elements: {slower} of {len(judged)} slower, median {median:.2f}×")
    print(f"Under {LEAST}× twice in a row: {sum(p.ratio < LEAST for p in judged)}")
    _growth()


if __name__ == "__main__":
    main()
