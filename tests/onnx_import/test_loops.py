"""Loops, layers, pooling and scatters beside ONNX Runtime, with what the node tests leave out."""

import contextlib
import itertools
import math
import random

import numpy as np
import pytest
from support import executors, run, same, seeds

import opdef

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
backend = pytest.importorskip("opdef.interop.onnx.backend")


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')


def one_node(op_type, inputs, outputs, named=(), **attributes):
    """`inputs` has None for one left out. `named` has the (input, axis) pairs that get a name."""
    helper = onnx.helper
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"d{axis}" if (k, axis) in named else n for axis, n in enumerate(x.shape)],
        )
        for k, (name, x) in enumerate(zip(names, inputs))
        if name
    ]
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name=y) for y in results])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def agrees(proto, *inputs):
    arrays = [x for x in inputs if x is not None]
    session = runtime.InferenceSession(proto.SerializeToString())
    expected = session.run(None, {info.name: x for info, x in zip(proto.graph.input, arrays)})
    result = run(opdef.build(opdef.from_onnx(proto)), *arrays)
    same(result if isinstance(result, tuple) else (result,), tuple(expected), 1e-4, 1e-5)


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype("float32")


LAYERS = [
    ("RNN", {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
    ("GRU", {"clip": 0.8}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {"clip": 0.8}),
    ("LSTM", {"input_forget": 1, "activations": ["HardSigmoid", "Relu", "Tanh"] * 2}),
]


@pytest.mark.sweep(4)
@pytest.mark.parametrize(("op_type", "attributes"), LAYERS, ids=[x[0] for x in LAYERS])
def test_recurrent_layers_with_every_input(target, op_type, attributes):
    if target.device and attributes is not LAYERS[3][1]:
        pytest.skip("the emulator takes a sample")
    rows = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]
    inputs = [normal(6, 3, 4), normal(2, rows, 4), normal(2, rows, 5), normal(2, 2 * rows)]
    inputs += [np.int32([6, 1, 4]), normal(2, 3, 5)]
    inputs += [-normal(2, 3, 5), normal(2, 15)] * (op_type == "LSTM")
    options = {"hidden_size": 5, "direction": "bidirectional", **attributes}
    agrees(one_node(op_type, inputs, 2 + (op_type == "LSTM"), [(0, 0)], **options), *inputs)


SCAN = """(float[3] s, float[3, t] x, float[t, 3] z, float[3, 3] w)
=> (float[3] last, float[3, t] ys) {
    last, ys = Scan <
        num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [1], scan_output_directions = [1],
        body = step (float[3] h, float[3] a, float[3] b) => (float[3] next, float[3] y) {
            square = MatMul(w, w)
            mixed = MatMul(h, square)
            total = Sum(mixed, a, s)
            next = Tanh(total)
            y = Mul(next, b)
        }
    > (s, x, z)
}"""
SCANNED = normal(3), normal(3, 7), normal(7, 3), normal(3, 3)


def test_a_scan_reads_its_outer_scope(target):
    agrees(model(SCAN), *SCANNED)


TWO_INPUTS = """(float s, float[{}] x, float[{}] z) => (float last) {{
    last = Scan <num_scan_inputs = 2, body = step (h, a, b) => (next) {{ next = Sum(h, a, b) }}>
        (s, x, z)
}}"""


def test_scan_inputs_of_unequal_lengths_are_refused(quick_target):
    start, long, short = np.array(0, "float32"), normal(5), normal(1)
    for lengths in [(5, 1), (1, 5)]:
        with pytest.raises(opdef.TypeInferenceError, match="scan inputs of equal lengths"):
            opdef.from_onnx(model(TWO_INPUTS.format(*lengths)))
    for lengths, inputs in [(("t", 1), (long, short)), ((1, "t"), (short, long))]:
        proto = model(TWO_INPUTS.format(*lengths))
        agrees(proto, start, short, short)
        with pytest.raises(opdef.BoundsError, match="Scan: expected scan inputs of equal lengths"):
            run(opdef.build(opdef.from_onnx(proto)), start, *inputs)
    with pytest.raises(opdef.TypeInferenceError, match="scan inputs of equal lengths"):
        backend.prepare(model(TWO_INPUTS.format("t", "u"))).run([start, long, short])


def refuses_lengths_outside_the_sequence(proto, *inputs):
    """The last input of `proto` is two lengths, and the sequence has five steps."""
    dtype, name = onnx.helper.tensor_dtype_to_np_dtype, proto.graph.input[-1].name
    dtype = dtype(proto.graph.input[-1].type.tensor_type.elem_type)
    agrees(proto, *inputs, np.array([5, 1], dtype))
    module = opdef.build(opdef.parse(str(opdef.from_onnx(proto))))
    for wrong in np.array([[7, 1], [5, -1]], dtype):
        with pytest.raises(opdef.BoundsError, match="sequence_lens: expected 0 up to the number"):
            run(module, *inputs, wrong)
        with pytest.raises(opdef.TypeInferenceError, match="sequence_lens: expected 0 up"):
            opdef.from_onnx(proto, constants={name: wrong})


def test_lengths_to_reverse_lie_within_the_sequence(target):
    x = normal(5, 2)
    refuses_lengths_outside_the_sequence(one_node("ReverseSequence", [x, np.int64([1, 1])], 1), x)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_pooling_with_ceil_mode_is_refused_just_where_it_is_disputed(op_type):
    for n, size, stride in itertools.product((5, 6), (1, 2, 3), (1, 2, 3)):
        x, options = normal(1, 1, n), {"kernel_shape": [size], "strides": [stride]}
        fixed, named = (
            one_node(op_type, [x], 1, names, auto_pad="VALID", ceil_mode=1, **options)
            for names in ([], [(0, 2)])
        )
        (theirs,) = runtime.InferenceSession(fixed.SerializeToString()).run(None, {"x0": x})
        for proto in (fixed, named):
            disputed = theirs.shape[2] != math.ceil((n - size + 1) / stride)
            refusal = pytest.raises(opdef.OpdefError, match="use auto_pad=NOTSET")
            with refusal if disputed else contextlib.nullcontext():
                same(opdef.build(opdef.from_onnx(proto), "generic")(x), theirs, 1e-5, 1e-6)


@pytest.mark.parametrize("op_type", ["CumSum", "CumProd"])
def test_a_scan_of_narrow_integers_wraps(quick_target, op_type):
    x, scan = np.int32([2**30, 2**30, 3]), getattr(np, op_type.lower())
    proto = model(f"(int32[3] x) => (int32[3] y) <int64 k = {{0}}> {{ y = {op_type}(x, k) }}")
    proto.opset_import[0].version = onnx.defs.onnx_opset_version()
    if not onnx.defs.has(op_type):
        pytest.skip("this version of onnx lacks the operator")
    same(run(opdef.build(opdef.from_onnx(proto)), x), scan(x, dtype="int32"))


def test_a_loop_is_a_graph_like_any_other():
    function = opdef.from_onnx(model(SCAN))
    again = opdef.parse(str(function))
    assert "recur(fn (" in str(function) and opdef.structural_equal(function, again)
    same(opdef.build(again, executor="debug")(*SCANNED), opdef.build(function)(*SCANNED))


def test_a_recurrent_layer_has_pytorchs_gradient():
    torch = pytest.importorskip("torch")
    x, w, r = normal(6, 2, 3), normal(1, 4, 3), normal(1, 4, 4)
    module = opdef.build(opdef.from_onnx(one_node("RNN", [x, w, r], 1, hidden_size=4)))
    layer = torch.nn.RNN(3, 4, bias=False)
    layer.weight_ih_l0.data, layer.weight_hh_l0.data = torch.tensor(w[0]), torch.tensor(r[0])
    layer(torch.tensor(x))[0].sum().backward()
    gradient = opdef.grad(lambda x, w, r: opdef.sum(module.function(x, w, r)), argnums=2)
    params = [opdef.var("v", v.shape) for v in (x, w, r)]
    result = opdef.build(opdef.Function(params, gradient(*params)))(x, w, r)
    same(result[0], layer.weight_hh_l0.grad.numpy(), 1e-4, 1e-5)


def loop(condition="go = Identity(going)", update="next = Add(h, row)", count="n"):
    return model(f"""(float[t, 2] x, float[2] s, int64 m) => (float[2] last, float[?, 2] ys)
    <bool yes = {{1}}, int64 zero = {{0}}> {{
        shape = Shape(x)
        n = Gather(shape, zero)
        last, ys = Loop <
            body = step (int64 i, bool going, float[2] h) => (bool go, float[2] next, float[2] y) {{
                row = Gather(x, i)
                {update}
                {condition}
                y = Neg(next)
            }}
        > ({count}, yes, s)
    }}""")


def test_a_loop_runs_as_often_as_a_size_says(target):
    for length in (5, 1):
        agrees(loop(), normal(length, 2), normal(2), np.array(0))


def test_loops_nest(quick_target):
    inner = """next = Loop <
        body = inner (int64 j, bool on, float[2] g) => (bool on2, float[2] g2) {
            on2 = Identity(on)
            scaled = Mul(g, row)
            g2 = Add(scaled, s)
        }
    > (n, yes, h)"""
    agrees(loop(update=inner), normal(3, 2), normal(2), np.array(0))


def test_the_trip_count_may_be_an_input(target):
    module, x, s = opdef.build(opdef.from_onnx(loop(count="m"))), normal(5, 2), normal(2)
    for count in (3, 0, -1, 5):
        totals = s + x[: max(count, 0)].cumsum(0)
        same(run(module, x, s, np.array(count)), ([s, *totals][-1], -totals), 1e-6)
    with pytest.raises(opdef.BoundsError):
        run(module, x, s, np.array(6))


def test_a_loop_with_no_state_and_a_vector_for_a_counter(quick_target):
    text = """(float[4] x, int64[1] m) => (float[?, 1] ys) {
        ys = Loop <body = step (int64[1] i, bool going) => (bool go, float[1] y) {
            go = Identity(going)
            y = Gather(x, i)
        }> (m, "")
    }"""
    agrees(model(text), normal(4), np.array([3]))


def test_a_body_may_select_and_name_sizes(quick_target):
    proto = model("""(float[b, 2] s, float[t, b, 2] x) => (float[b, 2] last) <int64[1] two = {2}> {
        last = Scan <num_scan_inputs = 1, body = step (h, row) => (next) {
            shape = Shape(row)
            flat = Flatten <axis = 0> (h)
            again = Reshape(flat, shape)
            ordered, at = TopK(row, two)
            next = Add(again, ordered)
        }> (s, x)
    }""")
    s, x = normal(3, 2), normal(4, 3, 2)
    for module in executors(opdef.from_onnx(proto)):
        same(run(module, s, x), s + np.sort(x)[..., ::-1].sum(0), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"update": "next = Concat <axis = 0> (h, row)"}, "a state that changes from"),
        ({"update": "next = CumSum(h, i)"}, "axis changing from step to step"),
        ({"update": "next = Unique(h)"}, "Loop: no support for"),
        ({"update": "next = Det(h)", "condition": "go = Less(i, m)"}, "missing operators: Det"),
    ],
)
def test_loops_that_are_refused(changes, message):
    with pytest.raises(opdef.UnsupportedError, match=message):
        opdef.from_onnx(loop(**changes))


