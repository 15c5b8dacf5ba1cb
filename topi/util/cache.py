"""Bounded caches that any thread may read and fill with no lock."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int = 256) -> V:
    """Set `cache[key]` and return `value`. At `limit` entries, first drop the older half."""
    if len(cache) >= limit:
        for old in list(cache)[: limit // 2]:
            cache.pop(old, None)
    cache[key] = value
    return value
