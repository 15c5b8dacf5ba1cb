"""What a compute leaves behind beside its results: conditions on sizes, and notes for lowering."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import attrs

from topi.errors import OpdefError, TypeInferenceError
from topi.ir import ranges, sizes
from topi.ir.sizes import Atom, Dim
from topi.util.scopes import setting


class Check(Protocol):
    """Something to verify for each set of sizes, as soon as its `leaves` have values."""

    @property
    def leaves(self) -> frozenset[Atom]: ...

    def check(self, values: dict[Atom, int]) -> None: ...


@attrs.frozen
class Requirement:
    """`left <relation> right` must hold. `message` has a "{}" for each side that it shows."""

    left: Dim
    relation: Literal["==", "!=", "<="]
    right: Dim
    message: str
    error: type[OpdefError] = TypeInferenceError
    origin: str = ""

    @property
    def leaves(self) -> frozenset[Atom]:
        return sizes.leaves(self.left) | sizes.leaves(self.right)

    def decide(self) -> bool | None:
        """Whether the condition holds for all sizes (True), for none (False), or depends (None)."""
        gap = self.right - self.left
        if self.relation == "<=":
            return ranges.nonnegative(gap) or (False if ranges.nonnegative(-1 - gap) else None)
        if sizes.same(gap, 0) or ranges.nonnegative(gap - 1) or ranges.nonnegative(-1 - gap):
            return sizes.same(gap, 0) == (self.relation == "==")
        return None

    def check(self, values: dict[Atom, int]) -> None:
        left, right = sizes.evaluate(self.left, values), sizes.evaluate(self.right, values)
        if not {"==": left == right, "!=": left != right, "<=": left <= right}[self.relation]:
            error = self.failure(left, right)
            named = sorted(f"{x} is {values[x]}" for x in self.leaves if x.op == "name")
            if named:
                error.add_note(f"Here {' and '.join(named)}.")
            raise error

    def failure(self, left: Dim, right: Dim) -> OpdefError:
        text = self.message.format(left, right)
        return self.error(f"{self.origin}: {text}" if self.origin else text)


def equalities(checks: Iterable[Check], names: Set[Atom]) -> list[tuple[Dim, Dim]]:
    """Return (left, right) of each "==" requirement in `checks` that mentions only `names`."""
    equal = (x for x in checks if isinstance(x, Requirement) and x.relation == "==")
    return [(x.left, x.right) for x in equal if x.leaves <= names]


class Draft(BaseException):
    """Ends a trace that has to be made again anyway, because it found some sizes to be equal."""


@attrs.define
class Trace:
    """The record of tracing one graph or one call. `kind` is the back end's, if there is one."""

    kind: str | None = None
    origin: str = ""  # The operator being traced, for messages.
    label: str = ""  # Its implementation, for `explain`.
    values: dict[Atom, int] = attrs.Factory(dict)  # The sizes of the call that caused it, if any.
    requirements: list[Check] = attrs.Factory(list)
    barriers: set[Any] = attrs.Factory(set)  # Tensors that are stored whole, and not fused across.
    owners: dict[Any, str] = attrs.Factory(dict)  # Each stage -> the `label` that made it.
    made: list[Any] = attrs.Factory(list)  # Each stage, as often as it was asked for.
    notes: dict[str, None] = attrs.Factory(dict)
    # Input number -> each `promotion.Fit` that this Python int must pass.
    fits: dict[int, set[Any]] = attrs.Factory(dict)
    pinned: dict[Atom, int] = attrs.Factory(dict)  # The sizes whose values Python asked for.
    # Each tensor -> how often each line of the user's has indexed it.
    indexed: dict[Any, Counter[str]] = attrs.Factory(dict)
    # A trace `speculates` if it has a fast form that suits only some data, and checks for those.
    # When a check fails, the call runs again from a trace that may not speculate.
    may_speculate: bool = True
    speculates: bool = False
    mergeable: Set[Atom] = frozenset()  # If some of these sizes are equal, it is a `Draft`.

    @property
    def on_gpu(self) -> bool:
        return self.kind not in ("cpu", "generic")

    def end_if_draft(self) -> None:
        """Call this before costly work, which would be lost."""
        if self.merged(self.mergeable, {}):
            raise Draft

    def merged(self, names: Set[Atom], known: dict[Atom, Dim]) -> dict[Atom, Dim]:
        """Extend `known` with each of `names` that is required to equal other sizes."""
        return ranges.solve(equalities(self.requirements, names), names, known)

    def note(self, text: str) -> None:
        """Have `explain` tell of a choice that was made for a loop of the current `label`."""
        self.notes[f"{self.label or 'a loop'}: {text}"] = None

    @contextmanager
    def active(self) -> Iterator["Trace"]:
        with setting(_current, self), setting(sizes.tracing, True):
            yield self

    @contextmanager
    def labelled(self, label: str, origin: str | None = None) -> Iterator[None]:
        """Within this block, new stages belong to `label`, and errors name any `origin`."""
        outer = self.label, self.origin
        self.label, self.origin = label, origin or self.origin
        try:
            yield
        finally:
            self.label, self.origin = outer

    def deriving(self, stage: Any) -> AbstractContextManager[None]:
        """Within this block, new stages get the same owner as `stage`."""
        return self.labelled(self.owners.get(stage, self.label))


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    """The active trace. Outside any trace, a new record that is then thrown away."""
    return _current.get() or Trace()


def require(
    left: Dim,
    relation: Literal["==", "!=", "<="],
    right: Dim,
    message: str,
    error: type[OpdefError] = TypeInferenceError,
) -> None:
    """Require a condition on sizes. Raise now if it is false, and else check it at each call."""
    requirement = Requirement(left, relation, right, message, error)
    verdict = requirement.decide()
    if verdict is None:
        current().requirements.append(attrs.evolve(requirement, origin=current().origin))
    elif not verdict:
        raise requirement.failure(left, right)
