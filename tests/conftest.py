import gc
import os
import tempfile
import zlib
from collections import defaultdict

import pytest
from hypothesis import settings
from support import TARGETS, WGPU, unavailable

import opdef
from opdef.definition import registry
from topi.cpu.runtime import threads

# A test that asks for more threads than this machine has processors gets them all.
threads.cores = lambda: threads.MAX_THREADS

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


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long and the large tests")


# The files whose cross-target tests run on Vulkan without --slow. lavapipe is slow to compile.
_ALWAYS_ON_WGSL = {"test_smoke.py", "test_overlap.py", "test_out.py", "test_selection.py"}


def _left_out_of_sweeps(items):
    """All but one in n of each `sweep(n)`, on each target. A hash of their names picks them."""
    sweeps = defaultdict(list)
    for item in sorted(items, key=lambda item: (zlib.crc32(item.name.encode()), item.name)):
        if marker := item.get_closest_marker("sweep"):
            target = next((x for x in TARGETS if x in item.callspec.id), None)
            sweeps[item.path, item.originalname, target, *marker.args].append(item)
    return {x for (*_, n), cases in sweeps.items() for k, x in enumerate(cases) if k % n}


def _left_off_the_emulator(items):
    """Half of the cross-target tests on the emulator, where each kernel waits for g++."""
    crossing = [x for x in items if "target" in x.fixturenames and "emulator" in x.name]
    return {x for x in crossing if zlib.crc32(x.nodeid.encode()) % 2}


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        slow = item.get_closest_marker("slow")
        if not item.get_closest_marker("wgsl"):
            return config.getoption("--slow") or not slow
        return not slow and (config.getoption("--slow") or item.path.name in _ALWAYS_ON_WGSL)

    kept = set(filter(wanted, items))
    if not config.getoption("--slow"):
        kept -= _left_out_of_sweeps(kept) | _left_off_the_emulator(kept)
    config.hook.pytest_deselected(items=[x for x in items if x not in kept])
    items[:] = [x for x in items if x in kept]


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage walks all of PyTorch and JAX.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := unavailable("cuda")):
        pytest.skip(reason)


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


def _under(names):
    wgsl = [pytest.mark.wgsl]
    marks = {"gpu": [pytest.mark.gpu], WGPU: wgsl, "metal-like": wgsl}
    params = [pytest.param(TARGETS[name], id=name, marks=marks.get(name, ())) for name in names]

    @pytest.fixture(params=params)
    def fixture(request):
        if reason := unavailable(request.param):
            pytest.skip(reason)
        with opdef.Target(request.param) as chosen:
            yield chosen

    return fixture


# Each runs a test under `with Target(...)`. Wide sweeps leave out the slow emulator.
target = _under(TARGETS)
quick_target = _under(["generic", "llvm", "gpu", WGPU])
