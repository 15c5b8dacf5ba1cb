"""A kernel as readable pseudocode."""

import attrs

from topi.ir import scalar
from topi.ir.scalar import TRUE, Scalar
from topi.lowering.kernels import Kernel, Store


def listing(kernel: Kernel) -> str:
    operands = ", ".join(f"buffer{k}: {dtype}" for k, dtype in enumerate(kernel.operands))
    lines = [f"{type(kernel).__name__}({operands}):"]
    names: dict[Scalar, str] = {}

    def access(operand: int, offset: Scalar) -> str:
        return f"buffer{operand}[{names[offset]}]"

    def guarded(text: str, guard: Scalar) -> str:
        return text if guard is TRUE else f"{text} if {names[guard]}"

    for x in scalar.walk(kernel.scalars()):
        if x.op == "const":
            names[x] = str(x.value)
        elif x.op == "var":
            role, number, _ = x.var
            names[x] = ("outer", "length", "inner")[number] if role == "axis" else f"{role}{number}"
        else:
            text = f"{x.op}({', '.join(names[arg] for arg in x.args)})"
            text = guarded(access(x.operand, x.args[0]), x.args[1]) if x.op == "load" else text
            names[x] = f"v{len(lines)}"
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
    return "\n".join(lines) + "\n"
