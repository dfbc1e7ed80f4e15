"""Cuts each `@inner` loop at the barriers inside it, so that its iterations are independent.

    for (int t = 0; t < 64; ++t; @inner) {   @exclusive double v;
      const double v = x[t];                 for (int t = 0; t < 64; ++t; @inner) {
      s[t] = v;                                v = x[t];
      @barrier;                                s[t] = v;
      y[t] = v * s[63 - t];                  }
    }                                        for (int t = 0; t < 64; ++t; @inner) y[t] = v * s[63 - t];

No barrier is left, since the compiler puts those between the loops that it needs. An ordinary loop around a barrier
moves outside the `@inner` loops. If its test may differ between positions, it runs for as long as that holds at any.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from okl_py.derive import forms, loops
from okl_py.derive.plain import counters
from okl_py.derive.plain.parallel import body_without
from okl_py.diagnostics import Span
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import BOOL, INT, PLAIN, Pointer


def without_barriers(body: n.Body) -> n.Body:
    body = loops.map_outermost(
        body, loops.is_inner, lambda loop: _Cutter(_as_chain(loop)).cut() if walk.holds_barrier(loop) else (loop,)
    )
    return walk.map_statements(body, lambda statement: () if isinstance(statement, n.Barrier) else (statement,))


def with_barriers_between_loops(body: n.Body, wanted: Callable[[n.Loop], bool]) -> n.Body:
    """For a tangent, cuts some of the loops, and leaves their barriers between the pieces."""

    def visit(loop: n.Loop) -> n.Body:
        chain = loops.chain_of(whole := _as_chain(loop))
        can_be_cut = not loops.loops_in(chain[-1].body) and not any(map(loops.is_outer, chain))
        return _Cutter(whole).cut() if walk.holds_barrier(loop) and can_be_cut and wanted(loop) else (loop,)

    return loops.map_outermost(body, loops.is_inner, visit)


def _as_chain(loop: n.Loop) -> n.Loop:
    """Moves the constants and the tests that stand between two `@inner` loops into the second."""
    match loops.nests_in(loop.body):
        case [child] if loop.body == (child,):
            return walk.with_body(loop, (_as_chain(child),))
        case [child] if (body := body_without(loop, child)) is not None:
            return walk.with_body(loop, (_as_chain(replace(child, body=body)),))
    return loop


class _Cutter:
    def __init__(self, loop: n.Loop) -> None:
        self._chain = loops.chain_of(loop)
        self._body = self._chain[-1].body
        for nested in [*filter(loops.is_outer, self._chain), *loops.loops_in(self._body)]:
            forms.refuse(
                "a @barrier beside or around this loop must stand between the outermost @inner loops", nested.span
            )
        self._written = forms.written_by(loop)
        self._varying = {*walk.declared_in([loop]), *self._written}
        self._divergent: set[n.Stmt] = set()
        """The branches and loops that hold a barrier, and that each position must test by itself."""
        self._uniform = self._uniform_variables()
        self._kept: dict[n.Symbol, n.Symbol] = {}
        """The `@exclusive` variable in the place of each that may be used on both sides of a barrier."""

    def cut(self) -> n.Body:
        for loop in loops.all_loops(self._body):
            if loop.init and loop in self._divergent:
                (whole,) = loops.around(self._chain, forms.replacing(self._body, {loop: counters.as_while(loop)}))
                assert isinstance(whole, n.Loop)
                return _Cutter(whole).cut()
        body = self._pieces(self._body, (), None)
        uses = {symbol: build.variable(kept) for symbol, kept in self._kept.items()}
        declarations = (n.Declare(kept.span, kept) for kept in self._kept.values())
        return forms.with_own_symbols((*declarations, *(forms.substituted(statement, uses) for statement in body)))

    def _uniform_variables(self) -> set[n.Symbol]:
        """The integers that only statements beside a barrier set, and only to what is the same for all positions."""
        levels = [*self._body]
        for statement in levels:
            levels += walk.substatements(statement) if walk.holds_barrier(statement) else ()
        uniform = {each.symbol for each in levels if isinstance(each, n.Declare) and each.symbol.type.is_integer}
        self._varying -= uniform
        while True:
            lost: set[n.Symbol] = set()
            for each in levels:
                is_nested = isinstance(each, n.If | n.Loop | n.Atomic) and not walk.holds_barrier(each)
                if is_nested or not self._is_uniform(each):
                    lost |= forms.written_by(each) | ({each.symbol} if isinstance(each, n.Declare) else set())
                if isinstance(each, n.If | n.Loop) and not is_nested and not self._is_uniform(each):
                    lost |= _not_for_all(each)
                    self._divergent |= {each, *filter(walk.holds_barrier, _risky_in(each))}
            if not lost & uniform:
                return uniform
            self._varying |= lost & uniform
            uniform -= lost

    def _is_uniform(self, statement: n.Stmt) -> bool:
        used = walk.symbols_in(*forms.operands_of(statement))
        return not any(symbol in self._varying or symbol.storage is n.Storage.EXCLUSIVE for symbol in used)

    def _pieces(self, body: n.Body, indices: n.Body, guard: n.Expr | None) -> n.Body:
        """`indices` declares the integers that each piece computes again, and `guard` says which positions run it."""
        result: list[n.Stmt] = []
        piece: list[n.Stmt] = []

        def end_piece() -> None:
            if piece:
                result.extend(loops.around(self._chain, forms.branch(guard or build.ONE, (*indices, *piece))))
                piece.clear()

        for statement in body:
            store = forms.as_store(statement)
            if isinstance(statement, n.Declare) and statement.symbol in self._uniform:
                result.append(statement)
            elif store and forms.root(store.target) in self._uniform:
                end_piece()
                result.append(statement)
            elif isinstance(statement, n.Declare) and self._is_index(statement):
                indices += (statement,)
            elif isinstance(statement, n.Declare):
                self._keep(statement.symbol)
                piece += initialisation(statement)
            elif not walk.holds_barrier(statement):
                piece.append(statement)
            elif isinstance(statement, n.Loop) and statement in self._divergent:
                goes_on = self._flag(result)
                test = build.assign(goes_on, statement.condition or build.ONE)
                piece.append(test)
                end_piece()
                result += self._while_any(
                    goes_on, self._pieces((*statement.body, test), indices, goes_on), statement.span
                )
            elif isinstance(statement, n.If) and statement in self._divergent:
                flags = [self._flag(result) for _ in range(2)]
                piece += map(build.assign, flags, (statement.condition, forms.negation(statement.condition)))
                end_piece()
                for side, flag in zip((statement.body, statement.otherwise), flags, strict=True):
                    result += self._pieces(side, indices, flag)
            else:
                end_piece()
                result.append(self._outside(statement, indices, guard))
        end_piece()
        return tuple(result)

    def _outside(self, statement: n.Stmt, indices: n.Body, guard: n.Expr | None) -> n.Stmt:
        if isinstance(statement, n.Barrier):
            return statement
        if isinstance(statement, n.Loop):
            return replace(statement, body=self._pieces(statement.body, indices, guard))
        return walk.map_bodies(statement, lambda side: self._pieces(side, indices, guard))

    def _while_any(self, flag: n.Expr, body: n.Body, span: Span) -> n.Body:
        """A loop that runs for as long as any position has a flag set."""
        count = build.variable(symbol := n.Symbol("going_on", INT))
        vote = loops.around(self._chain, (n.Atomic(span, "+", count, flag, reduces=True),))
        loop = n.Loop(span, (), count, None, (*body, build.assign(count, build.ZERO), *vote))
        return n.Declare(span, symbol, build.ZERO), *vote, loop

    def _flag(self, code: list[n.Stmt]) -> n.Expr:
        """A new flag for each position, which is cleared at the end of some code."""
        flag = n.Symbol("takes_branch", BOOL)
        self._keep(flag)
        code += loops.around(self._chain, (build.assign(build.variable(flag), build.ZERO),))
        return build.variable(flag)

    def _is_index(self, declaration: n.Declare) -> bool:
        used = {declaration.symbol, *forms.read_by(declaration)}
        reads_memory = any(isinstance(symbol.type, Pointer) for symbol in used)
        return (
            declaration.symbol.type.is_integer and not reads_memory and used.isdisjoint({*self._written, *self._kept})
        )

    def _keep(self, symbol: n.Symbol) -> None:
        self._kept[symbol] = n.Symbol(symbol.name, symbol.type, PLAIN, n.Storage.EXCLUSIVE, symbol.span)


def _risky_in(branch: n.Stmt) -> list[n.Stmt]:
    return [
        each for each in walk.statements(walk.substatements(branch)) if any(map(walk.may_trap, forms.operands_of(each)))
    ]


def _not_for_all(branch: n.Stmt) -> set[n.Symbol]:
    """The variables that a branch sets in a way that would do harm, if it were done where no position takes it."""
    risky = _risky_in(branch)
    declared = {each.symbol for each in risky if isinstance(each, n.Declare)}
    assigned = forms.written_by(*(each for each in risky if not isinstance(each, n.Declare)))
    return declared | assigned | (forms.written_by(branch) - walk.declared_in([branch]))
