"""The built-in scans. Each is one call of `define_scan`, as a user's scan is.

The road from a call of `cumsum` to its kernel:

1. `definition.py` has its attrs, `ScanopAttrs`, and its type relation, `scanop_rel`.
2. There too, `define_scan` registers the operator, with a strategy for each kind of target.
3. `strategies/generic.py`, `cpu.py` and `cuda.py` offer its implementations.
4. Each of those calls the one core, `topi.scanop`, in `topi/computes/loops/scan.py`.
   `topi.cpu.scanop` and `topi.cuda.scanop` are that core with a schedule.
"""

from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import by_keyword
from opdef.ops.scans.definition import define_scan
from topi.computes.loops.scan import counting_dtype
from topi.ir import is_float

_DTYPES = """Floats carry float64, and bool gives int64.

A result that does not fit a narrower integer dtype raises `RangeError`. With `dtype` it wraps."""


def _floating_dtype(dtype: Any) -> Any:
    """A float dtype itself, or the narrowest that holds an integer one, as `numpy.exp` gives."""
    return dtype if is_float(dtype) else np.promote_types(dtype, np.float16)


cumsum = define_scan(
    "cumsum",
    topi.add,
    identity=0,
    result_dtype=counting_dtype,
    reference=references.scan(np.add, 0),
    doc=f"The running sum. {_DTYPES}",
    checked=True,
)
cumprod = define_scan(
    "cumprod",
    topi.multiply,
    identity=1,
    result_dtype=counting_dtype,
    reference=references.scan(np.multiply, 1),
    doc=f"The running product. {_DTYPES}",
    checked=True,
)
cummax = define_scan(
    "cummax",
    topi.maximum,
    topi.lowest,
    result_dtype=np.dtype,
    reference=references.scan(np.maximum, -np.inf),
    doc="The running maximum. After a NaN it stays NaN.",
)
cummin = define_scan(
    "cummin",
    topi.minimum,
    topi.highest,
    result_dtype=np.dtype,
    reference=references.scan(np.minimum, np.inf),
    doc="The running minimum. After a NaN it stays NaN.",
)
logcumsumexp = define_scan(
    "logcumsumexp",
    topi.logaddexp,
    identity=-np.inf,
    result_dtype=_floating_dtype,
    reference=references.scan(np.logaddexp, -np.inf),
    doc="log(cumsum(exp(data))), without overflow.",
    associative=True,
)


@attrs.frozen
class RecurrenceAttrs:
    axis: int = attr(-1, doc="The axis that time runs along.")
    reverse: bool = attr(False, doc="Run from the last step to the first.")


@define(attrs=RecurrenceAttrs, reference=by_keyword(references.linear_recurrence))
def linear_recurrence(attrs: RecurrenceAttrs, a: Any, b: Any, initial: Any = None) -> Any:
    """h[t] = a[t] * h[t-1] + b[t], from `initial` or from zero.

    `a` and `b` broadcast together, and `initial` to their shape without the axis.
    """

    def compose(early: Any, late: Any) -> Any:
        return early[0] * late[0], late[0] * early[1] + late[1]

    start = None if initial is None else (1, initial)
    data = tuple(topi.cast(x, (a * b).dtype) for x in (a, b))
    options: dict[str, Any] = {"reverse": attrs.reverse, "initial": start, "associative": True}
    return topi.scanop(data, compose, (1, 0), attrs.axis, **options)[1]
