"""Tests and times opdef on a GPU within a time limit, and writes one report in Markdown.

Each step is a process of its own, so a crash or a hang costs that step alone. Only CuPy is needed,
or wgpu for `--target vulkan` and `metal`: a step whose tool is missing is reported as skipped.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).resolve().parent.parent

_QUIET = ["-q", "--tb=short", "-p", "no:cacheprovider"]
_FIND_GPU = "from topi.cuda.gpu import Gpu; Gpu().require()"
_SANITIZERS = ["memcheck", "racecheck", "synccheck"]
_PACKAGES = ("cupy", "nvidia-cuda", "nvidia-cublas", "numpy", "torch", "jax", "wgpu")
_GRACE_SECONDS = 3
_MAX_CHARACTERS = 30_000  # Of one step's output. Its middle is left out.


class Step(NamedTuple):
    """A command. If `missing` names something, it is not run."""

    name: str
    command: Sequence[str]
    missing: str = ""


class Phase(NamedTuple):
    """Steps that run at the same time, until the share `ends_at` of the whole time has passed.

    If a step of a `gate` does not pass, no later phase runs.
    """

    steps: Sequence[Step]
    ends_at: float
    gate: bool = False


class Outcome(NamedTuple):
    """`status` is "passed", or begins with "failed", "out of time" or "skipped"."""

    step: Step
    status: str
    seconds: float = 0
    output: str = ""


def phases() -> list[Phase]:
    """What runs on this machine. The benchmarks come last, and have the GPU to themselves."""
    python = [sys.executable, "-u", "-m"]
    smoke = [*python, "benchmarks.gpu_smoke"]
    # Under xdist, a test that ends its CUDA context gets its process replaced.
    pytest = [*python, "pytest", "-m", "gpu", "-n", "auto", "--maxprocesses=12", *_QUIET]
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    # CuPy probes the driver with calls that may fail, which is no fault of a kernel.
    sanitized = ["--error-exitcode", "1", "--report-api-errors", "no", *smoke]
    checks = [
        Step("nvidia-smi", ["nvidia-smi"], "" if shutil.which("nvidia-smi") else "nvidia-smi"),
        Step("Each kernel family", smoke),
        Step("The tests", pytest, _absent()),
        *(
            Step(
                f"compute-sanitizer {tool}",
                [sanitizer or "", "--tool", tool, *sanitized],
                "" if sanitizer else "compute-sanitizer",
            )
            for tool in _SANITIZERS
        ),
    ]
    return [
        # With no GPU, pytest would skip every test and report success.
        Phase([Step("A GPU is found", [sys.executable, "-c", _FIND_GPU])], 0.2, gate=True),
        Phase(checks, 0.5),
        Phase([Step("Benchmarks", [*python, "benchmarks.gpu"])], 0.98),
    ]


def wgpu_phases(target: str) -> list[Phase]:
    """The same for `vulkan` or `metal`."""
    python = [sys.executable, "-u", "-m"]
    pytest = [*python, "pytest", *_QUIET]
    checks = [
        Step("Each kernel family", [*python, "benchmarks.gpu_smoke", "--target", target]),
        Step("tests/wgsl", [*pytest, "tests/wgsl"], _absent()),
        Step("The cross-target tests", [*pytest, "-m", "wgsl", "tests"], _absent()),
    ]
    timings = [*python, "benchmarks.wgsl", target]
    return [
        Phase([Step("An adapter is found", [*timings, "--name"])], 0.2, gate=True),
        Phase(checks, 0.8),
        Phase([Step("Benchmarks", timings)], 0.98),
    ]


def _absent() -> str:
    return " and ".join(x for x in ("xdist", "hypothesis") if not importlib.util.find_spec(x))


def run(steps: Sequence[Step], deadline: float) -> Iterator[Outcome]:
    """Run `steps` together, until `time.monotonic()` reaches `deadline`. Each comes as it ends."""
    start, running = time.monotonic(), []
    with ExitStack() as stack:
        for step in steps:
            if step.missing:
                yield Outcome(step, f"skipped: needs {step.missing}")
                continue
            log = stack.enter_context(tempfile.TemporaryFile())
            try:
                process = _start(step.command, log)
            except OSError as error:
                yield Outcome(step, f"failed: {error}")
                continue
            stack.callback(_stop, process)
            running.append((step, process, log))
        while running:
            time.sleep(0.05)
            for step, process, log in running[:]:
                code = process.poll()
                if code is None and time.monotonic() < deadline:
                    continue
                _stop(process)
                running.remove((step, process, log))
                status = {None: "out of time", 0: "passed"}.get(code, f"failed: exit status {code}")
                log.seek(0)
                output = log.read().decode(errors="replace")
                yield Outcome(step, status, time.monotonic() - start, output)


def _start(command: Sequence[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env={**os.environ, "PYTHONIOENCODING": "utf-8"},
        start_new_session=True,
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End `process` with its children: a sanitizer's would keep the GPU busy."""
    if process.poll() is not None:
        return
    if os.name == "posix":
        process.send_signal(signal.SIGINT)  # On this, pytest still prints its failures.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    else:
        process.kill()
    with suppress(subprocess.TimeoutExpired):  # A hung driver may hold on to it.
        process.wait(1)


@cache
def _versions() -> str:
    installed = {f"{x.name} {x.version}" for x in importlib.metadata.distributions()}
    return ", ".join(sorted(x for x in installed if x.lower().startswith(_PACKAGES)))


def report(outcomes: Sequence[Outcome]) -> str:
    """The machine, a table of the steps, and then each one's output."""
    lines = [
        "# opdef on a GPU\n",
        f"{platform.platform()}; Python {platform.python_version()}; {_versions()}\n",
        "| Step | Result | Seconds |\n|---|---|---|",
        *(f"| {x.step.name} | {x.status} | {x.seconds:.0f} |" for x in outcomes),
    ]
    for step, _, _, output in outcomes:
        if len(output) > _MAX_CHARACTERS:
            half = _MAX_CHARACTERS // 2
            output = f"{output[:half]}\n[...]\n{output[-half:]}"
        if output:
            lines.append(f"\n## {step.name}\n\n~~~~\n{output.rstrip()}\n~~~~")
    return "\n".join(lines) + "\n"


def run_all(plan: Sequence[Phase], seconds: float, path: Path) -> list[Outcome]:
    """Run every phase. The report at `path` is brought up to date as steps end."""
    start, outcomes = time.monotonic(), []
    path.write_text(report(outcomes), "utf-8")
    for steps, ends_at, gate in plan:
        for outcome in run(steps, start + ends_at * seconds):
            outcomes.append(outcome)
            path.write_text(report(outcomes), "utf-8")
            print(f"{outcome.step.name}: {outcome.status}", flush=True)
        if gate and any(x.status != "passed" for x in outcomes[-len(steps) :]):
            break
    return outcomes


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit on the whole run")
    parser.add_argument("--target", choices=["cuda", "vulkan", "metal"], default="cuda")
    options = parser.parse_args(arguments)
    plan = phases() if options.target == "cuda" else wgpu_phases(options.target)
    outcomes = run_all(plan, 60 * options.minutes, options.output)
    print(f"The report is in {options.output}")
    return int(any(not x.status.startswith(("passed", "skipped")) for x in outcomes))


if __name__ == "__main__":
    sys.exit(main())
