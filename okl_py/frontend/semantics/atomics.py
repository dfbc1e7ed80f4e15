"""Recognises the statements that `@atomic` and `@reduce` apply to: those of OpenMP's atomic construct."""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import Span, TranslationError
from okl_py.frontend.semantics import numbers, vectors
from okl_py.frontend.semantics.context import Context
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Complex, Half, Scalar, Vector
from okl_py.tree.updates import same

_COMMUTATIVE = ("+", "*", "&", "|", "^")
_ARITHMETIC = (*_COMMUTATIVE, "-", "/", "%", "<<", ">>")
_MIRRORED = {"<": ">", ">": "<"}
_FORMS = {
    "atomic": "@atomic applies to compound assignments such as 'x += e', to '++', '--' and 'x = min(x, e)', "
    "and to the forms that capture, exchange or compare and swap",
    "reduce": "@reduce applies to '+=', '-=', '*=', '&=', '|=', '^=', '++', '--', 'x = min(x, e)' and 'x = max(x, e)'",
}


def marked(context: Context, statements: list[n.Stmt], attribute: str) -> list[n.Stmt]:
    """What some statements become under `@atomic` or `@reduce`."""
    if attribute == "atomic" and (whole := _capture(statements)):
        return [whole]
    result: list[n.Stmt] = []
    for statement in statements:
        if isinstance(statement, n.Block) and statement.span.text == "{":
            result += marked(context, list(statement.body), attribute)
        elif isinstance(statement, n.Evaluate) and statement.expr in context.sums:
            result.append(_by_parts(context, *context.sums[statement.expr], statement.span, attribute == "reduce"))
        elif parts := _by_components(context, statement, attribute == "reduce"):
            result.append(parts)
        elif attribute == "atomic" and (whole := _capture([statement])):
            result.append(whole)
        elif update := statement if isinstance(statement, n.Atomic) else as_update(statement):
            result.append(_checked(replace(update, reduces=True) if attribute == "reduce" else update))
        else:
            raise TranslationError(_FORMS[attribute] + _about_numbers(statement), statement.span)
    return result


def _about_numbers(statement: n.Stmt) -> str:
    types = [expr.type for expr in walk.expressions(statement)]
    if any(isinstance(type, Complex) for type in types):
        return "; on a complex number, only to '+=' and '-='"
    if any(isinstance(type, Vector) for type in types):
        return "; on a vector, only to those that update each component by itself and hand back nothing"
    return "; not to a number of two bytes, so sum in a float" if any(isinstance(type, Half) for type in types) else ""


def _by_parts(context: Context, op: str, target: n.Expr, operand: n.Expr, span: Span, reduces: bool) -> n.Stmt:
    """The real and the imaginary part of a sum are independent, so each is an update of its own."""
    type = target.type
    assert isinstance(type, Complex)
    body, target = _evaluated_once(target)
    definition, term = build.define("term", numbers.converted(context, operand, type))
    parts = [(build.member(target, field, span), build.member(term, field)) for field in type.fields]
    return n.Block(span, (*body, definition, *(n.Atomic(span, op, *part, reduces=reduces) for part in parts)))


def _by_components(context: Context, statement: n.Stmt, reduces: bool) -> n.Stmt | None:
    """An update for each component, if the statement is `x = f(x, e)` for an operator or a function of vectors.

    A compound assignment to a vector has that form too.
    """
    match context.spelt_out.get(statement.expr, statement.expr) if isinstance(statement, n.Evaluate) else None:
        case n.Assign(target=n.Expr(type=Vector() as type) as target, source=n.Call() as call):
            operands = [each for each in call.arguments if not (each is target or same(each, target))]
        case _:
            return None
    if call.function not in context.by_components or (len(call.arguments), len(operands)) != (2, 1):
        return None
    _independent(n.Atomic(statement.span, "", target, operands[0]))
    if type.element.size < 4:
        message = f"@{'reduce' if reduces else 'atomic'} needs components of 32 or 64 bits, not those of '{type}'"
        raise TranslationError(message, target.span)
    body, place = _evaluated_once(target)
    at = call.arguments.index(operands[0])
    definition, term = build.define("term", operands[0], call.function.parameters[at].type)
    values = vectors.components_of(call.function, (place, term) if at else (term, place))
    for field, value in zip(type.fields, values, strict=True):
        part = build.member(walk.copy(place), field, statement.span)
        if (update := _assignment(n.Atomic(statement.span, "", part, value))) is None:
            return None
        body.append(_checked(replace(update, reduces=reduces)))
    return n.Block(statement.span, (definition, *body))


