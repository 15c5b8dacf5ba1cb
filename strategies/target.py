"""Targets: where code runs, and the keys that strategies are looked up by."""

from __future__ import annotations

import re
from contextvars import ContextVar
from functools import lru_cache

import attrs

from strategies import kinds
from topi.backend import Backend
from topi.errors import DispatchError

_OPTION = re.compile(
    r"--?((?:keys|libs|mattr)=[\w.+-]+(,[\w.+-]+)*|(?:device|mcpu|mtriple|arch|model)=[\w.+-]+"
    r"|num-cores=[1-9][0-9]*)"
)
_OPTIONS = ("keys", "device", "libs", "mcpu", "mtriple", "arch", "mattr", "model", "num-cores")
DEFAULT_TARGETS = ("generic", "llvm", "cuda -device=emulator", "cuda")  # For checks and tests.

# The innermost `with Target(...)`, and the ones around it.
current: ContextVar[Target | None] = ContextVar("target", default=None)
_outer: ContextVar[tuple[Target | None, ...]] = ContextVar("outer_targets", default=())


@attrs.frozen(init=False, repr=False)
class Target:
    """A target such as "llvm" or "cuda -libs=cub". As a context manager it sets the default.

    `keys` are those of `-keys=`, then that of `-device=`, then the kind's own. `mcpu` and
    `mtriple` name the machine that an `llvm` module is exported for. `arch`, `mattr`, `model` and
    `num_cores` are for strategies to read. Each is from its option, or else from the machine.
    """

    kind: str
    keys: tuple[str, ...]
    device: str | None
    _options: tuple[tuple[str, str], ...]  # The text of each option, in the order of `_OPTIONS`.

    libs = property(lambda self: _listed(dict(self._options).get("libs")))
    mcpu = property(lambda self: dict(self._options).get("mcpu"))
    mtriple = property(lambda self: dict(self._options).get("mtriple"))
    arch = property(lambda self: self._hardware("arch"))
    model = property(lambda self: self._hardware("model"))
    mattr = property(lambda self: _listed(self._hardware("mattr")))
    num_cores = property(lambda self: int(self._hardware("num-cores") or 0) or None)

    def __init__(self, text: str | Target) -> None:
        if not isinstance(text, str | Target):
            raise DispatchError(f"target: expected a Target or its text, got {text!r}")
        kind, *words = str(text).split() or [""]
        own_keys, options = kinds.keys_of(kind), dict[str, str]()
        for word in words:
            name, _, value = word.lstrip("-").partition("=")
            if not _OPTION.fullmatch(word) or name in options:
                raise DispatchError(
                    f"target {text!r}: expected -keys=a,b, -device=name, -libs=a,b, -mcpu=name, "
                    "-mtriple=name, -arch=name, -mattr=+a,+b, -model=name or -num-cores=n, "
                    f"each at most once, got {word!r}"
                )
            if name in ("mcpu", "mtriple") and kind != "llvm":
                raise DispatchError(f"target {text!r}: only llvm takes -{name}")
            options[name] = value
        implied = tuple(dict.fromkeys([*_listed(options.get("device")), *own_keys]))
        keys = tuple(dict.fromkeys([*_listed(options.get("keys")), *implied]))
        options["keys"] = "" if keys == implied else ",".join(keys)
        stated = tuple((name, options[name]) for name in _OPTIONS if options.get(name))
        self.__attrs_init__(kind, keys, options.get("device"), stated)
        kinds.further_keys.update(keys)

    def _hardware(self, name: str) -> str | None:
        """Return the option `name`, or else what the back end knows of the machine, or None."""
        try:
            found = dict(self._options).get(name)
            return found or backend_for(self).hardware(self.mtriple, self.mcpu).get(name) or None
        except DispatchError:  # The target serves for dispatch only, or its device is absent.
            return None

    def __str__(self) -> str:
        return " ".join([self.kind, *(f"-{name}={value}" for name, value in self._options)])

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


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def parsed(target: str | Target) -> Target:
    """Return `Target(target)`, from a cache if this text has been parsed before."""
    if isinstance(target, Target):
        return target
    return _parsed(target) if isinstance(target, str) else Target(target)


_parsed = lru_cache(maxsize=64)(Target)


def unavailable(target: Target | str) -> str | None:
    """Say why `target` cannot run on this machine, or return None if it can."""
    try:
        backend_for(parsed(target)).require()
    except DispatchError as error:
        return str(error)
    return None


def may_run(target: Target, kind: str) -> bool:
    """Whether `target` uses the back end `kind`. If it has none, whether `kind` is in its keys."""
    try:
        return backend_for(target).kind == kind
    except DispatchError:  # It serves for dispatch only, so its keys are all there is to go by.
        return kind in target.keys


def backend_for(target: Target) -> Backend:
    """The back end that builds for `target`. Its modules load on first use."""
    if target._options and (target.mcpu or target.mtriple):
        from topi.cpu.llvm.machine import machine_for  # It loads LLVM.

        machine_for(target.mtriple, target.mcpu)  # It raises if there is no such machine.
    return kinds.backend_of(target.kind, target.device)
