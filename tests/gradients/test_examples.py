"""The PyTorch examples, against plain loops."""

import pytest
from support import peak_bytes

import opdef

torch = pytest.importorskip("torch")
mamba, mingru = (pytest.importorskip(f"examples.{name}") for name in ("mamba", "mingru"))


def match(ours, plain, inputs, device):
    """The results and the gradients."""
    inputs = [x.to(device, torch.float64).requires_grad_() for x in inputs]

    def everything(fn):
        results = fn(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        return results, torch.autograd.grad(results, inputs, [y.detach().cos() for y in results])

    torch.testing.assert_close(everything(ours), everything(plain))


def test_min_gru_matches_a_loop(device):
    torch.manual_seed(0)
    match(mingru.min_gru, mingru.min_gru_loop, torch.randn(2, 3, 20, 9), device)


def test_min_gru_learns():
    losses = mingru.train(100)
    assert losses[-1] < losses[0] / 20


def test_the_selective_scan_matches_a_loop(device):
    scan = opdef.to_torch(mamba.selective_scan)
    inputs = mamba.random_inputs(2, 7, 9, 3)
    match(scan, mamba.selective_scan_loop, inputs, device)


def test_the_selective_scan_stores_no_state_per_step():
    inputs = mamba.random_inputs(2, 512, 64, 16)
    mamba.selective_scan(*inputs)
    assert peak_bytes(lambda: mamba.selective_scan(*inputs)) < 3 * inputs[0].nbytes
