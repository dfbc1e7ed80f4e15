"""Function bodies: one method for each statement of the grammar."""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import TranslationError, did_you_mean
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import atomics, attributes, conversions, declarations, initializers, numbers, typenames
from okl_py.frontend.semantics.context import Context
from okl_py.frontend.syntax import Syntax, is_rule, unwrap_declarator
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.arithmetic import wrap
from okl_py.tree.types import INT, UNKNOWN, VOID, Scalar, promoted

Statements = list[n.Stmt]
_LOOP_PRAGMAS = ("unroll", "nounroll", "ivdep", "simd", "omp simd", "GCC unroll", "GCC ivdep", "clang loop")


def function_definition(context: Context, syntax: Syntax, only_kernel: str | None = None) -> None:
    head, block = syntax.children
    named = typenames.declarator(context, typenames.specifiers(context, head.children[0]), head.children[1], head.span)
    if named.parameters is None:
        raise TranslationError(f"expected a parameter list or '=' after '{named.span.text}'", block.span)
    function, scope = declarations.function(context, named)
    if function.body is not None:
        raise TranslationError(f"'{function.name}' is already defined", named.span, [("here", function.span)])
    context.function = function
    with context.inside(scope):
        skipped = function.is_kernel and only_kernel not in (None, function.name)
        function.body = () if skipped else _Body(context, function).check(block)
    context.function = None
    (context.program.kernels if function.is_kernel else context.program.helpers).append(function)


