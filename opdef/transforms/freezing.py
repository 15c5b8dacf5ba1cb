"""A plain Python function as it is at this call, with whatever it closes over.

It is traced every time, as in JAX. Equal stages are one object, so a function that has not changed
gives the very tensors that it gave before, and those find what was derived and planned for them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from opdef.arrays import is_torch
from opdef.runtime.executable import Executable
from opdef.transforms.derived import Derived, Recorded
from topi.errors import blaming
from topi.ir import trace
from topi.ir.tensor import Constant
from topi.ir.trace import Requirement
from topi.util import trees
from topi.util.cache import remember

_known: dict[Hashable, Derived] = {}


def frozen(executable: Executable, inputs: Sequence[Any]) -> Derived:
    """What derives from `executable` traced on `inputs`. Its function is not called again."""
    replay = _Replay(executable.fn)
    probe = Executable(replay.capture, executable.name, executable.input_names)
    with blaming(probe.name):
        given = probe.bind(inputs)
        given.values = [x.detach() if is_torch(x) else x for x in given.values]  # For types only.
        given.backend.require()
        with given.backend.context(given.values):
            specialization, _ = probe.specialization(given, given.arrays())
    key = (probe.name, given.target, *replay.key())
    if derived := _known.get(key):
        return derived
    derived = Derived(Executable(replay, probe.name, probe.input_names))
    # A captured array is copied at each trace, so its key would never come again.
    read = (x for stage in specialization.record.owners for x in stage.inputs)
    if any(isinstance(x.stage, Constant) for x in read):
        return derived
    return remember(_known, key, derived, 64)


class _Replay:
    """Gives what `fn` gave for the same symbolic inputs, and leaves the same notes in the trace."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._traces: dict[Hashable, tuple[Any, trace.Trace]] = {}

    def capture(self, *inputs: Any) -> Any:
        result = Recorded(self._fn, inputs).result
        self._traces[trees.structure(inputs, arguments=True), *trees.present(inputs)] = (
            result,
            trace.current(),
        )
        return result

    def key(self) -> list[Hashable]:
        return [
            (inputs, trees.structure(result), *trees.leaves(result), *_requirements(record))
            for inputs, (result, record) in self._traces.items()
        ]

    def __call__(self, *inputs: Any) -> Any:
        found = self._traces.get((trees.structure(inputs, arguments=True), *trees.present(inputs)))
        if found is None:  # Such as a trace with plain numbers for sizes, to word an error.
            return self._fn(*inputs)
        (result, earlier), record = found, trace.current()
        record.requirements += _requirements(earlier)
        record.barriers |= earlier.barriers
        record.owners |= earlier.owners
        record.fits |= earlier.fits
        return result


def _requirements(record: trace.Trace) -> list[Requirement]:
    """Relations and choices are left out: each call's own trace has checked them."""
    return [check for check in record.requirements if isinstance(check, Requirement)]
