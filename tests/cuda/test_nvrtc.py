"""Every family of kernels compiles for real GPUs, by the route that users get. No GPU is needed."""

import re

import pytest
from support import DTYPES

import opdef
import topi
from topi.cuda import backend, codegen
from topi.cuda.codegen import read
from topi.cuda.gpu import Gpu
from topi.cuda.nvrtc import compile_for
from topi.ir.semantics import TRANSCENDENTAL

pytest.importorskip("cupy")


def decay(gate, value):
    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    return topi.scanop((gate, value), compose, (1, 0), axis=1)[1]


def every_function(x):
    binary = {"logaddexp", "power", "arctan2"}
    return sum(getattr(topi, f)(*[x, x + 1][: 1 + (f in binary)]) for f in sorted(TRANSCENDENTAL))


def every_cast(x):
    return tuple(topi.cast(x, dtype) // 3 for dtype in DTYPES)


def cumsum(x):
    return topi.cumsum(x, 1)


def cumprod(x):
    return topi.cumprod(x, 1)


def costly(x):
    return topi.scanop(x, topi.logaddexp, 0, 1, exclusive=True, reverse=True)


def clipped(x):
    return topi.recur(lambda s, x: (topi.maximum(s + x, 0), s), 0, x, axis=1)


LONG, SHORT, COLUMNS = (2, 1 << 20), (4096, 100), (2, 1 << 14, 64)

# Name -> (the compute, its inputs' shape and dtypes, the file of its last kernel).
FAMILIES = {
    "map": (every_cast, SHORT, ["float32"], "map"),
    "gather": (lambda x, i: x[i], (99,), ["int8", "int32"], "map"),
    "transpose": (lambda x: x.T + 1, SHORT, ["float16"], "map"),
    "tiny rows": (cumsum, (4096, 3), ["float32"], "serial"),
    "recurrence": (clipped, SHORT, ["float32"], "serial"),
    "recurrence on columns": (clipped, COLUMNS, ["float64"], "serial"),
    "short rows": (cumsum, SHORT, ["float32"], "scan"),
    "short columns": (cumsum, (9, 100, 3), ["int32"], "scan"),
    "columns": (cumsum, COLUMNS, ["float32"], "scan"),
    **{dtype: (cumsum, LONG, [dtype], "scan") for dtype in DTYPES},
    "product": (cumprod, LONG, ["float32"], "scan"),
    "product on columns": (cumprod, COLUMNS, ["float64"], "scan"),
    "restarts": (lambda x, r: topi.cumprod(x, 1, reset=r), LONG, ["float32", "bool"], "scan"),
    "tuple": (decay, COLUMNS, ["float32"] * 2, "scan"),
    "wide tuple": (decay, LONG, ["float64"] * 2, "scan"),
    "costly": (costly, LONG, ["float32"], "scan"),
    "argmax": (lambda x: topi.argmax(x, 1), LONG, ["float32"], "scan"),
    "sum": (lambda x: topi.sum(x, 1), LONG, ["float32"], "reduce"),
    "sum of short rows": (lambda x: topi.sum(x, 1), SHORT, ["bfloat16"], "tensor_states"),
    "max of columns": (lambda x: topi.max(x, 1), COLUMNS, ["float32"], "reduce"),
    "compaction": (lambda x: topi.compact(x > 0, x), LONG, ["float32"], "scan"),
}


def sources(compute, shape, dtypes):
    """The translation units of a module that is built for a GPU, and never run."""
    wrapper = (lambda x: compute(x)) if len(dtypes) == 1 else (lambda x, y: compute(x, y))
    op = opdef.define(name="compiled_for_a_gpu")(wrapper)
    inputs = [opdef.var(f"x{k}", shape, dtype) for k, dtype in enumerate(dtypes)]
    text = opdef.build(opdef.Function(inputs, op(*inputs)), "cuda").source()
    first_line = text.partition("\n")[0]
    return [first_line + rest for rest in text.split(first_line)[1:]]


def compile_cleanly(source, arch):
    cubin, log = compile_for(source, arch)
    assert cubin.startswith(b"\x7fELF")
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
    return log


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("arch", ["80", "90"])
@pytest.mark.parametrize("name", FAMILIES)
def test_no_warning_and_no_spill(name, arch):
    *case, file = FAMILIES[name]
    units = sources(*case)
    assert units[-1].endswith(read(f"{file}.cu"))
    for source in units:
        assert "0 bytes stack frame" in compile_cleanly(source, arch)


@pytest.mark.parametrize("name", ["float32", "sum"])
def test_compensated_sums_on_a_consumer_card(name, monkeypatch):
    monkeypatch.setattr(Gpu, "slow_float64", lambda self: True)
    (source,) = sources(*FAMILIES[name][:3])
    assert "0 bytes stack frame" in compile_cleanly(source, "86")
    assert b".f64" not in compile_for(source, "990").image


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_transcendental_function(dtype):
    for source in sources(every_function, (99,), [dtype]):
        compile_cleanly(source, "90")


def test_a_failed_compile_shows_the_log():
    with pytest.raises(opdef.DispatchError, match=r'(?s)sm_90.*"nonsense" is undefined'):
        compile_for("__global__ void kernel() { nonsense(); }", "90")


def test_a_gpu_newer_than_nvrtc_gets_ptx_that_cannot_be_contracted():
    (source,) = sources(lambda x, y: x * y + x, (99,), ["float32"] * 2)
    ptx = compile_for(source, "990").image
    assert b".entry kernel" in ptx and ptx.endswith(b"\0")
    assert b"mul.rn.f32" in ptx and b"fma." not in ptx and b".ftz" not in ptx


def test_a_gpu_older_than_nvrtc_is_told_which_extra_to_install(monkeypatch):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    monkeypatch.setattr(nvrtc, "getSupportedArchs", lambda: (75, 80, 90))
    monkeypatch.setattr(nvrtc, "getVersion", lambda: (13, 0))
    with pytest.raises(opdef.DispatchError, match=r"sm_70.*sm_75 or newer.*opdef\[cuda12\]"):
        compile_for("", "70")


def test_numbers_passed_by_value_take_no_stack(monkeypatch):
    def source(kernel, schedule, *_):
        halves = [k for k, dtype in enumerate(kernel.operands) if dtype == "float16"]
        return codegen.source(kernel, schedule, halves)

    monkeypatch.setattr(backend, "_source", source)
    x, number = opdef.var("x", LONG, "float32"), opdef.var("number", (), "float16")
    text = opdef.build(opdef.Function([x, number], opdef.cumsum(x * number, 1)), "cuda").source()
    assert "Immediate<u16> b" in text and "0 bytes stack frame" in compile_cleanly(str(text), "90")
