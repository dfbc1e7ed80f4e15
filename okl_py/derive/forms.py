"""The plain form of a kernel, and small functions that read and write it.

In the plain form, no expression has an effect, and the only calls are of helpers that take integers. The only pointers
are the kernel's parameters, so each place has a *root*: the variable or the parameter that it is a part of. There are
no blocks and no jumps, and a statement is one of these:

- A declaration. Only a number has an initialiser that is not constant.
- `place = e`, `place += e` or `place -= e` on one number, or an atomic update of one. Integers take any operator.
- An `if`, a `while` loop, or a `for` loop whose iterations are known when it starts, with any attributes.
- A barrier, or a call of `printf` or `assert`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn, TypeVar

from okl_py.analysis.definitions import Definitions
from okl_py.diagnostics import NOWHERE, Span, TranslationError
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, PLAIN, Array, Compound, Field, Pointer, Record, Scalar, Type, innermost

N = TypeVar("N", bound=n.Node)


def refuse(reason: str, span: Span) -> NoReturn:
    raise TranslationError(f"cannot differentiate this: {reason}", span)


# Types


def numbers_in(type: Type) -> set[Type]:
    """The types of the numbers that an object holds, or that a pointer points at."""
    type = innermost(type)
    if isinstance(type, Pointer):
        return numbers_in(type.target)
    if isinstance(type, Record) and not isinstance(type, Compound):
        fields = [field for field in type.fields if not isinstance(innermost(field.type), Pointer)]
        return {number for field in fields for number in numbers_in(field.type)}
    return {type}


def holds_reals(type: Type) -> bool:
    return any(number.is_float or isinstance(number, Compound) for number in numbers_in(type))


def holds_integers(type: Type) -> bool:
    return not isinstance(type, Pointer) and any(number.is_integer for number in numbers_in(type))


def has_parts(type: Type) -> bool:
    """Whether an object is copied part by part. A union and a complex number are copied whole."""
    is_struct = isinstance(type, Record) and type.keyword == "struct" and not isinstance(type, Compound)
    return is_struct or isinstance(type, Array)


def shape_of(type: Type) -> list[int]:
    """The lengths of an array's dimensions. Any other type has none."""
    return [type.length or 0, *shape_of(type.element)] if isinstance(type, Array) else []


def length_of(type: Type) -> int:
    """How many numbers an object holds."""
    if isinstance(type, Array):
        return (type.length or 0) * length_of(type.element)
    return sum(length_of(field.type) for field in type.fields) if isinstance(type, Record) and has_parts(type) else 1


# Places


def is_place(expr: n.Node) -> bool:
    return isinstance(expr, n.Variable | n.Index | n.Member) and root_of(expr) is not None


def root_of(place: n.Expr) -> n.Symbol | None:
    while not isinstance(place, n.Variable):
        is_address = isinstance(place, n.Cast | n.Binary) and isinstance(place.type, Pointer)
        if not (is_address or isinstance(place, n.Index | n.Member | n.AddressOf)):
            return None
        place = walk.children(place)[0]
    return place.symbol


def root(place: n.Expr) -> n.Symbol:
    symbol = root_of(place)
    assert symbol is not None
    return symbol


def subscripts(place: n.Expr) -> list[n.Expr]:
    """The integers that lead from the root of a place to the place itself."""
    if isinstance(place, n.Variable):
        return []
    first, *rest = walk.children(place)
    return [*subscripts(first), *rest]


def rerooted(place: n.Expr, new_root: n.Expr) -> n.Expr:
    """The same part of another object of the same type."""
    match place:
        case n.Variable():
            return walk.copy(new_root)
        case n.Index() | n.Member():
            return replace(place, base=rerooted(place.base, new_root), value=None)
        case n.Cast(type=Pointer() as pointer):
            return replace(place, type=Pointer(pointer.target), operand=rerooted(place.operand, new_root))
        case n.AddressOf():
            return build.address_of(rerooted(place.operand, new_root))
    assert isinstance(place, n.Binary)
    return build.binary(place.op, rerooted(place.left, new_root), place.right)


