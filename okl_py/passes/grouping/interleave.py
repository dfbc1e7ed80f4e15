"""Runs the statements of several tiles in step: once what is the same for all, and for each in turn what is not.

Tiles are independent, so any interleaving that keeps the order of each is legal. A variable that differs between
them becomes an array with an element for each. A branch or loop that is the same for all stays one, with the copies
inside. One that differs is run whole for each in turn, barriers and all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import OUTPUT
from okl_py.analysis.uniformity import Uniformity, along
from okl_py.passes.compilation import Site
from okl_py.passes.grouping import batching
from okl_py.passes.steps.unroll import rolled
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import BOOL, INT, Scalar, Space

Axes = tuple[int, ...]
Uses = Mapping[n.Symbol, n.Expr]


@dataclass
class _Run:
    """Consecutive simple statements that differ along the same axes, and so can share their loops over copies."""

    axes: Axes
    statements: list[n.Stmt] = field(default_factory=list)


def _with_whole_statements(facts: Facts, axes: int) -> Uniformity:
    """A branch or loop that differs along one axis is repeated whole, so it must along any other that a part does."""
    uniformity, widened = facts.uniformity, dict[n.Stmt, int]()
    while True:
        found = {
            statement: axes
            for statement in walk.statements(facts.body)
            if 0 < (own := uniformity.of(statement) & axes) < axes
            if any(uniformity.of(inner) & axes & ~own for inner in walk.statements([statement]))
        }
        if not found:
            return uniformity
        widened |= found
        uniformity = Uniformity(facts.body, facts.frame, facts.definitions, widened)


class Interleaving:
    def __init__(
        self,
        site: Site,
        factors: Mapping[int, int],
        tiles: Mapping[int, n.Symbol],
        first: Mapping[int, n.Expr],
        shared: Sequence[n.Symbol],
    ) -> None:
        """On each axis, the variable in `tiles` stands for `factors` tiles from the `first` on."""
        self._site, self._factors = site, factors
        self._frame, self._uniformity = (
            site.facts.frame,
            _with_whole_statements(site.facts, sum(along(n.Level.OUTER, axis) for axis in factors)),
        )
        self._copies = {axis: n.Symbol(f"copy_{loops.AXES[axis]}", INT) for axis in factors}
        self._shared = {symbol: self._stacked(symbol) for symbol in shared}
        self._uses = {tiles[axis]: build.add(first[axis], build.variable(copy)) for axis, copy in self._copies.items()}
        self._uses |= {symbol: self._own(stack, symbol) for symbol, stack in self._shared.items()}
        self._written = {access.cell for access in site.facts.accesses if access.writes}
        self._is_addressed = site.facts.is_addressed
        self.common: dict[str, None] = {}
        """The names of the arrays that several tiles read with one load."""

    def shared_declarations(self) -> list[n.Stmt]:
        return [n.Declare(stack.span, stack) for stack in self._shared.values()]

    def first_copies(self) -> Uses:
        """For code that takes one tile at a time, where each `@shared` variable is."""
        return {s: batching.element(stack, [build.ZERO] * len(self._axes(s))) for s, stack in self._shared.items()}

    def body(self, body: n.Body, uses: Uses | None = None) -> n.Body:
        uses, items = dict(uses or self._uses), self._in_runs(body)
        mentioned = [walk.symbols_in(*(item.statements if isinstance(item, _Run) else [item])) for item in items]
        result: list[n.Stmt] = []
        for at, item in enumerate(items):
            if isinstance(item, _Run):
                result += self._run(item, mentioned[at + 1 :], uses)
            else:
                result += self._statement(item, uses)
        return tuple(result)

    def _axes(self, vertex: n.Stmt | n.Symbol) -> Axes:
        return self._axes_in(self._uniformity.of(vertex))

    def _axes_in(self, variation: int) -> Axes:
        return tuple(axis for axis in sorted(self._factors, reverse=True) if variation & along(n.Level.OUTER, axis))

    def _stacked(self, symbol: n.Symbol) -> n.Symbol:
        axes = self._axes(symbol)
        return batching.stacked(symbol, [self._factors[axis] for axis in axes]) if axes else symbol

    def _own(self, stack: n.Symbol, like: n.Stmt | n.Symbol) -> n.Expr:
        return batching.element(stack, [build.variable(self._copies[axis]) for axis in self._axes(like)])

    def _for_each(self, axes: Axes, body: n.Body, uses: Uses) -> n.Body:
        body = walk.rewrite_body(body, walk.substituting(uses))
        for axis in reversed(axes if body else ()):
            body = (
                build.counted(self._copies[axis], build.literal(self._factors[axis]), body, body[0].span, "unroll"),
            )
        return body

    def _in_runs(self, body: n.Body) -> list[_Run | n.Stmt]:
        items: list[_Run | n.Stmt] = []
        for statement in body:
            axes, last = self._axes(statement), items[-1] if items else None
            is_simple = isinstance(statement, n.Evaluate | n.Atomic | n.Declare) and not getattr(
                statement, "axes", None
            )
            if not (axes and is_simple):
                # A common definition need not end a run, since nothing that the run changes can go into it.
                goes_first = is_simple and isinstance(last, _Run) and self._may_precede(statement, last)
                items.insert(len(items) - 1 if goes_first else len(items), statement)
            elif isinstance(last, _Run) and last.axes == axes and not self._would_hold_up(statement, last):
                last.statements.append(statement)
            else:
                items.append(_Run(axes, [statement]))
        return items

    def _may_precede(self, statement: n.Stmt, run: _Run) -> bool:
        return (
            self._is_quiet(run)
            and isinstance(statement, n.Declare)
            and not any(a.writes for a in self._frame.accesses(statement))
        )

    def _would_hold_up(self, statement: n.Stmt, run: _Run) -> bool:
        """Whether the compiler would have to keep the next copy's loads behind this copy's store."""
        stores = [a.cell for a in self._frame.accesses(statement) if a.writes and a.cell.space is Space.GLOBAL]
        if not stores:
            return False
        loads = {access.cell for access in self._frame.within(run.statements) if not access.writes}
        return any(load.may_alias(store) for load in loads for store in stores)

    def _run(self, run: _Run, later: list[dict[n.Symbol, None]], uses: dict[n.Symbol, n.Expr]) -> n.Body:
        before: list[n.Stmt] = []
        inside: list[n.Stmt] = []
        is_quiet = self._is_quiet(run)
        for statement in run.statements:
            self._note_common(statement)
            loads = self._common_loads(statement, before) if is_quiet else {}
            statement = walk.rewrite(statement, walk.replacing(loads)) if loads else statement
            if isinstance(statement, n.Declare) and (same := self._other_name(statement, uses)):
                uses[statement.symbol] = same
            elif isinstance(statement, n.Declare) and self._outlives(statement.symbol, later):
                stack = self._stacked(statement.symbol)
                uses[statement.symbol] = self._own(stack, statement.symbol)
                before.append(n.Declare(statement.span, stack))
                inside += initialisation(statement)
            else:
                inside.append(statement)
        return *walk.rewrite_body(tuple(before), walk.substituting(uses)), *self._for_each(
            run.axes, tuple(inside), uses
        )

    def _is_quiet(self, run: _Run) -> bool:
        """False if it prints or asserts, so that nothing may move ahead of it."""
        return not any(access.cell is OUTPUT for access in self._frame.within(run.statements))

    def _other_name(self, declaration: n.Declare, uses: Uses) -> n.Expr | None:
        """A constant that only copies another needs no array of its own."""
        symbol, init, definitions = declaration.symbol, declaration.init, self._frame.definitions
        if not isinstance(init, n.Variable) or init.type is not symbol.type or self._is_addressed(symbol):
            return None
        is_plain = isinstance(symbol.type, Scalar) and not any(map(definitions.is_modified, (symbol, init.symbol)))
        return uses.get(init.symbol) if is_plain else None

    def _outlives(self, symbol: n.Symbol, later: list[dict[n.Symbol, None]]) -> bool:
        may_be_pointed_at = self._is_addressed(symbol)
        return any(may_be_pointed_at or symbol in mentioned for mentioned in later)

    def _common_loads(self, statement: n.Stmt, definitions: list[n.Stmt]) -> dict[n.Node, n.Expr]:
        """Give a name to each load that a statement is sure to make, and that is the same for all tiles."""
        loads: dict[n.Node, n.Expr] = {}
        read = {a.at: a.cell for a in self._frame.accesses(statement) if a.cell.is_memory and not a.writes}
        settled = walk.optional_parts(statement) if read else set()
        for node in walk.walk(statement) if read else ():
            is_number = node in read and isinstance(node, n.Index) and isinstance(node.type, Scalar)
            if isinstance(node, n.Expr) and is_number and node not in settled and self._is_common(node):
                declaration, loads[node] = build.define(f"{read[node].name}_value", node)
                definitions.append(declaration)
                settled.update(walk.walk(node))
        return loads

    def _note_common(self, statement: n.Stmt) -> None:
        for cell, writes, at in self._frame.accesses(statement):
            is_load = cell.is_memory and not writes and isinstance(at, n.Expr) and cell.name not in self.common
            if is_load and len(self._axes_in(self._uniformity.of_expression(at))) < len(self._factors):  # type: ignore[arg-type]
                self.common[cell.name] = None

    def _is_common(self, load: n.Expr) -> bool:
        accesses = self._frame.accesses(load)
        changes = any(a.writes or (a.cell.space is Space.GLOBAL and a.cell in self._written) for a in accesses)
        return not changes and not self._axes_in(self._uniformity.of_expression(load))

    def _statement(self, statement: n.Stmt, uses: dict[n.Symbol, n.Expr]) -> n.Body:
        axes = self._axes(statement)
        if not axes:
            self._note_common(statement)
            if isinstance(statement, n.Loop):  # Its header is the same for all, so it needs no rewriting.
                return (walk.with_body(statement, self.body(statement.body, uses)),)
            return (walk.map_bodies(statement, lambda body: self.body(body, uses)),)
        if isinstance(statement, n.Declare):
            stack = self._stacked(statement.symbol)
            uses[statement.symbol] = self._own(stack, statement.symbol)
            start = self._for_each(axes, initialisation(statement), uses)
            return replace(statement, symbol=stack, init=None), *loops.at_every_position(
                start, statement.axes or (), statement.span
            )
        if isinstance(statement, n.If) and self._has_common_work(statement.body):
            return self._branch(statement, axes, uses)
        return self._for_each(axes, (statement,), uses)

    def _has_common_work(self, body: n.Body) -> bool:
        return any(
            isinstance(access.at, n.Index) and access.cell.is_memory and self._is_common(access.at)
            for access in self._frame.within(body)
        )

    def _branch(self, branch: n.If, axes: Axes, uses: Uses) -> n.Body:
        """The tiles stay in step if all take the branch, as they do a guard."""
        flags = batching.stacked(n.Symbol("taken", BOOL), [self._factors[axis] for axis in axes])
        everyone = n.Symbol("all_taken", BOOL)
        taken, all_taken = self._own(flags, branch), build.variable(everyone)
        decide = build.assign(taken, branch.condition), build.assign(all_taken, taken, "&")
        apart = rolled(self._site, (replace(branch, condition=taken),))
        return (
            n.Declare(branch.span, flags),
            n.Declare(branch.span, everyone, build.ONE),
            *self._for_each(axes, decide, uses),
            n.If(branch.span, all_taken, self.body(branch.body, uses), self._for_each(axes, apart, uses)),
        )
