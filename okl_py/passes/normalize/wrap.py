"""Puts code that stands between the loops of a nest inside `@inner` loops of its own, where it needs them.

    for (t ...; @inner) a[t] = 1;            for (t ...; @inner) a[t] = 1;
    b[g] = 2;                                for (int position = 0; position < 1; ++position; @inner) b[g] = 2;

On a GPU every thread runs such code. That is right for private variables. But a write to memory must happen once, so it
gets a loop of one iteration, and a use of an `@exclusive` variable gets a loop over the whole block.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum
from itertools import groupby

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import Span, TranslationError
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array


class _Wrapping(Enum):
    """Which loops a statement must be put inside."""

    NONE = 0
    ONCE = 1
    AT_EVERY_POSITION = 2


def wrap_statements(site: Site) -> Variant:
    axes = loops.inner_axes(site.variant.body)
    return site.with_body(walk.with_body(site.loop, _Wrapper(site.facts.frame, axes).body(site.loop.body, axes)))


def position_captures(site: Site) -> Variant:
    """Gives one position to a capture between `@inner` loops, such as `@atomic first = next++;`.

    It runs before carried.py, which then makes `first` a `@shared` variable so that the whole block sees its value.
    """
    if not any(isinstance(node, n.Atomic) and node.result for node in site.facts.definitions.notable):
        return site.variant
    axes = loops.inner_axes(site.variant.body)

    def visit(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
            return (statement,)
        parts = statement.body if isinstance(statement, n.Block) and statement.span.text != "{" else (statement,)
        captures = any(isinstance(part, n.Atomic) and part.result for part in parts)
        if captures and not any(map(_is_exclusive, walk.symbols_in(statement))):
            return loops.at_first_position((statement,), axes, statement.span)
        return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

    return site.with_body(*visit(site.loop))


def _is_exclusive(symbol: n.Symbol | None) -> bool:
    """Whether a variable has a value for each position. An `@exclusive` constant is the same at all of them."""
    return symbol is not None and symbol.storage is n.Storage.EXCLUSIVE and not symbol.is_constant


def _wrapped(body: n.Body, missing: tuple[int, ...], wrapping: _Wrapping, span: Span) -> n.Body:
    return (loops.at_first_position if wrapping is _Wrapping.ONCE else loops.at_every_position)(body, missing, span)


def _copy_of(value: n.Expr) -> n.Expr:
    """An initialiser with the value of an object, which for an array must list its elements."""
    if not isinstance(value.type, Array):
        return value
    items = [_copy_of(build.index(value, build.literal(at))) for at in range(value.type.length or 0)]
    return n.Braces(value.span, value.type, None, tuple(items))


class _Wrapper:
    """Wraps the statements of one nest, whose block has the given axes."""

    def __init__(self, frame: Frame, axes: tuple[int, ...]) -> None:
        self._frame = frame
        self._axes = axes
        self._exclusives = set(filter(_is_exclusive, walk.declared_in(frame.body)))

    def body(self, body: n.Body, missing: tuple[int, ...]) -> n.Body:
        """Wrap statements that lack a position on the `missing` axes."""
        result: list[n.Stmt] = []
        body = walk.flat_map(body, self._with_effects_first)
        for wrapping, group in groupby([self._statement(s, missing) for s in body], key=lambda pair: pair[0]):
            statements = tuple(statement for _, statement in group)
            result += (
                statements
                if wrapping is _Wrapping.NONE
                else _wrapped(statements, missing, wrapping, statements[0].span)
            )
        return tuple(result)

    def _with_effects_first(self, statement: n.Stmt) -> n.Body:
        """The initialiser of an `@exclusive` variable is evaluated at each position, but has its effects once."""
        if not (isinstance(statement, n.Declare) and statement.symbol.storage is n.Storage.EXCLUSIVE):
            return (statement,)
        symbol = statement.symbol
        if not any(access.writes for access in self._frame.accesses(statement)):
            return (statement,)
        once = replace(symbol, name=f"{symbol.name}_first", storage=n.Storage.LOCAL)
        return replace(statement, symbol=once), replace(statement, init=_copy_of(build.variable(once)))

    def _statement(self, statement: n.Stmt, missing: tuple[int, ...]) -> tuple[_Wrapping, n.Stmt]:
        """How a statement must be wrapped as a whole, and the statement with whatever is wrapped inside it."""
        if isinstance(statement, n.Declare) and _is_exclusive(statement.symbol):
            self._require_no_position_needed(statement, may_use_exclusives=True)
            return _Wrapping.NONE, replace(statement, axes=self._axes)
        if isinstance(statement, n.ParallelLoop):
            self._require_no_position_needed(statement)
            if statement.level is n.Level.INNER:
                missing = tuple(axis for axis in missing if axis != statement.axis)
            if missing and any(map(walk.holds_parallel_loop, statement.body)):
                return _Wrapping.NONE, walk.with_body(statement, self.body(statement.body, missing))
            return _Wrapping.NONE, walk.with_body(
                statement, _wrapped(statement.body, missing, _Wrapping.ONCE, statement.span)
            )
        if self._can_be_wrapped(statement):
            accesses = self._frame.within([statement])
            once, everywhere = (
                any(a.writes and a.cell.is_memory for a in accesses),
                any(_is_exclusive(a.cell.symbol) for a in accesses),
            )
            if once != everywhere:
                return _Wrapping.ONCE if once else _Wrapping.AT_EVERY_POSITION, statement
        self._require_no_position_needed(statement)
        if isinstance(statement, n.Loop):
            for first in statement.init:
                self._require_no_position_needed(first)
        return _Wrapping.NONE, walk.map_bodies(statement, lambda body: self.body(body, missing))

    def _can_be_wrapped(self, statement: n.Stmt) -> bool:
        """Whether a loop around the statement would hide no declaration, jump or private value from other threads."""
        inside = list(walk.statements([statement]))
        if isinstance(statement, n.Declare) or any(
            isinstance(s, n.ParallelLoop | n.Barrier | n.Goto | n.Label)
            or (isinstance(s, n.Declare) and s.symbol.storage is not n.Storage.LOCAL)
            for s in inside
        ):
            return False
        declared = walk.declared_in([statement])
        writes_outer_variable = any(
            access.writes
            and not access.cell.is_memory
            and not _is_exclusive(access.cell.symbol)
            and access.cell.symbol not in declared
            for access in self._frame.within([statement])
        )
        return not (writes_outer_variable or walk.has_jump_out([statement]))

    def _require_no_position_needed(self, statement: n.Stmt, may_use_exclusives: bool = False) -> None:
        """Refuse a statement that cannot be wrapped, if its own expressions write memory or use `@exclusive` data."""
        for node in () if may_use_exclusives or not self._exclusives else walk.walk(*walk.expressions(statement)):
            if isinstance(node, n.Variable) and node.symbol in self._exclusives:
                message = f"the @exclusive '{node.symbol.name}' has no single value outside the innermost @inner loops"
                raise TranslationError(message, node.span)
        for access in self._frame.accesses(statement):
            if access.writes and access.cell.is_memory:
                message = f"between @inner loops, a write to '{access.cell.name}' must be a statement of its own"
                raise TranslationError(message, access.at.span)
