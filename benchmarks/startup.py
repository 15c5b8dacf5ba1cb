"""What opdef costs before it is warm, and the memory that a scan needs.

Each figure is the median of several new processes.
"""

import compileall
import statistics
import subprocess
import sys
import textwrap
from importlib.resources import files

from benchmarks.harness import duration

RUNS = 9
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
    "First call of cumsum": _LOADED + "print(timed(lambda: opdef.cumsum(x)))",
    "First call of cumprod": _LOADED + "print(timed(lambda: opdef.cumprod(x)))",
    "First call of logcumsumexp": _LOADED + "print(timed(lambda: opdef.logcumsumexp(x)))",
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


def median(program: str) -> float:
    command = [sys.executable, "-c", _CLOCK + textwrap.dedent(program)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(RUNS))


if __name__ == "__main__":
    for package in ("opdef", "strategies", "topi"):  # As pip does when it installs them.
        compileall.compile_dir(str(files(package)), quiet=1)
    print("| Step | Cost |\n|---|---|")
    for name, program in TIMES.items():
        print(f"| {name} | {duration(median(program))} |", flush=True)
    print(
        f"| Peak memory that a cumsum of 512 MiB adds | {median(EXTRA_MEMORY):.3%} of its input |"
    )