def places_in(*exprs: n.Expr) -> Iterator[n.Expr]:
    """Each whole place that some expressions read, with those in its subscripts."""
    pending = list(reversed(exprs))
    while pending:
        expr = pending.pop()
        if is_place(expr):
            yield expr
            pending += subscripts(expr)
        else:
            pending += reversed(walk.children(expr))


def for_each_number(type: Type, action: Callable[[Callable[[n.Expr], n.Expr]], n.Body]) -> n.Body:
    """Code for each number of an object. `action` gets a function that selects that number from any such object."""
    if isinstance(type, Array):
        counter = n.Symbol("at", INT)
        at = build.variable(counter)
        body = for_each_number(type.element, lambda part: action(lambda whole: part(build.index(whole, at))))
        return (build.counted(counter, build.literal(type.length or 0), body),) if body else ()
    if not (isinstance(type, Record) and has_parts(type)):
        return action(lambda whole: whole)

    def for_member(field: Field) -> n.Body:
        return for_each_number(field.type, lambda part: action(lambda whole: part(build.member(whole, field))))

    return tuple(statement for field in type.fields for statement in for_member(field))


def copying(target: n.Expr, source: n.Expr) -> n.Body:
    return for_each_number(target.type, lambda part: (build.assign(part(target), part(source)),))


def beside(symbol: n.Symbol, name: str, type: Type | None = None) -> n.Symbol:
    """A new variable that is stored where another is, and may be written."""
    storage = n.Storage.LOCAL if symbol.storage is n.Storage.PARAMETER else symbol.storage
    return n.Symbol(name, type or symbol.type, PLAIN, storage, symbol.span, alignment=symbol.alignment)


# Statements


class Store(NamedTuple):
    """What an assignment or an atomic update does: `target op= source`."""

    target: n.Expr
    op: str
    source: n.Expr

    @property
    def adds(self) -> bool:
        return self.op in ("+", "-")


def as_store(statement: n.Stmt) -> Store | None:
    match statement:
        case n.Evaluate(expr=n.Assign(target=target, op=op, source=source)):
            return Store(target, op, source)
        case n.Atomic():
            return Store(statement.target, statement.op, statement.operand)
    return None


def stores_in(body: Iterable[n.Stmt]) -> Iterator[tuple[n.Stmt, Store]]:
    return ((statement, store) for statement in walk.statements(body) if (store := as_store(statement)))


def written_by(*body: n.Stmt) -> set[n.Symbol]:
    """The roots that some statements assign to. Neither a declaration nor the step of a `for` loop counts."""
    results = (each.result for each in walk.statements(body) if isinstance(each, n.Atomic) and each.result)
    return {root(place) for place in (*(store.target for _, store in stores_in(body)), *results)}


def operands_of(statement: n.Stmt) -> list[n.Expr]:
    """The expressions whose values a statement itself takes, apart from the old value of its target."""
    if isinstance(statement, n.Atomic) and statement.expected:
        return [*subscripts(statement.target), statement.operand, statement.expected]
    if store := as_store(statement):
        return [*subscripts(store.target), store.source]
    if isinstance(statement, n.Loop):
        arguments = (each for attribute in statement.attributes for each in attribute.arguments)
        steps = walk.children(statement.step)[1:] if statement.step else []
        starts = [expr for init in statement.init for expr in walk.expressions(init)]
        return [*starts, *filter(None, [statement.condition]), *steps, *(e for e in arguments if isinstance(e, n.Expr))]
    return walk.expressions(statement)


def read_by(*body: n.Stmt) -> set[n.Symbol]:
    """The roots that some statements read. An update does not count as a read of its own target."""
    return {root(place) for each in walk.statements(body) for place in places_in(*operands_of(each))}


def mentioned_by(*body: n.Stmt) -> set[n.Symbol]:
    return read_by(*body) | written_by(*body)


def with_reads_as_stores(body: n.Body, roots: Container[n.Symbol]) -> tuple[n.Body, list[n.Stmt]]:
    """For meeting.py, which compares stores: the code with a store before each read of some roots, and those stores."""
    added: list[n.Stmt] = []

    def visit(statement: n.Stmt) -> n.Body:
        new = [build.assign(place, place) for place in places_in(*operands_of(statement)) if root(place) in roots]
        added.extend(new)
        if isinstance(statement, n.Loop):
            return *new, walk.with_body(statement, walk.flat_map(statement.body, visit))
        return *new, walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit))

    return walk.flat_map(body, visit), added


