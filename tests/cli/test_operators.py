import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import unavailable

import opdef

DOCS = Path(__file__).parents[2] / "docs"
MINE = '''
import opdef

@opdef.define
def doubled(x):
    """Twice x | or *so*."""
    return x + x

less = opdef.define_scan("running_less", lambda a, b: a - b, 0, associative=True)
'''


def test_list(command):
    assert [line.split()[0] for line in command("list").out.splitlines()] == opdef.list_ops()


@pytest.mark.parametrize("source", ["mine.py", "mine"])
@pytest.mark.parametrize("text", [MINE, "\ufeff" + MINE.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_a_file_or_a_module_gives_its_own_operators(command, source, text):
    Path("mine.py").write_bytes(text.encode())
    assert command(f"list {source}").out.splitlines() == [
        "doubled       Twice x | or *so*.",
        "running_less  The scan `running_less`.",
    ]


def test_a_capital_suffix_and_a_terminal_that_lacks_a_letter(command, monkeypatch):
    Path("MINE.PY").write_text(MINE.replace("Twice", "2 ×"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("list MINE.PY").status == 0
    assert b"doubled       2 \\xd7 x" in sys.stdout.buffer.getvalue()


def test_describe(command):
    out = command("describe cumsum -t llvm -t 'cuda -libs=cub'").out
    assert "exclusive: bool = False" in out and "Relation: scanop_rel" in out
    assert (
        "llvm            cumsum.cpu (plevel 10), cumsum.sequential (plevel 5, conditional)" in out
    )
    assert "cumsum.cub (plevel 15), cumsum.cuda (plevel 10), cumsum.serial" in out


def test_every_built_in_can_be_described(command):
    for name in opdef.ops.__all__:
        assert f"{name}.generic" in command(f"describe {name}").out


def test_check_goes_on_past_a_failure_and_ends_with_a_status(command):
    Path("mine.py").write_text(MINE)
    status, out, _ = command("check mine.py negative -t generic")
    assert status == 1
    assert out.startswith("[1/3] doubled ... ok") and "[2/3] running_less ... FAILED" in out
    assert "not associative" in out and out.endswith("2 passed, 1 failed: running_less\n")
    status, out, _ = command("check -i mine.py doubled -t generic -v")
    assert status == 0 and "doubled.generic on generic" in out


def test_check_takes_examples_and_attrs(command):
    np.save("x.npy", np.ones((2, 3), "int8"))
    assert command("check take -e x.npy -e [0,1] -a axis=1 -t generic").status == 0
    status, out, _ = command("check sum -e x.npy -a axis=2 -a dtype=int8 -t generic")
    assert status == 1 and "int8 of shape (2, 3)" in out and "axis=2, dtype='int8'" in out


def test_keyword_only_inputs_go_by_name(command, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", "")
    status, out, _ = command("check sum -e [1.5,2] -e by=[0.5,1] -a num_groups=2 -t generic")
    assert status == 1 and "by: expected" in out
    out = command("tune cummin int16[9] by=int8[9] window=3 -t generic").out
    assert "cummin(Tensor[(9,), int16], Tensor[(9,), int8], " in out


def test_targets(command):
    lines = {line.split("  ")[0]: line for line in command("targets").out.splitlines()}
    for target in ("generic", "llvm", "cuda -device=emulator", "cuda", "metal"):
        assert " ".join((unavailable(target) or "works").split()) in lines[target]


def test_the_reference_of_a_users_file_keeps_text_as_text(command):
    Path("mine.py").write_text(MINE)
    assert "| `doubled(x)` | Twice x \\| or \\*so\\*. |" in command("reference mine.py").out


def test_the_operator_reference_is_current():
    done = subprocess.run([sys.executable, "-m", "opdef", "reference"], capture_output=True)
    page = (DOCS / "operators.md").read_text(encoding="utf-8")
    assert done.stdout.decode().splitlines() == page.splitlines(), "run: python -m tools.regenerate"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("describe cumsun", "", "did you mean 'cumsum'?"),
        ("check cumsun", "", "is not a .py file, a module or an operator; did you mean 'cumsum'?"),
        ("check absent.py", "", "absent.py: No such file or directory"),
        ("check mine.py", "x = 1", "mine.py defines no operator"),
        ("check mine.py", "x = (", "SyntaxError: '(' was never closed (mine.py, line 1)"),
        ("check mine.py", "\n1 / 0", 'mine.py", line 2\n    1 / 0'),
        ("check mine", "import absent", "No module named 'absent'"),
        ("check mine.py", "raise SystemExit(0)", "mine.py exits when it is imported"),
        ("check exp -t rocm", "", "no back end"),
        ("check exp -t cpu", "", "did you mean 'llvm'?"),
        ("check sum -a axs=0", "", "the attrs are axis, dtype, keepdims"),
        ("check exp log -e 1", "", "--example goes with one operator"),
        ("check exp --seed -1", "", "--seed: expected an int from 0 up"),
    ],
)
def test_a_mistake_gets_a_message(command, line, code, message):
    Path("mine.py").write_text(code)
    status, out, err = command(line)
    assert (status, out) == (1, "")
    assert err.startswith("opdef: ") and message in err and "Traceback" not in err


def test_usage(command):
    assert command("").status == 0 and "describe" in command("").out
    assert command("--version").out == f"opdef {opdef.__version__}\n"
    assert command("lst").status == command("describe").status == 2
    with pytest.raises(opdef.UnknownOpError):
        command("describe absent --traceback")
