import io
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import same

import opdef

GRAPH = """\
fn (%x: Tensor[(batch, 3), float32], %scale: Tensor[(), float32]) {
  (cumsum(multiply(%x, %scale), axis=1), nonzero(%x))
}
"""
X = np.array([[1, 0, 2], [0, 3, 4]], "float32")
SUMS = np.cumsum(2 * X, 1)


@pytest.fixture(autouse=True)
def _files(command):
    Path("g.opdef").write_text(GRAPH)
    np.save("x.npy", X)
    np.save("scale.npy", np.float32(2))
    np.savez("both.npz", x=X, scale=np.float32(2))


def test_run_on_every_target(command, target):
    assert command(f"run g.opdef x.npy scale=2 -t '{target}' -o a.npy -o b.npy") == (0, "", "")
    same((np.load("a.npy"), np.load("b.npy")), (SUMS, np.argwhere(X)))


@pytest.mark.parametrize(
    "inputs", ["x.npy scale.npy", "scale.npy x=x.npy", "both.npz", "scale=2 x=[[1,0,2],[0,3,4]]"]
)
def test_the_ways_to_give_inputs(command, inputs):
    assert command(f"run g.opdef -o out.npz {inputs}").status == 0
    with np.load("out.npz") as results:
        same(tuple(results[name] for name in ("result.0", "result.1")), (SUMS, np.argwhere(X)))


def test_files_as_other_systems_save_them(command):
    plain = command("run g.opdef x.npy scale=2")
    assert plain.out.startswith(f"result.0: Tensor[(2, 3), float32]\n{SUMS}\n")
    Path("G 2.txt").write_bytes(("\ufeff" + GRAPH.replace("\n", "\r\n")).encode())
    np.save("a=b.npy", np.asfortranarray(X.astype(">f4")))
    assert command("run 'G 2.txt' a=b.npy scale=2") == plain


def test_bfloat16_and_empty_arrays_go_in_and_out(command):
    Path("h.opdef").write_text("fn (%x: Tensor[(n,), bfloat16]) { cumsum(%x) }")
    for values, sums in (([1, 2], [1, 3]), ([], [])):
        np.save("x.npy", np.array(values, ml_dtypes.bfloat16))
        assert command("run h.opdef x.npy -o x.npy").status == 0
        assert np.load("x.npy").view(ml_dtypes.bfloat16).tolist() == sums


def test_a_graph_of_a_users_operators(command):
    Path("mine.py").write_text("import opdef\nopdef.define_scan('ors', lambda a, b: a | b, 0)")
    Path("h.opdef").write_text("fn (%x: Tensor[(n,), uint8]) { ors(%x) }")
    assert "no operator is named 'ors'" in command("run h.opdef x=[1,2]").err
    assert command("run h.opdef x=[1,2] -i mine.py").out == "result: Tensor[(2,), uint8]\n[1 3]\n"


def test_show_explain_and_profile(command):
    assert command("show g.opdef -o typed.opdef").status == 0
    typed = opdef.parse(Path("typed.opdef").read_text())
    assert typed.ret_type == opdef.infer_type(opdef.parse(GRAPH)).ret_type
    assert command("show g.opdef --dot").out.startswith("digraph")
    assert "cumsum.cuda" in command("explain g.opdef -t cuda").out
    assert "__global__" in command("explain g.opdef -t cuda --source").out
    assert "Tensor[(2, 3), float32]" in command("explain g.opdef both.npz").out
    assert "scan: multiply.generic, cumsum.cpu" in command("profile g.opdef both.npz").out


def test_an_onnx_model(command):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["" : 14]>
    sums (float[n, 3] x, int64 axis) => (float[n, 3] y) { y = CumSum(x, axis) }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    assert command("run m.onnx x.npy axis=0 -o out.npz").status == 0
    with np.load("out.npz") as results:
        same(results["y"], np.cumsum(X, 0))
    assert "cumsum.cpu" in command("explain m.onnx x.npy axis=1").out
    Path("m.onnx").write_text("not a model")
    assert "m.onnx is not an ONNX model" in command("show m.onnx").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.opdef", "absent.opdef: No such file or directory"),
        ("run x.npy", "x.npy: expected text in UTF-8"),
        ("show typo.opdef", "typo.opdef, line 2, column 4: no operator is named 'cumsun'"),
        ("show axis.opdef", "axis 5 is out of range"),
        ("run g.opdef x.npy", "the input 'scale' is missing; the inputs are (x: Tensor"),
        ("run g.opdef x.npy x.npy x.npy", "got 3 inputs"),
        ("run g.opdef both.npz scale=1", "the input 'scale' is given twice"),
        ("run g.opdef x.npy scal=1", "no input is named 'scal'"),
        ("run g.opdef x=both.npz", "an .npz names its own arrays"),
        ("run g.opdef scale.npy x.npy", "x: expected Tensor[(batch, 3), float32], got Tensor[()"),
        ("run g.opdef x=[[1,2]] scale=1", "x: expected shape (batch, 3), got (1, 2)"),
        ("run g.opdef g.opdef scale=1", "g.opdef: expected a whole .npy or .npz file"),
        ("run g.opdef cut.npy scale=1", "cut.npy: expected a whole .npy or .npz file"),
        ("run g.opdef objects.npy scale=1", "objects.npy: expected a whole .npy or .npz file"),
        ("run g.opdef both.npz -t rocm", "no back end"),
        ("run g.opdef both.npz -o x.npy", "a different .npy for each of (result.0, result.1)"),
        ("run g.opdef both.npz -o x.npy -o absent/b.npy", "cannot write absent/b.npy"),
        ("run g.opdef both.npz -o x.npy -o .", ".: expected a regular file"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(command, line, message):
    Path("typo.opdef").write_text(GRAPH.replace("cumsum", "cumsun"))
    Path("axis.opdef").write_text(GRAPH.replace("axis=1", "axis=5"))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("objects.npy", np.array([{}]))
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    status, out, err = command(line)
    assert (status, out) == (1, "") and err.startswith("opdef: ") and message in err
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_a_write_that_fails_halfway_leaves_the_old_file(command, monkeypatch):
    def full(file, array):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = sorted(os.listdir()), Path("both.npz").read_bytes()
    monkeypatch.setattr(np, "save", full)
    assert "cannot write both.npz: No space left" in command("run g.opdef both.npz -o both.npz").err
    assert (sorted(os.listdir()), Path("both.npz").read_bytes()) == before


@pytest.mark.parametrize("line", ["show", "show --dot", "explain --dot"])
def test_a_graph_is_printed_in_utf_8_under_any_locale(command, monkeypatch, line):
    Path("key.opdef").write_text("fn (%clé: Tensor[(2,), int8]) { abs(%clé) }", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command(f"{line} key.opdef").status == 0
    assert "clé".encode() in sys.stdout.buffer.getvalue()
