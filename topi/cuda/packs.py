"""C++ for the loads and stores of a pack: the consecutive elements that a thread takes at once."""

from collections.abc import Iterable, Sequence

from topi.cuda.printer import CUDA, memory_type
from topi.gpu.printer import Printer, block, variable
from topi.ir import scalar
from topi.ir.dtypes import BOOL
from topi.ir.scalar import TRUE, Scalar
from topi.lowering.kernels import Kernel, roots_of, stride


class Pack:
    """Prints the loads and stores of a pack: the elements that a thread takes along `axis`.

    Loads that vary along the axis come first, unless they depend on the loop's state. Stores to
    neighbouring addresses come last, as one vector. `roots` are the other per-element expressions.
    """

    def __init__(self, kernel: Kernel, roots: Sequence[Scalar], axis: Scalar) -> None:
        self._kernel, self._axis = kernel, axis
        self.nodes = list(scalar.walk([*roots, *roots_of(kernel.stores)]))
        moving = (x for x in self.nodes if x.op == "load" and axis.var in x.free)
        loads = [x for x in moving if not _reads_state(x)]
        self._fields = {x: f"v{k}" for k, x in enumerate(loads)}
        self._steps = {x: self._step(x.args[0]) for x in loads}
        steps = (self._step(x.offset) if x.guard is TRUE else None for x in kernel.stores)
        self._held = {k: step for k, step in enumerate(steps) if step}

    def _step(self, offset: Scalar) -> int | None:
        """1 or -1 if `offset` puts the pack's elements next to each other, and else None."""
        step = None if _reads_state(offset) else stride(offset, self._axis)
        if step is None or step.op != "const" or abs(step.value) != 1:
            return None
        return int(step.value)

    def named(self, x: Scalar) -> str | None:
        """The text of a variable or a fetched load at the pack's element `j`, a C++ variable."""
        if x is self._axis:
            return f"({variable(x)} + j)"
        if x not in self._fields:
            return variable(x)
        return f"bool({self._field(x)})" if x.dtype == BOOL else self._field(x)

    def _field(self, load: Scalar) -> str:
        return f"in.{self._fields[load]}.{_slot(self._steps[load])}"

    def types(self) -> list[str]:
        loads = [f"Vector<{memory_type(x.dtype)}, ITEMS> {v};" for x, v in self._fields.items()]
        values = {k: self._kernel.stores[k].value for k in self._held}
        held = [f"Vector<{memory_type(x.dtype)}, ITEMS> v{k};" for k, x in values.items()]
        return [*block("struct Loads", loads, ";"), *block("struct Stores", held, ";")]

    def fetch(self) -> list[str]:
        body = [line for load in self._fields for line in self._fetch(load)]
        return block("DEVICE void fetch(const Args& a, const At& at, int count, Loads& in)", body)

    def _fetch(self, load: Scalar) -> list[str]:
        (offset, guard), step = load.args, self._steps[load]
        each = Printer(CUDA, self._kernel, self.named)
        if step is None:
            move = each.guarded(guard, f"{self._field(load)} = a.b{load.operand}[{each(offset)}];")
            return _for_elements([*each.lines, move])
        mask = ["const u32 mask = leading(count);"]
        if guard is not TRUE:
            wanted = f"mask |= u32({each(guard)}) << j;"
            mask = ["u32 mask = 0;", *_for_elements([*each.lines, wanted])]
        first = Printer(CUDA, self._kernel)
        pointer = f"a.b{load.operand} + {first(offset)}"
        move = f"load_vector<{step}>(in.{self._fields[load]}, {pointer}, mask);"
        return block("", [*mask, *first.lines, move])

    def emit(self, update: Sequence[Scalar] = ()) -> list[str]:
        """Write the C++ function that computes one element's stores and next state, `update`."""
        text, effects = Printer(CUDA, self._kernel, self.named), []
        for k, store in enumerate(self._kernel.stores):
            if k in self._held:
                effects += [f"out.v{k}.{_slot(self._held[k])} = {text(store.value)};"]
            else:
                effects += text.effects([store])
        if update:
            effects += [f"state = State{{{', '.join(map(text, update))}}};"]
        given = "const Args& a, const At& at, const Loads& in, int j, State& state, Stores& out"
        return block(f"DEVICE void emit({given})", [*text.lines, *effects])

    def flush(self) -> list[str]:
        text, moves = Printer(CUDA, self._kernel), []
        for k, step in self._held.items():
            store = self._kernel.stores[k]
            first = f"a.b{store.operand} + {text(store.offset)}"
            moves += [f"store_vector<{step}>(out.v{k}, {first}, leading(count));"]
        head = "DEVICE void flush(const Args& a, const At& at, int count, const Stores& out)"
        return block(head, [*text.lines, *moves])


def _slot(step: int | None) -> str:
    return "at[ITEMS - 1 - j]" if step == -1 else "at[j]"


def _for_elements(body: Iterable[str]) -> list[str]:
    loop = block("for (int j = 0; j < ITEMS; ++j)", ["if (j >= count) break;", *body])
    return ["#pragma unroll", *loop]


def _reads_state(x: Scalar) -> bool:
    return any(label.role == "state" for label in x.free)
