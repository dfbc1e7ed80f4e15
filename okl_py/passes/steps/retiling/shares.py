"""Which iterations a thread takes, and the loops in which it runs one statement for each of them in turn.

    float sum = 0;                  float sum[4];
    y[i] = sum;                     for (part_i = 0; part_i < 4; ++part_i) sum[part_i] = 0;
                                    for (part_i = 0; part_i < 4; ++part_i) {
                                      const int i = i_first + 64 * part_i;
                                      y[i] = sum[part_i];
                                    }

A variable that lives from one such *phase* into another becomes an array with an element for each iteration. An index
that is only a formula of the coordinates is worked out again in each phase instead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from okl_py.analysis.formulas import is_formula, resolved
from okl_py.analysis.iteration_space import IterationSpace
from okl_py.diagnostics import NOWHERE
from okl_py.passes.grouping.copies import array_of_copies, one_copy
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import Pointer


class Share(NamedTuple):
    """A thread's iterations along one coordinate. They come in runs of consecutive ones."""

    coordinate: n.Symbol
    tile_start: n.Expr
    """The coordinate at which the block's tile begins."""
    offset: n.Expr
    """Where in that tile the thread's first iteration is."""
    floor: n.Expr | None
    end: n.Expr | None
    """The bounds of the coordinate, as far as a tile may pass them."""
    iterations: int
    run: int
    gap: int
    """How far apart two runs begin."""
    part: n.Symbol
    """The counter of the thread's iterations."""

    @property
    def first(self) -> n.Expr:
        return build.add(self.tile_start, self.offset)

    @property
    def last(self) -> n.Expr:
        return build.add(self.first, self.past_first(build.literal(self.iterations - 1)))

    def past_first(self, part: n.Expr | None = None) -> n.Expr:
        """How far one of the iterations is from the first. The default is the one that the counter stands for."""
        part, run, gap = part or build.variable(self.part), build.literal(self.run), build.literal(self.gap)
        if self.iterations == 1:
            return build.ZERO
        if self.run in (1, self.iterations):
            return build.multiply(gap, part) if self.run == 1 else part
        runs, within = (build.folded(build.binary(op, part, run)) for op in "/%")
        return build.add(build.multiply(gap, runs), within)

    def holds(self, least: n.Expr, most: n.Expr) -> n.Expr:
        """The test that some values of the coordinate are within its bounds."""
        above = build.binary(">=", least, self.floor) if self.floor else build.ONE
        return build.all_of(above, build.binary("<", most, self.end) if self.end else build.ONE)


