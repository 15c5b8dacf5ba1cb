"""Imported ONNX models beside ONNX Runtime. MiniLM comes from the Hugging Face hub.

`python -m benchmarks.onnx_models` prints the time from MiniLM's file to its first result.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import opdef
from benchmarks.harness import Case, duration

_LOADERS = {
    "opdef": lambda model: opdef.build(opdef.from_onnx(model)),
    "ONNX Runtime": lambda model: partial(_by_position, onnxruntime.InferenceSession(model)),
}
_NORMAL = partial(np.random.default_rng(0).standard_normal, dtype="float32")


def _by_position(session: Any, *inputs: Any) -> Any:
    return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs)})


def _minilm() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def _tokens(*shape: int) -> tuple[Any, ...]:
    ids = np.random.default_rng(0).integers(1000, 20000, shape)
    return ids, np.ones_like(ids), np.zeros_like(ids)


def _one_node(node: str, x: Any, **weights: Any) -> bytes:
    return _model(f"y = {node}", str(list(x.shape)), weights)


def _model(body: str, shape: str, weights: dict[str, Any]) -> bytes:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float{shape} x) => (float[] y) {{ {body} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model.SerializeToString()


def _resnet18() -> bytes:
    """ResNet-18 with random weights, as an exporter leaves it: each batch norm is in its Conv."""
    lines, weights = [], {"head": _NORMAL((1000, 512)) / 32, "offset": _NORMAL(1000)}

    def node(text: str) -> str:
        lines.append(f"v{len(lines)} = {text}")
        return f"v{len(lines) - 1}"

    def conv(x: str, channels: int, filters: int, side: int, stride: int) -> str:
        name, shape = f"w{len(weights)}", (filters, channels, side, side)
        weights[name] = _NORMAL(shape) / np.float32(side * channels**0.5)
        weights[f"{name}b"] = _NORMAL(filters) / 8
        window = f"strides = {[stride] * 2}, pads = {[side // 2] * 4}"
        return node(f"Conv <{window}> ({x}, {name}, {name}b)")

    x, channels = node(f"Relu({conv('x', 3, 64, 7, 2)})"), 64
    x = node(f"MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> ({x})")
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // channels
        y = conv(node(f"Relu({conv(x, channels, filters, 3, stride)})"), filters, filters, 3, 1)
        skip = x if stride == 1 else conv(x, channels, filters, 1, stride)
        x, channels = node(f"Relu({node(f'Add({y}, {skip})')})"), filters
    x = node(f"Flatten({node(f'GlobalAveragePool({x})')})")
    body = " ".join([*lines, f"y = Gemm <transB = 1> ({x}, head, offset)"])
    return _model(body, "[batch, 3, 224, 224]", weights)


def _cases(model: Any, inputs: dict[str, Any], target: float | None = None) -> Iterator[Case]:
    ours, theirs = (load(model) for load in _LOADERS.values())
    for name, arrays in inputs.items():
        peers = {"ONNX Runtime": partial(theirs, *arrays)}
        yield Case(name, partial(ours, *arrays), peers, target, settle=0.3)


def cases() -> Iterator[Case]:
    shapes = [(1, 16), (1, 128), (8, 32), (8, 128)]
    yield from _cases(_minilm(), {f"MiniLM, {b}×{t} tokens": _tokens(b, t) for b, t in shapes}, 0.9)
    images = {f"ResNet-18, {n}×3×224²": [_NORMAL((n, 3, 224, 224))] for n in (1, 8)}
    yield from _cases(_resnet18(), images, 0.6)
    x, w, r = _NORMAL((256, 8, 64)), _NORMAL((1, 512, 64)) / 8, _NORMAL((1, 512, 128)) / 12
    lstm = _one_node("LSTM <hidden_size = 128> (x, w, r)", x, w=w, r=r)
    yield from _cases(lstm, {"LSTM of 128 units, 8 series of 256 steps": [x]})
    x, window = _NORMAL((8, 64, 112, 112)), "kernel_shape = [3, 3], strides = [2, 2]"
    for name in ("MaxPool", "AveragePool"):
        pool = _one_node(f"{name} <{window}, pads = [1, 1, 1, 1]> (x)", x)
        yield from _cases(pool, {f"{name} 3×3 by 2, on 8×64×112×112": [x]})


def _seconds_to_load(name: str) -> float:
    """In a new process, after its imports. The first process warms the disk cache."""
    command = [sys.executable, "-m", "benchmarks.onnx_models", name, _minilm()]
    return statistics.median([float(subprocess.check_output(command)) for _ in range(4)][1:])


if __name__ == "__main__":
    if sys.argv[1:]:
        start = time.perf_counter()
        _LOADERS[sys.argv[1]](sys.argv[2])(*_tokens(1, 16))
        print(time.perf_counter() - start)
    else:
        for loader in _LOADERS:
            print(f"{loader}: {duration(_seconds_to_load(loader))}")
