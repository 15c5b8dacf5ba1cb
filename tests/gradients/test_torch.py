"""The PyTorch bridge, judged by PyTorch's own checkers and operators."""

import copy
import gc
import io
import pickle
from collections.abc import Sequence

import attrs
import numpy as np
import pytest

import opdef
import topi

torch = pytest.importorskip("torch")
close = torch.testing.assert_close
cumsum, cumprod, recurrence, nonzero, unique = (
    opdef.to_torch(opdef.get_op(name))
    for name in ("cumsum", "cumprod", "linear_recurrence", "nonzero", "unique")
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def leaf(*shape, low=-1.0, high=1.0, dtype=torch.float64, device="cpu"):
    return torch.empty(shape, dtype=dtype, device=device).uniform_(low, high).requires_grad_()


PICKS = [[2, 0, 0], [1, 2, -1]]
# The built-ins that need more than one or two tensors from (0.1, 0.9).
CALLS = {
    "arccosh": lambda op, a, b: op(a + 1),
    "copysign": lambda op, a, b: op(a - 0.5, b - 0.5),
    "abs": lambda op, a, b: op(a - 0.5),
    "remainder": lambda op, a, b: op(5 * a - 2, b),
    "fmod": lambda op, a, b: op(5 * a - 2, b),
    "sigmoid": lambda op, a, b: op(a - 0.5),
    "cast": lambda op, a, b: op(a, torch.float64),
    "where": lambda op, a, b: op(a > 0.5, a, b),
    "clip": lambda op, a, b: op(a, b, b + 0.1),
    "matmul": lambda op, a, b: op(a, b),
    "linear_recurrence": lambda op, a, b: op(a, b, b, axis=0, reverse=True),
    "getitem": lambda op, a, b: op(a, (torch.tensor(PICKS),), key="::-1, @"),
    "reshape": lambda op, a, b: op(a, (3, -1)),
    "broadcast_to": lambda op, a, b: op(b, (2, 3)),
    "squeeze": lambda op, a, b: op(a[:1]),
    "concatenate": lambda op, a, b: op([a, b[None], a]),
    "split": lambda op, a, b: op(a, (1,), axis=1),
    "take": lambda op, a, b: op(a, torch.tensor(PICKS), 1),
    "take_along_axis": lambda op, a, b: op(a, torch.tensor(PICKS)),
    "unique": lambda op, a, b: op(a, is_sorted=False),
    "moveaxis": lambda op, a, b: op(a, 0, 1),
    "roll": lambda op, a, b: op(a, 2),
    "stack": lambda op, a, b: op([a[0], b]),
    "pad": lambda op, a, b: op(a, 1),
    "einsum": lambda op, a, b: op([a, b], "ij,j"),
    "conv": lambda op, a, b: op(a[:, None], b[None, None], padding=1),
    "scatter": lambda op, a, b: op(a, torch.tensor([[1, 0, 1]]), b[None], reduce="multiply"),
    "bincount": lambda op, a, b: op(torch.tensor(PICKS[0]), b),
    **dict.fromkeys(["topk", "repeat", "tile"], lambda op, a, b: op(a, 2)),
    "swapaxes": lambda op, a, b: op(a, 0, 1),
    "cholesky": lambda op, a, b: op(a[:, :2] + 2 * torch.eye(2)),
    **dict.fromkeys(["solve", "solve_triangular"], lambda op, a, b: op(a[:, :2], b[:2])),
}
NO_FLOATS = ("equal", "less", "greater", "bitwise", "logical", "is", "argm", "argsort", "nonzero")
NO_FLOATS += ("not_equal", "left_shift", "right_shift", "shape_of", "arange", "any", "all")
NO_FLOATS += ("eye", "random")
DIFFERENTIABLE = [name for name in opdef.ops.__all__ if not name.startswith(NO_FLOATS)]
DIFFERENTIABLE.remove("stop_gradient")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck_of_every_built_in(name):
    op = opdef.get_op(name)
    call = CALLS.get(name, lambda fn, *tensors: fn(*tensors[: len(op.inputs)]))
    tensors = leaf(2, 3, low=0.1, high=0.9), leaf(3, low=0.1, high=0.9)
    with opdef.Target("generic"):
        assert torch.autograd.gradcheck(lambda a, b: call(opdef.to_torch(op), a, b), tensors)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: cumsum(a, 1, exclusive=True),
        lambda a, b: cumprod(a * (b > 0), 1),
        lambda a, b: recurrence(a, b, b[:, 0]),
    ],
    ids=["cumsum", "cumprod", "linear_recurrence"],
)
def test_gradcheck_and_gradgradcheck(device, fn):
    tensors = leaf(2, 4, device=device), leaf(2, 4, device=device)
    assert torch.autograd.gradcheck(fn, tensors) and torch.autograd.gradgradcheck(fn, tensors)


