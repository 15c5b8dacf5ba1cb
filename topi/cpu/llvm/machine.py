"""LLVM IR to machine code, for the processor that this process runs on or for another."""

import os
import re
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

from topi.errors import DispatchError
from topi.util import ForkSafeLock, disk
from topi.util.signals import aside

P = ParamSpec("P")
T = TypeVar("T")

_lock = ForkSafeLock()
_unused: list[tuple[Any, Any]] = []
# A digest of LLVM's version, and of this file, which holds its options.
_COMPILER = disk.digest((llvmlite.__version__, llvm.llvm_version_info, Path(__file__).read_bytes()))

SAMPLE = """
define <64 x i8> @bytes(<64 x i8> %x) {
  %y = add <64 x i8> %x, %x
  ret <64 x i8> %y
}
define float @widened(half %x) {
  %y = fpext half %x to float
  ret float %y
}
define float @fused(float %x) {
  %y = fmul contract float %x, %x
  %z = fadd contract float %y, %x
  ret float %z
}
"""
# The instruction in the assembly of `SAMPLE` that shows each feature that kernels care about.
_SIGNS = {"+avx512bw": "vpaddb\t%zmm", "+f16c": "vcvtph2ps", "+fma": "vfmadd"}
_BUFFER = r"(%v\d+) = alloca \[.*"
_IN_MEMORY = r'\g<0>\n  call void asm sideeffect "", "r"(ptr \1)'

_ARCHITECTURES = ("x86_64", "aarch64", "arm64")

# For an unknown processor LLVM only warns, or else ends the process. So another process asks.
_PROBE = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
triple, cpu, source = sys.argv[1:]
module = llvm.parse_assembly(source)
module.triple = triple
target = llvm.Target.from_triple(triple).create_target_machine(cpu, codemodel="default")
if "-p:32:" in str(target.target_data):
    sys.exit("kernels need 64-bit pointers")
target.emit_object(module.clone())
print(target.emit_assembly(module))
"""


def uses_llvm(function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` run while no other thread uses LLVM, and where no signal interrupts it.

    An exception between two lines of llvmlite can make it free an object twice, or keep its lock.
    """

    @wraps(function)
    def guarded(*args: P.args, **named: P.kwargs) -> T:
        def locked() -> T:
            with _lock:
                return function(*args, **named)

        return aside(locked, "opdef-llvm")

    return guarded


class Code:
    """Machine code, which stays loaded for as long as this lives.

    The garbage collector would free an engine and its context in any order, and outside the lock.
    So they are set aside, and the next `load` frees them.
    """

    def __init__(self, engine: Any, context: Any) -> None:
        self.function = uses_llvm(engine.get_function_address)
        self.variable = uses_llvm(engine.get_global_value_address)
        weakref.finalize(self, _unused.append, (engine, context)).atexit = False


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    l2_bytes: int = 1 << 19  # Of one core. The default is for a system that does not say.

    @property
    def vector_bytes(self) -> int:
        """The bytes that kernels treat as one register. Narrower registers are used in pairs."""
        return 64 if "+avx512bw" in self.features else 32

    @property
    def converts_float16(self) -> bool:
        """Whether float16 conversions are instructions, and not calls into a compiler's library."""
        return "+f16c" in self.features or self.triple.startswith(("aarch64", "arm64"))

    def _target(self, **options: Any) -> Any:
        """Make LLVM's target machine. With no `options` it is for code that this process loads."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        system = llvm.Target.from_triple(self.triple)
        options = options or {"jit": True}
        return system.create_target_machine(self.cpu, self.features, opt=2, **options)

    def _emitted(self, source: str, target: Any, as_text: bool = False) -> Any:
        """Optimise `source`, and return its object code, or its assembly if `as_text`.

        LLVM 22 can merge the vector stores to a buffer into invalid code, on which it would abort.
        Such a kernel is optimised again, with its buffers kept in memory.
        """
        emit = target.emit_assembly if as_text else target.emit_object
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            self._optimize(module, target)
            try:
                module.verify()
            except RuntimeError:
                with llvm.parse_assembly(re.sub(_BUFFER, _IN_MEMORY, source), context) as plainer:
                    self._optimize(plainer, target)
                    return emit(plainer)
            return emit(module)

    def _optimize(self, module: Any, target: Any) -> None:
        module.triple, module.data_layout = self.triple, str(target.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        passes = llvm.create_pass_builder(target, options)
        manager = passes.getModulePassManager()
        manager.run(module, passes)
        # llvmlite's own `close` frees nothing here, and each manager holds some 60 KB.
        llvm.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()

    @uses_llvm
    def assembly(self, source: str) -> str:
        return str(self._emitted(source, self._target(), as_text=True))

    @uses_llvm
    def object_file(self, source: str) -> bytes:
        """Compile `source` to position-independent code, for a linker."""
        return bytes(self._emitted(source, self._target(reloc="pic", codemodel="default")))

    @uses_llvm
    def load(self, source: str) -> Code:
        """Compile `source`, or find it in the disk cache, and link it into this process."""
        while _unused:
            for part in _unused.pop():
                part.close()
        key = _COMPILER, *self, source
        data = disk.cached("llvm", key, lambda: self._emitted(source, self._target()))
        # An engine that compiled the module itself would keep most of a megabyte for it.
        context = llvm.create_context()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), self._target())
        engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        engine.finalize_object()
        return Code(engine, context)


@cache
@uses_llvm
def host() -> Machine:
    """This processor. OPDEF_CPU names an older one to generate code for, such as x86-64-v3."""
    triple = llvm.get_process_triple()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    if name := os.environ.get("OPDEF_CPU"):
        cpu, features = name, features_in(Machine(triple, name, "").assembly(SAMPLE))
    return Machine(triple, cpu, features, *_second_level())


def features_in(listing: str) -> str:
    """Return the feature string of a processor, from its assembly `listing` of `SAMPLE`."""
    return ",".join(feature for feature, sign in _SIGNS.items() if sign in listing)


def _second_level() -> Iterator[int]:
    """The bytes of the first core's second-level cache, if Linux tells."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        yield min(max(int(size.rstrip("K\n")) << 10, 1 << 18), 1 << 21)


@cache
def machine_for(triple: str | None, cpu: str | None) -> Machine:
    """Return the `Machine` named, by default the host. A `triple` alone means a generic CPU."""
    if triple is None and cpu in (None, "native"):
        return host()
    triple = triple or host().triple
    architecture = triple.partition("-")[0]
    if architecture not in _ARCHITECTURES:
        raise DispatchError(
            f"target: expected an x86_64, aarch64 or arm64 triple, got '-mtriple={triple}'"
        )
    parts = uses_llvm(llvm.get_triple_parts)(triple)
    if parts.Vendor == "unknown" != parts.OS:  # The compiler takes no short form, as GCC's are.
        triple = f"{architecture}-unknown-{parts.OS}-{parts.Env}"
    command = [sys.executable, "-P", "-c", _PROBE, triple, cpu or "", SAMPLE]
    done = subprocess.run(command, capture_output=True, text=True)
    if cpu and "not a recognized processor" in done.stderr:
        raise DispatchError(
            f"target: expected a processor that LLVM knows for {triple}, got '-mcpu={cpu}'"
        )
    if done.returncode:
        reason = "".join(done.stderr.strip().splitlines()[-1:])
        raise DispatchError(f"target: LLVM cannot compile for {triple} {cpu or ''}: {reason}")
    return Machine(triple, cpu or "", features_in(done.stdout))
