"""The targets that can run here."""

from strategies.target import Target, backend_for
from topi.errors import DispatchError

DEFAULT_TARGETS = ("generic", "llvm", "cuda -device=emulator", "cuda")


def unavailable(target: Target) -> str | None:
    """Why `target` cannot run here, or None if it can."""
    try:
        backend_for(target).require()
    except DispatchError as error:
        return str(error)
    return None
