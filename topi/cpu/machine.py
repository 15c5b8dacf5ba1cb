"""LLVM IR to machine code, for the processor that this process runs on or for another."""

import os
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from topi.interning import ForkSafeLock

lock = ForkSafeLock()


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """What kernels treat as one register. Narrower ones are used in pairs."""
        return 64 if "+avx512bw" in self.features else 32

    def _target(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)

    def _optimized(self, source: str, target: Any) -> Any:
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = self.triple, str(target.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        passes = llvm.create_pass_builder(target, options)
        passes.getModulePassManager().run(module, passes)
        return module

    def assembly(self, source: str) -> str:
        with lock:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
            target = self._target()
            return str(target.emit_assembly(self._optimized(source, target)))

    def load(self, source: str) -> Any:
        """An engine that holds the code of `source` for as long as it lives."""
        with lock:
            target = self._target()
            engine = llvm.create_mcjit_compiler(self._optimized(source, target), target)
            engine.finalize_object()
            return engine


@cache
def host() -> Machine:
    """This processor. OPDEF_CPU names an older one to generate code for, such as x86-64-v3."""
    with lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        if name := os.environ.get("OPDEF_CPU"):
            return Machine(llvm.get_process_triple(), name, "")
        features = llvm.get_host_cpu_features().flatten()
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
