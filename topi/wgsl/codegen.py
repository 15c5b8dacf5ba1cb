"""A kernel's WGSL: the files in kernels/, and the functions printed from its expressions."""

import string
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from topi.gpu import teams
from topi.gpu.aggregates import aggregates
from topi.gpu.nests import Nest
from topi.gpu.printer import Printer, block, kernel_file, variable
from topi.gpu.products import Product
from topi.ir import scalar
from topi.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from topi.ir.scalar import Scalar, const
from topi.lowering.kernels import Kernel, RecurKernel, ScanKernel, Store
from topi.lowering.products import ProductKernel
from topi.wgsl import elementary
from topi.wgsl.printer import WGSL, accessor, short_name, value_type, word_type, wrapped
from topi.wgsl.scheduling import RUN, Template

read = partial(kernel_file, __package__)
FIRST_OPERAND = 2  # Binding 0 has the arguments, and 1 the scratch memory.


@lru_cache(maxsize=512)
def source(template: Template) -> str:
    """A whole module, with an entry point for each dispatch of the template."""
    kernel = template.kernel
    sections = [
        ["// Generated from the kernel's expressions.", f"const THREADS = {template.threads}u;"],
        _arguments(kernel),
        *(_operand(kernel, k) for k in range(len(kernel.operands))),
        *_elementary(kernel.nodes()),
    ]
    if isinstance(kernel, ProductKernel) and template.tiles:
        sections += _product(Product(kernel, template.tiles, WGSL), template.tiles.split)
    else:
        sections += _tensor_states(template.layout) if template.layout else _elements(kernel)
    generated = "\n\n".join("\n".join(lines) for lines in sections) + "\n"
    return "\n".join([_prelude(template.float64), generated, read(f"{template.name}.wgsl")])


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


def _elementary(nodes: Iterable[Scalar]) -> list[list[str]]:
    """Print in WGSL the math functions, such as exp, that `nodes` call directly or indirectly."""
    sections: dict[tuple[str, DType], list[str]] = {}
    pending = list(nodes)
    while pending:
        x = pending.pop()
        if x.op in elementary.FUNCTIONS and (x.op, x.dtype) not in sections:
            result, text = elementary.expression(x.op, x.dtype), Printer(WGSL)
            type_, returned = value_type(x.dtype), f"return {text(result)};"
            operands = ", ".join(f"x{k}: {type_}" for k in range(len(x.args)))
            head = f"fn {x.op}_{short_name(x.dtype)}({operands}) -> {type_}"
            sections[x.op, x.dtype] = block(head, [*text.lines, returned])
            pending += scalar.walk([result])
    return list(sections.values())


def _field(x: Scalar) -> str | None:
    """The WGSL text of a variable. A bool in a struct is a u32, as memory can hold no bool."""
    is_field = x.op == "var" and x.var.role in ("state", "early", "late")
    return f"({variable(x)} != 0u)" if is_field and x.dtype == BOOL else variable(x)


def _struct(name: str, values: Sequence[Scalar]) -> list[str]:
    fields = [f"s{k}: {word_type(x.dtype)}," for k, x in enumerate(values)]
    return block(f"struct {name}", fields or ["none: u32,"])


def _made(name: str, values: Sequence[Scalar], text: Printer) -> str:
    fields = (f"u32({text(x)})" if x.dtype == BOOL else text(x) for x in values)
    return f"{name}({', '.join(fields)})"


def _function(
    kernel: Kernel,
    head: str,
    values: Sequence[Scalar] = (),
    stores: Sequence[Store] = (),
    gives: str = "State",
) -> list[str]:
    """Print the WGSL function `head`: compute all values, perform `stores`, return `values`."""
    text = Printer(WGSL, _field)
    effects = [text.store(kernel, store) for store in stores]
    effects += [f"return {_made(gives, values, text)};"] if values else []
    return block(f"fn {head}{f' -> {gives}' * bool(values)}", [*text.lines, *effects])


