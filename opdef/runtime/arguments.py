"""The first step of a call: flatten its inputs, choose its target, and convert its arrays."""

from collections.abc import Sequence
from typing import Any

from opdef import arrays as users
from strategies import Target
from strategies.target import backend_for, current, parsed
from topi.backend import Array
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir.dtypes import WEAK, is_complex
from topi.ir.types import TensorType
from topi.util import trees
from topi.util.columns import misalignment


class Arguments:
    """The inputs of one call. Each is an array, a number, a list of numbers, None, or a tuple.

    `values` are the inputs flattened, without None, and `names` label them. The first ones must
    have the `declared` types. `target` defaults to that of `with Target`, or else of the arrays.
    """

    def __init__(
        self,
        inputs: Sequence[Any],
        names: Sequence[str],
        declared: Sequence[TensorType],
        target: Target | str | None,
    ) -> None:
        if len(inputs) > len(names) or (declared and len(inputs) < len(names)):
            expected = f"{len(names)} inputs ({', '.join(names)})"
            raise ArgumentError(f"expected {expected}, got {len(inputs)}")
        named = trees.named_leaves(inputs, names)
        if why := misalignment(named):
            raise ArgumentError(why)
        self.names, self.values = [name for name, _ in named], [x for _, x in named]
        is_flat = self.names == [*names[: len(inputs)]]  # Most calls are, and this is quicker.
        self.structure = (None,) * len(inputs) if is_flat else trees.structure((*inputs,), True)
        self.weak = tuple([type(x) in WEAK for x in self.values])
        self.declared = declared
        if target is None and (target := current.get()) is None:
            target = next(filter(None, (users.device_target(x, n) for n, x in named)), "llvm")
        self.target = parsed(target)
        self.backend = backend_for(self.target)

    def arrays(self, by_value: bool = False) -> list[Array]:
        """Each of `values` as the back end's array. Call it within the back end's `context`."""
        return [self.array(k, by_value) for k in range(len(self.values))]

    def array(self, number: int, by_value: bool = False) -> Array:
        """Convert input `number` to an array that kernels can read, and check its declared type.

        With `by_value` a real number stays in host memory, and each launch carries it along.
        """
        name, value, backend = self.names[number], self.values[number], self.backend
        type_ = self.declared[number] if number < len(self.declared) else None
        if isinstance(value, users.LITERALS):
            if type_ is None or hasattr(value, "dtype"):
                array = users.host_array(value, name)
            else:
                array = users.literal_as(value, type_.dtype, name)
            is_word = not array.ndim and not is_complex(array.dtype)
            array = array if by_value and is_word else backend.upload(array)
        else:
            array = users.readable(users.view(value, name, backend), backend)
        if type_ is not None and (array.dtype != type_.dtype or array.ndim != type_.ndim):
            came = TensorType(array.shape, array.dtype)
            raise TypeInferenceError(f"{name}: expected {type_}, got {came}")
        return array
