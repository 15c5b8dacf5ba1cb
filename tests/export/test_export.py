"""Modules as object files that C links and runs with no Python, and as pickles."""

import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest
from support import function_of, identical, same, sample

import opdef
import topi
from opdef.cli import main
from topi.util import trees

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_c(inputs, like, *objects):
    """The status of ./model.o, and its outputs, which have the types of `like`."""
    source = Path(__file__).with_name("main.c")
    command = ["cc", "-std=c99", *STRICT, "-I.", source, "model.o", *objects, "-lm", "-o", "main"]
    subprocess.run(command, check=True)
    inputs, outputs = trees.leaves(inputs), trees.leaves(like)
    for k, x in enumerate(inputs):
        Path(f"input{k}").write_bytes(x.tobytes())
    counts = [len(outputs), *(x.nbytes for x in outputs)]
    words = [*map(str, counts), *(f"input{k}" for k in range(len(inputs)))]
    status = subprocess.run(["./main", *words], env={}).returncode
    found = (np.fromfile(f"output{k}", x.dtype).reshape(x.shape) for k, x in enumerate(outputs))
    return status, trees.unflatten(trees.structure(like), list(found))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


@opdef.define
def exported_memory(k, v):
    def step(state, x):
        state = 0.9 * state + x[0][:, None] * x[1]
        return state, x[0] @ state

    start = topi.full((k.shape[0], k.shape[2], v.shape[2]), 0, k.dtype)
    return topi.recur(step, start, (k, v), axis=1, loop_ndim=2)[1]


@opdef.define
def exported_totals(x, by):
    return topi.scanop(x, topi.add, 0, by=by), topi.scanop(x, topi.maximum, -np.inf, window=50)


@opdef.define
def exported_halving(x):
    def halved(i, j):
        return topi.while_loop(lambda v: v > 0.1, lambda v: v / 2, x[i, j], max_steps=99)

    def shrunk(v):
        return topi.cond(v[0, 0] > 0, lambda: v @ v.T @ v / 999, lambda: v / 2)

    return topi.while_loop(lambda v: topi.norm(v) > 1, shrunk, topi.compute(x.shape, halved))


_KEYS = sample(5000, "int64") + 4

# Name -> (a function, its inputs).
MODELS = {
    "loops that end": (exported_halving, [normal(40, 30)]),
    "a long scan": (lambda x: opdef.cumprod(1 + x / 1000), [normal(300_001)]),
    "rows and constants": (
        lambda x: opdef.softmax(opdef.sin(x) * normal(700), 1) + opdef.sum(x, 0),
        [normal(301, 700)],
    ),
    "a scan into a reduction": (lambda x: opdef.max(opdef.cummax(x) - x), [normal(1_000_003)]),
    "products": (lambda x: (x @ normal(600, 70)).T @ x, [normal(13, 600)]),
    "a tensor state": (exported_memory, [normal(3, 20, 96), normal(3, 20, 80)]),
    "updates": (
        lambda x, i: x.at[i].add(x[0]).at[0, 1:].set(2.0),
        [normal(9, 40), sample(5, "int64")],
    ),
    "keys and windows": (
        exported_totals,
        [normal(5000), _KEYS * 10**12],
    ),
    "sorting": (lambda x: (opdef.argsort(x), *opdef.topk(x, 600)), [normal(2, 1000)]),
    "complex numbers": (lambda z: opdef.cumsum(z * z, 1), [normal(5, 200).view("complex64")]),
    "dtypes, copies and nothing": (
        lambda x, n, e: (opdef.cumsum(x / 3), (n > 0, n, n), e + 1, opdef.const(np.int8(3))),
        [sample(100, "float16"), sample((), "int16"), sample((0, 3), "float64")],
    ),
}


@needs_cc
@pytest.mark.parametrize("name", MODELS)
def test_c_gets_the_bits_that_python_does(name):
    fn, inputs = MODELS[name]
    module = opdef.build(function_of(fn, *inputs))
    module.export("model")
    expected = module(*inputs)
    status, results = in_c(tuple(inputs), expected)
    assert status == 0
    for found, wanted in zip(trees.leaves(results), trees.leaves(expected), strict=True):
        assert found.tobytes() == wanted.tobytes()