def _elements(kernel: Kernel) -> list[list[str]]:
    update = kernel.update if isinstance(kernel, RecurKernel) else ()
    sections = [
        _struct("State", getattr(kernel, "start", ())),
        _function(kernel, "emit(at: At, state: State)", update, kernel.stores),
    ]
    if isinstance(kernel, RecurKernel | ScanKernel):
        sections += [
            _function(kernel, "start(at: At)", kernel.start),
            _function(kernel, "finish(at: At, state: State)", stores=kernel.final_stores),
        ]
    if isinstance(kernel, RecurKernel):
        done = "false" if kernel.finished is None else f"state.s{kernel.finished} != 0u"
        sections += [block("fn is_finished(state: State) -> bool", [f"return {done};"])]
    return sections + (_operator(kernel) if isinstance(kernel, ScanKernel) else [])


def _operator(kernel: ScanKernel) -> list[list[str]]:
    of_element, join, advance, trusted = aggregates(kernel)
    flags = {"SEEDED": kernel.seeded, "EXCLUSIVE": kernel.exclusive, "REDOES": kernel.redoes}
    constants = [f"const {k} = {str(bool(v)).lower()};" for k, v in flags.items()]
    text, head = Printer(WGSL, _field), "fn advance(state: State, carried0: bool, late: Aggregate)"
    moved = f"return Moved({_made('State', advance, text)}, {text(trusted)});"
    return [
        [f"const RUN = {RUN}u;", *constants],
        _struct("Aggregate", of_element),
        block("struct Moved", ["state: State,", "trusted: bool,"]),
        _function(kernel, "element(at: At)", kernel.elements),
        _function(kernel, "combine(state: State, late: State)", kernel.combine),
        _function(kernel, "aggregate_of(state: State)", of_element, gives="Aggregate"),
        _function(kernel, "join(early: Aggregate, late: Aggregate)", join, gives="Aggregate"),
        block(f"{head} -> Moved", [*text.lines, moved]),
    ]


def _product(product: Product, split: bool) -> list[list[str]]:
    given, type_ = "block0: u32, thread0: u32, span0: u32", word_type(product.partial_dtype)
    return [
        [f"@group(0) @binding(1) var<storage, read_write> partials: array<{type_}>;"],
        product.shared(),
        block(f"fn tile({given})", product.tile()),
        block(f"fn finish({given})", product.finish() if split else []),
    ]


def _tensor_states(layout: teams.CoreLayout) -> list[list[str]]:
    outer, _, inner = map(variable, layout.kernel.index)
    first, last = scalar.variables("turn", layout.kernel.index[:2])
    body = Nest(layout, WGSL).series(first, last, "scratch.status.goes_on = 1u;")
    given = "rank0: u32, thread0: u32, live0: bool, slot0: u64, slot1: u64, turn0: u64, turn1: u64"
    # Where a block has one team, the compiler must see that its threads have the same series.
    team = "thread / TEAM" if layout.team < layout.threads else "0u"
    return [
        [f"const TEAM = {layout.team}u;"],
        block("fn team_in_block(thread: u32) -> u32", [f"return {team};"]),
        *(_buffer(k, *buffer) for k, buffer in enumerate(layout.buffers)),
        block(f"fn series({outer}: u64, {inner}: u64, {given})", body),
    ]


def _buffer(k: int, dtype: DType, size: Scalar, home: str) -> list[str]:
    lines, load, store = [], "scratch.words[i]", "scratch.words[i] = value;"
    if home != "global":
        space = "workgroup" if home == "shared" else "private"
        lines = [f"var<{space}> s{k}: array<{word_type(dtype)}, {max(size.value, 1)}>;"]
        load, store = f"s{k}[i]", f"s{k}[i] = value;"
    elif dtype.itemsize == 8:
        load = "wide(scratch.words[2u * i]) | (wide(scratch.words[2u * i + 1u]) << 32u)"
        store = "scratch.words[2u * i] = low(value); scratch.words[2u * i + 1u] = high(value);"
    return lines + _accessors(-1 - k, dtype, "low(offset)", load, store)
