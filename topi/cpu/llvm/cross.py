"""The machine that a target's `-mtriple` and `-mcpu` name."""

import subprocess
import sys
from functools import cache

import llvmlite.binding as llvm

from topi.cpu.llvm.machine import SAMPLE, Machine, features_in, host, uses_llvm
from topi.errors import DispatchError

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
