"""The site: `sphinx-build -W docs build/docs`. The build needs no network."""

import sys
from pathlib import Path

import opdef

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "opdef"
release = opdef.__version__

extensions = ["myst_parser", "public_names", "example_pages"]
myst_enable_extensions = ["attrs_inline", "colon_fence", "deflist"]
myst_heading_anchors = 3
smartquotes = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["site.css"]
