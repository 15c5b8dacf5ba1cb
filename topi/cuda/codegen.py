"""A kernel's CUDA source: the files in kernels/, and the functions printed from its expressions."""

from collections.abc import Sequence
from functools import partial

import attrs

from topi.cuda.packs import Pack, state_of
from topi.cuda.printer import CUDA, memory_type, value_type
from topi.cuda.scheduling import HEADER_WORDS, Template, aggregate_bytes
from topi.gpu.aggregates import aggregates
from topi.gpu.compensated import compensated
from topi.gpu.nests import Nest
from topi.gpu.printer import Printer, block, kernel_file, variable
from topi.gpu.products import Product
from topi.gpu.teams import CoreLayout
from topi.ir import scalar
from topi.ir.scalar import Scalar
from topi.lowering.kernels import CompactKernel, Kernel, RecurKernel, ScanKernel
from topi.lowering.legalize import legalize
from topi.lowering.products import ProductKernel

_SCAN = ["placement.cuh", "exchange.cuh", "block_scan.cuh", "tile_state.cuh", "lookback.cuh"]
_HEADERS = {
    "map": [],
    "serial": ["placement.cuh", "exchange.cuh"],
    "reduce": ["placement.cuh", "block_scan.cuh", "tile_state.cuh"],
    "scan": _SCAN,
    "compact": _SCAN,
}
read = partial(kernel_file, __package__)
_SHARED_BYTES = 47 << 10  # A block's static shared memory, less its small variables.
_UNROLL_COST = 160  # The instructions that a loop over packs may unroll into.


def source(kernel: Kernel, template: Template, immediates: Sequence[int] = ()) -> str:
    """A whole translation unit, which defines `kernel(Args)`.

    `immediates` are the numbers of the 0-d operands that are passed by value.
    """
    if isinstance(kernel, ProductKernel):
        return _product(kernel, template, immediates)
    if template.layout:
        return _tensor_states(template.layout, immediates)
    kernel = _recast(kernel, template)
    constants = _constants(kernel, template)
    files = [*_HEADERS[template.name], f"{template.name}.cu"]
    kernel = legalize(kernel, native_float16=True)
    state, update, elements, combine = (
        getattr(kernel, name, ()) for name in ("start", "update", "elements", "combine")
    )
    pack = Pack(kernel, update or elements, template.axis)
    cost = template.items * scalar.cost([*pack.nodes, *combine])
    constants["UNROLL"] = next(n for n in (4, 2, 1) if n == 1 or n * cost <= _UNROLL_COST)
    sections = [
        ["// Generated from the kernel's expressions."],
        [f"constexpr {type(v).__name__} {k} = {str(v).lower()};" for k, v in constants.items()],
        _arguments(kernel, immediates),
        [*block("struct State", _fields(state), ";"), *pack.types()],
        pack.fetch(),
        pack.emit(update),
        pack.flush(),
    ]
    if isinstance(kernel, ScanKernel | RecurKernel):
        finish = "DEVICE void finish(const Args& a, const At& at, const State& state)"
        text = Printer(CUDA)
        stores = [text.store(kernel, store) for store in kernel.final_stores]
        sections.append(_function("State start(const Args& a, const At& at)", kernel.start))
        sections.append(block(finish, [*text.lines, *stores]))
    if isinstance(kernel, RecurKernel):
        done = "false" if kernel.finished is None else f"state.s{kernel.finished}"
        sections += [
            [f"constexpr bool FINISHES = {str(kernel.finished is not None).lower()};"],
            block("DEVICE bool is_finished(const State& state)", [f"return {done};"]),
        ]
    if isinstance(kernel, ScanKernel):
        sections += _operator(kernel, pack)
    generated = "\n\n".join("\n".join(lines) for lines in sections) + "\n"
    return "\n".join([read("common.cuh"), generated, *map(read, files)])


def _tensor_states(layout: CoreLayout, immediates: Sequence[int]) -> str:
    outer, _, inner = map(variable, layout.kernel.index)
    body, has_scratch = [], layout.words is not scalar.ZERO
    for k, (dtype, size, home) in enumerate(layout.buffers):
        if home != "global":
            form = CUDA.shared if home == "shared" else CUDA.local
            body += [form.format(type=value_type(dtype), name=f"s{k}", size=max(size.value, 1))]
        elif has_scratch:
            body += [f"auto s{k} = reinterpret_cast<{value_type(dtype)}*>(a.scratch);"]
    body += Nest(layout, CUDA).series()
    given = f"i64 {outer}, i64 {inner}, u32 rank0, u32 thread0, bool live0, i64 slot0, i64 slot1"
    generated = [
        "// Generated from the kernel's expressions.",
        f"constexpr int THREADS = {layout.threads}, TEAM = {layout.team};",
        f"constexpr bool SCRATCH = {str(has_scratch).lower()};",
        *_arguments(layout.kernel, immediates),
        *block(f"DEVICE void series(const Args& a, {given})", body),
    ]
    return "\n".join([read("common.cuh"), *generated, "", read("tensor_states.cu")])