@attrs.frozen
class Along:
    axis: int = opdef.attr(-1)
    reverse: bool = opdef.attr(False)


@opdef.define(attrs=Along)
def rotations(attrs, real, imaginary, initial=None):
    def times(early, late):
        return early[0] * late[0] - early[1] * late[1], early[0] * late[1] + early[1] * late[0]

    options = {"reverse": attrs.reverse, "initial": initial, "return_final": True}
    return topi.scanop((real, imaginary), times, (1, 0), attrs.axis, **options)


@opdef.jit
def leaky(x, weight, scale: float = 0.5, *, reverse=False):
    return topi.recur(lambda h, v: (topi.tanh(weight * h + v), h * scale), 0.0, x, reverse=reverse)


def test_gradcheck_of_a_tuple_scan_and_a_recurrence(device):
    a, b, start = (leaf(*shape, device=device) for shape in [(2, 3), (2, 3), ()])
    (real, imaginary), final = opdef.to_torch(rotations)(a, b)
    expected = torch.complex(a, b).cumprod(1)
    close((real, imaginary, final[0]), (expected.real, expected.imag, expected.real[:, -1]))
    scan, recur = opdef.to_torch(rotations), opdef.to_torch(leaky)
    assert torch.autograd.gradcheck(lambda *xs: sum(scan(*xs, reverse=True), ()), (a, b, start))
    assert torch.autograd.gradcheck(lambda *xs: recur(*xs, 2.0, reverse=True), (a, start))


OPCHECKS = {
    "cumsum": lambda x: (cumsum, (x.detach().T.requires_grad_(),), {"include_initial": True}),
    "dtype": lambda x: (cumprod, (x.detach().bfloat16(), 0, torch.float32), {}),
    "tuples": lambda x: (opdef.to_torch(rotations), (x, x.detach()[:1]), {"axis": 0}),
    "jit": lambda x: (opdef.to_torch(leaky), (x, x.detach()[0, 0], 2.0), {"reverse": True}),
    "sequence": lambda x: (opdef.to_torch(opdef.concatenate), ([x, x.detach()], 1), {}),
    "nonzero": lambda x: (nonzero, (x.detach() > 0,), {}),
    "unique": lambda x: (unique, (x,), {"return_counts": True}),
}


@pytest.mark.sweep(5)
@pytest.mark.parametrize("name", OPCHECKS)
def test_opcheck(device, name):
    report = torch.library.opcheck(*OPCHECKS[name](leaf(3, 4, device=device)))
    assert set(report.values()) == {"SUCCESS"}


def compiled_like_eager(fn, shapes, device, backend):
    """Forward and backward, on each of `shapes`, from one compilation."""
    torch.compiler.reset()
    compiled = torch.compile(fn, fullgraph=True, dynamic=True, backend=backend)
    for number, shape in enumerate(shapes):
        tensors = leaf(*shape, device=device), leaf(*shape, device=device)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            actual, expected = compiled(*tensors), fn(*tensors)
            close(actual, expected)
            close(*(torch.autograd.grad(y, tensors, y.detach()) for y in (actual, expected)))


