"""Prints scalar expressions, already reduced to a GPU's operations, as C-like statements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources
from itertools import count
from typing import Any, NamedTuple

from topi.ir import BOOL, DType, Scalar, scalar
from topi.lowering.kernels import AXIS_NAMES, Kernel, Scalars, Store
from topi.util.interning import postorder

Named = Callable[[Scalar], str | None]


class Dialect(NamedTuple):
    """How one language, such as CUDA C++, spells statements. The texts are for `str.format`."""

    constant: str  # Declares `name`, of a `type`, as `value`.
    mutable: str
    barrier: str
    unroll: str  # What goes before a loop to unroll it `times`, or wholly if that is empty.
    field: str  # Declares the field `name` of a struct, with a `type`.
    made: str  # A struct of a `type`, from the texts of its `fields`.
    setting: Callable[[str, int], str]  # Declares a name for an int or a bool, outside functions.
    head: Callable[[str, Sequence[Sequence[str]], str], str]  # Of name, (type, name)s and result.
    type: Callable[[DType], str]
    field_type: Callable[[DType], str]
    literal: Callable[[Scalar], str]
    operation: Callable[[Scalar, Sequence[str]], str]  # Of a node and its operands' texts.
    store: Callable[[Kernel, int, str, str], str]  # Of an operand's number, an offset and a value.


@cache
def kernel_file(package: str, name: str) -> str:
    """The text of a file in the kernels/ folder of a back end's `package`."""
    return (resources.files(package) / "kernels" / name).read_text("utf-8")


def block(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    indented = (line if line.startswith("#") else f"  {line}" for line in body)
    return [f"{head} {{".lstrip(), *indented, f"}}{tail}"]


def variable(x: Scalar) -> str | None:
    """What a variable is called in the generated functions."""
    if x.op != "var":
        return None
    role, number, depth = x.var
    if role == "axis":
        return f"{AXIS_NAMES[number]}{depth}" if depth else f"at.{AXIS_NAMES[number]}"
    if role == "parameter":
        return f"a.extent.{AXIS_NAMES[number]}" if number < 3 else f"a.p{number}"
    return f"{role}.s{number}" if role in ("state", "early", "late") else f"{role}{number}"


def in_all_threads(condition: Scalar) -> Any:
    """Whether `condition` holds in every thread of the block, all of which must evaluate this."""
    return ~scalar.node("vote", (~condition,), BOOL)


class Printer:
    """The statements of one function of `kernel`, with a local for each distinct node.

    A local is used again while it is in scope. If it follows from something that `changes`, it is
    used only up to the next effect. `named(x)` is the text of a variable, or of a load that was
    made elsewhere, or else None.
    """

    def __init__(self, dialect: Dialect, kernel: Kernel, named: Named = variable) -> None:
        self.lines: list[str] = []
        self._dialect, self._kernel, self._numbers = dialect, kernel, count()
        self._named = self._usually_named = named
        self._lasting: dict[Scalar, str] = {}
        self._fleeting: dict[Scalar, str] = {}

    def __call__(self, root: Scalar) -> str:
        """The text of `root`, after adding the statements that it needs."""
        for x in postorder([root], lambda x: () if self._text(x) or self._named(x) else x.args):
            if not self._text(x):
                lasts = not self.changes(x) and self._fleeting.keys().isdisjoint(x.args)
                (self._lasting if lasts else self._fleeting)[x] = self._named(x) or self._spelled(x)
        return self._text(root)

    def _text(self, x: Scalar) -> str:
        return self._lasting.get(x) or self._fleeting.get(x, "")

    def _spelled(self, x: Scalar) -> str:
        if x.op == "const":
            return self._dialect.literal(x)
        return self._local(x, self._dialect.operation(x, [*map(self._text, x.args)]))

    def _local(self, x: Scalar, value: str) -> str:
        name, type_ = f"t{next(self._numbers)}", self._dialect.type(x.dtype)
        self.lines.append(self._dialect.constant.format(type=type_, name=name, value=value))
        return name

    def changes(self, x: Scalar) -> bool:
        """Whether the node `x` may give another value later, even for the same operands."""
        if x.op == "load":
            return x.operand < 0 or x.operand in self._kernel.written
        return x.op == "vote" or (x.op == "var" and x.var.role == "held")

    def new(self, dtype: DType) -> Scalar:
        """Make a variable that may be assigned, once it has been declared."""
        return scalar.variable("held", next(self._numbers), dtype)

    def declare(self, values: Iterable[Scalar], names: Iterable[Scalar] = ()) -> Scalars:
        """Declare and return a variable for each of `values`: one of `names`, or a `new` one."""
        values = list(values)
        names = tuple(names or (self.new(x.dtype) for x in values))
        for x, first in zip(names, values):
            self.lines.append(self._declaration(x, first))
        return names

    def _declaration(self, x: Scalar, first: Scalar) -> str:
        type_ = self._dialect.type(x.dtype)
        return self._dialect.mutable.format(type=type_, name=variable(x), value=self(first))

    def add(self, *effects: str) -> None:
        """Add statements that may change variables or memory."""
        self.lines += effects
        self._fleeting = {}

    def effects(
        self, stores: Iterable[Store], pairs: Iterable[tuple[Scalar, Scalar]] = ()
    ) -> list[str]:
        """Add all loads of `stores` and the assignments `pairs`. Return their effects, to `add`."""
        found = []
        for x in stores:
            store = self._dialect.store(self._kernel, x.operand, self(x.offset), self(x.value))
            found.append(self.guarded(x.guard, store))
        for name, new in ((name, new) for name, new in pairs if new is not name):
            # A variable is copied first, as it may be assigned here too.
            value = self._local(new, self(new)) if new.op == "var" else self(new)
            found.append(f"{variable(name)} = {value};")
        return found

    def assign(self, pairs: Iterable[tuple[Scalar, Scalar]], stores: Iterable[Store] = ()) -> None:
        """Assign to variables and make `stores`, all at once."""
        self.add(*self.effects(stores, pairs))

    def guarded(self, guard: Scalar, statement: str) -> str:
        return statement if guard is scalar.TRUE else f"if ({self(guard)}) {{ {statement} }}"

    @contextmanager
    def scope(self, named: Named | None = None) -> Iterator[list[str]]:
        """Give a list that takes the lines printed meanwhile, for the caller to put in braces.

        `named` holds for those lines, but for any in a scope of their own.
        """
        outside = self.lines, self._lasting, self._named
        self.lines, self._lasting, self._fleeting = [], dict(self._lasting), {}
        self._named = named or self._usually_named
        yield self.lines
        self.lines, self._lasting, self._named = outside
        self._fleeting = {}

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """Run what is printed meanwhile only where `condition` holds."""
        head = f"if ({self(condition)})"
        with self.scope() as body:
            yield
        self.add(*block(head, body))

    @contextmanager
    def loop(
        self, counter: Scalar, begin: Any, end: Any, step: int = 1, unrolled: bool = False
    ) -> Iterator[None]:
        """Repeat what is printed meanwhile, with `counter` in `range(begin, end, step)`."""
        first, limit, stride = (scalar.const(0, counter.dtype) + x for x in (begin, end, step))
        name, start = variable(counter), self._declaration(counter, first)
        head = f"for ({start} {name} < {self(limit)}; {name} += {self(stride)})"
        hint = self._dialect.unroll.format(times="" if unrolled else 1).strip()
        with self.scope() as body:
            yield
        self.add(*[hint] * bool(hint), *block(head, body))
