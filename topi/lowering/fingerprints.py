"""A kernel as bytes that are the same in every process, for the key of a disk cache."""

import io
import pickle
from typing import Any

from topi.ir import scalar


def fingerprint(*values: Any) -> bytes:
    """Pickle `values`, with numbers for their scalars, and then each node of those scalars once."""
    file, numbers = io.BytesIO(), dict[scalar.Scalar, int]()

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> int | None:
            return numbers.setdefault(x, len(numbers)) if isinstance(x, scalar.Scalar) else None

    pickler = Pickler(file)
    pickler.fast = True  # Otherwise the bytes would show which equal values are one object.
    pickler.dump(values)
    nodes = scalar.walk(list(numbers))
    pickler.dump([(x, x.op, x.dtype.name, x.weak, x.payload, x.args) for x in nodes])
    return file.getvalue()
