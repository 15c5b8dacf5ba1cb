"""Calls on what data frames hold beyond numbers: labels, dates, and several columns."""

from collections.abc import Callable, Sequence
from typing import Any

from opdef import arrays as users
from opdef.runtime.executable import Executable
from opdef.transforms.derived import derived
from topi.errors import ArgumentError, NotNumbers, blaming
from topi.ir import Loop, same_shape
from topi.ir.stages import coded
from topi.util import trees
from topi.util.columns import columns_of, is_frame, is_several, misalignment
from topi.util.labels import Coding, encoded, ticks_of


def as_arrays(executable: Executable, inputs: Sequence[Any], target: Any) -> Sequence[Any]:
    """Convert the data frames in `inputs` to arrays. Raise if a scan would cross columns."""
    with blaming(executable.name):
        given = executable.bind(inputs, target)
        arrays = given.arrays(by_value=True)
        traced, _ = executable.specialization(given, arrays)
        loops = (x for x in traced.record.owners if isinstance(x, Loop))
        scans = [x for x in loops if x.on_scalars and x.num_running]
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


def in_codes(
    executable: Executable, inputs: Sequence[Any]
) -> tuple[Executable, Sequence[Any]] | None:
    """Return an executable and inputs for the same call, with labels and dates coded as integers.

    Its function sees them as `Coded`, and a `by` of several columns as a tuple. None if no change.
    """
    if executable.declared:
        return None
    pairs = zip(executable.input_names, inputs)
    split = tuple(
        tuple(columns_of(x)) if name == "by" and is_several(x) else x for name, x in pairs
    )
    named = trees.named_leaves(split, executable.input_names)
    with blaming(executable.name):
        if why := misalignment(named):
            raise ArgumentError(why)
        values, codings = zip(*(_converted(*pair) for pair in named)) if named else ((), ())
    structure = trees.structure(split, arguments=True)
    if not any(codings) and structure == trees.structure(tuple(inputs), arguments=True):
        return None
    variant = derived(executable, _on_coded, codings, workspace=executable.workspace)
    return variant, trees.unflatten(structure, values)


def _converted(name: str, value: Any) -> tuple[Any, Coding | None]:
    """Return (`value`, None), or for labels or dates (their integer codes, the `Coding`)."""
    is_lazy = users.is_lazy(value) and hasattr(value, "map_blocks")
    is_word = isinstance(value, str) and name != "window"  # There it gets an error of its own.
    if is_word or (not is_lazy and (users.is_torch(value) or users.on_gpu(value, name))):
        return value, None
    try:
        users.host_array(value._meta if is_lazy else value, name)
    except NotNumbers as error:
        if not is_lazy and (found := encoded(value, str(error))):
            return found[0] if found[0].ndim else found[0][()], found[1]
        if is_lazy and value.dtype.kind in "mM":
            meta, coding = ticks_of(value._meta, str(error))
            return value.map_blocks(_block_ticks, name, meta=meta), coding
    return value, None


def _block_ticks(block: Any, name: str) -> Any:
    ticks, coding = ticks_of(block)
    if coding.has_nulls:
        raise ArgumentError(f"{name}: expected no null or NaT among the dates of a Dask array")
    return ticks


def _on_coded(fn: Callable[..., Any], codings: Sequence[Coding | None], *inputs: Any) -> Any:
    return fn(*trees.refilled(inputs, map(coded, trees.present(inputs), codings)))
