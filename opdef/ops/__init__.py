"""The built-in operators, declared as a user's are. Each is also an attribute of `opdef`."""

import importlib

from opdef.definition import registry

_MODULES = (
    "scans", "elementwise", "complexes", "reductions", "products", "contractions", "shapes",
    "selection", "keys",
)  # fmt: skip

for _module in _MODULES:
    importlib.import_module(f"opdef.ops.{_module}")

__all__ = registry.mark_built_ins()
globals().update({name: registry.built_in(name) for name in __all__})
