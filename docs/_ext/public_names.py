"""The directive `public`, which writes API reference entries from Markdown docstrings.

Its argument is a module, and its content lists names. With no content it takes the module's public
names that no page lists, of the `:kind:` that it is given. So a new name needs no edit here.
"""

import enum
import importlib
import inspect
import re
import textwrap
from pathlib import Path
from typing import ClassVar

from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import opdef
from topi.computes.elementwise import maths

ROOT = Path(__file__).parents[2]
MODULES = ["opdef", "opdef.testing", "topi", "topi.cpu", "topi.cuda"]
PINNED = (ROOT / "tests/public.txt").read_text("utf-8")
GIVEN_NOT_MADE = re.findall(r"^([\w.]+)$", PINNED, re.M)
"""The classes whose constructors are not public."""


class Public(SphinxDirective):
    required_arguments = 1
    has_content = True
    option_spec: ClassVar = {"kind": str}

    def run(self):
        module = importlib.import_module(self.arguments[0])
        names = " ".join(self.content).split() or _unlisted(module, self.options.get("kind"))
        self.env.note_reread()
        self.env.ref_context["py:module"] = module.__name__
        return self.parse_text_to_nodes("\n".join(_entry(module, name) for name in names))


def _unlisted(module, kind):
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/api").glob("*.md"))
    listed = " ".join(re.findall(rf"\{{public\}} {module.__name__}\n([\w\s]*)```", pages)).split()
    names = sorted(set(module.__all__).difference(listed))
    return [name for name in names if _kind(module, name) == kind]


def _kind(module, name):
    value = getattr(module, name)
    if isinstance(value, opdef.Op):
        return "operator"
    if isinstance(value, type) and issubclass(value, Exception):
        return "error"
    return "elementwise" if value is getattr(maths, name, None) else None


def _entry(module, name):
    value = getattr(module, name)
    text = _markdown(inspect.getdoc(value))
    if _kind(module, name) == "error":
        bases = _codes(base.__name__ for base in value.__bases__)
        return _directive("exception", name, f"{text}\n\nDerives from {bases}.")
    if isinstance(value, enum.EnumType):
        return _directive("class", name, f"{text}\n\nMembers: {_codes(value.__members__)}.")
    if isinstance(value, type):
        hidden = f"{module.__name__}.{name}" in GIVEN_NOT_MADE
        head = name if hidden else name + _signature(value)
        return _directive("class", head, "\n\n".join([text, *_members(value)]))
    if inspect.isroutine(value) or isinstance(value, opdef.Op):
        return _directive("function", name + _signature(value), text)
    return _directive("data", name, text)


def _members(cls):
    """An entry for each public member that has a docstring, after a line that names the others."""
    found = [_member(cls, name) for name in re.findall(rf"^{cls.__name__}\.(\w+)", PINNED, re.M)]
    if bare := [head for _, head, text in found if not text]:
        yield f"It has {_codes(bare)}."
    yield from (_directive(role, head, _markdown(text)) for role, head, text in found if text)


def _member(cls, name):
    value = getattr(cls, name)
    if inspect.isroutine(value):
        return "method", name + re.sub(r"^\(self(, /)?(, )?", "(", _signature(value)), _own(value)
    if isinstance(value, property):
        return "attribute", name, _own(value.fget) if inspect.isfunction(value.fget) else ""
    beside_fields = ModuleAnalyzer.for_module(cls.__module__).find_attr_docs()
    return "attribute", name, "\n".join(beside_fields.get((cls.__name__, name), []))


def _own(member):
    return inspect.cleandoc(member.__doc__ or "")


def _codes(names):
    return ", ".join(f"`{name}`" for name in names)


def _directive(role, head, text):
    fence = ":" * (5 if role == "class" else 4)
    return f"{fence}{{py:{role}}} {head}\n\n{text}\n{fence}\n"


def _signature(function):
    """The signature without annotations, which name private types."""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _Name(p.default))
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters))


class _Name:
    """A default value that prints as its name, if it has one."""

    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return getattr(self.value, "__name__", None) or repr(self.value)


def _markdown(docstring):
    """The docstring, with each indented section such as "Args:" as a list."""

    def section(match):
        items = re.split(r"\n(?=\S)", textwrap.dedent(match[2]).strip())
        return f"**{match[1]}**\n\n" + "".join(map(item, items))

    def item(text):
        if declared := re.match(r"(\w+: .*)\n((?s:.*))", text) if is_operator else None:
            return f"- `{declared[1]}`: {' '.join(declared[2].split())}\n"
        return "- " + re.sub(r"^([\w*, ]+): ", r"`\1`: ", " ".join(text.split())) + "\n"

    is_operator = "\nInputs: " in (docstring or "")
    return re.sub(r"^(Args|Attrs):\n((?: +.*\n?)+)", section, docstring or "", flags=re.M)


def _check_complete(app, env):
    for module in MODULES:
        for name in importlib.import_module(module).__all__:
            if f"{module}.{name}" not in env.domains.python_domain.objects:
                logging.getLogger(__name__).warning(f"The API reference lacks {module}.{name}.")


def setup(app):
    app.add_directive("public", Public)
    app.connect("env-check-consistency", _check_complete)
