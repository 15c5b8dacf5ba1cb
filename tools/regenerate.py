"""Rewrite the files that follow from the source: `python -m tools.regenerate`."""

import subprocess
import sys
from pathlib import Path

from tools import stubs

ROOT = Path(__file__).parent.parent
PRINTED = {
    "docs/operators.md": ["-m", "opdef", "reference"],
    "tests/public.txt": ["-m", "tests.project.test_public"],
}

if __name__ == "__main__":
    files = stubs.files()
    for path, arguments in PRINTED.items():
        command = [sys.executable, "-X", "utf8", *arguments]
        files[path] = subprocess.check_output(command, cwd=ROOT, encoding="utf-8")
    for path, text in files.items():
        (ROOT / path).write_text(text, encoding="utf-8", newline="\n")
