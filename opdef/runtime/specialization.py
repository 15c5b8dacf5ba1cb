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
    uploads: dict[Hashable, list[Any]] = attrs.Factory(dict)  # The constants, per device.
    # For a size that depends on data, what the trace calls it, if the program has another name.
    renamed: dict[Atom, Atom] = attrs.Factory(dict)
    lowered: dict[Any, Any] = attrs.Factory(dict)  # The program's tensor, for one that it replaces.
    _cautious: list["Specialization"] = attrs.Factory(list)

    def cautious(self, values: dict[Atom, int]) -> "Specialization":
        """A specialization of the same function that serves `values`, and does not speculate."""
        if not any(x.serves(values) for x in self._cautious):
            self._cautious.append(self.retrace(values, may_speculate=False))
        return next(x for x in self._cautious if x.serves(values))

    @cached_property
    def checks(self) -> list[tuple[frozenset[Atom], Check]]:
        return [(check.leaves, check) for check in dict.fromkeys(self.record.requirements)]

    @cached_property
    def program(self) -> Program:
        # A map's kernel can tile any transpose, so other stages may read a copy of such an input.
        copies, backend = set(), backend_for(self.record.target)
        tiles = ProductKernel in backend.kernels
        loops = [
            stage
            for stage in self.record.owners
            if (has_formulas(stage) or isinstance(stage, Compact))
            and not (tiles and is_product(stage))
        ]
        for x, (_, _, layout) in zip(self.inputs, self.signature.slots):
            if "u" in layout[:-1] and not all(
                backend.transposes and _walks_along(stage, layout) for stage in loops
            ):
                copies.add(x)
        with self.record.active():
            traced = trees.leaves(self.result)
            rewriter = for_backend(traced, backend.kernels, backend.library_sorts, rearranged)
            results, self.lowered = rewriter(traced), rewriter.done
        vars(self).pop("checks", None)  # An expansion may have required more of the sizes.
        self.check(self.record.values)
        self.renamed.update(
            (new, old) for old, n in (rewriter.sizes or {}).items() for new in sizes.leaves(n)
        )
        barriers = {rewriter.done.get(x, x) for x in self.record.barriers}
        program = lower(results, backend, barriers, copies, schedules(self.record))
        program = interleaved(program, "uint64" in backend.dtypes)
        for step in program.steps:
            if isinstance(step, KernelStep) and (lacks := backend.refusal(step.kernel)):
                stages = program.groups[program.group_of[step]]
                owners = dict.fromkeys(filter(None, map(self.record.owners.get, stages)))
                raise UnsupportedError(
                    f"{', '.join(owners) or 'a kernel'} needs {lacks}, which the target "
                    f"{self.record.target} does not support"
                )
        return program

    @cached_property
    def constants(self) -> dict[Tensor, Any]:
        operands = (x for step in self.program.steps for x in step.operands)
        return {x: x.stage.array for x in operands if isinstance(x.stage, Constant)}

    @cached_property
    def last_use(self) -> dict[Tensor, int]:
        return {x: k for k, step in enumerate(self.program.steps) for x in step.operands}

    def check(self, values: dict[Atom, int]) -> None:
        for leaves, check in self.checks:
            if leaves <= values.keys():
                check.check(values)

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
        owners = dict.fromkeys(filter(None, map(self.record.owners.get, stages)))
        return f"{kind}: {', '.join(owners)}" if owners else kind

    def serves(self, values: dict[Atom, int]) -> bool:
        if any(values[atom] != sizes.evaluate(n, values) for atom, n in self.assumed.items()):
            return False
        try:
            _ = self.program  # Lowering adds to the checks.
            self.check(values)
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
            specialization = Specialization(signature, assumed, record, inputs, result, retrace)
            specialization.check(values)
            return specialization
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
