"""Single nodes beside ONNX Runtime: integers whose steps could wrap, and old opsets."""

import numpy as np
import pytest
from support import run, same, sample, seeds

import opdef

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")


def model(op_type, opset, inputs, **attributes):
    helper, names = onnx.helper, [f"x{k}" for k in range(len(inputs))]
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, inputs)
    ]
    node = helper.make_node(op_type, names, ["y"], **attributes)
    graph = helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name="y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def ours(op_type, opset, *inputs, **attributes):
    return run(opdef.build(opdef.from_onnx(model(op_type, opset, inputs, **attributes))), *inputs)


def theirs(op_type, opset, *inputs, **attributes):
    session = runtime.InferenceSession(
        model(op_type, opset, inputs, **attributes).SerializeToString()
    )
    return session.run(None, {f"x{k}": x for k, x in enumerate(inputs)})[0]


def test_the_norm_of_integers(target):
    same(ours("ReduceL2", 21, np.int32([30000, 40000]), keepdims=0), np.int32(50000))


@pytest.mark.parametrize("name", ["L1", "L2", "SumSquare", "LogSum", "Mean"])
def test_int32_reductions_at_every_magnitude(quick_target, name):
    highs = np.repeat(2 ** np.arange(2, 32), 4)[:, None]
    x = np.random.default_rng(0).integers(1 if name == "LogSum" else -highs, highs, (120, 5))
    node = f"Reduce{name}", 13, x.astype("int32")
    same(ours(*node, axes=[1]), theirs(*node, axes=[1]))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(("name", "power"), [("ReduceL1", 1), ("ReduceSumSquare", 2)])
def test_an_integer_total_is_exact_or_saturates(quick_target, name, power, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(1).integers(low, high, (64, 3), dtype)
    x >>= np.arange(64, dtype=dtype)[:, None] % (8 * x.itemsize)
    x = np.vstack([x, np.array([[high - 9, 4, 4], [high - 9, 5, 5], [low, 0, 0]], dtype)])
    totals = [min(sum(abs(n) ** power for n in row), high) for row in x.tolist()]
    same(ours(name, 13, x, axes=[1], keepdims=0), np.array(totals, dtype))


def test_a_scaled_product_of_integers(quick_target):
    a = np.int32([[50000, 50000]])
    same(ours("Gemm", 13, a, a, alpha=0.25, transB=1), np.int32([[1_250_000_000]]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float32"])
@pytest.mark.parametrize("lambd", [1.5, 200.0])
def test_shrink_keeps_its_attributes_as_floats(quick_target, dtype, lambd):
    node = "Shrink", 9, np.arange(256).astype("int8").astype(dtype)
    same(ours(*node, bias=1.5, lambd=lambd), theirs(*node, bias=1.5, lambd=lambd))


X = sample((2, 8, 2, 4), "float32")
SLOPES = np.float32([0.5, 2, -1, 3])
OLD = [
    *[("LeakyRelu", opset, [X], given) for opset in (7, 15) for given in ({}, {"alpha": 0.3})],
    *[("PRelu", opset, [X, SLOPES], {}) for opset in (7, 9, 15, 16)],
    *[("GroupNormalization", n, [X, SLOPES, -SLOPES], {"num_groups": 4}) for n in (18, 20)],
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "attributes"), OLD)
def test_old_opsets(target, op_type, opset, inputs, attributes):
    node = op_type, opset, *inputs
    same(ours(*node, **attributes), theirs(*node, **attributes), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes"),
    [
        ("DepthToSpace", 7, {}),
        ("DepthToSpace", 13, {"mode": "CRD"}),
        ("SpaceToDepth", 7, {}),
        ("SpaceToDepth", 13, {}),
    ],
)
def test_a_function_from_a_later_opset(quick_target, op_type, opset, attributes):
    if not onnx.defs.get_schema(op_type).has_context_dependent_function:
        pytest.skip("this onnx package has no function for it")
    node, attributes = (op_type, opset, X), {"blocksize": 2, **attributes}
    same(ours(*node, **attributes), theirs(*node, **attributes))


def test_opsets_older_than_the_runtime_takes(quick_target):
    for name in ("LeakyRelu", "Elu", "HardSigmoid", "Selu"):
        same(ours(name, 1, X, consumed_inputs=[0]), theirs(name, 7, X), 1e-4)
    slopes = sample(8, "float32")
    same(ours("PRelu", 6, X, slopes), theirs("PRelu", 7, X, slopes[:, None, None]))


def test_a_deprecated_node_is_still_checked():
    with pytest.raises(opdef.ParseError, match="num_groups"):
        ours("GroupNormalization", 18, X, SLOPES, SLOPES)
    with pytest.raises(opdef.UnsupportedError, match="missing operators: Upsample"):
        ours("Upsample", 10, X, SLOPES)


@pytest.mark.parametrize("seed", seeds(6, 150))
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_convolutions(op_type, seed):
    rng = np.random.default_rng(seed)
    rank, group, channels, filters = rng.integers(1, 4, 4).tolist()
    strides, dilations, window = rng.integers(1, 4, (3, rank))
    auto_pad = str(rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad.startswith("SAME"):  # ONNX Runtime refuses dilations, and misplaces short filters.
        dilations, window = dilations**0, np.maximum(window, strides)
    named = {"group": group, "strides": strides.tolist(), "dilations": dilations.tolist()}
    named |= {"auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        named["pads"] = rng.integers(0, 3, 2 * rank).tolist()
    lengths = dilations * (window - 1) + rng.integers(5, 8, rank)
    shape = (group * filters, channels) if op_type == "Conv" else (group * channels, filters)
    if op_type == "ConvTranspose" and auto_pad == "NOTSET":
        named["output_padding"] = rng.integers(0, strides).tolist()
        if seed % 2:
            reach = strides * (lengths - 1) + dilations * (window - 1) + 1
            named["output_shape"] = (reach - rng.integers(0, 4, rank)).tolist()
    shapes = (2, group * channels, *lengths), (*shape, *window), group * filters
    inputs = [sample(shape, "float32", k) for k, shape in enumerate(shapes)]
    with opdef.Target("generic"):
        same(ours(op_type, 22, *inputs, **named), theirs(op_type, 22, *inputs, **named))


def test_an_imported_transposed_convolution_has_text_and_named_sizes():
    inputs = sample((1, 2, 5), "float32"), sample((2, 3, 3), "float32", 1)
    proto = model("ConvTranspose", 22, inputs, strides=[2], pads=[1, 0])
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "n"
    module = opdef.build(opdef.parse(str(opdef.from_onnx(proto))))
    same(module(*inputs), theirs("ConvTranspose", 22, *inputs, strides=[2], pads=[1, 0]))
