"""The kinds of target: those built in, those registered, and those that other packages offer."""

import importlib
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from topi.backend import Backend
from topi.errors import DefinitionError, DispatchError

ENTRY_POINTS = "opdef.targets"

Provider: TypeAlias = Backend | Callable[[], Backend] | None


class _Kind(NamedTuple):
    provider: Provider
    keys: tuple[str, ...]


_kinds: dict[str, _Kind] = {}
further_keys: set[str] = set()  # The keys of all the targets that have been made.
_loaded: dict[tuple[str, str | None], Backend] = {}  # The back ends, by kind and `-device=`.


def register_target(kind: str, backend: Provider, keys: Sequence[str] = ()) -> None:
    """Add the target `kind`, which runs kernels on `backend` and takes the strategies of `keys`.

    `backend` is a `topi.Backend`, or a class or function that makes one when it is first needed.
    With None the target serves for dispatch only, until a later call gives it a back end.
    """
    if not isinstance(kind, str) or not re.fullmatch(r"[A-Za-z_][\w.+-]*", kind):
        raise DefinitionError(f"register_target: kind: expected one word, got {kind!r}")
    if not (backend is None or isinstance(backend, Backend) or callable(backend)):
        raise DefinitionError(
            "register_target: backend: expected a topi.Backend, or a class or function that makes "
            f"one, got {backend!r}"
        )
    if not isinstance(keys, tuple | list) or not all(
        isinstance(key, str) and re.fullmatch(r"[\w.+-]+", key) for key in keys
    ):
        raise DefinitionError(f"register_target: keys: expected a list of words, got {keys!r}")
    old = _kinds.get(kind, _Kind(None, tuple(keys)))
    if old.provider is not None:
        raise DefinitionError(f"register_target: the target {kind} already has a back end")
    if keys and tuple(keys) != old.keys:
        raise DefinitionError(f"register_target: the target {kind} has the keys {old.keys}")
    _kinds[kind] = _Kind(backend, old.keys)


def names() -> list[str]:
    """List every kind of target, including any that another package offers and has not loaded."""
    return list(dict.fromkeys([*_kinds, *_offered()]))


def keys_of(kind: str) -> tuple[str, ...]:
    """The strategy keys of the target `kind`. Raise if there is no such kind."""
    if kind not in _kinds and not _load(kind):
        meant = {"cpu": "llvm", "gpu": "cuda"}.get(kind, kind)
        hint = "".join(f"; did you mean {x!r}?" for x in get_close_matches(meant, names(), 1))
        raise DispatchError(f"target: expected one of {', '.join(names())}, got {kind!r}{hint}")
    return _kinds[kind].keys


def check_key(key: str) -> None:
    """Raise if no target has the strategy `key`, and it is a kind of target or a likely typo."""
    known = {"generic", *further_keys, *(x for kind in _kinds.values() for x in kind.keys)}
    near = get_close_matches(key.lower(), known, 1, 0.75)
    near = [*_kinds[key].keys] if key in _kinds else near
    if near and key not in known:
        raise DefinitionError(
            f"no target has the key {key!r}; did you mean {near[0]!r}? "
            f"For a key of your own, first make a Target with -keys={key}"
        )


def backend_of(kind: str, device: str | None) -> Backend:
    """The back end of `kind` for `-device=device`. It is made once, on first use."""
    if (backend := _loaded.get((kind, device))) is not None:
        return backend
    if _kinds[kind].provider is None and not _load(kind):
        instead = "vulkan, which runs on most GPUs" if "gpu" in _kinds[kind].keys else "llvm"
        raise DispatchError(
            f"target {kind} has no back end, and serves for dispatch only; build for {instead}"
        )
    if device is not None:
        return _loaded.setdefault((kind, device), backend_of(kind, None).for_device(device))
    provider: Any = _kinds[kind].provider
    backend = provider if isinstance(provider, Backend) else provider()
    if not isinstance(backend, Backend):
        raise DispatchError(f"target {kind}: expected {provider!r} to make a topi.Backend")
    return _loaded.setdefault((kind, device), backend)


def owner_of(array: Any) -> str | None:
    """The text of the first target whose back end `owns` this array, if there is one."""
    for (kind, device), backend in list(_loaded.items()):
        if backend.owns(array):
            return kind if device is None else f"{kind} -device={device}"
    return None


def _offered() -> dict[str, Any]:
    from importlib import metadata  # Slow to import, and only an unknown kind needs it.

    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINTS)}


def _load(kind: str) -> bool:
    """Load the entry point `kind`, if there is one.

    It names a module or a function that calls `register_target`, or else the back end itself.
    """
    if (entry := _offered().get(kind)) is None:
        return False

    def registered() -> bool:
        return kind in _kinds and _kinds[kind].provider is not None

    try:
        found = entry.load()
        found = found() if callable(found) and not registered() else found
        if not (registered() or found is None or isinstance(found, ModuleType)):
            register_target(kind, found)
    except Exception as error:
        raise DispatchError(
            f"target {kind}: its entry point {entry.value} raises {type(error).__name__}: {error}"
        ) from error
    if not registered():
        raise DispatchError(f"target {kind}: its entry point {entry.value} does not register it")
    return True


def _built_in(module: str, name: str, *arguments: Any) -> Callable[[], Backend]:
    """Return a function that imports the back end class `name` and makes one cached instance."""
    return cache(lambda: getattr(importlib.import_module(module), name)(*arguments))


_CUDA = _built_in("topi.cuda.gpu", "Gpu")
_WGSL = "topi.wgsl.backend", "WgslBackend"

register_target("generic", _built_in("topi.generic.backend", "GenericBackend"))
register_target("llvm", _built_in("topi.cpu.backend", "CpuBackend"), ["cpu"])
register_target("cuda", _CUDA, ["cuda", "gpu"])
register_target("nvptx", _CUDA, ["cuda", "gpu"])
register_target("vulkan", _built_in(*_WGSL, "vulkan"), ["vulkan", "gpu"])
register_target("metal", _built_in(*_WGSL, "metal"), ["metal", "gpu"])
register_target("rocm", None, ["rocm", "gpu"])
register_target("opencl", None, ["opencl", "gpu"])
