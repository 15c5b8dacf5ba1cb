"""`from_onnx` and the backend: names, custom domains, folded inputs, refusals and bad files."""

import contextlib
import random
from collections.abc import Sequence

import attrs
import numpy as np
import pytest
from support import run, same, sample

import opdef
import topi

onnx = pytest.importorskip("onnx")
backend = pytest.importorskip("opdef.interop.onnx.backend")


def model(text, opsets='"": 21, "acme": 1'):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> graph {text}")


SCAN = """(float[batch, 3] x, float[batch, ?] y) => (float[?, ?] z) <int64 axis = {1}> {
    joined = Concat <axis = 1> (x, y)
    z = CumSum <exclusive = 1> (joined, axis)
}"""


def test_named_dimensions_keep_their_names(target):
    function = opdef.from_onnx(model(SCAN))
    assert [x.shape for x in function.params] == [
        opdef.var("", shape).shape for shape in [("batch", 3), ("batch", "y_1")]
    ]
    width = opdef.size("y_1") + 3
    assert opdef.infer_type(function).ret_type == opdef.TensorType(("batch", width), "float32")
    module = opdef.build(opdef.parse(str(function)))
    for batch, more in [(2, 4), (5, 0)]:
        x, y = sample((batch, 3), "float32"), sample((batch, more), "float32", 1)
        joined = np.hstack([x, y])
        same(run(module, x, y), joined.cumsum(1) - joined)
    with pytest.raises(opdef.TypeInferenceError, match="batch"):
        run(module, x, y[1:])


def test_shape_arithmetic_folds_into_named_sizes(quick_target):
    text = """(int32[n, m] x) => (int32[?, ?] z) <int64[1] two = {2}, int64[1] rest = {-1}> {
        rows = Shape <end = 1> (x)
        twice = Mul(rows, two)
        shape = Concat <axis = 0> (twice, rest)
        z = Reshape(x, shape)
    }"""
    function = opdef.from_onnx(model(text))
    assert function.body.shape[0] == 2 * opdef.size("n")
    module = opdef.build(function)
    for n, m in [(3, 4), (1, 10)]:
        x = sample((n, m), "int32")
        same(run(module, x), x.reshape(2 * n, -1))


def test_a_shape_that_is_worked_out_from_a_tensor_of_a_named_size():
    text = """(float[n] x) => (float[?] y) <int64[1] one = {1}> {
        shape = Shape(x)
        ones = Expand(one, shape)
        count = ReduceSum(ones)
        y = Reshape(x, count)
    }"""
    with pytest.raises(opdef.UnsupportedError, match="shape is not a constant"):
        opdef.from_onnx(model(text))
    same(backend.run_model(model(text), [[1, 2]]).y, np.float32([1, 2]))


def test_a_model_comes_as_a_message_as_bytes_or_as_a_path(tmp_path):
    text = "(float[2] x) => (float[2] z) <float[2] w = {1, 2}> { z = Add(x, w) }"
    proto, path = model(text), tmp_path / "модель.onnx"
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    sources = [onnx.ModelProto.FromString(proto.SerializeToString()), proto.SerializeToString()]
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    for source in [*sources, path, str(path)]:
        same(opdef.build(opdef.from_onnx(source), "generic")([1, 1]), np.float32([2, 3]))
    with pytest.raises(opdef.ParseError, match="'w' are in another file; give the model's path"):
        opdef.from_onnx(path.read_bytes())
    (tmp_path / "weights").unlink()
    with pytest.raises(opdef.ParseError, match="cannot read its external data"):
        opdef.from_onnx(path)
    with pytest.raises(opdef.ArgumentError, match="its bytes or a path, got a dict"):
        opdef.from_onnx({})


@attrs.frozen
class BlendAttrs:
    weight: float = 1.0
    reverse: bool = False
    axes: tuple[int, ...] = (0,)
    mode: str = "sum"


def test_a_custom_domain_goes_to_the_users_operator(quick_target):
    @opdef.define(attrs=BlendAttrs, name="Blend")
    def blend(attrs, first, others: Sequence):
        assert attrs.mode == "running"
        total = first + attrs.weight * sum(others)
        return topi.cumsum(total, *attrs.axes, reverse=attrs.reverse), total

    text = """(float[n, 3] x) => (float[n, 3] z, float[n, 3] total) {
        scan, total = acme.Blend <weight = 0.5, reverse = 1, axes = [1], mode = "running"> (x, x, x)
        z = Neg(scan)
    }"""
    x, module = sample((4, 3), "float32"), opdef.build(opdef.from_onnx(model(text)))
    same(run(module, x), (-2 * x[:, ::-1].cumsum(1)[:, ::-1], 2 * x))
    with pytest.raises(opdef.AttrError, match="Blend node 'scan'.*did you mean 'weight'"):
        opdef.from_onnx(model(text.replace("weight", "wieght")))


