"""A function of `topi` as an operator, with the function's name, docstring and parameters."""

import sys
from inspect import Parameter, Signature, signature
from typing import Any

from opdef.api.op import Op
from opdef.definition import fields_of, registry
from opdef.ops.references import by_keyword
from topi.ir import sizes

_ATTRS = Parameter("attrs", Parameter.POSITIONAL_ONLY)


class Source(Op):
    """An operator that reads no array. In a trace it adds a stage, even if no input is traced."""

    def __call__(self, /, *args: Any, out: Any = None, target: Any = None, **named: Any) -> Any:
        if sizes.tracing.get() and out is None and target is None:
            return self._symbolic(*self._split(args, named), None, None)
        return super().__call__(*args, out=out, target=target, **named)


def wrapped(fn: Any, reference: Any, schema: Any = None, cls: type[Op] = Op) -> Op:
    """Register `fn` as an operator. Its parameters that `schema` does not name are the inputs."""
    options = {field.alias for field in fields_of(schema)}
    inputs = [p for p in signature(fn).parameters.values() if p.name not in options]
    compute: Any = by_keyword(fn) if schema else lambda *inputs: fn(*inputs)
    if schema:
        reference, inputs = by_keyword(reference), [_ATTRS, *inputs]
        reference.__signature__ = Signature(inputs)
    compute.__signature__, compute.__doc__ = Signature(inputs), fn.__doc__
    compute.__module__ = sys._getframe(1).f_globals["__name__"]
    op = cls(compute, schema, None, reference, fn.__name__, False)
    registry.register(op)
    return op
