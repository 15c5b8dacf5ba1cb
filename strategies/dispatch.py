"""Picks an implementation. A strategy offers some, each with a `when` and a priority, `plevel`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from strategies.target import Target
from topi.errors import DispatchError, TraceError
from topi.ir.trace import Trace
from topi.lowering.schedule import BaseSchedule


class Implementation(NamedTuple):
    """A compute with the operator's own signature, and when to prefer it."""

    compute: Callable[..., Any]
    name: str
    plevel: int = 10
    when: Callable[..., Any] | None = None
    schedule: BaseSchedule | None = None

    def accepts(self, input_types: Sequence[Any]) -> bool:
        """Whether `when(*input_types)` is true. It counts as false if it needs an unknown size."""
        if self.when is None:
            return True
        try:
            with Trace().active():
                return bool(self.when(*input_types))
        except TraceError:
            return False


class _SizeInStrategy(DispatchError, TraceError):
    """A strategy function asked for the value of a size."""


class OpStrategy:
    """The implementations of one operator for one target."""

    def __init__(self) -> None:
        self.implementations: list[Implementation] = []

    def add_implementation(
        self,
        compute: Callable[..., Any],
        name: str = "default",
        plevel: int = 10,
        when: Callable[..., Any] | None = None,
        *,
        schedule: BaseSchedule | None = None,
    ) -> None:
        """Offer `compute`. Of those whose `when(*input_types)` holds, the highest `plevel` wins.

        A `schedule`, such as a `topi.cpu.Schedule`, says how to loop over its kernels.
        """
        check_schedule(schedule)
        for field, value, expected, fits in (
            ("compute", compute, "a function", callable(compute)),
            ("name", name, "a string", isinstance(name, str)),
            ("plevel", plevel, "an int", isinstance(plevel, int)),
            ("when", when, "a function or None", when is None or callable(when)),
        ):
            if not fits:
                raise DispatchError(f"{field}: expected {expected}, got {value!r}")
        self.implementations.append(Implementation(compute, name, plevel, when, schedule))


def check_schedule(schedule: Any) -> None:
    if not isinstance(schedule, BaseSchedule | None):
        raise DispatchError(
            f"schedule: expected a topi.cpu.Schedule or a topi.cuda.Schedule, got {schedule!r}"
        )


# fn(attrs, input_types, out_type, target)
StrategyFunction: TypeAlias = Callable[[Any, Any, Any, Target], OpStrategy]

_clock = itertools.count()


def now() -> int:
    """Take a new timestamp from the counter that orders the registrations of strategies."""
    return next(_clock)


class _Joined(NamedTuple):
    """A strategy that offers the implementations of both. On a repeated name, `later` wins."""

    earlier: StrategyFunction
    later: StrategyFunction

    def __call__(self, attrs: Any, input_types: Any, out_type: Any, target: Target) -> OpStrategy:
        old, new = (list(ranked([fn], attrs, input_types, out_type, target)) for fn in self)
        both, repeated = OpStrategy(), {x.name for x in new} - {"default"}
        both.implementations = [x for x in old if x.name not in repeated] + new
        return both


class StrategyTable:
    """One operator's strategies by target key, timestamped so that older modules keep theirs."""

    def __init__(self) -> None:
        self._entries: dict[str, list[tuple[int, StrategyFunction]]] = {}

    def register(
        self, keys: Iterable[str], function: StrategyFunction, extend: bool = False
    ) -> None:
        """Make `function` the strategy of each key. With `extend`, add it to the existing one."""
        for key in keys:
            entries = self._entries.setdefault(key, [])
            whole: Any = _Joined(entries[-1][1], function) if extend and entries else function
            entries.append((now(), whole))

    def latest(self) -> dict[str, StrategyFunction]:
        return {key: entries[-1][1] for key, entries in self._entries.items()}

    def functions(self, target: Target, as_of: int) -> list[StrategyFunction]:
        """The strategy in force at time `as_of` for each of the target's keys, then "generic"."""
        earlier = (
            [function for time, function in self._entries.get(key, ()) if time < as_of]
            for key in (*target.keys, "generic")
        )
        return list({functions[-1]: None for functions in earlier if functions})


def ranked(
    functions: Iterable[StrategyFunction],
    attrs: Any,
    input_types: Sequence[Any],
    out_type: Any,
    target: Target,
) -> Iterator[Implementation]:
    """Yield the implementations of each strategy in `functions` in turn, highest `plevel` first."""
    for function in functions:
        try:
            strategy = function(attrs, list(input_types), out_type, target)
        except TraceError as error:
            raise _SizeInStrategy(
                "a strategy serves every size, so it cannot branch on one; offer each "
                "implementation with a condition, as in when=lambda x: x.shape[0] > 64"
            ) from error
        if not isinstance(strategy, OpStrategy):
            raise DispatchError(f"a strategy function returns an OpStrategy, got {strategy!r}")
        yield from sorted(strategy.implementations, key=lambda option: -option.plevel)
