"""A pytest plug-in that picks the tests of a run, since all of them take hours.

A plain run takes a sample, and `--ci` a few of the slow tests. The commit's code picks both, so no
case is left out for ever.
"""

import hashlib
import os
from collections import defaultdict
from pathlib import Path

from support import TARGETS

ROOT = Path(__file__).parents[1]
SAMPLE = "OPDEF_TEST_SAMPLE"

_SWEEP_THINNING = 5  # A plain run takes one case in this many times n of a `sweep(n)`.
_ONE_IN_EMULATED = 12  # Of the cross-target tests on the emulator, which waits for g++.
_ONE_IN_WGSL = 90  # Of the cross-target tests on lavapipe, which compiles more slowly still.
# A plain run leaves its sample of these tests to `--ci`, as they start processes or compile a lot.
_LEFT_TO_CI = (
    *("tests/checking/", "tests/dask_arrays/", "tests/keys/test_chunks.py", "tests/gallery/"),
    *("tests/cli/", "tests/export/", "tests/tuning/", "tests/cpu/test_process.py"),
    *("tests/onnx_import/", "tests/tensor_states/test_chunk", "tests/tensor_states/test_transit"),
)
_SLOW_IN_CI = 16  # The slow test functions of which `--ci` runs one case each.


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run every test, and not a sample")
    parser.addoption("--ci", action="store_true", help="run tests marked ci, and a few slow ones")


def commit(root):
    """A digest of the code at `root`. A copy with no .git, or a rebase, then has the same name."""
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


def _random(name):
    """A number that is random for each pair of a sample and a `name`."""
    return int(hashlib.sha256(f"{os.environ[SAMPLE]} {name}".encode()).hexdigest(), 16)


def _rank(item):
    return _random(item.nodeid)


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


def _ci_sample(items):
    """One case each of a few slow tests, and the tests marked ci."""
    required = [x for x in items if x.get_closest_marker("ci") and not x.get_closest_marker("wgsl")]
    others = {}
    for item in sorted(set(items) - set(required), key=_rank):
        if {x.name for x in item.iter_markers()} & {"slow", "large", "gpu"} == {"slow"}:
            others.setdefault(f"{item.path.name} {item.originalname}", item)
    chosen = sorted(others, key=_random)[:_SLOW_IN_CI]
    return [*map(others.get, chosen), *required]


def pytest_collection_modifyitems(config, items):
    # A slow cross-target test would take lavapipe hours.
    kept = [x for x in items if not (x.get_closest_marker("slow") and x.get_closest_marker("wgsl"))]
    sample = _plain_sample(kept)
    plain = {x for x in sample if not x.nodeid.startswith(_LEFT_TO_CI)}
    if config.getoption("--ci"):
        wanted = dict.fromkeys([*_ci_sample(kept), *filter(sample.__contains__, kept)])
        kept = [x for x in wanted if x not in plain]
    elif not config.getoption("--slow"):
        named = config.args_source is config.ArgsSource.ARGS
        kept = list(filter((sample if named else plain).__contains__, kept))
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept
