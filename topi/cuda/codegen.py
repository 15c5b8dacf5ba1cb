"""A kernel's CUDA source: the files in kernels/, and the functions printed from its expressions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from topi.cuda.printer import CUDA, memory_type, value_type
from topi.cuda.scheduling import HEADER_WORDS, Template
from topi.gpu.aggregates import struct_bytes
from topi.gpu.compensated import compensated
from topi.gpu.functions import Source
from topi.gpu.nests import Nest
from topi.gpu.printer import Printer, block, kernel_file, variable
from topi.gpu.products import Product
from topi.gpu.teams import Buffer
from topi.ir import BOOL, TRUE, Scalar, scalar
from topi.lowering.kernels import CompactKernel, Kernel, ScanKernel, roots_of, stride
from topi.lowering.legalize import legalize
from topi.lowering.products import ProductKernel

_HEADERS = {
    "serial": ["placement.cuh", "exchange.cuh"],
    "reduce": ["placement.cuh", "block_scan.cuh", "tile_state.cuh"],
    "scan": ["placement.cuh", "exchange.cuh", "block_scan.cuh", "tile_state.cuh", "lookback.cuh"],
}
read = partial(kernel_file, __package__)
_SHARED_BYTES = 47 << 10  # A block's static shared memory, less its small variables.
_UNROLL_COST = 160  # The instructions that a loop over packs may unroll into.


def source(kernel: Kernel, template: Template, immediates: Sequence[int] = ()) -> str:
    """A whole translation unit, which defines `kernel(Args)`.

    `immediates` are the numbers of the 0-d operands that are passed by value.
    """
    layout, kernel = template.layout, _recast(kernel, template)
    legal = layout.kernel if layout else legalize(kernel, native_float16=True)
    code = Source(legal, CUDA)
    code.constants(THREADS=template.threads)
    code.add(_arguments(legal, immediates))
    if layout:
        code.constants(SCRATCH=layout.words is not scalar.ZERO)
        code.series(layout, [*_buffers(layout.buffers), *Nest(layout, CUDA).series()])
    elif isinstance(legal, ProductKernel) and template.tiles:
        product = Product(legal, template.tiles, CUDA)
        code.product([*_buffers(product.buffers), *product.lines])
    else:
        _constants(code, kernel, template)
        _elements(code, legal, template)
    files = [*_HEADERS.get(template.name, ()), f"{template.name}.cu"]
    return "\n".join([read("common.cuh"), str(code), *map(read, files)])


def _elements(code: Source, kernel: Kernel, template: Template) -> None:
    """Add the functions of a map, a recurrence or a scan, which work on packs of elements."""
    fields = "start", "update", "elements", "combine"
    state, update, elements, combine = (getattr(kernel, name, ()) for name in fields)
    pack = _Pack(kernel, update or elements, template.axis)
    cost = template.items * scalar.cost([*pack.nodes, *combine])
    unroll = next(n for n in (4, 2, 1) if n == 1 or n * cost <= _UNROLL_COST)
    code.constants(UNROLL=unroll, FINISHES=kernel.ends_early)
    code.struct("State", state)
    code.add([*pack.types(), *pack.fetch(), *pack.emit(update), *pack.flush()])
    code.loop()
    if elements:
        code.constants(STORES=bool(kernel.stores))
        code.formulas("element", "At at, Loads in, int j", "State", elements, named=pack.named)


def _buffers(buffers: Sequence[Buffer]) -> Iterator[str]:
    for k, (dtype, size, home) in enumerate(buffers):
        if home == "global":
            yield f"auto s{k} = reinterpret_cast<{value_type(dtype)}*>(a.scratch);"
        else:
            space = "alignas(16) __shared__ " if home == "shared" else ""
            yield f"{space}{value_type(dtype)} s{k}[{max(size.value, 1)}];"


def _recast(kernel: Kernel, template: Template) -> Kernel:
    """The kernel in the form that the template's .cu file expects."""
    kernel = kernel.as_scan() if isinstance(kernel, CompactKernel) else kernel
    if template.compensated and isinstance(kernel, ScanKernel):
        kernel = compensated(kernel)
    serial = template.name == "serial"
    return kernel.in_order() if serial and isinstance(kernel, ScanKernel) else kernel


def _constants(code: Source, kernel: Kernel, template: Template) -> None:
    # The bytes of shared memory that each thread needs for anything but loaded elements.
    other = 2 * struct_bytes(kernel)[1] if isinstance(kernel, ScanKernel) else 0
    code.constants(
        ITEMS=template.items,
        THREADS_LOG2=template.threads.bit_length() - 1,
        RUN=template.run,
        COLUMNS=template.columns,
        SERIAL=template.name == "serial",
        CHAINED=template.chained,
        EXCHANGE_BYTES=_SHARED_BYTES - template.threads * other,
        REACH=template.reach,
        HEADER_WORDS=HEADER_WORDS,
    )


def _arguments(kernel: Kernel, immediates: Sequence[int]) -> list[str]:
    """The C++ struct of a kernel's arguments, in the 64-bit words that `_BoundLaunch` fills."""
    pointers = [
        f"{'' if k in kernel.written else 'const '}{memory_type(dtype)}* b{k};"
        for k, dtype in enumerate(kernel.operands)
    ]
    for k in immediates:
        pointers[k] = f"Immediate<{memory_type(kernel.operands[k])}> b{k};"
    parameters = [f"i64 p{k};" for k in range(3, kernel.num_parameters)]
    fields = [*pointers, "u64* scratch;", "Grid grid;", "At extent;", *parameters]
    return block("struct Args", fields, ";")


class _Pack:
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

    def emit(self, update: Sequence[Scalar]) -> list[str]:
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