def test_a_custom_node_gives_keyword_only_inputs(quick_target):
    opdef.define_scan("CumOr", lambda a, b: a | b, identity=0)
    text = "(uint8[n] x, int64[n] k) => (uint8[n] y) { y = acme.CumOr <window = 2> (x, k) }"
    module = opdef.build(opdef.from_onnx(model(text)))
    same(run(module, np.uint8([1, 2, 4, 8]), np.array([0, 1, 0, 0])), np.uint8([1, 2, 5, 12]))


def test_a_name_with_the_domain_wins_and_a_standard_node_needs_that_name():
    opdef.define(name="Neg")(lambda x: x + 1)
    text = "(float[1] x) => (float[1] a, float[1] b) { a = acme.Neg(x)  b = Neg(x) }"
    assert [y.item() for y in backend.run_model(model(text), [[5]])] == [6, -5]
    opdef.define(name="acme.Neg")(lambda x: x + 2)
    assert [y.item() for y in backend.run_model(model(text), [[5]])] == [7, -5]


def test_a_user_supplies_a_standard_operator():
    @attrs.frozen
    class ResizeAttrs:
        scales: tuple[float, ...]
        mode: str

    @opdef.define(attrs=ResizeAttrs, name="ai.onnx.Resize")
    def repeated(attrs, x):
        assert attrs.mode == "nearest"
        times = int(attrs.scales[0])
        return topi.compute(x.shape[0] * times, lambda i: x[i // times])

    text = '(float[n] x, float[1] by) => (float[?] y) {{ y = Resize {} (x, "", by) }}'
    twice = backend.prepare(model(text.format("<antialias = 0>"))).run([[1, 2], [2]])
    same(twice.y, np.float32([1, 1, 2, 2]))
    with pytest.raises(opdef.AttrError, match="unknown attr 'antialias'"):
        opdef.from_onnx(model(text.format("<antialias = 1>")), constants={"by": [2]})


def test_a_models_own_functions_and_constant_branches_are_inlined():
    text = """(float[n] x) => (float[n] z) <bool flag = {0}> {
        z = If (flag) <
            then_branch = yes () => (float[n] a) { a = Neg(x) },
            else_branch = no () => (float[n] b) { b = acme.Leaky <slope = 0.25> (x) }
        >
    }
    <domain: "acme", opset_import: ["": 21]>
    Leaky <slope> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }"""
    same(backend.run_model(model(text), [[-4, 4]]).z, np.float32([-1, 4]))


def test_one_error_lists_all_that_is_missing():
    text = """(float[1, 1, 4] x, string[1] s, int64 axis) => (float[?] z) {
        a = Resize(x, "", x)
        b = Relu(a)
        c = Det(b)
        d = acme.Mystery(c, s)
        e = Resize(d, "", d)
        f = Cast <to = 17> (x)
        g = CumSum(x, axis)
        z = Add(e, g)
    }"""
    with pytest.raises(opdef.UnsupportedError) as caught:
        opdef.from_onnx(model(text))
    assert str(caught.value).splitlines() == [
        "opdef cannot import this model:",
        "  missing operators: Det, Resize, acme::Mystery",
        "  inputs: no support for the dtype string",
        "  Cast: no support for the dtype float8e4m3fn",
        "  CumSum: axis is not a constant, but depends on the input 'axis'",
        "  Give such inputs in constants=, or run the model by the ONNX backend.",
        "  To supply an operator, define one named ai.onnx.OpType or domain.OpType.",
    ]
    assert not backend.is_compatible(model(text)) and backend.is_compatible(model(SCAN))


def test_it_also_lists_what_lies_behind_a_missing_operator_and_in_branches():
    text = """(float[1, 2, 4] x, float[2] c, bool flag) => (float[?] z) {
        a = RandomNormalLike(x)
        b = Cast <to = 17> (a)
        d = acme.Mystery(x)
        e = BatchNormalization <training_mode = 1> (d, c, c, c, c)
        f = Bernoulli(a)
        z = If (flag) <
            then_branch = yes () => (float[] p) { p = Det(x) },
            else_branch = no () => (float[] q) { q = DFT(x) }
        >
    }"""
    with pytest.raises(opdef.UnsupportedError) as caught:
        opdef.from_onnx(model(text))
    assert str(caught.value).splitlines()[1:-1] == [
        "  missing operators: DFT, Det, RandomNormalLike, RandomUniformLike (for Bernoulli), "
        "acme::Mystery",
        "  Cast: no support for the dtype float8e4m3fn",
        "  BatchNormalization: no support for the attribute training_mode",
    ]


BY_AXIS = "(int32[n, m] x, int64 axis) => (int32[n, m] z) { z = CumSum(x, axis) }"


def test_an_axis_that_is_an_input_can_be_given_as_a_constant(quick_target):
    function, x = opdef.from_onnx(model(BY_AXIS), constants={"axis": -1}), sample((3, 4), "int32")
    same(run(opdef.build(function), x), x.cumsum(1, "int32"))
    with pytest.raises(opdef.ArgumentError, match="expected one of x, axis, got 'axes'"):
        opdef.from_onnx(model(BY_AXIS), constants={"axes": 0})
    with pytest.raises(IndexError, match="CumSum node 'z': cumsum: axis 2 is out of range"):
        opdef.from_onnx(model(BY_AXIS), constants={"axis": 2})


def test_the_backend_specialises_on_such_inputs():
    prepared = backend.prepare(model(BY_AXIS))
    for seed, (shape, axis) in enumerate([((3, 4), 0), ((3, 4), 1), ((2, 5), 1), ((3, 4), 0)]):
        x = sample(shape, "int32", seed)
        same(prepared.run([x, axis])[0], x.cumsum(axis, "int32"))
        same(prepared.run({"axis": axis, "x": np.asfortranarray(x)})["z"], x.cumsum(axis, "int32"))
    with pytest.raises(opdef.ArgumentError, match=r"expected the inputs \(x, axis\), got 1"):
        prepared.run([x])
    with pytest.raises(opdef.TypeInferenceError, match=r"x: expected .*int32.*, got .*int64"):
        prepared.run([x.astype("int64"), 0])


def test_the_backend_runs_a_node_and_knows_its_devices():
    node = onnx.helper.make_node("Sign", ["x"], ["y"])
    same(backend.run_node(node, [np.float32([-2, 0, np.nan])]).y, np.float32([-1, 0, np.nan]))
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    with pytest.raises(opdef.DispatchError, match="expected CPU or CUDA, got 'TPU'"):
        backend.prepare(model(SCAN), "TPU")


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("z = Relu(y)", opdef.ParseError, "'y' is read before any node or input defines it"),
        ("z = Relu(x, x)", opdef.ParseError, "Relu node 'z': .*input size 2"),
        ("z = other.Relu(x)", opdef.ParseError, "imports no opset of the domain 'other'"),
        ("z = IsNaN(x)", opdef.TypeInferenceError, "'z' is declared as float32, but .* bool"),
        ("t = Transpose(x)  z = Add(x, t)", opdef.TypeInferenceError, "Add node 'z': .*broadcast"),
        (
            "s = Shape(x)  z = ConstantOfShape <value = float[2] {1, 2}> (s)",
            opdef.TypeInferenceError,
            "ConstantOfShape node 'z': value: expected one element, got 2",
        ),
    ],
)
def test_a_wrong_model_is_explained(nodes, error, message):
    with pytest.raises(error, match=message):
        opdef.from_onnx(model(f"(float[2, 3] x) => (float[2, 3] z) {{ {nodes} }}"))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    data, path = model(SCAN, '"": 21').SerializeToString(), tmp_path / "cut.onnx"
    for end in range(len(data)):
        path.write_bytes(data[:end])
        with pytest.raises(opdef.ParseError, match="cut.onnx is not an ONNX model, or is cut"):
            opdef.from_onnx(path)


@pytest.mark.parametrize("runs", [500, pytest.param(30_000, marks=pytest.mark.slow)])
def test_a_damaged_file_is_read_or_refused(runs):
    rich = """(float[n, 4] x) => (float[?, ?] z) <int64[1] k = {2}, int64[2] s = {-1, 2}> {
        a, at = TopK <axis = 1> (x, k)
        b = Reshape(a, s)
        c = ConstantOfShape <value = float[1] {3}> (k)
        d = Gemm <transB = 1, alpha = 2.0> (b, b)
        e, f = Split <num_outputs = 2> (c)
        g = Elu(d)
        z = Mul(g, f)
    }"""
    samples, rng = [model(text).SerializeToString() for text in (SCAN, rich)], random.Random(0)
    read = 0
    for _ in range(runs):
        data = bytearray(rng.choice(samples))
        at = rng.randrange(len(data))
        data[at] = rng.choice([data[at] ^ 1 << rng.randrange(8), rng.choice(data)])
        with contextlib.suppress(opdef.OpdefError):
            str(opdef.from_onnx(bytes(data)))
            read += 1
    assert runs // 100 < read < runs
