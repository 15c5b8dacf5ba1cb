"""The three kinds of step in a program."""

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from topi.ir.stages import Extern
from topi.ir.tensor import Tensor
from topi.lowering.domain import Parameter
from topi.lowering.kernels import Kernel


@attrs.frozen(eq=False, repr=False)
class KernelStep:
    """A kernel, with the sizes and tensors that its parameters and operands stand for."""

    kernel: Kernel
    parameters: Sequence[Parameter]
    operands: Sequence[Tensor]
    written: frozenset[Tensor]


@attrs.frozen(eq=False, repr=False)
class ExternStep:
    stage: Extern

    @property
    def operands(self) -> Sequence[Tensor]:
        return (*self.stage.operands, *self.stage.outputs)

    @property
    def written(self) -> frozenset[Tensor]:
        return frozenset(self.stage.outputs)


@attrs.frozen(eq=False, repr=False)
class ReadStep:
    """The host reads a 0-d tensor: a data-dependent size, or else a fault flag."""

    tensor: Tensor
    is_size: bool
    written: frozenset[Tensor] = frozenset()

    @property
    def operands(self) -> Sequence[Tensor]:
        return (self.tensor,)


Step: TypeAlias = KernelStep | ExternStep | ReadStep
