"""Seeing inside a module or a jitted function: its kernels, choices, memory, time and code."""

import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from opdef.conversions import concrete, type_of
from opdef.graph.drawing import Drawing, Printable, call_label
from opdef.runtime.arena import Workspace
from opdef.runtime.executable import Executable, Prepared
from opdef.runtime.plan import Action
from opdef.runtime.routing import in_numbers
from opdef.runtime.specialization import Specialization
from opdef.tracing import Choice
from strategies.target import backend_for
from topi.backend import BUFFER, NOWHERE, Launch, Place
from topi.errors import ArgumentError
from topi.ir import Atom, Constant, Input, Map, Stage, Tensor, sizes
from topi.lowering.scheduled import stages_between
from topi.lowering.steps import KernelStep, Step
from topi.util import trees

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

    def _latest(self) -> tuple[Specialization, dict[Atom, int]]:
        """Return the specialization to describe, and the values of its sizes that are known."""
        last = self._workspace.last
        return (last.plan.specialization, last.values) if last else (self._declared(), {})

    @property
    def num_kernels(self) -> int:
        """How many fused groups of stages there are."""
        return len(self._latest()[0].program.groups)

    @property
    def arena_bytes(self) -> int:
        """The memory planned for intermediates."""
        return self._workspace.last.arena_bytes if self._workspace.last else 0

    def explain(self) -> Printable:
        """The kernels with their schedules, each operator's implementation, and the memory plan."""
        specialization, values = self._latest()
        lines = [f"target: {specialization.record.target}", f"kernels: {self.num_kernels}"]
        lines += [f"  {k}. {line}" for k, line in enumerate(_kernels(specialization, values))]
        lines.append("implementations:")
        for text, count in Counter(_choices(specialization, values)).items():
            lines.append(f"  {text} (x{count})" if count > 1 else f"  {text}")
        lines += specialization.record.notes
        for size, n in specialization.record.pinned.items():
            lines.append(f"specialised on {size} = {n}, as Python asked for it")
        if not self._workspace.last:
            return Printable("\n".join([*lines, "memory: planned at the first run"]))
        lines.append(f"memory: an arena of {self.arena_bytes} bytes")
        for x, (_, start, nbytes) in self._workspace.last.intermediates.items():
            lines.append(f"  {start} to {start + nbytes}: {concrete(x.type, values)}")
        return Printable("\n".join(lines))

    def source(self) -> Printable:
        """The generated code of each kernel: LLVM IR, CUDA C++, WGSL, or a listing for generic."""
        specialization, values = self._latest()
        backend = backend_for(specialization.record.target)
        texts = (backend.source(x.kernel, x.parameters) for _, x in _bound(specialization, values))
        return Printable("\n".join(dict.fromkeys(texts)))

    def graphviz(self) -> Printable:
        """Graphviz text that draws each call with its type, and each kernel as a cluster."""
        return draw_kernels(*self._latest())

    def profile(self, *arrays: Any, **static: Any) -> Printable:
        """Run on `arrays`, and give each kernel's median time, its share and its GB/s."""
        runs: list[defaultdict[int, float]] = []  # The seconds of each kernel, in each run.
        traffic: Counter[int] = Counter()

        def watch(traced: Specialization, step: Step, nbytes: int, action: Action) -> Action:
            backend, group = backend_for(traced.record.target), traced.program.group_of[step]
            traffic[group] += nbytes

            def timed(*buffers: Any) -> None:
                backend.synchronize()
                start = time.perf_counter()
                action(*buffers)
                backend.synchronize()
                runs[-1][group] += time.perf_counter() - start

            return timed

        for _ in range(1 + _PROFILED_RUNS):  # The first run only warms up.
            runs.append(defaultdict(float))
            traffic.clear()
            in_numbers(Executable.__call__, *self._prepare(arrays, static), None, None, watch)
        seconds = [float(np.median([run[k] for run in runs[1:]])) for k in range(self.num_kernels)]
        lines = [f"{'kernel':>6} {'time (us)':>11} {'share':>6} {'GB/s':>8}  operators"]
        for k, t in enumerate(seconds):
            share, rate = t / (sum(seconds) or 1), traffic[k] / (t or 1) / 1e9
            operators = self._latest()[0].describe(k)
            lines.append(f"{k:>6} {t * 1e6:>11.1f} {share:>6.0%} {rate:>8.2f}  {operators}")
        return Printable("\n".join([*lines, f"{'total':>6} {sum(seconds) * 1e6:>11.1f}"]))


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