def _product(kernel: ProductKernel, template: Template, immediates: Sequence[int]) -> str:
    assert template.tiles
    kernel, split = legalize(kernel, native_float16=True), template.tiles.split
    product = Product(kernel, template.tiles, CUDA)
    given = "const Args& a, u32 block0, u32 thread0, u32 span0"
    scratch = f"auto partials = reinterpret_cast<{value_type(product.partial_dtype)}*>(a.scratch);"
    generated = [
        "// Generated from the kernel's expressions.",
        f"constexpr int THREADS = {template.threads}, SPLIT = {int(split)};",
        *_arguments(kernel, immediates),
        *product.shared(),
        *block(f"DEVICE void tile({given})", [scratch, *product.tile()]),
        *block(f"DEVICE void finish({given})", [scratch, *product.finish()] if split else []),
    ]
    return "\n".join([read("common.cuh"), *generated, "", read("product.cu")])


def _recast(kernel: Kernel, template: Template) -> Kernel:
    """The kernel in the form that the template's .cu file expects."""
    if isinstance(kernel, CompactKernel):
        return attrs.evolve(kernel.as_scan(), stores=(), final_stores=kernel.stores)
    if template.compensated and isinstance(kernel, ScanKernel):
        kernel = compensated(kernel)
    serial = template.name == "serial"
    return kernel.in_order() if serial and isinstance(kernel, ScanKernel) else kernel


def _fields(values: Sequence[Scalar]) -> list[str]:
    return [f"{value_type(x.dtype)} s{k};" for k, x in enumerate(values)]


def _constants(kernel: Kernel, template: Template) -> dict[str, int]:
    constants = {"THREADS": template.threads, "ITEMS": template.items}
    if template.name != "map":
        constants |= {
            "THREADS_LOG2": template.threads.bit_length() - 1,
            "RUN": template.run,
            "COLUMNS": template.columns,
            "SERIAL": template.name == "serial",
            "CHAINED": template.chained,
            "EXCHANGE_BYTES": _SHARED_BYTES - template.threads * _other_shared(kernel, template),
        }
    if isinstance(kernel, ScanKernel):
        constants |= {
            "SEEDED": bool(kernel.seeded),
            "EXCLUSIVE": bool(kernel.exclusive),
            "STORES": bool(kernel.stores) or template.name == "compact",
            "REDOES": kernel.redoes,
            "REACH": template.reach,
            "HEADER_WORDS": HEADER_WORDS,
        }
    return constants


def _other_shared(kernel: Kernel, template: Template) -> int:
    """Bound the bytes of shared memory per thread used for anything but loaded elements."""
    if template.name == "compact":
        return 2 * template.run
    return 2 * aggregate_bytes(kernel) if isinstance(kernel, ScanKernel) else 0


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


def _function(head: str, values: Sequence[Scalar], text: Printer | None = None) -> list[str]:
    """A device function that returns `values` as a struct."""
    text = text or Printer(CUDA)
    returned = f"return {state_of(values, text)};"
    return block(f"DEVICE {head}", [*text.lines, returned])


def _operator(kernel: ScanKernel, pack: Pack) -> list[list[str]]:
    count, (fields, joined, moved, trusted) = len(kernel.start), aggregates(kernel)

    def named(x: Scalar) -> str | None:
        in_total = x.op == "var" and x.var.role in ("early", "late") and x.var.number < count
        return f"{x.var.role}.total.s{x.var.number}" if in_total else variable(x)

    element = "State element(const Args& a, const At& at, const Loads& in, int j)"
    combine = "State combine(const Args& a, const State& state, const State& late)"
    join = "Aggregate join(const Args& a, const Aggregate& early, const Aggregate& late)"
    advance = "bool advance(const Args& a, State& state, bool carried0, const Aggregate& late)"
    text = Printer(CUDA, named)
    ending = [f"state = State{state_of(moved, text)};", f"return {text(trusted)};"]
    return [
        _function(element, kernel.elements, pack.printer()),
        _function(combine, kernel.combine),
        block("struct Aggregate", ["State total;", *_fields(fields)[count:]], ";"),
        _function("Aggregate aggregate_of(const Args& a, const State& state)", fields),
        _function(join, joined, Printer(CUDA, named)),
        block(f"DEVICE {advance}", [*text.lines, *ending]),
    ]