@needs_cc
@pytest.mark.slow
def test_a_gradient_that_would_take_chunks_is_right_for_any_gates():
    def loss(keys, gates):
        def step(S, x):
            return x[1] * S + x[0][:, None] * x[0], S.sum(0)

        start = topi.full((32, 32), 0, "float32")
        return topi.recur(step, start, (keys, gates), 0, loop_ndim=1)[1][:20].sum()

    keys, gates = normal(32, 32), np.r_[1e20, 1e20, np.zeros(30)].astype("float32")
    keys[0] = 0
    module = opdef.build(function_of(opdef.grad(opdef.define(loss)), keys, gates))
    module.export("model")
    expected = 2 * keys.sum(1, keepdims=True)
    expected = np.where(np.arange(32)[:, None] < 19, expected, 0).repeat(32, 1)
    status, found = in_c((keys, gates), keys)
    assert status == 0
    np.testing.assert_allclose(found, expected, atol=1e-5)


@needs_cc
def test_an_index_out_of_range_is_a_status():
    def fn(x, labels):
        return opdef.take_along_axis(opdef.log_softmax(x), labels, 1) + x[labels, 0]

    x, labels = normal(9, 40), np.arange(9)[:, None]
    module = opdef.build(function_of(fn, x, labels))
    module.export("model")
    like = module(x, labels)
    assert [in_c((x, labels + k), like)[0] for k in (0, 1, 10**12)] == [0, 1, 1]


@needs_cc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_two_objects_for_any_x86_link_together_and_into_a_library():
    x = normal(50, 60).astype("float16")
    for name in ("model", "other"):
        fn = function_of(lambda x: opdef.floor(x) + opdef.softmax(x), x)
        opdef.build(fn, "llvm -mcpu=x86-64").export(name)
    weights = np.exp(x.astype("f8"))
    expected = (np.floor(x) + weights / weights.sum(1, keepdims=True)).astype("f2")
    same(in_c((x,), expected, "other.o")[1], expected, 2e-3, 2e-3)
    shared = ["-shared", "-nodefaultlibs", "-Wl,-z,text,-z,defs,--fatal-warnings"]
    subprocess.run(["cc", *shared, "model.o", "other.o", "-lm", "-lc", "-o", "both.so"], check=True)


@pytest.mark.parametrize(
    ("options", "magic"),
    [
        ("-mtriple=aarch64-linux-gnu", rb"\x7fELF\x02\x01.{10}\x01\x00\xb7\x00"),
        ("-mtriple=arm64-apple-darwin -mcpu=apple-m1", rb"\xcf\xfa\xed\xfe\x0c\x00\x00\x01"),
        ("-mtriple=x86_64-windows-msvc -mcpu=x86-64-v4", rb"\x64\x86"),
    ],
)
def test_an_object_for_another_machine(options, magic):
    fn, (x,) = MODELS["rows and constants"]
    module = opdef.build(function_of(fn, x), f"llvm {options}")
    module.export(Path("new", "folder", "model"))
    data = Path("new/folder/model.o").read_bytes()
    assert re.match(magic, data, re.S) and b"model" in data and b"sinf" in data
    assert re.search(rb"\.pdata|eh_frame|__compact_unwind", data)
    assert sorted(os.listdir("new/folder")) == ["model.h", "model.o"]
    identical(module(x), opdef.build(module.function)(x))  # Here it runs as any other.


@needs_cc
def test_the_header_lists_the_arrays_and_a_name_stays_text():
    pair = opdef.TupleType([opdef.TensorType((2, 3), "float32"), opdef.TensorType((), "int8")])
    x = opdef.var("x */ oops\n#error ??/", pair)
    opdef.build(opdef.Function([x], (opdef.sum(x[0], 1), x[1]))).export("model")
    header = Path("model.h").read_text()
    assert re.findall(r"(\w+puts\[\d\]): (\S+)", header) == [
        ("inputs[0]", "float32[2][3]"),
        ("inputs[1]", "int8"),
        ("outputs[0]", "float32[2]"),
        ("outputs[1]", "int8"),
    ]
    subprocess.run(["cc", "-std=c99", *STRICT, "-fsyntax-only", "model.h"], check=True)


@pytest.mark.parametrize(
    "path", ["my-model", "2x", "model.o", "", "folder/", "naïve", "a b", "a\n", "int", "class"]
    + ["main", "__x", "sinf", "memset", "opdef_scratch", 3]
)  # fmt: skip
def test_a_bad_name_is_refused(path):
    module = opdef.build(function_of(opdef.sin, normal(3)))
    with pytest.raises(opdef.ArgumentError, match="^export: .*(path|name)"):
        module.export(path)
    assert os.listdir() == []


