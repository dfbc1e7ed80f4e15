"""Rewrites a nest for the Check mode, so that each access and each integer division is judged before it is done.

    b[t] = a[t] / d;        store(&b[t], thread, site, *read(&a[t], thread, site) / divisor(d, thread, site));

Pointers become handles, which backends/dialects/check.h describes. An lvalue that is reached through one is only ever
an operand of `&`; a probe turns that handle into the address to use. Private variables are accessed directly.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import ANYWHERE
from okl_py.diagnostics import NOWHERE, Span
from okl_py.passes.compilation import Site
from okl_py.passes.instrument import axes, subscripts
from okl_py.passes.instrument.probes import Probes
from okl_py.passes.instrument.tables import addresses_in_tables
from okl_py.plan import Variant
from okl_py.tree import build, intrinsics, loops, places, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import CONST, UCHAR, VOID, Array, Opaque, Pointer, Record, Space, Type

_LARGEST_GRANULE_BYTES = 8
_SHARED_ALIGNMENT_BYTES = 16
_PRIVATE, _HANDLE, _ROW = range(3)
"""How an array is reached, as `okl_reach` in check.h has it."""
_SEVERAL_POSITIONS = build.literal(-1)
"""Stands for the position of code that every thread of some axis runs."""


@dataclass
class _NestState:
    """What the instrumenters of a nest and of its helpers share."""

    probes: Probes
    thread_type: Type
    helpers: dict[n.Function, n.Function] = field(default_factory=dict)


def instrument(site: Site) -> Variant:
    if not site.target.instrumented:
        return site.variant
    nest = site.loop
    granule = _granule(nest)
    warps = any(isinstance(s, n.Barrier) and s.scope == "warp" for s in walk.statements(nest.body))
    state = _NestState(Probes(granule, warps), Opaque(f"okl_thread<{granule}>"))
    prologue, handles = _arguments(site.facts, nest, state.probes)
    rewriter = _NestInstrumenter(state, handles, site.plan.extents, set(loops.inner_axes((nest,))))
    rewriter.totals = site.plan.ordered_groups.totals if site.plan.ordered_groups else None
    (loop,) = rewriter.body((nest,))
    assert isinstance(loop, n.ParallelLoop)
    known = [n.Evaluate(NOWHERE, rewriter.value(address)) for address in addresses_in_tables(nest)]
    body = *site.variant.body[:-1], *prologue, replace(loop, body=(_probe_statement("begin_block"), *known, *loop.body))
    return replace(site.variant, body=body, probes=state.probes.table)


def _probe(name: str, type: Type, *arguments: n.Expr | int) -> n.Expr:
    operands = [build.literal(argument) if isinstance(argument, int) else argument for argument in arguments]
    return n.Builtin(NOWHERE, type, None, intrinsics.PROBE_PREFIX + name, tuple(operands))


def _probe_statement(name: str, *arguments: n.Expr | int) -> n.Stmt:
    return n.Evaluate(NOWHERE, _probe(name, VOID, *arguments))


def _is_pointer(expr: n.Expr) -> bool:
    return isinstance(expr.type, Pointer | Array) and expr.value is None


def _is_memory(root: n.Expr) -> bool:
    """Whether the root of an lvalue (see tree/places.py) is reached through a handle."""
    if isinstance(root, n.Variable):
        return root.symbol.storage is n.Storage.SHARED
    return isinstance(root, n.Index | n.Dereference) and isinstance(walk.children(root)[0].type, Pointer | Array)


def _name(place: n.Expr) -> str:
    """What a report calls the array or pointer that an expression is built on."""
    while not isinstance(place, n.Variable | n.Member) and walk.children(place):
        place = next((child for child in walk.children(place) if _is_pointer(child)), walk.children(place)[0])
    return (
        place.symbol.name if isinstance(place, n.Variable) else place.field.name if isinstance(place, n.Member) else ""
    )


def _pointer_offsets(type: Type) -> list[int]:
    """The offsets, in bytes, at which a value of a type is sure to hold pointers."""
    if isinstance(type, Array) and (inner := _pointer_offsets(type.element)):
        return [start + offset for start in range(0, type.size, type.element.size) for offset in inner]
    if isinstance(type, Record) and type.keyword == "struct":
        return [member.offset + offset for member in type.fields for offset in _pointer_offsets(member.type)]
    return [0] if isinstance(type, Pointer) else []


def _granule(nest: n.ParallelLoop) -> int:
    """The bytes that the checker tracks as one. Every write of the nest to memory covers whole, aligned granules."""
    written: list[Type] = []
    for node in walk.walk_with_helpers(nest):
        if isinstance(node, n.Assign | n.Increment | n.Atomic) and _is_memory(places.of(node.target).root):
            written.append(node.target.type)
        elif isinstance(node, n.Asm):
            written += [output.type for output in node.operands[: node.outputs]]
        elif isinstance(node, n.Builtin) and intrinsics.of(node).writes_arguments:
            written += [build.pointee(argument.type) for argument in node.arguments if _is_pointer(argument)]
    return min([_LARGEST_GRANULE_BYTES, *(type.alignment for type in written)])


def _arguments(facts: Facts, nest: n.ParallelLoop, probes: Probes) -> tuple[n.Body, dict[n.Symbol, n.Expr]]:
    """Number the pointer parameters first, and declare a handle for each pointer of the host that the nest uses."""
    cells = {access.cell for access in facts.accesses if access.writes}
    written = {cell.symbol for cell in cells if cell.space is Space.GLOBAL}
    numbers = {
        symbol: probes.variable(
            (symbol, "target"), symbol.name, Array(symbol.type.target, None), Space.GLOBAL,
            written=symbol in written or ANYWHERE in cells,
        )
        for symbol in facts.host.function.parameters
        if isinstance(symbol.type, Pointer)
    }  # fmt: skip
    declarations, handles = [], {}
    for symbol in walk.symbols_in(nest):
        if symbol in facts.host.symbols and isinstance(symbol.type, Pointer):
            pointer = build.variable(symbol)
            origins = {cell.symbol for cell, _ in facts.frame.targets(pointer)}
            candidates = [number for origin, number in numbers.items() if origin in origins or None in origins]
            declaration, handles[symbol] = build.define(
                symbol.name, _probe("argument", symbol.type, pointer, *candidates)
            )
            declarations.append(declaration)
    return tuple(declarations), handles


class _Instrumenter:
    """Instruments the body of a helper."""

    def __init__(self, state: _NestState, thread: n.Expr) -> None:
        self.state = state
        self.probes = state.probes
        self.thread = thread
        """The value by which probes know the current position."""
        self.handles: dict[n.Symbol, n.Expr] = {}
        """The handle that stands for each pointer of the host code."""
        self.flags: dict[n.Symbol, n.Expr] = {}
        """For each `@exclusive` variable without an initialiser, the array that says which of its bytes are written."""
        self.iterators: tuple[n.Symbol, ...] = ()
        """The iterators of the loops around the current statement, whose values a report shows."""
        self._statement_span = NOWHERE

    # Statements

    def body(self, body: n.Body, iterators: tuple[n.Symbol, ...] = ()) -> n.Body:
        """The instrumented body. It first records the values of the `iterators` of the loop that it belongs to."""
        outer = self.iterators
        result = self._enter(iterators)
        for statement in body:
            if statement.span is not NOWHERE:
                self._statement_span = statement.span
            result += self.statement(statement)
            if isinstance(statement, n.Declare) and statement.final:  # The iterator of a loop that was parallel.
                result += self._enter((statement.symbol,))
        self.iterators = outer
        return tuple(result)

    def _enter(self, iterators: tuple[n.Symbol, ...]) -> list[n.Stmt]:
        """Probes that record the values of those iterators that the user wrote."""
        written = [symbol for symbol in iterators if symbol.span is not NOWHERE and symbol.type.is_integer]
        self.iterators += tuple(written)
        return [_probe_statement("iterator", self.probes.slot(symbol), build.variable(symbol)) for symbol in written]

    def statement(self, statement: n.Stmt) -> n.Body:
        match statement:
            case n.Atomic(op=op, target=target):
                operand = self._operand(op, target, statement.operand, target.span)
                place, expected = self._access("atomic", target), statement.expected and self.value(statement.expected)
                result = statement.result and self._access("write", statement.result)
                update = replace(statement, target=place, operand=operand, expected=expected, result=result)
                return (updates.plain(update),)
            case n.Asm(operands=operands, outputs=count):
                outputs = [self._access("write", output) for output in operands[:count]]
                return (replace(statement, operands=(*outputs, *map(self._escaping, operands[count:]))),)
            case n.Loop():
                counters = tuple(s.symbol for s in statement.init if isinstance(s, n.Declare) and s.init)
                loop = self.own_expressions(statement)
                return (replace(loop, init=self.body(loop.init), body=self.body(loop.body, counters)),)
        return (walk.map_bodies(self.own_expressions(statement), self.body),)

    def own_expressions(self, statement: walk.N) -> walk.N:
        return walk.map_expressions(statement, self.value)

    def site(self, span: Span, **details: Any) -> int:
        return self.probes.site(self._statement_span if span is NOWHERE else span, self.iterators, **details)

    # Expressions

    def value(self, expr: n.Expr) -> n.Expr:
        """The instrumented form of an expression that is evaluated for its value."""
        if expr.value is not None:
            return expr
        match expr:
            case n.Variable(symbol=symbol) if symbol in self.handles:
                return self.handles[symbol]
            case n.Variable() | n.Index() | n.Member() | n.Dereference() | n.String():
                return self._through_handle(expr) if isinstance(expr.type, Array) else self._access("read", expr)
            case n.AddressOf():
                return build.address_of(self._through_handle(expr.operand))
            case n.Assign(op="", target=target) if _is_memory(places.of(target).root):
                source = self.value(expr.source)
                return _probe("store", expr.type, *self._probe_arguments(target), source, *_pointer_offsets(expr.type))
            case n.Assign(op=op, target=target):
                source = self._operand(op, target, expr.source, target.span)
                return replace(expr, target=self._access("update" if op else "write", target), source=source)
            case n.Increment():
                return replace(expr, target=self._access("update", expr.target))
            case n.Binary(op=op) if _is_pointer(expr.left) and _is_pointer(expr.right) and op in ("-", *COMPARISONS):
                return replace(expr, left=self._address(expr.left), right=self._address(expr.right))
            case n.Binary(op=op, left=left):
                return replace(expr, left=self.value(left), right=self._operand(op, left, expr.right, expr.span))
            case n.Cast() if expr.type.is_integer:
                return replace(expr, operand=self._address(expr.operand))
            case n.Call():
                arguments = (*map(self.value, expr.arguments), self.calling(expr))
                return replace(expr, function=self._helper(expr.function), arguments=arguments)
            case n.Foreign():
                return replace(expr, arguments=tuple(map(self._escaping, expr.arguments)))
            case n.Builtin():
                operand = self._math_argument if intrinsics.of(expr).writes_arguments else self._address
                return replace(expr, arguments=tuple(map(operand, expr.arguments)))
        return walk.map_children(expr, self.value)

    def calling(self, call: n.Call) -> n.Expr:
        """The thread to hand to a helper."""
        return self.thread

    def _helper(self, function: n.Function) -> n.Function:
        if function not in self.state.helpers:
            thread = n.Symbol("thread", self.state.thread_type, CONST, n.Storage.PARAMETER)
            copy = self.state.helpers[function] = replace(function, parameters=(*function.parameters, thread))
            copy.body = _Instrumenter(self.state, build.variable(thread)).body(function.body or ())
        return self.state.helpers[function]

    def _operand(self, op: str, left: n.Expr, right: n.Expr, span: Span) -> n.Expr:
        """The instrumented right operand of an operator, with a probe if it is a divisor that may be 0 or -1."""
        divides = op in ("/", "%") and left.type.is_integer and right.type.is_integer and right.value in (None, 0, -1)
        operand = self.value(right)
        return _probe("divisor", right.type, operand, self.thread, self.site(span)) if divides else operand

    def _address(self, expr: n.Expr, probe: str = "address") -> n.Expr:
        """A value for code that knows nothing of handles."""
        if isinstance(expr, n.String):
            return expr
        return _probe(probe, build.decayed(expr), self.value(expr)) if _is_pointer(expr) else self.value(expr)

    def _escaping(self, expr: n.Expr) -> n.Expr:
        """An argument for code that only the backend knows, which may write through it unless it points to const."""
        type = build.decayed(expr)
        return self._address(
            expr, "escape" if isinstance(type, Pointer) and "const" not in type.qualifiers else "address"
        )

    def _math_argument(self, expr: n.Expr) -> n.Expr:
        """The math library takes pointers only to write through them."""
        if not isinstance(expr.type, Pointer | Array):
            return self.value(expr)
        return build.address_of(self._access("write", build.dereference(expr, expr.span)))

    # Lvalues

    def _access(self, kind: str, place: n.Expr) -> n.Expr:
        """An lvalue that is safe to use, for a read, a write, an update or an atomic update."""
        root, type = places.of(place).root, Pointer(place.type)
        if _is_memory(root):
            return build.dereference(_probe(kind, type, *self._probe_arguments(place)))
        direct = self._with_root(self._private_root(root), place, checked=True)
        if not (isinstance(root, n.Variable) and root.symbol in self.flags):
            return direct
        where = build.address_of(direct), build.address_of(root), self.flags[root.symbol]
        if kind == "write":
            return build.dereference(_probe("fill", type, *where))
        variable = self.probes.symbol(root.symbol)
        return build.dereference(_probe("filled", type, *where, variable, self.thread, self.site(place.span)))

    def _probe_arguments(self, place: n.Expr) -> tuple[n.Expr | int, ...]:
        """What a probe needs to know of an access through a handle."""
        root = self._root_in_memory(axes.checked(places.of(place).root, self._axis_probe))
        base = walk.children(root)[0]
        repeatable = isinstance(base, n.Variable) or isinstance(places.of(place).root, n.Variable)
        handle = build.address_of(self._with_root(root, place, checked=True))
        return base if repeatable else 0, handle, self.thread, self.site(place.span, name=_name(places.of(place).root))

    def _axis_probe(self, place: n.Index, axis: int, offset: n.Expr, *parts: n.Expr) -> n.Expr:
        site = self.site(place.span, name=_name(place.base), dimension=axis + 1)
        return _probe("axis", offset.type, *parts, self.thread, site)

    def _through_handle(self, place: n.Expr) -> n.Expr:
        """An lvalue whose address is a handle. Its subscripts may be out of range, until it is accessed."""
        root = places.of(place).root
        if _is_memory(root):
            return self._with_root(self._root_in_memory(root), place, checked=False)
        if isinstance(root, n.Variable):
            variable, flags = (
                self.probes.symbol(root.symbol),
                [self.flags[root.symbol]] if root.symbol in self.flags else [],
            )
        else:
            name = "a string" if isinstance(root, n.String) else "a temporary"
            variable, flags = self.probes.variable(root, name, root.type, Space.PRIVATE), []
        address = build.address_of(self._private_root(root))
        return self._with_root(
            build.dereference(_probe("borrow", address.type, address, variable, *flags)), place, False
        )

    def _private_root(self, root: n.Expr) -> n.Expr:
        if isinstance(root, n.Variable):
            return self.handles.get(root.symbol, root)
        if isinstance(root, n.Index | n.Dereference | n.String):  # Of a type that only the backend knows, or text.
            return walk.map_children(root, self.value)
        return self.value(root)

    def _root_in_memory(self, root: n.Expr) -> n.Expr:
        if not isinstance(root, n.Variable):
            return walk.map_children(root, self.value)
        handle = _probe("handle", Pointer(VOID), self.probes.symbol(root.symbol))
        return build.dereference(build.cast(handle, Pointer(root.type, root.symbol.qualifiers)))

    def _with_root(self, root: n.Expr, place: n.Expr, checked: bool) -> n.Expr:
        """An lvalue with a new root. If it is `checked`, the subscripts of each array get a probe."""
        if place is places.of(place).root:
            return root
        assert isinstance(place, n.Member | n.Index)
        if checked and not all(map(subscripts.is_in_range, steps := subscripts.at_end_of(place))):
            return self._element(root, steps)
        base = self._with_root(root, place.base, checked)
        if isinstance(place, n.Member):
            return replace(place, base=base)
        subscript = (axes.checked(place, self._axis_probe) if checked else place).index
        return replace(place, base=base, index=self.value(subscript))

    def _element(self, root: n.Expr, steps: list[n.Index]) -> n.Expr:
        """`s[j][i]` becomes `*element(s[0], reach, thread, subscript(j, 4, site), subscript(i, 8, site))`."""
        array = steps[0].base
        first = self._with_root(root, array, checked=True)
        for _ in steps[1:]:
            first = build.index(first, build.ZERO)
        indices = []
        for step in steps:
            index = self.value(axes.checked(step, self._axis_probe).index)
            site = self.site(
                step.span, name=_name(array), length=subscripts.length(step), dimension=subscripts.dimension(step)
            )
            indices.append(_probe("subscript", Opaque("okl_index"), index, subscripts.length(step), site))
        old_root = places.of(array).root
        is_row = array is old_root and not isinstance(array, n.Variable)
        reach = _PRIVATE if not _is_memory(old_root) else _ROW if is_row else _HANDLE
        return build.dereference(_probe("element", build.decayed(first), first, reach, self.thread, *indices))


class _NestInstrumenter(_Instrumenter):
    """Adds what only a kernel has: positions, barriers, and `@shared` and `@exclusive` variables."""

    def __init__(
        self, state: _NestState, handles: dict[n.Symbol, n.Expr], block: tuple[n.Expr, ...], axes: set[int]
    ) -> None:
        self._block = block
        self._axes = self._axes_without_position = frozenset(axes)
        super().__init__(state, self._new_thread(state.thread_type))
        self.handles = handles
        self.totals: n.Symbol | None = None
        """The compiler's own memory for the totals of a `@reduce`, which needs no probes."""

    def _new_thread(self, type: Type) -> n.Expr:
        """The current position, for probes. Code that lacks one on some axis runs at all of them on a GPU."""
        position = build.ZERO
        for axis in sorted(self._axes - self._axes_without_position, reverse=True):
            stride = build.product(build.ONE, *self._block[:axis])
            position = build.add(position, build.multiply(stride, loops.hardware("thread_index", axis)))
        alone = build.all_of(
            *(build.binary("==", self._block[axis], build.ONE) for axis in sorted(self._axes_without_position))
        )
        if not alone.value:
            position = (
                _SEVERAL_POSITIONS if alone.value == 0 else build.conditional(alone, position, _SEVERAL_POSITIONS)
            )
        return _probe("thread", type, position)

    def calling(self, call: n.Call) -> n.Expr:
        return _probe("calling", self.thread.type, self.thread, self.site(call.span, name=call.function.name))

    def statement(self, statement: n.Stmt) -> n.Body:
        match statement:
            case n.ParallelLoop():
                return (self._parallel(self.own_expressions(statement)),)
            case n.Evaluate(expr=n.Assign(target=n.Index(base=n.Variable(symbol=symbol)))) if symbol is self.totals:
                return (statement,)
            case n.Evaluate(expr=n.Builtin(name="roll_call", arguments=(present,))):
                return (_probe_statement("roll_call", present, self.site(statement.span)),)
            case n.Declare(symbol=n.Symbol(storage=n.Storage.SHARED) as symbol):
                stored = replace(
                    symbol, alignment=max(symbol.alignment, symbol.type.alignment, _SHARED_ALIGNMENT_BYTES)
                )
                declare = _probe_statement(
                    "declare", self.probes.symbol(symbol), build.address_of(build.variable(stored))
                )
                return n.Declare(statement.span, stored), declare
            case n.Declare(symbol=n.Symbol(storage=n.Storage.EXCLUSIVE) as symbol, init=None):
                flags = n.Symbol(f"{symbol.name}_written", Array(UCHAR, symbol.type.size), storage=symbol.storage)
                self.flags[symbol] = build.variable(flags)
                return statement, replace(statement, symbol=flags, init=build.zero(flags.type, NOWHERE))
        return super().statement(statement)

    def _parallel(self, loop: n.ParallelLoop) -> n.Stmt:
        if loop.level is n.Level.OUTER:
            return replace(loop, body=self.body(loop.body, (loop.iterator,)))
        outer = self.thread, self._axes_without_position
        self._axes_without_position -= {loop.axis or 0}
        self.thread, first = self._new_thread(self.thread.type), []
        if not self._axes_without_position:  # No barrier is left in here, so the thread's value cannot change.
            declaration, self.thread = build.define("thread", self.thread)
            first.append(declaration)
        loop = replace(loop, body=(*first, *self.body(loop.body, (loop.iterator,))))
        self.thread, self._axes_without_position = outer
        return loop
