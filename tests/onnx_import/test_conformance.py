"""The node tests of the installed onnx package, through its own runner: right, or else refused."""

import re
import warnings
from collections import defaultdict

import pytest

import opdef

runner = pytest.importorskip("onnx.backend.test")

# The expected values round each step to float16, and lie further than ours from float64's.
ROUNDED = ["test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"]
# These are graphs of many nodes, which repeat one another and take most of the time.
COMPOSITE = re.compile("test_(attention|flexattention|sce|nllloss|rotary|affine)_|.*_expanded")
REQUIRED = re.compile("test_(cumsum|cumprod|concat|nonzero|sign|unique(?!.*with_.*axis))_")


@pytest.fixture(scope="module")
def node_tests():
    """The runner's `TestCase` of single operators. Its others would download models."""
    from opdef.interop.onnx import backend

    with warnings.catch_warnings(action="ignore"):
        suite = runner.BackendTest(backend, __name__, {name: {"rtol": 2e-3} for name in ROUNDED})
    return suite.test_cases["OnnxBackendNodeModelTest"]


def outcomes(node_tests, device, stride):
    """Outcome -> names, for every simple test and for one composite test in `stride`."""
    names = [name for name in sorted(vars(node_tests)) if name.endswith(f"_{device}")]
    composite = list(filter(COMPOSITE.match, names))
    found = defaultdict(list)
    for name in sorted({*names} - {*composite} | {*composite[::stride]}):
        try:
            getattr(node_tests(name), name)()
        except opdef.UnsupportedError:
            found["refused"].append(name)
        except Exception as error:
            found["wrong"].append(f"{name}: {error!r}")
        else:
            found["passed"].append(name)
    return found


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("device", "stride"),
    [
        pytest.param("cpu", 12, id="sample"),
        pytest.param("cpu", 1, id="all", marks=pytest.mark.slow),
        pytest.param("cuda", 12, id="gpu", marks=[pytest.mark.gpu, pytest.mark.slow]),
    ],
)
def test_each_node_test_passes_or_is_refused(node_tests, device, stride):
    found = outcomes(node_tests, device, stride)
    print({outcome: len(names) for outcome, names in found.items()})
    assert found["wrong"] == []
    assert list(filter(REQUIRED.match, found["refused"])) == []
    assert len(list(filter(REQUIRED.match, found["passed"]))) >= 25
    assert len(found["passed"]) >= 600
