"""A kernel's WGSL: the files in kernels/, and the functions printed from its expressions."""

import string
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from topi.gpu import teams
from topi.gpu.functions import Source
from topi.gpu.nests import Nest
from topi.gpu.printer import block, kernel_file
from topi.gpu.products import Product
from topi.ir import BOOL, FLOAT32, FLOAT64, DType, Scalar, const, scalar
from topi.lowering.exponentials import formula
from topi.lowering.kernels import Kernel, ScanKernel
from topi.lowering.products import ProductKernel
from topi.wgsl import elementary
from topi.wgsl.printer import WGSL, accessor, short_name, value_type, word_type, wrapped
from topi.wgsl.scheduling import RUN, Template

read = partial(kernel_file, __package__)
FIRST_OPERAND = 2  # Binding 0 has the arguments, and 1 the scratch memory.


@lru_cache(maxsize=512)
def source(template: Template) -> str:
    """A whole module, with an entry point for each dispatch of the template."""
    kernel, code = template.kernel, Source(template.kernel, WGSL)
    code.constants(THREADS=template.threads, RUN=RUN)
    code.add(_arguments(kernel))
    for k in range(len(kernel.operands)):
        code.add(_operand(kernel, k))
    _elementary(code, kernel.nodes())
    if template.layout:
        _tensor_states(code, template.layout)
    elif isinstance(kernel, ProductKernel) and template.tiles:
        product = Product(kernel, template.tiles, WGSL)
        code.add(_buffers(product.buffers))
        code.product(product.lines)
    else:
        code.struct("State", getattr(kernel, "start", ()))
        update = getattr(kernel, "update", ())
        code.formulas("emit", "At at, State state", "State" * bool(update), update, kernel.stores)
        code.loop()
        if isinstance(kernel, ScanKernel):
            code.formulas("element", "At at", "State", kernel.elements)
    return "\n".join([_prelude(template.float64), str(code), read(f"{template.name}.wgsl")])


@cache
def _prelude(float64: bool) -> str:
    parts = [read("common.wgsl")]
    for dtype, other in ((FLOAT32, FLOAT64), (FLOAT64, FLOAT32)):
        info, width = np.finfo(dtype), 8 * dtype.itemsize
        rough = max(info.nmant - 29, 0)
        special = {"SIGN": -0.0, "INFINITY": np.inf, "NAN": np.nan, "ONE": 1}
        names = {name: WGSL.literal(const(x, dtype)) for name, x in special.items()} | {
            "F": short_name(dtype),
            "I": f"i{width}",
            "U": word_type(dtype),
            "OTHER": short_name(other),
            "OTHER_U": word_type(other),
            "WIDTH": width,
            "DIGITS": info.nmant,
            "BIAS": info.maxexp - 1,
            "FRACTION": hex(2**info.nmant - 1),
            "ROUGH": rough,
            "ROUGH_ONE": 2.0 ** (info.nmant - rough),
        }
        files = "integers", "floats", "hardware" if float64 or dtype == FLOAT32 else "software"
        parts += [string.Template(read(f"{name}.wgsl")).substitute(names) for name in files]
    return "\n".join(parts)


def _arguments(kernel: Kernel) -> list[str]:
    """The WGSL struct of a kernel's arguments. A base is an operand's offset in its binding."""
    parameters = [f"p{k}: u64," for k in range(3, kernel.num_parameters)]
    bases = [f"base{k}: u32," for k in range(len(kernel.operands))]
    return block("struct Args", ["@size(32) extent: At,", "turn: Turn,", *parameters, *bases])


def _accessors(operand: int, dtype: DType, index: str, load: str, store: str | None) -> list[str]:
    """Print an operand's load and store functions from the WGSL texts, which index by `i`."""
    type_, zero = value_type(dtype), WGSL.literal(const(0, dtype))
    lines = block(
        f"fn {accessor('load', operand)}(offset: u64, guard: bool) -> {type_}",
        [f"let i = select(0u, {index}, guard);", f"return select({zero}, {load}, guard);"],
    )
    head = f"fn {accessor('store', operand)}(offset: u64, value: {type_})"
    return lines + (block(head, [f"let i = {index};", store]) if store else [])


def _operand(kernel: Kernel, k: int) -> list[str]:
    """The binding and accessors of operand `k`. Elements under 32 bits are stored by atomics."""
    dtype, written = kernel.operands[k], k in kernel.written
    type_, load, store = word_type(dtype), f"b{k}[i]", f"b{k}[i] = value;"
    if dtype.itemsize < 4:
        share, bits = 4 // dtype.itemsize, 8 * dtype.itemsize
        word, shift = f"b{k}[i / {share}u]", f"(i % {share}u * {bits}u)"
        old = f"atomicLoad(&{word})" if written else word
        type_, load = "atomic<u32>" if written else "u32", wrapped(f"{old} >> {shift}", dtype)
        load = f"({load}) != 0u" if dtype == BOOL else load
        changed = f"(({old} >> {shift}) ^ u32(value)) & {2**bits - 1}u"
        store = f"atomicXor(&{word}, ({changed}) << {shift});"
    # wgpu lets bindings share a buffer only if all of them may be written.
    binding = f"@group(0) @binding({FIRST_OPERAND + k}) var<storage, read_write>"
    accessors = _accessors(k, dtype, f"a.base{k} + low(offset)", load, store if written else None)
    return [f"{binding} b{k}: array<{type_}>;", *accessors]


def _elementary(code: Source, nodes: Iterable[Scalar]) -> None:
    """Add the math functions, such as exp, that `nodes` call directly or indirectly."""
    pending, added = list(nodes), set()
    while pending:
        x = pending.pop()
        if x.op in elementary.FUNCTIONS and (name := f"{x.op}_{short_name(x.dtype)}") not in added:
            result = formula(elementary.FUNCTIONS[x.op], *(y.dtype for y in x.args))
            type_ = value_type(x.dtype)
            given = ", ".join(f"{type_} x{k}" for k in range(len(x.args)))
            code.formulas(name, given, type_, [result])
            pending += scalar.walk([result])
            added.add(name)


def _tensor_states(code: Source, layout: teams.CoreLayout) -> None:
    first, last = scalar.variables("turn", layout.kernel.index[:2])
    body = Nest(layout, WGSL).series(first, last, "scratch.status.goes_on = 1u;")
    code.series(layout, ["let turn0 = a.turn.first;", "let turn1 = a.turn.last;", *body])
    code.add(_buffers(layout.buffers))
    # Where a block has one team, the compiler must see that its threads have the same series.
    team = "thread / TEAM" if layout.team < layout.threads else "0u"
    code.function("team_in_block", "u32 thread", [f"return {team};"], "u32")


def _buffers(buffers: Sequence[teams.Buffer]) -> Iterator[str]:
    for k, (dtype, size, home) in enumerate(buffers):
        load, store = "scratch.words[i]", "scratch.words[i] = value;"
        if home != "global":
            space = "workgroup" if home == "shared" else "private"
            yield f"var<{space}> s{k}: array<{value_type(dtype)}, {max(size.value, 1)}>;"
            load, store = f"s{k}[i]", f"s{k}[i] = value;"
        elif dtype.itemsize == 8:
            load = "wide(scratch.words[2u * i]) | (wide(scratch.words[2u * i + 1u]) << 32u)"
            store = "scratch.words[2u * i] = low(value); scratch.words[2u * i + 1u] = high(value);"
        yield from _accessors(-1 - k, dtype, "low(offset)", load, store)
