"""The public names and their signatures, which every later release must keep.

`python -m tools.regenerate` adds a new name or argument to tests/public.txt.
"""

import inspect
import subprocess
import sys
from pathlib import Path

import opdef
import opdef.testing
import topi
import topi.cpu
import topi.cuda

MEMBERS = {
    opdef.Op: "__call__ using register_strategy register_gradient pattern",
    opdef.Module: "__call__ explain profile source graphviz export num_kernels arena_bytes",
    opdef.OpStrategy: "add_implementation",
    opdef.Target: "kind keys device libs mcpu mtriple current",
    opdef.Function: "__call__ graphviz",
    opdef.Expr: "T astype checked_type dtype max mean min ndim reshape shape sum transpose",
    topi.Tensor: "T astype dtype max mean min ndim reshape shape size sum transpose",
    topi.Backend: "bind kernels dtypes refusal source require scratch_bytes for_device strided "
    "on_host host_externs owns upload empty address overlap synchronize",
    topi.Launch: "kernel parameters operands scratch",
    topi.Kernel: "operands stores nodes",
    topi.RecurKernel: "start update final_stores",
    topi.ScanKernel: "elements combine start seeded exclusive final_stores in_order",
    topi.CompactKernel: "mask as_scan",
    topi.CoreKernel: "index before each after buffers buffer_sizes",
}
GIVEN_NOT_MADE = (opdef.Op, opdef.Module, opdef.Expr, opdef.Call, topi.Tensor, topi.Launch)


def _default(value):
    return getattr(value, "__name__", None) or repr(value)


def _described(value):
    if isinstance(value, type) and issubclass(value, Exception):
        return f": {', '.join(sorted(cls.__name__ for cls in value.__mro__[1:-3]))}"
    if value is opdef.OpPattern:
        return f": {', '.join(value.__members__)}"
    if isinstance(value, type) and issubclass(value, topi.Kernel):
        return ""
    if not callable(value) or any(value is cls for cls in GIVEN_NOT_MADE):
        return ""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _Text(p.default))
        for p in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(parameters))


class _Text:
    def __init__(self, value):
        self.text = _default(value)

    def __repr__(self):
        return self.text


def surface():
    for module in (opdef, opdef.testing, topi, topi.cpu, topi.cuda):
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}{_described(getattr(module, name))}"
    for cls, names in MEMBERS.items():
        for name in names.split():
            yield f"{cls.__name__}.{name}{_described(getattr(cls, name))}"


def test_names_and_signatures_are_those_pinned():
    pinned = (Path(__file__).parents[1] / "public.txt").read_text(encoding="utf-8")
    assert list(surface()) == pinned.splitlines()


def test_import_loads_no_heavy_module():
    program = "import sys, opdef; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "opdef" in loaded
    assert set(loaded).isdisjoint(["llvmlite", "ml_dtypes", "torch", "cupy", "onnx", "dask"])
    assert set(loaded).isdisjoint(
        ["importlib.metadata", "opdef.graph.expr", "topi.lowering.kernels"]
    )


def test_every_name_loads_without_the_extras():
    program = """
import sys
sys.modules.update(dict.fromkeys(["torch", "jax", "onnx", "dask", "cupy"]))
from opdef import *
for needs_extra in (to_torch, to_jax, from_onnx):
    try:
        needs_extra(cumsum)
    except UnsupportedError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(f"opdef[{extra}]" in printed for extra in ("torch", "jax", "onnx"))


if __name__ == "__main__":
    print(*surface(), sep="\n")
