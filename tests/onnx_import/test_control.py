"""If and Loop whose conditions depend on data, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest
from support import run, same

import opdef

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
backend = pytest.importorskip("opdef.interop.onnx.backend")

pytestmark = pytest.mark.sweep(2)

X = np.float32([3, -1, 8])


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')


def agrees(proto, cases, ours=None):
    session = runtime.InferenceSession(proto.SerializeToString())
    module = ours or opdef.build(opdef.parse(str(opdef.from_onnx(proto))))
    for case in cases:
        arrays = [np.asarray(x) for x in case]
        expected = session.run(None, {info.name: x for info, x in zip(proto.graph.input, arrays)})
        result = module(*arrays) if ours else run(module, *arrays)
        same(tuple(result) if isinstance(result, tuple) else (result,), tuple(expected), 1e-5)


BRANCHES = """(float[n] x, int64 at) => (float[?] y, float z) <int64 three = {{3}}> {{
    inside = Less(at, three)
    y, z = If (inside) <
        then_branch = yes () => (float[?] a, float b) {{ a = Exp(x)  b = Gather(x, at) }},
        else_branch = no () => (float[?] c, float d) {{ {}  d = ReduceSum <keepdims = 0> (x) }}
    >
}}"""


def test_only_the_branch_that_is_taken_can_raise(target):
    agrees(model(BRANCHES.format("c = Identity(x)")), [(X, 1), (X, 9)])


@pytest.mark.parametrize("other", ["c = Concat <axis = 0> (x, x)", "c = Unique(x)"])
def test_the_backend_chooses_between_branches_that_no_graph_holds(other):
    proto = model(BRANCHES.format(other))
    with pytest.raises(opdef.UnsupportedError, match="If: both branches cannot be built"):
        opdef.from_onnx(proto)
    prepared = backend.prepare(proto, target="generic")
    agrees(proto, [(X, 1), (X, 9)], lambda *arrays: prepared.run(arrays))


def test_a_branch_that_lacks_its_graph_is_malformed():
    proto = model(BRANCHES.format("c = Identity(x)"))
    proto.graph.node[1].attribute[0].ClearField("g")
    with pytest.raises(opdef.ParseError, match="then_branch: expected a graph with outputs"):
        opdef.from_onnx(proto)


def halving(inputs="m, on, x", scans=True, update="next = Mul(h, half)"):
    ys, y = (", float[?, 3] ys", ", float[3] y") if scans else ("", "")
    return model(f"""(float[3] x, int64 m, bool on) => (float[3] last{ys})
    <float half = {{0.5}}, int64 two = {{2}}, int64 zero = {{0}}> {{
        last{", ys" * scans} = Loop <
            body = step (int64 i, bool going, float[3] h) => (bool go, float[3] next{y}) {{
                {update}
                total = ReduceSum <keepdims = 0> (next)
                go = Greater(total, half)
                y = Neg(h)
            }}
        > ({inputs})
    }}""")


def test_a_loop_ends_by_its_condition_or_its_count(target):
    agrees(halving(), [(X, 100, True), (X, 2, True), (-X, 2**63 - 1, True)])


@pytest.mark.parametrize("inputs", ['"", on, x', 'm, "", x', "two, on, x"])
def test_a_loop_with_any_of_its_inputs(quick_target, inputs):
    agrees(halving(inputs, False), itertools.product([X, X / 100], [0, 3, 50], [True, False]))


def test_a_loop_that_takes_no_step_has_empty_scan_outputs(quick_target):
    module = opdef.build(opdef.from_onnx(halving()))
    for count, on in [(0, True), (-2, True), (5, False)]:
        same(run(module, X, np.array(count), np.array(on)), (X, np.zeros((0, 3), "float32")))


def test_branches_and_loops_in_a_step_follow_the_step(quick_target):
    update = """odd = Mod(i, two)
    even = Equal(odd, zero)
    next = If (even) <
        then_branch = yes () => (float[3] a) { a = Mul(h, half) },
        else_branch = no () => (float[3] b) {
            b = Loop <body = inner (int64 j, bool g, float[3] v) => (bool g2, float[3] v2) {
                g2 = Identity(g)
                v2 = Sub(v, half)
            }> (i, on, h)
        }
    >"""
    agrees(halving(update=update), [(4 * X, 100, True)])


@pytest.mark.parametrize("scans", [False, True])
def test_a_loop_has_a_gradient_with_no_count(quick_target, scans):
    function = opdef.from_onnx(halving('"", on, x', scans))
    last = opdef.grad(lambda *xs: opdef.sum(function(*xs)[0] if scans else function(*xs)))
    module = opdef.build(opdef.Function(function.params, last(*function.params)))
    same(run(module, X, np.array(0), np.array(True)), np.float32([2**-5] * 3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_what_torchscript_exports(tmp_path):
    torch = pytest.importorskip("torch")

    @torch.jit.script
    def newton(a):
        x = a
        while (x * x - a).abs().max() > 1e-4:
            x = (x + a / x) / 2
        if x.sum() > 5:
            x = -x
        return x

    torch.onnx.export(newton, (torch.ones(3),), tmp_path / "m.onnx", dynamo=False)
    agrees(onnx.load(tmp_path / "m.onnx"), [(abs(X),), (9 * abs(X),)])


QUARTERS = """(float[n] x, float[{}] y) => (float[?, ?] z) <int64[2] rows = {{4, -1}}> {{
    a = Reshape(x, rows)
    {}
}}"""


@pytest.mark.parametrize(
    ("shape", "nodes", "other"),
    [
        ("4, 3", "z = Mul(a, y)", (4, 3)),
        ("4, m", "z = Sub(y, a)", (4, 3)),
        ("m", "b = Reshape(y, rows)  z = Max(a, b)", (12,)),
        ("4, m", "s = Shape(y)  z = Expand(a, s)", (4, 3)),
    ],
)
def test_a_size_that_comes_out_as_one_broadcasts(quick_target, shape, nodes, other):
    proto, y = model(QUARTERS.format(shape, nodes)), np.arange(12, dtype="f4").reshape(other)
    agrees(proto, [(np.arange(n, dtype="f4") + 2, y) for n in (12, 4, 12)])
    with pytest.raises(opdef.TypeInferenceError, match="size 2 does not broadcast to 3"):
        run(opdef.build(opdef.from_onnx(proto)), np.ones(8, "f4"), y)


def test_the_gradient_by_a_size_that_comes_out_as_one(quick_target):
    function = opdef.from_onnx(model(QUARTERS.format("4, m", "z = Mul(a, y)")))
    slope = opdef.grad(lambda *xs: opdef.sum(function(*xs)))
    module = opdef.build(opdef.Function(function.params, slope(*function.params)))
    y = np.arange(12, dtype="f4").reshape(4, 3)
    same(run(module, np.ones(12, "f4"), y), y.ravel())
    same(run(module, np.ones(4, "f4"), y), y.sum(1))


def test_the_backend_runs_a_model_whose_names_fit_only_as_one():
    proto = model("""(float[n] x, float[2] y, float[3] z) => (float[2] a, float[3] b) {
        a = Add(x, y)
        b = Add(x, z)
    }""")
    prepared = backend.prepare(proto, target="generic")
    agrees(proto, [(X[:1], X[:2], X)], lambda *arrays: prepared.run(arrays))
