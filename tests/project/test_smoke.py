"""One use of each dependency, quick enough to repeat on other versions of them."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import run, same, sample

import opdef
import topi


@pytest.mark.parametrize("name", JOBS)
def test_each_kind_of_cpu_kernel(name):
    for shape in [(140_001,), (35, 77)]:
        x = sample(shape, "float32")
        same(compiled(name)(x, axis=0), JOBS[name][1](x, 0), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8])
def test_narrow_dtypes(target, dtype):
    same(run(opdef.cumsum, np.arange(9).astype(dtype)), np.cumsum(np.arange(9)).astype(dtype))


def test_a_graph_is_printed_parsed_and_built():
    x = opdef.var("x", ("n",), "int64")
    function = opdef.parse(str(opdef.Function([x], opdef.cumsum(opdef.sign(x)))))
    same(opdef.build(function)(np.array([5, -2, 7])), np.array([1, 0, 1]))


def test_a_gradient_and_the_checker():
    @opdef.define
    def running_square(x):
        return topi.cumsum(x * x, 0)

    x = np.array([1.0, 2, 3])
    same(opdef.grad(lambda x: opdef.sum(running_square(x)))(x), 2 * x * [3, 2, 1])
    assert opdef.check(running_square, x, targets=["llvm"]).name == "running_square"


def test_onnx():
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 14]>
        model (float[N] x) => (float[N] y) <int64 axis = {0}> { y = CumSum(x, axis) }
    """)
    same(opdef.build(opdef.from_onnx(model))(np.ones(3, "f4")), np.array([1, 2, 3], "f4"))


def test_dask():
    dask_array = pytest.importorskip("dask.array")
    x = np.arange(10)
    total = pickle.loads(pickle.dumps(opdef.define_scan("total", lambda a, b: a + b, 0)))
    same(total(dask_array.from_array(x, 3)).compute(), np.cumsum(x))


def test_torch():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, requires_grad=True)
    opdef.to_torch(opdef.cumsum)(x).sum().backward()
    assert x.grad.tolist() == [3, 2, 1]


def test_nvrtc():
    pytest.importorskip("cupy")
    from topi.cuda.nvrtc import compile_for

    x = opdef.var("x", (4096,), "float16")
    source = opdef.build(opdef.Function([x], opdef.cumsum(x)), target="cuda").source()
    assert compile_for(str(source), "80").image.startswith(b"\x7fELF")
