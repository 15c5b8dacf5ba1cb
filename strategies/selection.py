"""Which of the implementations on offer a call gets: a forced one, a tuned one, or by `plevel`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from strategies import records
from strategies.dispatch import Implementation
from strategies.target import Target
from topi.errors import DispatchError
from topi.ir.types import TupleType, tensor_types
from topi.lowering.schedule import BaseSchedule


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
