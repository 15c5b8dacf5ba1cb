"""Tests of one implementation on one case: its values, and how it treats its memory."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import topi
from opdef.arrays import on_host
from opdef.checking.case import Array, Case, Fault
from opdef.checking.oracle import Expected
from opdef.checking.report import difference, result_name
from opdef.checking.runner import WRITES_INPUT, Runner
from topi.ir import is_complex
from topi.util import trees


def check_values(runner: Runner, expected: Expected) -> None:
    """Run the implementation, and test its values and what it does to the arrays of the call."""
    case, who = expected.case, runner.who
    arrays = runner.upload(case)
    fresh = runner.run(case, arrays)
    result, after = on_host(fresh), on_host(tuple(arrays))
    _require_bits(case.arrays, after, f"{who} {WRITES_INPUT}", names=case.names)
    for a, b in itertools.combinations([*arrays, *trees.leaves(fresh)], 2):
        if runner.backend.overlap(a, b):
            raise Fault(f"{who} gives a result that shares memory with another array")
    if runner.has_extern:
        _require_written(runner, case, arrays, result)
    expected.compare(result, who, runner.result)


def check_memory(runner: Runner, expected: Expected) -> None:
    """Test that neither `out=`, nor the layout of the inputs, nor fusion changes the result."""
    case, arrays = expected.case, runner.upload(expected.case)
    kept = runner.run(case, arrays)
    result, strided = on_host(kept), partial(_strided, runner)

    def require_same(other: Any, what: str) -> None:
        if runner.has_extern:  # A library need not give the same bits for another layout.
            expected.compare(on_host(other), f"{runner.who}, with {what},", runner.result)
        else:
            _require_bits(result, on_host(other), f"{runner.who} gives other bits with {what}")

    require_same(_require_written(runner, case, arrays, result), "out=")
    out = trees.map_leaves(lambda x: strided(runner.backend.upload(np.zeros_like(x))), result)
    require_same(runner.run(case, arrays, out), "a strided out=")
    first, *others = trees.leaves(result)
    for k, x in enumerate(case.arrays):
        if (x.shape, x.dtype) == (first.shape, first.dtype) and k not in case.weak:
            copies = runner.upload(case)
            out = trees.unflatten(trees.structure(result), [copies[k], *[None] * len(others)])
            require_same(runner.run(case, copies, out), "out= over an input")
    _require_bits(result, on_host(kept), f"{runner.who} changes a result that it gave earlier")
    require_same(runner.run(case, map(strided, arrays)), "reversed, strided inputs")
    require_same(runner.run(case, [x.copy(order="F") for x in arrays]), "Fortran-ordered inputs")
    mirrored = case.with_arrays(map(np.flip, case.arrays))
    fused = on_host(runner.run(mirrored, runner.upload(mirrored), around=_between_flips))
    require_same(trees.map_leaves(lambda x: np.asarray(np.flip(x)), fused), "fused neighbours")


def _between_flips(call: Callable[..., Any], *inputs: Any) -> Any:
    def flip(x: Any) -> Any:
        return topi.flip(x) if x is not None and x.ndim else x

    return trees.map_leaves(flip, call(*trees.map_leaves(flip, inputs)))


def _strided(runner: Runner, x: Any) -> Any:
    """Copy `x` into a view with a step of -2 on every axis, on the back end of `runner`."""
    memory = runner.backend.empty(tuple(2 * n for n in x.shape), x.dtype)
    view = memory[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


def _require_written(runner: Runner, case: Case, arrays: Sequence[Any], like: Any) -> Any:
    """Raise if the result depends on what its memory held before. Return the result."""
    out = trees.map_leaves(lambda x: runner.backend.empty(x.shape, x.dtype), like)

    def over(byte: int) -> Any:
        runner.poison(byte)
        for buffer in trees.leaves(out):
            junk = np.full(buffer.nbytes, byte & 1 if buffer.dtype == bool else byte, np.uint8)
            buffer[...] = runner.backend.upload(junk.view(buffer.dtype).reshape(buffer.shape))
        return on_host(runner.run(case, arrays, out))

    first, second, third = over(0xFF), over(0xFF), over(0)
    _require_bits(first, second, f"{runner.who} is not deterministic: two calls give other bits")
    headline = f"{runner.who} leaves an output element unwritten, or reads one before writing it"
    detail = "its memory held bytes of 0xff for the expected result, and of 0 for the actual one"
    _require_bits(first, third, headline, detail)
    return third


def _require_bits(first: Any, second: Any, *lines: str, names: Sequence[str] = ()) -> None:
    """Raise a `Fault` that begins with `lines`, unless `first` and `second` have the same bits."""
    for k, (a, b) in enumerate(zip(trees.leaves(first), trees.leaves(second))):
        name = names[k] if names else result_name(first, k)
        if a.shape != b.shape:
            raise Fault(*lines, f"{name}: expected shape {a.shape}, got {b.shape}")
        if (wrong := _differing(a, b)).any():
            raise Fault(*lines, *difference(name, a, b, wrong))


def _differing(a: Array, b: Array) -> Array:
    """The mask of elements whose bits differ. All NaNs count as equal."""
    if is_complex(a.dtype):
        return np.asarray(_differing(a.real, b.real) | _differing(a.imag, b.imag))
    bits, are_nan = f"u{a.itemsize}", (a != a) & (b != b)
    return np.asarray((a.view(bits) != b.view(bits)) & ~are_nan)
