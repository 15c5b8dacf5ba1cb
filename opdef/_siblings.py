"""Refuses the import of opdef if a user's file shadows the package `topi` or `strategies`."""

import importlib.util
from pathlib import Path

for _name in ("topi", "strategies"):
    _spec = importlib.util.find_spec(_name)
    _found = Path(_spec.origin).resolve() if _spec and _spec.origin else None
    if _found and _found.parent != Path(__file__).resolve().parent.parent / _name:
        raise ImportError(f"{_found} shadows opdef's own package {_name!r}; rename or move it")
