"""A kernel and its loops as a module of LLVM IR."""

from functools import partial

from topi.cpu.kernels import scans, tasks
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops
from topi.ir import Scalar, scalar
from topi.ir.dtypes import FLOAT32, FLOAT64
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.identities import in_order
from topi.lowering.kernels import Kernel, ScanKernel
from topi.lowering.legalize import legalize


def module(kernel: Kernel, loops: Loops, machine: Machine) -> str:
    algorithm = loops.algorithm
    if not isinstance(kernel, CoreKernel):
        kernel = kernel.rewritten(lambda roots: scalar.rewrite(roots, _accurate))
    if algorithm is scans.rows or isinstance(algorithm, type):  # It regroups.
        kernel = scans.as_fold(kernel)
        along = algorithm if algorithm is scans.rows else partial(scans.tiled, loops.algorithm)
        plain = [x.op for x in kernel.combine] if kernel.commutative else []
        algorithm = partial(along, plain=plain, tile=loops.tile)
    elif isinstance(kernel, ScanKernel):
        kernel = in_order(kernel)
    kernel = legalize(kernel, machine.converts_float16)
    rest = [x for x in (loops.variant, loops.length or None) if x is not None]

    def run(task: tasks.Task) -> None:
        algorithm(kernel, loops.width, task, *rest)

    return tasks.function(kernel, run, loops.stoppable, loops.prefetches)


def _accurate(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """Rewrite a float32 `logaddexp` outside a `combine` in float64, as it cancels near zero."""
    if x.op == "logaddexp" and x.dtype == FLOAT32 and all(label.role != "late" for label in x.free):
        return scalar.cast(scalar.make(x.op, *(scalar.cast(a, FLOAT64) for a in args)), FLOAT32)
    return scalar.rebuild(x, args)
