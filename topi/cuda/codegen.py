"""A kernel's CUDA source: the files in kernels/, around what its expressions come to."""

from collections.abc import Sequence
from functools import cache
from importlib import resources

from topi import scalar
from topi.cuda.geometry import HEADER_WORDS, Path
from topi.cuda.packs import Pack, block, direct_store, state_of, state_type, variable
from topi.cuda.printer import Printer, memory_type
from topi.lowering.kernels import Kernel, RecurKernel, ScanKernel
from topi.lowering.legalize import legalize
from topi.scalar import Scalar

_FILES = {
    "map": ["map.cu"],
    "recur": ["recur.cu"],
    "lanes": ["warp.cuh", "lanes.cu"],
    "tiles": ["warp.cuh", "lookback.cuh", "tiles.cu"],
}
_BATCH_BYTES = 64  # What a thread has in flight.
_BATCH_COST = 400  # The instructions that a batch may unroll into.


@cache
def _file(name: str) -> str:
    return (resources.files(__package__) / "kernels" / name).read_text("utf-8")


def source(kernel: Kernel, path: Path) -> str:
    """A whole translation unit, which defines `kernel(Args)`."""
    constants: dict[str, int] = {"THREADS": path.threads, "ITEMS": path.items}
    files = _FILES[path.name]
    if isinstance(kernel, ScanKernel):
        constants |= _scan_constants(kernel, path)
        files = ["product.cuh" if kernel.fragile else "span.cuh", *files]
    kernel = legalize(kernel)
    state, per_element, combine = _parts(kernel)
    pack = Pack(kernel, per_element, path.axis, path.items)
    constants["BATCH"] = _batch(pack, combine, path.items)
    sections = [
        ["// Generated from the kernel's expressions."],
        [
            f"constexpr {type(v).__name__} {name} = {str(v).lower()};"
            for name, v in constants.items()
        ],
        _arguments(kernel),
        [*state_type(state), *pack.types()],
        pack.fetch(),
        pack.emit(kernel.update if isinstance(kernel, RecurKernel) else ()),
        pack.flush(),
    ]
    if isinstance(kernel, ScanKernel | RecurKernel):
        sections += _ends(kernel)
    if isinstance(kernel, ScanKernel):
        sections += _operator(kernel, pack)
    generated = "\n\n".join("\n".join(lines) for lines in sections) + "\n"
    return "\n".join([_file("common.cuh"), generated, *map(_file, files)])


def _parts(kernel: Kernel) -> tuple[Sequence[Scalar], Sequence[Scalar], Sequence[Scalar]]:
    """The first state, what is computed per element beside the stores, and the operator."""
    if isinstance(kernel, ScanKernel):
        return kernel.start, kernel.elements, kernel.combine
    if isinstance(kernel, RecurKernel):
        return kernel.start, kernel.update, ()
    return (), (), ()


def _scan_constants(kernel: ScanKernel, path: Path) -> dict[str, int]:
    return {
        "COLUMNS": path.columns,
        "TILED": path.name == "tiles",
        "SEEDED": bool(kernel.seeded),
        "EXCLUSIVE": bool(kernel.exclusive),
        "REDUCTION": kernel.reduction,
        "COMMUTATIVE": kernel.commutative and not kernel.fragile,
        "PRODUCTS": len(kernel.fragile),
        "HEADER_WORDS": HEADER_WORDS,
    }


def _batch(pack: Pack, combine: Sequence[Scalar], items: int) -> int:
    """How many packs a thread loads before it uses the first. This changes no result."""
    cost = items * (scalar.cost(pack.nodes) + 4 * scalar.cost(combine))
    most = min(_BATCH_BYTES // max(pack.loaded_bytes, 1), _BATCH_COST // max(cost, 1))
    return 4 if most >= 4 else 2 if most >= 2 else 1


def _arguments(kernel: Kernel) -> list[str]:
    """Each field is a 64-bit word. `backend._Step` fills them in this order."""
    written = written_operands(kernel)
    pointers = [
        f"{'' if k in written else 'const '}{memory_type(dtype)}* b{k};"
        for k, dtype in enumerate(kernel.operands)
    ]
    parameters = [f"i64 p{k};" for k in range(3, kernel.num_parameters)]
    fields = [*pointers, "u64* scratch;", "Grid grid;", "At extent;", *parameters]
    return block("struct Args", fields, ";")


def written_operands(kernel: Kernel) -> set[int]:
    return {store.operand for store in (*kernel.stores, *getattr(kernel, "finals", ()))}


def _returning(head: str, values: Sequence[Scalar], text: Printer) -> list[str]:
    result = f"return {state_of(values, text)};"
    return block(f"DEVICE State {head}", [*text.lines, result])


def _ends(kernel: ScanKernel | RecurKernel) -> list[list[str]]:
    text = Printer(variable)
    stores = [direct_store(kernel, store, text) for store in kernel.finals]
    head = "DEVICE void finish(const Args& a, const At& at, const State& state)"
    return [
        _returning("start(const Args& a, const At& at)", kernel.start, Printer(variable)),
        block(head, [*text.lines, *stores]),
    ]


def _operator(kernel: ScanKernel, pack: Pack) -> list[list[str]]:
    element = "element(const Args& a, const At& at, const Loads& in, int j)"
    combine = "combine(const Args& a, const State& state, const State& late)"
    sections = [
        _returning(element, kernel.elements, pack.printer()),
        _returning(combine, kernel.combine, Printer(variable)),
    ]
    if kernel.fragile:
        *others, last = kernel.fragile
        choices = "".join(f"k == {k} ? state.s{part} : " for k, part in enumerate(others))
        head = "DEVICE f64& product(State& state, int k)"
        sections += [block(head, [f"return {choices}state.s{last};"])]
    return sections
