"""The generated stubs are current. `mypy` checks what they say, against usage.py."""

from tools import regenerate, stubs


def test_the_stubs_are_current():
    for path, text in stubs.files().items():
        written = (regenerate.ROOT / path).read_text(encoding="utf-8")
        assert written == text, "run: python -m tools.regenerate"
