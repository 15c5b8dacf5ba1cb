"""A matrix product as tasks for threads: as its own kernel, or within one step of a loop."""

from typing import NamedTuple

import attrs

from topi.cpu.kernels import tasks
from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.panels import Panel, Span
from topi.cpu.kernels.products import Product, Tiles
from topi.cpu.kernels.tasks import Task
from topi.cpu.kernels.thin import ThinProduct
from topi.cpu.llvm.memory import Arrays
from topi.lowering.kernels import OUTER, parameter
from topi.lowering.products import ALONG, LINE, ProductKernel


class Tiled(NamedTuple):
    """Emits a product in `tiles`. If `threads` share it within a loop, tasks have this `shape`."""

    tiles: Tiles
    threads: int = 1
    shape: tuple[int, ...] = ()

    def emitter(self, kernel: ProductKernel, frame: Frame) -> Product:
        kind = ThinProduct if self.tiles.thin else Product
        return kind(kernel.transposed() if self.tiles.swapped else kernel, self.tiles, frame)

    def __call__(
        self, kernel: ProductKernel, lanes: int, task: Task, whole: Panel | None = None
    ) -> None:
        """Emit one task of the product. `whole` is the right side, if it was packed ahead."""
        product = self.emitter(kernel, task.frame)
        product.whole = whole
        rows, columns = (Span(start, stop - start) for start, stop in (task.length, task.inner))
        for batch in task.each(OUTER):
            product.run(batch, rows, columns)

    def share(
        self, kernel: ProductKernel, frame: Frame, extents: Values, whole: Panel | None
    ) -> None:
        """Emit a loop's product pass as a separate kernel, and a call that runs it on threads."""
        own = {OUTER, *LINE, *ALONG}
        names = (x for x in kernel.nodes() if x.op == "var" and x not in own)
        given = [x for x in names if x.var.role in ("axis", "parameter")]
        numbered = {x: parameter(k) for k, x in enumerate(given, 3)}
        operands = [*(whole.arrays if whole else ()), *frame.operands]
        inner = attrs.evolve(
            kernel.replaced(numbered),
            operands=tuple(x.dtype for x in operands),
            num_parameters=3 + len(given),
        )

        def run(task: Task) -> None:
            arrays, count = task.frame.operands, len(operands) - len(frame.operands)
            task.frame.operands = arrays[count:]
            packed = whole and Panel(Arrays(arrays[:count]), whole.pitch)
            self(inner, self.tiles.lanes, task, packed)

        words = [*map(frame.b.const, self.shape), *extents, *frame.values(given)]
        tasks.share(frame.b, tasks.function(inner, run), operands, words, self.threads)
