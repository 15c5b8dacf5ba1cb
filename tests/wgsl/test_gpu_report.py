"""`python -m benchmarks.gpu_report --target vulkan`, and the commands that it runs."""

import pytest
from support import WGPU

from benchmarks import gpu_report, gpu_smoke, wgsl
from strategies.target import backend_for


@pytest.mark.slow
@pytest.mark.ci
def test_the_smoke_cases_pass(vulkan, capsys):
    assert gpu_smoke.main(["--target", str(vulkan)]) == 0
    assert capsys.readouterr().out.count(": ok") == len(gpu_smoke.CASES)


def test_only_a_gpu_is_timed(vulkan, monkeypatch, capsys):
    small = {name: (fn, (9,) * len(shape)) for name, (fn, shape) in wgsl.CASES.items()}
    monkeypatch.setattr(wgsl, "CASES", small)
    for is_cpu in (True, False):
        monkeypatch.setattr(backend_for(vulkan).device, "is_cpu", is_cpu)
        assert wgsl.main([str(vulkan)]) == 0
        assert ("| cumprod |" in capsys.readouterr().out) != is_cpu


def test_with_no_adapter_nothing_else_runs(tmp_path):
    path = tmp_path / "report.md"
    absent = "vulkan" if WGPU == "metal" else "metal"
    assert gpu_report.main(["--target", absent, "-o", str(path)]) == 1
    assert "DispatchError" in path.read_text("utf-8") and "passed" not in path.read_text("utf-8")
