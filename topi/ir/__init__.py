"""The data that every pass works on: dtypes, sizes, scalar expressions, tensors and stages.

The types, constants and tests of dtypes that many modules mention can be imported from here.
"""

from topi.ir.assumptions import at_most, holds
from topi.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, is_complex, is_float
from topi.ir.loops import Combine, Loop, Tensors, Values, core_type, is_endless, placeholders
from topi.ir.operators import ArrayMethods, Operators
from topi.ir.ranges import Extents
from topi.ir.scalar import FALSE, ONE, TRUE, ZERO, Scalar, cast, const, make, variables
from topi.ir.sizes import Atom, Dim, Monomial, Shape, Size, same_shape
from topi.ir.stages import Compact, Concat, Extern, Failure, MatMul, Measure, Ordering, Override
from topi.ir.tensor import Constant, Input, Map, Stage, Tensor
from topi.ir.trace import Requirement, Trace
from topi.ir.types import ANY, TensorType, TupleType, as_axes, as_axis, as_size, tensor_types
