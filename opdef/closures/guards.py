"""`Guards`: a quick test of whether the Python state that some traces read has changed.

A slot is a variable, attribute or item with the value that it held. To guard it is to test that.
"""

import itertools
import keyword
import operator
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakSet

import numpy as np

from opdef.arrays import is_torch, to_host
from opdef.closures.kinds import PLAIN, random_state
from opdef.closures.loads import listing
from opdef.closures.reach import ATTRIBUTE, CELL, MEMBERS, Reach, Slot, Uses
from opdef.definition.schema import value_key
from topi.computes.elementwise.maps import constant_listener
from topi.errors import GradientError, TraceError
from topi.ir import Constant, Extern, trace
from topi.util import remember, setting, trees

_Array = np.ndarray[Any, Any]
_reading: ContextVar["_Reading | None"] = ContextVar("reading", default=None)
_serials = itertools.count()
_externs: WeakSet[CodeType] = WeakSet()  # The functions of externs, which need no guards.
# The slots that a trace has used as a counter or a log. The values keep their holders alive.
_tallies: dict[Hashable, Any] = {}


class Guards:
    """Watches the Python values that traces have read: `hold()` tests that they are unchanged.

    `hold` is None if they read none. Kernels read the `live` arrays in place, so those may change.
    """

    def __init__(self) -> None:
        self.serial = next(_serials)  # Other caches of these traces put it in their keys.
        self.hold: Callable[[], bool] | None = None
        self.live: dict[int, _Array] = {}
        self._slots: dict[Hashable, Slot] = {}

    @contextmanager
    def tracing(self, fn: Any, live: bool = False) -> Iterator[None]:
        """Watch what `fn` reads as this block traces it. If `live`, arrays may be read in place."""
        reading = _Reading(live)
        with setting(_reading, reading), setting(constant_listener, reading.hear):
            watch(fn)
            yield
        slots, changed = reading.finish()
        # An earlier trace's expectation stands, unless this trace itself made the change.
        self._slots = slots | {k: x for k, x in self._slots.items() if k not in changed}
        self.live = self.live | reading.live
        self.hold = _compiled(self._slots.values()) if self._slots else None

    def overlaps(self, out: Any) -> bool:
        """Whether writing to `out` may change a captured array that kernels read in place."""
        if not self.live:
            return False
        written = (to_host(x) if is_torch(x) and x.is_cpu else x for x in trees.leaves(out))
        pairs = ((x, w) for x in written if isinstance(x, np.ndarray) for w in self.live.values())
        return any(np.may_share_memory(*pair) for pair in pairs)

    def snapshot(self) -> Callable[[], bool]:
        """A function that tests whether the guarded state and `live` arrays are as they are now."""
        hold, slots = self.hold, self._slots
        if hold is None:
            return lambda: True
        values_hold = _compiled(x for array in self.live.values() for x in _contents(array))
        return lambda: (
            values_hold()
            and (hold() or _compiled(x for key, x in slots.items() if key not in _tallies)())
        )


def require_unchanged(snapshot: Callable[[], bool], name: str) -> None:
    """Raise `GradientError` if the `snapshot` that a forward pass took no longer holds."""
    if not snapshot():
        raise GradientError(
            f"{name}: a value that it closes over has changed since the forward pass, so this "
            "gradient would be of another function; change the value after the backward pass, "
            "or make it an input"
        )


def watch(*roots: Any) -> None:
    """Have the active trace, if any, guard all the Python state that `roots` can reach."""
    if reading := _reading.get():
        reading.add(roots)


