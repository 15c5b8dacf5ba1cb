"""The built-in operators, declared as a user's are. Each is also an attribute of `opdef`."""

import importlib

from opdef.definition import registry
from topi.ir.operators import FUNCTIONS

_MODULES = "scans elementwise reductions products shapes selection keys matrices"

for _module in _MODULES.split():
    importlib.import_module(f"opdef.ops.{_module}")

__all__ = registry.mark_built_ins()
globals().update({name: registry.built_in(name) for name in __all__})
# The table of NumPy's functions loads when a traced value first meets one of them.
FUNCTIONS["numpy"] = lambda *call: importlib.import_module("opdef.ops.numpy_table").dispatch(*call)
