import pytest
from support import TARGETS, WGPU, unavailable

import opdef


def _under(name):
    if reason := unavailable(TARGETS[name]):
        pytest.skip(reason)
    with opdef.Target(TARGETS[name]) as target:
        yield target


@pytest.fixture
def vulkan():
    """Or Metal, on a Mac."""
    yield from _under(WGPU)


@pytest.fixture(params=[WGPU, "metal-like"])
def wgsl(request):
    """Runs a test on Vulkan as it is, and with what Metal lacks turned off."""
    yield from _under(request.param)
