"""A function of `topi` as an operator, with the function's name, docstring and parameters."""

import sys
from inspect import Parameter, Signature, signature
from typing import Any

from opdef.api.op import Op
from opdef.definition import registry
from opdef.definition.schema import fields_of
from opdef.ops.references import Reference, by_keyword
from topi.ir import sizes


class Source(Op):
    """An operator that reads no array. In a trace it adds a stage, even if no input is traced."""

    def __call__(self, /, *args: Any, out: Any = None, target: Any = None, **named: Any) -> Any:
        if sizes.tracing.get() and out is None and target is None:
            return self._symbolic(*self._split(args, named), None, None)
        return super().__call__(*args, out=out, target=target, **named)


def wrapped(
    fn: Any, reference: Reference, schema: Any = None, cls: type[Op] = Op, doc: str = ""
) -> Op:
    """The fields of `schema`, if any, are the last parameters of `fn` and of `reference`."""
    compute: Any = by_keyword(fn) if schema else lambda *inputs: fn(*inputs)
    inputs = list(signature(fn).parameters.values())[: -len(fields_of(schema)) or None]
    first = [Parameter("attrs", Parameter.POSITIONAL_ONLY)] if schema else []
    compute.__signature__, compute.__doc__ = Signature([*first, *inputs]), doc or fn.__doc__
    compute.__module__ = sys._getframe(1).f_globals["__name__"]
    reference = by_keyword(reference) if schema else reference
    op = cls(compute, schema, None, reference, fn.__name__, False)
    registry.register(op)
    return op
