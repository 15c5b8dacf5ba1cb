"""The words of the text form: how names and strings are written, and a cursor that reads them."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn, TypeVar

from topi.errors import OpdefError, ParseError

T = TypeVar("T")

VERSION = 1
MAX_CHARACTERS = 2**28
MAX_DEPTH = 50
_WIDTH = 100  # Of a quoted line of text.

_LETTER = r"[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f\s]"  # A digit, A-Z, a-z, _, or not ASCII.
_STRING = r""" "(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+' """
_TOKEN = re.compile(
    rf"""
      (?P<variable> %(?:{_LETTER}++|{_STRING}) (?:~[0-9]++)? )
    | (?P<number> (?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++) (?:[eE][-+]?[0-9]++)? (?!{_LETTER}) )
    | (?P<name> (?![0-9]){_LETTER}++ )
    | (?P<string> {_STRING} )
    | (?P<mark> <[^<>\n]*+> )
    | (?P<symbol> -> | // | \#\[ | [-+*%(){{}}\[\],:;=?.] )
    | (?P<end> \Z )
    """,
    re.VERBOSE,
)
_HASH_COMMENT = r"#(?!\[[ \t]*+version\b).*+"
_BLANK = re.compile(rf"(?:\s++|{_HASH_COMMENT}|//.*+)*+")
_BLANK_IN_SIZE = re.compile(rf"(?:\s++|{_HASH_COMMENT})*+")
_WORD = re.compile(rf"{_LETTER}+")
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,6})\}|(.))")
_UNESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_ESCAPED = {char: f"\\{letter}" for letter, char in _UNESCAPED.items() if char != "'"}


def quoted(text: str) -> str:
    """`text` in double quotes, on one line, with nothing invisible in it."""
    pieces = (_ESCAPED.get(c, c if c.isprintable() else f"\\u{{{ord(c):x}}}") for c in text)
    return f'"{"".join(pieces)}"'


def is_name(text: str) -> bool:
    """Whether `text` needs no quotes."""
    return text.isidentifier() and text.isprintable()


def spelled(name: str) -> str:
    return name if is_name(name) else quoted(name)


def mark(reason: str) -> str:
    """The `<reason>` that is printed for a value with no text form. The parser stops at it."""
    return f"<{''.join(c if c.isprintable() and c not in '<>' else '_' for c in reason)}>"


