"""The data that every pass works on: dtypes, sizes, scalar expressions, tensors and stages.

The types that nearly every module mentions are imported from here.
"""

from topi.ir.dtypes import DType
from topi.ir.loops import Loop, Tensors, Values
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim, Shape, Size
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType

__all__ = ["Atom", "Dim", "Shape", "Size", "DType", "TensorType", "Scalar", "Tensor"]
__all__ += ["Stage", "Map", "Loop", "Tensors", "Values"]
