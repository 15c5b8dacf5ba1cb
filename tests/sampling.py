"""A pytest plug-in that picks the tests of a run, since all of them take hours.

A plain run takes a sample that the commit picks, so no case is left out for ever. `--until` takes
the other tests in an order that the commit picks, for as long as there is time.
"""

import hashlib
import os
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest
from support import TARGETS

ROOT = Path(__file__).parents[1]
SAMPLE = "OPDEF_TEST_SAMPLE"

_SWEEP_THINNING = 3  # A plain run takes one case in this many times n of a `sweep(n)`.
_ONE_IN_EMULATED = 8  # Of the cross-target tests on the emulator, whose kernels wait for g++.
_ONE_IN_WGSL = 60  # Of the cross-target tests on lavapipe, which compiles more slowly still.
_LATE = "the time that --until gives is up"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run every test, and not a sample")
    parser.addoption(
        "--until",
        type=float,
        metavar="UNIX_TIME",
        help="run the tests marked ci, and then others that a plain run leaves out until this time",
    )


def commit(root):
    """The commit that is checked out at `root`. A copy with no .git gets a digest of its code."""
    if (root / ".git").exists():
        command = ["git", "-c", "safe.directory=*", "rev-parse", "--short=12", "HEAD"]
        return subprocess.check_output(command, cwd=root, text=True).strip()
    folders = (root / name for name in ("opdef", "strategies", "topi", "tests"))
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def pytest_configure():
    if SAMPLE not in os.environ:  # xdist's workers inherit it.
        os.environ[SAMPLE] = commit(ROOT)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--slow"):
        terminalreporter.line(
            f"This run took a sample. {SAMPLE}={os.environ[SAMPLE]} repeats it, and "
            "`pytest --slow FILE::TEST` runs every case of one test."
        )


def _rank(item):
    """A number that is random for each pair of a sample and a test."""
    return int(hashlib.sha256(f"{os.environ[SAMPLE]} {item.nodeid}".encode()).hexdigest(), 16)


def _one_in(item):
    if item.get_closest_marker("wgsl"):
        return _ONE_IN_WGSL
    return _ONE_IN_EMULATED if "target" in item.fixturenames and "emulator" in item.name else 1


def _plain_sample(items):
    """The tests of a plain run. Each sweep keeps at least one case for each quick target."""
    quick = [item for item in items if not item.get_closest_marker("slow")]
    kept = {item for item in quick if _rank(item) % _one_in(item) == 0}
    sweeps = defaultdict(list)
    for item in sorted(quick, key=_rank):
        if marker := item.get_closest_marker("sweep"):
            target = next((x for x in TARGETS if x in item.name.partition("[")[2]), None)
            sweeps[item.path, item.originalname, target, *marker.args].append(item)
    for (*_, n), cases in sweeps.items():
        kept -= set(cases) - set(cases[:: n * _SWEEP_THINNING])
    return kept


def _is_required(item):
    return bool(item.get_closest_marker("ci")) and not item.get_closest_marker("wgsl")


def pytest_collection_modifyitems(config, items):
    # A slow cross-target test would take lavapipe hours.
    kept = [x for x in items if not (x.get_closest_marker("slow") and x.get_closest_marker("wgsl"))]
    if config.getoption("--until"):
        done = _plain_sample(kept)
        rest = [x for x in kept if x not in done and not x.get_closest_marker("large")]
        kept = sorted(rest, key=lambda item: 0 if _is_required(item) else _rank(item))
    elif not config.getoption("--slow"):
        kept = list(filter(_plain_sample(kept).__contains__, kept))
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Past the time of `--until`, skip each test that CI does not require, also one under way."""
    if (end := item.config.getoption("--until")) and not _is_required(item):
        if (left := end - time.time()) <= 0:
            pytest.skip(_LATE)
        signal.signal(signal.SIGALRM, lambda *_: pytest.skip(_LATE))
        signal.setitimer(signal.ITIMER_REAL, left, 5)  # It repeats, as a test may catch the skip.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test that the alarm broke into may fail in any way, so it counts as skipped."""
    end = item.config.getoption("--until")
    if end and (call.when == "call" or call.excinfo):
        signal.setitimer(signal.ITIMER_REAL, 0)
    report = yield
    if end and report.failed and time.time() >= end and not _is_required(item):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, _LATE)
    return report
