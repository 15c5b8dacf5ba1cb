"""The fast path for CPU torch tensors that no gradient or PyTorch transform is tracking."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import ndarray

from opdef import arrays as users
from topi.util import trees


def plain_views(inputs: Sequence[Any], out: Any) -> tuple[list[Any], Any] | None:
    """NumPy views of `inputs` and of `out`, if all are CPU tensors that nothing follows."""
    torch = sys.modules.get("torch")
    if torch is None or type(inputs[0]) is not torch.Tensor or is_watched(torch):
        return None
    views, outs = {}, out if type(out) is tuple else (out,)
    for x in (*inputs, *[x for x in outs if x is not None]):
        if type(x) is not torch.Tensor or (x.requires_grad and torch.is_grad_enabled()):
            return None
        try:
            if id(x) not in views:
                views[id(x)] = x.numpy()
        except (TypeError, RuntimeError):  # Another device, dtype or layout than NumPy has.
            return None
    written = tuple(map(views.get, map(id, outs)))
    return [views[id(x)] for x in inputs], written if type(out) is tuple else written[0]


def is_watched(torch: Any) -> bool:
    """Whether forward-mode autograd, `torch.func` or a dispatch mode is active."""
    core = torch._C
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or core._are_functorch_transforms_active()
        or core._len_torch_dispatch_stack()
    )


class OnViews(NamedTuple):
    """Runs `plan` on the NumPy views of one call's torch tensors, and returns torch tensors."""

    plan: Any
    inputs: list[Any]
    out: Any

    def run(self, inputs: Sequence[Any], out: Any) -> Any:
        return _as_tensors(self.plan.run(self.inputs, self.out), out)


def _as_tensors(result: Any, out: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_as_tensors, result, out or (None,) * len(result)))
    if type(result) is not ndarray:  # A record.
        outs = iter(out or ())
        return trees.map_fields(lambda x: _as_tensors(x, next(outs, None)), result)
    if out is None:
        return users._to_torch(result)
    sys.modules["torch"].autograd.graph.increment_version(out)
    return out if out.shape == result.shape else out[tuple(map(slice, result.shape))]
