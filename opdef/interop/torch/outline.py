"""Infers the shapes and dtypes of a call's results, also from PyTorch's symbolic sizes."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import torch

from opdef.conversions import result_tensors
from opdef.runtime.arguments import Signature, Slot
from opdef.runtime.executable import Executable
from opdef.transforms.derived import Recorded
from topi.errors import ArgumentError, TypeInferenceError, blaming
from topi.ir import ANY, Atom, Constant, Dim, Map, Requirement, Tensor, TensorType, sizes, trace
from topi.ir.dtypes import ALL_NAMES, FLOAT64, as_dtype, is_float, part_dtype
from topi.util import postorder, trees

_TORCH_DTYPES = {getattr(torch, name): name for name in ALL_NAMES}
_NUMBERS = {
    **dict.fromkeys((bool, torch.SymBool), TensorType((), "bool")),
    **dict.fromkeys((int, torch.SymInt), TensorType((), "int64", weak=True)),
    **dict.fromkeys((float, torch.SymFloat), TensorType((), "float64", weak=True)),
    complex: TensorType((), "complex128", weak=True),
}
_ON_SIZES = {"//": lambda a, b: a // b if b else 0, "min": torch.sym_min, "max": torch.sym_max}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


def is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


class _Meta(NamedTuple):
    """The dtype and shape of a tensor. For a Python number, `dtype` is the number's class."""

    dtype: Any
    shape: tuple[Any, ...]

    @property
    def loose(self) -> list[Any]:
        """The sizes that depend on data. They are topi's symbolic sizes."""
        return [n for n in self.shape if isinstance(n, sizes.Size)]

    def like(self, other: Any, fresh: Mapping[Any, Any] = {}) -> Any:
        """Such a tensor on the device of `other`, with a value in `fresh` for each loose size."""
        shape = [fresh[n] if isinstance(n, sizes.Size) else n for n in self.shape]
        return other.new_empty(shape, dtype=self.dtype)


class _Traced:
    """The result types and size conditions of a function, traced for no particular target.

    `serial` is that of the executable's guards. It is only a part of the cache's key.
    """

    def __init__(
        self, executable: Executable, serial: int, form: Any, signature: Signature, assumed: Any
    ) -> None:
        fn, record = executable.fn, trace.Trace()
        with record.active(), executable.guards().tracing(fn, live=True):
            inputs = trees.unflatten(form, signature.tensors(dict(assumed)))
            result = result_tensors(fn(*inputs))
        self.structure = trees.structure(result)
        self.types = [x.type for x in trees.leaves(result)]
        self.widened_by = widening(trees.present(inputs), trees.leaves(result), record)
        self.requirements = []
        for check in dict.fromkeys(record.requirements):
            if isinstance(check, Requirement):
                self.requirements.append(check)
            else:
                check.check({})  # A type relation, on named sizes.
        self.worth_saving = cache(partial(Recorded.to_save, fn, inputs))


_traced = lru_cache(maxsize=256)(_Traced)


class Outline:
    """The `structure` of a result, and a `shape` and `dtype` for each of its tensors."""

    def __init__(self, traced: _Traced, values: dict[Atom, Any]) -> None:
        for need in traced.requirements:
            if need.leaves <= values.keys():
                sides = need.left, need.right
                left, right = (sizes.evaluate(n, values, _ON_SIZES) for n in sides)
                try:
                    torch._check(_RELATIONS[need.relation](left, right))
                except RuntimeError:
                    raise need.failure(left, right) from None

        def settled(n: Dim) -> Any:
            if sizes.depends_on_data(n):
                return n
            if not sizes.leaves(n) <= values.keys():
                raise TypeInferenceError(f"no input's shape has the size {n}")
            return sizes.evaluate(n, values, _ON_SIZES)

        self.structure, self.worth_saving = traced.structure, traced.worth_saving
        self.widened_by = traced.widened_by
        self.results = [
            _Meta(getattr(torch, t.dtype.name), tuple(map(settled, t.shape))) for t in traced.types
        ]


def outline(executable: Executable, inputs: Sequence[Any]) -> Outline:
    """Infer the `Outline` of a call. `inputs` are tensors, numbers, None, or tuples of those."""
    metas = tuple(
        _Meta(type(x), ()) if is_number(x) else _Meta(x.dtype, tuple(x.shape))
        for x in trees.present(inputs)
    )
    concrete = all(type(n) is int for meta in metas for n in meta.shape)
    form = trees.structure(tuple(inputs), arguments=True)
    serial = executable.guards().serial  # A changed closure may change the result's type.
    return (_remembered if concrete else _outline)(executable, serial, form, metas)


def _outline(executable: Executable, serial: int, form: Any, metas: tuple[_Meta, ...]) -> Outline:
    with blaming(executable.name):
        signature = _signature(executable, form, tuple((x.dtype, len(x.shape)) for x in metas))
        values = signature.values(metas)

        def assuming(known: Sequence[tuple[Atom, int]]) -> Outline:
            return Outline(_traced(executable, serial, form, signature, tuple(known)), values)

        free = [(atom, values[atom]) for atom in signature.free]
        try:
            # PyTorch gives a size of 1, which may broadcast, as a plain int.
            return assuming([(atom, n) for atom, n in free if type(n) is int and n == 1])
        except Exception:  # Python may have asked for a size.
            pass
        # With plain numbers, a length that merely came out as 1 broadcasts, and an error says more.
        return assuming([(atom, int(n)) for atom, n in free])


_remembered = lru_cache(maxsize=512)(_outline)


@lru_cache(maxsize=256)
def _signature(executable: Executable, form: Any, metas: tuple[tuple[Any, int], ...]) -> Signature:
    named = trees.named_leaves(trees.unflatten(form, map(list, metas)), executable.input_names)
    return Signature([Slot(name, _type(name, *meta)) for name, meta in named], executable.declared)


def _type(name: str, dtype: Any, ndim: int) -> TensorType:
    if dtype in _NUMBERS:
        return _NUMBERS[dtype]
    if dtype not in _TORCH_DTYPES:
        known = ", ".join(ALL_NAMES)
        raise ArgumentError(f"{name}: expected one of the dtypes {known}, got {dtype}")
    return TensorType([ANY] * ndim, as_dtype(_TORCH_DTYPES[dtype]))


def widening(
    inputs: Sequence[Tensor], results: Sequence[Tensor], record: trace.Trace
) -> str | None:
    """Describe the value that made `results` float64, unless an input or a cast asked for it."""
    floats = [x for x in inputs if is_float(x.dtype) and not x.type.weak]
    if not floats or any(map(_is_double, floats)):
        return None

    def sources(x: Tensor) -> list[Tensor]:
        return list(filter(_is_double, x.stage.inputs))

    firsts = [x.stage for x in postorder(filter(_is_double, results), sources) if not sources(x)]
    names = []
    for stage in firsts:
        if isinstance(stage, Constant):
            names.append("a NumPy array that it uses")
        elif not isinstance(stage, Map) or stage.body.op in ("cast", "complex"):
            return None
        elif stage.body.op == "const":
            names.append("a NumPy scalar that it uses")
        else:
            operator = record.owners.get(stage, "").removesuffix(".generic")
            names.append(f"the result of {operator or stage.body.op}")
    return names[0] if names else None


def _is_double(x: Tensor) -> bool:
    return part_dtype(x.dtype) == FLOAT64 and not x.type.weak
