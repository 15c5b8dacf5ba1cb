"""A kernel as readable pseudocode."""

import attrs

from topi.ir import TRUE, Scalar
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.kernels import AXIS_NAMES, Kernel, Store


def listing(kernel: Kernel) -> str:
    operands = ", ".join(f"buffer{k}: {dtype}" for k, dtype in enumerate(kernel.operands))
    return "\n".join([f"{type(kernel).__name__}({operands}):", *_body(kernel), ""])


def _body(kernel: Kernel) -> list[str]:
    if not isinstance(kernel, CoreKernel):
        return _expressions(kernel)
    buffers = enumerate(zip(kernel.buffers, kernel.buffer_sizes))
    lines = [f"    {_buffer(-1 - k)}: {dtype}[{_formula(size)}]" for k, (dtype, size) in buffers]
    for when in ("before", "each", "after"):
        for part in getattr(kernel, when):
            extents = ", ".join(map(_formula, part.extents))
            lines.append(f"    {when}: {type(part.kernel).__name__} over ({extents}):")
            lines += [f"    {line}" for line in _body(part.kernel)]
    return lines


def _buffer(operand: int) -> str:
    return f"buffer{operand}" if operand >= 0 else f"scratch{-1 - operand}"


def _formula(x: Scalar) -> str:
    if x.op == "const":
        return str(x.value)
    if x.op != "var":
        return f"{x.op}({', '.join(map(_formula, x.args))})"
    role, number, depth = x.var
    name = AXIS_NAMES[number] if role == "axis" else f"{role}{number}"
    return f"{name}{depth or ''}"


def _expressions(kernel: Kernel) -> list[str]:
    lines: list[str] = []
    names: dict[Scalar, str] = {}

    def access(operand: int, offset: Scalar) -> str:
        return f"{_buffer(operand)}[{names[offset]}]"

    def guarded(text: str, guard: Scalar) -> str:
        return text if guard is TRUE else f"{text} if {names[guard]}"

    for x in kernel.nodes():
        if not x.args:
            names[x] = _formula(x)
        else:
            text = f"{x.op}({', '.join(names[arg] for arg in x.args)})"
            text = guarded(access(x.operand, x.args[0]), x.args[1]) if x.op == "load" else text
            names[x] = f"v{len(lines) + 1}"
            lines.append(f"    {names[x]}: {x.dtype} = {text}")

    for field, value in attrs.asdict(kernel, recurse=False).items():
        for k, part in enumerate(value if isinstance(value, tuple) else [value]):
            if isinstance(part, Store):
                text = f"{access(part.operand, part.offset)} = {names[part.value]}"
                lines.append(f"    {field}: {guarded(text, part.guard)}")
            elif isinstance(part, Scalar):
                lines.append(f"    {field}[{k}] = {names[part]}")
            elif part is True:
                lines.append(f"    {field}")
    return lines
