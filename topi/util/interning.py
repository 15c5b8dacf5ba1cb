"""Objects that are made once: caches, and interning, so that `is` finds common subexpressions."""

import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary, finalize

K = TypeVar("K")
T = TypeVar("T")

_table: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


class ForkSafeLock:
    """A re-entrant lock that a forked child never inherits held. For module-level use."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self._lock.acquire(),
                after_in_parent=lambda: self._lock.release(),
                after_in_child=self._renew,
            )

    def _renew(self) -> None:
        self._lock = threading.RLock()

    # The lock's own methods. Within a method written in Python, Ctrl-C could leave the lock held.
    __enter__: Any = property(attrgetter("_lock.__enter__"))
    __exit__: Any = property(attrgetter("_lock.__exit__"))


class cached_property(functools.cached_property[T]):
    """A `cached_property` with no lock, which a fork could leave held. The first value wins."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self.attrname, self.func(instance))
        return value


_lock = ForkSafeLock()


def intern(key: Any, make: Callable[[], T]) -> T:
    """Return the object that was made for `key` if it is still alive, or else call `make`."""
    # A frozenset keeps its hash. So when an object dies, even as the interpreter exits, dropping
    # its entry runs no `__hash__` of the key's parts.
    key = frozenset([key])
    found: T | None = _table.get(key)
    if found is None:
        made = make()
        with _lock:
            found = _table.setdefault(key, made)
    return found


def weak_cache(fn: Callable[[K], T]) -> Callable[[K], T]:
    """Cache `fn` for as long as each argument lives. A result must not refer to its argument."""
    by_value: WeakKeyDictionary[K, T] = WeakKeyDictionary()
    by_identity: dict[int, T] = {}  # Quicker, and still holds if an equal, earlier argument dies.

    @functools.wraps(fn)
    def cached(key: K) -> T:
        found = by_identity.get(id(key))
        if found is None:
            found = by_value.get(key)
            found = by_value.setdefault(key, fn(key)) if found is None else found
            finalize(key, by_identity.pop, id(key), None).atexit = False
            by_identity[id(key)] = found
        return found

    return cached


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield each node reachable from `roots` once, after its `children`, without recursion."""
    seen: dict[int, T] = {}
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        parent, rest = stack[-1]
        for node in rest:
            if id(node) not in seen:
                seen[id(node)] = node
                stack.append((node, iter(children(node))))
                break
        else:
            stack.pop()
            if stack:
                yield parent


def remember(cache: dict[K, T], key: K, value: T, limit: int = 256) -> T:
    """Set `cache[key]` and return `value`. At `limit` entries, first drop the older half.

    Any thread may read and fill such a cache with no lock.
    """
    if len(cache) >= limit:
        for old in list(cache)[: limit // 2]:
            cache.pop(old, None)
    cache[key] = value
    return value
