"""Picks an implementation: a forced one, a tuned one, or the first that a strategy offers.

A strategy offers implementations, each with a condition, `when`, and a priority, `plevel`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from strategies import records
from strategies.target import Target
from topi.errors import DispatchError, TraceError
from topi.ir import Trace, TupleType, tensor_types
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


class Forced(NamedTuple):
    """An implementation by name, and a schedule to use in place of its own."""

    name: str
    schedule: BaseSchedule | None = None


class Selection(NamedTuple):
    """A call's `chosen` implementation, and those ranked above it whose `when` `declined`.

    `how` is "forced", "tuned" or empty.
    """

    chosen: Implementation
    declined: Sequence[Implementation] = ()
    how: str = ""

    def why_not(self, option: Implementation) -> str | None:
        """Why `option` lost, or None if it was chosen."""
        winner = self.chosen
        if option._replace(schedule=winner.schedule) == winner:
            return None
        if option in self.declined:
            return "its `when` is false, or asks about a size that is not known"
        if self.how or option.plevel < winner.plevel:
            return f"{winner.name} is {self.how or f'at the higher plevel {winner.plevel}'}"
        return f"{winner.name} is for an earlier key of the target, or was added first"


class Offer(NamedTuple):
    """The implementations (`options`) for a call of the operator `subject`, in the order tried."""

    subject: str
    target: Target
    attrs: Any
    options: Sequence[Implementation]
    fingerprint: Callable[[], str]  # Gives a digest of the compute, which a record must match.
    forced: Forced | None = None

    def site(self, types: Sequence[Any]) -> records.Site:
        """Describe a call with inputs of these `types`, to find or store its tuning record."""
        tensors = list(tensor_types(TupleType(types)))
        inputs = ", ".join(f"{t.dtype}[{t.ndim}]" for t in tensors)
        call = f"{inputs}; {self.attrs!r}; {', '.join(option.name for option in self.options)}"
        sizes = tuple(n if isinstance(n, int) else None for t in tensors for n in t.shape)
        return records.Site(self.subject, self.target, call, sizes)

    @property
    def may_be_tuned(self) -> bool:
        return self.forced is None and records.exist(self.subject, self.target)

    def select(self, types: Sequence[Any]) -> Selection:
        if self.forced:
            return Selection(self._forced(self.forced, types), how="forced")
        if self.may_be_tuned and (pick := records.find(self.site(types), self.fingerprint())):
            option = self.options[pick.number]
            if option.accepts(types):
                scheduled = option._replace(schedule=option.schedule or pick.schedule)
                return Selection(scheduled, how="tuned")
        # The last option is the operator's own compute, which accepts every call.
        first = next(k for k, option in enumerate(self.options) if option.accepts(types))
        return Selection(self.options[first], self.options[:first])

    def _forced(self, forced: Forced, types: Sequence[Any]) -> Implementation:
        option = next((x for x in self.options if x.name == forced.name), None)
        if option is None:
            raise DispatchError(
                f"no implementation is named {forced.name!r} for this call on {self.target}; "
                f"there are {', '.join(x.name for x in self.options)}"
            )
        if None not in self.site(types).sizes and not option.accepts(types):
            given = ", ".join(str(type_) for type_ in types if type_ is not None)
            raise DispatchError(f"{option.name} cannot apply: its `when` is false for {given}")
        return option._replace(schedule=forced.schedule or option.schedule)
