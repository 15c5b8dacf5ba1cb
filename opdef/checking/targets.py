"""The targets that can run here."""

from typing import Any

from opdef.api.op import Op
from opdef.checking.report import Tally
from strategies.target import Target, backend_for
from topi.errors import ArgumentError, DispatchError

DEFAULT_TARGETS = ("generic", "llvm", "cuda -device=emulator", "cuda")


def unavailable(target: Target | str) -> str | None:
    """Why `target` cannot run here, or None if it can."""
    try:
        backend_for(Target(target)).require()
    except DispatchError as error:
        return str(error)
    return None


def chosen_targets(op: Op, asked: Any, tally: Tally) -> list[Target]:
    """The targets to check: all those `asked` for, or else the default targets that run here."""
    texts = DEFAULT_TARGETS if asked is None else asked
    texts = texts if isinstance(texts, tuple | list | set) else [texts]
    if not texts:
        raise ArgumentError("targets: expected at least one, or None for all that work here")
    chosen = []
    for target in dict.fromkeys(map(Target, texts)):
        reason = unavailable(target)
        if reason is None:
            chosen.append(target)
        elif asked is None:
            tally.skipped("target", str(target), reason)
        else:
            raise DispatchError(reason)
    reached = {"generic", *(key for target in chosen for key in target.keys)}
    strategies = op.strategies.latest()
    checked = [strategies[key] for key in reached & strategies.keys()]
    for key in (key for key, function in strategies.items() if function not in checked):
        reason = "no target that was checked has this key"
        tally.skipped("strategy", key, reason, f"the strategy for {key}")
    return chosen
