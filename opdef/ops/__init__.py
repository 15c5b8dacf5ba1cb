"""The built-in operators, declared as a user's are. Each is also an attribute of `opdef`."""

from opdef.definition import registry
from opdef.ops import (
    complexes,
    contractions,
    elementwise,
    keys,
    products,
    reductions,
    scans,
    selection,
    shapes,
)
from opdef.ops.complexes import *  # noqa: F403
from opdef.ops.contractions import *  # noqa: F403
from opdef.ops.elementwise import *  # noqa: F403
from opdef.ops.keys import *  # noqa: F403
from opdef.ops.products import *  # noqa: F403
from opdef.ops.reductions import *  # noqa: F403
from opdef.ops.scans import *  # noqa: F403
from opdef.ops.selection import *  # noqa: F403
from opdef.ops.shapes import *  # noqa: F403

registry.mark_built_ins()

__all__: list[str] = []
__all__ += scans.__all__
__all__ += elementwise.__all__
__all__ += complexes.__all__
__all__ += reductions.__all__
__all__ += products.__all__
__all__ += contractions.__all__
__all__ += shapes.__all__
__all__ += selection.__all__
__all__ += keys.__all__
