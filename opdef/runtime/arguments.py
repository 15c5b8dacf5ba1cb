"""The inputs of a call: as arrays on the chosen target, and as symbolic tensors with sizes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opdef import arrays as users
from opdef.conversions import map_sizes
from strategies.target import Target, backend_for, current, parsed
from topi.backend import Array
from topi.computes.elementwise.maps import mapped
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import ANY, Atom, Dim, Size, Tensor, TensorType, ranges, sizes
from topi.ir.dtypes import WEAK, is_complex
from topi.ir.tensor import MEMORY, Input
from topi.util import columns, trees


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
        named = trees.named_leaves(inputs, names)
        if why := columns.misalignment(named):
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


class Slot(NamedTuple):
    """One input array: its `type`, whose sizes may be `Any`, and its strides, `layout`."""

    name: str
    type: TensorType
    layout: str = ""


class Signature:
    """The symbolic types of a call's inputs, the first of which must fit the `declared` types.

    `names` are all the named sizes in them, and `free` lists those that were not declared.
    """

    def __init__(self, slots: Sequence[Slot], declared: Sequence[TensorType] = ()) -> None:
        self.slots = slots = list(slots)
        for k, ((name, came, layout), type_) in enumerate(zip(slots, declared)):
            if came.ndim != type_.ndim or not (came.dtype == type_.dtype or came.weak):
                raise TypeInferenceError(f"{name}: expected {type_}, got {came}")
            slots[k] = Slot(name, type_, layout)
        self.free: list[Atom] = []
        self.types: list[TensorType] = []
        self._strides: list[tuple[int, int, Atom]] = []
        names = [slot.name for slot in slots]
        unique = len(set(names)) == len(names)
        self._labels = names if unique else [f"{name}#{k}" for k, name in enumerate(names)]
        for number, (_, type_, layout) in enumerate(slots):
            own = enumerate(type_.shape)
            shape = [self._size(number, "shape", k) if n is ANY else n for k, n in own]
            self.types.append(TensorType(shape, type_.dtype, weak=type_.weak))
            self.free += [a for n, old in zip(shape, type_.shape) if old is ANY for a in n.leaves]
            for axis in (k for k, letter in enumerate(layout) if letter == "s"):
                self._strides += [(number, axis, *self._size(number, "strides", axis).leaves)]  # type: ignore[list-item]
        self.names = {atom for t in self.types for n in t.shape for atom in sizes.leaves(n)}
        axes = ((k, *pair) for k, x in enumerate(self.types) for pair in enumerate(x.shape))
        self._dims = [(number, axis, n, sizes.as_atom(n)) for number, axis, n in axes]
        self._dims.sort(key=lambda dim: isinstance(dim[2], Size) and dim[3] is None)

    def _size(self, number: int, what: str, axis: int) -> Size:
        return sizes.size(f"{self._labels[number]}.{what}[{axis}]")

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
