"""Runs the statements of several tiles in step: once what is the same for all, and for each in turn what is not.

    const double a = D[t]; double sum = a * u[e];           // for one tile e

becomes, for a group of 4,

    const double a = D[t]; double sum[4];
    for (copy = 0; copy < 4; ++copy) sum[copy] = a * u[first + copy];

Tiles are independent, so any interleaving that keeps the order of each is legal. A variable that differs between
them becomes an array with an element for each. A branch or loop that is the same for all stays one, with the copies
inside. One that differs is run whole for each in turn, barriers and all.

The positions of one `@inner` loop are independent too, and are interleaved in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from okl_py.analysis.facts import Facts
from okl_py.analysis.points_to import OUTPUT
from okl_py.analysis.uniformity import Uniformity, Vertex, along
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.copies import array_of_copies, one_copy
from okl_py.passes.grouping.groups import Group
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import BOOL, INT, Scalar, Space

Axes = tuple[int, ...]
"""Axes of the grid along which something differs within a group, the slowest first."""
Uses = Mapping[n.Symbol, n.Expr]
"""What stands for each variable of a tile in the interleaved code."""


@dataclass
class Run:
    """Consecutive simple statements that differ along the same axes, and so can share their loops over copies."""

    axes: Axes
    statements: list[n.Stmt] = field(default_factory=list)


def _with_whole_statements(facts: Facts, axes: int, members: Mapping[n.Symbol, int]) -> Uniformity:
    """The uniformity of a nest, in which a statement that differs along some of the `axes` may count for them all.

    A branch or loop that differs along one axis is repeated whole. If a part of it differs along another, the whole
    must therefore be repeated along that one too. `members` says how the variables that no loop declares differ.
    """
    widened = dict[Vertex, int](members.items())
    uniformity = Uniformity(facts.body, facts.frame, facts.definitions, widened) if members else facts.uniformity
    while True:
        found: dict[Vertex, int] = {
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
    """Rewrites the work of one tile into that of a whole group."""

    level = n.Level.OUTER
    """The level of the loops whose iterations are the members of a group."""

    def __init__(
        self,
        site: Site,
        groups: Mapping[int, Group],
        tiles: Mapping[int, n.Symbol],
        shared: Sequence[n.Symbol],
        rolled: Callable[[Site, n.Body], n.Body],
        loaded: Container[n.Symbol] = (),
    ) -> None:
        """On each axis of `groups`, the variable in `tiles` stands for every member. `shared` is the tile's data.

        `rolled` keeps the loops of code that seldom runs from being unrolled. All members load the `loaded` variables
        (see early_loads.py) before any goes on.
        """
        self._rolled, self._loaded = rolled, loaded
        self._site, self._frame = site, site.facts.frame
        self._factors = {axis: group.size for axis, group in groups.items()}
        free = {tiles[at]: along(self.level, at) for at in groups if not site.facts.definitions.declares(tiles[at])}
        self._uniformity = _with_whole_statements(site.facts, sum(along(self.level, axis) for axis in groups), free)
        name = "copy" if self.level is n.Level.OUTER else "part"
        self._copies = {axis: n.Symbol(f"{name}_{loops.AXES[axis]}", INT) for axis in groups}
        self._shared = {symbol: self._with_copies(symbol) for symbol in shared}
        self._uses = {tiles[axis]: groups[axis].member(build.variable(copy)) for axis, copy in self._copies.items()}
        self._uses |= {symbol: self._current_copy(copies, symbol) for symbol, copies in self._shared.items()}
        self._written = {access.cell for access in site.facts.accesses if access.writes}
        self._is_addressed = site.facts.is_addressed
        self.common_arrays: dict[str, None] = {}
        """The names of the arrays that several tiles read with one load."""

    def shared_declarations(self) -> list[n.Stmt]:
        return [n.Declare(copies.span, copies) for copies in self._shared.values()]

    def first_copies(self) -> Uses:
        """The first copy of each `@shared` variable, which serves code that takes one tile at a time."""
        return {s: one_copy(copies, [build.ZERO] * len(self._axes(s))) for s, copies in self._shared.items()}

    def adopt_shared(self, other: Interleaving) -> bool:
        """Use the `@shared` copies of another interleaving of the same group, if they differ along the same axes."""
        if any(self._axes(symbol) != other._axes(symbol) for symbol in other._shared):
            return False
        self._shared = other._shared
        self._uses |= {symbol: self._current_copy(copies, symbol) for symbol, copies in self._shared.items()}
        return True

    def body(self, body: n.Body, uses: Uses | None = None) -> n.Body:
        uses, items = dict(uses or self._uses), self._in_runs(body)
        mentioned = [walk.symbols_in(*(item.statements if isinstance(item, Run) else [item])) for item in items]
        result: list[n.Stmt] = []
        for at, item in enumerate(items):
            if isinstance(item, Run):
                result += self._run(item, mentioned[at + 1 :], uses)
            else:
                result += self._statement(item, uses)
        return tuple(result)

    def _axes(self, vertex: n.Stmt | n.Symbol) -> Axes:
        return self._axes_in(self._uniformity.of(vertex))

    def _axes_in(self, variation: int) -> Axes:
        return tuple(axis for axis in sorted(self._factors, reverse=True) if variation & along(self.level, axis))

    def _with_copies(self, symbol: n.Symbol) -> n.Symbol:
        axes = self._axes(symbol)
        return array_of_copies(symbol, [self._factors[axis] for axis in axes]) if axes else symbol

    def _current_copy(self, copies: n.Symbol, like: n.Stmt | n.Symbol) -> n.Expr:
        """The current tile's element of an array that has a dimension for each axis along which `like` differs."""
        return one_copy(copies, [build.variable(self._copies[axis]) for axis in self._axes(like)])

    def _for_each(self, axes: Axes, body: n.Body, uses: Uses) -> n.Body:
        """Unrolled loops that run a body for each tile along some axes."""
        body = walk.rewrite_body(body, walk.substituting(uses))
        for axis in reversed(axes if body else ()):
            body = (
                build.counted(self._copies[axis], build.literal(self._factors[axis]), body, body[0].span, "unroll"),
            )
        return body

    def _in_runs(self, body: n.Body) -> list[Run | n.Stmt]:
        """The body, with its simple statements that differ between tiles gathered into runs."""
        items: list[Run | n.Stmt] = []
        for statement in body:
            axes, last = self._axes(statement), items[-1] if items else None
            is_simple = isinstance(statement, n.Evaluate | n.Atomic | n.Declare) and not getattr(
                statement, "axes", None
            )
            if not (axes and is_simple):
                # A common definition need not end a run, since nothing that the run changes can go into it.
                goes_first = is_simple and isinstance(last, Run) and self._may_precede(statement, last)
                items.insert(len(items) - 1 if goes_first else len(items), statement)
            elif isinstance(last, Run) and last.axes == axes and not self._would_hold_up(statement, last):
                last.statements.append(statement)
            else:
                items.append(Run(axes, [statement]))
        return items

    def _may_precede(self, statement: n.Stmt, run: Run) -> bool:
        return (
            self._has_no_output(run)
            and isinstance(statement, n.Declare)
            and not any(a.writes for a in self._frame.accesses(statement))
        )

    def _would_hold_up(self, statement: n.Stmt, run: Run) -> bool:
        """Whether the compiler would have to keep the next copy's loads behind this copy's store, or its use of one."""
        earlier = [
            each.symbol for each in run.statements if isinstance(each, n.Declare) and each.symbol in self._loaded
        ]
        if earlier and not walk.symbols_in(statement).keys().isdisjoint(earlier):
            return True
        stores = [a.cell for a in self._frame.accesses(statement) if a.writes and a.cell.space is Space.GLOBAL]
        if not stores:
            return False
        loads = {access.cell for access in self._frame.within(run.statements) if not access.writes}
        return any(load.may_alias(store) for load in loads for store in stores)

    def _run(self, run: Run, later: list[dict[n.Symbol, None]], uses: dict[n.Symbol, n.Expr]) -> n.Body:
        """`later` has the variables that each later item of the same body mentions. This adds to `uses`."""
        before: list[n.Stmt] = []
        inside: list[n.Stmt] = []
        may_load_early = self._has_no_output(run)
        for statement in run.statements:
            self._note_common(statement)
            loads = self._common_loads(statement, before) if may_load_early else {}
            statement = walk.rewrite(statement, walk.replacing(loads)) if loads else statement
            if isinstance(statement, n.Declare) and (same := self._alias_for(statement, uses)):
                uses[statement.symbol] = same
            elif isinstance(statement, n.Declare) and self._outlives(statement.symbol, later):
                copies = self._with_copies(statement.symbol)
                uses[statement.symbol] = self._current_copy(copies, statement.symbol)
                before.append(n.Declare(statement.span, copies))
                inside += initialisation(statement)
            else:
                inside.append(statement)
        return *walk.rewrite_body(tuple(before), walk.substituting(uses)), *self._for_each(
            run.axes, tuple(inside), uses
        )

    def _has_no_output(self, run: Run) -> bool:
        """Nothing may move ahead of a run that prints or asserts."""
        return not any(access.cell is OUTPUT for access in self._frame.within(run.statements))

    def _alias_for(self, declaration: n.Declare, uses: Uses) -> n.Expr | None:
        """The copy that a constant can share with another whose value it takes, so that it needs no array."""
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
        accesses = self._frame.accesses(statement)
        updated = {access.at for access in accesses if access.writes}
        read = {a.at: a.cell for a in accesses if a.cell.is_memory and a.at not in updated}
        settled = walk.optional_parts(statement) if read else set()
        for node in walk.walk(statement) if read else ():
            is_number = node in read and isinstance(node, n.Index) and isinstance(node.type, Scalar)
            if isinstance(node, n.Expr) and is_number and node not in settled and self._is_common(node):
                declaration, loads[node] = build.define(f"{read[node].name}_value", node)
                definitions.append(declaration)
                settled.update(walk.walk(node))
        return loads

    def _note_common(self, statement: n.Stmt) -> None:
        """Add to `common_arrays`."""
        updated = statement.target if isinstance(statement, n.Atomic) else None
        for cell, writes, at in self._frame.accesses(statement):
            if writes or at is updated or not cell.is_memory or cell.name in self.common_arrays:
                continue
            if isinstance(at, n.Expr) and len(self._axes_in(self._uniformity.of_expression(at))) < len(self._factors):
                self.common_arrays[cell.name] = None

    def _is_common(self, load: n.Expr) -> bool:
        """Whether a load gives every tile of the group the same value, whenever it is made."""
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
            copies = self._with_copies(statement.symbol)
            uses[statement.symbol] = self._current_copy(copies, statement.symbol)
            start = self._for_each(axes, initialisation(statement), uses)
            return replace(statement, symbol=copies, init=None), *loops.at_every_position(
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
        """Test a branch for every tile. If all take it they stay in step, and otherwise each runs it alone."""
        flags = array_of_copies(n.Symbol("taken", BOOL), [self._factors[axis] for axis in axes])
        everyone = n.Symbol("all_taken", BOOL)
        taken, all_taken = self._current_copy(flags, branch), build.variable(everyone)
        decide = build.assign(taken, branch.condition), build.assign(all_taken, taken, "&")
        apart = self._rolled(self._site, (replace(branch, condition=taken),))
        return (
            n.Declare(branch.span, flags),
            n.Declare(branch.span, everyone, build.ONE),
            *self._for_each(axes, decide, uses),
            n.If(branch.span, all_taken, self.body(branch.body, uses), self._for_each(axes, apart, uses)),
        )
