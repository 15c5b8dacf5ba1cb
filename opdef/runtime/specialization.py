"""A function traced and lowered for one signature and target, and the sizes that it serves."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import attrs

from opdef.conversions import result_tensors
from opdef.runtime.arguments import Signature
from opdef.tracing import Dispatching, OtherChoice
from strategies import Target
from strategies.target import backend_for
from topi.autodiff.chunks import rearranged
from topi.computes.elementwise.promotion import check_fits
from topi.errors import DispatchError, OpdefError, TraceError, TypeInferenceError, UnsupportedError
from topi.ir import ranges, sizes
from topi.ir.loops import Loop, has_formulas
from topi.ir.sizes import Atom, Dim
from topi.ir.stages import Compact, Concat, Extern
from topi.ir.tensor import Constant, Map, Stage, Tensor
from topi.ir.trace import Check, equalities
from topi.lowering.abilities import for_backend
from topi.lowering.interleaving import interleaved
from topi.lowering.products import ProductKernel
from topi.lowering.program import Program, lower
from topi.lowering.reuse import is_product
from topi.lowering.scheduled import schedules
from topi.lowering.steps import KernelStep
from topi.util import trees
from topi.util.interning import cached_property

Checks = dict[Check, frozenset[Atom]]  # Each with its `leaves`, which are slow to work out.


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
        program = lower(rewritten, backend, barriers, copies, schedules(record))
        self.program = program = interleaved(program, "uint64" in backend.dtypes)
        for step, group in program.group_of.items():
            if isinstance(step, KernelStep) and (lacks := backend.refusal(step.kernel)):
                raise UnsupportedError(
                    f"{_owners(record, program.groups[group]) or 'a kernel'} needs {lacks}, "
                    f"which the target {record.target} does not support"
                )
        self.last_use = {x: k for k, step in enumerate(program.steps) for x in step.operands}
        self.constants = {x: x.stage.array for x in self.last_use if isinstance(x.stage, Constant)}
        self.uploads: dict[Hashable, list[Any]] = {}  # The constants, per device.


def run_checks(checks: Checks, values: dict[Atom, int]) -> None:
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
    retrace: Callable[..., "Specialization"]  # Traces for other sizes, as `specialize` does.
    _cautious: list["Specialization"] = attrs.Factory(list)

    def cautious(self, values: dict[Atom, int]) -> "Specialization":
        """A specialization of the same function that serves `values`, and does not speculate."""
        if not any(x.serves(values) for x in self._cautious):
            self._cautious.append(self.retrace(values, may_speculate=False))
        return next(x for x in self._cautious if x.serves(values))

    @cached_property
    def lowered(self) -> Lowered:
        backend = backend_for(self.record.target)
        loops = [x for x in self.record.owners if has_formulas(x) or isinstance(x, Compact)]
        loops = [x for x in loops if not (ProductKernel in backend.kernels and is_product(x))]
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

    def serves(self, values: dict[Atom, int]) -> bool:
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


def specialize(
    fn: Callable[[Sequence[Tensor]], Any],
    signature: Signature,
    target: Target,
    as_of: int,
    guarded: Callable[[], AbstractContextManager[None]],
    values: dict[Atom, int],
    may_speculate: bool = True,
) -> Specialization:
    """The most general specialization of `fn` that serves `values`.

    Each trace of `fn` runs within `guarded()`. If a trace fails because Python asks for the value
    of a size, `fn` is traced again with that size pinned to its value.
    """
    known: dict[Atom, int] = {atom: values[atom] for atom in signature.free if atom in values}
    pinned: dict[Atom, int] = {}
    retrace = partial(specialize, fn, signature, target, as_of, guarded)

    def attempt(assumed: dict[Atom, Dim]) -> Specialization:
        kind, assumed = backend_for(target).kind, assumed | pinned
        record = Dispatching(kind, pinned=pinned, target=target, as_of=as_of, values=values)
        record.may_speculate = may_speculate
        asked: set[Atom] = set()
        outer = sizes.asked.set(asked)
        try:
            with record.active(), guarded():
                inputs = signature.tensors(assumed)
                result = result_tensors(fn(inputs))
        except Exception as error:
            new = {atom: n for atom, n in known.items() if atom in asked and atom not in pinned}
            if not new and type(error) is ValueError and isinstance(error.__cause__, TraceError):
                raise error.__cause__ from None  # NumPy hides it when an element is assigned.
            if not new or isinstance(error, DispatchError):
                raise
        else:
            run_checks({check: check.leaves for check in record.requirements}, values)
            return Specialization(signature, assumed, record, inputs, result, retrace)
        finally:
            sizes.asked.reset(outer)
        pinned.update(new)
        return attempt(assumed)

    names = {a for type_ in signature.types for n in type_.shape for a in sizes.leaves(n)}
    ones: dict[Atom, Dim] = {atom: 1 for atom, n in known.items() if n == 1}
    for assumed in [{}, ones] if ones else [{}]:
        try:
            specialization = attempt(assumed)
        except DispatchError:
            raise
        except Exception as error:
            failure = error
            continue
        assumed = specialization.assumed
        # Where two sizes must be equal, saying so lets their axes merge and their stages fuse.
        merged = ranges.solve(equalities(specialization.record.requirements, names), names, assumed)
        return _grounded(attempt(merged) if len(merged) > len(assumed) else specialization, names)
    if known.keys() <= pinned.keys() or isinstance(failure, TraceError):
        raise failure
    if not isinstance(failure, OpdefError):  # The function's own code needs plain numbers.
        pinned.update(known)
    # With plain numbers for sizes, a length that merely came out as 1 broadcasts, as in NumPy, and
    # an error says more.
    try:
        return _grounded(attempt({**known}), names)
    except TypeInferenceError as error:
        for note in getattr(failure, "__notes__", ()):  # It names the inputs that do not fit.
            error.add_note(note)
        raise


def _grounded(specialization: Specialization, names: set[Atom]) -> Specialization:
    for stage in specialization.record.owners:
        for atom in set().union(*map(sizes.leaves, stage.dims)) - names:
            if atom.op == "name" and not atom.label.startswith("?"):
                raise TypeInferenceError(f"no input's shape has the size {atom.label!r}")
    return specialization
