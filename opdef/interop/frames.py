"""Converts data frames to arrays, and refuses calls that would mix up their columns."""

from collections.abc import Sequence
from typing import Any

from opdef.runtime.executable import Executable
from topi.errors import ArgumentError, blaming
from topi.ir.loops import Loop
from topi.ir.sizes import same_shape
from topi.util import trees
from topi.util.columns import is_frame


def as_arrays(executable: Executable, inputs: Sequence[Any], target: Any) -> Sequence[Any]:
    """Convert the data frames in `inputs` to arrays. Refuse a scan that would join columns."""
    with blaming(executable.name):
        given = executable.bind(inputs, target)
        arrays = given.arrays(by_value=True)
        traced, _ = executable.specialization(given, arrays)
        scans = [
            x
            for x in traced.record.owners
            if isinstance(x, Loop) and x.on_scalars and x.num_running
        ]
        for name, value, tensor in zip(given.names, given.values, traced.inputs):
            wide = is_frame(value) and value.shape[1] > 1
            if wide and any(same_shape(scan.shape, (tensor.size,)) for scan in scans):
                raise ArgumentError(
                    f"{name}: a scan of the flattened frame would run its columns together; pass "
                    "axis=0 to scan each column, or numpy.asarray(frame) if you mean to flatten it"
                )
    converted = (array if is_frame(x) else x for x, array in zip(given.values, arrays))
    result: Sequence[Any] = trees.unflatten(given.structure, converted)
    return result
