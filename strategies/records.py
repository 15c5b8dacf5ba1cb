"""Tuning records: which implementation and schedule won, for which calls on which machine.

There is one record for each operator and target, in the disk cache. Version 2 is a JSON list of
objects with the fields of `_Entry`, and version 1 lacks `fingerprint`. A process reads a record
once.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from os import environ
from typing import Any, NamedTuple

from strategies.target import Target, backend_for
from topi.errors import DispatchError
from topi.lowering.schedule import BaseSchedule
from topi.util.interning import ForkSafeLock

VERSION = 2
_SIMILAR = 2  # The factor by which each size may differ from the one that was tuned.
_MAX_ENTRIES = 1024  # A record keeps only this many of its latest entries.


class Site(NamedTuple):
    """Identifies a call for tuning. It omits layouts and threads, which must not change results."""

    subject: str  # An operator or a function.
    target: Target
    call: str  # Its attrs, its inputs' dtypes and ranks, and the implementations on offer.
    sizes: tuple[int | None, ...]  # The sizes of all its inputs, with None for an unknown size.


class Pick(NamedTuple):
    """A tuning choice: an implementation's index, and a schedule if it has none of its own."""

    number: int
    schedule: BaseSchedule | None = None


class _Entry(NamedTuple):
    machine: str
    call: str
    sizes: list[int | None]
    implementation: int
    schedule: dict[str, Any] | None
    fingerprint: str | None = None  # A digest of the compute that the winner agreed with.


_records: dict[tuple[str | None, str, Target], list[_Entry]] = {}
# While tuning, `find` returns what this function picks in place of a record, unless that is None.
trial: ContextVar[Callable[[Site], Pick | None] | None] = ContextVar("trial", default=None)
_lock = ForkSafeLock()


def exist(subject: str, target: Target) -> bool:
    """Whether the operator `subject` has tuning records for `target`, or tuning is under way."""
    return trial.get() is not None or bool(_entries(subject, target))


def find(site: Site, fingerprint: str) -> Pick | None:
    """Return the stored winner closest in size to `site` for this code `fingerprint`, or None."""
    if (picker := trial.get()) and (pick := picker(site)):
        return pick
    if any(x.fingerprint is None for x in _entries(site.subject, site.target)):
        _write(site, fingerprint, [])
    known = _entries(site.subject, site.target)
    entries = [x for x in known if (x.call, x.fingerprint) == (site.call, fingerprint)]
    near = [(gap, x) for x in entries if (gap := _distance(x.sizes, site.sizes)) < math.inf]
    try:
        backend = backend_for(site.target)
        near = [pair for pair in near if pair[1].machine == backend.machine()]
        if not near:
            return None
        entry = min(near, key=lambda pair: pair[0])[1]
        schedule = entry.schedule and backend.schedule_class(**entry.schedule, tuned=True)
    except (DispatchError, TypeError):  # There is no device, or another release wrote the options.
        return None
    return Pick(entry.implementation, schedule or None)


def store(site: Site, pick: Pick, fingerprint: str) -> bool:
    """Record `pick` as the winner for `site`. Return whether it was also saved to disk."""
    options = pick.schedule.options if pick.schedule else None
    machine = backend_for(site.target).machine()
    new = _Entry(machine, site.call, [*site.sizes], pick.number, options, fingerprint)
    return _write(site, fingerprint, [new])


def _write(site: Site, fingerprint: str, new: list[_Entry]) -> bool:
    """Add the `new` entries to `site`'s record and save it. Fill in a missing `fingerprint`."""
    import json

    from topi.util import disk

    with _lock:
        # Another process may have added to the record, or the disk may not have kept ours.
        known = [*_entries(site.subject, site.target), *_read(site.subject, site.target), *new]
        # An entry with no fingerprint comes first, and so gives way to a newer one for its call.
        known.sort(key=lambda x: x.fingerprint is not None)
        known = [x._replace(fingerprint=x.fingerprint or fingerprint) for x in known]
        entries = list({repr(x[:3]): x for x in known}.values())[-_MAX_ENTRIES:]
        _records[_key(site.subject, site.target)] = entries
        text = json.dumps({"version": VERSION, "value": [x._asdict() for x in entries]})
        return disk.write("tuning", (VERSION, (site.subject, str(site.target))), text.encode())


def _distance(tuned: Sequence[int | None], sizes: Sequence[int | None]) -> float:
    """Sum |log ratio| over two lists of sizes, or inf if dissimilar. 0, 1 and None must match."""
    total = 0.0
    for a, b in zip(tuned, sizes):
        if a != b:
            if not a or not b or min(a, b) == 1 or max(a, b) > _SIMILAR * min(a, b):
                return math.inf
            total += abs(math.log(a / b))
    return total


def _key(subject: str, target: Target) -> tuple[str | None, str, Target]:
    return environ.get("OPDEF_CACHE_DIR"), subject, target


def _entries(subject: str, target: Target) -> list[_Entry]:
    key = _key(subject, target)
    return _records[key] if key in _records else _records.setdefault(key, _read(subject, target))


def _read(subject: str, target: Target) -> list[_Entry]:
    from topi.util import disk  # It loads OpenSSL, which `import opdef` can do without.

    found = (disk.read("tuning", (k, (subject, str(target)))) for k in (VERSION, 1))
    if (data := next(filter(None, found), None)) is None:
        return []
    import json  # Slow to import, and most operators have no record.

    return [_Entry(**fields) for fields in json.loads(data)["value"]]
