"""Prints the structs and functions that the files in both back ends' kernels/ folders call.

    start(at)                         the state before the first element of a row
    finish(at, state)                 the stores that follow its last element
    is_finished(state)                whether a recurrence may end early
    combine(state, late)              the operator of a scan
    aggregate_of, total_of, join,     as in `aggregates.py`
        advanced and is_trusted
    series(...)                       all the passes of one series of a `CoreKernel`
    product(...)                      one block of either launch of a product

In CUDA C++ each function also takes the kernel's arguments, `a`, first.
"""

from collections.abc import Iterable, Sequence

from topi.gpu.aggregates import aggregates
from topi.gpu.printer import Dialect, Named, Printer, block, variable
from topi.gpu.teams import CoreLayout
from topi.ir import BOOL, FALSE, INT64, Scalar
from topi.lowering.kernels import Kernel, RecurKernel, ScanKernel, Store, variables


def _named(x: Scalar) -> str | None:
    """The text of a variable. A bool in a struct may be held in an integer."""
    is_field = x.op == "var" and x.var.role in ("state", "early", "late")
    return f"bool({variable(x)})" if is_field and x.dtype == BOOL else variable(x)


class Source:
    """The generated part of the source of a legalized `kernel`. Each method adds a section."""

    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        self._kernel, self._dialect = kernel, dialect
        self._sections = ["// Generated from the kernel's expressions."]

    def __str__(self) -> str:
        return "\n\n".join(self._sections) + "\n"

    def add(self, lines: Iterable[str]) -> None:
        self._sections.append("\n".join(lines))

    def constants(self, **values: int) -> None:
        """Declare ints and bools that are known when the kernel is compiled."""
        self.add(map(self._dialect.setting, values, values.values()))

    def struct(self, name: str, values: Sequence[Scalar]) -> None:
        """Declare a struct with a field for each of `values`. WGSL allows no empty struct."""
        types = (self._dialect.field_type(x.dtype) for x in values or [FALSE])
        fields = (self._dialect.field.format(type=x, name=f"s{k}") for k, x in enumerate(types))
        self.add(block(f"struct {name}", fields, ";"))

    def function(self, name: str, given: str, body: Iterable[str], gives: str = "") -> None:
        """Define a function. `given` lists its parameters, as in "At at, State state"."""
        parameters = [x.split() for x in given.split(",")]
        self.add(block(self._dialect.head(name, parameters, gives), body))

    def formulas(
        self,
        name: str,
        given: str,
        gives: str,
        values: Sequence[Scalar] = (),
        stores: Sequence[Store] = (),
        named: Named = _named,
    ) -> None:
        """Define a function that makes `stores`, and returns `values` as a struct or one value."""
        dialect, text = self._dialect, Printer(self._dialect, self._kernel, named)
        effects = text.effects(stores)
        if gives in ("State", "Aggregate"):
            fields = ", ".join(f"{dialect.field_type(x.dtype)}({text(x)})" for x in values)
            effects.append(f"return {dialect.made.format(type=gives, fields=fields)};")
        elif gives:
            effects.append(f"return {text(values[0])};")
        self.function(name, given, [*text.lines, *effects], gives)

    def loop(self) -> None:
        """Add what a scan or a recurrence needs, apart from its loads and stores by element."""
        kernel = self._kernel
        if isinstance(kernel, RecurKernel | ScanKernel):
            self.formulas("start", "At at", "State", kernel.start)
            self.formulas("finish", "At at, State state", "", stores=kernel.final_stores)
        if isinstance(kernel, RecurKernel):
            state = variables("state", kernel.start)
            done = FALSE if kernel.finished is None else state[kernel.finished]
            self.formulas("is_finished", "State state", "bool", [done])
        if isinstance(kernel, ScanKernel):
            of_element, join, advance, trusted = aggregates(kernel)
            flags = {"SEEDED": kernel.seeded, "EXCLUSIVE": kernel.exclusive}
            self.constants(REDOES=kernel.redoes, **{name: bool(x) for name, x in flags.items()})
            self.struct("Aggregate", of_element)
            self.formulas("combine", "State state, State late", "State", kernel.combine)
            self.formulas("aggregate_of", "State state", "Aggregate", of_element)
            self.formulas("total_of", "Aggregate late", "State", variables("late", kernel.start))
            self.formulas("join", "Aggregate early, Aggregate late", "Aggregate", join)
            given = "State state, bool carried0, Aggregate late"
            self.formulas("advanced", given, "State", advance)
            self.formulas("is_trusted", given, "bool", [trusted])

    def series(self, layout: CoreLayout, body: Iterable[str]) -> None:
        """Add the function of one series, whose parameters are the variables of a `Nest`."""
        wide, (outer, _, inner) = self._dialect.type(INT64), map(variable, layout.kernel.index)
        given = f"{wide} {outer}, {wide} {inner}, u32 rank0, u32 thread0, bool live0"
        self.constants(TEAM=layout.team)
        self.function("series", f"{given}, {wide} slot0, {wide} slot1", body)

    def product(self, body: Iterable[str]) -> None:
        """Add the function of a product, whose parameters are the variables of a `Product`."""
        self.function("product", "u32 block0, u32 thread0, u32 span0, bool finishes0", body)