class _Reading:
    """Records the Python state before one trace, and which arrays the trace turns into tensors."""

    def __init__(self, may_be_live: bool) -> None:
        self.live: dict[int, _Array] = {}
        self._roots: dict[int, Any] = {}
        self._stateful: list[Any] = []
        self._before: dict[Hashable, Slot] = {}
        self._states: dict[str, tuple[Any, bytes | None]] = {}
        self._codes: set[CodeType] = set()
        self._uses, self._may_be_live = Uses(_externs), may_be_live
        self._copies: list[tuple[_Array, Constant]] = []

    def add(self, roots: Iterable[Any]) -> None:
        if new := {id(x): x for x in roots if id(x) not in self._roots}:
            self._roots |= new
            reach = Reach(list(new.values()), Uses(_externs))
            # Most built-in operators have none of these.
            if reach.slots or reach.arrays or reach.generators or reach.escaped:
                self._stateful += new.values()
            self._before = reach.slots | self._before
            self._codes |= reach.codes
            for name, x in reach.generators.items():
                self._states.setdefault(name, (x, x and random_state(x)))

    def hear(self, array: _Array, stage: Constant) -> None:
        """Record where in the user's code `array` became a tensor, and that code's locals."""
        self._copies.append((array, stage))
        frame: FrameType | None = sys._getframe() if self._may_be_live else None
        while frame := frame and frame.f_back:
            if (code := frame.f_code) in self._codes:
                place = code, listing(code).running(frame.f_lasti)
                self._uses.handed.setdefault(place, set()).add(id(array))
                seen = {(name, id(x)): x for name, x in frame.f_locals.items()}
                self._uses.locals.setdefault(code, {}).update(seen)

    def finish(self) -> tuple[dict[Hashable, Slot], set[Hashable]]:
        """Return the slots to guard, and the keys of the slots that the trace itself changed."""
        externs = (x.fn for x in trace.current().owners if isinstance(x, Extern))
        _externs.update(x.__code__ for x in externs if hasattr(x, "__code__"))
        reach = Reach(self._stateful, self._uses)
        for name, generator in reach.generators.items():
            # A generator that the trace itself has made and kept is there to be drawn from.
            earlier, before = self._states.get(name, (generator, None))
            if before is None or random_state(earlier) != before:
                raise TraceError(
                    f"{name} draws random numbers while the function is traced, so every element, "
                    "step and call would get the same ones; draw them outside, and pass them in "
                    "as an input"
                )
        slots, changed = dict(reach.slots), set()
        for key, slot in reach.slots.items():
            old = self._before.get(key)
            if old is None or _is_same(old, slot):
                continue
            is_global = type(slot.holder) is dict and "__builtins__" in slot.holder
            is_variable = is_global or slot.template in (ATTRIBUTE, CELL)
            if is_variable and slot.key not in reach.stores and key not in _tallies:
                slots[key] = old  # Another thread may have changed it, after the trace read it.
                remember(_tallies, key, slot.holder)  # If it recurs, the trace is the cause.
                continue
            changed.add(key)
            if type(old.value) is int or slot.template == MEMBERS:  # A counter, a log or a cache.
                del slots[key]
                remember(_tallies, key, slot.holder)
        self._share(reach)
        for k, array in reach.arrays.items():
            found = [] if k in self.live else _contents(array)
            if isinstance(array, np.ndarray):
                shape = Slot("{0}.shape == {2}", array, None, array.shape)
                found = [shape, Slot(ATTRIBUTE, array, "dtype", array.dtype), *found]
            slots |= {(x.template, k, x.key): x for x in found}
        return slots, changed

    def _share(self, reach: Reach) -> None:
        """Let kernels read a closed-over array in place, if Python never looked at its values."""
        arrays = {id(array) for array, _ in self._copies}
        # An array that is not captured may have been worked out from those that are.
        if not (self._may_be_live and arrays and arrays <= reach.arrays.keys()):
            return
        if arrays & Reach(self._stateful, self._uses, by_locals=True).read - reach.read:
            return
        for array, stage in self._copies:
            readable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
            if readable and id(array) not in reach.read:
                self.live[id(array)], view = array, array.view()
                view.flags.writeable = False
                object.__setattr__(stage, "array", view)


def _is_same(old: Slot, new: Slot) -> bool:
    if "{2}" in old.template:
        return len(old.value) == len(new.value) and _same_items(old.value, new.value)
    return old.value is new.value or _same_value(old.value, new.value)


def _same_items(items: Iterable[Any], expected: Iterable[Any]) -> bool:
    return all(map(operator.is_, items, expected))


def _same_value(value: Any, expected: Any) -> bool:
    return isinstance(value, PLAIN) and bool(value_key(value) == value_key(expected))


def _contents(array: Any) -> list[Slot]:
    """Return slots that detect a change in `array`; none for read-only files, Dask and JAX."""
    if isinstance(array, np.memmap) and not array.flags.writeable:
        return []
    if type(array) is np.ndarray and array.flags.forc and not array.dtype.hasobject:
        memory = array.ravel("K").view(np.uint8)
        return [Slot("{2}.startswith({0})", memory, None, memory.tobytes())]  # A test with no copy.
    if hasattr(array, "dask") or type(array).__module__.startswith("jax"):
        return []
    return [Slot("values({0}) == {2}", array, None, _values(array))]


def _values(array: Any) -> bytes:
    """The bytes of an array of any library or device. They are empty if it cannot be read."""
    try:
        on_device = hasattr(array, "__dlpack__") and hasattr(array, "get")
        return pickle.dumps(to_host(array) if is_torch(array) or on_device else array, 4)
    except Exception:
        return b""


def _compiled(slots: Iterable[Slot]) -> Callable[[], bool]:
    """Compile a function that tests whether each of `slots` still holds its value."""
    scope = {"same_items": _same_items, "same_value": _same_value, "values": _values}
    tests = []
    for k, (template, holder, key, value) in enumerate(slots):
        scope |= {f"holder{k}": holder, f"key{k}": key, f"value{k}": value}
        if isinstance(key, str) and key.isascii() and key.isidentifier():
            quick = template.replace(ATTRIBUTE, f"{{0}}.{key}")
            template = template if keyword.iskeyword(key) else quick
        if "{2}" not in template:
            equal = f" or same_value({template}, {{2}})" * isinstance(value, PLAIN)
            template = f"({template} is {{2}}{equal})"
        tests.append(template.format(f"holder{k}", f"key{k}", f"value{k}"))
    exec(_code(" and ".join(tests) or "True"), scope)
    return scope["hold"]  # type: ignore[return-value]


@lru_cache(maxsize=256)
def _code(test: str) -> CodeType:
    source = f"def hold():\n try:\n  return {test}\n except Exception:\n  return False"
    return compile(source, "<guards>", "exec")
