"""Tests of one implementation on one case: its values, and how it treats its memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import topi
from opdef.arrays import on_host
from opdef.checking.case import Array, Case, Fault
from opdef.checking.oracle import Expected
from opdef.checking.runner import Runner
from opdef.checking.wording import difference, element, position, result_name, shown
from opdef.conversions import type_of
from opdef.definition.solver import agree
from topi.ir import scalar
from topi.ir.dtypes import FLOAT64, is_complex, is_float
from topi.ir.loops import Loop
from topi.util import trees


def check_values(runner: Runner, expected: Expected) -> Any:
    """Run the implementation, test its values and memory use, and return its result."""
    case = expected.case
    arrays = runner.upload(case)
    fresh = runner.run(case, arrays)
    result = on_host(fresh)
    _require_unchanged(runner, case, arrays)
    for a, b in itertools.combinations([*arrays, *trees.leaves(fresh)], 2):
        if runner.backend.overlap(a, b):
            raise Fault(f"{runner.who} gives a result that shares memory with another array")
    if not agree(expected.type, type_of(result)):
        headline = f"{runner.who} gives a result of another type than was inferred"
        raise Fault(headline, f"expected {expected.type}, got {type_of(result)}")
    if runner.has_extern:
        _require_written(runner, case, arrays, result)
    try:
        expected.compare(result, runner.who, runner.result)
    except Fault as fault:
        if _swaps_operands(runner, case):
            hint = "its binop is that of the operator's own compute, with the operands swapped"
            raise Fault(fault.headline, hint, *fault.details) from None
        raise
    return result


def check_out(runner: Runner, expected: Expected) -> None:
    """Test that a fresh, a strided and an in-place `out=` all give the same result."""
    case, backend = expected.case, runner.backend
    arrays = runner.upload(case)
    kept = runner.run(case, arrays)
    result = on_host(kept)
    _require_same(runner, expected, result, _require_written(runner, case, arrays, result), "out=")
    out = trees.map_leaves(lambda x: _strided(backend.upload(np.zeros_like(x)), runner), result)
    _require_same(runner, expected, result, runner.run(case, arrays, out), "a strided out=")
    first, *others = trees.leaves(result)
    for k, x in enumerate(case.arrays):
        if (x.shape, x.dtype) == (first.shape, first.dtype) and k not in case.weak:
            arrays = runner.upload(case)
            out = trees.unflatten(trees.structure(result), [arrays[k], *[None] * len(others)])
            given = runner.run(case, arrays, out)
            _require_same(runner, expected, result, given, "out= over an input")
    _require_bits(result, on_host(kept), f"{runner.who} changes a result that it gave earlier")


def check_layouts(runner: Runner, expected: Expected) -> None:
    case = expected.case
    arrays = runner.upload(case)
    result = on_host(runner.run(case, arrays))
    strided = [_strided(x, runner) for x in arrays]
    _require_same(runner, expected, result, runner.run(case, strided), "reversed, strided inputs")
    fortran = [x.copy(order="F") for x in arrays]
    _require_same(runner, expected, result, runner.run(case, fortran), "Fortran-ordered inputs")


def check_fusion(runner: Runner, expected: Expected) -> None:
    case = expected.case
    result = runner.result(case)
    mirrored = case.with_arrays(map(np.flip, case.arrays))
    fused = on_host(runner.run(mirrored, runner.upload(mirrored), around=_between_flips))
    restored = trees.map_leaves(lambda x: np.asarray(np.flip(x)), fused)
    _require_same(runner, expected, result, restored, "fused neighbours")


def _between_flips(call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    def flip(x: Any) -> Any:
        return topi.flip(x) if x is not None and x.ndim else x

    return trees.map_leaves(flip, call(*trees.map_leaves(flip, tuple(inputs))))


def _strided(x: Any, runner: Runner) -> Any:
    """Copy `x` into a view with a step of -2 on every axis, on the back end of `runner`."""
    memory = runner.backend.empty(tuple(2 * n for n in x.shape), x.dtype)
    view = memory[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


def _require_unchanged(runner: Runner, case: Case, arrays: Sequence[Any]) -> None:
    for name, before, after in zip(case.names, case.arrays, on_host(tuple(arrays))):
        if (changed := _differing(before, after)).any():
            headline = f"{runner.who} writes its input, which an extern may only read"
            raise Fault(headline, *difference(name, before, after, changed))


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
    _require_bits(
        first, second, f"{runner.who} is not deterministic: the same call gives other bits"
    )
    for k, (a, b) in enumerate(zip(trees.leaves(first), trees.leaves(third))):
        if a.shape != b.shape or _differing(a, b).any():
            name = result_name(like, k)
            where = element(name, position(_differing(a, b))) if a.shape == b.shape else name
            raise Fault(
                f"{runner.who} leaves an output element unwritten, or reads one before writing it",
                f"{where} depends on what its memory held before the call",
                f"after bytes of 0xff: {shown(a)}",
                f"after bytes of 0:    {shown(b)}",
            )
    return third


def _require_same(runner: Runner, expected: Expected, plain: Any, other: Any, what: str) -> None:
    """Raise unless `other` equals `plain` bit for bit, or with an extern is near `expected`."""
    if runner.has_extern:
        expected.compare(on_host(other), f"{runner.who}, with {what},", runner.result)
    else:
        _require_bits(plain, on_host(other), f"{runner.who} gives other bits with {what}")


def _require_bits(first: Any, second: Any, headline: str) -> None:
    for k, (a, b) in enumerate(zip(trees.leaves(first), trees.leaves(second))):
        name = result_name(first, k)
        if a.shape != b.shape:
            raise Fault(headline, f"{name}: expected shape {a.shape}, got {b.shape}")
        if (wrong := _differing(a, b)).any():
            raise Fault(headline, *difference(name, a, b, wrong))


def _differing(a: Array, b: Array) -> Array:
    """The mask of elements whose bits differ. All NaNs count as equal."""
    if is_complex(a.dtype):
        return np.asarray(_differing(a.real, b.real) | _differing(a.imag, b.imag))
    bits = f"u{a.itemsize}"
    differ = a.view(bits) != b.view(bits)
    if is_float(a.dtype) and differ.any():
        with np.errstate(all="ignore"):
            differ &= ~(np.isnan(a.astype(FLOAT64)) & np.isnan(b.astype(FLOAT64)))
    return np.asarray(differ)


def _swaps_operands(runner: Runner, case: Case) -> bool:
    def updates(stages: Sequence[Any]) -> list[Any]:
        folds = (stage for stage in stages if isinstance(stage, Loop) and stage.combine)
        return [x for fold in folds for x in fold.formulas]

    def swap(x: Any, args: tuple[Any, ...]) -> Any:
        if x.op != "var":
            return scalar.rebuild(x, args)
        role = {"state": "late", "late": "state"}[x.var.role]
        return scalar.variable(role, x.var.number, x.dtype)

    own, its = updates(case.stages), updates(runner.stages)
    swapped = [*map(id, scalar.rewrite(own, swap))]
    return swapped == [*map(id, its)] != [*map(id, own)]
