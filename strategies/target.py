"""Targets: where code runs, and the keys that strategies are looked up by."""

from __future__ import annotations

import re
from contextvars import ContextVar
from functools import lru_cache

import attrs

from strategies import kinds
from topi.backend import Backend
from topi.errors import DispatchError

_OPTION = re.compile(r"--?(keys|device|libs|mcpu|mtriple)=([\w.+-]+(?:,[\w.+-]+)*)")
_SINGLE = ("device", "mcpu", "mtriple")  # The options that take no list.

# The innermost `with Target(...)`, and the ones around it.
current: ContextVar[Target | None] = ContextVar("target", default=None)
_outer: ContextVar[tuple[Target | None, ...]] = ContextVar("outer_targets", default=())


@attrs.frozen(init=False, repr=False)
class Target:
    """A target such as "llvm" or "cuda -libs=cub". As a context manager it sets the default.

    `keys` are those of `-keys=`, then that of `-device=`, then the kind's own. `mcpu` and
    `mtriple` name the machine that an `llvm` module is exported for.
    """

    kind: str
    keys: tuple[str, ...]
    device: str | None
    libs: tuple[str, ...]
    mcpu: str | None
    mtriple: str | None

    def __init__(self, text: str | Target) -> None:
        if not isinstance(text, str | Target):
            raise DispatchError(f"target: expected a Target or its text, got {text!r}")
        kind, *words = str(text).split() or [""]
        own_keys = kinds.keys_of(kind)
        options: dict[str, list[str]] = {}
        for word in words:
            match = _OPTION.fullmatch(word)
            if match is None or match[1] in options or (match[1] in _SINGLE and "," in word):
                raise DispatchError(
                    f"target {text!r}: expected -keys=a,b, -device=name, -libs=a,b, -mcpu=name or "
                    f"-mtriple=name, each at most once, got {word!r}"
                )
            if match[1] in ("mcpu", "mtriple") and kind != "llvm":
                raise DispatchError(f"target {text!r}: only llvm takes -{match[1]}")
            options[match[1]] = match[2].split(",")
        device = options.get("device", [])
        keys = tuple(dict.fromkeys([*options.get("keys", []), *device, *own_keys]))
        name, cpu, triple = (options[x][0] if x in options else None for x in _SINGLE)
        self.__attrs_init__(kind, keys, name, tuple(options.get("libs", [])), cpu, triple)

    def __str__(self) -> str:
        implied = tuple(dict.fromkeys([*filter(None, [self.device]), *kinds.keys_of(self.kind)]))
        options = {
            "keys": "" if self.keys == implied else ",".join(self.keys),
            "device": self.device,
            "libs": ",".join(self.libs),
            "mcpu": self.mcpu,
            "mtriple": self.mtriple,
        }
        return " ".join([self.kind, *(f"-{k}={v}" for k, v in options.items() if v)])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"

    def __enter__(self) -> Target:
        _outer.set((*_outer.get(), current.get()))
        current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.set(_outer.get()[-1])
        _outer.set(_outer.get()[:-1])

    @staticmethod
    def current() -> Target | None:
        """The target of the innermost `with` in this thread or task."""
        return current.get()


def parsed(target: str | Target) -> Target:
    """`Target(target)`, quickly for text that has been seen before."""
    if isinstance(target, Target):
        return target
    return _parsed(target) if isinstance(target, str) else Target(target)


_parsed = lru_cache(maxsize=64)(Target)


def may_run(target: Target, kind: str) -> bool:
    """Whether a compute that is bound to the back end `kind` suits `target`, whatever its keys."""
    try:
        return backend_for(target).kind == kind
    except DispatchError:  # It serves for dispatch only, so its keys are all there is to go by.
        return kind in target.keys


def backend_for(target: Target) -> Backend:
    """The back end that builds for `target`. Its modules load on first use."""
    if target.mcpu or target.mtriple:
        from topi.cpu.llvm.cross import machine_for  # It loads LLVM.

        machine_for(target.mtriple, target.mcpu)  # It raises if there is no such machine.
    return kinds.backend_of(target.kind, target.device)
