"""Closures under PyTorch, JAX and Dask, and the arrays of other libraries in closures."""

import types

import numpy as np
import pytest
from support import same

import opdef

X = np.array([1, 2, 3], "float32")


def weighted():
    state = types.SimpleNamespace(w=X.copy(), k=2)
    return state, opdef.jit(lambda x: x * state.w * state.k)


def test_to_torch():
    torch = pytest.importorskip("torch")
    state, fn = weighted()
    op = opdef.to_torch(fn)
    for change in "", "state.w += 1", "state.k = 3", "state.w = np.ones((2, 3), 'f4')":
        exec(change)
        x, slope = torch.tensor(X, requires_grad=True), state.w * state.k
        y = op(x)
        y.sum().backward()
        same((y.detach().numpy(), op(x.detach()).numpy()), (X * slope,) * 2)
        same(x.grad.numpy(), slope.reshape(-1, 3).sum(0))
        assert op(x.to("meta")).shape == slope.shape
    y = op(x)
    state.w += 1
    with pytest.raises(opdef.GradientError, match="changed since the forward pass"):
        y.sum().backward()


def test_a_torch_module_s_values():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 3)
    fn = opdef.jit(lambda x: x * layer.bias.detach().numpy() * layer.training)
    for change in (
        "",
        "layer.bias.data += 1",
        "layer.bias = Parameter(torch.ones(3))",
        "layer.eval()",
    ):
        exec(change, {"layer": layer, "torch": torch, "Parameter": torch.nn.Parameter})
        same(fn(X), X * layer.bias.detach().numpy() * layer.training)
    with pytest.raises(opdef.TraceError, match=r"torch\.randn draws random numbers"):
        opdef.jit(lambda x: x + torch.randn(3).numpy())(X)


def test_a_frame_s_values():
    frame = pytest.importorskip("pandas").DataFrame({"w": X, "name": list("abc")})
    fn = opdef.jit(lambda x: x * frame["w"].to_numpy())
    same(fn(X), X * X)
    frame.loc[0, "w"] = 5
    same(fn(X), X * frame["w"].to_numpy())


def test_to_jax():
    jax = pytest.importorskip("jax")
    state, fn = weighted()
    function, x = opdef.to_jax(fn), jax.numpy.asarray(X)
    slope = jax.jit(jax.grad(lambda x: function(x).sum()))
    for change in "", "state.w += 1", "state.k = 3":
        exec(change)
        same(np.asarray(function(x)), X * state.w * state.k)
        same(np.asarray(slope(x)), state.w * state.k)
    expected, y = X * state.w * state.k, function(x)
    state.w += 1
    same(np.asarray(y), expected)
    state.w = np.ones((2, 3), "float32")
    with pytest.raises(Exception, match=r"call opdef\.to_jax again"):
        function(x).block_until_ready()
    same(np.asarray(opdef.to_jax(fn)(x)), X * state.w * state.k)


def test_dask_takes_the_values_of_the_call():
    da = pytest.importorskip("dask.array")
    state, fn = weighted()
    fn(X)
    lazy = []
    for change in "", "state.w += 1", "state.k = 3":
        exec(change)
        lazy.append((fn(da.from_array(X, chunks=2)), X * state.w * state.k))
    for result, expected in lazy:
        same(result.compute(scheduler="sync"), expected)
