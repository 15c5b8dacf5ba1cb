"""ONNX models as graphs. `opdef.interop.onnx.backend` has ONNX's standard backend interface."""

from collections.abc import Mapping
from typing import Any

from opdef.graph.expr import Function
from opdef.interop import require


def from_onnx(model: Any, *, constants: Mapping[str, Any] | None = None) -> Function:
    """The function that an ONNX model computes. Several outputs come as a tuple.

    `model` is a `ModelProto`, its bytes or a path. The parameters are the model's inputs, other
    than those with an initializer or a value in `constants`. Named dimensions keep their names.

    Raises `ParseError` for a malformed model, and `UnsupportedError` with all that opdef lacks.
    """
    require("onnx", "ONNX models need the onnx package")
    from opdef.interop.onnx import importer, protos

    return importer.Importer(protos.load(model), constants or {}).function()
