"""What the schedules of all back ends share, and how one travels from a strategy to its kernel."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, ClassVar, Self, TypeVar

import attrs

from topi.errors import DispatchError
from topi.ir import trace

T = TypeVar("T")


@attrs.frozen(repr=False, kw_only=True)
class BaseSchedule:
    """How to loop over a kernel. The back end `kind` chooses whatever is left as None.

    One that is `tuned` comes from a tuning record, and gives way where it cannot apply.
    """

    kind: ClassVar[str]
    tuned: bool = False

    def __attrs_post_init__(self) -> None:
        options = self.options
        if options.get("algorithm") == "chunked":
            if options.keys() - {"algorithm", "tile"}:
                raise DispatchError(f"{self}: 'chunked' takes no other option than tile")
        elif options.get("tile", 64) < 64:
            raise DispatchError(f"{self}: only 'chunked' takes a tile under 64")

    @property
    def options(self) -> dict[str, Any]:
        """The fields that are set."""
        fields = attrs.asdict(self).items()
        return {name: value for name, value in fields if value is not None and name != "tuned"}

    @property
    def suits_products(self) -> bool:
        """Whether this schedule lets a matrix product run tiled, and not as a plain reduction."""
        return False

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"topi.{self.kind}.Schedule({given})"


def option(choices: Iterable[Any], described: str = "") -> Any:
    """A field of a schedule, which is None or one of `choices`."""
    allowed = tuple(choices)

    def validate(_: Any, field: Any, value: Any) -> None:
        if value is not None and not any(type(value) is type(x) and value == x for x in allowed):
            expected = described or f"one of {', '.join(map(repr, allowed))}"
            raise DispatchError(f"Schedule: {field.name}: expected {expected}, got {value!r}")

    return attrs.field(default=None, validator=validate)


class Label(str):
    """The name of the implementation that made a stage, with the `schedule` that it asks for."""

    schedule: BaseSchedule
    for_maps: bool  # Whether the schedule applies to maps, as the implementation has no loop.

    @classmethod
    def of(cls, name: str, schedule: BaseSchedule, for_maps: bool = False) -> Self:
        label = cls(name)
        label.schedule, label.for_maps = schedule, for_maps
        return label


def schedule_of(label: str) -> BaseSchedule | None:
    return label.schedule if isinstance(label, Label) else None


def schedule_asked(stage: object) -> BaseSchedule:
    """The schedule of the implementation that made `stage`, or else one with no options."""
    return schedule_of(trace.current().owners.get(stage, "")) or BaseSchedule()


class Inapplicable(Exception):
    """Raised, with the reason, when a schedule does not suit a kernel."""


def following(asked: Any, default: Any, choose: Callable[[Any], T]) -> T:
    """Return `choose(asked)`, or `choose(default)` if no schedule was asked for.

    If `asked` is `Inapplicable`, a tuned one gives way to `default`, and any other is an error.
    """
    try:
        return choose(asked or default)
    except Inapplicable as reason:
        if asked.tuned:
            return choose(default)
        raise DispatchError(f"{asked} cannot apply: {reason}") from None


def require_kept(asked: BaseSchedule, settled: Any, *names: str) -> None:
    """Raise `Inapplicable` unless `settled` has what was `asked` in the fields `names`."""
    for name in names:
        if (value := getattr(asked, name)) is not None and value != getattr(settled, name):
            has = "no choice of" if getattr(settled, name) is None else "another"
            raise Inapplicable(f"this kernel is run as {settled}, with {has} {name}")


def applicable(candidates: Iterable[T], choose: Callable[[T], object]) -> Iterator[T]:
    """Yield each of the `candidates` for which `choose` does not raise `Inapplicable`."""
    for candidate in candidates:
        with suppress(Inapplicable):
            choose(candidate)
            yield candidate
