"""A repeated call on plain tensors takes a short way, which must change nothing."""

import pytest

import opdef

torch = pytest.importorskip("torch")


@pytest.fixture(params=["jit", "to_torch"])
def warm(request):
    fn = opdef.jit(lambda x, y: (opdef.cumsum(x * y), (x > y,)))
    fn = fn if request.param == "jit" else opdef.to_torch(fn)
    for _ in range(3):
        fn(torch.ones(3), torch.ones(3))
    return fn


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_results_are_new_tensors(warm, dtype):
    x = torch.arange(6, dtype=dtype)
    for view in x[:3], x[::2], x[3:], torch._neg_view(x[:3]), x[:3]:
        total, (greater,) = warm(view, x[:3])
        assert torch.equal(total, (view * x[:3]).cumsum(0, dtype=dtype))
        assert torch.equal(greater, view > x[:3])


def test_gradients_and_transforms_still_follow(warm):
    x, ones = torch.tensor([1.0, 2, 3]), torch.ones(3)
    leaf = ones.clone().requires_grad_()
    warm(x, leaf)[0].sum().backward()
    assert leaf.grad.tolist() == [3, 4, 3]
    with torch.no_grad():
        assert warm(x, leaf)[0].tolist() == [1, 3, 6]
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        dual = warm(x, forward.make_dual(ones, ones))[0]
        assert forward.unpack_dual(dual).tangent.tolist() == [1, 3, 6]
    assert torch.vmap(warm)(x.expand(2, 3), ones.expand(2, 3))[0].tolist() == [[1, 3, 6]] * 2


def test_the_profiler_sees_the_custom_op():
    op = opdef.to_torch(opdef.cummin)
    op(torch.ones(3))
    with torch.profiler.profile() as profile:
        op(torch.ones(3))
    assert any(event.name.startswith("opdef::") for event in profile.events())


def test_an_out_that_is_conjugated_as_it_is_read_is_refused():
    z = torch.full((3,), 1j)
    assert opdef.cumsum(z.conj()).tolist() == [-1j, -2j, -3j]
    with pytest.raises(opdef.ArgumentError, match="out: .* conjugates"):
        opdef.cumsum(z, out=torch.zeros_like(z).conj())
