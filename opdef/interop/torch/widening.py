"""Finds where NumPy's promotion made a result float64, which a PyTorch user does not expect."""

from collections.abc import Sequence

from topi.ir.dtypes import FLOAT64, is_float, part_dtype
from topi.ir.tensor import Constant, Map, Tensor
from topi.ir.trace import Trace
from topi.util.interning import postorder


def widening(inputs: Sequence[Tensor], results: Sequence[Tensor], record: Trace) -> str | None:
    """Describe the value that made `results` float64, unless an input or a cast asked for it."""
    floats = [x for x in inputs if is_float(x.dtype) and not x.type.weak]
    if not floats or any(map(_is_double, floats)):
        return None

    def sources(x: Tensor) -> list[Tensor]:
        return list(filter(_is_double, x.stage.inputs))

    firsts = [x.stage for x in postorder(filter(_is_double, results), sources) if not sources(x)]
    names = []
    for stage in firsts:
        if isinstance(stage, Constant):
            names.append("a NumPy array that it uses")
        elif not isinstance(stage, Map) or stage.body.op in ("cast", "complex"):
            return None
        elif stage.body.op == "const":
            names.append("a NumPy scalar that it uses")
        else:
            operator = record.owners.get(stage, "").removesuffix(".generic")
            names.append(f"the result of {operator or stage.body.op}")
    return names[0] if names else None


def _is_double(x: Tensor) -> bool:
    return part_dtype(x.dtype) == FLOAT64 and not x.type.weak