@pytest.mark.slow
@pytest.mark.ci
def test_compile_with_inductor(device, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    scale, distinct = opdef.to_torch(opdef.multiply), opdef.to_torch(lambda x: opdef.unique(x)[0])

    def fn(a, b):
        return distinct(cumsum(scale(recurrence(a, b, axis=1), 0.5), include_initial=True))

    compiled_like_eager(fn, [(3, 5), (4, 70)], device, "inductor")


def test_compile_among_other_operators(device):
    scan, recur = opdef.to_torch(rotations), opdef.to_torch(leaky)

    def fn(a, b):
        (real, _), (_, final) = scan(a.sin(), b[:1].expand_as(a), axis=0)
        values = recur(real, final[0], b.shape[0], reverse=True)[1]
        return values.flatten()[nonzero(a.flatten() > 0)[:, 0]] * b.sum()

    compiled_like_eager(fn, [(3, 5), (4, 7)], device, "aot_eager")


def test_export():
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return recurrence(a, b, axis=1)

    shapes = [{1: torch.export.Dim("length")}] * 2
    program = torch.export.export(Model(), (leaf(2, 5), leaf(2, 5)), dynamic_shapes=shapes)
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    a, b = leaf(2, 9), leaf(2, 9)
    close(torch.export.load(file).module()(a, b), recurrence(a, b, axis=1))


def test_meta_tensors():
    result = cumsum(torch.empty(2, 3, dtype=torch.bool, device="meta"), 1, include_initial=True)
    assert (result.shape, result.dtype, result.device.type) == ((2, 4), torch.int64, "meta")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dtypes_and_strides(device, dtype):
    x = torch.randint(-3, 4, (4, 6), device=device).to(dtype).requires_grad_()
    actual, expected = (fn(x.T[::2], 1) for fn in (cumsum, torch.cumsum))
    close(actual, expected)
    close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


def test_nothing_is_copied(device):
    seen = []

    def address(x, out):
        seen.extend(v.ctypes.data if isinstance(v, np.ndarray) else v.data.ptr for v in (x, out))
        out[...] = x

    @opdef.define
    def passed_on(x):
        return topi.extern(address, [x], x.type)

    x = leaf(64, device=device)
    result = opdef.to_torch(passed_on)(x)
    assert seen == [x.data_ptr(), result.data_ptr()]
    with pytest.raises(opdef.GradientError, match="@passed_on.register_gradient"):
        result.sum().backward()
    passed_on.register_gradient(lambda attrs, inputs, outputs, g: 3 * g[0])
    passed_on(x).sum().backward()
    close(x.grad, torch.full_like(x, 3))


@pytest.mark.gpu
def test_both_passes_run_on_the_current_stream():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2):  # The first round compiles, and so waits for the device anyway.
            x, g = torch.zeros(2, 4096, device="cuda")
            torch.cuda._sleep(100_000_000)
            y = cumsum((leaf_ := (x + value).requires_grad_()), 0)
            torch.cuda._sleep(100_000_000)
            (found,) = torch.autograd.grad(y, leaf_, g + value)
            expected = torch.arange(1.0, 4097, device="cuda") * value
            close((y, found), (expected, expected.flip(0)))


def test_direct_calls(device):
    x, scale = leaf(2, 3, device=device), opdef.var("scale", (3,), "float64")
    held = opdef.var("x", ("n", 3), "float64")
    module = opdef.build(opdef.Function([held, scale], opdef.cumsum(held * scale, 1)))
    jitted = opdef.jit(lambda pair: opdef.cumsum(pair[0] * pair[1], 1))
    expected = (x * 2).cumsum(1)
    for result in (
        opdef.cumsum(opdef.multiply(x, 2), 1),
        jitted((x, [2.0, 2.0, 2.0])),
        module(x, [2, 2, 2]),
        opdef.to_torch(module)(x, torch.full_like(x[0], 2)),
    ):
        close(result, expected)
        close(*(torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (result, expected)))


def test_a_direct_call_outlives_its_function_and_its_numpy_arrays():
    from opdef.interop.torch import request

    x, weights = leaf(3), np.arange(3.0)
    result = opdef.jit(lambda x, w: x * w)(x, weights[::-1])
    weights[:] = 0
    request.parsed.cache_clear()
    gc.collect()
    close(torch.autograd.grad(result.sum(), x)[0], torch.tensor([2.0, 1, 0]).double())


