"""How large a model may be once its functions are inlined, worked out without inlining them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from topi.errors import UnsupportedError

MAX_DEPTH = 50  # Functions and branches inside each other.
MAX_INLINED = 250_000  # Nodes that the calls of a model's own functions may add to it.

TOO_DEEP = f"functions and branches more than {MAX_DEPTH} deep"


def check(model: Any) -> None:
    """Raise `UnsupportedError` if `model` is past a limit. The time is linear in the file."""
    added = _Count(model).of_nodes(model.graph.node, 0)[None] - _written(model.graph.node)
    if added > MAX_INLINED:
        limit = f"the limit is {MAX_INLINED:,}"
        raise _refusal(f"inlining its functions would add {added:,} nodes, and {limit}")


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"opdef cannot import this model:\n  {reason}")


def _written(nodes: Iterable[Any]) -> int:
    """Count `nodes` and the nodes of their subgraphs, without inlining any function."""
    return sum(1 + sum(_written(x.g.node) for x in node.attribute) for node in nodes)


class _Count:
    """Counts nodes after inlining, with both branches of each `If`.

    A count has the nodes under the key None. A function can take a branch as an attribute, so
    each attribute's name maps to the number of times that it is used.
    """

    def __init__(self, model: Any) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._bodies: dict[tuple[str, str, str], Counter[str | None]] = {}

    def of_nodes(self, nodes: Iterable[Any], depth: int) -> Counter[str | None]:
        count: Counter[str | None] = Counter()
        for node in nodes:
            if depth > MAX_DEPTH:
                raise _refusal(f"no support for {TOO_DEEP}")
            key = node.domain, node.op_type, node.overload
            given = {x.name: x for x in node.attribute}
            uses: Counter[str | None] = Counter(given.keys())
            if function := self._functions.get(key):
                if key not in self._bodies:
                    self._bodies[key] = self._of_function(function, depth + 1)
                uses = self._bodies[key]
            count[None] += 1 + uses[None]
            for name, x in given.items():
                if x.ref_attr_name:
                    count[x.ref_attr_name] += uses[name]
                elif x.g.node:
                    branch = self.of_nodes(x.g.node, depth + 1)
                    count.update({what: n * uses[name] for what, n in branch.items()})
        return count

    def _of_function(self, function: Any, depth: int) -> Counter[str | None]:
        """Count the inlined nodes of `function`, with default subgraphs even if overridden."""
        count = self.of_nodes(function.node, depth)
        for x in function.attribute_proto:
            count[None] += count[x.name] * self.of_nodes(x.g.node, depth + 1)[None]
        return count
