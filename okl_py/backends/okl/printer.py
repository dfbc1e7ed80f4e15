"""Prints a tree from any stage as OKL. Until a nest is lowered, the text is valid and means the same.

What OKL has no words for looks like a call: `okl_thread_index(0)`, `okl_require(...)`, `okl_launch(...)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.expressions import ASSIGNMENT, POSTFIX, UNARY, Printed
from okl_py.backends.c.printer import Printer
from okl_py.backends.c.printing import Printing
from okl_py.backends.okl.parallel_loops import as_written
from okl_py.plan import Target
from okl_py.tree import build, mathlib, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import half_value
from okl_py.tree.types import FLOAT, PREDECLARED, Complex, Compound, Field, Half, Pointer, Record, Space, Type

_LIBRARY = frozenset({*mathlib.SIGNATURES, "multiply_add", "min", "max", "abs", "printf", "assert"})
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "=="}
_POINTS_INTO = {None: "", Space.GLOBAL: "@globalPtr ", Space.SHARED: "@shared "}
_AT_FILE_SCOPE = (n.Storage.FILE, n.Storage.ENUMERATOR)


def as_okl(
    name: str, parameters: Sequence[n.Symbol], body: n.Body, member_types: Mapping[Field, Type] | None = None
) -> str:
    """A `@kernel`, after the types, tables and helpers that it uses. `member_types` overrides some fields' types."""
    printer = _OklPrinter(body, member_types or {})
    with printer.definition():
        declarations = [printer.parameter(parameter) for parameter in parameters]
        printer.name_free_variables(body)
        printer.function(f"@kernel void {name}", declarations, body)
    return printer.source()


def kernel_as_okl(kernel: n.Function, directives: Sequence[str] = ()) -> str:
    """A kernel that no pass has seen, as a whole file. Its parameters keep their `@dim`."""
    body = kernel.body or ()
    printer = _OklPrinter(body, {}, kernel.parameters)
    with printer.definition():
        declarations = [printer.parameter(parameter) for parameter in kernel.parameters]
        declarations = [text + printer.dim_of(each) for text, each in zip(declarations, kernel.parameters, strict=True)]
        printer.function(f"@kernel void {kernel.name}", declarations, body)
    head = [*directives, *([] if kernel.fp_contract else ["#pragma STDC FP_CONTRACT OFF"])]
    return "".join(f"{line}\n" for line in head) + printer.source()


def statements_as_okl(body: n.Body) -> str:
    """Just the statements, each line with its newline. Variables from outside keep their names."""
    printer = _OklPrinter(body, {})
    printer.name_free_variables(body)
    printer.statements(body)
    return printer.unfinished_text()


class _Okl(Dialect):
    mode = "OKL"
    extension = "okl"
    declared = frozenset()
    cplusplus = False
    function_prefix = ""
    table_prefix = "const "
    shared_prefix = "@shared "
    char = "char"
    restrict = ""
    has_vectors = True
    builtins: ClassVar = {"assert": "assert({0})"}

    def is_reserved(self, name: str) -> bool:
        return False

    def barrier(self, barrier: n.Barrier) -> str:
        scope = "" if barrier.scope == "block" else f'("{barrier.scope}")'
        reason = f"  // {barrier.reason}" if barrier.reason else ""
        return f"@barrier{scope};{reason}"

    def builtin(self, printer: Printing, call: n.Builtin, arguments: list[str]) -> str:
        if call.name in _LIBRARY or call.name == "distance":  # The second comes with its definition.
            return super().builtin(printer, call, arguments)
        return f"okl_{call.name}({', '.join(arguments)})"


