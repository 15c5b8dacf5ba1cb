"""Lowers a loop with a graph as its body to one kernel, made of fused inner kernels (passes)."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import attrs

from topi.computes.elementwise.maps import mapped, zeros
from topi.computes.loops.algebra import Binop
from topi.computes.shapes import expand_dims, replaced, without
from topi.ir import BOOL, INT64, Concat, Dim, DType, Shape, graphs, is_float, ranges, scalar, sizes
from topi.ir.loops import Loop, Tensors, placeholders
from topi.ir.scalar import FALSE, TRUE, ZERO, Scalar, make, of_size
from topi.ir.tensor import Stage, Tensor
from topi.lowering.core_kernel import CoreKernel, Gate, Pass, RowReduceKernel
from topi.lowering.domain import Domain, Parameter
from topi.lowering.emit import emit, emit_copy
from topi.lowering.fusion import Enclosing, Fusion, Group, fuse
from topi.lowering.homes import Home
from topi.lowering.identities import in_order
from topi.lowering.kernels import AXES, Kernel, MapKernel, ScanKernel, Store, parameter
from topi.lowering.keyed_kernels import emit_update
from topi.lowering.overwrites import overwritten, unshaped, without_copies
from topi.lowering.products import ProductKernel
from topi.lowering.reuse import is_dense, is_product
from topi.lowering.steps import KernelStep, in_lockstep
from topi.lowering.tiling import with_tiles
from topi.util.interning import postorder

_Place = tuple[int, Scalar]  # The operand that holds a tensor, and where in it the tensor begins.
_Results = Sequence[tuple[Tensor, _Place | Home]]
_ONCE = (scalar.ONE,) * 3  # The extents of a pass of one element.


def kernels_of(group: Group, fusion: Fusion, with_products: bool) -> Iterable[KernelStep]:
    """Lower a fused `group` to kernels. A `CoreKernel` computes only its stored outputs."""
    stage = group.roots[0].stage
    if not isinstance(stage, Loop) or (stage.on_scalars and not stage.is_update):
        return emit(group, fusion)
    kept = set(stage.outputs) if stage.positional else fusion.stored
    pairs = [(x, y) for y, x in overwritten(stage).items() if y in kept]
    copies = [emit_copy(*pair, fusion) for pair in pairs]
    if stage.is_update:
        return [*copies, emit_update(stage, fusion)]
    return [*copies, _Lowering(stage, fusion, with_products).step()]


class _Lowering:
    """Builds a loop's `CoreKernel`. Its passes see each loop index as a symbolic size."""

    def __init__(self, stage: Loop, fusion: Fusion, with_products: bool) -> None:
        self.stage, self.stored, self.with_products = stage, fusion.stored, with_products
        shape, axis, self.homes = stage.shape, stage.axis, fusion.homes
        self.at = tuple(sizes.position(stage.height, k) for k in range(len(shape)))
        self.indices = {a: i for n, i in zip(self.at, ranges.indices(shape)) for a in n.leaves}
        split = range(axis), [axis], range(axis + 1, len(shape))
        self.domain = Domain(shape, split, stage.reverse)
        self.index = tuple(scalar.variable("axis", k, INT64, stage.height) for k in range(3))
        behind = _behind(stage.inputs, fusion.inlined)
        views = behind & fusion.inlined
        self.outside = Enclosing({x.stage for x in behind - views}, views)
        self.shared = _behind(stage.captured, views)
        loops = [s for s in (stage, *stage.body) if isinstance(s, Loop)]
        # A chunked loop counts too, as its matrix outweighs the states of the loops within it.
        self.innermost = [s for s in loops if s.height == 1 or s.chunked]
        walked = (*shape, *(n for s in loops if s.chunked for n in s.shape))
        cores = [n for s in self.innermost for x in s.parameters for n in x.shape]
        named, in_loop = (set(chain(*map(sizes.leaves, dims))) for dims in (stage.dims, walked))
        self.core_atoms = (named - in_loop).union(*map(_factors, cores))
        self.fixed: dict[int, None] = {}
        self.buffers: list[tuple[DType, Scalar]] = []
        self.unused: list[int] = []  # Numbers of the buffers that nothing lives in.
        self.places: dict[Tensor, _Place] = {}
        self.written: set[Tensor] = set()
        self.flag: Tensor | None = None

    def step(self) -> KernelStep:
        stage, count, outputs = self.stage, len(self.stage.start), self.stage.outputs
        row = replaced(self.at, stage.axis, 0) if stage.positional else without(self.at, stage.axes)
        emitted = [k for k in range(len(stage.emit)) if outputs[k] in {*self.stored, *self.homes}]
        ends = outputs[len(stage.emit) :]
        finals = [k for k in range(count) if ends[k] in self.stored or stage.positional]
        needed = stage.needed(emitted, finals)
        live = [k for k in range(count) if k in needed]

        # The state, and the elements that are the same at every step, stay in buffers.
        values = [_core(x, row) for x in stage.start] + [_core(x, self.at) for x in stage.elements]
        lengths = enumerate((x.shape[stage.axis] for x in stage.elements), count)
        steady = [k for k, n in lengths if k in needed and sizes.same(n, 1)]
        steady = [k for k in steady if is_dense(stage.elements[k - count], len(stage.shape))]
        steady *= not sizes.same(stage.shape[stage.axis], 1)  # One step would gain nothing.
        held = placeholders([x.type for x in values], stage.height)
        placed = [k for k in finals if ends[k] in overwritten(stage)]  # These stay in the output.
        buffered = [k for k in (*live, *steady) if k not in placed]
        self.places.update((held[k], self.output(ends[k], row)) for k in placed)
        self.places.update((held[k], (self.buffer(held[k]), ZERO)) for k in buffered)
        self.outside.stages.update(x.stage for x in held)
        before = self.passes([(values[k], self.places[held[k]]) for k in buffered])
        lookup = self.by_key(held[:count]) if stage.positional else ()

        element = [held[k] if k in steady else values[k] for k in range(count, len(values))]
        update, emit = stage.step(held[:count], element, stage.captured)
        results = [(emit[k], self.emitted(outputs[k])) for k in emitted]
        each = self.passes(results, {held[k]: update[k] for k in live if update[k] is not held[k]})
        if stage.keys is not None:
            key = _core(stage.keys, self.at)
            dropped = (key < 0) | (key >= stage.final_shape[stage.axis])
            each = (*self.skipping(dropped, results), *lookup, *each)
        if stage.skips is not None:
            each = (*self.skipping(element[stage.skips], results), *each)
        if stage.finished is not None:
            before, each = self.ending(self.places[held[stage.finished]][0], before, each)
        after = self.passes([(held[k], self.output(ends[k], row)) for k in finals if k in buffered])

        states = dict.fromkeys(x.size for loop in self.innermost for x in loop.update)
        state_sizes = tuple(self.argument(Parameter(n)) for n in states)
        kernel = CoreKernel(
            operands=tuple(x.dtype for x in self.domain.operands),
            num_parameters=len(self.domain.parameters),
            stores=(),
            fault=self.domain.operands.get(self.flag) if self.flag is not None else None,
            index=self.index,
            before=before,
            each=each,
            after=after,
            buffers=tuple(dtype for dtype, _ in self.buffers),
            buffer_sizes=tuple(size for _, size in self.buffers),
            fixed=tuple(self.fixed),
            state_sizes=state_sizes,
            serial=any(s.kind in ("recur", "scan") and len(s.dims) == 1 for s in stage.body),
        )
        numbers, carried = self.domain.operands, []
        for k in finals:
            first, others = unshaped(stage.start[k]), without(stage.sources, [k])
            is_whole = first in numbers and sizes.same(first.size, ends[k].size)
            if is_whole and first not in _behind(others, self.outside.views):
                carried.append((numbers[first], numbers[ends[k]]))
        written = frozenset(self.written)
        return KernelStep(kernel, self.domain.parameters, [*numbers], written, carried=carried)

    def by_key(self, states: Tensors) -> tuple[Pass, ...]:
        """Point each state at its slot for the step's key. Return the passes that store the key."""
        assert self.stage.keys is not None
        key, axis = _core(self.stage.keys, self.at), self.stage.axis
        buffer = self.buffer(key)
        for x in states:
            operand, first = self.places[x]
            gap = self.argument(Parameter(sizes.product(self.stage.shape[axis + 1 :]) * x.size))
            self.places[x] = operand, first + scalar.node("load", (ZERO, TRUE), INT64, buffer) * gap
        return self.passes([(key, (buffer, ZERO))])

    def skipping(self, skips: Tensor, results: _Results) -> list[Pass]:
        """Return passes that write zeros for `results` and skip the step if `skips` is true."""
        self.unused.clear()
        buffer = self.buffer(skips)
        test, closed = self.passes([(skips, (buffer, ZERO))]), _flag(buffer)
        blanks = self.passes([(zeros(y.shape, y.dtype), place) for y, place in results])

        def guarded(part: Pass) -> Pass:
            kernel = part.kernel.with_stores(lambda x: [attrs.evolve(x, guard=x.guard & closed)])
            return Pass(part.extents, kernel)

        return [*test, *map(guarded, blanks), Pass(_ONCE, Gate(closed=closed, ends=False))]

    def ending(
        self, finished: int, before: tuple[Pass, ...], each: tuple[Pass, ...]
    ) -> tuple[tuple[Pass, ...], tuple[Pass, ...]]:
        """Return `before` and `each` with an exit for when `finished` is true or a check fails."""
        closed = _flag(finished)
        if self.flag is not None:
            self.unused.clear()
            failed, fault = self.buffer(zeros((), BOOL)), self.domain.operand(self.flag)

            def noted(x: Store) -> list[Store]:
                return [x, Store(failed, ZERO, TRUE, x.guard)] if x.operand == fault else [x]

            before += (Pass(_ONCE, MapKernel(stores=(Store(failed, ZERO, FALSE),))),)
            each = tuple(attrs.evolve(x, kernel=x.kernel.with_stores(noted)) for x in each)
            closed |= _flag(failed)
        return before, (Pass(_ONCE, Gate(closed=closed, ends=True)), *each)

    def passes(self, results: _Results, updates: Mapping[Tensor, Tensor] = {}) -> tuple[Pass, ...]:
        """Lower the passes that write each result to its place, and each update over its state."""
        distinct: dict[Tensor, _Place | Home | None] = {}
        pairs = [*((x, None) for x in updates.values()), *results]
        given = _axis_by_axis([x for x, _ in pairs], self.outside, self.with_products)
        for x, (_, end) in zip(given, pairs):
            copy = x in distinct or x.stage in self.outside.stages or x in self.outside.views
            copy |= isinstance(end, Home)
            distinct[Concat((x,), 0, x.shape).output() if copy else x] = end
        wanted, count = list(distinct), len(updates)
        homes = {x: end for x, end in distinct.items() if isinstance(end, Home)}
        fusion = fuse(wanted[count:] + wanted[:count], (), self.outside, homes=homes or None)
        steps = [
            with_tiles(group, fusion, step, self.shared) if self.with_products else step
            for group in fusion.groups
            for step in kernels_of(group, fusion, self.with_products)
        ]
        steps = without_copies(steps, wanted)
        own_places = ((x, end) for x, end in distinct.items() if not isinstance(end, Home | None))
        places = self.places | dict(own_places)
        late = {}  # The updates that cannot be written in place.
        for state, new in zip(updates, wanted):
            if _may_overwrite(steps, state, new):
                places[new] = places[state]
            else:
                late[new], places[new] = state, (self.buffer(new), ZERO)
        last_use = {x: step for step in steps for x in step.operands}
        passes, temporaries = [], set()
        for step in steps:
            for k, x in enumerate(step.operands):
                if k == step.kernel.fault:
                    self.flag = self.flag if self.flag is not None else x
                    places[x] = self.domain.operand(self.flag), ZERO
                    self.written.add(self.flag)
                elif x not in places and x in step.written:
                    places[x] = self.buffer(x), ZERO
                    temporaries.add(x)
                elif x not in places:
                    places[x] = self.domain.operand(x), ZERO
            own = [places[x] for x in step.operands]
            if not (step.copied and own[0][0] == own[1][0] and own[0][1] is own[1][1]):
                passes.append(self.as_pass(step, own))
            done = dict.fromkeys(x for x in step.operands if last_use[x] is step)
            self.unused += [-1 - places[x][0] for x in done if x in temporaries]
        if not late:
            return tuple(passes)
        spares = placeholders([x.type for x in late], (self.stage.height, "spare"))
        self.places.update(zip(spares, (places[x] for x in late)))
        self.outside.stages.update(x.stage for x in spares)
        return (*passes, *self.passes([(x, places[s]) for x, s in zip(spares, late.values())]))

    def as_pass(self, step: KernelStep, places: Sequence[_Place]) -> Pass:
        if step.plain:
            tiled = self.as_pass(attrs.evolve(step, plain=None), places)
            return attrs.evolve(self.as_pass(step.plain, places), tiled=tiled)
        arguments = [self.argument(given) for given in step.parameters]
        kernel, values = step.kernel, {parameter(k): x for k, x in enumerate(arguments)}
        if isinstance(kernel, ScanKernel):
            splits = kernel.reduction and kernel.commutative
            combine, kernel = kernel.combine, in_order(kernel)
            if splits:
                kernel = RowReduceKernel(**attrs.asdict(kernel, recurse=False), combine=combine)
        kernel = kernel if isinstance(kernel, CoreKernel) else _contracted(kernel)
        kernel = kernel.replaced(values)
        if isinstance(kernel, CoreKernel):  # Its buffers become this loop's.
            own = range(len(self.buffers), len(self.buffers) + len(kernel.buffers))
            places = [*places, *((-1 - k, ZERO) for k in reversed(own))]
            self.buffers += zip(kernel.buffers, kernel.buffer_sizes)
            kernel = attrs.evolve(kernel, buffers=(), buffer_sizes=(), fixed=())
        kernel = kernel.relocated(lambda k, at: (places[k][0], make("add", places[k][1], at)))
        return Pass.of(tuple(arguments[:3]), kernel)

    def argument(self, given: Parameter) -> Scalar:
        """Express the parameter `given` of a pass in the loop's own parameters and position."""
        names = sizes.leaves(given.size)
        if names.isdisjoint(self.indices):
            x = self.domain.parameter(*given)
            if x.op == "var" and self.is_core(given.size):
                self.fixed[x.var.number] = None
            return x
        index = ranges.substitute(given.size, self.indices, ranges.extents_of(self.stage.shape))
        return scalar.replace(self.domain.lower([of_size(index)]), dict(zip(AXES, self.index)))[0]

    def is_core(self, size: Dim) -> bool:
        """Whether `size` follows from the core shapes alone."""
        others = (atom for atom in _factors(size) if atom not in self.core_atoms)
        return all(atom.args and all(map(self.is_core, atom.args)) for atom in others)

    def buffer(self, like: Tensor) -> int:
        """Reserve a per-series buffer for a tensor such as `like`; return its operand number."""
        wanted = like.dtype, self.argument(Parameter(like.size))
        for k in reversed(self.unused):
            if self.buffers[k][0] == wanted[0] and self.buffers[k][1] is wanted[1]:
                self.unused.remove(k)
                return -1 - k
        self.buffers.append(wanted)
        return -len(self.buffers)

    def emitted(self, x: Tensor) -> _Place | Home:
        """Return where the current step writes its part of the output `x`."""
        if not (home := self.homes.get(x)):
            return self.output(x, self.at)
        self.places[home.tensor] = self.output(home.tensor, ())
        return home.at((*self.at, *ranges.indices(x.shape[len(self.at) :])))

    def output(self, x: Tensor, at: Shape) -> _Place:
        """Mark `x` as written, and return its operand and offset at the loop position `at`."""
        self.written.add(x)
        first = ranges.ravel([*at, *[0] * (x.ndim - len(at))], x.shape)
        return self.domain.operand(x), self.argument(Parameter(first))


