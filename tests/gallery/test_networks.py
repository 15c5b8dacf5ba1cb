"""The layers of the gallery agree with PyTorch, and so do their gradients."""

import pytest

import opdef

torch = pytest.importorskip("torch")

from examples import attention, conv2d, lstm  # noqa: E402


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_trains_alike(ours, theirs, variables):
    both = [(y, *torch.autograd.grad(y.square().sum(), variables)) for y in (ours, theirs)]
    torch.testing.assert_close(*both)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("side", "stride", "padding"), [(3, 2, 1), (1, 2, 0)])
def test_conv2d(side, stride, padding):
    x, w = leaves((2, 3, 11, 13), (5, 3, side, side))
    ours = opdef.to_torch(conv2d.conv2d)(x, w, stride=stride, padding=padding)
    assert_trains_alike(ours, torch.nn.functional.conv2d(x, w, None, stride, padding), (x, w))


def test_conv2d_picks_its_pointwise_implementation_and_names_a_mismatch():
    x = opdef.var("x", (1, 3, 8, 8), "float32")
    for side, name in ((1, "conv2d.pointwise"), (3, "conv2d.generic")):
        call = conv2d.conv2d(x, opdef.var("w", (4, 3, side, side), "float32"))
        assert opdef.select_implementation(call, "llvm").name == name
    with pytest.raises(opdef.TypeInferenceError, match="x and w need the same number of channels"):
        opdef.infer_type(conv2d.conv2d(x, opdef.var("w", (4, 2, 1, 1), "float32")))


@pytest.mark.slow
@pytest.mark.ci
def test_conv2d_passes_its_check():
    arrays = (x.detach().numpy() for x in leaves((2, 3, 5, 6), (4, 3, 1, 1)))
    report = opdef.check(conv2d.conv2d, *arrays, targets="generic")
    assert "no fault found" in str(report)


@pytest.mark.slow
@pytest.mark.ci
def test_attention():
    inputs = leaves((2, 131, 8), (2, 131, 8), (2, 131, 5))
    ours = opdef.to_torch(attention.alibi_attention)(*inputs)
    assert_trains_alike(ours, attention.alibi_attention_in_torch(*inputs), inputs)


@pytest.mark.slow
@pytest.mark.ci
def test_lstm():
    (x,), layer = leaves((3, 19, 5)), torch.nn.LSTM(5, 24, batch_first=True).double()
    ours = opdef.to_torch(lstm.lstm)(x, *lstm.weights_of(layer))
    assert_trains_alike(ours, layer(x)[0], (x, *layer.parameters()))
