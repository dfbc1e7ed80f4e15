"""Which atomic updates go to one place for a whole block or a whole launch, and may be put off until that ends."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import Access, Cell
from okl_py.analysis.regions import Regions
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def combiner(op: str) -> str:
    """The operation that joins the results of two runs of updates."""
    return "+" if op == "-" else op


class Places:
    """Of the updates of one nest. A *scope* is the nest, or an `@inner` loop that is inside no other."""

    def __init__(self, facts: Facts, nest: n.ParallelLoop, block: tuple[n.Expr, ...]) -> None:
        self._facts, self._nest, self._block = facts, nest, block
        self.around: dict[n.Stmt, n.Body] = {}
        """For each statement, in source order, those that it is inside of, outermost first."""
        self._note((nest,), ())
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
        loops = (each for each in self.around[statement] if isinstance(each, n.ParallelLoop))
        return next((loop for loop in loops if loop.level is n.Level.INNER), None)

    def cells(self, update: n.Atomic) -> set[Cell]:
        return {access.cell for access in self._facts.frame.accesses(update) if access.at is update.target}

    def space(self, update: n.Atomic) -> Space | None:
        spaces = {cell.space for cell in self.cells(update)}
        return spaces.pop() if len(spaces) == 1 else None

    def is_private(self, update: n.Atomic) -> bool:
        """False for a plain variable of the block, which several positions update."""
        loop, symbols = self.inner_loop(update), {cell.symbol for cell in self.cells(update)}
        is_own = loop is None or symbols <= walk.declared_in([loop]) | self._per_position
        return is_own and self.space(update) is Space.PRIVATE

    def is_made_by_one(self, update: n.Atomic) -> bool:
        """Whether only one position of a block reaches an update."""
        region = self._regions.region(update, update.target)
        return not self._regions.differing_axes(region, region)

    def scopes(self, update: n.Atomic) -> Iterator[tuple[n.ParallelLoop, n.Expr]]:
        """Each scope throughout which an update has one place, the widest first, and that place as seen outside it."""
        whole = self._nest if self.grid and self.space(update) is Space.GLOBAL else None
        for scope in filter(None, (whole, self.inner_loop(update))):
            if (place := self.seen_outside(update.target, scope)) and self._is_steady(update, place, scope):
                yield scope, place

    def seen_outside(self, expr: n.Expr, scope: n.Stmt) -> n.Expr | None:
        """An expression with each variable that a statement declares replaced by its definition, if all have one."""
        expr = self.expanded(expr, inside := walk.declared_in([scope]))
        return None if walk.symbols_in(expr).keys() & (inside | self._per_position) else expr

    def expanded(self, expr: n.Expr, symbols: set[n.Symbol]) -> n.Expr:
        def definition(node: n.Node) -> n.Node | None:
            if not (isinstance(node, n.Variable) and node.symbol in symbols):
                return None
            if node.value is not None:
                return build.folded(node)
            init = self._facts.definitions.value_of(node.symbol)
            if init is None or isinstance(init, n.Braces):
                return None
            return build.converted(self.expanded(init, symbols - {node.symbol}), node.type)

        return walk.rewrite(expr, definition)

    def _is_steady(self, update: n.Atomic, place: n.Expr, scope: n.Stmt) -> bool:
        """The author of a `@reduce` vouches for memory that only another pointer could change."""
        if not updates.is_repeatable(place):
            return False
        read = [access.cell for access in self._facts.frame.accesses(build.address_of(place))]
        written = {access.cell for access in self._facts.frame.within([scope]) if access.writes}
        return not any(a is b or (a.may_alias(b) and not update.reduces) for a in read for b in written)

    def _others(self, update: n.Atomic, scope: n.Stmt) -> Iterator[tuple[n.Stmt, Access]]:
        """The accesses in a scope, but for those of updates whose order among themselves and this one is free."""
        for statement in walk.statements([scope]):
            commutes = isinstance(statement, n.Atomic) and combiner(statement.op) == combiner(update.op)
            exempt = statement.target if commutes and isinstance(statement, n.Atomic) and not statement.result else None
            yield from ((statement, a) for a in self._facts.frame.accesses(statement) if a.at is not exempt)

    def premature_use(self, update: n.Atomic, scope: n.Stmt) -> Access | None:
        """An access in a scope that is as good as sure to meet the place of an update."""
        cells, ours = self.cells(update), self._regions.region(update, update.target)
        for statement, access in self._others(update, scope):
            if access.cell in cells:
                theirs = self._regions.region(statement, access.at)
                is_same = ours.base is not None and (ours.base, ours.offset.key) == (theirs.base, theirs.offset.key)
                if is_same or (access.cell.space is not Space.GLOBAL and self._regions.may_overlap(ours, theirs)):
                    return access
        return None

    def possible_witness(self, update: n.Atomic, scope: n.Stmt) -> Access | None:
        """An access in a scope that might tell if an update were put off.

        Through another pointer, it must be ordered after the update. Atomic statements of one `@inner` loop are not.
        """
        cells, ours = self.cells(update), self._regions.region(update, update.target)
        order = {statement: at for at, statement in enumerate(self.around)}
        loops = [s for s in self.around[update] if isinstance(s, n.Loop) and scope in self.around[s]]
        may_signal = any(isinstance(node, n.Atomic) and node.result for node in self._facts.notable)
        for statement, access in self._others(update, scope):
            if access.cell in cells:
                if self._regions.may_overlap(ours, self._regions.region(statement, access.at)):
                    return access
            elif any(map(access.cell.may_alias, cells)):
                is_free = isinstance(statement, n.Atomic) and self.inner_loop(statement) is self.inner_loop(update)
                follows = order[statement] > order[update] or any(
                    s in (*self.around[statement], statement) for s in loops
                )
                if may_signal or (follows and not is_free):
                    return access
        return None