def listed(items: list[str]) -> str:
    """The text of a tuple of `items`."""
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def clipped(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


class Token(NamedTuple):
    """A token. `kind` is the symbol itself, or the name of the `_TOKEN` group that matched."""

    kind: str
    text: str
    start: int
    line: int
    line_start: int


class Cursor:
    """Reads a text as tokens, from left to right. `token` is the next token."""

    def __init__(self, text: str, filename: str) -> None:
        if len(text) > MAX_CHARACTERS:
            limit = f"expected at most {MAX_CHARACTERS} characters"
            raise ParseError(f"{filename}: {limit}, got {len(text)}")
        self.filename = filename
        self._text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._blank, self._depth = _BLANK, 0
        self.token = Token("", "", 0, 1, 0)
        self.take()

    def take(self) -> Token:
        """The next token, which the cursor moves past."""
        taken, text = self.token, self._text
        self._last_line = taken.line
        end = taken.start + len(taken.text)
        start = self._blank.match(text, end).end()  # type: ignore[union-attr]
        line, line_start = taken.line, taken.line_start
        if breaks := text.count("\n", end, start):
            line, line_start = line + breaks, text.rindex("\n", end, start) + 1
        match = _TOKEN.match(text, start)
        if match is None:
            self._unreadable(Token("", "", start, line, line_start))
        kind, word = str(match.lastgroup), match[0]
        self.token = Token(word if kind == "symbol" else kind, word, start, line, line_start)
        if kind == "mark":
            self.fail(f"the printer could not write what belongs here: {clipped(word[1:-1], 200)}")
        if kind == "name" and not word.isidentifier():
            self.fail(f"{_shown(word)} is not a name; write it in quotes if it is meant as one")
        return taken

    def _unreadable(self, at: Token) -> NoReturn:
        char = self._text[at.start]
        if char in "\"'":
            self.fail("this string does not end on its line", at)
        if char in "0123456789":
            self.fail("expected a number, got digits that run into letters", at)
        self.fail(f"unexpected character {char!r}", at)

    def accept(self, text: str) -> bool:
        """Move past the next token if it is `text`, and return whether it was."""
        return self.token.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.expected(repr(text))

    def expected(self, what: str, hint: str = "") -> NoReturn:
        came = "the end of the text" if self.token.kind == "end" else _shown(self.token.text)
        self.fail(f"expected {what}, got {came}{hint}")

    @property
    def begins_line(self) -> bool:
        """Whether the next token is the first of its line."""
        return self.token.line > self._last_line

    def precedes(self, *symbols: str) -> bool:
        """Whether `symbols` come after the next token."""
        at = self.token.start + len(self.token.text)
        for symbol in symbols:
            blank = self._blank.match(self._text, at)
            if blank is None or not self._text.startswith(symbol, blank.end()):
                return False
            at = blank.end() + len(symbol)
        return True

    def name(self, what: str) -> str:
        """Read a name, bare or in quotes. An error says that `what` was expected."""
        if self.token.kind not in ("name", "string"):
            self.expected(what)
        token = self.take()
        return token.text if token.kind == "name" else self._unquoted(token.text, token)

    def variable(self) -> tuple[str, str]:
        """Read `%name` or `%name~2`. Return the name, and the digits that tell namesakes apart."""
        if self.token.kind != "variable":
            self.expected("a variable, such as %x")
        token = self.take()
        if word := _WORD.match(token.text, 1):
            name, end = word[0], word.end()
            if not f"_{name}".isidentifier():
                self.fail(f"{_shown(name)} is not a name; write it in quotes after the %", token)
        else:
            end = token.text.rindex(token.text[1]) + 1
            name = self._unquoted(token.text[1:end], token)
        return name, token.text[end + 1 :]

    def _unquoted(self, text: str, at: Token) -> str:
        def character(match: re.Match[str]) -> str:
            if match[1] and int(match[1], 16) < 0x110000:
                return chr(int(match[1], 16))
            if match[2] not in _UNESCAPED:
                known = " ".join(f"\\{letter}" for letter in [*_UNESCAPED, "u{hex}"])
                self.fail(f"expected one of the escapes {known}, got {match[0]}", at)
            return _UNESCAPED[match[2]]

        return _ESCAPE.sub(character, text[1:-1])

    def items(self, brackets: str, item: Callable[[], T]) -> tuple[list[T], bool]:
        """Parse a list in `brackets` by calling `item`. Return it, and whether a comma ended it."""
        if self._depth == MAX_DEPTH:
            self.fail(f"brackets nest more than {MAX_DEPTH} deep; name the inner parts")
        outer, found, comma = (self._depth, self._blank), [], False
        self._depth += 1
        self.expect(brackets[0])
        while self.token.kind != brackets[1]:
            found.append(item())
            comma = self.accept(",")
            if not comma and self.token.kind != brackets[1]:
                self.expected(f"',' or {brackets[1]!r}")
        self._depth, self._blank = outer
        self.take()
        return found, comma

    def grouped(self, item: Callable[[], T], make: Callable[[list[T]], T]) -> T:
        """Parse `(a, b)` with `item`, and return `make([a, b])`. A plain `(a)` gives just a."""
        found, comma = self.items("()", item)
        return found[0] if len(found) == 1 and not comma else make(found)

    def enter_size(self) -> None:
        """Until the closing bracket, read // as a division and not as a comment."""
        self._blank = _BLANK_IN_SIZE

    @contextmanager
    def blaming(self, at: Token) -> Iterator[None]:
        """Within this block, turn opdef's errors into a `ParseError` at the token `at`."""
        try:
            yield
        except ParseError:
            raise
        except OpdefError as error:
            self.fail(str(error), at)

    def source(self, at: Token) -> tuple[str, int]:
        """The text around the token `at` on its line, and the token's offset in that text."""
        start = at.line_start if at.start - at.line_start < _WIDTH - 20 else at.start - _WIDTH // 2
        line = clipped(self._text[start : start + _WIDTH + 1].partition("\n")[0])
        lead = "..." * (start > at.line_start)
        return lead + line, len(lead) + at.start - start

    def fail(self, message: str, at: Token | None = None) -> NoReturn:
        at = at or self.token
        line, offset = self.source(at)
        line = "".join(c if c.isprintable() else " " for c in line)
        where = f"{self.filename}, line {at.line}, column {at.start - at.line_start + 1}"
        caret = " " * columns(line[:offset]) + "^"
        raise ParseError(f"{where}: {message}\n    {line}\n    {caret}") from None


def columns(text: str) -> int:
    """How wide `text` is in a terminal."""
    widths = (unicodedata.east_asian_width(c) for c in text if unicodedata.category(c) != "Mn")
    return sum(1 + (width in "WF") for width in widths)


def _shown(word: str) -> str:
    return repr(clipped(word, 40))
