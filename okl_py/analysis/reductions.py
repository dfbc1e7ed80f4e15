"""Finds the atomic updates that go to one place for a whole block or launch, and may be put off until that ends."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Set
from functools import cached_property
from itertools import islice

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Access, Cell
from okl_py.analysis.regions import Regions
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_MOST_NODES_OF_A_DEFINITION = 500
"""A variable whose definition has more nodes than this is not replaced by it."""


def combiner(op: str) -> str:
    """The operation that joins the results of two runs of updates."""
    return "+" if op == "-" else op


class UpdatePlaces:
    """Answers questions about the places that the `@atomic` and `@reduce` updates of one nest go to.

    A *scope* is the nest, or an `@inner` loop that is inside no other.
    """

    def __init__(self, facts: Facts, nest: n.ParallelLoop, block: tuple[n.Expr, ...]) -> None:
        self._facts, self._nest, self._block = facts, nest, block
        self.around: dict[n.Stmt, n.Body] = {}
        """For each statement, in source order, the statements around it, outermost first."""
        self._note((nest,), ())
        self._scopes: dict[n.Stmt, _ScopeSummary] = {}
        self.updates = [statement for statement in self.around if isinstance(statement, n.Atomic)]
        self.grid = [loop for loop in walk.parallel_loops([nest], n.Level.OUTER) if loop.count.value != 1]
        declarations = [statement for statement in self.around if isinstance(statement, n.Declare)]
        self._per_position = {d.symbol for d in declarations if d.axes or d.symbol.storage is n.Storage.EXCLUSIVE}

    def _note(self, body: n.Body, around: n.Body) -> None:
        for statement in body:
            self.around[statement] = around
            self._note(walk.substatements(statement), (*around, statement))

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self._facts, self._block)

    def inner_loop(self, statement: n.Stmt) -> n.ParallelLoop | None:
        """The outermost `@inner` loop around a statement, if there is one."""
        loops = (each for each in self.around[statement] if isinstance(each, n.ParallelLoop))
        return next((loop for loop in loops if loop.level is n.Level.INNER), None)

    def cells(self, update: n.Atomic) -> set[Cell]:
        """The objects that an update may go to."""
        return {access.cell for access in self._facts.frame.accesses(update) if access.at is update.target}

    def space(self, update: n.Atomic) -> Space | None:
        """The address space of an update's place, if it can be in only one."""
        spaces = {cell.space for cell in self.cells(update)}
        return spaces.pop() if len(spaces) == 1 else None

    def is_private(self, update: n.Atomic) -> bool:
        """Whether an update goes to a position's own variable, and not to one that several positions update."""
        loop, symbols = self.inner_loop(update), {cell.symbol for cell in self.cells(update)}
        is_own = loop is None or symbols - self._per_position <= self._scope(loop).declared
        return is_own and self.space(update) is Space.PRIVATE

    def is_made_by_one(self, update: n.Atomic) -> bool:
        """Whether only one position of a block reaches an update."""
        region = self._regions.region(update, update.target)
        return not self._regions.differing_axes(region, region)

    def is_made_by_first(self, update: n.Atomic) -> bool:
        """Whether no position of a block but the first reaches an update."""
        known = self._regions.region(update, update.target).known
        return all(known.ranges[position][1] <= 0 for position in self._regions.positions)

    def scopes(self, update: n.Atomic) -> Iterator[tuple[n.ParallelLoop, n.Expr]]:
        """Each scope throughout which an update has one place, the widest first, and that place as seen outside it."""
        whole = self._nest if self.grid and self.space(update) is Space.GLOBAL else None
        for scope in filter(None, (whole, self.inner_loop(update))):
            # All iterations read what the place depends on, so a write to that would race, unless a barrier orders it.
            is_vouched = update.reduces and (update.target.type.is_float or not self._scope(scope).holds_barrier)
            if (place := self.seen_outside(update.target, scope)) and self.is_steady(update, place, scope, is_vouched):
                yield scope, place

    def seen_outside(self, expr: n.Expr, scope: n.Stmt, kept: Set[n.Symbol] = frozenset()) -> n.Expr | None:
        """An expression with each variable that a statement declares replaced by its definition, if all have one.

        Those that are to be `kept` need none.
        """
        expr, inside = self.expanded(expr, scope), self._scope(scope).declared - kept
        return None if any(each in inside or each in self._per_position for each in walk.symbols_in(expr)) else expr

    def expanded(self, expr: n.Expr, scope: n.Stmt) -> n.Expr:
        """An expression with each variable that a statement declares replaced by its definition, if it has one.

        A chain of constants that each use the last twice would double with each link, so a large definition stays out.
        """
        inside = self._scope(scope)

        def definition(node: n.Node) -> n.Node | None:
            if not (isinstance(node, n.Variable) and node.symbol in inside.declared):
                return None
            if node.value is not None:
                return build.folded(node)
            if node.symbol not in inside.expansions:
                inside.expansions[node.symbol] = None  # An initialiser may mention its own variable.
                init = self._facts.definitions.value_of(node.symbol)
                if init is not None and not isinstance(init, n.Braces):
                    whole = build.converted(self.expanded(init, scope), node.type)
                    is_small = next(islice(walk.walk(whole), _MOST_NODES_OF_A_DEFINITION, None), None) is None
                    inside.expansions[node.symbol] = whole if is_small else None
            return inside.expansions[node.symbol]

        return walk.rewrite(expr, definition)

    def is_steady(
        self, update: n.Atomic, place: n.Expr, scope: n.Stmt, is_vouched: bool, counters: Container[object] = ()
    ) -> bool:
        """Whether nothing in a scope changes what the address of a place is computed from, but for some `counters`.

        The author of a `@reduce` promises that no reduction goes to what the nest reads. If the place `is_vouched` for,
        the same goes for every write through another pointer.
        """
        if not updates.is_repeatable(place):
            return False
        accesses = self._facts.frame.accesses(build.address_of(place))
        read = {access.cell for access in accesses if access.cell.symbol not in counters}
        inside = self._scope(scope)
        suspects = set() if is_vouched else inside.written_plainly if update.reduces else inside.written
        return not any(cell in inside.written or any(map(cell.may_alias, suspects)) for cell in read)

    def _scope(self, statement: n.Stmt) -> _ScopeSummary:
        if statement not in self._scopes:
            self._scopes[statement] = _ScopeSummary(self._facts, statement)
        return self._scopes[statement]

    def premature_use(self, update: n.Atomic, scope: n.Stmt) -> Access | None:
        """An access in a scope that is as good as sure to touch the place of an update before its total is there."""
        cells, ours = self.cells(update), self._regions.region(update, update.target)
        for statement, access in self._scope(scope).others(update, cells.__contains__):
            theirs = self._regions.region(statement, access.at)
            is_same = ours.base is not None and (ours.base, ours.offset.key) == (theirs.base, theirs.offset.key)
            if is_same or (access.cell.space is not Space.GLOBAL and self._regions.may_overlap(ours, theirs)):
                return access
        return None

    def possible_witness(self, update: n.Atomic, scope: n.Stmt) -> Access | None:
        return next(self.possible_witnesses(update, scope), None)

    def possible_witnesses(self, update: n.Atomic, scope: n.Stmt, in_operands: bool = False) -> Iterator[Access]:
        """The accesses in a scope that might notice if an update were put off.

        An access through another pointer can notice only if it is ordered after the update. The atomic statements of
        one `@inner` loop have no order among themselves. With `in_operands`, the plain reads in them still count.
        """
        cells, ours, inside = self.cells(update), self._regions.region(update, update.target), self._scope(scope)
        loops = [s for s in self.around[update] if isinstance(s, n.Loop) and scope in self.around[s]]
        for statement, access in inside.others(update, lambda cell: any(map(cell.may_alias, cells))):
            if access.cell in cells:
                if self._regions.may_overlap(ours, self._regions.region(statement, access.at)):
                    yield access
                continue
            is_free = isinstance(statement, n.Atomic) and self.inner_loop(statement) is self.inner_loop(update)
            if in_operands and isinstance(statement, n.Atomic) and access.at is not statement.target:
                is_free = False
            repeats = any(loop in (*self.around[statement], statement) for loop in loops)
            may_follow = inside.order[statement] > inside.order[update] or repeats
            if self._facts.has_atomic_capture or (may_follow and not is_free):
                yield access


