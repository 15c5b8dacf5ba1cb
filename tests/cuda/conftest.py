import pytest
from support import TARGETS, unavailable

import opdef


def _under(text):
    if reason := unavailable(text):
        pytest.skip(reason)
    with opdef.Target(text) as target:
        yield target


@pytest.fixture
def emulator():
    yield from _under(TARGETS["emulator"])


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request):
    """Runs a test on the emulator, and on a device."""
    yield from _under(TARGETS[request.param])