class _Body:
    def __init__(self, context: Context, function: n.Function) -> None:
        self._context = context
        self._function = function
        self._labels: set[str] = set()
        self._gotos: list[n.Goto] = []
        self._switches: list[tuple[Scalar, set[int | None]]] = []

    def check(self, block: Syntax) -> n.Body:
        body = self._items(block.children[1:])
        for stray in (*walk.jumps_out(body, n.Break), *walk.jumps_out(body, n.Continue)):
            raise TranslationError(f"this '{stray.span.text}' is not inside a loop", stray.span)
        for goto in self._gotos:
            if goto.label not in self._labels:
                hint = did_you_mean(goto.label, self._labels)
                raise TranslationError(f"there is no label '{goto.label}'{hint}", goto.span)
        return body

    def _statement(self, syntax: Syntax | Token) -> Statements:
        if isinstance(syntax, Token):
            return [n.Pragma(syntax, syntax.text)]
        result: Statements = getattr(self, f"_{syntax.rule}")(syntax, *syntax.children)
        return result

    def _items(self, items: list[Syntax | Token]) -> n.Body:
        """Check statements in order, and tie each pragma about a loop to that loop."""
        result: Statements = []
        for item in items:
            for statement in self._statement(item):
                while isinstance(statement, n.Loop) and result and isinstance(last := result[-1], n.Pragma):
                    if not last.text.startswith(_LOOP_PRAGMAS):
                        break
                    result.pop()
                    statement = replace(statement, pragmas=(last.text, *statement.pragmas))
                result.append(statement)
        return tuple([s for s in result if not (isinstance(s, n.Pragma) and s.text.startswith(_LOOP_PRAGMAS))])

    def _body(self, syntax: Syntax | None) -> n.Body:
        with self._context.inside():
            return self._items(syntax.children[1:] if syntax.rule == "block" else [syntax]) if syntax else ()

    def _condition(self, syntax: Syntax | Token) -> n.Expr:
        return conversions.condition(self._context, self._context.expression(syntax))

    def _declaration(self, syntax: Syntax, *_: object) -> Statements:
        return declarations.declaration(self._context, syntax)

    def _static_assertion(self, syntax: Syntax, *_: object) -> Statements:
        declarations.static_assertion(self._context, syntax)
        return []

    def _block(self, syntax: Syntax, *_: object) -> Statements:
        return [n.Block(syntax.span, self._body(syntax))]

    def _after_pragma(self, syntax: Syntax, *_: object) -> Statements:
        return list(self._items(syntax.children))

    def _expression_statement(self, syntax: Syntax, expr: Syntax | None) -> Statements:
        pending = [self._context.expression(expr)] if expr else []
        result: Statements = []
        while pending:  # `a, b;` is two statements.
            first = numbers.stored(pending.pop())
            if isinstance(first, n.Binary) and first.op == ",":
                pending += (first.right, first.left)
            elif not _is_nothing(first):
                result.append(n.Evaluate(first.span if result else syntax.span, first))
        return result

    def _if(self, syntax: Syntax, test: Syntax, then: Syntax, otherwise: Syntax | None) -> Statements:
        if not is_rule(test, "declared_condition"):
            return [n.If(syntax.span, self._condition(test), self._body(then), self._body(otherwise))]
        with self._context.inside():
            declared = self._declaration(test)
            name = unwrap_declarator(test.children[1])[0]
            if name is None or test.children[1].children[1] is None:
                raise TranslationError("a variable that a condition declares needs a value", test.span)
            branch = n.If(syntax.span, self._condition(name), self._body(then), self._body(otherwise))
        return [n.Block(syntax.span, (*declared, branch))]

    def _while(self, syntax: Syntax, test: Syntax, body: Syntax) -> Statements:
        return [n.Loop(syntax.span, (), self._condition(test), None, self._body(body))]

    def _do(self, syntax: Syntax, body: Syntax, test: Syntax) -> Statements:
        checked = self._body(body)
        return [n.Loop(syntax.span, (), self._condition(test), None, checked, tests_first=False)]

    def _for(self, syntax: Syntax, *parts: Syntax) -> Statements:
        _, init, test, step, marks, body = parts
        found = tuple(attributes.attribute(self._context, mark) for mark in marks.children)
        with self._context.inside():
            first = tuple(self._statement(init))
            condition = self._condition(test) if test else None
            advance = self._context.expression(step) if step else None
            loop = n.Loop(syntax.span, first, condition, advance, self._body(body))
        return [_with_attributes(loop, found)]

    def _attributed(self, syntax: Syntax, mark: Syntax, subject: Syntax) -> Statements:
        attribute = attributes.attribute(self._context, mark)
        statements = self._statement(subject)
        if attribute.name == "barrier":
            return [attributes.barrier(attribute), *statements]
        if attribute.name in ("atomic", "reduce"):
            return atomics.marked(self._context, statements, attribute.name)
        if len(statements) != 1 or not isinstance(statements[0], n.Loop) or statements[0].span.text != "for":
            raise TranslationError(f"@{attribute.name} applies to a for loop", attribute.span)
        return [_with_attributes(statements[0], (attribute,))]

    def _switch(self, syntax: Syntax, subject_syntax: Syntax, body: Syntax) -> Statements:
        subject = self._context.expression(subject_syntax)
        type = INT if subject.type is UNKNOWN else promoted(subject.type)
        if not isinstance(type, Scalar) or not type.is_integer:
            raise TranslationError(f"a switch needs an integer, not '{type}'", subject.span)
        self._switches.append((type, set()))
        checked = self._body(body)
        self._switches.pop()
        return [n.Switch(syntax.span, subject, checked)]

    def _case(self, syntax: Syntax, label: Syntax, statement: Syntax) -> Statements:
        if not self._switches:
            raise TranslationError("this label is not inside a switch", syntax.span)
        type, seen = self._switches[-1]
        value = None if is_rule(label, "default") else wrap(self._context.integer(label, "a case label"), type)
        if value in seen:
            raise TranslationError("the switch already has this label", syntax.span)
        seen.add(value)
        return [n.Case(syntax.span, value), *self._statement(statement)]

    def _labelled(self, syntax: Syntax, name: Token, statement: Syntax) -> Statements:
        if name.text in self._labels:
            raise TranslationError(f"the label '{name.text}' is already defined", name)
        self._labels.add(name.text)
        return [n.Label(name, name.text), *self._statement(statement)]

    def _goto(self, syntax: Syntax, name: Token) -> Statements:
        self._gotos.append(n.Goto(syntax.span, name.text))
        return [self._gotos[-1]]

    def _break(self, syntax: Syntax) -> Statements:
        return [n.Break(syntax.span)]

    def _continue(self, syntax: Syntax) -> Statements:
        return [n.Continue(syntax.span)]

    def _return(self, syntax: Syntax, value: Syntax | None = None) -> Statements:
        context, result = self._context, self._function.result
        if result is VOID:
            expr = context.expression(value) if value else None
            if expr and expr.type not in (VOID, UNKNOWN):
                raise TranslationError(f"'{self._function.name}' returns void, so no value", syntax.span)
            return [*([n.Evaluate(syntax.span, expr)] if expr else []), n.Return(syntax.span)]
        if value is None:
            raise TranslationError(f"'{self._function.name}' must return a value", syntax.span)
        if self._function in context.references:
            reference = conversions.bind_reference(context, conversions.referent(context.expression(value)), result)
            if conversions.is_temporary(reference):
                message = "this returns a reference to a temporary value; remove the '&' from the function's result"
                raise TranslationError(message, reference.span)
            return [n.Return(syntax.span, reference)]
        return [n.Return(syntax.span, initializers.initializer(context, value, result))]

    def _asm(self, syntax: Syntax, *parts: Syntax | Token) -> Statements:
        template, *sections = [part for part in parts if isinstance(part, Syntax)]
        volatile = "volatile " if isinstance(parts[0], Token) else ""
        pieces = [f"asm {volatile}({_spelt(template)}"]
        operands, outputs = [], 0
        for number, section in enumerate(sections):
            pieces[-1] += " :"
            for at, (constraint, operand) in enumerate(item.children for item in section.children):
                pieces[-1] += f"{',' if at else ''} {_spelt(constraint)}"
                if operand is not None:
                    expr = self._context.expression(operand)
                    operands.append(expr if number else conversions.writable(expr, expr.span))
                    outputs += 1 if number == 0 else 0
                    pieces[-1:] = [f"{pieces[-1]}(", ")"]
        pieces[-1] += ")"
        return [n.Asm(syntax.span, tuple(pieces), tuple(operands), outputs)]


def _is_nothing(expr: n.Expr) -> bool:
    """Whether this is `(void) 0`, which a macro that is switched off leaves."""
    return isinstance(expr, n.Cast) and expr.type is VOID and isinstance(expr.operand, n.Literal)


def _spelt(string: Syntax) -> str:
    return " ".join(token.text for token in string.children)


def _with_attributes(loop: n.Loop, added: tuple[n.Attribute, ...]) -> n.Loop:
    for attribute in added:
        if attribute.name in ("barrier", "atomic", "reduce"):
            raise TranslationError(f"@{attribute.name} does not apply to a loop", attribute.span)
        if any(other.name == attribute.name for other in loop.attributes):
            raise TranslationError(f"this loop has @{attribute.name} twice", attribute.span)
        loop = replace(loop, attributes=(*loop.attributes, attribute))
    return loop
