"""What defines a scan operator: its attrs schema, its type relation, and `define_scan`."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition import IncompleteType, Reporter, attr
from strategies import cpu, cuda
from strategies.generic import ScanSpec
from topi.errors import DefinitionError
from topi.ir import TensorType, as_axis
from topi.ir.dtypes import as_dtype

if TYPE_CHECKING:
    from opdef.api.signatures import LikeCumsum


def optional_dtype(value: Any) -> Any:
    return None if value is None or (isinstance(value, str) and not value) else as_dtype(value)


def _flag(value: Any) -> Any:
    relay = value is None or (isinstance(value, int | np.integer) and value in (0, 1))
    return bool(value) if relay else value


@attrs.frozen
class ScanopAttrs:
    """The attrs of every scan."""

    axis: int | None = attr(None, doc="The axis to scan along. None scans the flattened input.")
    dtype: np.dtype | None = attr(
        None,
        doc="The dtype of the elements as they are combined, and of the result.",
        converter=optional_dtype,
    )
    exclusive: bool = attr(
        False,
        doc="Leave each element out of its own result, which then begins with the identity.",
        converter=_flag,
    )
    reverse: bool = attr(False, doc="Run from the last element to the first.")
    include_initial: bool = attr(False, doc="Give n + 1 results, from the identity to the total.")


def scanop_rel(types: list[Any], attrs: Any, reporter: Reporter) -> bool:
    """The type relation of a scan over one tensor, with `ScanopAttrs`."""
    data, *_, result = types
    if isinstance(data, IncompleteType):
        return False
    if not isinstance(data, TensorType):
        reporter.fail(f"data: expected a tensor, got {data}")
    shape = [math.prod(data.shape)] if attrs.axis is None else list(data.shape)
    shape[as_axis(attrs.axis or 0, len(shape))] += int(attrs.include_initial)
    reporter.assign(result, TensorType(shape, data.dtype if attrs.dtype is None else attrs.dtype))
    return True


def define_scan(
    name: str,
    binop: Callable[[Any, Any], Any],
    identity: Any,
    *,
    result_dtype: Callable[[Any], Any] | None = None,
    reference: Callable[..., Any] | None = None,
    doc: str | None = None,
    associative: bool | None = None,
    checked: bool = False,
) -> "LikeCumsum":
    """Make and register a scan over one input, with `ScanopAttrs` and a strategy per target.

    It also takes the keyword-only inputs `by`, `window` and `times` of `topi.scanop`.

    Args:
        binop: `binop(early, late)` on traced scalars. If it is not associative, it runs in order.
        identity: A value, or a function of the result's dtype.
        result_dtype: Maps the input's dtype to the result's, where `dtype` is not given.
        reference: `reference(attrs, data)` on NumPy arrays, for `opdef.check`.
        associative: True vouches that `binop` may be regrouped, and False runs it in order. By
            default it is tested on sample values when it is traced.
        checked: With no `dtype`, a result that does not fit its integer dtype of under 64 bits
            raises `RangeError`.
    """
    for what, function in (("binop", binop), ("result_dtype", result_dtype or binop)):
        if not callable(function):
            raise DefinitionError(f"{name}: {what}: expected a function, got {function!r}")
    if not isinstance(associative, bool | None):
        raise DefinitionError(f"{name}: associative: expected a bool or None, got {associative!r}")
    scan = ScanSpec(name, binop, identity, result_dtype, associative, checked)

    def rel(types: list[Any], attrs: Any, reporter: Reporter) -> bool:
        data, *_, result = types
        if isinstance(data, TensorType):
            data = TensorType(data.shape, scan.dtype(attrs, data))
        return scanop_rel([data, result], attrs, reporter)

    rel.__name__, rel.__doc__ = scanop_rel.__name__, scanop_rel.__doc__
    compute = scan.on(topi.scanop)
    compute.__doc__ = doc or f"The scan `{name}`."
    compute.__module__ = sys._getframe(1).f_globals.get("__name__", "__main__")
    op = define(attrs=ScanopAttrs, rel=rel, reference=reference, name=name)(compute)
    op.strategies.register(["cpu"], partial(cpu.scan_strategy, scan))
    op.strategies.register(["cuda", "gpu"], partial(cuda.scan_strategy, scan))
    return cast("LikeCumsum", op)
