"""Replaces each pointer variable by what it points into, so that every place has a root.

    const float *row = a + n * j;            const int row_at = n * j;
    y[i] = row[i];                           y[i] = a[row_at + i];

A pointer that is assigned again keeps its offset in a variable. If it may point into several objects, another variable
says which, and the code that uses it is repeated for each. Only the combinations that can occur are written, so two
pointers that host code swaps give two copies of a nest, and none in which they are equal.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from okl_py.derive import forms, loops
from okl_py.diagnostics import NOWHERE, Span
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, LONG, UINT, VOID, Array, Pointer, Scalar, Type, innermost, similar

_MOST_ROWS = 4
_State = frozenset[tuple[n.Symbol, int]]
"""For each moving pointer, the number of the base that it points into. One that has no value yet is null."""


class _Address(NamedTuple):
    base: n.Expr
    """An array, a parameter, the address of a place that is no element, or a cast of an address."""
    offset: n.Expr

    def moved(self, op: str, count: n.Expr) -> _Address:
        """A pointer moves by each count in turn, so their sum must neither wrap around nor overflow."""
        is_unsigned = UINT in (count.type, self.offset.type) and (op == "-" or self.offset.value != 0)
        is_far = isinstance(self.base.type, Pointer) and self.offset.value is None and count.value is None
        if is_unsigned or (is_far and count.type.size < LONG.size):
            count = build.converted(count, LONG)
        return _Address(self.base, (build.add if op == "+" else build.subtract)(self.offset, count))

    def place(self, span: Span) -> n.Expr:
        if isinstance(self.base, n.AddressOf) and self.offset.value == 0:
            return walk.copy(self.base.operand)
        return build.index(walk.copy(self.base), self.offset, span)

    def pointer(self) -> n.Expr:
        return self.base if self.offset.value == 0 else build.binary("+", self.base, self.offset)


def without_pointers(body: n.Body) -> n.Body:
    resolved = _Resolver(body).resolved
    for statement, store in forms.stores_in(resolved):
        array = forms.root(store.target)
        if isinstance(array.type, Pointer) and "const" in array.type.qualifiers:
            forms.refuse(f"this writes through '{array.name}', which points to const", statement.span)
    return resolved


def _pointer_set_by(statement: n.Stmt) -> tuple[n.Symbol, n.Expr] | None:
    match statement:
        case n.Declare(symbol=n.Symbol(type=Pointer()) as symbol, init=n.Expr() as value):
            return symbol, value
        case n.Evaluate(expr=n.Assign(target=n.Variable(type=Pointer()) as target, op=op, source=value)):
            return target.symbol, build.binary(op, target, value) if op else value
    return None


class _Resolver:
    def __init__(self, body: n.Body) -> None:
        self._fixed: dict[n.Symbol, _Address] = {}
        self._moving = _moving_pointers(body)
        self._bases: list[n.Expr] = []
        self._rows: dict[n.Symbol, list[n.Symbol]] = {}
        """For a moving pointer into one of many structs, the variables that say which."""
        self._which = {pointer: forms.beside(pointer, f"{pointer.name}_is", INT) for pointer in self._moving}
        settings = [
            found for found in map(_pointer_set_by, walk.statements(body)) if found and found[0] in self._moving
        ]
        have_offsets = not all(isinstance(value, n.Variable) and self._is_whole(value.symbol) for _, value in settings)
        self._offsets = {
            pointer: forms.beside(pointer, f"{pointer.name}_at", LONG) for pointer in self._moving if have_offsets
        }
        parameters = [pointer for pointer in self._moving if pointer.storage is n.Storage.PARAMETER]
        first = {pointer: self._number(build.variable(pointer)) for pointer in parameters}
        start = [each for pointer in parameters for each in self._declarations(pointer, first[pointer])]
        resolved = (*start, *self._body(body, {frozenset(first.items())})[0])
        rows = {self._which[pointer]: symbols for pointer, symbols in self._rows.items()}

        def with_rows(statement: n.Stmt) -> n.Body:
            own = rows.get(statement.symbol, []) if isinstance(statement, n.Declare) else []
            return statement, *(n.Declare(statement.span, symbol, build.ZERO) for symbol in own)

        self.resolved = walk.map_statements(resolved, with_rows) if rows else resolved

    def _is_whole(self, symbol: n.Symbol) -> bool:
        return symbol in self._moving or symbol.storage is n.Storage.PARAMETER or isinstance(symbol.type, Array)

    def _number(self, base: n.Expr) -> int:
        if not any(updates.same(base, known) for known in self._bases):
            self._bases.append(base)
        return next(at for at, known in enumerate(self._bases) if updates.same(base, known))

    def _null(self) -> int:
        return self._number(build.zero(Pointer(VOID), NOWHERE))

    def _declarations(self, pointer: n.Symbol, base: int) -> n.Body:
        offset = (n.Declare(pointer.span, self._offsets[pointer], build.ZERO),) if self._offsets else ()
        return n.Declare(pointer.span, self._which[pointer], build.literal(base)), *offset

    # Statements. Each function also gives the states that may hold afterwards.

    def _body(self, body: n.Body, states: set[_State]) -> tuple[n.Body, set[_State]]:
        result: list[n.Stmt] = []
        for statement in body:
            code, states = self._statement(statement, states)
            result += code
        own = {statement.symbol for statement in body if isinstance(statement, n.Declare)}
        # A pointer into a variable whose scope ends may not be used again, and counts as null.
        gone = {at: self._null() for at, base in enumerate(self._bases) if forms.root_of(base) in own}
        left = {frozenset((p, gone.get(base, base)) for p, base in state if p not in own) for state in states}
        return tuple(result), left

    def _statement(self, statement: n.Stmt, states: set[_State]) -> tuple[n.Body, set[_State]]:
        if not self._moving:
            return self._in_one_state(statement, states, {})
        before: n.Body = ()
        is_compound = isinstance(statement, n.If | n.Loop)
        moves = is_compound and any(_is_assigned(pointer, (statement,)) for pointer in self._moving)
        if loops.loops_in([statement]):  # A test around it could not differ between positions.
            moves |= any(s in self._moving and s.storage is n.Storage.EXCLUSIVE for s in walk.symbols_in(statement))
        used = (
            walk.symbols_in(*forms.operands_of(statement)) if moves or not is_compound else walk.symbols_in(statement)
        )
        if (store := forms.as_store(statement)) and (store.op or not isinstance(store.target, n.Variable)):
            used |= walk.symbols_in(store.target)
        groups: dict[_State, set[_State]] = {}
        for state in sorted(states, key=lambda state: sorted((pointer.name, base) for pointer, base in state)):
            groups.setdefault(frozenset(pair for pair in state if pair[0] in used), set()).add(state)
        if isinstance(statement, n.Declare) and statement.symbol in self._moving:
            null = self._null()
            before = self._declarations(statement.symbol, null)
            if statement.init is None:
                return before, {state | {(statement.symbol, null)} for state in states}
        elif len(groups) > 1 and isinstance(statement, n.Declare) and statement.init:
            if isinstance(statement.symbol.type, Pointer):  # Only its offset differs from one state to the next.
                for each in self._with_named_counts(statement):
                    before += self._statement(each, states)[0]
                return before, states
            before = (replace(statement, init=None),)
            statement = build.assign(build.variable(statement.symbol), statement.init)
        chain: n.Body = ()
        after: set[_State] = set()
        for at, (key, members) in enumerate(reversed(groups.items())):
            code, reached = self._in_one_state(statement, members, dict(key))
            pairs = sorted(key, key=lambda pair: pair[0].name)
            tests = [build.binary("==", build.variable(self._which[p]), build.literal(base)) for p, base in pairs]
            chain, after = forms.branch(build.all_of(*tests), code, chain) if at else code, after | reached
        return before + chain, after

    def _with_named_counts(self, declaration: n.Declare) -> n.Body:
        """The declaration of a pointer, after one for each integer in it that depends on a moving pointer."""
        counts: list[n.Stmt] = []

        def name(node: n.Node) -> n.Node | None:
            if not (isinstance(node, n.Expr) and node.type.is_integer):
                return None
            return node if self._moving.keys().isdisjoint(walk.symbols_in(node)) else _kept("count", node, counts)

        rest = walk.rewrite(declaration, name)
        return *counts, rest

    def _in_one_state(
        self, statement: n.Stmt, states: set[_State], bases: Mapping[n.Symbol, int]
    ) -> tuple[n.Body, set[_State]]:
        """`bases` says where the moving pointers point that the statement itself uses."""
        if setting := _pointer_set_by(statement):
            return self._set(*setting, states, bases)
        if isinstance(statement, n.Declare) and isinstance(statement.symbol.type, Pointer):
            return (), states
        result = walk.map_expressions(statement, lambda expr: self._expression(expr, bases))
        if isinstance(result, n.If):
            (first, ours), (second, theirs) = self._body(result.body, states), self._body(result.otherwise, states)
            return forms.branch(result.condition, first, second, result.span), ours | theirs
        if isinstance(result, n.Loop):
            init = tuple(walk.map_expressions(each, lambda e: self._expression(e, bases)) for each in result.init)
            body, reached = self._body(result.body, states)
            while not reached <= states:
                states = states | reached
                body, reached = self._body(result.body, states)
            tested = walk.symbols_in(*forms.operands_of(statement))
            if any(pointer in tested and bases.get(pointer) != base for state in states for pointer, base in state):
                forms.refuse("the test of this loop uses a pointer that moves between arrays", statement.span)
            return (replace(result, init=init, body=body),), states
        store = forms.as_store(result)
        return (() if store and isinstance(store.target, n.Literal) else (result,)), states

    def _set(
        self, pointer: n.Symbol, value: n.Expr, states: set[_State], bases: Mapping[n.Symbol, int]
    ) -> tuple[n.Body, set[_State]]:
        address = self._converted(self._address(value, bases), pointer.type)
        if pointer not in self._moving:
            kept: list[n.Stmt] = []
            rows = {each: _kept(f"{pointer.name}_row", each, kept) for each in _subscripts_of(address.base)}
            base = walk.rewrite(address.base, walk.replacing(rows))
            self._fixed[pointer] = _Address(base, _kept(f"{pointer.name}_at", address.offset, kept))
            return tuple(kept), states
        code: list[n.Stmt] = []
        address = self._with_rows(pointer, _from_whole_object(self._in_own_elements(address)), code, value.span)
        number = self._number(address.base)
        code.append(build.assign(build.variable(self._which[pointer]), build.literal(number)))
        if self._offsets:
            code.append(build.assign(build.variable(self._offsets[pointer]), address.offset))
        return tuple(code), {frozenset({**dict(state), pointer: number}.items()) for state in states}

    def _with_rows(self, pointer: n.Symbol, address: _Address, code: list[n.Stmt], span: Span) -> _Address:
        """An address such as `bodies[k].at`, with variables of the pointer's own as subscripts. `code` sets those."""
        subscripts = [each for each in _subscripts_of(address.base) if each.value is None]
        if not subscripts:
            return address
        if len(subscripts) > _MOST_ROWS:
            forms.refuse("this pointer moves through too many casts and subscripts", span)
        rows = self._rows.setdefault(pointer, [])
        rows += [forms.beside(pointer, f"{pointer.name}_row", LONG) for _ in subscripts[len(rows) :]]
        # Each value is taken before any of the variables changes.
        offset, *values = [_kept(f"{pointer.name}_next", each, code) for each in (address.offset, *subscripts)]
        variables = [build.variable(row) for row in rows[: len(subscripts)]]
        code += map(build.assign, variables, values)
        return _Address(_with_subscripts(address.base, iter(variables)), offset)

    def _in_own_elements(self, address: _Address) -> _Address:
        """An address behind a cast, such as `(double2 *) (x + k)`, with no variable left inside the cast."""
        base = address.base
        if not isinstance(base, n.Cast) or all(each.value is not None for each in _subscripts_of(base)):
            return address
        inner = self._address(base.operand, {})
        ours, theirs = (build.pointee(each.type).size for each in (base, inner.base))
        if ours and theirs and ours % theirs == 0:
            return self._in_own_elements(inner.moved("+", build.product(address.offset, build.literal(ours // theirs))))
        if ours and theirs % ours == 0:
            start = build.product(inner.offset, build.literal(theirs // ours))
            return _Address(build.cast(inner.base, base.type, base.span), start).moved("+", address.offset)
        return address

    # Expressions

    def _expression(self, expr: n.Expr, bases: Mapping[n.Symbol, int]) -> n.Expr:
        """An access through the null pointer is never made, so it becomes a zero, and a store to that is dropped."""
        result = place = self._resolved(expr, bases)
        while isinstance(place, n.Index | n.Member):
            place = place.base
        is_null = place is not result and isinstance(place, n.Literal) and isinstance(expr.type, Scalar)
        return build.literal(0, expr.type) if is_null else result

    def _resolved(self, expr: n.Expr, bases: Mapping[n.Symbol, int]) -> n.Expr:
        match expr:
            case n.Index(base=n.Expr(type=Pointer())):
                address, index = self._address(expr.base, bases), self._expression(expr.index, bases)
                if address.offset.value == 0 and not isinstance(address.base, n.AddressOf):
                    return replace(expr, base=walk.copy(address.base), index=index)
                return address.moved("+", index).place(expr.span)
            case n.Dereference():
                return self._address(expr.pointer, bases).place(expr.span)
            case n.Expr(type=Pointer()):
                return self._address(expr, bases).pointer()
        return walk.map_children(expr, lambda child: self._expression(child, bases))

    def _address(self, pointer: n.Expr, bases: Mapping[n.Symbol, int]) -> _Address:
        match pointer:
            case n.Variable(symbol=symbol) if symbol in self._moving:
                offset = build.variable(self._offsets[symbol]) if self._offsets else build.ZERO
                return self._converted(_Address(self._bases[bases[symbol]], offset), symbol.type)
            case n.Variable(symbol=symbol) if symbol in self._fixed:
                return self._fixed[symbol]
            case n.Variable(symbol=n.Symbol(storage=n.Storage.PARAMETER)) | n.Literal():
                return _Address(pointer, build.ZERO)
            case n.Expr(type=Array()):
                return _Address(self._expression(pointer, bases), build.ZERO)
            case n.AddressOf() if not isinstance(pointer.operand.type, Pointer):
                place = self._expression(pointer.operand, bases)
                if isinstance(place, n.Index):
                    return _Address(place.base, place.index)
                return _Address(build.address_of(place), build.ZERO)
            case n.Binary(op="+" | "-", left=left, right=right):
                start, count = (right, left) if left.type.is_integer else (left, right)
                return self._address(start, bases).moved(pointer.op, self._expression(count, bases))
            case n.Cast(operand=n.Expr(type=Pointer() | Array())):
                return self._converted(self._address(pointer.operand, bases), pointer.type, pointer.span)
        forms.refuse("it is not known what this pointer points into", pointer.span)

    def _converted(self, address: _Address, type: Type, span: Span | None = None) -> _Address:
        if isinstance(address.base, n.Literal):
            return _Address(replace(address.base, type=type), build.ZERO)
        if similar(build.pointee(address.base.type), build.pointee(type)):
            return address
        if isinstance(address.base, n.Cast) and address.offset.value == 0:
            return self._converted(self._address(address.base.operand, {}), type, span)
        return _Address(build.cast(address.pointer(), type, span or address.base.span), build.ZERO)


def _moving_pointers(body: n.Body) -> dict[n.Symbol, None]:
    """The pointers that are assigned to or are `@exclusive`, and those that get their value from one."""
    settings = [(each, *found) for each in walk.statements(body) if (found := _pointer_set_by(each))]
    moving = dict.fromkeys(pointer for statement, pointer, _ in settings if not isinstance(statement, n.Declare))
    declared = (each.symbol for each in walk.statements(body) if isinstance(each, n.Declare))
    moving |= dict.fromkeys(s for s in declared if isinstance(s.type, Pointer) and s.storage is n.Storage.EXCLUSIVE)
    for _, pointer, value in settings:
        if forms.root_of(_without_dereferences(value)) in moving:
            moving[pointer] = None
    return moving


def _kept(name: str, value: n.Expr, declarations: list[n.Stmt]) -> n.Expr:
    """An integer as it is now, whatever changes later."""
    if value.value is not None or (isinstance(value, n.Variable) and "const" in value.symbol.qualifiers):
        return value
    declaration, use = forms.constant(name, value)
    declarations.append(declaration)
    return use


def _is_assigned(pointer: n.Symbol, body: Iterable[n.Stmt]) -> bool:
    targets = (store.target for _, store in forms.stores_in(body))
    return any(isinstance(target, n.Variable) and target.symbol is pointer for target in targets)


def _without_dereferences(value: n.Expr) -> n.Expr:
    def visit(node: n.Node) -> n.Node | None:
        if isinstance(node, n.Binary) and isinstance(node.type, Pointer) and node.left.type.is_integer:
            return _without_dereferences(node.right)
        return build.index(_without_dereferences(node.pointer), build.ZERO) if isinstance(node, n.Dereference) else None

    return walk.rewrite(value, visit)


def _subscripts_of(base: n.Expr) -> list[n.Expr]:
    return forms.subscripts(base) if forms.root_of(base) else []


def _with_subscripts(base: n.Expr, new: Iterator[n.Expr]) -> n.Expr:
    """The base with others in the place of the subscripts that are not constant, from the root outwards."""
    if isinstance(base, n.Variable):
        return base
    first = walk.children(base)[0]

    def visit(part: n.Expr) -> n.Expr:
        if part is first:
            return _with_subscripts(part, new)
        return next(new) if part.value is None else part

    return walk.map_children(base, visit)


def _from_whole_object(address: _Address) -> _Address:
    """The same address with a base that has no subscripts but constants, if rows can be counted in elements."""
    base, offset = address
    if all(subscript.value is not None for subscript in _subscripts_of(base)) and not isinstance(base, n.Index):
        return address
    element = build.pointee(base.type)
    terms = [offset]
    while isinstance(base, n.Index) and isinstance(base.type, Array) and innermost(base.type) is element:
        terms.append(build.multiply(base.index, build.literal(base.type.size // element.size)))
        base = base.base
    if any(subscript.value is None for subscript in _subscripts_of(base)):
        return address
    pointer = Pointer(element, build.qualifiers_of(base))
    return _Address(
        base if build.pointee(base.type) is element else build.cast(base, pointer), reduce(build.add, terms)
    )
