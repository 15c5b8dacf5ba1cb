"""Gives each program of examples/ a page, so that a link to it shows the code."""

import re
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def _link(app, page, source):
    link = r"\]\(\.\./(examples/[\w/]+)\.py\)"
    source[0] = re.sub(link, r"](\1.html){.external}", source[0])


def _pages(app):
    for path in sorted([*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*/*.py")]):
        name = path.relative_to(EXAMPLES.parent).as_posix()
        code = app.builder.highlighter.highlight_block(path.read_text("utf-8"), "python")
        context = {"title": name, "body": f"<h1>{name}</h1>{code}"}
        yield name.removesuffix(".py"), context, "page.html"


def setup(app):
    app.connect("source-read", _link)
    app.connect("html-collect-pages", _pages)
