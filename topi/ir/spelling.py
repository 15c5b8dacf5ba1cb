"""The text of a size, as in `2*n + max(m - 1, 0)`. `sizes` has the classes that are shown here."""

from collections.abc import Callable, Iterable
from typing import Any

from topi.util.interning import postorder

_MAX_SHOWN = 400  # Characters of a //, min or max in a message.


def of_size(dim: Any, text_of: Callable[[Any], str] = str) -> str:
    """The text of an int or a `Size`. `text_of` gives the text of each atom."""
    if isinstance(dim, int):
        return str(dim)
    named = sorted((-len(m), sorted(map(text_of, m)), c) for m, c in dim.terms.items())
    text = ""
    for _, factors, c in sorted(named, key=lambda term: term[2] < 0):
        product = "*".join(factors if abs(c) == 1 and factors else [str(abs(c)), *factors])
        text += f" {'-' if c < 0 else '+'} {product}"
    return text[3:] if text[1] == "+" else "-" + text[3:]


def of_atom(atom: Any, atoms_in: Callable[[Any], Iterable[Any]]) -> str:
    """Return the text of `atom`, without recursion. `atoms_in` lists the atoms in its operands."""
    texts: dict[Any, str] = {}
    for x in postorder([atom], atoms_in):
        args = [of_size(arg, texts.__getitem__) for arg in x.args]
        if sum(map(len, args)) > _MAX_SHOWN:
            args = ["..." if len(text) > _MAX_SHOWN // 2 else text for text in args]
        texts[x] = applied(x, args)
    return texts[atom]


def applied(atom: Any, args: list[str]) -> str:
    """The text of `atom`, given the text of each of its operands."""
    if atom.op == "//":
        top, bottom = (f"({x})" if _is_compound(a) else x for a, x in zip(atom.args, args))
        return f"({top} // {bottom})"
    if atom.args:
        return f"{atom.op}({args[0]}, {args[1]})"
    if atom.op == "index":
        return f"i{atom.label.axis}"
    return "?" if atom.op == "data" else str(atom.label)


def _is_compound(dim: Any) -> bool:
    """Whether `dim` is more than a number or a single atom, and so needs parentheses."""
    return not isinstance(dim, int) and [(len(m), c) for m, c in dim.terms.items()] != [(1, 1)]
