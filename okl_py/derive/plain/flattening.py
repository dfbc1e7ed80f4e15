"""Gives each effect a statement of its own: helpers are inlined, and structs are assigned number by number.

    v[k++] = scaled(u[i], a);                const int k_old = k;
                                             k += 1;
                                             v[k_old].x = a * u[i].x;
                                             v[k_old].y = a * u[i].y;

An operand is still read where it stood, after the effects of its neighbours. C allows that order, since it leaves the
order of operands open. The lazy side of `&&`, `||` or `?:` becomes a branch if it has an effect. Pointers stay, as
variables, for pointers.py.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from okl_py.derive import forms
from okl_py.derive.plain import copies, counters, helpers, jumps, structs
from okl_py.derive.plain.rounding import unfused
from okl_py.diagnostics import Span
from okl_py.tree import build, intrinsics, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, INT, PLAIN, UNKNOWN, VOID, Array, Pointer, Record, Scalar, Type, holds_pointers

T = TypeVar("T")


def flattened(kernel: n.Function) -> n.Body:
    return _Flattener({}, None, (kernel,)).function(kernel.body or ())


class _Flattener:
    """Flattens one kernel, or one call of a helper. Each variable gets a new symbol."""

    def __init__(self, values: dict[n.Symbol, n.Expr], result: n.Expr | None, callers: tuple[n.Function, ...]) -> None:
        self._values, self._result, self._callers = values, result, callers
        self._out: list[n.Stmt] = []
        self._returned: tuple[n.Declare, n.Expr] | None = None
        """The flag that a `return` inside a loop sets, if there is one."""

    def function(self, body: n.Body) -> n.Body:
        code = jumps.without(n.Return, self._body(counters.with_declared_counters(body)))
        return (self._returned[0], *code) if self._returned else code

    def _apart(self, action: Callable[[], T]) -> tuple[n.Body, T]:
        """Gives the statements that an action emits, and its result."""
        saved, self._out = self._out, []
        result = action()
        code, self._out = tuple(self._out), saved
        return code, result

    def _body(self, body: n.Body) -> n.Body:
        saved, self._out = self._out, []
        for statement in body:
            self._statement(statement)
        code, self._out = tuple(self._out), saved
        return code

    # Statements

    def _statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.Block():
                self._out += self._body(statement.body)
            case n.Declare(symbol=symbol, init=n.Expr() as value) if symbol in walk.symbols_in(value):
                self._values[symbol] = self._declare(replace(symbol, qualifiers=PLAIN), None, statement.span)
                self._initialise(self._values[symbol], value, statement.span)
            case n.Declare():
                init = statement.init and self._value(statement.init)
                self._values[statement.symbol] = self._declare(statement.symbol, init, statement.span)
            case n.Evaluate():
                self._discard(statement.expr)
            case n.If():
                condition = self._value(statement.condition)
                first, second = self._body(statement.body), self._body(statement.otherwise)
                self._out += forms.branch(condition, first, second, statement.span)
            case n.Loop():
                self._loop(statement)
            case n.Switch():
                self._switch(statement)
            case n.Return(expr=n.Expr() as value):
                if self._result:
                    self._assign(self._result, self._value(value), statement.span)
                else:
                    self._discard(value)
                self._out.append(n.Return(statement.span))
            case n.Atomic():
                self._out.append(walk.map_expressions(statement, self._value))
            case n.Goto():
                forms.refuse("a 'goto' cannot be run backwards; use a loop, 'break' or 'continue'", statement.span)
            case n.Asm():
                forms.refuse("only the backend knows what 'asm' does", statement.span)
            case n.Barrier() | n.Break() | n.Continue() | n.Return():
                self._out.append(replace(statement))

    def _declare(self, like: n.Symbol, init: n.Expr | None, span: Span) -> n.Expr:
        storage = n.Storage.LOCAL if like.storage is n.Storage.PARAMETER else like.storage
        symbol = replace(like, storage=storage, restrict=False)
        if holds_pointers(build.pointee(symbol.type) if isinstance(symbol.type, Pointer) else symbol.type):
            forms.refuse(f"'{symbol.name}' keeps pointers in an array or a struct, or points at some", span)
        if init is None or not forms.has_parts(symbol.type) or structs.is_constant(init):
            self._out.append(n.Declare(span, symbol, init))
            return build.variable(symbol)
        symbol = replace(symbol, qualifiers=PLAIN, contents=None)
        self._out.append(n.Declare(span, symbol))
        self._store_parts(build.variable(symbol), init, span)
        return build.variable(symbol)

    def _initialise(self, target: n.Expr, init: n.Expr, span: Span) -> None:
        """Stores each item before the next is evaluated, as `p[3] = {1, x, p[1] * x}` needs."""
        if not (isinstance(init, n.Braces) and forms.has_parts(target.type)):
            return self._store_parts(target, self._value(init), span)
        for part, item in zip(structs.parts(target), structs.parts(init), strict=True):
            self._initialise(part, item, span)

    def _temporary(self, name: str, type: Type, init: n.Expr | None, span: Span) -> n.Expr:
        return self._declare(n.Symbol(name, type, CONST if init else PLAIN), init, span)

    def _switch(self, switch: n.Switch) -> None:
        subject = self._temporary("subject", switch.subject.type, self._value(switch.subject), switch.span)
        chain: n.Body = ()
        for test, code in reversed(list(jumps.cases(switch, subject))):
            body = jumps.without(n.Break, self._body(code))
            chain = body if test is None else forms.branch(test, body, chain, switch.span)
        self._out += chain

    def _loop(self, loop: n.Loop) -> None:
        init = self._body(loop.init)
        before_test, test = self._apart(lambda: self._value(loop.condition or build.ONE))
        body, returns = self._with_returns_as_breaks(self._body(loop.body))
        before_step, step = self._apart(lambda: self._step(loop.step))
        whole = replace(loop, init=init[-1:], condition=test, step=step, body=body)
        if loop.attributes:
            self._out += (*init[:-1], *before_test, *before_step)
            whole = forms.with_attribute_arguments(whole, self._value)
        if loop.attributes or (not before_test and not before_step and counters.is_counted(whole)):
            self._out += (*(() if loop.attributes else init[:-1]), replace(whole, body=jumps.without(n.Continue, body)))
        else:
            advance = self._body((n.Evaluate(loop.span, loop.step),)) if loop.step else ()
            self._out += (*init, *jumps.while_loop(replace(whole, init=(), step=None), before_test, advance))
        if returns and self._returned:
            self._out.append(n.If(loop.span, self._returned[1], (n.Return(loop.span),)))

    def _step(self, step: n.Expr | None) -> n.Expr | None:
        """The step of a loop as it is written, if it is one assignment."""
        return walk.map_children(step, self._value) if isinstance(step, n.Assign | n.Increment) else None

    def _with_returns_as_breaks(self, body: n.Body) -> tuple[n.Body, bool]:
        if n.Return not in map(type, walk.statements(body)):
            return body, False
        self._returned = self._returned or jumps.flag("returned")
        leave = jumps.raising(self._returned[1])
        return walk.map_statements(body, lambda s: (leave, n.Break(s.span)) if isinstance(s, n.Return) else (s,)), True

    # Assignments

    def _discard(self, expr: n.Expr) -> None:
        """Evaluates an expression for its effects alone."""
        match expr:
            case n.Increment():
                self._store(self._value(expr.target), expr.op[0], build.ONE, expr.span)
            case n.Binary(op=","):
                self._discard(expr.left)
                self._discard(expr.right)
            case n.Cast():
                self._discard(expr.operand)
            case n.Conditional():
                sides = ((n.Evaluate(expr.span, side),) for side in (expr.then, expr.otherwise))
                self._statement(n.If(expr.span, expr.condition, *sides))
            case n.Foreign(called=True):
                forms.refuse(f"only the backend knows what '{expr.name}' does", expr.span)
            case _:
                self._value(expr)

    def _target(self, lvalue: n.Expr) -> n.Expr:
        """A place that stays the same when it is assigned to, even if it is written as `next[next[0]]`."""
        place = self._value(lvalue)

        def keep(node: n.Node) -> n.Node | None:
            if not (isinstance(node, n.Expr) and node.type.is_integer) or node is place:
                return None
            parts = (each for each in walk.walk(node) if isinstance(each, n.Index | n.Member | n.Dereference))
            reads_it = any(structs.may_read(part, place) for part in parts)
            return self._temporary("at", node.type, node, lvalue.span) if reads_it else node

        return walk.rewrite(place, keep) if forms.holds_integers(place.type) else place

    def _assign(self, target: n.Expr, source: n.Expr, span: Span) -> None:
        if forms.has_parts(target.type) and structs.reads_other_parts(source, target):
            source = self._temporary("value", target.type, source, span)
        self._store_parts(target, source, span)

    def _store_parts(self, target: n.Expr, source: n.Expr, span: Span) -> None:
        if not forms.has_parts(target.type):
            return self._store(target, "", source, span)
        for part, value in zip(structs.parts(target), structs.parts(source), strict=True):
            self._store_parts(part, value, span)

    def _store(self, target: n.Expr, op: str, source: n.Expr, span: Span) -> None:
        if target.type is UNKNOWN:
            forms.refuse("only the backend knows what this assigns to", span)
        if target.type.is_float and op in ("*", "/"):
            op, source = "", build.binary(op, walk.copy(target), source, span)
        self._out.append(n.Evaluate(span, n.Assign(span, target.type, None, op, target, source)))

    # Values

    def _value(self, expr: n.Expr) -> n.Expr:
        """An expression with no effect. That of a struct is a place, or braces around such expressions."""
        match expr:
            case n.Variable() if expr.symbol in self._values:
                return replace(walk.copy(self._values[expr.symbol]), span=expr.span)
            case n.Assign():
                source, target = self._value(expr.source), self._target(expr.target)
                if expr.op:
                    is_variable = places.of(expr.target).variable is not None
                    self._store(target, expr.op, source if is_variable else unfused(source), expr.span)
                else:
                    self._assign(target, source, expr.span)
                return target
            case n.Increment():
                target = self._target(expr.target)
                name = f"{target.symbol.name}_old" if isinstance(target, n.Variable) else "old"
                result = target if expr.prefix else self._temporary(name, target.type, target, expr.span)
                self._store(target, expr.op[0], build.ONE, expr.span)
                return result
            case n.Binary(op=","):
                self._discard(expr.left)
                return self._value(expr.right)
            case n.Binary(op="&&" | "||"):
                return self._logical(expr)
            case n.Conditional():
                return self._choice(expr)
            case n.Call():
                return self._call(copies.with_whole_numbers(expr))
            case n.AddressOf(operand=operand) if not build.is_lvalue(operand):
                return build.address_of(self._temporary("value", operand.type, self._value(operand), expr.span))
            case n.Cast(operand=operand) if forms.has_parts(expr.type):
                return self._value(operand)
            case n.Braces():
                return self._in_order(expr)
        return self._tidied(walk.map_children(expr, self._value))

    def _in_order(self, braces: n.Braces) -> n.Expr:
        """The items of a list are evaluated in turn, so each is kept in a variable if a later one may change it."""
        items = [self._apart(partial(self._value, item)) for item in braces.items]
        values = []
        for at, (code, value) in enumerate(items):
            self._out += code
            later = (statement for effects, _ in items[at + 1 :] for statement in effects)
            is_safe = structs.is_constant(value) or not any(forms.stores_in(later))
            values.append(value if is_safe else self._temporary("item", value.type, value, braces.span))
        return replace(braces, items=tuple(values))

    def _tidied(self, expr: n.Expr) -> n.Expr:
        """Finishes an expression whose operands are flat."""
        match expr:
            case n.Dereference(pointer=n.AddressOf(operand=place)):
                return place
            case n.Member(base=n.Braces(type=Record() as record) as whole) if forms.has_parts(record):
                return structs.parts(whole)[record.fields.index(expr.field)]
            case n.Index(base=n.Braces() as whole):
                return build.index(self._temporary("value", whole.type, whole, expr.span), expr.index, expr.span)
            case n.Member() | n.Index() | n.Dereference() if isinstance(expr.type, Pointer):
                forms.refuse("this pointer comes from an array or a struct, so its target is unknown", expr.span)
            case n.Foreign() if any(isinstance(each.type, Pointer | Array) for each in expr.arguments):
                forms.refuse(f"only the backend knows what '{expr.name}' does with this pointer", expr.span)
            case n.Builtin() if intrinsics.of(expr).cooperates:
                forms.refuse("the blocks of a cluster depend on each other", expr.span)
            case n.Builtin() if intrinsics.of(expr).is_output:
                self._out.append(n.Evaluate(expr.span, expr))
                return build.ZERO
            case n.Builtin() if intrinsics.of(expr).writes_arguments:
                return self._with_results(expr)
        return expr

    def _with_results(self, call: n.Builtin) -> n.Expr:
        """A math function that gives further results through pointers, in terms of those that do not."""
        if call.name == "remquo":
            forms.refuse("use 'remainder' in the place of 'remquo'", call.span)
        first, *pointers = call.arguments
        x, type = self._temporary("x", first.type, first, call.span), first.type
        results = [self._tidied(build.dereference(pointer, call.span)) for pointer in pointers]
        if call.name == "frexp":
            exponent = build.add(build.builtin("ilogb", INT, x), build.ONE)
            is_plain = build.all_of(build.binary("!=", x, build.ZERO), build.builtin("isfinite", INT, x))
            self._store(results[0], "", build.conditional(is_plain, exponent, build.ZERO), call.span)
            return build.builtin("ldexp", type, x, build.unary("-", results[0]), span=call.span)
        for result, name in zip(results, ("trunc",) if call.name == "modf" else ("sin", "cos"), strict=True):
            self._store(result, "", build.builtin(name, type, x, span=call.span), call.span)
        return build.binary("-", x, build.builtin("trunc", type, x), call.span)

    def _logical(self, expr: n.Binary) -> n.Expr:
        left = self._value(expr.left)
        code, right = self._apart(lambda: self._value(expr.right))
        if not code:
            return build.binary(expr.op, left, right, expr.span)
        declaration, holds = jumps.flag("holds")
        test = holds if expr.op == "&&" else forms.negation(holds)
        self._out += (replace(declaration, init=left), n.If(expr.span, test, (*code, build.assign(holds, right))))
        return holds

    def _choice(self, expr: n.Conditional) -> n.Expr:
        test = self._value(expr.condition)
        sides = [self._apart(partial(self._value, side)) for side in (expr.then, expr.otherwise)]
        if not (sides[0][0] or sides[1][0] or isinstance(expr.type, Pointer | Record)):
            return build.conditional(test, sides[0][1], sides[1][1], expr.span)
        chosen = self._temporary("chosen", expr.type, None, expr.span)
        first, second = (
            code + self._apart(partial(self._assign, chosen, value, expr.span))[0] for code, value in sides
        )
        self._out += forms.branch(test, first, second, expr.span)
        return chosen

    def _call(self, call: n.Call) -> n.Expr:
        helper, arguments = call.function, [self._value(argument) for argument in call.arguments]
        if helpers.stays_a_call(helper):
            # A real that is passed for an integer loses its derivative, and a cast shows that.
            pairs = zip(arguments, helper.parameters, strict=True)
            return replace(
                call, arguments=tuple(build.converted(a, p.type) if p.type.is_integer else a for a, p in pairs)
            )
        if helper in self._callers:
            forms.refuse(f"'{helper.name}' calls itself", call.span)
        if helper.body is None:
            forms.refuse(f"'{helper.name}' has no body", call.span)
        written = helpers.written_or_addressed(helper.body)
        values = {}
        for parameter, argument in zip(helper.parameters, arguments, strict=True):
            if parameter not in written and helpers.may_stand_for(argument, parameter, helper.body):
                values[parameter] = argument
            else:
                qualifiers = PLAIN if parameter in written else CONST
                values[parameter] = self._declare(replace(parameter, qualifiers=qualifiers), argument, call.span)
        return self._inlined(call, helper.body, values)

    def _inlined(self, call: n.Call, body: n.Body, values: dict[n.Symbol, n.Expr]) -> n.Expr:
        callers, name = (*self._callers, call.function), f"{call.function.name}_value"
        match body:
            case (*start, n.Return(expr=n.Expr() as last)) if n.Return not in map(type, walk.statements(start)):
                inner = _Flattener(values, None, callers)
                inner._out = self._out
                self._out += inner._body(tuple(counters.with_declared_counters(body)[:-1]))
                value = inner._value(last)
                if start or not updates.is_repeatable(last):  # Another call may change what the value reads.
                    return self._temporary(name, call.type, value, call.span)
                return unfused(build.converted(value, call.type)) if isinstance(call.type, Scalar) else value
        result = None if call.type is VOID else self._temporary(name, call.type, None, call.span)
        self._out += _Flattener(values, result, callers).function(body)
        return result or build.ZERO
