"""Hides an address that stays fixed through a loop, where NVIDIA's compilers would get it wrong.

    for (k = 0; k < m; ++k) x[i + 1 + last] += x[i + 1 + k * n];

nvcc 13.0 and NVRTC 12.9 and 13.0 add the 1 twice to the address on the left, in the pass that they call base address
strength reduction. That takes a loop which stays a loop, and which accesses one array both at a fixed address and at
one that moves by 64-bit arithmetic. This pass makes such a loop

    for (k = 0; k < m; ++k) *okl_opaque(&x[i + 1 + last]) += x[i + 1 + k * n];

`okl_opaque` gives its pointer through an empty piece of assembly, so the compiler sees no constant in it. No value
changes. A load that the compiler will take out of the loop is safe, and is left as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from okl_py.analysis.points_to import OUTPUT, Access, Frame
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, helpers, walk
from okl_py.tree import nodes as n
from okl_py.tree.loops import MOST_SHORT_TRIPS
from okl_py.tree.types import Array, Pointer


def hide_fixed_addresses(site: Site) -> Variant:
    if not site.target.misplaces_fixed_addresses:
        return site.variant
    hiding = _Hiding()
    for frame in site.facts.frame.reached():
        for loop in walk.statements(frame.body):
            if isinstance(loop, n.Loop) and not _is_unrolled(frame, loop):
                _LoopAddresses(frame, loop).find_endangered(hiding)
    return site.with_body(*hiding.body(site.variant.body)) if hiding.places or hiding.pointers else site.variant


def _is_unrolled(frame: Frame, loop: n.Loop) -> bool:
    header = frame.definitions.counted.get(loop)
    if header is None or header.values is None:
        return False
    return "unroll" in loop.pragmas if loop.pragmas else not header.values[MOST_SHORT_TRIPS:]


class _LoopAddresses:
    """Which addresses move from one trip of a loop to the next."""

    def __init__(self, frame: Frame, loop: n.Loop) -> None:
        self._frame, self._loop = frame, loop
        accesses = frame.within([loop])
        self._accesses = [each for each in accesses if each.cell.is_memory and each.cell is not OUTPUT]
        self._written = {each.cell for each in accesses if each.writes}
        self._inside = walk.declared_in(loop.body)
        inner_loops = (frame.definitions.counted.get(s) for s in walk.statements(loop.body) if isinstance(s, n.Loop))
        self._starts = {header.counter: header.start for header in inner_loops if header}
        self._moving: dict[n.Symbol, bool] = {}

    def find_endangered(self, hiding: _Hiding) -> None:
        """Notes the fixed addresses of each array that also has a moving one."""
        arrays = {each.cell for each in self._accesses if any(map(self._moves_widely, _address_parts(each.at)))}
        own = (self._loop, *self._own_statements(self._loop.body)) if arrays else ()
        for access in (each for statement in own for each in self._frame.accesses(statement) if each.cell in arrays):
            parts = _address_parts(access.at)
            if not isinstance(access.at, n.Index | n.Dereference | n.Member):
                fixed = (each for each in parts if isinstance(each.type, Pointer) and not self._moves(each))
                hiding.pointers.update(each for each in fixed if access.cell in dict(self._frame.targets(each)))
            elif not any(map(self._moves, parts)) and not self._leaves_the_loop(access):
                hiding.places.add(_without_members(access.at))

    def _own_statements(self, body: n.Body) -> Iterator[n.Stmt]:
        """The statements that will be in no inner loop."""
        for statement in body:
            if not isinstance(statement, n.Loop) or _is_unrolled(self._frame, statement):
                yield statement
                yield from self._own_statements(walk.substatements(statement))

    def _leaves_the_loop(self, access: Access) -> bool:
        """Whether it is a load that every trip makes, of memory which the loop leaves as it is."""
        if any(map(access.cell.may_alias, self._written)) or walk.has_jump_out(self._loop.body):
            return False
        return any(access in self._frame.accesses(each) for each in self._certain(self._loop.body, access))

    def _certain(self, body: n.Body, access: Access) -> Iterator[n.Stmt]:
        for statement in body:
            if isinstance(statement, n.Loop | n.Block):
                yield from self._certain(statement.body, access)
            elif access.at not in walk.optional_parts(statement):
                yield statement

    def _moves(self, expr: n.Expr) -> bool:
        return any(map(self._variable_moves, walk.symbols_in(expr)))

    def _variable_moves(self, symbol: n.Symbol) -> bool:
        """The counter of an inner loop takes the same values in each trip, unless its start moves."""
        if symbol not in self._moving:
            self._moving[symbol] = True  # An initialiser may mention its own variable.
            if (value := self._value_of(symbol)) is not None:
                self._moving[symbol] = self._moves(value)
            else:
                cell = self._frame.cell(symbol)
                is_address = isinstance(symbol.type, Array) and cell.is_memory
                self._moving[symbol] = (cell in self._written or symbol in self._inside) and not is_address
        return self._moving[symbol]

    def _value_of(self, symbol: n.Symbol) -> n.Expr | None:
        if symbol not in self._inside:
            return None
        return self._starts.get(symbol) or self._frame.definitions.value_of(symbol)

    def _moves_widely(self, expr: n.Expr) -> bool:
        """Whether a pointer or a 64-bit integer moves in an expression, or in the loop's variables that it names."""
        pending, seen = [expr], set[n.Symbol]()
        for node in (node for each in pending for node in walk.walk(each)):
            assert isinstance(node, n.Expr)
            is_wide = isinstance(node.type, Pointer) or (node.type.is_integer and node.type.size == Pointer.size)
            if is_wide and self._moves(node):
                return True
            if isinstance(node, n.Variable) and node.symbol not in seen and (value := self._value_of(node.symbol)):
                seen.add(node.symbol)
                pending.append(value)
        return False


def _address_parts(at: n.Node) -> list[n.Expr]:
    """What the address of a place is worked out from, or the arguments of a call."""
    return [] if isinstance(at, n.Variable) else walk.children(at)


def _without_members(place: n.Expr) -> n.Expr:
    """Not every member has an address."""
    return _without_members(place.base) if isinstance(place, n.Member) else place


class _Hiding:
    """The addresses to hide, and the rewrite that hides them in a nest and in its helpers."""

    def __init__(self) -> None:
        self.places: set[n.Node] = set()
        self.pointers: set[n.Node] = set()
        """Those that are passed to a helper or a builtin, which makes the access."""
        self._copies: helpers.Copies = {}

    def body(self, body: n.Body) -> n.Body:
        return tuple(map(self._visit, body))

    def _visit(self, node: n.Node) -> Any:
        new: Any = walk.map_children(node, self._visit)
        if isinstance(new, n.Call):
            new = helpers.calling(new, helpers.rewritten(new.function, self._copies, self.body))
        if node in self.places:
            new = build.dereference(_opaque(build.address_of(new)), node.span)
        return _opaque(new) if node in self.pointers else new


def _opaque(pointer: n.Expr) -> n.Expr:
    return build.builtin("opaque", pointer.type, pointer, span=pointer.span)
