"""Elementwise operators, with NumPy's names, promotion and broadcasting."""

import attrs
import numpy as np

from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.wrapping import wrapped
from topi.computes.elementwise import maths
from topi.ir.dtypes import as_dtype


@attrs.frozen
class SignAttrs:
    propagate_nan: bool = attr(False, doc="Give NaN for NaN, as NumPy and ONNX do.")


@attrs.frozen
class CastAttrs:
    dtype: np.dtype = attr(doc="The result's dtype.", converter=as_dtype)


_SCHEMAS = {"sign": SignAttrs, "cast": CastAttrs}

# Each elementwise function of `topi` is an operator. Its reference has the same name.
for _name in maths.__all__:
    _reference = getattr(references, _name, None) or getattr(np, _name)
    globals()[_name] = wrapped(getattr(maths, _name), _reference, _SCHEMAS.get(_name))
