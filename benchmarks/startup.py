"""What opdef costs before it is warm, and the memory that a scan needs.

Each figure is the median of several new processes: with the disk cache off, and with all in it.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
from importlib.resources import files

from benchmarks.harness import duration

RUNS = 9
_SLOW = 0.5  # Seconds. A step that takes longer is run three times.
_CLOCK = """
import time, attrs, numpy as np
def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
"""
_LOADED = """
import opdef
x = np.ones((64, 4096), "float32")
opdef.negative(x)
"""
TIMES = {
    "`import opdef`, after NumPy and attrs": "print(timed(lambda: __import__('opdef')))",
    "The very first call, which loads LLVM": """
        import opdef
        print(timed(lambda: opdef.negative(np.ones(9))))
    """,
    "The import and a first cumsum together": """
        print(timed(lambda: __import__("opdef").cumsum(np.ones(4096, "float32"))))
    """,
    "First call of cumsum": _LOADED + "print(timed(lambda: opdef.cumsum(x)))",
    "First call of cumprod": _LOADED + "print(timed(lambda: opdef.cumprod(x)))",
    "First call of logcumsumexp": _LOADED + "print(timed(lambda: opdef.logcumsumexp(x)))",
    "First call of Mamba's selective scan, both passes": _LOADED
    + """
from examples import mamba
arrays = [x.numpy() for x in mamba.random_inputs(2, 64, 256, 16)]
def both_passes():
    results, pull = opdef.vjp(mamba.selective_scan, *arrays)
    pull(results)
print(timed(both_passes))
""",
    "cumsum of a size not seen before": _LOADED
    + """
rows = [x[0, :n] for n in range(100, 600)]
print(sorted(timed(lambda: opdef.cumsum(row)) for row in rows)[len(rows) // 2])
""",
}
EXTRA_MEMORY = """
import resource, opdef
x, out = np.ones((2, 1 << 27), "float32")
opdef.cumsum(x[: 1 << 20], out=out[: 1 << 20])
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.
before = peak()
opdef.cumsum(x, out=out)
print((peak() - before) / x.nbytes)
"""


def median(program: str, cache: str = "") -> float:
    """Of what `program` prints. A first run, which does not count, fills the `cache` folder."""
    command = [sys.executable, "-c", _CLOCK + textwrap.dedent(program)]

    def run() -> float:
        return float(subprocess.check_output(command, env=os.environ | {"OPDEF_CACHE_DIR": cache}))

    return statistics.median(run() for _ in range(RUNS if run() < _SLOW else 3))


if __name__ == "__main__":
    for package in ("opdef", "strategies", "topi"):  # As pip does when it installs them.
        compileall.compile_dir(str(files(package)), quiet=1)
    print("| Step | No disk cache | From the disk cache |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, program in TIMES.items():
            cold, warm = (duration(median(program, cache)) for cache in ("", folder))
            print(f"| {name} | {cold} | {warm} |", flush=True)
    print(f"\nPeak memory that a cumsum of 512 MiB adds: {median(EXTRA_MEMORY):.3%} of its input")
