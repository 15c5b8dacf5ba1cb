"""A function traced and lowered for one signature and target, and the sizes that it serves."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import attrs

from opdef.conversions import result_tensors
from opdef.runtime.arguments import Signature
from opdef.tracing import Dispatching, OtherChoice
from strategies import Target, dispatch
from strategies.target import backend_for
from topi.autodiff.chunks import rearranged
from topi.computes.elementwise.promotion import check_fits
from topi.errors import DispatchError, OpdefError, TraceError, TypeInferenceError, UnsupportedError
from topi.ir import Atom, Compact, Concat, Constant, Dim, Extern, Map, Stage, Tensor, sizes
from topi.ir.loops import Loop, has_formulas
from topi.ir.trace import Check, Draft
from topi.lowering import interleaving, reuse, scheduled
from topi.lowering.abilities import for_backend
from topi.lowering.products import ProductKernel
from topi.lowering.program import Program, lower
from topi.lowering.steps import KernelStep
from topi.util import cached_property, setting, trees

_MAX_KNOWN = 32  # The most traces that are kept for one set of dtypes, ranks and layouts.
_TOO_MANY = (
    f"so each value is compiled anew, up to a limit of {_MAX_KNOWN}; make the size an attr or a "
    "keyword-only argument, use a loop such as topi.recur, or write x.shape[0] for len(x)"
)
Checks = dict[Check, frozenset[Atom]]  # Each with its `leaves`, which are slow to work out.
Lengths = dict[Atom, int]


class Lowered:
    """The `program` that computes the `results` of the trace `record` on its back end.

    `checks` are the trace's conditions on sizes, with those that lowering added. `tensors` maps a
    traced tensor to the program's, and `renamed` maps a size that depends on data the other way.
    """

    def __init__(self, record: Dispatching, results: list[Tensor], copies: set[Tensor]) -> None:
        backend = backend_for(record.target)
        with record.active():
            rewriter = for_backend(results, backend.kernels, backend.library_sorts, rearranged)
            rewritten, self.tensors = rewriter(results), rewriter.done
        self.checks = {check: check.leaves for check in record.requirements}
        run_checks(self.checks, record.values)
        self.renamed = {x: k for k, n in (rewriter.sizes or {}).items() for x in sizes.leaves(n)}
        barriers = {self.tensors.get(x, x) for x in record.barriers}
        program = lower(rewritten, backend, barriers, copies, scheduled.schedules(record))
        self.program = program = interleaving.interleaved(program, "uint64" in backend.dtypes)
        for step, group in program.group_of.items():
            if isinstance(step, KernelStep) and (lacks := backend.refusal(step.kernel)):
                raise UnsupportedError(
                    f"{_owners(record, program.groups[group]) or 'a kernel'} needs {lacks}, "
                    f"which the target {record.target} does not support"
                )
        self.last_use = {x: k for k, step in enumerate(program.steps) for x in step.operands}
        self.constants = {x: x.stage.array for x in self.last_use if isinstance(x.stage, Constant)}
        self.uploads: dict[Hashable, list[Any]] = {}  # The constants, per device.


def run_checks(checks: Checks, values: Lengths) -> None:
    """Run each of `checks` for whose sizes there are `values`."""
    for check, leaves in checks.items():
        if leaves <= values.keys():
            check.check(values)


def _owners(record: Dispatching, stages: list[Stage]) -> str:
    return ", ".join(dict.fromkeys(filter(None, map(record.owners.get, stages))))


@attrs.define(eq=False, slots=False)
class Specialization:
    """A function traced for the dtypes, ranks and layouts of `signature`, with symbolic sizes.

    `assumed` says which sizes were taken to be 1, or to equal another.
    """

    signature: Signature
    assumed: dict[Atom, Dim]
    record: Dispatching
    inputs: list[Tensor]
    result: Any
    specializer: "Specializer"

    def cautious(self, values: Lengths) -> "Specialization":
        """A specialization of the same function that serves `values`, and does not speculate."""
        return self.specializer.serving(values, may_speculate=False)

    @cached_property
    def lowered(self) -> Lowered:
        backend = backend_for(self.record.target)
        loops = [x for x in self.record.owners if has_formulas(x) or isinstance(x, Compact)]
        loops = [x for x in loops if not (ProductKernel in backend.kernels and reuse.is_product(x))]
        # A map's kernel can tile any transpose, so other stages may read a copy of such an input.
        copies = {
            x
            for x, (_, _, layout) in zip(self.inputs, self.signature.slots)
            if "u" in layout[:-1]
            and not all(backend.transposes and _walks_along(stage, layout) for stage in loops)
        }
        return Lowered(self.record, trees.leaves(self.result), copies)

    @property
    def program(self) -> Program:
        return self.lowered.program

    def check_numbers(self, inputs: Sequence[Any]) -> None:
        """Raise if a Python int among the flat `inputs` does not fit a dtype that it meets."""
        for number, fits in self.record.fits.items():
            for fit in fits if number >= 0 else ():
                check_fits(inputs[number], fit)

    def describe(self, group: int) -> str:
        """A fused group's kind, and the implementations whose stages are in it."""
        stages = self.program.groups[group]
        main = next((s for s in stages if not isinstance(s, Map | Concat)), None)
        kind = "map" if main is None else main.kind
        kind += " that ends early" * (getattr(main, "finished", None) is not None)
        if any(self.program.group_of[self.program.steps[k]] == group for k in self.program.chains):
            kind = "rows"
        if isinstance(main, Extern):
            kind = f"{kind} {getattr(main.fn, '__name__', '')}".rstrip()
            kind += " (through the host)" * backend_for(self.record.target).host_externs
        return f"{kind}: {owners}" if (owners := _owners(self.record, stages)) else kind

    def serves(self, values: Lengths) -> bool:
        """Whether a call with these sizes may run this trace's program."""
        if any(values[atom] != sizes.evaluate(n, values) for atom, n in self.assumed.items()):
            return False
        try:
            run_checks(self.lowered.checks, values)
        except (OpdefError, OtherChoice):
            return False
        return True


