"""The other libraries, each set to opdef's number of threads and wrapped as a call."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numba
import numpy as np
import onnx
import onnxruntime
import torch

import opdef

THREADS = opdef.get_num_threads()
jax.config.update("jax_enable_x64", True)
torch.set_num_threads(THREADS)
numba.set_num_threads(min(THREADS, numba.config.NUMBA_NUM_THREADS))
_pool = ThreadPoolExecutor(THREADS)


def jitted(fn, *arrays):
    """`fn` compiled by JAX, on arrays that it already holds."""
    compiled, held = jax.jit(fn), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*held))


def onnx_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Its workers otherwise spin on after a run, through the next library's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnx_node(op_type, inputs, out, constants=(), **attributes):
    """One ONNX node under ONNX Runtime, writing into `out`."""
    helper, names = onnx.helper, [f"x{k}" for k in range(len(inputs) + len(constants))]

    def described(name, x):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )

    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["y"], **attributes)],
        op_type,
        [*map(described, names, inputs)],
        [described("y", out)],
        [
            onnx.numpy_helper.from_array(np.array(x), n)
            for x, n in zip(constants, names[len(inputs) :])
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    session = onnx_session(model)
    binding = session.io_binding()
    for name, x in zip(names, inputs):
        binding.bind_cpu_input(name, x)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)

    def run():
        session.run_with_iobinding(binding)
        return out

    return run


def copy(nbytes):
    """The floor of a job that reads and writes `nbytes` in all: a threaded copy of half."""
    source = np.ones(nbytes // 2, "u1")
    parts = [np.array_split(x, THREADS) for x in (np.zeros_like(source), source)]
    return lambda: list(_pool.map(np.copyto, *parts))
