"""Which components of a scan's state to watch for an overflow that regrouping invents.

In h = a * h + b, the product of many gates may be infinite while h is 0, and regrouped they give
NaN. So wherever a watched component stops being finite, a back end goes through that stretch again
in order. The choice follows from the binop alone, so that fusion changes no bit.
"""

from collections.abc import Collection, Sequence

from topi.ir import scalar
from topi.ir.dtypes import is_float
from topi.ir.scalar import Scalar
from topi.util.interning import postorder

# The result of these is about as large as their operands, however those were grouped.
_BOUNDED = frozenset(
    {"add", "subtract", "negative", "abs", "maximum", "minimum", "logaddexp", "where", "cast"}
)


def watched_components(combine: Sequence[Scalar], products: Collection[int]) -> tuple[int, ...]:
    """The components that multiply, divide or the like, other than plain `products`.

    One that only feeds another, as the gate feeds h, is left out: its overflow shows there.
    """
    growing = [k for k, x in enumerate(combine) if k not in products and _may_grow(x)]
    reads = [{number for role, number, _ in x.free if role in ("state", "late")} for x in combine]
    feeders = {k: set(postorder([k], lambda j: reads[j])) for k in growing}
    return tuple(k for k in growing if all(j in feeders[k] for j in growing if k in feeders[j]))


def _may_grow(component: Scalar) -> bool:
    return is_float(component.dtype) and any(
        x.args and x.free and is_float(x.dtype) and x.op not in _BOUNDED
        for x in scalar.walk([component])
    )
