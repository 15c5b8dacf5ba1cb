"""`define_scan`: a binop as an operator, with the schema, relation and strategies of scans."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import topi
from opdef.api.op import define
from opdef.definition.solver import Reporter
from opdef.ops.scans.schema import ScanopAttrs, scanop_rel
from strategies import cpu, cuda
from strategies.generic import ScanSpec
from topi.errors import DefinitionError
from topi.ir.types import TensorType

if TYPE_CHECKING:
    from opdef.api.signatures import LikeCumsum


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
    op.strategies.register(["cpu"], cpu.scan_strategy(scan))
    op.strategies.register(["cuda", "gpu"], cuda.scan_strategy(scan))
    return cast("LikeCumsum", op)
