"""The data that every pass works on: dtypes, sizes, scalar expressions, tensors and stages.

The types, constants and tests of dtypes that many modules mention can be imported from here.
"""

from topi.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, is_complex, is_float
from topi.ir.loops import Loop, Tensors, Values, placeholders
from topi.ir.operators import Operators
from topi.ir.scalar import FALSE, ONE, TRUE, ZERO, Scalar, make
from topi.ir.sizes import Atom, Dim, Shape, Size
from topi.ir.stages import Compact, Concat, Extern, MatMul, Measure, Ordering, Override
from topi.ir.tensor import Constant, Input, Map, Stage, Tensor
from topi.ir.types import ANY, TensorType, TupleType, as_axis, tensor_types