def _walks_along(stage: Stage, layout: str) -> bool:
    """Whether `stage` loops along just the axis on which an input of `layout` is contiguous."""
    walked = (len(stage.shape), stage.axes) if isinstance(stage, Loop) else None
    return walked == (len(layout), (layout.index("u"),))


@attrs.define(eq=False)
class Specializer:
    """Traces `fn` for inputs of one `signature` and `structure`, and keeps its specializations.

    Each trace runs within `guarded()`, with the strategies of the time `as_of`, or else the latest.
    """

    fn: Callable[..., Any]
    signature: Signature
    structure: trees.Structure
    target: Target
    as_of: int | None
    guarded: Callable[[], AbstractContextManager[None]]
    known: list[Specialization] = attrs.Factory(list)

    def serving(self, values: Lengths, may_speculate: bool = True) -> Specialization:
        """Find a specialization that serves the sizes `values`, or trace one."""
        known = [x for x in self.known if x.record.may_speculate == may_speculate]
        if found := next((x for x in known if x.serves(values)), None):
            return found
        new = self._specialize(values, partial(self._trace, values, may_speculate, True))
        dims = (n for stage in new.record.owners for n in stage.dims)
        for atom in set().union(*map(sizes.leaves, dims)) - self.signature.names:
            if atom.op == "name" and not atom.label.startswith("?"):
                raise TypeInferenceError(f"no input's shape has the size {atom.label!r}")
        if sum(bool(x.record.pinned) for x in (*known, new)) > _MAX_KNOWN:
            asked = ", ".join(map(str, new.record.pinned))
            raise TraceError(f"Python asks for the value of {asked}, {_TOO_MANY}")
        self.known = [x for x in self.known if x not in known[: 1 - _MAX_KNOWN]] + [new]
        return new

    def _specialize(self, values: Lengths, trace: Callable[..., Specialization]) -> Specialization:
        """Call `trace(pinned, assumed)` with as few assumptions about sizes as `values` allow."""
        pinned = Lengths()
        free = {atom: values[atom] for atom in self.signature.free if atom in values}
        ones = {atom: 1 for atom, n in free.items() if n == 1}
        for assumed in [{}, ones] if ones else [{}]:
            try:
                found = trace(pinned, assumed)
            except DispatchError:
                raise
            except Exception as error:
                failure = error
                continue
            # Where two sizes must be equal, saying so lets their axes merge and their stages fuse.
            merged = found.record.merged(self.signature.names, found.assumed)
            return trace(pinned, merged) if len(merged) > len(found.assumed) else found
        if free.keys() <= pinned.keys() or isinstance(failure, TraceError):
            raise failure
        # With plain numbers for sizes, a length that merely came out as 1 broadcasts, as in NumPy,
        # and an error says more. If the error was not opdef's, the function's own code needs them.
        try:
            return trace(pinned if isinstance(failure, OpdefError) else free, free)
        except TypeInferenceError as error:
            for note in getattr(failure, "__notes__", ()):  # It names the inputs that do not fit.
                error.add_note(note)
            raise

    def _trace(
        self, values: Lengths, may_speculate: bool, may_draft: bool, pinned: Lengths, assumed: Any
    ) -> Specialization:
        """Trace `fn`. If Python asks for the value of a size, add it to `pinned`, and try again."""
        kind, assumed = backend_for(self.target).kind, assumed | pinned
        as_of = dispatch.now() if self.as_of is None else self.as_of
        record = Dispatching(kind, pinned=pinned, target=self.target, as_of=as_of, values=values)
        record.may_speculate, asked = may_speculate, set[Atom]()
        record.mergeable = self.signature.names - assumed.keys() if may_draft else frozenset()
        again, result = partial(self._trace, values, may_speculate), Draft
        try:
            with suppress(Draft), setting(sizes.asked, asked), record.active(), self.guarded():
                inputs = self.signature.tensors(assumed)
                result = result_tensors(self.fn(*trees.unflatten(self.structure, inputs)))
        except Exception as error:
            free = (atom for atom in self.signature.free if atom in values and atom not in pinned)
            new = {atom: values[atom] for atom in free if atom in asked}
            if not new and type(error) is ValueError and isinstance(error.__cause__, TraceError):
                raise error.__cause__ from None  # NumPy hides it when an element is assigned.
            if not new or isinstance(error, DispatchError):
                raise
        else:
            run_checks({check: check.leaves for check in record.requirements}, values)
            if result is not Draft:
                return Specialization(self.signature, assumed, record, inputs, result, self)
            with suppress(Exception):  # The rest of `fn` may fail with merged sizes alone.
                return again(True, pinned, record.merged(self.signature.names, assumed))
            return again(False, pinned, assumed)
        pinned.update(new)
        return again(may_draft, pinned, assumed)
