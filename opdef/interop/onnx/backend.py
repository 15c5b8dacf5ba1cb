"""ONNX's standard backend interface. This module and its class `Backend` both offer it."""

import hashlib
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import onnx
from onnx.backend import base

from opdef.api.module import Module, build
from opdef.arrays import host_array, to_device, to_host
from opdef.interop.onnx import protos
from opdef.interop.onnx.folding import Array, NotConstant
from opdef.interop.onnx.importer import Importer, as_input
from strategies import Target
from strategies.target import backend_for, unavailable
from topi.errors import ArgumentError, DispatchError, TypeInferenceError, UnsupportedError
from topi.util import remember, trees

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "llvm", "CPU:0": "llvm", "CUDA": "cuda", "CUDA:0": "cuda"}
_MAX_MODULES = 64


class Prepared(base.BackendRep):  # type: ignore[misc]
    """A runnable model, built once if possible, else per input shapes and values used as attrs."""

    def __init__(self, model: Any, target: Target) -> None:
        self._model, self._target = model, target
        self._general: Module | None = None
        with suppress(NotConstant):
            function = Importer(model, {}).function()
            with suppress(TypeInferenceError):  # Its named sizes may fit only where one is 1.
                self._general = build(function, target)
        self.inputs = {info.name: protos.type_of(info) for info in protos.inputs_of(model)}
        self.outputs = [info.name for info in model.graph.output]
        self._result = base.namedtupledict("Outputs", self.outputs)
        self._folded: frozenset[str] = frozenset()
        self._modules: dict[Hashable, Module] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Array, ...]:
        """Run on a list or a dict of inputs. The outputs can be indexed by position or name."""
        arrays = self.arrays(inputs)
        on_host = backend_for(self._target).on_host
        given = [x if on_host else to_device(x, self._target) for x in arrays.values()]
        results = None
        if self._general is not None:
            # With plain numbers for sizes, a named size of 1 broadcasts, and an error says more.
            with suppress(TypeInferenceError):
                results = self._general(*given)
        results = self.module(arrays)(*given) if results is None else results
        return self._result(*map(to_host, trees.leaves(results)))  # type: ignore[no-any-return]

    def arrays(self, inputs: Any) -> dict[str, Array]:
        """The inputs by name, in the model's order, checked against their types."""
        given = _by_name(inputs, list(self.inputs))
        return {name: as_input(given[name], name, type_) for name, type_ in self.inputs.items()}

    def module(self, arrays: Mapping[str, Array]) -> Module:
        """Build or reuse the module for the shapes of `arrays`, and any values used as attrs."""

        def key(folded: frozenset[str]) -> tuple[Any, ...]:
            values = (hashlib.sha256(arrays[name].tobytes()).digest() for name in sorted(folded))
            return folded, *values, *(x.shape for x in arrays.values())

        module = self._modules.get(key(self._folded))
        if module is None:
            importer = Importer(self._model, {}, arrays)
            module = build(importer.function(), self._target)
            self._folded = folded = self._folded | importer.used
            remember(self._modules, key(folded), module, _MAX_MODULES)
        return module


def _by_name(inputs: Any, names: list[str]) -> Mapping[str, Any]:
    """A list or a dict with an input for each of `names`, as a dict."""
    expected = f"expected the inputs ({', '.join(names)})"
    if isinstance(inputs, Mapping):
        if inputs.keys() != set(names):
            raise ArgumentError(f"{expected}, got ({', '.join(map(str, inputs))})")
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise ArgumentError(f"{expected}, got {len(listed)}")
    return dict(zip(names, listed))


class Backend(base.Backend):  # type: ignore[misc]
    """Runs ONNX models on NumPy arrays. The device "CPU" is the target llvm, and "CUDA" is cuda."""

    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", target: Target | str | None = None, **_: Any
    ) -> Prepared:
        """Build `model`, a `ModelProto`, bytes or a path, for `target` or else for `device`."""
        if device not in _TARGETS:
            raise DispatchError(f"device: expected CPU or CUDA, got {device!r}")
        return Prepared(protos.load(model), Target(target or _TARGETS[device]))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Array, ...]:
        """Run one node, under `opset_version` or the newest. An input left out has no array."""
        given = _by_name(inputs, [name for name in node.input if name])
        arrays = {name: host_array(x, name) for name, x in given.items()}
        reads = [onnx.helper.make_value_info(k, protos.type_proto(x)) for k, x in arrays.items()]
        writes = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", reads, writes)
        version = options.pop("opset_version", onnx.defs.onnx_opset_version())
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in _TARGETS and unavailable(_TARGETS[device]) is None


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