def test_all_that_cannot_be_exported_is_named():
    x, y = opdef.var("x", (4, 4)), opdef.var("y", (opdef.size("n"),))
    by_library = opdef.matmul.using("matmul.library")
    module = opdef.build(opdef.Function([x, y], (by_library(x, x), opdef.nonzero(x), -y)))
    with pytest.raises(opdef.UnsupportedError) as caught:
        module.export("model")
    for part in ("'y'.* not fixed", "Python .matmul", "depends on data .*nonzero"):
        assert re.search(part, str(caught.value))
    with pytest.raises(opdef.UnsupportedError, match="built for llvm, got one for generic"):
        opdef.build(opdef.Function([x], -x), "generic").export("model")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-mtriple=aarch64-linux-gnu -mcpu=znver3", "LLVM knows .* got '-mcpu=znver3'"),
        ("-mtriple=x86_64-linux-gnu -mcpu=i386", "cannot compile for x86_64-.* i386"),
        ("-mtriple=armv7-linux-gnueabihf", "aarch64 or arm64 triple"),
        ("-mtriple=x86_64-linux-gnux32", "64-bit pointers"),
    ],
)
def test_a_machine_that_cannot_be_compiled_for(options, message):
    with pytest.raises(opdef.DispatchError, match=message):
        opdef.build(function_of(opdef.sin, normal(3)), f"llvm {options}").export("model")


def test_a_failed_export_leaves_the_old_files():
    Path("model.o").write_text("old")
    Path("model.h").mkdir()
    with pytest.raises(opdef.ArgumentError, match="model.h: expected a regular file"):
        opdef.build(function_of(opdef.sin, normal(3))).export("model")
    assert Path("model.o").read_text() == "old" and len(os.listdir()) == 2


@needs_cc
def test_the_command(capsys):
    Path("sums.opdef").write_text("fn (%x: Tensor[(batch, 3), float32]) { cumsum(%x, axis=1) }")
    assert main(["export", "sums.opdef", "-o", "model"]) == 1
    assert main(["export", "sums.opdef", "-o", "model", "-s", "rows=5"]) == 1
    assert re.search("not fixed\n.*one of .batch., got 'rows=5'", capsys.readouterr().err)
    assert main(["export", "sums.opdef", "-o", "model", "-s", "batch=5"]) == 0
    x = sample((5, 3), "float32")
    identical(in_c((x,), x)[1], np.cumsum(x, 1))


@needs_cc
def test_the_program_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    python, c = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "c"))
    exec(python, {})
    Path("main.c").write_text(c)
    subprocess.run(["cc", *STRICT, "main.c", "lib/drawdown.o", "-lm"], check=True)
    assert subprocess.check_output("./a.out") == b"4 1\n"


@pytest.mark.parametrize("executor", ["graph", "debug"])
def test_a_pickled_module_runs_in_another_process(executor):
    pytest.importorskip("cloudpickle")

    @attrs.frozen
    class Scale:
        factor: int

    scaled = opdef.define(Scale, name="exported_scaled")(lambda attrs, x: attrs.factor * x)
    x = opdef.var("x", (opdef.size("n"), 3), "int64")
    y = scaled(opdef.cumsum(x, 0), 2) + np.arange(3)
    module = opdef.build(opdef.Function([x], y), "llvm -keys=mine", executor)
    values = sample((4, 3), "int64")
    module(values)
    worker = (
        "import pickle, sys; m, x = pickle.load(sys.stdin.buffer); print(m(x).tolist(), m.target)"
    )
    sent = pickle.dumps((module, values))
    done = subprocess.run([sys.executable, "-c", worker], input=sent, capture_output=True)
    expected = (2 * np.cumsum(values, 0) + np.arange(3)).tolist()
    assert done.stdout.decode().strip() == f"{expected} {module.target}", done.stderr
    assert type(pickle.loads(sent)[0]) is type(module)


def test_a_deep_graph_and_a_gradient_pickle():
    y = x = opdef.var("x", (3,), "float64")
    for _ in range(400):
        y = y + 1
    slope = opdef.grad(opdef.Function([x], opdef.sum(y * y)))
    module = opdef.build(opdef.Function([x], slope(x)), "generic")
    values = np.arange(3.0)
    identical(pickle.loads(pickle.dumps(module))(values), 2 * values + 800)


def test_the_gradient_of_a_python_function_pickles():
    pytest.importorskip("cloudpickle")
    values = np.arange(3.0)
    module = opdef.build(function_of(opdef.grad(lambda x: topi.sum(x * x)), values), "generic")
    identical(pickle.loads(pickle.dumps(module))(values), 2 * values)
