"""A graph as text, whole or as an excerpt around one call."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from opdef.definition import Declaration, IncompleteType, unknowns
from opdef.definition.registry import find, registered_name, stored_name
from opdef.graph import nodes as graph
from opdef.graph.nodes import FunctionNode, Node, Transform, VarNode, nodes
from opdef.graph.text import tokens
from opdef.graph.text.arrays import NUMBER_WORDS, write_array, write_number
from opdef.graph.text.tokens import clipped, listed, mark, spelled
from opdef.graph.text.types import write_type
from opdef.graph.text.values import write_attrs
from topi.ir import TupleType

_KEYWORDS = frozenset(["fn", "free_var", "const", "None", *NUMBER_WORDS])
_CONTEXT = 6  # Lines of an excerpt on each side of the marked one.


def to_text(whole: FunctionNode | Node) -> str:
    return "\n".join([f"#[version = {tokens.VERSION}]", *_Listing(whole, brief=False).lines])


def excerpt(whole: FunctionNode | Node, node: Node, types: Sequence[Any]) -> list[str]:
    """The lines around `node`, which is underlined and shown with its operands' `types`."""
    listing = _Listing(whole, brief=True)
    at, lines = listing.line_of[node], listing.lines
    shown = sorted({0, *range(max(at - _CONTEXT, 0), min(at + _CONTEXT + 1, len(lines)))})
    result = []
    for k, following in zip(shown, [*shown[1:], len(lines)]):
        line = clipped(lines[k], 200)
        result.append(line)
        if k == at:
            indent = len(line) - len(line.lstrip())
            given = ", ".join(str(type_) for type_ in types if type_ is not None)
            underline = "^" * tokens.columns(line[indent:])
            result.append(f"{' ' * indent}{underline} {clipped(given, 400)}".rstrip())
        result += ["  ..."] * (following > k + 1)
    return result


class _Listing:
    """The lines of a graph's text. Scalars and flat tuples that are used once are inlined."""

    def __init__(self, whole: FunctionNode | Node, brief: bool) -> None:
        self._brief, self._indent = brief, "  " * isinstance(whole, FunctionNode)
        self._texts: dict[Node, str] = {}
        self.line_of: dict[Node, int] = {}
        if isinstance(whole, FunctionNode):
            *params, result = self._declare(whole.params, whole.ret_type)
            self.lines = [f"fn ({', '.join(params)}){f' -> {result}' * bool(result)} {{"]
            self._write_body(list(nodes(whole.body)))
            self.lines.append("}")
        else:
            order = list(nodes(whole))
            params = self._declare([x for x in order if isinstance(x, VarNode)], None)[:-1]
            self.lines = [f"free_var {param};" for param in params]
            self._write_body(order)

    def _declare(self, params: Sequence[VarNode], ret_type: Any) -> list[str]:
        """Name the `params`, and return the text that declares each, then that of `ret_type`."""
        met = Counter(unknowns(TupleType([*(x.type for x in params), ret_type])))
        shared = {t: k for k, t in enumerate(t for t, count in met.items() if count > 1)}
        seen: Counter[str] = Counter()
        texts = []
        for x in params:
            seen[x.name] += 1
            self._texts[x] = f"%{spelled(x.name)}{f'~{seen[x.name]}' * (seen[x.name] > 1)}"
            bare = isinstance(x.type, IncompleteType) and x.type not in shared
            texts.append(self._texts[x] + f": {write_type(x.type, shared)}" * (not bare))
        self._numbers = (k for k in itertools.count() if str(k) not in seen)
        return [*texts, "" if ret_type is None else write_type(ret_type, shared)]

    def _write_body(self, order: list[Node]) -> None:
        indent = self._indent
        uses = Counter(x for node in order for x in node.operands)
        spread = {x.operands[0] for x in order if isinstance(getattr(x, "attrs", None), Transform)}
        for node in order[:-1]:
            if isinstance(node, VarNode) or node in spread:
                continue
            text = self._texts[node] = self._write(node)
            scalar = isinstance(node, graph.ConstNode) and not node.value.ndim
            outer, *inner = (isinstance(x, graph.TupleNode) for x in (node, *node.operands))
            if uses[node] > 1 or not (scalar or (outer and not any(inner))):
                self._texts[node] = f"%{next(self._numbers)}"
                self.line_of[node] = len(self.lines)
                self.lines.append(f"{indent}{self._texts[node]} = {text};")
        self.line_of[order[-1]] = len(self.lines)
        self.lines.append(indent + self._write(order[-1]))

    def _write(self, node: Node) -> str:
        if isinstance(node, graph.ConstNode):
            weak = node.type.weak
            return write_number(node.value.item()) if weak else write_array(node.value, self._brief)
        if isinstance(node, graph.TupleNode):
            return listed([self._texts[x] for x in node.operands])
        if isinstance(node, graph.ItemNode):
            return f"{self._texts[node.value]}[{node.key}]"
        if not isinstance(node, graph.CallNode):
            return self._texts[node]
        if isinstance(node.attrs, Transform):
            given = ", ".join(self._texts[x] for x in node.operands[0].operands)
            parts = [*map(self._function, node.attrs.functions), *write_attrs(node.attrs)]
            return f"{node.op.name}({', '.join(parts)})({given})"
        args = ["None" if x is None else self._texts[x] for x in node.args[: len(node.op.inputs)]]
        named = [f"{name}={self._texts[x]}" for name, x in node.op._named(node.args).items()]
        while args and args[-1] == "None":
            args.pop()
        return f"{self._op(node.op)}({', '.join([*args, *write_attrs(node.attrs), *named])})"

    def _function(self, function: Any) -> str:
        if self._brief:
            return "fn ..."
        if not isinstance(function, FunctionNode):
            return mark("a function that needs tensors has no text form; define it as an operator")
        return "\n".join(_Listing(function, brief=False).lines).replace("\n", f"\n{self._indent}")

    def _op(self, op: Declaration) -> str:
        name = stored_name(op)
        parts = name.split(".")
        is_bare = all(map(tokens.is_name, parts)) and parts[0] not in _KEYWORDS
        text = name if is_bare else tokens.quoted(name)
        if self._brief or find(registered_name(name)) is op:
            return text
        forced = op.forced and f"its implementation is forced to {op.forced.name}"
        return f"{mark(forced or 'an earlier definition of this operator')} {text}"
