"""The type solver: unification, and a queue of relations that may answer "not yet"."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import attrs

from topi.errors import TypeInferenceError
from topi.ir import Operators, Requirement, ranges, sizes
from topi.ir.types import ANY, TensorType, TupleType, as_fields, as_size, tensor_types


class _NotYet(AttributeError):
    """A relation looked inside a type that is still unknown, and so must wait."""


class IncompleteType:
    """A type that the solver has yet to find. Each one is a distinct unknown."""

    __slots__ = ()

    @property
    def shape(self) -> NoReturn:
        raise _NotYet("this type is not known yet")

    dtype = ndim = fields = shape

    def __repr__(self) -> str:
        return "?"


@attrs.frozen(repr=False)
class FuncType:
    """The types of a function's parameters and of its result."""

    arg_types: tuple[Any, ...] = attrs.field(converter=as_fields)
    ret_type: Any

    def __repr__(self) -> str:
        return f"fn({', '.join(map(repr, self.arg_types))}) -> {self.ret_type!r}"


def unknowns(type_: Any) -> Iterator[IncompleteType]:
    return (leaf for leaf in tensor_types(type_) if isinstance(leaf, IncompleteType))


def may_equal(a: Any, b: Any) -> bool:
    """Whether two sizes can be equal. Symbolic sizes that agree only when both are 0 cannot."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    if a is ANY or b is ANY or sizes.same(a, b):
        return True
    if sizes.leaves(a) == sizes.leaves(b):
        from_one = {name: sizes.of_atom(name) + 1 for name in sizes.leaves(a)}
        zero = dict.fromkeys(from_one, 0)
        if sizes.evaluate(a, zero) == sizes.evaluate(b, zero) == 0:
            a, b = ranges.substitute(a, from_one), ranges.substitute(b, from_one)
    return Requirement(a, "==", b, "").decide() is not False


@attrs.define(eq=False)
class Relation:
    """A `rule(types, reporter)` that the solver runs until it is true. Errors name `owner`."""

    rule: Callable[[list[Any], "Reporter"], Any]
    types: Sequence[Any]
    owner: Any = None
    solved: bool = False


class Reporter:
    """The object through which a relation assigns types and states conditions on sizes."""

    def __init__(self) -> None:
        self._found: dict[IncompleteType, Any] = {}
        self._news: list[IncompleteType] = []
        self._undecided: list[Requirement] = []

    def assign(self, a: Any, b: Any) -> None:
        """Make two types equal. Whichever of them is incomplete learns from the other."""
        for type_ in (a, b):
            if not isinstance(type_, TensorType | TupleType | IncompleteType):
                self.fail(f"assign: expected two types, got {type_!r}")
        if not self._unify(a, b):
            self.fail(f"expected {self._resolve(b)}, got {self._resolve(a)}")
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            for pair in zip(a.shape, b.shape):
                self.assert_eq(*pair)

    def assert_eq(self, size1: Any, size2: Any, message: str | None = None) -> None:
        """Require two sizes to be equal. If that cannot be decided now, each run decides it."""
        a, b, why = as_size(size1), as_size(size2), message or "expected equal sizes"
        if not may_equal(a, b):
            self.fail(f"{why}: got {size1} and {size2}")
        if a is not ANY and b is not ANY:
            text = why.replace("{", "{{").replace("}", "}}")
            self._undecided.append(Requirement(a, "==", b, text + ": got {} and {}"))

    def assert_(self, condition: Any, message: str = "a condition on its sizes is false") -> None:
        """Require a condition on sizes, such as `n >= k`.

        A condition on a size not yet known is left to each run, where the relation runs again.
        """
        if isinstance(condition, Operators) or condition is ANY or condition:
            return
        if not (doubts := sizes.doubts.get()):
            self.fail(message)
        doubts.pop()

    def fail(self, message: str) -> NoReturn:
        """Raise a `TypeInferenceError`."""
        raise TypeInferenceError(message)

    def _resolve(self, type_: Any) -> Any:
        chain = []
        while isinstance(type_, IncompleteType) and type_ in self._found:
            chain.append(type_)
            type_ = self._found[type_]
        if isinstance(type_, TupleType):
            type_ = TupleType(map(self._resolve, type_.fields))
        for link in chain:
            self._found[link] = type_
        return type_

    def _unify(self, a: Any, b: Any) -> bool:
        a, b = self._resolve(a), self._resolve(b)
        for unknown, other in ((a, b), (b, a)):
            if isinstance(unknown, IncompleteType):
                if unknown is not other:
                    if unknown in set(unknowns(other)):
                        return False
                    self._found[unknown] = other
                    self._news.append(unknown)
                return True
        if isinstance(a, TupleType) and isinstance(b, TupleType):
            return len(a.fields) == len(b.fields) and all(map(self._unify, a.fields, b.fields))
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            return a.dtype == b.dtype and a.ndim == b.ndim and all(map(may_equal, a.shape, b.shape))
        return a is b


def agree(a: Any, b: Any) -> bool:
    """Whether two types can be the same."""
    return Reporter()._unify(a, b)


class Solver:
    """Runs each relation once, and an unsolved one again when more is known of its types."""

    def __init__(self) -> None:
        self.reporter = Reporter()
        self.resolve = self.reporter._resolve
        self.running: Relation | None = None
        self._waiting: defaultdict[IncompleteType, list[Relation]] = defaultdict(list)

    def solve(self, relations: Sequence[Relation], guesses: Sequence[Relation] = ()) -> None:
        """Run the `relations` until all hold. On an error, `running` is the relation at fault.

        Whenever no relation can go on, the next of `guesses` is run.
        """
        news, queue, rest = self.reporter._news, deque(relations), iter(guesses)
        while relation := queue.popleft() if queue else next(rest, None):
            self.running = relation
            if not relation.solved:
                self._step(relation)
            while news:
                queue.extend(self._waiting.pop(news.pop(), ()))
        for relation in relations:
            self.running = relation
            *inputs, result = types = [self.resolve(type_) for type_ in relation.types]
            if not relation.solved or any(unknowns(result)):
                known = not any(unknowns(TupleType(inputs)))
                cause = "its relation does not hold" if known else "too little is known"
                raise TypeInferenceError(f"cannot infer a type, as {cause} for {tuple(types)}")

    def _step(self, relation: Relation) -> None:
        types = [self.resolve(type_) for type_ in relation.types]
        try:
            verdict = relation.rule(list(types), self.reporter)
        except _NotYet:
            verdict = False
        if verdict is None:  # It returned nothing: go by whether it gave the result a type.
            verdict = not any(unknowns(self.resolve(types[-1])))
        relation.solved = bool(verdict)
        if not verdict:
            for unknown in unknowns(TupleType(types)):
                self._waiting[unknown].append(relation)
