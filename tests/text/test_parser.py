"""Hand-typed text, malformed text, and the limits."""

import contextlib
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opdef
from opdef.graph.text import tokens

CLEAN = """#[version = 1]
fn (%x: Tensor[(n, 3), float32]) {
  %0 = sign(%x);
  cumsum(%0, axis=1)
}"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"\ufeff{CLEAN}\n\n",
        "# First.\n// Second.\n" + CLEAN.replace("\n", ' # a ( " \n\n\t // b \n'),
        CLEAN.replace(" ", "\u00a0").replace("version\u00a0", "version "),
        CLEAN.replace(";", "").replace("=1)", "=1,);"),
        "fn(%x:Tensor[(n,3),float32]){cumsum(sign(x=%x),1)}",
    ],
)
def test_other_spellings_give_the_same_graph(text):
    assert str(opdef.parse(text)) == CLEAN


def body(text):
    return f"fn (%x: Tensor[(n,), float32]) {{\n{text}\n}}"


def shaped(text):
    return f"fn (%x: Tensor[({text},), float32]) {{ %x }}"


# The caret must stand under the character after the `@`.
_UNHASHABLE = "unhashable" if sys.version_info < (3, 14) else "cannot use 'list' as a dict key"
BAD = [
    ("@", "expected a graph, which begins `fn (`, got the end of the text"),
    ("#[version = @2]\nfn () { 1 }", "expected format version 1, got '2'; a newer opdef may"),
    ('#[version = @"0.0.5"]', "expected format version 1"),
    ("@def main(%x) { %x }", "expected a graph, which begins `fn (`"),
    ("fn (@x) { 1 }", "expected a variable, such as %x, got 'x'"),
    ("fn (%x, @%x) { 1 }", "%x is already defined"),
    ("fn (%x @%y) { 1 }", "expected ',' or ')', got '%y'"),
    ("fn (%x: @float32) { 1 }", "expected a type, such as"),
    ("fn (%x: Tensor[(3,), @float]) { 1 }", "expected one of the dtypes bool, int8"),
    ("fn (%x: @Tensor[(-3,), bool]) { 1 }", "expected a size (an int from 0 up"),
    ("fn (%x: @Tensor[(3,), weak int64]) { 1 }", "only a scalar can be weak"),
    ("fn () { 1 @", "expected '}' after the result, got the end of the text"),
    ("fn () { 1 } @fn", "expected the end of the text"),
    (shaped("n @// 0"), "a size is divided by zero"),
    (shaped("@2n"), "digits that run into letters"),
    (shaped("@n−1"), "'n−1' is not a name"),
    (shaped("@1.5"), "expected a whole number"),
    (shaped("min@(n)"), "expected two sizes, got 1"),
    (shaped('@""'), "a size's name is a non-empty string"),
    (shaped(f"@{2**63}"), "does not fit int64"),
    ("fn (%total) { exp(@%totl) }", "%totl is not defined; did you mean 'total'?"),
    (body("%a = exp(@%a); %a"), "%a is not defined"),
    ("fn (%x) { %a = exp(%x); @}", "expected the result, as a last line"),
    (body("exp(%x);\n@exp(%x)"), "only the last line has no `%name =`"),
    (body("%a = %x @+ 1"), "arithmetic is written as calls"),
    (body("%a = %x @%a"), "expected ';' or a new line"),
    (body("exp(x@)"), "a variable is written %x"),
    (body("@cumsun(%x)"), "no operator is named 'cumsun'; did you mean 'cumsum'?"),
    (body("@add(%x)"), "add: the input 'b' is missing"),
    (body("exp(%x, @%x)"), "expected an attr, got '%x'; the inputs are (x)"),
    (body("@cumsum(%x, axes=0)"), "cumsum: unknown attr 'axes'; did you mean 'axis'?"),
    (body("@cumsum(%x, axis=0.5)"), "cumsum: axis: expected int | None, got 0.5"),
    (body("cumsum(%x, axis=0, @axis=0)"), "axis is given twice"),
    (body("cumsum(%x, axis=0, @1)"), "expected name=value"),
    (body("reshape(%x, (@n, 1))"), "a string needs quotes, and a size is size(...)"),
    (body("cumsum(%x, axis=@__import__('os').getpid())"), "expected an attr's value"),
    (body("@__import__('os')"), "no operator is named '__import__'"),
    (body("cumsum(%x, axis=@{[]: 1})"), f"cannot make this dict: {_UNHASHABLE}"),
    (body("cast(%x, @'int8)"), "this string does not end on its line"),
    (body('cast(%x, @"\\q")'), "expected one of the escapes"),
    (body('cast(%x, @"\\u{110000}")'), "expected one of the escapes"),
    (body("exp(%x) @$"), "unexpected character '$'"),
    (body("@\0"), "unexpected character '\\x00'"),
    (body("%x[0@, 1]"), "getitem takes other keys"),
    (body("(%x, %x)@[2]"), "cannot index a tuple of 2 by 2"),
    (body(f"@{2**64}"), "does not fit in 64 bits"),
    (body("@1e999"), "does not fit float64"),
    (body("-@True"), "expected a number"),
    (body('@nan("7ff0000000000000")'), "hexadecimal digits of a float64 NaN"),
    (body("const(@[1, 256], uint8)"), "256 is not a value of uint8"),
    (body("const(@1.0, int32)"), "1.0 is not a value of int32"),
    (body("const(@2, bool)"), "2 is not a value of bool"),
    (body("const(@1e5, float16)"), "100000.0 is not a value of float16"),
    (body(f"const(@{10**400}, float64)"), "is not a value of float64"),
    (body("const(@[[1], [2, 3]], int8)"), "expected rows of one shape, got (1,) and (2,)"),
    (body("const(@[1], int8, (99999999999,))"), "size 1 into shape (99999999999,)"),
    (body(f"const(@[], int8, (0, {2**64}))"), "do not fit the shape"),
    (body('const(@"AAA=", float32)'), "expected whole float32 elements in base64"),
    (body('const(@"é", int8)'), "expected whole int8 elements in base64"),
    (body('const(@"Ag==", bool)'), "2 is not a value of bool"),
]


@pytest.mark.parametrize(("marked", "message"), BAD, ids=[message for _, message in BAD])
def test_errors_give_the_line_the_column_and_a_caret(marked, message):
    before = marked.partition("@")[0].split("\n")
    with pytest.raises(opdef.ParseError) as caught:
        opdef.parse(marked.replace("@", ""), "g.opdef")
    head, source, caret = str(caught.value).split("\n")
    assert head.startswith(f"g.opdef, line {len(before)}, column {len(before[-1]) + 1}: ")
    assert message in head
    assert source.startswith(f"    {before[-1]}") and caret == f"    {' ' * len(before[-1])}^"


def test_the_caret_allows_for_wide_letters_and_long_lines():
    with pytest.raises(opdef.ParseError) as caught:
        opdef.parse("fn (%数据) { $ }")
    assert str(caught.value).endswith("\n" + " " * 17 + "^")
    with pytest.raises(opdef.ParseError, match="column 30002") as caught:
        opdef.parse("(" + "1, " * 10_000 + "$" + ", 1" * 10_000)
    _, source, caret = str(caught.value).split("\n")
    assert len(source) < 120 and source.index("$") == caret.index("^")


def chain(line):
    return body("%0 = %x;" + "".join(line.format(k + 1, k) for k in range(1000)) + "%0")


LIMITS = {
    "calls": (body("exp(x=" * 10**5), "nest more than 50 deep"),
    "tuples": (body("(" * 10**5), "nest more than 50 deep"),
    "rows": (body("const(" + "[" * 10**5), "nest more than 50 deep"),
    "attrs": (body("sum(%x, " + "{1: " * 10**5), "nest more than 50 deep"),
    "types": ("fn (%x: " + "(" * 10**5, "nest more than 50 deep"),
    "sizes": (shaped("min(1, " * 10**5), "nest more than 50 deep"),
    "named tuples": (chain("%{} = (%{},);"), "tuples nest more than 50 deep"),
    "doubled tuples": (chain("%{0} = (%{1}, %{1})[:];"), "more than 65536 fields"),
    "products": (shaped("*".join(f"(a{k} + b{k})" for k in range(60))), "more than 256 terms"),
    "sums": (shaped("+".join(f"a{k}" for k in range(10**4))), "more than 256 terms"),
    "powers": (shaped("n*" * 10**4 + "n"), "more than 64 factors"),
    "quotients": (shaped("n" + "//m" * 10**4), "nest more than 20 deep"),
    "remainders": (shaped("n" + " % (m + k)" * 10**4), "more than 256 terms"),
    "digits": (body("9" * 10**6), "at most 4000 digits"),
    "rank": (shaped("1," * 64 + "1"), "at most 64 axes"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name):
    text, message = LIMITS[name]
    with pytest.raises(opdef.ParseError, match=message):
        opdef.parse(text)


def test_the_deepest_text_allowed_infers_and_prints():
    for text in ("exp(x=" * 50 + "%x" + ")" * 50, "(" * 50 + "%x" + ",)" * 50):
        function = opdef.parse(body(text))
        assert opdef.infer_type(opdef.parse(str(function))) == opdef.infer_type(function)


def test_the_length_is_limited(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CHARACTERS", 10)
    with pytest.raises(opdef.ParseError, match="expected at most 10 characters, got 11"):
        opdef.parse("fn () { 1 }")


def test_only_a_string_is_text():
    with pytest.raises(opdef.ArgumentError, match="as a str, got a bytes"):
        opdef.parse(CLEAN.encode())


def test_a_function_cut_short_never_parses():
    for end in range(len(CLEAN)):
        with pytest.raises(opdef.ParseError):
            opdef.parse(CLEAN[:end])


@pytest.mark.parametrize("runs", [600, pytest.param(50_000, marks=pytest.mark.slow)])
def test_mutated_text_is_refused_or_round_trips(runs):
    stored = (Path(__file__).parent / "version1.opdef").read_text(encoding="utf-8")
    stored = re.sub(r"version1\.attrs\(.*?\n    \)", "1", stored, flags=re.S)
    samples = [stored, CLEAN, *(text.replace("@", "") for text, _ in BAD)]
    samples = [re.findall(r"\w+|\s+|.", text) for text in samples]
    words, rng = sorted({word for sample in samples for word in sample}), random.Random(0)
    parsed = 0
    for _ in range(runs):
        sample = list(rng.choice(samples[: rng.choice([1, None, None])]))
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(sample))
            sample[at : at + rng.randint(0, 2)] = rng.choices(words, k=rng.randint(0, 2))
        try:
            graph = opdef.parse("".join(sample))
        except opdef.ParseError:
            continue
        parsed += 1
        assert str(opdef.parse(str(graph))) == str(graph)
        with contextlib.suppress(opdef.OpdefError):
            opdef.infer_type(graph)
    assert parsed > runs // 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("jvp(fn (%a) { %a }, given=5)(%x)", "given: expected a tuple of bools"),
        ("jvp(fn (%a) { %a }, given=(True,))(%x)", "expected 2 primals and tangents, got 1"),
        ("recur(fn (%s, %e) { (%e,) }, states=1, elements=1, reverse='no')(0.0, %x)", "bools"),
    ],
)
def test_a_transforms_options_are_checked(call, message):
    with pytest.raises(opdef.ArgumentError, match=message):
        opdef.infer_type(opdef.parse(f"fn (%x: Tensor[(3,), float32]) {{ {call} }}"))


def test_a_fresh_process_knows_every_transform():
    script = "import opdef.text; print(*sorted(opdef.text.TRANSFORMS))"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"cond", "while_loop"} <= set(names)
    assert {"grad", "jvp", "recur", "value_and_grad", "vjp", "vmap"} <= set(names)
