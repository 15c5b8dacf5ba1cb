"""Prints scalar expressions, already reduced to a GPU's operations, as C-like statements."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from topi.ir.dtypes import DType
from topi.ir.scalar import TRUE, Scalar
from topi.lowering.kernels import Kernel, Store
from topi.util.interning import postorder

_AXES = ("outer", "length", "inner")
Named = Callable[[Scalar], str | None]


class Dialect(NamedTuple):
    """How one language, such as CUDA C++, spells statements. The texts are for `str.format`."""

    constant: str  # Declares `name`, of a `type`, as `value`.
    mutable: str
    local: str  # Declares `name` as a thread's own array, with `size` elements of a `type`.
    shared: str
    barrier: str
    vote: str  # Whether a condition holds in any thread. The whole block must evaluate it.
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
        return f"{_AXES[number]}{depth}" if depth else f"at.{_AXES[number]}"
    if role == "parameter":
        return f"a.extent.{_AXES[number]}" if number < 3 else f"a.p{number}"
    return f"{role}.s{number}" if role in ("state", "early", "late") else f"{role}{number}"


class Printer:
    """The statements of one scope, with a local for each distinct node.

    `named(x)` is the text of a variable, or of a load that was made elsewhere, or else None.
    """

    def __init__(self, dialect: Dialect, named: Named = variable, prefix: str = "t") -> None:
        self.lines: list[str] = []
        self._dialect, self._named, self._prefix = dialect, named, prefix
        self.texts: dict[Scalar, str] = {}

    def __call__(self, root: Scalar) -> str:
        """The text of `root`, after adding the statements that it needs."""
        texts, literal = self.texts, self._dialect.literal
        for x in postorder([root], lambda x: () if x in texts or self._named(x) else x.args):
            if x not in texts:
                texts[x] = literal(x) if x.op == "const" else self._named(x) or self._local(x)
        return texts[root]

    def copy(self, x: Scalar) -> str:
        """Print `x` as `__call__` does, but save a variable in a local, as it may be assigned."""
        return self._declare(x.dtype, self(x)) if x.op == "var" else self(x)

    def store(self, kernel: Kernel, store: Store) -> str:
        """Return the statement for `store`. The caller places it after all the loads."""
        parts = store.operand, self(store.offset), self(store.value)
        return self.guarded(store.guard, self._dialect.store(kernel, *parts))

    def guarded(self, guard: Scalar, statement: str) -> str:
        return statement if guard is TRUE else f"if ({self(guard)}) {{ {statement} }}"

    def declare(self, x: Scalar, value: Scalar | str) -> None:
        """Add a statement that declares the variable `x`, which may be assigned later."""
        first, type_ = value if isinstance(value, str) else self(value), self._dialect.type(x.dtype)
        self.lines.append(self._dialect.mutable.format(type=type_, name=self(x), value=first))

    def assign(self, x: Scalar | str, value: Scalar) -> None:
        """Add a statement that assigns to `x`, which is a variable or the text of an element."""
        self.lines.append(f"{x if isinstance(x, str) else self(x)} = {self(value)};")

    def when(self, condition: Scalar, body: Iterable[str]) -> None:
        """Add the statements `body`, to be run only where `condition` holds."""
        head = f"if ({self(condition)})"
        self.lines += block(head, body)

    def loop(
        self, counter: Scalar, begin: Scalar, end: Scalar, step: Scalar, body: list[str], times: Any
    ) -> None:
        """Add a loop over `body`, which is to be unrolled `times`, or wholly if that is empty."""
        name, limit, stride = map(self, (counter, end, step))
        self.declare(counter, begin)
        head = f"for ({self.lines.pop()} {name} < {limit}; {name} += {stride})"
        hint = self._dialect.unroll.format(times=times).strip()
        self.lines += [*[hint] * bool(hint), *block(head, body)]

    def _local(self, x: Scalar) -> str:
        return self._declare(x.dtype, self._dialect.operation(x, [self.texts[y] for y in x.args]))

    def _declare(self, dtype: DType, value: str) -> str:
        name, type_ = f"{self._prefix}{len(self.lines)}", self._dialect.type(dtype)
        self.lines.append(self._dialect.constant.format(type=type_, name=name, value=value))
        return name
