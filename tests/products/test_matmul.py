"""`matmul`'s two implementations, and stored programs that name `packed_matmul`."""

from pathlib import Path

import numpy as np
import pytest
from support import run, same, sample

import opdef

HERE = Path(__file__).parent


@pytest.mark.parametrize("shape", [(700, 200), (0, 40)], ids=str)
def test_constant_weights_with_any_number_of_rows(shape):
    weights = sample(shape, "float32")
    x = opdef.var("x", ("n", "t", shape[0]))
    module = opdef.build(opdef.Function([x], x @ opdef.const(weights) + 1))
    for rows in [(1, 1), (3, 7), (0, 2)]:
        a = sample((*rows, shape[0]), "float32", 1)
        same(module(a), a @ weights + 1)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "shapes",
    [((130,), (130, 150)), ((150, 130), (130,)), ((2, 1, 5, 7), (3, 7, 30)), ((7,), (7,))],
    ids=str,
)
def test_batches_and_vectors(quick_target, shapes):
    a, b = (sample(shape, "float32", k) for k, shape in enumerate(shapes))
    same(run(opdef.matmul, a, b), np.asarray(a @ b))


@pytest.mark.parametrize(
    ("target_text", "dtype", "name"),
    [("llvm", "float32", "tiles"), ("llvm -libs=blas", "float32", "library")]
    + [("llvm", "complex64", "library")],
)
def test_the_implementation_that_is_chosen(target_text, dtype, name):
    a, jitted = sample((9, 9), "float32").astype(dtype), opdef.jit(lambda a: opdef.matmul(a, a))
    with opdef.Target(target_text):
        same(jitted(a), a @ a)
    assert f"matmul: matmul.{name}" in jitted.explain()


@pytest.mark.slow
@pytest.mark.ci
def test_tune_tries_tiles_and_the_library(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path))
    a = sample((40, 70), "float32")
    report = str(opdef.tune(opdef.matmul, a, a.T.copy()))
    assert all(part in report for part in ("tile_rows", "block_columns", "matmul.library"))
    assert "disagrees" not in report
    same(opdef.matmul(a, a.T.copy()), a @ a.T)


def test_a_stored_graph_that_names_packed_matmul():
    function = opdef.parse((HERE / "packed_matmul.opdef").read_text(encoding="utf-8"))
    x = sample((4, 3), "float32")
    same(opdef.build(function)(x), x @ np.arange(6, dtype="float32").reshape(3, 2) + 1)
    assert "packed" not in str(function)


@pytest.mark.slow
@pytest.mark.ci
def test_a_saved_torch_program_that_names_packed_matmul():
    torch = pytest.importorskip("torch")
    opdef.to_torch(opdef.matmul)
    model = torch.export.load(HERE / "packed_matmul.pt2").module()
    a, b = torch.rand(2, 3), torch.rand(3, 4)
    torch.testing.assert_close(model(a, b), a @ b)