def test_the_backward_pass_keeps_the_target_of_the_forward_pass():
    x = leaf(3)
    result = opdef.exp(x, target="generic")
    with opdef.Target("rocm"):
        close(torch.autograd.grad(result.sum(), x)[0], x.exp())


def test_autograd_follows_a_gradient_that_opdef_took():
    x = leaf(3)
    slope = opdef.grad(lambda x: topi.sum(x**3))(x)
    close((slope, *torch.autograd.grad(slope.sum(), x)), (3 * x**2, 6 * x))


@pytest.mark.parametrize("fn", [cumsum, opdef.cumsum], ids=["op", "direct"])
def test_a_tangent_is_never_dropped(fn):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        result = fn(forward.make_dual(torch.zeros(3), torch.ones(3)))
        close(forward.unpack_dual(result).tangent, torch.tensor([1.0, 2, 3]))


def test_only_a_result_that_the_gradient_reads_is_saved():
    x = leaf(3)
    cumsum(x).mul_(2).sum().backward()
    close(x.grad, torch.tensor([6.0, 4, 2]).double())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        recurrence(x, x).mul_(2).sum().backward()


def test_a_length_that_comes_out_as_one_broadcasts():
    x, y = leaf(2), leaf(3)
    close(opdef.to_torch(lambda x, y: x[1:] * y)(x, y), x[1:] * y)


def test_a_new_definition_is_a_new_op():
    def made(factor):
        def scaled(x):
            return x * factor

        return opdef.to_torch(scaled)

    double, triple, x = made(2), made(3), leaf(2)
    close((double(x), triple(x), *torch.ops.opdef.scaled_2(x)), (2 * x, 3 * x, 3 * x))
    assert opdef.to_torch(opdef.cumsum) is cumsum


def test_a_model_that_holds_an_op_can_be_copied():
    assert copy.deepcopy(cumsum) is pickle.loads(pickle.dumps(cumsum)) is cumsum


def test_the_schema_follows_the_declaration():
    def fn(xs: Sequence, gain: float, bias=None, *, dtype: np.dtype = "int8", cuts=(1,), how="up"):
        return xs[0][cuts[0] :].astype(dtype) * gain

    op = opdef.to_torch(fn)._opoverload
    assert op._schema == torch._C.parse_schema(
        f"{op.name()}(Tensor[] xs, Scalar gain, Tensor? bias=None, *, ScalarType? dtype=None, "
        'Any? cuts=None, Any? how="up") -> Tensor[]'
    )
    close(op([torch.ones(3)], 2, how="down"), [torch.full((2,), 2, dtype=torch.int8)])


ONES = torch.ones(2, 3)
REFUSALS = {
    "cumsum: .*axis 2 is out of range": lambda: cumsum(ONES, 2),
    "cumsum: axis: expected int": lambda: cumsum(ONES, 1.5),
    "cumsum: .*unexpected keyword argument 'dim'": lambda: cumsum(ONES, dim=1),
    "cumsum: data: expected one of the dtypes .* got torch.float8_e5m2": lambda: cumsum(
        ONES.to(torch.float8_e5m2)
    ),
    "cumsum: expected torch tensors.* got a numpy.ndarray": lambda: cumsum(np.ones(3)),
    "cumsum: expected torch tensors.* got a list": lambda: cumsum(ONES, 0, by=[0, 1]),
    "cumsum: expected torch tensors.* got none": lambda: cumsum(2.0),
    "cannot hold the attr value <built-in function len>": lambda: cumsum(ONES, len),
    "linear_recurrence: .*do not broadcast": lambda: recurrence(ONES, ONES.T),
    "needs a gradient": lambda: opdef.exp(leaf(3), out=torch.empty(3).double()),
    "to_torch: expected a name for each parameter": lambda: opdef.to_torch(lambda *xs: xs),
    "to_torch: expected an operator or a function": lambda: opdef.to_torch("cumsum"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(opdef.OpdefError, match=message):
        REFUSALS[message]()
