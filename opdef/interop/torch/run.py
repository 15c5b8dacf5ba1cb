"""`opdef::run`: the one PyTorch op behind every call, with its kernel for each dispatch key.

Its first argument says what to run, so a compiled or exported graph needs nothing from this process
but the name that `to_torch` gave. The gradient, the tangent and a batch of a run are other runs.
A call with `out=` in a compiled graph is `opdef::run_into`, which writes to its last argument.
"""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opdef import arrays as users
from opdef.closures.guards import require_unchanged
from opdef.interop.torch.outline import outline
from opdef.interop.torch.request import Numbers, parsed
from strategies.target import current
from topi.util import trees

library = torch.library.Library("opdef", "FRAGMENT")
# A call that checks an index waits for the host, which a CUDA graph cannot hold.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
_INPUTS = "str call, Tensor[] tensors, Scalar[]? numbers"
library.define(f"run({_INPUTS}) -> Tensor[]", tags=_TAGS)
library.define(f"run_into({_INPUTS}, Tensor(a!)[] out) -> ()", tags=_TAGS)
run, run_into = torch.ops.opdef.run.default, torch.ops.opdef.run_into.default


def _kernel(text: str, tensors: list[Any], numbers: Numbers, out: Any = None) -> list[Any]:
    what = parsed(text)
    executable, tensors = what.executable, [x.detach() for x in tensors]
    # On the CPU NumPy allocates, as it asks for huge pages, which are much quicker to touch first.
    if out or not tensors[0].is_cpu:
        shown = outline(executable, what.inputs(tensors, numbers))
        out = out or [None if x.loose else x.like(tensors[0]) for x in shown.results]
        out = trees.unflatten(shown.structure, out)
    if not numbers and (plan := executable.known_plan(tensors, out, None, what.structure)):
        return trees.leaves(plan.run(tensors, out))
    return trees.leaves(executable(what.inputs(tensors, numbers), out))


def _kernel_into(*arguments: Any) -> None:
    _kernel(*arguments)


def _fake(text: str, tensors: list[Any], numbers: Numbers) -> list[Any]:
    what = parsed(text)
    results = outline(what.executable, what.inputs(tensors, numbers)).results
    loose = dict.fromkeys(n for x in results for n in x.loose)
    fresh = {n: torch.library.get_ctx().new_dynamic_size() for n in loose}
    return [x.like(tensors[0], fresh) for x in results]


def _autograd(keys: Any, text: str, tensors: list[Any], numbers: Numbers) -> list[Any]:
    """The autograd kernel of `opdef::run`. It also serves `torch.func.grad` and `jvp`.

    What `torch.library.register_autograd` makes has no forward mode, and `torch.func` refuses it.
    """
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def below() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return run.redispatch(keys & torch._C._after_autograd_keyset, text, tensors, numbers)

    def compute() -> Any:  # A node turns both modes off, and the outer levels need them.
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
            return below()

    if not any(map(users.needs_gradient, tensors)):
        return list(below())
    with enable_single_level_autograd_function():
        return list(OpdefRun.apply((compute, text, numbers), *tensors))


class OpdefRun(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """The autograd node of `opdef::run`. It takes (compute, request, numbers), then the tensors."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Any) -> tuple[Any, ...]:
        compute, text, ctx.numbers = call
        results = tuple(compute())
        ctx.what, ctx.target = what, _ = parsed(text), current.get()
        ctx.snapshot = what.executable.guards().snapshot()
        ctx.floats = [x.is_floating_point() or x.is_complex() for x in results]
        ctx.wanted = what.per_input(ctx.needs_input_grad[1:], False)
        keep = outline(what.executable, what.inputs(tensors, ctx.numbers)).worth_saving(ctx.wanted)
        ctx.save_for_backward(*tensors, *(x if kept else None for x, kept in zip(results, keep)))
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        require_unchanged(ctx.snapshot, ctx.what.executable.name)
        saved, count = ctx.saved_tensors, len(ctx.needs_input_grad) - 1
        inputs = (*ctx.what.inputs(saved[:count], ctx.numbers), saved[count:], cotangents)
        with ctx.target or nullcontext():  # Autograd may run this later, and on another thread.
            found = iter(run(*ctx.what.then(ctx.wanted, inputs)))
        return tuple([next(found) if needed else None for needed in ctx.needs_input_grad])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        if not any(ctx.floats):
            return (None,) * len(ctx.floats)
        with forward_ad._set_fwd_grad_enabled(True):  # Or an outer level's tangents would be lost.
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            inputs = (*ctx.what.inputs(primals, ctx.numbers), ctx.what.per_input(tangents, None))
            found = iter(run(*ctx.what.then("jvp", inputs)))
        return tuple([next(found) if floats else None for floats in ctx.floats])


def _batched(axes: Sequence[int | None], text: str, tensors: list[Any], numbers: Numbers) -> Any:
    what = parsed(text)
    return run(*what.then({"vmap": what.per_input(axes, None)}, what.inputs(tensors, numbers)))


def _vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    results = _batched(axes[1], *arguments)
    return results, [0] * len(results)


def _older_vmap(text: str, tensors: list[Any], numbers: Numbers) -> list[Any]:
    """The batching rule for `is_grads_batched` and `vectorize`, which use an older vmap."""
    for level in itertools.count(1):
        whole = [torch._remove_batch_dim(x, level, 0, 0) for x in tensors]  # Empty, if not at it.
        if any(map(len, whole)):
            break
    axes = [0 if len(x) else None for x in whole]
    results = _batched(axes, text, [x if len(x) else y for x, y in zip(whole, tensors)], numbers)
    return [torch._add_batch_dim(x, 0, level) for x in results]


library.impl("run", torch._disable_dynamo(_kernel), "CompositeExplicitAutograd")
library.impl("run_into", torch._disable_dynamo(_kernel_into), "CompositeExplicitAutograd")
library.impl("run", torch._disable_dynamo(_autograd), "Autograd", with_keyset=True)
library.impl("run", _older_vmap, "Batched")
torch.library.register_fake(run, _fake, lib=library)
torch.library.register_fake(run_into, lambda *arguments: None, lib=library)
torch.library.register_vmap(run, _vmap, lib=library)
