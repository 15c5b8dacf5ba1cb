"""ONNX models as graphs. `opdef.interop.onnx.backend` has ONNX's standard backend interface."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from opdef.graph.expr import Function
from topi.errors import UnsupportedError

__all__ = ["from_onnx"]


def from_onnx(model: Any, *, constants: Mapping[str, Any] | None = None) -> Function:
    """The function that an ONNX model computes. Several outputs come as a tuple.

    `model` is a `ModelProto`, its bytes or a path. The parameters are the model's inputs, other
    than those with an initializer or a value in `constants`. Named dimensions keep their names.

    Raises `ParseError` for a malformed model, and `UnsupportedError` with all that opdef lacks.
    """
    require_onnx()
    from opdef.interop.onnx import importer, protos

    return importer.Importer(protos.load(model), constants or {}).function()


def require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("ONNX models need the onnx package: pip install 'opdef[onnx]'")
