"""The fast path for CPU torch tensors that no gradient or PyTorch transform is tracking."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from opdef import arrays as users


def plain_views(inputs: Sequence[Any]) -> list[Any] | None:
    """NumPy views of `inputs`, if all are CPU tensors that no gradient or transform follows."""
    torch = sys.modules.get("torch")
    if torch is None or type(inputs[0]) is not torch.Tensor or is_watched(torch):
        return None
    views = []
    for x in inputs:
        if type(x) is not torch.Tensor or (x.requires_grad and torch.is_grad_enabled()):
            return None
        try:
            views.append(x.numpy())
        except (TypeError, RuntimeError):  # Another device, dtype or layout than NumPy has.
            return None
    return views


def is_watched(torch: Any) -> bool:
    """Whether forward-mode autograd, `torch.func` or a dispatch mode is active."""
    core = torch._C
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or core._are_functorch_transforms_active()
        or core._len_torch_dispatch_stack()
    )


class OnViews(NamedTuple):
    """Runs `plan` on the NumPy `views` of one call's torch tensors, and returns torch tensors."""

    plan: Any
    views: list[Any]

    def run(self, inputs: Sequence[Any], out: None) -> Any:
        return _as_tensors(self.plan.run(self.views))


def _as_tensors(result: Any) -> Any:
    return tuple(map(_as_tensors, result)) if type(result) is tuple else users._to_torch(result)
