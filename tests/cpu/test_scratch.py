"""Each thread's scratch memory, through a kernel that is written by hand."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import same

import opdef
from topi.cpu.kernels import tasks
from topi.cpu.llvm import machine
from topi.cpu.llvm.memory import Array
from topi.cpu.runtime import pool
from topi.ir.dtypes import INT64
from topi.lowering.kernels import MapKernel, parameter


def _totals(task):
    """Row k fills three buffers, and gives their total and their addresses' low bits."""
    b, count = task.frame.b, task.frame.value(parameter(3))
    buffers = [(task.local(INT64, parameter(3)), count) for _ in range(2)]
    buffers.insert(1, (Array.local(b, INT64, 5001), 5001))
    out, k = task.frame.operands[0], task.outer[0]
    for number, (buffer, size) in enumerate(buffers):
        with b.loop(0, size) as i:
            buffer.store(i, k + i + number)
    for buffer, size in buffers:
        with b.loop(0, size) as i:
            out.store(2 * k, out.load(2 * k) + buffer.load(i))
        address = b.value(f"ptrtoint {buffer.pointer} to i64", INT64)
        out.store(2 * k + 1, out.load(2 * k + 1) | (address & 63))


@pytest.fixture(scope="module")
def totals():
    entry, before = pool.entry(), opdef.get_num_threads()
    kernel = MapKernel(operands=(INT64,), num_parameters=4, stores=())
    code = machine.host().load(tasks.function(kernel, _totals))

    def call(rows, count):
        launch = [code.function("kernel"), 3, 0, 1, 7, 0, 0, 1, 1, 1, rows, 1, 1, count]
        out = np.zeros((rows, 2), "int64")
        entry(pool.Script.of(launch, [code], releases_gil=True))(out)
        return out

    opdef.set_num_threads(3)
    yield call
    opdef.set_num_threads(before)


def _expected(rows, count):
    sizes = list(enumerate([count, 5001, count]))
    return np.array([[sum((np.arange(n) + k + j).sum() for j, n in sizes), 0] for k in range(rows)])


def test_buffers_of_any_size_are_aligned_and_apart(totals):
    for count in (0, 1, 100_003, 7, 2_500_001, 9):
        same(totals(7, count), _expected(7, count))


def test_callers_have_their_own(totals):
    counts = np.random.default_rng(0).integers(1, 200_000, 40).tolist()
    with ThreadPoolExecutor(5) as pool:
        for count, result in zip(counts, pool.map(lambda n: totals(4, n), counts)):
            same(result, _expected(4, count))


def test_too_much_is_a_memory_error(totals):
    with pytest.raises(MemoryError):
        totals(7, 2**56)
    same(totals(7, 1000), _expected(7, 1000))
