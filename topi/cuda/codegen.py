"""A kernel's CUDA source: the files in kernels/, and the functions printed from its expressions."""

from collections.abc import Iterator, Sequence
from functools import partial

import attrs

from topi.cuda.packs import Pack
from topi.cuda.printer import CUDA, memory_type, value_type
from topi.cuda.scheduling import HEADER_WORDS, Template
from topi.gpu.aggregates import struct_bytes
from topi.gpu.compensated import compensated
from topi.gpu.functions import Source
from topi.gpu.nests import Nest
from topi.gpu.printer import block, kernel_file
from topi.gpu.products import Product
from topi.gpu.teams import Buffer
from topi.ir import scalar
from topi.lowering.kernels import CompactKernel, Kernel, ScanKernel
from topi.lowering.legalize import legalize
from topi.lowering.products import ProductKernel

_SCAN = ["placement.cuh", "exchange.cuh", "block_scan.cuh", "tile_state.cuh", "lookback.cuh"]
_HEADERS = {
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
        code.constants(**_constants(kernel, template))
        _elements(code, legal, template)
    files = [*_HEADERS.get(template.name, ()), f"{template.name}.cu"]
    return "\n".join([read("common.cuh"), str(code), *map(read, files)])


def _elements(code: Source, kernel: Kernel, template: Template) -> None:
    """Add the functions of a map, a recurrence or a scan, which work on packs of elements."""
    state, update, elements, combine = (
        getattr(kernel, name, ()) for name in ("start", "update", "elements", "combine")
    )
    pack = Pack(kernel, update or elements, template.axis)
    cost = template.items * scalar.cost([*pack.nodes, *combine])
    unroll = next(n for n in (4, 2, 1) if n == 1 or n * cost <= _UNROLL_COST)
    code.constants(UNROLL=unroll, FINISHES=kernel.ends_early)
    code.struct("State", state)
    code.add([*pack.types(), *pack.fetch(), *pack.emit(update), *pack.flush()])
    code.loop()
    if elements:
        code.constants(STORES=bool(kernel.stores) or template.name == "compact")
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
    if isinstance(kernel, CompactKernel):
        return attrs.evolve(kernel.as_scan(), stores=(), final_stores=kernel.stores)
    if template.compensated and isinstance(kernel, ScanKernel):
        kernel = compensated(kernel)
    serial = template.name == "serial"
    return kernel.in_order() if serial and isinstance(kernel, ScanKernel) else kernel


def _constants(kernel: Kernel, template: Template) -> dict[str, int]:
    # The bytes of shared memory that each thread needs for anything but loaded elements.
    other = 2 * struct_bytes(kernel)[1] if isinstance(kernel, ScanKernel) else 0
    other = 2 * template.run if template.name == "compact" else other
    return {
        "ITEMS": template.items,
        "THREADS_LOG2": template.threads.bit_length() - 1,
        "RUN": template.run,
        "COLUMNS": template.columns,
        "SERIAL": template.name == "serial",
        "CHAINED": template.chained,
        "EXCHANGE_BYTES": _SHARED_BYTES - template.threads * other,
        "REACH": template.reach,
        "HEADER_WORDS": HEADER_WORDS,
    }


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