@pytest.mark.sweep(5)
@pytest.mark.parametrize(
    "seed", [*range(9), *(pytest.param(k, marks=pytest.mark.slow) for k in range(9, 150))]
)
def test_pooling_with_named_sizes(quick_target, seed):
    rng, op_type = random.Random(seed), ["MaxPool", "AveragePool", "LpPool"][seed % 3]
    rank = rng.randint(1, 3)
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    options = {"kernel_shape": kernel, "strides": [rng.randint(1, k) for k in kernel]}
    if op_type == "AveragePool":
        options["count_include_pad"] = rng.randint(0, 1)
    if rng.random() < 0.3:
        options["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        options |= {"pads": [rng.randrange(k) for k in kernel * 2], "ceil_mode": rng.randint(0, 1)}
        options["dilations"] = [rng.randint(1, 1 + (op_type != "AveragePool")) for _ in kernel]
    x = normal(2, 3, *(rng.randint(7, 10) for _ in kernel)).round(1)
    named = [(0, axis) for axis in (0, rank + 1)]
    agrees(one_node(op_type, [x], 1 + (op_type == "MaxPool"), named, **options), x)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatters_with_small_and_negative_indices(quick_target, reduction):
    inputs = normal(4, 5, 3), np.array([[[-1, 0]], [[2, -5]]]), normal(2, 1, 2)
    agrees(one_node("ScatterElements", inputs, 1, [(0, 0)], axis=1, reduction=reduction), *inputs)
    inputs = normal(4, 5, 3), np.array([[[-1, 0]], [[2, -5]]]), normal(2, 1, 3)
    agrees(one_node("ScatterND", inputs, 1, [(1, 0), (2, 0)], reduction=reduction), *inputs)


def test_each_axis_of_a_scatter_is_checked(quick_target):
    inputs = normal(4, 5), np.array([[0, 5]]), normal(1)
    with pytest.raises(opdef.BoundsError):
        run(opdef.build(opdef.from_onnx(one_node("ScatterND", inputs, 1))), *inputs)


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_the_lengths_of_a_layer_lie_within_the_sequence(quick_target, op_type, gates):
    inputs = normal(5, 2, 3), normal(1, 2 * gates, 3), normal(1, 2 * gates, 2)
    proto = one_node(op_type, [*inputs, None, np.int32([1, 1])], 2, hidden_size=2)
    refuses_lengths_outside_the_sequence(proto, *inputs)


@pytest.mark.parametrize("seed", seeds(4, 150))
def test_slices_and_pads_whose_bounds_are_named_sizes(seed):
    rng = random.Random(seed)
    bounds = [rng.choice([-(2**63), -9, -3, -1, 0, 1, 4, 2**63 - 1]) for _ in range(2)]
    # Each bound and each width is a number, or is the length of `other` moved by a little.
    scales = [rng.choice([0, 1, -1]) * (abs(n) < 9) for n in bounds]
    step, mode = rng.choice([1, 2, -1, -3]), rng.choice(["constant", "edge", "wrap"])
    if step < 0 and bounds[1] == 2**63 - 1:  # ONNX Runtime takes this end for the front.
        bounds[1] = 99
    proto = model(f"""(float[n] x, float[m] other) => (float[?] y, float[?] z)
    <int64[2] scales = {{{scales[0]}, {scales[1]}}}, int64[2] bounds = {{{bounds[0]}, {bounds[1]}}},
     int64[1] axis = {{0}}, int64[1] step = {{{step}}}, int64[2] less = {{1, 0}}> {{
        m = Shape(other)
        moved = Mul(m, scales)
        both = Add(moved, bounds)
        start, stop = Split <num_outputs = 2> (both)
        y = Slice(x, start, stop, axis, step)
        widths = Sub(m, less)
        z = Pad <mode = "{mode}"> (x, widths)
    }}""")
    with opdef.Target("generic"):
        for n, m in (6, 2), (3, 3), (5, 0):
            agrees(proto, normal(n), normal(m))