def _evaluated_once(target: n.Expr) -> tuple[list[n.Stmt], n.Expr]:
    """A spelling of a place that may be repeated for each of its parts, after the statements that it needs."""
    if updates.is_repeatable(target):
        return [], target
    definition, address = build.define("place", build.address_of(target))
    return [definition], build.dereference(address)


def _checked(update: n.Atomic) -> n.Atomic:
    target, attribute = update.target, "@reduce" if update.reduces else "@atomic"
    if not isinstance(target.type, Scalar) or target.type.size < 4:
        message = f"{attribute} needs a 32- or 64-bit integer, a float or a double, not '{target.type}'"
        raise TranslationError(message, target.span)
    if update.reduces and (obstacle := updates.why_irreducible(update)):
        raise TranslationError(f"this is not a reduction, since {obstacle}", update.span)
    return update


def as_update(statement: n.Stmt) -> n.Atomic | None:
    """The update that a statement makes, if it takes the old value of its place into account."""
    found = None
    match statement:
        case n.Evaluate(expr=n.Assign(op=op, target=target, source=operand)) if op:
            return n.Atomic(statement.span, op, target, operand)
        case n.Evaluate(expr=n.Increment(op=sign, target=target)):
            return n.Atomic(statement.span, sign[0], target, build.ONE)
        case n.Evaluate(expr=n.Assign(target=target, source=source)):
            found = _assignment(n.Atomic(statement.span, "", target, source))
        case n.If(body=(n.Evaluate(expr=n.Assign(op="", target=target, source=source)),), otherwise=()):
            found = _choice(n.Atomic(statement.span, "", target, source), statement.condition)
    return found and _independent(found)


def _independent(update: n.Atomic) -> n.Atomic:
    for part in walk.walk(*filter(None, (update.operand, update.expected))):
        if isinstance(part, n.Expr) and same(part, update.target):
            raise TranslationError("this second read of the place would not be part of the update", part.span)
    return update


def _assignment(store: n.Atomic) -> n.Atomic | None:
    target, source = store.target, store.operand
    match source:
        case n.Binary(op=op, left=left, right=right) if op in _ARITHMETIC:
            if same(left, target) or (op in _COMMUTATIVE and same(right, target)):
                return replace(store, op=op, operand=right if same(left, target) else left)
        case n.Builtin(name="min" | "max" | "fmin" | "fmax" as name, arguments=(a, b)):
            for place, operand in ((a, b), (b, a)):
                if same(place, build.converted(target, source.type)):
                    return replace(store, op=name.removeprefix("f"), operand=operand)
        case n.Conditional(condition=test, then=then, otherwise=otherwise):
            if same(otherwise, target):
                return _choice(replace(store, operand=then), test)
            # `x < e ? x : e` would store a NaN, which no other form does.
            if same(then, target) and source.type.is_integer and isinstance(test, n.Binary) and test.op[0] in "<>":
                return _choice(replace(store, operand=otherwise), replace(test, op=_MIRRORED[test.op[0]]))
    return None


def _choice(store: n.Atomic, test: n.Expr) -> n.Atomic | None:
    """The minimum, maximum or compare-and-swap that `if (test) target = operand` is, if it is one."""
    if not isinstance(test, n.Binary) or not all(isinstance(e.type, Scalar) for e in (test.left, test.right)):
        return None
    if not (place_first := same(test.left, store.target)) and not same(test.right, store.target):
        return None
    other = test.right if place_first else test.left
    if test.op == "==":
        if any(isinstance(part, n.Assign | n.Increment) for part in walk.walk(store.operand)):
            raise TranslationError("the value to swap in is always evaluated, so it can change nothing", test.span)
        return replace(store, op="==", operand=build.converted(store.operand, store.target.type), expected=other)
    are_integers = other.type.is_integer and store.target.type.is_integer
    if not same(other, store.operand) or test.op not in ("<", ">", *(("<=", ">=") if are_integers else ())):
        return None
    op = _MIRRORED[test.op[0]] if place_first else test.op[0]
    return replace(store, op={"<": "min", ">": "max"}[op] if are_integers else op)


