"""Seeing inside a module or a jitted function: its kernels, choices, memory, time and code."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from opdef.conversions import concrete
from opdef.graph.drawing import Printable
from opdef.runtime.arena import Workspace
from opdef.runtime.drawing import draw_kernels
from opdef.runtime.executable import Executable, Prepared
from opdef.runtime.plan import Action, Watch
from opdef.runtime.routing import in_numbers
from opdef.runtime.specialization import Specialization
from strategies.target import backend_for
from topi.errors import ArgumentError
from topi.ir import sizes
from topi.ir.sizes import Atom
from topi.lowering.steps import KernelStep, Step

_NOMINAL_SIZE = 4096  # For a size that no run has settled, where the code depends on it.
_PROFILED_RUNS = 5


class Inspectable:
    """Reports on this thread's last run or, before any run, on the declared types."""

    def __init__(self) -> None:
        self._workspace = Workspace()

    def _declared(self) -> Specialization:
        """Return the specialization for the declared input types. By default, raise: none exist."""
        raise ArgumentError("nothing has been traced yet: call the function on this thread first")

    def _prepare(self, args: Sequence[Any], static: dict[str, Any]) -> Prepared:
        raise NotImplementedError

    def _run(
        self, args: Sequence[Any], static: dict[str, Any], out: Any, watch: Watch | None
    ) -> Any:
        return in_numbers(Executable.__call__, *self._prepare(args, static), out, None, watch)

    def _segments(self) -> list[Any]:
        return [self._workspace.last] if self._workspace.last else []

    def _specializations(self) -> list[tuple[Specialization, dict[Atom, int]]]:
        if segments := self._segments():
            return [(segment.plan.specialization, segment.values) for segment in segments]
        return [(self._declared(), {})]

    @property
    def num_kernels(self) -> int:
        """How many fused groups of stages there are."""
        return sum(
            len(specialization.program.groups) for specialization, _ in self._specializations()
        )

    @property
    def arena_bytes(self) -> int:
        """The memory planned for intermediates."""
        return max((segment.arena_bytes for segment in self._segments()), default=0)

    def explain(self) -> Printable:
        """The kernels with their schedules, each operator's implementation, and the memory plan."""
        specializations = self._specializations()
        lines = [f"target: {specializations[0][0].record.target}", f"kernels: {self.num_kernels}"]
        kernels = (
            line
            for specialization, values in specializations
            for line in _kernels(specialization, values)
        )
        lines += [f"  {number}. {line}" for number, line in enumerate(kernels)]
        choices = Counter(
            line
            for specialization, values in specializations
            for line in _choices(specialization, values)
        )
        lines += [
            "implementations:",
            *(f"  {text}{f' (x{n})' * (n > 1)}" for text, n in choices.items()),
        ]
        pinned = (pair for x, _ in specializations for pair in x.record.pinned.items())
        lines += [f"specialised on {size} = {n}, as Python asked for it" for size, n in pinned]
        if not self._segments():
            return Printable("\n".join([*lines, "memory: planned at the first run"]))
        lines.append(f"memory: an arena of {self.arena_bytes} bytes")
        for segment in self._segments():
            lines += [
                f"  {start} to {start + nbytes}: {concrete(x.type, segment.values)}"
                for x, (_, start, nbytes) in segment.intermediates.items()
            ]
        return Printable("\n".join(lines))

    def source(self) -> Printable:
        """The generated code of each kernel: LLVM IR, CUDA C++, WGSL, or a listing for generic."""
        texts = []
        for specialization, known in self._specializations():
            backend = backend_for(specialization.record.target)
            for step, numbers in launches(specialization, known):
                texts.append(backend.source(step.kernel, numbers))
        return Printable("\n".join(dict.fromkeys(texts)))

    def graphviz(self) -> Printable:
        """Graphviz text that draws each call with its type, and each kernel as a cluster."""
        return draw_kernels(self._specializations())

    def profile(self, *arrays: Any, **static: Any) -> Printable:
        """Run on `arrays`, and give each kernel's median time, its share and its GB/s."""
        runs: list[defaultdict[Step, list[float]]] = []
        moved: dict[Step, int] = {}

        def watch(
            specialization: Specialization, step: Step, nbytes: int, action: Action
        ) -> Action:
            moved[step], backend = nbytes, backend_for(specialization.record.target)

            def timed(*buffers: Any) -> None:
                backend.synchronize()
                start = time.perf_counter()
                action(*buffers)
                backend.synchronize()
                runs[-1][step].append(time.perf_counter() - start)

            return timed

        for _ in range(1 + _PROFILED_RUNS):
            runs.append(defaultdict(list))
            self._run(arrays, static, None, watch)
        rows = []
        for specialization, _ in self._specializations():
            seconds, traffic = ([0.0] * len(specialization.program.groups) for _ in range(2))
            for step, group in specialization.program.group_of.items():
                times = [t for run in runs[1:] for t in run[step]]
                seconds[group] += sorted(times)[len(times) // 2] if times else 0
                traffic[group] += moved.get(step, 0)
            rows += [
                (specialization.describe(k), *row) for k, row in enumerate(zip(seconds, traffic))
            ]
        total = sum(seconds for _, seconds, _ in rows)
        lines = [f"{'kernel':>6} {'time (us)':>11} {'share':>6} {'GB/s':>8}  operators"]
        lines += [
            f"{k:>6} {t * 1e6:>11.1f} {t / (total or 1):>6.0%} {n / (t or 1) / 1e9:>8.2f}  {text}"
            for k, (text, t, n) in enumerate(rows)
        ]
        return Printable("\n".join([*lines, f"{'total':>6} {total * 1e6:>11.1f}"]))


def launches(
    specialization: Specialization, known: dict[Atom, int]
) -> Iterator[tuple[KernelStep, list[int]]]:
    """Yield each kernel step and its int parameters, with a stand-in for sizes not `known`."""
    for step in specialization.program.steps:
        if isinstance(step, KernelStep):
            names = {atom for n, _ in step.parameters for atom in sizes.leaves(n)}
            form, numbers = step.sized(dict.fromkeys(names, _NOMINAL_SIZE) | known)
            numbers[:3] = (max(n, 1) for n in numbers[:3])
            yield form, numbers


def _schedules(specialization: Specialization, values: dict[Atom, int]) -> dict[int, list[Any]]:
    """Map each fused group to its schedules: as chosen or, if sizes are unknown, as requested."""
    backend, program = backend_for(specialization.record.target), specialization.program
    later = {x for k, c in program.chains.items() for x in program.steps[k + 1 : k + c.num_parts]}
    found: dict[int, list[Any]] = {}
    for step, numbers in launches(specialization, values):
        settled = all(sizes.leaves(n) <= values.keys() for n, _ in step.parameters)
        schedule = backend.schedule(step.kernel, numbers) if settled else step.kernel.schedule
        group = program.group(step)
        found[group] = [*(found[group] if step in later else ()), schedule]
    return found


def _kernels(specialization: Specialization, values: dict[Atom, int]) -> Iterator[str]:
    program = specialization.program
    within = {x for chain in program.chains.values() for x in chain.buffers}
    written: list[dict[Any, None]] = [{} for _ in program.groups]
    for step, group in program.group_of.items():
        written[group].update((x, None) for x in step.operands if x in step.written - within)
    schedules = _schedules(specialization, values)
    for group, tensors in enumerate(written):
        types = ", ".join(str(concrete(x.type, values)) for x in tensors)
        reasons = dict.fromkeys(getattr(x, "why_in_order", "") for x in program.groups[group])
        notes = [*schedules.get(group, ()), *(f"in order, as {x}" for x in reasons if x)]
        lines = "".join(f"\n     {x}" for x in notes if x)
        yield f"{specialization.describe(group)} -> {types}{lines}"


def _choices(specialization: Specialization, values: dict[Atom, int]) -> Iterator[str]:
    for call in specialization.record.calls:
        op, (chosen, declined, how) = call.choice.op, call.choice.selection
        why = "its own compute" if chosen.compute is op.compute else f"plevel {chosen.plevel}"
        types = ", ".join(str(concrete(type_, values)) for type_ in call.choice.types)
        refusals = (f"; {x.name} declined, as its `when` is false for {types}" for x in declined)
        yield f"{op.name}: {chosen.name} ({how or why}){''.join(refusals)}"
