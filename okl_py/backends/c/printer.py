"""Prints device kernels as C, preceded by just the types, tables and helpers that they use."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.expressions import ASSIGNMENT, POSTFIX, ExpressionPrinter, Printed, number, quoted
from okl_py.backends.c.jumps import with_buffers_ahead
from okl_py.backends.c.layout import WIDTH, broken
from okl_py.backends.c.long_long import with_long_long
from okl_py.backends.c.names import Names
from okl_py.diagnostics import NOWHERE, Span
from okl_py.plan import Variant
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments
from okl_py.tree.types import (
    CHAR,
    CONST,
    INT,
    LONG,
    PLAIN,
    ULONG,
    Array,
    Field,
    Lanes,
    Pointer,
    Qualifiers,
    Record,
    Space,
    Type,
    Vector,
    innermost,
)

_DEEPEST_INDENT = 40


class Printer(ExpressionPrinter):
    def __init__(
        self,
        dialect: Dialect,
        program: n.Program,
        line_directives: bool = False,
        member_types: Mapping[Field, Type] | None = None,
    ) -> None:
        """`member_types` overrides the types of some fields."""
        names = Names(lambda name: name in program.foreign_names or dialect.is_reserved(name), dialect.declared)
        super().__init__(dialect, names)
        self.program = program
        self._member_types = member_types or {}
        self._line_directives = line_directives
        self._definitions: dict[str, None] = {}
        """The file's top-level pieces, each after those that it needs."""
        self._lines: list[str] = []
        self._depth = 0
        self._place: Span = NOWHERE
        self._next_line: tuple[str, int] | None = None
        self._unfinished: set[n.Function | Record] = set()
        self._has_jumps = False
        self._constant_tables: set[n.Symbol] = set()
        self._handlers: dict[n.Stmt, tuple[str, n.Body]] = {}

    def source(self) -> str:
        head, foot = "\n".join([*self.dialect.header(self), *self.program.directives]), "\n".join(self.dialect.footer())
        text = self.text_so_far()
        if self.dialect.long_long and self.dialect.cplusplus:
            text = with_long_long(text, self.dialect.has_vectors)
        return "\n\n".join(filter(None, [head, text, foot])) + "\n"

    def text_so_far(self) -> str:
        return "\n\n".join(self._definitions)

    def require(self, definition: str) -> None:
        self._definitions[definition] = None

    def kernel(self, kernel: Variant) -> None:
        self._constant_tables |= kernel.plan.constant_tables
        with self.definition(kernel.plan.span):
            self._lines += textwrap.wrap(kernel.about, 100, initial_indent="// Variant: ", subsequent_indent="// ")
            self.dialect.kernel(self, kernel)

    @contextmanager
    def definition(self, span: Span = NOWHERE) -> Iterator[None]:
        """Print one top-level piece, even in the middle of another that turns out to need it."""
        saved = self._lines, self._depth, self._place, self._next_line, self._has_jumps
        self._lines, self._depth, self._place, self._next_line = [], 0, span, None
        with self.names.function():
            yield
        self.require("\n".join(self._lines))
        self._lines, self._depth, self._place, self._next_line, self._has_jumps = saved

    def line(self, text: str) -> None:
        if self._line_directives and self._place is not NOWHERE:
            file, line, _ = self._place.position
            if (file, line) != self._next_line:
                same_file = self._next_line and self._next_line[0] == file
                self._lines.append(f"#line {line}" if same_file else f"#line {line} {quoted(os.fsencode(file))}")
            self._next_line = file, line
        if self._next_line:
            self._next_line = self._next_line[0], self._next_line[1] + 1 + text.count("\n")
        indent = 2 * min(self._depth, _DEEPEST_INDENT)
        if not self._line_directives:  # With them, each line stands for one line of the source.
            text = broken(text, indent)
        self._lines.append(" " * indent + text)

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    # Declarations

    def declarator(self, type: Type, name: str = "", qualifiers: Qualifiers = PLAIN, restrict: bool = False) -> str:
        space = ""
        while isinstance(type, Pointer | Array):
            if isinstance(type, Array):
                name = f"({name})" if name.startswith("*") else name
                name, type = f"{name}[{type.length or ''}]", type.element
                continue
            promise = self.dialect.restrict if restrict else ""
            name = "*" + _joined(*sorted(qualifiers), promise, space, name)
            space, qualifiers, restrict, type = self._space(type), type.qualifiers, False, type.target
        base = self._record(type) if isinstance(type, Record) else self._scalar(type)
        return _joined(space, *sorted(qualifiers), base, name)

    def _scalar(self, type: Type) -> str:
        if isinstance(type, Lanes):
            self.require(self.dialect.vector_definition(type))
        return self.dialect.char if type is CHAR else str(type)

    def _space(self, pointer: Pointer) -> str:
        return self.dialect.spaces.get(pointer.space or Space.GLOBAL, "")

    def parameter(self, symbol: n.Symbol, may_restrict: bool = True) -> str:
        name = self.names.local(symbol, symbol.name)
        return self.declarator(symbol.type, name, symbol.qualifiers, may_restrict and symbol.restrict)

    def function(self, head: str, parameters: list[str], body: n.Body, tail: str = "") -> None:
        self._has_jumps = any(isinstance(statement, n.Label | n.Case) for statement in walk.statements(body))
        if self._has_jumps:
            body = with_buffers_ahead(body)
        listed = ", ".join(parameters) or "void"
        if len(head) + len(listed) > WIDTH:
            listed = "\n    " + ",\n    ".join(parameters)
        self.braced(f"{head}({listed}){tail}", body)

    def helper(self, function: n.Function) -> str:
        if function in self.names:
            if function in self._unfinished:  # Recursion needs a prototype.
                types = ", ".join(self.declarator(parameter.type) for parameter in function.parameters)
                prototype = self.declarator(function.result, f"{self.names[function]}({types})")
                self.require(f"{self.dialect.function_prefix}{prototype};")
            return self.names[function]
        name = self.names.at_file_scope(function, function.name)
        self._unfinished.add(function)
        with self.definition(function.span):
            head, _, tail = self.declarator(function.result, "@").partition("@")
            parameters = [self.parameter(parameter) for parameter in function.parameters]
            head = f"{self.dialect.function_prefix}{head}{name}"
            if function.library and (text := self.dialect.library.get(function.name)):
                body = text.format(self.names[function.parameters[0]]).replace("; ", ";\n  ")
                self._lines.append(f"{head}({', '.join(parameters)}) {{\n  {body}\n}}")
            else:
                self.function(head, parameters, function.body or (), tail)
        self._unfinished.remove(function)
        return name

    def name_of(self, symbol: n.Symbol) -> str:
        if symbol not in self.names:
            name = self.names.at_file_scope(symbol, symbol.name)
            if symbol.storage is n.Storage.ENUMERATOR:
                self.require(f"enum {{ {name} = {number(symbol.value or 0, INT)[0]} }};")
            else:
                assert symbol.storage is n.Storage.FILE and symbol.contents, f"'{symbol.name}' is out of scope"
                declarator = self._table_declarator(symbol, name) + _aligned(symbol.alignment)
                self.require(f"{declarator} = {self.initializer(symbol.contents)};")
        return self.names[symbol]

    def _table_declarator(self, table: n.Symbol, name: str) -> str:
        """The last word of the dialect's prefix is a qualifier, which for pointers stands after their `*`."""
        type = table.type
        if table in self._constant_tables:
            return self.dialect.constant_prefix(table) + self.declarator(type, name)
        if not isinstance(innermost(type), Pointer):
            return self.dialect.table_prefix + self.declarator(type, name)
        *storage, qualifier = self.dialect.table_prefix.split()
        return " ".join([*storage, self.declarator(type, f"{qualifier} {name}")])

    def _record(self, record: Record) -> str:
        if isinstance(record, Vector) and self.dialect.has_vectors:
            return record.name
        if record not in self.names:
            self.names.at_file_scope(record, record.name or "unnamed")
            self._unfinished.add(record)
            fields = [f"  {self._field(field)};\n" for field in record.fields]
            if isinstance(record, Vector) and record.padding:
                fields.append(f"  {self.declarator(Array(record.element, record.padding), 'padding')};\n")
            self._unfinished.remove(record)
            natural = max((field.type.alignment for field in record.fields), default=1)
            alignment = _aligned(record.alignment) if record.alignment > natural else ""
            head = f"{record.keyword}{alignment} {self.names[record]}"
            self.require(f"{head} {{\n{''.join(fields)}}};" if fields else f"{head};")
        elif record in self._unfinished:
            self.require(f"{record.keyword} {self.names[record]};")
        # Inside a struct, a member may have the name of a type.
        bare = self.dialect.cplusplus and not any(isinstance(other, Record) for other in self._unfinished)
        return self.names[record] if bare else f"{record.keyword} {self.names[record]}"

    def _field(self, field: Field) -> str:
        type = self._member_types.get(field, field.type)
        return self.declarator(type, self.field_name(field), field.qualifiers - CONST)

    def _declaration(self, declare: n.Declare) -> str:
        symbol, init = declare.symbol, declare.init
        qualifiers = symbol.qualifiers
        if init is None:
            qualifiers -= CONST
        elif declare.final:
            qualifiers |= CONST
        is_local_pointer = symbol.storage is not n.Storage.PARAMETER and isinstance(symbol.type, Pointer)
        restrict = is_local_pointer and symbol.restrict
        name = self.names.local(symbol, symbol.name)
        if symbol.storage is not n.Storage.SHARED:
            text = self.declarator(symbol.type, name, qualifiers, restrict)
        elif isinstance(innermost(symbol.type), Pointer) and self.dialect.spaces:
            text = self.declarator(symbol.type, self.dialect.shared_prefix + name, qualifiers)
        else:
            linkage = "" if symbol.type.size else "extern "
            text = linkage + self.dialect.shared_prefix + self.declarator(symbol.type, name, qualifiers)
        return text + _aligned(symbol.alignment) + ("" if init is None else f" = {self.initializer(init)}")

    # Statements

    def braced(self, head: str, body: n.Body, tail: str = "") -> None:
        self.line(f"{head} {{".lstrip())
        self._nested(body)
        self.line(f"}}{tail}")

    def _nested(self, body: n.Body) -> None:
        place = self._place
        with self.indented(), self.names.scope():
            self.statements(body)
        self._place = NOWHERE if self._line_directives else place

    def statements(self, body: n.Body) -> None:
        landings = [at for at, s in enumerate(body) if isinstance(s, n.Label | n.Case)] if self._has_jumps else []
        for at, statement in enumerate(body):
            self._place = statement.span
            if landings and at < landings[-1] and isinstance(statement, n.Declare) and self.dialect.cplusplus:
                self._jumped_over(statement)
            else:
                self.statement(statement)

    def _jumped_over(self, declare: n.Declare) -> None:
        """C++ lets a jump pass a declaration only if that has no initialiser."""
        self.statement(replace(declare, init=None))
        if declare.init is not None:
            self.statements(assignments(build.variable(declare.symbol), declare.init))

    def statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.Evaluate():
                self.line(f"{self.text(statement.expr)};")
            case n.Declare():
                self.line(f"{self._declaration(statement)};")
            case n.If():
                self._if(statement)
            case n.Loop():
                self._loop(statement)
            case n.Block():
                self._block(statement)
            case n.Barrier():
                self.line(self.dialect.barrier(statement))
            case n.Atomic():
                self._atomic(statement)
            case n.Switch():
                self.braced(f"switch ({self.text(statement.subject)})", statement.body)
            case n.Case(value=int(value)):
                label, _ = number(value, build.literal(value).type if value <= LONG.most else ULONG)
                self.line(f"case {label}:;")
            case n.Case():
                self.line("default:;")
            case n.Label():
                self.line(f"{self.names.unreserved(statement.name)}:;")
            case n.Goto():
                self.line(f"goto {self.names.unreserved(statement.label)};")
            case n.Break():
                self.line("break;")
            case n.Continue():
                self.line("continue;")
            case n.Return(expr=expr):
                self.line(f"return {self.text(expr)};" if expr else "return;")
            case n.Pragma():
                self._pragma(statement.text)
            case n.Asm(pieces=(first, *pieces)):
                operands = map(self.library_argument, statement.operands)
                rest = [operand + piece for operand, piece in zip(operands, pieces, strict=True)]
                self.line(f"{first.replace('asm', self.dialect.asm, 1)}{''.join(rest)};")
            case _:
                raise AssertionError(f"{type(statement).__name__} was not lowered")

    def _atomic(self, atomic: n.Atomic) -> None:
        if not self.dialect.target.concurrent_tiles:
            return self.statement(updates.plain(atomic))
        call = self.dialect.atomic(self, atomic, self.text(build.address_of(atomic.target), ASSIGNMENT))
        return self.line(f"{self.text(atomic.result)} = {call};" if atomic.result else f"{call};")

    def try_block(self, body: n.Body, caught: str, handler: n.Body) -> n.Stmt:
        """A statement that prints as C++'s `try` and `catch`.

        It is a block whose last statement stands for the handler, so that it survives a rewrite of the body.
        """
        mark = n.Block(NOWHERE, ())
        self._handlers[mark] = caught, handler
        return n.Block(NOWHERE, (n.Block(NOWHERE, body), mark))

    def _block(self, block: n.Block) -> None:
        match block.body:
            case (n.Block(body=attempt), mark) if mark in self._handlers:
                caught, handler = self._handlers[mark]
                self.line("try {")
                self._nested(attempt)
                self.braced(f"}} catch ({caught})", handler)
            case _:
                self.braced("", block.body)

    def _pragma(self, text: str) -> None:
        for line in self.dialect.pragma(text):
            self.line(line)

    def _if(self, branch: n.If) -> None:
        self.line(f"if ({self.text(branch.condition)}) {{")
        self._nested(branch.body)
        while len(branch.otherwise) == 1 and isinstance(branch.otherwise[0], n.If):
            branch = branch.otherwise[0]
            self._place = branch.span
            self.line(f"}} else if ({self.text(branch.condition)}) {{")
            self._nested(branch.body)
        if branch.otherwise:
            self.line("} else {")
            self._nested(branch.otherwise)
        self.line("}")

    def _loop(self, loop: n.Loop) -> None:
        if len(loop.init) > 1:  # Several declarations may differ in type, so they go in a block around the loop.
            return self.braced("", (*loop.init, replace(loop, init=())))
        for pragma in self.dialect.loop_pragmas(loop):
            self._pragma(pragma)
        if not loop.tests_first:
            self.line("do {")
            self._nested(loop.body)
            return self.line(f"}} while ({self.text(loop.condition or build.ONE)});")
        with self.names.scope():
            return self.braced(self._loop_header(loop), loop.body)

    def _loop_header(self, loop: n.Loop) -> str:
        if loop.condition and not loop.init and not loop.step:
            return f"while ({self.text(loop.condition)})"
        first = ""
        for init in loop.init:
            first = self._declaration(init) if isinstance(init, n.Declare) else self.text(walk.expressions(init)[0])
        condition, step = (f" {self.text(part)}" if part else "" for part in (loop.condition, loop.step))
        return f"for ({first};{condition};{step})"

    def _builtin(self, call: n.Builtin) -> Printed:
        arguments = [self.library_argument(argument) for argument in call.arguments]
        return self.dialect.builtin(self, call, arguments), POSTFIX


def _joined(*words: str) -> str:
    return " ".join([word for word in words if word])


def _aligned(alignment: int) -> str:
    return f" __attribute__((aligned({alignment})))" if alignment else ""