def _flag(buffer: int) -> Scalar:
    return scalar.node("load", (ZERO, TRUE), BOOL, buffer)


def _behind(tensors: Tensors, inlined: set[Tensor]) -> set[Tensor]:
    """Return `tensors` and, recursively, the inputs of every tensor that is `inlined`."""
    return set(postorder(tensors, lambda x: x.stage.inputs * (x in inlined)))


def _factors(size: Dim) -> Iterable[sizes.Atom]:
    return chain.from_iterable(sizes.terms_of(size))


def _core(x: Tensor, at: Shape) -> Tensor:
    """Return the slice of `x` at the loop position `at`, which has only the core axes."""
    own = tuple(0 if sizes.same(n, 1) else i for i, n in zip(at, x.shape))
    return mapped(x.shape[len(at) :], lambda core: scalar.with_weak(x.at((*own, *core)), False))


def _axis_by_axis(results: Tensors, outside: Enclosing, with_products: bool) -> Tensors:
    """Split commutative reductions into one reduction per axis, which avoids index divisions."""
    is_outside, outputs = outside.stages.__contains__, dict[Stage, Sequence[Tensor]]()
    for stage in graphs.walk(results, is_outside):
        if not isinstance(stage, Loop) or stage.kind != "reduce" or is_outside(stage):
            continue
        tiled = with_products and is_product(stage)
        if len(stage.axes) > 1 and scalar.all_commutative(stage.update) and not tiled:
            outputs[stage] = _nested(stage).outputs
    return graphs.Rewriter(outputs=outputs, is_leaf=is_outside)(results) if outputs else results