def _bound(traced: Specialization, known: dict[Atom, int]) -> Iterator[tuple[KernelStep, Launch]]:
    """Yield the `launches` in made-up places, with one for each chain that the back end joins."""
    backend, program = backend_for(traced.record.target), traced.program
    chains = {x: c for k, c in program.chains.items() for x in program.steps[k : k + c.num_parts]}
    buffers = {x: (BUFFER, k) for c in program.chains.values() for x, k in c.buffers.items()}

    def number(size: sizes.Dim) -> Any:
        return sizes.evaluate(size, dict.fromkeys(sizes.leaves(size), _NOMINAL_SIZE) | known)

    def place(x: Tensor) -> Place:
        return Place(*buffers.get(x, (id(x), 0)), number(x.size) * x.dtype.itemsize)

    for chain, forms in groupby(launches(traced, known), lambda x: chains.get(x[0])):
        own = {x: Launch(x.kernel, n, [*map(place, x.operands)], NOWHERE) for x, n in forms}
        one = chain and backend.joined([*own.values()], number(chain.rows))
        yield from zip(own, [one] if one else own.values())


def _schedules(specialization: Specialization, values: dict[Atom, int]) -> dict[int, list[Any]]:
    """Map each fused group to its schedules: as chosen or, if sizes are unknown, as requested."""
    backend, program = backend_for(specialization.record.target), specialization.program
    later = {x for k, c in program.chains.items() for x in program.steps[k + 1 : k + c.num_parts]}
    found: dict[int, list[Any]] = {}
    for step, (kernel, numbers, *_) in _bound(specialization, values):
        settled = all(sizes.leaves(n) <= values.keys() for n, _ in step.parameters)
        schedule = backend.schedule(kernel, numbers) if settled else kernel.schedule
        group = program.group(step)
        footprint = settled and backend.footprint(kernel, numbers)
        found[group] = [*(found[group] if step in later else ()), schedule, footprint]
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
        op, (chosen, declined, how) = call.op, call.selection
        why = "its own compute" if chosen.compute is op.compute else f"plevel {chosen.plevel}"
        types = ", ".join(map(str, call.types(values)))
        refusals = (f"; {x.name} declined, as its `when` is false for {types}" for x in declined)
        yield f"{op.name}: {chosen.name} ({how or why}){''.join(refusals)}"


def draw_kernels(specialization: Specialization, values: dict[Atom, int]) -> Printable:
    """Draw each kernel as a cluster of the operator calls that it computes, in whole or in part."""
    drawing, program, signature = Drawing(), specialization.program, specialization.signature
    writers: defaultdict[Stage, list[int]] = defaultdict(list)  # Each kernel writes one piece.
    for group, stages in enumerate(program.groups):
        for stage in stages:
            writers[stage].append(group)
    calls, lowered = dict[Stage, Choice](), specialization.lowered.tensors
    for call in (x for x in specialization.record.calls if not x.within):
        ends = (call.inputs, call.result)
        for stage in stages_between(*trees.map_leaves(lambda x: lowered.get(x, x), ends)):
            calls.setdefault(stage, call)

    def key(stage: Stage, group: int) -> Hashable:
        return group, id(calls.get(stage, stage))

    def label(stage: Stage) -> list[object]:
        if isinstance(stage, Input):
            type_ = concrete(signature.types[stage.number], values)
            return [signature.slots[stage.number].name, type_]
        if isinstance(stage, Constant):
            return ["const", stage.output().type]
        if call := calls.get(stage):
            type_ = concrete(type_of(call.result), values)
            return [*call_label(call.op.name, call.offer.attrs), type_]
        name = stage.body.op if isinstance(stage, Map) else type(stage).__name__.lower()
        return [name, *(concrete(x.type, values) for x in stage.outputs)]

    def sources(x: Tensor, group: int) -> list[Hashable]:
        """List the nodes that supply `x` to the kernel `group`. Draw an input or a constant."""
        if isinstance(x.stage, Input | Constant):
            drawing.node(x.stage, label(x.stage), "ellipse")
            return [x.stage]
        groups = [group] if x.stage in program.groups[group] else writers[x.stage]
        return [key(x.stage, k) for k in groups]

    for group, stages in enumerate(program.groups):
        for stage in stages:
            drawing.node(key(stage, group), label(stage))
            for source in (found for x in stage.inputs for found in sources(x, group)):
                if source != key(stage, group):
                    drawing.edge(source, key(stage, group))
        kind = specialization.describe(group).partition(":")[0]
        drawing.cluster(f"kernel {group}: {kind}", dict.fromkeys(key(x, group) for x in stages))
    for k, x in enumerate(program.results):
        name = "result" if len(program.results) == 1 else f"result[{k}]"
        drawing.node(k, [name, concrete(x.type, values)], "ellipse")
        for group in writers[x.stage]:
            drawing.edge(key(x.stage, group), k)
    return drawing.text()


def aligned(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Join `rows` into lines that begin with `indent`, with each column padded to one width."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