def constant(name: str, value: n.Expr, type: Type | None = None) -> tuple[n.Declare, n.Expr]:
    """Declares a const variable, at the place in the source that its value is from."""
    declaration, use = build.define(name, value, type)
    return replace(declaration, span=value.span), use


def zero(type: Type) -> n.Expr:
    return build.ZERO if isinstance(type, Scalar) else build.zero(type, NOWHERE)


def branch(condition: n.Expr, body: n.Body, otherwise: n.Body = (), span: Span = NOWHERE) -> n.Body:
    """An `if` with no empty first branch."""
    if condition.value is not None:
        return body if condition.value else otherwise
    if body:
        return (n.If(span, condition, body, otherwise),)
    return (n.If(span, negation(condition), otherwise),) if otherwise else ()


def negation(condition: n.Expr) -> n.Expr:
    return condition.operand if isinstance(condition, n.Unary) and condition.op == "!" else build.unary("!", condition)


def replacing(body: n.Body, changes: Mapping[n.Stmt, n.Body]) -> n.Body:
    """The body with others in the place of particular statements."""

    def visit(statement: n.Stmt) -> n.Body:
        if statement in changes:
            return changes[statement]
        return (walk.map_bodies(statement, lambda inner: walk.flat_map(inner, visit)),)

    return walk.flat_map(body, visit)


def substituted(node: N, values: Mapping[n.Symbol, n.Expr]) -> N:
    """The node with expressions in the place of some variables, in the attributes of its loops too."""
    plain = walk.substituting(values)

    def visit(part: n.Node) -> n.Node | None:
        if isinstance(part, n.Loop) and part.attributes:
            loop = walk.map_children(part, lambda child: walk.rewrite(child, visit))
            return with_attribute_arguments(loop, lambda argument: walk.rewrite(argument, plain))
        return plain(part)

    return walk.rewrite(node, visit)


def written_out(expr: n.Expr, definitions: Definitions, variables: Container[n.Symbol]) -> n.Expr:
    """An expression with the values of those variables that have only one, such as the offset of a helper's pointer."""

    def visit(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Variable) and node.symbol in variables and (value := definitions.value_of(node.symbol)):
            return walk.rewrite(build.converted(walk.copy(value), node.type), visit)
        return None

    return walk.rewrite(expr, visit)


def with_attribute_arguments(loop: n.Loop, change: Callable[[n.Expr], n.Expr]) -> n.Loop:
    def changed(attribute: n.Attribute) -> n.Attribute:
        arguments = [changed(each) if isinstance(each, n.Attribute) else change(each) for each in attribute.arguments]
        keywords = [(key, change(value)) for key, value in attribute.keywords]
        return replace(attribute, arguments=tuple(arguments), keywords=tuple(keywords))

    return replace(loop, attributes=tuple(map(changed, loop.attributes)))


def with_own_symbols(body: n.Body, renamed: Mapping[n.Symbol, n.Expr] | None = None) -> n.Body:
    """A copy of some code, in which each declaration has a symbol that no other has. No statement is shared either."""

    def visit(statement: n.Stmt, scope: dict[n.Symbol, n.Expr]) -> n.Stmt:
        if isinstance(statement, n.Declare):
            statement, symbol = substituted(statement, scope), replace(statement.symbol)
            scope[statement.symbol] = build.variable(symbol)
            return replace(statement, symbol=symbol)
        if isinstance(statement, n.Loop):
            inside = dict(scope)
            init = tuple([visit(each, inside) for each in statement.init])
            header = substituted(replace(statement, init=(), body=()), inside)
            return replace(header, init=init, body=with_own_symbols(statement.body, inside))
        statement = walk.map_expressions(replace(statement), lambda expr: substituted(expr, scope))
        return walk.map_bodies(statement, lambda inner: with_own_symbols(inner, scope))

    scope = dict(renamed or {})
    return tuple([visit(statement, scope) for statement in body])
