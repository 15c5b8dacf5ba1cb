"""Text to a graph. It looks operators up by name, and evaluates and imports nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from opdef.definition import IncompleteType, get_op, registered_name, suggestion
from opdef.graph import indexing
from opdef.graph.expr import Call, Expr, Function, Item, Tuple, Var, const
from opdef.graph.nodes import Location
from opdef.graph.text import arrays
from opdef.graph.text.tokens import MAX_DEPTH, VERSION, Cursor, Token, clipped
from opdef.graph.text.types import read_count, read_type
from opdef.graph.text.values import classes_of, read_keyword, read_value

MAX_TUPLE = 2**16  # Fields of a tuple, those of the tuples in it included.


class Parser:
    """Parses one text. `transforms` maps a name such as "grad" to the builder of its call."""

    def __init__(self, cursor: Cursor, transforms: Mapping[str, Callable[..., Expr]]) -> None:
        self._cursor, self._transforms = cursor, transforms
        self._scope: dict[tuple[str, str], Expr] = {}
        self._unknowns: dict[int, IncompleteType] = {}
        self._extents: dict[Expr, tuple[int, int]] = {}  # Tuple -> its depth and its fields.

    def whole(self) -> Function | Expr:
        cursor = self._cursor
        if cursor.accept("#["):
            self._version()
        result: Function | Expr
        if cursor.accept("fn"):
            result = self._function()
        elif cursor.token.kind == "end" or (
            cursor.token.text == "def" and not cursor.precedes("(")
        ):
            cursor.expected("a graph, which begins `fn (`")
        else:
            while cursor.accept("free_var"):
                self._parameter()
                self._end_statement()
            result = self._body()
        if cursor.token.kind != "end":
            cursor.expected("the end of the text")
        return result

    def _function(self) -> Function:
        cursor = self._cursor
        params = cursor.items("()", self._parameter)[0]
        ret_type = read_type(cursor, self._unknowns) if cursor.accept("->") else None
        cursor.expect("{")
        function = Function(params, self._body(), ret_type)
        if not cursor.accept("}"):
            cursor.expected("'}' after the result", "; only the last line has no `%name =`")
        return function

    def _version(self) -> None:
        cursor = self._cursor
        cursor.expect("version")
        cursor.expect("=")
        if not cursor.accept(str(VERSION)):
            newer = "; a newer opdef may read it" * cursor.token.text.isdigit()
            cursor.expected(f"format version {VERSION}", newer)
        cursor.expect("]")

    def _new_label(self) -> tuple[str, str]:
        start, label = self._cursor.token, self._cursor.variable()
        if label in self._scope:
            self._cursor.fail(f"{clipped(start.text)} is already defined", start)
        return label

    def _parameter(self) -> Var:
        cursor, label = self._cursor, self._new_label()
        type_ = read_type(cursor, self._unknowns) if cursor.accept(":") else IncompleteType()
        self._scope[label] = variable = Var(label[0], type_)
        return variable

    def _body(self) -> Expr:
        cursor = self._cursor
        while cursor.token.kind == "variable" and cursor.precedes("="):
            label = self._new_label()
            cursor.take()
            self._scope[label] = self._expression()
            self._end_statement()
        if cursor.token.kind in ("}", "end"):
            cursor.expected("the result, as a last line with no `%name =`")
        result = self._expression()
        self._end_statement()
        return result

    def _end_statement(self) -> None:
        cursor = self._cursor
        if cursor.token.kind in ("+", "-", "*", "%") and not cursor.begins_line:
            cursor.expected("';'", "; arithmetic is written as calls, such as add(%a, %b)")
        if not (cursor.accept(";") or cursor.begins_line or cursor.token.kind in ("}", "end")):
            cursor.expected("';' or a new line")

    def _expression(self) -> Expr:
        cursor = self._cursor
        start = cursor.token
        node: Expr
        if start.kind == "variable":
            node = self._reference()
        elif start.kind == "(":
            node = cursor.grouped(self._expression, lambda fields: self._tuple(fields, start))
        elif arrays.at_number(cursor):
            with cursor.blaming(start):
                node = const(arrays.read_number(cursor))
        elif cursor.accept("const"):
            node = const(arrays.read_array(cursor))
        elif start.kind in ("name", "string") and start.text != "None":
            node = self._call()
        else:
            cursor.expected("a variable, a call, a constant or a tuple")
        while cursor.token.kind == "[":
            node = self._item(node)
        return node

    def _reference(self) -> Expr:
        start, label = self._cursor.token, self._cursor.variable()
        if label not in self._scope:
            recent = [name[:100] for name, _ in list(self._scope)[-1000:]]
            hint = suggestion(label[0][:100], recent) or "a variable is defined before it is used"
            self._cursor.fail(f"{clipped(start.text)} is not defined; {hint}", start)
        return self._scope[label]

    def _tuple(self, fields: list[Expr], at: Token) -> Expr:
        """Make a tuple node, and refuse it if it nests too deep or has too many fields."""
        extents = [self._extents.get(x, (0, 0)) for x in fields]
        depth = 1 + max((depth for depth, _ in extents), default=0)
        count = len(fields) + sum(count for _, count in extents)
        if depth > MAX_DEPTH:
            self._cursor.fail(f"tuples nest more than {MAX_DEPTH} deep", at)
        if count > MAX_TUPLE:
            self._cursor.fail(f"this tuple holds more than {MAX_TUPLE} fields in all", at)
        node = Tuple(fields)
        self._extents[node] = depth, count
        return node

    def _item(self, value: Expr) -> Expr:
        cursor = self._cursor
        start = cursor.take()
        bounds = [self._bound()]
        while len(bounds) < 3 and cursor.accept(":"):
            bounds.append(self._bound())
        if bounds == [None] or not cursor.accept("]"):
            cursor.expected("one int or one slice, and then ']'", "; getitem takes other keys")
        key = bounds[0] if len(bounds) == 1 else slice(*bounds)
        if not isinstance(value, Tuple):
            return Item(value, indexing.encode(key)[0], self._location(start))
        with cursor.blaming(start):
            chosen = indexing.of_tuple(value.operands, key)
        return chosen if isinstance(chosen, Expr) else self._tuple(list(chosen), start)

    def _bound(self) -> int | None:
        if self._cursor.accept("-"):
            return -read_count(self._cursor)
        return read_count(self._cursor) if self._cursor.token.kind == "number" else None

    def _call(self) -> Expr:
        cursor = self._cursor
        start, parts = cursor.token, [cursor.name("")]
        while start.kind == "name" and cursor.accept("."):
            parts.append(cursor.name("the rest of an operator's name"))
        if cursor.token.kind != "(":
            hint = f"; a variable is written %{clipped(start.text, 40)}"
            cursor.expected("'(' after an operator's name", hint)
        holds_function = cursor.precedes("fn", "(") or cursor.precedes("<")  # Or its mark.
        if holds_function and ".".join(parts) in self._transforms:
            return self._transformed(start, ".".join(parts))
        with cursor.blaming(start):
            op = get_op(registered_name(".".join(parts)))
        args: list[Any] = []
        named: dict[str, Any] = {}

        def read(is_input: bool) -> Any:
            if not is_input:
                if cursor.token.kind == "variable":
                    cursor.expected("an attr", f"; the inputs are ({', '.join(op.inputs)})")
                return read_value(cursor, classes_of(op.attrs))
            return None if cursor.accept("None") else self._expression()

        def argument() -> None:
            if named or (cursor.token.kind == "name" and cursor.precedes("=")):
                read_keyword(cursor, named, lambda name: read(name in op.input_names))
            else:
                args.append(read(len(args) < len(op.inputs)))

        cursor.items("()", argument)
        with cursor.blaming(start):
            inputs, attrs = op._bind(args, named)
            return Call(op, inputs, attrs, self._location(start))

    def _transformed(self, start: Token, name: str) -> Expr:
        """Parse `(fn (...) {...}, ..., option=value)(args)`. A function sees no outer variable."""
        cursor = self._cursor
        functions: list[Function] = []
        options: dict[str, Any] = {}

        def part() -> None:
            if not options and cursor.accept("fn"):
                functions.append(Parser(cursor, self._transforms)._function())
            else:
                read_keyword(cursor, options, lambda _: read_value(cursor, {}))

        cursor.items("()", part)
        args = cursor.items("()", self._expression)[0]
        with cursor.blaming(start):
            call = self._transforms[name](functions, args, options)
        assert isinstance(call, Call)
        return Call(call.op, call.args, call.attrs, self._location(start))

    def _location(self, at: Token) -> Location:
        return Location(self._cursor.filename, at.line, self._cursor.source(at)[0])
