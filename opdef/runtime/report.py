"""Seeing inside a module or a jitted function: its kernels, choices, memory, time and code."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from opdef.runtime.arena import Workspace
from opdef.runtime.executable import Executable
from opdef.runtime.plan import Action, Watch
from opdef.runtime.variant import Variant
from opdef.tracing import concrete
from strategies.target import backend_for
from topi import sizes
from topi.errors import ArgumentError
from topi.lowering.steps import KernelStep, Step
from topi.sizes import Atom
from topi.stages import Concat, Extern
from topi.tensor import Map

_NOMINAL_SIZE = 4096  # For a size that no run has settled, where the code depends on it.
_PROFILED_RUNS = 5


class Report(str):
    """Text that also shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class Inspectable:
    """Everything here describes this thread's last run or, before any, the declared types."""

    def __init__(self) -> None:
        self._workspace = Workspace()
        self._nominal: Variant | None = None

    def _prepare(
        self, args: Sequence[Any], static: dict[str, Any]
    ) -> tuple[Executable, tuple[Any, ...]]:
        raise NotImplementedError

    def _run(
        self, args: Sequence[Any], static: dict[str, Any], out: Any, watch: Watch | None
    ) -> Any:
        executable, inputs = self._prepare(args, static)
        return executable(inputs, out, None, watch)

    def _segments(self) -> list[Any]:
        return [self._workspace.last] if self._workspace.last else []

    def _variants(self) -> list[tuple[Variant, dict[Atom, int]]]:
        if segments := self._segments():
            return [(segment.plan.variant, segment.values) for segment in segments]
        if self._nominal is None:
            raise ArgumentError(
                "nothing has been traced yet: call the function on this thread first"
            )
        return [(self._nominal, {})]

    @property
    def num_kernels(self) -> int:
        """How many fused groups of stages there are."""
        return sum(len(variant.program.groups) for variant, _ in self._variants())

    @property
    def arena_bytes(self) -> int:
        """The memory planned for intermediates."""
        return max((segment.arena_bytes for segment in self._segments()), default=0)

    def explain(self) -> Report:
        """The kernels, the implementation that each operator got and why, and the memory plan."""
        variants = self._variants()
        lines = [f"target: {variants[0][0].record.target}", f"kernels: {self.num_kernels}"]
        kernels = (line for variant, values in variants for line in _kernels(variant, values))
        lines += [f"  {number}. {line}" for number, line in enumerate(kernels)]
        choices = Counter(
            line for variant, values in variants for line in _choices(variant, values)
        )
        lines += [
            "implementations:",
            *(f"  {text}{f' (x{n})' * (n > 1)}" for text, n in choices.items()),
        ]
        if not self._segments():
            return Report("\n".join([*lines, "memory: planned at the first run"]))
        lines.append(f"memory: an arena of {self.arena_bytes} bytes")
        for segment in self._segments():
            lines += [
                f"  {start} to {start + nbytes}: {concrete(x.type, segment.values)}"
                for x, (_, start, nbytes) in segment.intermediates.items()
            ]
        return Report("\n".join(lines))

    def source(self) -> Report:
        """The generated code of each kernel: LLVM IR, CUDA C++, or a listing for generic."""
        texts = []
        for variant, known in self._variants():
            backend = backend_for(variant.record.target)
            for step in variant.program.steps:
                if isinstance(step, KernelStep):
                    names = {atom for n, _ in step.parameters for atom in sizes.leaves(n)}
                    values = dict.fromkeys(names, _NOMINAL_SIZE) | known
                    numbers = [derive(sizes.evaluate(n, values)) for n, derive in step.parameters]
                    numbers[:3] = (max(n, 1) for n in numbers[:3])
                    texts.append(backend.source(step.kernel, numbers))
        return Report("\n".join(dict.fromkeys(texts)))

    def graphviz(self) -> Report:
        """Graphviz text that draws each call with its type, and each kernel as a cluster."""
        from opdef.text.drawing import draw_kernels  # It builds on this module.

        return draw_kernels(self._variants())

    def profile(self, *arrays: Any, **static: Any) -> Report:
        """Run on `arrays`, and give each kernel's median time, its share and its GB/s."""
        runs: list[defaultdict[Step, list[float]]] = []
        moved: dict[Step, int] = {}

        def watch(variant: Variant, step: Step, nbytes: int, action: Action) -> Action:
            moved[step], backend = nbytes, backend_for(variant.record.target)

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
        for variant, _ in self._variants():
            seconds, traffic = ([0.0] * len(variant.program.groups) for _ in range(2))
            for step, group in variant.program.group_of.items():
                times = [t for run in runs[1:] for t in run[step]]
                seconds[group] += sorted(times)[len(times) // 2] if times else 0
                traffic[group] += moved.get(step, 0)
            rows += [(describe(variant, k), *row) for k, row in enumerate(zip(seconds, traffic))]
        total = sum(seconds for _, seconds, _ in rows)
        lines = [f"{'kernel':>6} {'time (us)':>11} {'share':>6} {'GB/s':>8}  operators"]
        lines += [
            f"{k:>6} {t * 1e6:>11.1f} {t / (total or 1):>6.0%} {n / (t or 1) / 1e9:>8.2f}  {text}"
            for k, (text, t, n) in enumerate(rows)
        ]
        return Report("\n".join([*lines, f"{'total':>6} {total * 1e6:>11.1f}"]))


def describe(variant: Variant, group: int) -> str:
    """A fused group's kind, and the implementations whose stages are in it."""
    stages = variant.program.groups[group]
    main = next((s for s in stages if not isinstance(s, Map | Concat)), None)
    kind = "map" if main is None else type(main).__name__.lower()
    if isinstance(main, Extern):
        kind += f" {getattr(main.fn, '__name__', '')}".rstrip()
    owners = dict.fromkeys(filter(None, map(variant.record.owners.get, stages)))
    return f"{kind}: {', '.join(owners)}" if owners else kind


def _kernels(variant: Variant, values: dict[Atom, int]) -> Iterator[str]:
    written: list[dict[Any, None]] = [{} for _ in variant.program.groups]
    for step, group in variant.program.group_of.items():
        written[group].update((x, None) for x in step.operands if x in step.written)
    for group, tensors in enumerate(written):
        types = ", ".join(str(concrete(x.type, values)) for x in tensors)
        yield f"{describe(variant, group)} -> {types}"


def _choices(variant: Variant, values: dict[Atom, int]) -> Iterator[str]:
    for call in variant.record.calls:
        op, chosen = call.choice.op, call.choice.chosen
        why = "its own compute" if chosen.compute is op.compute else f"plevel {chosen.plevel}"
        types = ", ".join(str(concrete(type_, values)) for type_ in call.choice.types)
        refusals = (
            f"; {x.name} declined, as its `when` is false for {types}" for x in call.choice.declined
        )
        yield f"{op.name}: {chosen.name} ({why}){''.join(refusals)}"
