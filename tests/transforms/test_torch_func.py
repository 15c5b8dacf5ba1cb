"""Operators under PyTorch's own transforms, judged by its checkers and by plain PyTorch."""

from pathlib import Path

import pytest

import opdef
import topi

torch = pytest.importorskip("torch")
close, func = torch.testing.assert_close, torch.func
recurrence, cumsum = opdef.to_torch(opdef.linear_recurrence), opdef.to_torch(opdef.cumsum)
SLOW = pytest.mark.slow
WAYS = {
    "op": lambda a, b: recurrence(a, b),
    "direct": lambda a, b: opdef.linear_recurrence(a, b),
    "dispatcher": lambda a, b: torch.ops.opdef.linear_recurrence(a, b)[0],
}


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with opdef.Target("generic"):  # What is tested here does not depend on the target.
        yield


def plain(a, b):
    states = [b[..., 0]]
    for t in range(1, b.shape[-1]):
        states.append(a[..., t] * states[-1] + b[..., t])
    return torch.stack(states, -1)


def rand(*shape, grad=False):
    return torch.rand(shape, dtype=torch.float64, requires_grad=grad)


def loss(f):
    return lambda a, b: (f(a.sin(), b) ** 2).sum()


TRANSFORMS = {
    "vmap": lambda f, a, b: torch.vmap(f, (1, None), 1)(a.T, b[0]),
    "vmap twice": lambda f, a, b: torch.vmap(torch.vmap(f, (0, None)), (None, 0))(a, b),
    "grad": lambda f, a, b: func.grad(loss(f), (0, 1))(a, b),
    "per-sample": lambda f, a, b: torch.vmap(func.grad(loss(f)), (None, 0))(a[0], b),
    "grad of vmap": lambda f, a, b: func.grad(loss(torch.vmap(f, (None, 0))))(a[0], b),
    "jvp": lambda f, a, b: func.jvp(f, (a, b), (b, a)),
    "hessian": lambda f, a, b: func.hessian(loss(f), (0, 1))(a, b),
    "forward twice": lambda f, a, b: func.jacfwd(func.jacfwd(loss(f)))(a, b),
    "reverse of forward": lambda f, a, b: func.jacrev(func.jacfwd(loss(f)))(a, b),
    "reverse twice": lambda f, a, b: func.jacrev(func.jacrev(loss(f)))(a, b),
    "a constant": lambda f, a, b: func.grad(lambda x: (x * f(a, b)).sum())(a),
    "no_grad": lambda f, a, b: func.grad(lambda x: (x * torch.no_grad()(f)(x, b)).sum())(a),
    "vectorize": lambda f, a, b: torch.autograd.functional.hessian(loss(f), (a, b), vectorize=True),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("way", ["op", *(pytest.param(x, marks=SLOW) for x in list(WAYS)[1:])])
def test_transforms(way, name):
    a, b = rand(2, 3), rand(2, 3)
    close(TRANSFORMS[name](WAYS[way], a, b), TRANSFORMS[name](plain, a, b))


@opdef.jit
def mixed(x, weight, scale=2):
    final, ys = topi.recur(lambda h, v: (topi.tanh(weight * h + v), h * scale), 0.0, x)
    return opdef.argmax(x), ys, final


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "fn",
    [recurrence, opdef.matmul, lambda a, b: mixed(a, b.sum())[1:]],
    ids=["op", "direct", "jit"],
)
def test_gradcheck_with_forward_and_batched_modes(fn):
    tensors, autograd = (rand(2, 2, grad=True), rand(2, 2, grad=True)), torch.autograd
    modes = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert autograd.gradcheck(fn, tensors, check_batched_grad=True, **modes)
    assert autograd.gradgradcheck(fn, tensors, check_batched_grad=True, check_fwd_over_rev=True)


def test_transforms_of_both_libraries_mix():
    x = rand(2, 3)
    for way in WAYS.values():
        close(*(TRANSFORMS["per-sample"](f, x, x) for f in (way, plain)))
    close(torch.vmap(opdef.grad(lambda x: topi.sum(x**3)))(x), 3 * x**2)
    close(func.grad(lambda x: opdef.vmap(opdef.prod)(x).sum())(x), x.prod(1, True) / x)


