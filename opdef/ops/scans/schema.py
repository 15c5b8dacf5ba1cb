"""What every scan operator shares: the attrs schema `ScanopAttrs`, and its type relation."""

import math
from typing import Any

import attrs
import numpy as np

from opdef.definition.schema import attr
from opdef.definition.solver import IncompleteType, Reporter
from topi.ir.dtypes import as_dtype
from topi.ir.types import TensorType, as_axis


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
