"""Targets as plug-ins: registering one, entry points, refusals, and the conformance tests."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import same

import opdef
import topi
from opdef import testing
from opdef.checking import conformance
from strategies import kinds
from topi.generic.backend import GenericBackend

EXAMPLE = Path(__file__).parents[2] / "examples" / "python_target"
X = np.arange(5, dtype="f4")

test_llvm_conforms = testing.conformance_tests("llvm", complete=True)
test_the_emulator_conforms = pytest.mark.slow(
    testing.conformance_tests("cuda -device=emulator", complete=True)
)
test_cuda_conforms = pytest.mark.gpu(testing.conformance_tests("cuda", complete=True))


@pytest.fixture(autouse=True)
def _own_targets():
    before = set(kinds._kinds)
    yield
    for kind in set(kinds._kinds) - before:
        del kinds._kinds[kind]
        kinds._loaded.pop((kind, None), None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution with these entry points, and a module, on the path."""

    def install(entries, **modules):
        info = tmp_path / "plugin-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
        lines = [f"{name} = {value}" for name, value in entries.items()]
        (info / "entry_points.txt").write_text("\n".join(["[opdef.targets]", *lines]))
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    return install


class Counting(GenericBackend):
    kind = topi.Backend.kind
    kernels = (topi.MapKernel, topi.ScanKernel)
    dtypes = ("float32", "int32")
    binds = 0

    def bind(self, launches):
        self.binds += 1
        return super().bind(launches)


@pytest.mark.parametrize("given", [Counting, Counting(), lambda: Counting()])
@pytest.mark.parametrize("keys", [("mine",), ("cpu",), ("cuda", "gpu")])
def test_a_registered_target_runs_operators_whatever_its_keys(given, keys):
    kind = f"mine{id(given)}{keys[0]}"
    opdef.register_target(kind, given, keys)
    assert opdef.Target(f"{kind} -keys=a").keys == ("a", *keys)
    x = opdef.to_device(X.astype("i4"), kind)
    same(opdef.cumsum(x, target=kind), x.cumsum(dtype="i4"))
    assert kinds.backend_of(kind, None).binds


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (
            lambda x: opdef.cumsum(x),
            r"cumsum.generic needs float64 arithmetic, which the target fe",
        ),
        (lambda x: x.astype("int8"), "needs int8 arrays"),
        (lambda x: topi.recur(lambda h, x: (h + x, h), 0.0, x, axis=0)[1], "needs a RecurKernel"),
    ],
)
def test_what_a_back_end_lacks_is_refused_before_anything_runs(fn, message):
    opdef.register_target("few", backend := Counting())
    with pytest.raises(opdef.UnsupportedError, match=message):
        opdef.jit(lambda x: (x[::2] + 1, fn(x)))(X, target="few")
    assert not backend.binds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("two words", Counting), "kind: expected one word"),
        (("mine", "Counting"), "backend: expected a topi.Backend"),
        (("mine", Counting, "cpu"), "keys: expected a list of words"),
        (("llvm", Counting), "llvm already has a back end"),
        (("rocm", Counting, ["other"]), "rocm has the keys"),
    ],
)
def test_a_bad_registration_is_explained(arguments, message):
    with pytest.raises(opdef.DefinitionError, match=message):
        opdef.register_target(*arguments)


def test_a_target_for_dispatch_can_get_a_back_end_later():
    opdef.register_target("later", None, ["later"])
    with pytest.raises(opdef.DispatchError, match="later has no back end"):
        opdef.negative(X, target="later")
    opdef.register_target("later", Counting)
    same(opdef.negative(X, target="later"), -X)


def test_entry_points_load_on_first_use(install):
    module = """
import opdef
from topi.generic.backend import GenericBackend as Backend
def register(): opdef.register_target("called", Backend, ["cpu"])
"""
    entries = {"named": "plug:Backend", "called": "plug:register", "idle": "plug", "bad": "nowhere"}
    install(entries, plug=module)
    with pytest.raises(opdef.DispatchError, match="did you mean 'named'"):
        opdef.Target("naned")
    same(opdef.negative(X, target="named"), -X)
    assert opdef.Target("called").keys == ("cpu",)
    with pytest.raises(opdef.DispatchError, match="its entry point plug does not register it"):
        opdef.Target("idle")
    with pytest.raises(opdef.DispatchError, match="nowhere raises ModuleNotFoundError"):
        opdef.Target("bad")


def test_the_example_package(install):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    source = (EXAMPLE / "python_target.py").read_text()
    install(project["entry-points"]["opdef.targets"], python_target=source)
    same(opdef.cumsum(X, target="python"), X.cumsum())
    with pytest.raises(opdef.UnsupportedError, match="needs erf"):
        opdef.erf(X, target="python")


def test_the_conformance_tests_find_a_wrong_back_end():
    class Forgetful(GenericBackend):
        def bind(self, launches):
            return super().bind([x for x in launches if x.kernel.fault is None])

    opdef.register_target("forgetful", Forgetful)
    with pytest.raises(AssertionError):
        conformance.CASES["bounds_checks-7"](opdef.Target("forgetful"))


@pytest.mark.parametrize("listed", [True, False])
def test_a_plug_in_gets_the_keyed_kernels_that_it_lists(listed):
    keyed, seen = {topi.KeyedKernel, topi.WindowKernel, topi.LeastKernel}, set()
    cpu = kinds.backend_of("llvm", None)

    class Forwarding(topi.Backend):
        kernels = (object, *keyed) if listed else topi.Backend.kernels
        scratch_bytes = cpu.scratch_bytes

        def bind(self, launches):
            seen.update(type(launch.kernel) for launch in launches)
            return cpu.bind(launches)

    opdef.register_target(kind := f"forwarding{listed}".lower(), Forwarding, ["mine"])
    with opdef.Target(kind):
        same(opdef.cumsum(X, by=np.array([0, 1, 0, 1, 0])), np.float32([0, 1, 2, 4, 6]))
        same(opdef.cumsum(X, window=2), np.float32([0, 1, 3, 5, 7]))
        same(opdef.topk(X, 2), (np.float32([4, 3]), np.array([4, 3])))
    assert seen & keyed == (keyed if listed else set())
