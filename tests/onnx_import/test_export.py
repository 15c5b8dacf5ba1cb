"""Models that PyTorch exports, against ONNX Runtime."""

import numpy as np
import pytest
from support import same

import opdef

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(6, 4)

    def forward(self, x, y):
        joined = torch.cat([torch.cumsum(torch.sign(x) * y, 0), x], 1)
        at = torch.nonzero(joined > 0.5)
        scores = torch.log_softmax(self.linear(joined).relu(), 1)
        return at, joined[at[:, 0], at[:, 1]].cumsum(0), scores.reshape(x.shape[0], 2, 2)[:, 1:]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False], ids=["torch.export", "torchscript"])
def test_an_exported_model_gives_onnx_runtimes_results(tmp_path, dynamo):
    torch.manual_seed(0)
    path, rows = str(tmp_path / "model.onnx"), {0: "batch"}
    dynamic = {"dynamic_shapes" if dynamo else "dynamic_axes": {"x": rows, "y": rows}}
    example = torch.randn(5, 3), torch.randn(5, 3)
    torch.onnx.export(
        Model().eval(), example, path, input_names=["x", "y"], dynamo=dynamo, **dynamic
    )
    function, session = opdef.from_onnx(path), onnxruntime.InferenceSession(path)
    assert [x.type for x in function.params] == [opdef.TensorType(("batch", 3), "float32")] * 2
    modules = [opdef.build(function, target) for target in ("generic", "llvm")]
    for batch in (5, 1, 40):
        x, y = np.random.default_rng(batch).standard_normal((2, batch, 3), "float32")
        expected = tuple(session.run(None, {"x": x, "y": y}))
        for module in modules:
            same(module(x, y), expected, rtol=1e-5, atol=1e-5)