class _OklPrinter(Printer):
    def __init__(self, body: n.Body, member_types: Mapping[Field, Type], shaped: Sequence[n.Symbol] = ()) -> None:
        """The `shaped` parameters are indexed through their `@dim`, if they have one."""
        super().__init__(_Okl(Target()), n.Program(), member_types=member_types)
        self._shaped = {symbol for symbol in shaped if symbol.dim and None not in symbol.dim}
        self._references: set[n.Symbol] = set()
        """Pointer parameters that some call binds to a temporary, which OKL can say only with a reference."""
        spelt = {"min", "max", "fma", "fmaf", *(name for name, type in PREDECLARED.items() if isinstance(type, Record))}
        for node in walk.walk_with_helpers(*body):
            if isinstance(node, n.Builtin | n.Foreign):
                spelt |= {node.name, f"{node.name}f"}
            elif isinstance(node, n.Call):
                pairs = zip(node.function.parameters, node.arguments, strict=True)
                self._references |= {parameter for parameter, argument in pairs if _is_temporary(argument)}
        for name in spelt:  # No variable may hide these.
            self.names.at_file_scope(name, name)

    def name_free_variables(self, body: n.Body) -> None:
        declared = walk.declared_in(body)
        for symbol in walk.symbols_in(*body):
            if symbol not in declared and symbol not in self.names and symbol.storage not in _AT_FILE_SCOPE:
                self.names.local(symbol, symbol.name)

    def unfinished_text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    # Declarations

    def name_of(self, symbol: n.Symbol) -> str:
        if symbol not in self.names and symbol.storage not in _AT_FILE_SCOPE:
            return symbol.name  # A faulty tree, such as one with a use ahead of its declaration, must print too.
        return super().name_of(symbol)

    def parameter(self, symbol: n.Symbol, may_restrict: bool = True) -> str:
        if symbol not in self._references:
            return _marks(symbol) + super().parameter(symbol)
        assert isinstance(symbol.type, Pointer)
        name = self.names.local(symbol, symbol.name)
        return self.declarator(symbol.type.target, f"&{name}", symbol.type.qualifiers)

    def dim_of(self, parameter: n.Symbol) -> str:
        sizes = tuple(filter(None, reversed(parameter.dim)))
        return f" @dim({self.listed(sizes)})" if parameter in self._shaped else ""

    def _declaration(self, declare: n.Declare) -> str:
        is_exclusive = declare.symbol.storage is n.Storage.EXCLUSIVE or declare.axes is not None
        return ("@exclusive " if is_exclusive else "") + _marks(declare.symbol) + super()._declaration(declare)

    def _space(self, pointer: Pointer) -> str:
        return f"__{pointer.space.value}" if pointer.space else ""

    # Expressions

    def _variable(self, variable: n.Variable) -> Printed:
        name = self.name_of(variable.symbol)
        return (f"&{name}", UNARY) if variable.symbol in self._references else (name, POSTFIX)

    def _index(self, index: n.Index) -> Printed:
        if not (isinstance(index.base, n.Variable) and index.base.symbol in self._shaped and index.dim_order):
            return super()._index(index)
        subscripts, rest = list[n.Expr](), index.index
        for size in index.base.symbol.dim[:0:-1]:
            match rest:
                case n.Binary(op="+", left=first, right=n.Binary(op="*", left=stride, right=slower)) if size and any(
                    updates.same(stride, spelling) for spelling in (size, build.converted(size, stride.type))
                ):
                    subscripts, rest = [*subscripts, first], slower
                case _:
                    return super()._index(index)
        return f"{self.text(index.base)}({self.listed((*subscripts, rest))})", POSTFIX

    def _dereference(self, dereference: n.Dereference) -> Printed:
        pointer = dereference.pointer
        if isinstance(pointer, n.Variable) and pointer.symbol in self._references:
            return self.name_of(pointer.symbol), POSTFIX
        return super()._dereference(dereference)

    def _address_of(self, address: n.AddressOf) -> Printed:
        return self._prefixed("&", address.operand)

    def _record(self, record: Record) -> str:
        return str(record) if isinstance(record, Compound) else super()._record(record)

    def initializer(self, value: n.Expr) -> str:
        return self.text(value, ASSIGNMENT) if isinstance(value.type, Compound) else super().initializer(value)

    def _compound(self, braces: n.Braces) -> Printed:
        type, items = braces.type, braces.items or (build.ZERO,) * 2
        if isinstance(type, Half):
            return f"({type}) {self.text(build.literal(half_value(int(items[0].value or 0), type), FLOAT))}", UNARY
        if isinstance(type, Complex):
            return f"CMPLX{'F' * (type.element is FLOAT)}({self.listed(items)})", POSTFIX
        return super()._compound(braces)

    def _member(self, member: n.Member) -> Printed:
        if isinstance(member.base.type, Complex):
            return f"c{member.field.name}({self.text(member.base)})", POSTFIX
        return super()._member(member)

    def _of_the_library(self, call: n.Call, name: str) -> Printed:
        """Print a call of a built-in header's helper as the operator, cast or call that the source had."""
        if op := _OPERATORS.get(name.removesuffix("_real")):
            return self._binary(n.Binary(call.span, call.type, None, op, *call.arguments))
        if name in ("widen", "narrow", "convert", "negate"):
            prefix = {"widen": "", "negate": "-"}.get(name, f"({call.type}) ")
            return (
                self._prefixed(prefix, call.arguments[0]) if prefix else (self.unary_operand(call.arguments[0]), UNARY)
            )
        is_complex = isinstance(call.arguments[0].type, Complex)
        name = {"real_part": "creal", "imaginary_part": "cimag"}.get(name, name) if is_complex else f"okl_{name}"
        return f"{name}({self.listed(call.arguments)})", POSTFIX

    def _call(self, call: n.Call) -> Printed:
        if call.function.library:
            return self._of_the_library(call, call.function.library)
        pairs = zip(call.function.parameters, call.arguments, strict=True)
        arguments = [_referent(value) if parameter in self._references else value for parameter, value in pairs]
        return super()._call(replace(call, arguments=tuple(arguments)))

    def _cast(self, cast: n.Cast) -> Printed:
        if isinstance(cast.operand, n.Builtin) and cast.operand.name == "signbit":  # OKL's has this cast built in.
            return self._builtin(cast.operand)
        if isinstance(cast.operand, n.Member) and isinstance(cast.operand.base.type, Complex):  # And so has `creal`.
            return self._member(cast.operand)
        return super()._cast(cast)

    # Statements

    def statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.ParallelLoop():
                self.statement(as_written(statement))
            case n.Loop(independent=True):
                self.line("// The iterations are independent.")
                super().statement(statement)
            case n.Atomic():
                self._atomic(statement)
            case n.Require(condition=condition, message=message, values=values):
                text = n.String(statement.span, condition.type, None, message.encode("utf-8", "surrogateescape"))
                self.line(f"okl_require({self.listed((condition, text, *values))});")
            case n.Launch(kernel=kernel, grid=grid, block=block, arguments=arguments):
                sizes = f"{{{self.listed(grid)}}}, {{{self.listed(block)}}}"
                self.line(f"okl_launch({kernel}, {sizes}{''.join(f', {self.listed((a,))}' for a in arguments)});")
            case _:
                super().statement(statement)

    def _atomic(self, atomic: n.Atomic) -> None:
        target, op, source = atomic.target, atomic.op, atomic.operand
        if op in ("min", "max") and (type := build.binary("+", target, source).type).is_float:
            op, source = "", build.builtin(f"f{op}", type, *(build.converted(each, type) for each in (target, source)))
        elif op in updates.CHOICES:
            op, source = "", updates.updated(op, target, source, atomic.expected)
        text = f"{self.text(n.Assign(atomic.span, target.type, None, op, target, source))};"
        if atomic.result:
            text = f"{{ {self.text(atomic.result)} = {self.text(target)}; {text} }}"
        self.line(f"@{'reduce' if atomic.reduces else 'atomic'} {text}")

    def _loop_header(self, loop: n.Loop) -> str:
        header = super()._loop_header(loop)
        if not loop.attributes:
            return header
        return f"{header.removesuffix(')')}; {' '.join(map(self._attribute, loop.attributes))})"

    def _attribute(self, attribute: n.Attribute) -> str:
        if not attribute.name:  # It stands for the half of a @tile that is left out.
            return ""
        arguments = [
            self._attribute(argument) if isinstance(argument, n.Attribute) else self.text(argument, ASSIGNMENT)
            for argument in attribute.arguments
        ]
        arguments += [f"{key}={self.text(value, ASSIGNMENT)}" for key, value in attribute.keywords]
        return f"@{attribute.name}({', '.join(arguments)})" if arguments else f"@{attribute.name}"


def _marks(symbol: n.Symbol) -> str:
    return ("@restrict " if symbol.restrict else "") + _POINTS_INTO[symbol.points_into]


def _is_temporary(argument: n.Expr) -> bool:
    return isinstance(argument, n.AddressOf) and not build.is_lvalue(argument.operand)


def _referent(pointer: n.Expr) -> n.Expr:
    """What to pass for a reference. Binding it makes the conversion to its type."""
    if not isinstance(pointer, n.AddressOf):
        return build.dereference(pointer)
    return pointer.operand.operand if isinstance(pointer.operand, n.Cast) else pointer.operand
