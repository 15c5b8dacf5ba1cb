import gc
import os
import tempfile

import pytest
from hypothesis import settings
from support import TARGETS, WGPU, target_fixture, unavailable

import opdef
from opdef.definition import registry
from strategies.target import backend_for
from topi.cpu.runtime import threads

pytest_plugins = ["sampling"]

# A test that asks for more threads than this machine has processors gets them all.
threads.processors = lambda: threads.MAX_THREADS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """The tests' own disk cache, which xdist's workers and all subprocesses inherit.

    It lasts for one run, unless OPDEF_TEST_CACHE_DIR names a folder to keep it in.
    """
    if "OPDEF_TEST_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="opdef-tests-", ignore_cleanup_errors=True)
        os.environ["OPDEF_TEST_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)
    os.environ["OPDEF_CACHE_DIR"] = os.environ["OPDEF_TEST_CACHE_DIR"]


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage walks all of PyTorch and JAX.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := unavailable("cuda")):
        pytest.skip(reason)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """A faulty kernel ends its process's CUDA context, so let xdist start another process."""
    if item.get_closest_marker("gpu") and not unavailable("cuda"):
        runtime = backend_for(opdef.Target("cuda")).cupy.cuda.runtime
        try:
            runtime.deviceSynchronize()
        except runtime.CUDARuntimeError:
            if "PYTEST_XDIST_WORKER" in os.environ:
                os._exit(1)
            pytest.exit(f"{item.nodeid} ended the CUDA context. With -n the other tests go on.")


@pytest.fixture(autouse=True)
def _own_operator_names(request):
    """A test's operators leave the registry with it, so that other modules may reuse a name."""
    before = dict(registry._ops)
    yield
    for name, op in list(registry._ops.items()):
        if op.__module__ == request.module.__name__:
            del registry._ops[name]
            if name in before:
                registry._ops[name] = before[name]


# Each runs a test under `with Target(...)`. Wide sweeps leave out the slow emulator.
_WGSL = dict.fromkeys([WGPU, "metal-like"], pytest.mark.wgsl)
target = target_fixture(TARGETS, _WGSL)
cpu_target = target_fixture(["generic", "llvm"])
quick_target = target_fixture(["generic", "llvm", "gpu", WGPU], _WGSL)