def test_tracers_see_a_direct_call():
    class Model(torch.nn.Module):
        def forward(self, x):
            return opdef.cumsum(x, 1)

    a, b = rand(2, 3), rand(2, 3)
    close(torch.export.export(Model(), (a,)).module()(b), b.cumsum(1))
    close(func.linearize(Model(), a)[1](b), b.cumsum(1))


def test_a_size_from_data_is_refused_by_name():
    with pytest.raises(opdef.UnsupportedError, match="result of nonzero depends on data"):
        torch.vmap(opdef.to_torch(opdef.nonzero))(rand(2, 3))


def test_autocast():
    layer, x = torch.nn.Linear(3, 3), torch.rand(2, 3)
    with torch.autocast("cpu", torch.bfloat16):
        gate = layer(x)
        results = recurrence(gate, x), cumsum(gate, 1)
    expected = plain(gate.float(), x), gate.cumsum(1)
    close(results, expected)
    slopes = [
        torch.autograd.grad(a.sum() + b.sum(), layer.weight, retain_graph=True)
        for a, b in (results, expected)
    ]
    close(*slopes, rtol=0.02, atol=0.02)


@opdef.define
def halved_in_torch(x):
    return x / 2


@pytest.mark.ci
@pytest.mark.slow
def test_direct_calls_do_not_break_a_compiled_graph():
    variable = opdef.var("x", ("n", "m"), "float64")
    module = opdef.build(opdef.Function([variable], opdef.flip(variable)))

    def fn(op, a, b):
        h = opdef.linear_recurrence(a.sin(), op(b), axis=0)
        return module(mixed(opdef.cumsum(h, 1, reverse=True), b.sum(), 0.5)[1]).cos()

    compiled = torch.compile(fn, fullgraph=True, dynamic=True, backend="aot_eager")
    for op, shape, stance in [
        (halved_in_torch, (2, 3), "default"),
        (halved_in_torch, (4, 5), "fail_on_recompile"),
        (opdef.exp, (2, 3), "default"),
    ]:
        tensors = rand(*shape, grad=True), rand(*shape, grad=True)
        with torch.compiler.set_stance(stance):
            results = compiled(op, *tensors), fn(op, *tensors)
        close(*((y, torch.autograd.grad(y.sum(), tensors)) for y in results))


@SLOW
def test_calls_that_a_graph_cannot_hold_run_eagerly():
    def fn(x):
        opdef.exp(x, out=(y := torch.empty_like(x)))
        places = opdef.nonzero(opdef.add(y, [0.0, 1, 2], target="generic") > 2)
        return opdef.reshape(opdef.cumsum(places * 2), (1, places.shape[0]))

    x = rand(3)
    close(torch.compile(fn, backend="aot_eager")(x), fn(x))


@SLOW
def test_a_transform_inside_a_compiled_function():
    a, b = rand(2, 3), rand(2, 3)
    fn = torch.vmap(func.grad(loss(WAYS["direct"])))
    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    close(compiled(a, b), torch.vmap(func.grad(loss(plain)))(a, b))


def test_a_program_that_the_first_release_saved():
    """Its model gave `cumsum(multiply(linear_recurrence(a, b, axis=1), 0.5), 1, ...)`."""
    opdef.to_torch(opdef.multiply)
    model = torch.export.load(Path(__file__).with_name("release1.pt2")).module()
    tensors = torch.rand(2, 7, requires_grad=True), torch.rand(2, 7, requires_grad=True)
    results = model(*tensors), (plain(*tensors) * 0.5).double().flip(1).cumsum(1).flip(1)
    close(*((y, torch.autograd.grad(y.sum(), tensors)) for y in results), rtol=1e-5, atol=1e-5)


def test_each_step_that_a_saved_program_may_hold():
    a, b = rand(2, 3), rand(2, 3)
    steps = '["jvp", {"vmap": [0, 0]}, [false, true]]'
    text = f'["cumsum", {{}}, {steps}, ["t", ["t"], [null], ["t"]]]'
    close(torch.ops.opdef.run(text, [a, a, b], None), [b.flip(1).cumsum(1).flip(1)])
    with pytest.raises(opdef.UnsupportedError, match="from a newer opdef"):
        torch.ops.opdef.run('["cumsum", {}, ["other"], ["t"]]', [a], None)
