"""The node tests of the installed onnx package, through its own runner: right, or else refused."""

import copy
import re
import warnings
from collections import defaultdict

import pytest

import opdef

runner = pytest.importorskip("onnx.backend.test")
backend = pytest.importorskip("opdef.interop.onnx.backend")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

# The expected values round each step to float16, and lie further than ours from float64's.
ROUNDED = ["test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"]
ALL_OPERATORS = pytest.importorskip("onnx").defs.has("LinearAttention")
REQUIRED = re.compile("test_(cumsum|cumprod|concat|nonzero|sign|unique(?!.*with_.*axis))_")


def node_tests(backend):
    """The runner's `TestCase` of single operators. Its others would download models."""
    with warnings.catch_warnings(action="ignore"):
        suite = runner.BackendTest(backend, __name__, {name: {"rtol": 2e-3} for name in ROUNDED})
    return suite.test_cases["OnnxBackendNodeModelTest"]


def outcomes(backend, device, step):
    """Outcome -> names, for one test in `step` and for all that are `REQUIRED`."""
    case = node_tests(backend)
    names = [name for name in sorted(vars(case)) if name.endswith(f"_{device}")]
    found = defaultdict(list)
    for name in sorted({*names[::step], *filter(REQUIRED.match, names)}):
        try:
            getattr(case(name), name)()
        except opdef.UnsupportedError:
            found["refused"].append(name)
        except Exception as error:
            found["wrong"].append(f"{name}: {error!r}")
        else:
            found["passed"].append(name)
    return found


@pytest.mark.parametrize(
    ("device", "step"),
    [
        pytest.param("cpu", 25, id="sample", marks=pytest.mark.ci),
        pytest.param("cpu", 1, id="all"),
        pytest.param("cuda", 3, id="gpu", marks=pytest.mark.gpu),
    ],
)
def test_each_node_test_passes_or_is_refused(device, step):
    found = outcomes(backend, device, step)
    print({outcome: len(names) for outcome, names in found.items()})
    assert found["wrong"] == []
    assert list(filter(REQUIRED.match, found["refused"])) == []
    assert len(list(filter(REQUIRED.match, found["passed"]))) >= 25
    assert (
        len(found["passed"]) >= ((1795 if step == 1 else 1700) if ALL_OPERATORS else 1000) // step
    )


class WithNamedSizes:
    """A backend that makes each size above 1 a name, and each axis or shape a constant."""

    def __init__(self, model):
        self.model = copy.deepcopy(model)

    prepare = classmethod(lambda cls, model, device, **_: cls(model))
    supports_device = staticmethod(lambda device: device == "CPU")

    def run(self, inputs):
        constants, arrays = {}, []
        for info, x in zip(self.model.graph.input, inputs):
            if getattr(x, "size", 9) < 9 and x.ndim <= (x.dtype.kind == "i"):
                constants[info.name] = x
                continue
            arrays.append(x)
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value > 1:
                    dim.dim_param = f"d{dim.dim_value}"
        result = opdef.build(opdef.from_onnx(self.model, constants=constants), "generic")(*arrays)
        return result if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("step", [pytest.param(20, marks=pytest.mark.ci), 1])
def test_the_same_with_named_sizes(step):
    found = outcomes(WithNamedSizes, "cpu", step)
    assert found["wrong"] == [] and len(found["passed"]) >= 600 // step