class Phases:
    """Writes the phases of a thread. It must be given the statements of an iteration in their order."""

    def __init__(self, space: IterationSpace, shares: Sequence[Share], phases: Sequence[n.Body]) -> None:
        self.shares, self._facts, self._diagonal = shares, space.facts, space.diagonal
        self._repeated = [share for share in reversed(shares) if share.iterations > 1]
        self._constants: dict[n.Symbol, n.Stmt] = {}
        """Those that a pointer may point into. They are declared once, since it may outlive its phase."""
        self._formulas = self._find_formulas(space)
        self._arrays: dict[n.Symbol, n.Symbol] = {}
        for at, phase in enumerate(phases, 1):
            later = walk.symbols_in(*(statement for each in phases[at:] for statement in each))
            for symbol in (s.symbol for s in phase if isinstance(s, n.Declare) and s not in self._formulas):
                if symbol in later or (later and self._facts.is_addressed(symbol)):
                    self._arrays[symbol] = array_of_copies(symbol, [share.iterations for share in self._repeated])

    def _find_formulas(self, space: IterationSpace) -> list[n.Stmt]:
        """The definitions that need nothing but the coordinates and the host's values, and cost little."""
        found, known = list[n.Stmt](), {*self._facts.host.symbols, *(each.symbol for each in space.coordinates)}
        for statement in space.body:
            if isinstance(statement, n.Declare) and statement.init:
                symbol, init = statement.symbol, statement.init
                is_index = symbol.type.is_integer or isinstance(symbol.type, Pointer)
                if self._facts.is_addressed(symbol):
                    value = resolved(self._facts, init) if symbol.is_constant else None
                    if not (value and walk.symbols_in(value).keys() <= {*self._facts.host.symbols, *self._constants}):
                        continue
                    self._constants[symbol] = replace(statement, init=value)
                elif not walk.symbols_in(init).keys() <= known:
                    continue
                is_plain = self._facts.definitions.value_of(symbol) is not None
                if symbol.is_constant or (is_index and is_plain and is_formula(self._facts, init)):
                    found.append(statement)
                    known.add(symbol)
        return found

    def declarations(self, zeroed: bool = False) -> n.Body:
        """The constants and the arrays. Those are `zeroed` if an iteration past the bounds may read them unset."""
        arrays = (n.Declare(s.span, s, build.zero(s.type, s.span) if zeroed else None) for s in self._arrays.values())
        return *self._constants.values(), *arrays

    def copy_of(self, symbol: n.Symbol, parts: Mapping[n.Symbol, n.Expr]) -> n.Expr:
        """One iteration's copy of a variable. `parts` has values for those counters that do not stand for it."""
        subscripts = [parts.get(share.part, build.variable(share.part)) for share in self._repeated]
        return one_copy(self._arrays[symbol], subscripts)

    @property
    def exists(self) -> n.Expr:
        """The test, inside a phase, that the current iteration is within the bounds."""
        return self._all_exist({each.coordinate: (build.variable(each.coordinate),) * 2 for each in self.shares})

    @property
    def all_exist(self) -> n.Expr:
        return self._all_exist({share.coordinate: (share.first, share.last) for share in self.shares})

    def _all_exist(self, ends: Mapping[n.Symbol, tuple[n.Expr, n.Expr]]) -> n.Expr:
        tests = [share.holds(*ends[share.coordinate]) for share in self.shares]
        if edge := self._diagonal:
            tests.append(edge.holds(edge.worst(ends)))
        return build.all_of(*tests)

    def with_formulas(self, phase: n.Body) -> n.Body:
        """A phase with just those of the formulas that it uses."""
        own = tuple(statement for statement in phase if statement not in self._formulas)
        used = walk.symbols_in(*own).keys()
        needed: list[n.Stmt] = []
        for formula in reversed(self._formulas):
            if isinstance(formula, n.Declare) and formula.symbol in {*used, *walk.symbols_in(*needed)}:
                needed.insert(0, formula)
        return *(s for s in needed if isinstance(s, n.Declare) and s.symbol not in self._constants), *own

    def for_each(self, phase: n.Body, is_guarded: bool = False) -> n.Body:
        """Unrolled loops that run one phase for each iteration, or if it `is_guarded` for each that exists."""

        def without_declaration(statement: n.Stmt) -> n.Body:
            is_kept = isinstance(statement, n.Declare) and statement.symbol in self._arrays
            return initialisation(statement) if isinstance(statement, n.Declare) and is_kept else (statement,)

        body = walk.flat_map(self.with_formulas(phase), without_declaration)
        body = walk.rewrite_body(body, walk.substituting({s: self.copy_of(s, {}) for s in self._arrays}))
        return self._in_loops(loops.run_once(body, NOWHERE), is_guarded, "unroll") if body else ()

    def one_by_one(self, body: n.Body) -> n.Body:
        """Loops that stay rolled, and run the whole of each iteration that exists."""
        return self._in_loops(body, True, "unroll 1")

    def _in_loops(self, body: n.Body, is_guarded: bool, pragma: str) -> n.Body:
        values = [n.Declare(NOWHERE, s.coordinate, build.add(s.first, s.past_first())) for s in self.shares]
        guarded = build.when(self.exists, body) if is_guarded else body
        body = (*(value for value in values if value.symbol in walk.symbols_in(*guarded)), *guarded)
        for share in reversed(self._repeated):
            body = (build.counted(share.part, build.literal(share.iterations), body, NOWHERE, pragma),)
        return body if self._repeated else (n.Block(NOWHERE, body),)