def _capture(statements: list[n.Stmt]) -> n.Stmt | None:
    """One update that hands back a value, if that is what the statements are."""
    if any(isinstance(each, n.Evaluate) and isinstance(each.expr.type, Vector) for each in statements):
        return None
    match statements:
        case [n.Evaluate(expr=n.Assign(op="", source=n.Assign() | n.Increment() as inner) as copy) as statement]:
            is_old = isinstance(inner, n.Increment) and not inner.prefix
            if update := as_update(n.Evaluate(statement.span, inner)):
                return _handing_back(update, copy.target, is_old)
        case [n.If(otherwise=(n.Evaluate(expr=n.Assign(op="") as copy),)) as branch]:
            update = as_update(replace(branch, otherwise=()))
            if update and update.expected and same(copy.source, update.target):
                return _swap(update, None, copy.target)
        case [n.Evaluate(expr=n.Assign(op="") as first), n.If() as branch] if same(branch.condition, first.target):
            update = as_update(replace(branch, condition=first.source, otherwise=()))
            if update and update.expected and not any(same(e, first.target) for e in _parts(update)):
                match branch.otherwise:
                    case ():
                        return _swap(update, first.target, None)
                    case (n.Evaluate(expr=n.Assign(op="") as copy),) if same(copy.source, update.target):
                        return _swap(update, first.target, copy.target)
        case [first, second]:
            return _read_then_update(first, second) or _update_then_read(first, second)
    return None


def _parts(update: n.Atomic) -> list[n.Expr]:
    return [part for part in walk.walk(update) if isinstance(part, n.Expr)]


def _read_then_update(first: n.Stmt, second: n.Stmt) -> n.Stmt | None:
    match first:
        case n.Evaluate(expr=n.Assign(op="", target=copy, source=place)) if build.is_lvalue(place):
            pass
        case _:
            return None
    if copy.type is place.type:  # The update may use the copy for the place, as long as it does not assign to it.
        if any(isinstance(e, n.Assign | n.Increment) and same(e.target, copy) for e in walk.walk(second)):
            return None
        second = walk.rewrite(second, lambda e: place if isinstance(e, n.Expr) and same(e, copy) else None)
    update = as_update(second)
    match update, second:
        case None, n.Evaluate(expr=n.Assign(op="", target=target, source=source)) if same(target, place):
            update = n.Atomic(second.span, "", target, build.converted(source, target.type))
    if not update or not same(update.target, place) or any(same(part, copy) for part in _parts(update)):
        return None
    return _handing_back(_independent(update), copy, is_old=True)


def _update_then_read(first: n.Stmt, second: n.Stmt) -> n.Stmt | None:
    match as_update(first), second:
        case n.Atomic() as update, n.Evaluate(expr=n.Assign(op="") as copy) if same(copy.source, update.target):
            return _handing_back(update, copy.target, is_old=False)
    return None


def _handing_back(update: n.Atomic, copy: n.Expr, is_old: bool) -> n.Stmt:
    """An update that also gives `copy` the old or the new value.

    The `Atomic` node itself gives only the old value, and only to a plain variable of the same type.
    """
    if same(copy, update.target):
        raise TranslationError("the value that an update hands back needs another place than its own", copy.span)
    is_own = isinstance(copy, n.Variable) and copy.symbol.storage is n.Storage.LOCAL and copy.type is update.target.type
    if is_old and is_own and not any(same(part, copy) for part in _parts(update)):
        return replace(_checked(update), result=copy)
    body: list[n.Stmt] = []
    old = _variable("old", update.target, body)
    value, update = old, replace(_checked(update), result=old)
    if not is_old:
        operand, kept = _kept("operand", update.operand, body)
        expected, compared = _kept("expected", update.expected, body) if update.expected else (None, None)
        update = replace(update, operand=operand, expected=expected)
        value = build.converted(updates.updated(update.op, old, kept, compared), old.type)
    return n.Block(update.span, (*body, update, build.assign(copy, value)))


def _swap(update: n.Atomic, success: n.Expr | None, on_failure: n.Expr | None) -> n.Stmt:
    """A compare-and-swap that says whether it swapped, or what it found instead."""
    assert update.expected
    body: list[n.Stmt] = []
    old = _variable("old", update.target, body)
    expected, compared = _kept("expected", update.expected, body)
    body.append(replace(_checked(update), expected=expected, result=old))
    if success:
        body.append(build.assign(success, build.binary("==", old, compared)))
    if on_failure:
        body.append(n.If(update.span, build.binary("!=", old, compared), (build.assign(on_failure, old),)))
    return n.Block(update.span, tuple(body))


def _variable(name: str, like: n.Expr, body: list[n.Stmt]) -> n.Expr:
    if not isinstance(like.type, Scalar):
        raise TranslationError(f"an update that hands back a value works on numbers, not '{like.type}'", like.span)
    body.append(declaration := n.Declare(like.span, n.Symbol(name, like.type)))
    return build.variable(declaration.symbol, like.span)


def _kept(name: str, value: n.Expr, body: list[n.Stmt]) -> tuple[n.Expr, n.Expr]:
    """An expression that gives a value and keeps it, and one that gives it again."""
    if value.value is not None:
        return value, value
    variable = _variable(name, value, body)
    return n.Assign(value.span, value.type, None, "", variable, value), variable
