"""The inputs of a call as symbolic tensors, and the values that one call gives their sizes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdef.conversions import map_sizes
from topi.computes.elementwise.maps import mapped
from topi.errors import TypeInferenceError
from topi.ir import ranges, sizes
from topi.ir.sizes import Atom, Dim, Size
from topi.ir.tensor import MEMORY, Input, Tensor
from topi.ir.types import ANY, TensorType


class Slot(NamedTuple):
    """One input array: its `type`, whose sizes may be `Any`, and its strides, `layout`."""

    name: str
    type: TensorType
    layout: str = ""


class Signature:
    """The symbolic types of a call's inputs. `free` are the sizes that were not declared."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots
        self.free: list[Atom] = []
        self.types: list[TensorType] = []
        self._strides: list[tuple[int, int, Atom]] = []
        names = [slot.name for slot in slots]
        unique = len(set(names)) == len(names)
        self._names = names if unique else [f"{name}#{k}" for k, name in enumerate(names)]
        for number, (_, type_, layout) in enumerate(slots):
            own = enumerate(type_.shape)
            shape = [self._size(number, "shape", k) if n is ANY else n for k, n in own]
            self.types.append(TensorType(shape, type_.dtype, weak=type_.weak))
            self.free += [a for n, old in zip(shape, type_.shape) if old is ANY for a in n.leaves]
            for axis in (k for k, letter in enumerate(layout) if letter == "s"):
                self._strides += [(number, axis, *self._size(number, "strides", axis).leaves)]  # type: ignore[list-item]
        self._dims = [
            (number, axis, n, sizes.as_atom(n))
            for number, type_ in enumerate(self.types)
            for axis, n in enumerate(type_.shape)
        ]
        self._dims.sort(key=lambda dim: isinstance(dim[2], Size) and dim[3] is None)

    def _size(self, number: int, what: str, axis: int) -> Size:
        return sizes.size(f"{self._names[number]}.{what}[{axis}]")

    def values(self, arrays: Sequence[Any]) -> dict[Atom, int]:
        """The value of each symbolic size and stride in `arrays`. Raise if a shape does not fit."""
        values = {
            atom: arrays[k].strides[axis] // arrays[k].itemsize for k, axis, atom in self._strides
        }
        for number, axis, n, atom in self._dims:
            came = arrays[number].shape[axis]
            if atom is not None and not atom.args:
                values.setdefault(atom, came)
            elif isinstance(n, Size) and not n.leaves <= values.keys():
                self._solve(n, came, values)
            if (expected := sizes.evaluate(n, values)) != came:
                name, type_, _ = self.slots[number]
                where = f" with {n} = {expected}" if isinstance(n, Size) else ""
                raise TypeInferenceError(
                    f"{name}: expected shape {type_.shape}{where}, got {arrays[number].shape}"
                )
        return values

    def _solve(self, n: Size, came: int, values: dict[Atom, int]) -> None:
        """Solve `n == came` for its one unknown name, as in 2 * k + 1, and add that to `values`."""
        unknown, *others = n.leaves - values.keys()
        if others:
            raise TypeInferenceError(f"the inputs' shapes do not settle each name in the size {n}")
        base, step = (sizes.evaluate(n, {**values, unknown: k}) for k in (0, 1))
        values[unknown] = max((came - base) // (step - base or 1), 0)

    def tensors(self, assumed: Mapping[Atom, Dim]) -> list[Tensor]:
        """Make a symbolic tensor for each input, with sizes replaced as `assumed` maps them."""
        types = [map_sizes(t, lambda n: ranges.substitute(n, assumed)) for t in self.types]
        return [
            self._strided(k, type_) if self.slots[k].layout else Input.of(k, type_).output()
            for k, type_ in enumerate(types)
        ]

    def _strided(self, number: int, type_: TensorType) -> Tensor:
        strides: list[Dim] = []
        following: Dim = 1
        for axis, letter in reversed(list(enumerate(self.slots[number].layout))):
            known = {"c": following, "u": 1, "z": 0}
            strides.insert(0, known.get(letter, self._size(number, "strides", axis)))
            following = strides[0] * type_.shape[axis]
        memory = Input.of(number, TensorType(MEMORY, type_.dtype)).output()
        return mapped(
            type_.shape, lambda at: memory.at((sizes.total(i * s for i, s in zip(at, strides)),))
        )