class _ScopeSummary:
    """What is declared and touched in one statement. It is gathered once, however many updates ask."""

    def __init__(self, facts: Facts, scope: n.Stmt) -> None:
        self.declared = walk.declared_in([scope])
        self.holds_barrier = walk.holds_barrier(scope)
        self.expansions: dict[n.Symbol, n.Expr | None] = {}
        self.order = {statement: at for at, statement in enumerate(walk.statements([scope]))}
        self.written: set[Cell] = set()
        self.written_plainly: set[Cell] = set()
        """What is written other than by a `@reduce`."""
        self._accesses: dict[tuple[Cell, str | None], list[tuple[n.Stmt, Access]]] = defaultdict(list)
        """The accesses by their cell, and also by their combiner if they are updates that hand nothing back."""
        for statement in self.order:
            for access in facts.frame.accesses(statement):
                update = statement if isinstance(statement, n.Atomic) and access.at is statement.target else None
                operation = combiner(update.op) if update and not update.result else None
                self._accesses[access.cell, operation].append((statement, access))
                if access.writes:
                    self.written.add(access.cell)
                    self.written_plainly |= set() if update and update.reduces else {access.cell}

    def others(self, update: n.Atomic, matters: Callable[[Cell], bool]) -> Iterator[tuple[n.Stmt, Access]]:
        """The accesses to the cells that matter, in source order, except for updates that commute with this one."""
        own = combiner(update.op)
        lists = [each for (cell, operation), each in self._accesses.items() if operation != own and matters(cell)]
        return heapq.merge(*lists, key=lambda pair: self.order[pair[0]])