def _nested(stage: Loop) -> Loop:
    """Rewrite the reduction `stage` as a chain of one-axis reductions; return the final loop."""
    while len(stage.axes) > 1:
        rest = tuple(k - 1 for k in stage.axes[1:])
        start = [expand_dims(x, rest) for x in stage.start]
        partial = Binop.of(stage).loop(stage.elements, stage.axes[0], start, running=False)
        stage = stage.replace(elements=partial.outputs, shape=partial.final_shape, axes=rest)
    return stage


def _may_overwrite(steps: Sequence[KernelStep], state: Tensor, new: Tensor) -> bool:
    """Whether `new` can take the memory of `state` as it is computed."""
    written = min(k for k, step in enumerate(steps) if new in step.written)
    read = max((k for k, s in enumerate(steps) if any(x is state for x in s.operands)), default=-1)
    if read != written:
        return read < written
    step = steps[read]
    if isinstance(kernel := step.kernel, ProductKernel):
        # As in `state + a @ b`: each total is stored once, and neither side may load the state.
        sides = attrs.evolve(kernel, stores=()).nodes()
        if any(x.op == "load" and step.operands[x.operand] is state for x in sides):
            return False
        step = attrs.evolve(step, kernel=MapKernel(stores=kernel.stores))
    return in_lockstep(step, state, new)


def _contracted(kernel: Kernel) -> Kernel:
    """Fuse each `a * b + c` into one operation, unless a * b is stored and so must be rounded."""
    stored = {store.value for store in kernel.all_stores()}

    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.op == "add" and is_float(x.dtype) and x.dtype.itemsize > 2:
            for k in (0, 1):
                if x.args[k].op == args[k].op == "multiply" and x.args[k] not in stored:
                    return scalar.node("multiply_add", (*args[k].args, args[1 - k]), x.dtype)
        return scalar.rebuild(x, args)

    return kernel.rewritten(lambda roots: scalar.rewrite(roots, rule))
