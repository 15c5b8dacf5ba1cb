"""`parse`: the graph's parser, with the transforms that a text may call."""

from typing import Any

from opdef.graph.parser import Parser
from opdef.graph.text.tokens import Cursor
from opdef.transforms import control, gradients, vmap  # noqa: F401  They fill TRANSFORMS.
from opdef.transforms.deriving import TRANSFORMS
from topi.errors import ArgumentError


def parse(text: str, filename: str = "<text>") -> Any:
    """Read the text that `str` gives for a `Function` or an expression, and return the graph.

    Its operators must have been defined. Malformed text raises `ParseError`; types are checked
    later, as for any graph. `filename` is only for messages.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"parse: expected a graph's text as a str, got a {type(text).__name__}")
    return Parser(Cursor(text, filename), TRANSFORMS).whole()
