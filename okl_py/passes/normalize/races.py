"""Refuses a nest in which two iterations of a parallel loop can be shown to race for a place in memory.

The proof is a pair of iterations, found by a trial run, that touch one address with no barrier between them: one writes
what the other reads, or both write and the values differ. Where only the data decide whether both get there, as in
`if (x[i] > 0) *count += 1`, the update is made atomic. That changes nothing if one iteration alone makes it.

The Check mode is exempt, since its users want to see the race happen. Plain variables are left to carried.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations

from okl_py.analysis.facts import Facts
from okl_py.analysis.symbolic import Origin, Terms, origins_of
from okl_py.analysis.trial_run import OutOfSteps, Touch, Traces, TrialRun
from okl_py.diagnostics import TranslationError, warn
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, loops, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar, Space

_FIRST_POSITIONS = (0, 2)
"""The first finds what `if (t == 0)` guards, and the second what the guard of a stencil does."""
_MOST_DISTANCES = 3
_UPDATE_CURE = "mark the update with @reduce, or with @atomic"


def refuse_races(site: Site) -> Variant:
    if site.target.instrumented or any(map(_may_order_iterations, site.facts.notable)):
        return site.variant
    judge = _Judge()
    with suppress(OutOfSteps):
        for first in _FIRST_POSITIONS:
            trial = TrialRun(site.facts, first, partial(_distances, site.facts), judge.compare)
            trial.run(site.variant.body)
            if not trial.has_skipped_code:
                break
    for place, name in judge.doubtful.items():
        doubt = f"several iterations of a parallel loop may update the same element of '{name}'"
        warn(f"{doubt}; {_UPDATE_CURE}", place.span)
    if not judge.doubtful:
        return site.variant
    return site.with_body(*walk.map_statements(site.variant.body, lambda each: (_atomic(each, judge.doubtful),)))


def _may_order_iterations(node: n.Node) -> bool:
    """Whether a node may be part of a lock, or takes the code along a way that the trial run does not follow."""
    if isinstance(node, n.Barrier):
        return node.scope == "cluster"
    return isinstance(node, n.Foreign | n.Asm | n.Label) or (isinstance(node, n.Atomic) and node.result is not None)


def _distances(facts: Facts, loop: n.ParallelLoop) -> list[int]:
    """How far apart two iterations may be that meet: they are neighbours, or a constant in a subscript parts them.

    There are none if the loop writes nothing that its iterations share, or if barriers may order them.
    """
    spaces: tuple[Space, ...] = (Space.GLOBAL,)
    if loop.level is n.Level.INNER:
        spaces = () if walk.holds_barrier(loop) or loops.has_phases(loop) else (Space.GLOBAL, Space.SHARED)
    accesses = [access for access in facts.frame.within(loop.body) if access.cell.space in spaces]
    written = {access.cell for access in accesses if access.writes}
    found = {1: None} if written else {}
    for node in walk.walk(*(access.at for access in accesses if access.cell in written)):
        match node:
            case n.Binary(op="%" | "&" | "+" | "-" as op, left=left, right=n.Expr(value=int(constant))):
                if constant > 0 and (op in "%&" or loop.iterator in walk.symbols_in(left)):
                    found[constant + 1 if op == "&" else constant] = None
    return list(found)[:_MOST_DISTANCES]


@dataclass
class _Use:
    """What one iteration does with one address."""

    read: Touch | None = None
    """Its read of what was there before the iteration."""
    writes: list[Touch] = field(default_factory=list)


class _Judge:
    def __init__(self) -> None:
        self.doubtful: dict[n.Expr, str] = {}
        """The places of the updates that race for some data, each with the name of its array."""

    def compare(self, loop: n.ParallelLoop, bit: int, traces: Traces) -> None:
        is_inner = loop.level is n.Level.INNER
        for ours, theirs in permutations([_uses(trace, bit, is_inner) for trace in traces], 2):
            for address, use in ours.items():
                if use.writes and address in theirs:
                    self._judge(loop, use, theirs[address])

    def _judge(self, loop: n.ParallelLoop, ours: _Use, theirs: _Use) -> None:
        """`ours` may write to the address."""
        write, other = ours.writes[-1], theirs.writes[-1] if theirs.writes else None
        assert write.address.base and write.stored
        name, notes = write.address.base.name, [("the parallel loop", loop.span)]
        iterations = f"iterations of an @{loop.level.value} loop"
        is_alike = other is not None and other.stored is not None and other.stored.terms == write.stored.terms
        if ours.read and theirs.read and other:
            if _is_sure(ours.read, theirs.read) and not is_alike:
                message = f"several {iterations} update the same element of '{name}', which is a race; {_UPDATE_CURE}"
                raise TranslationError(message, write.at.span, notes)
            if not is_alike:
                self.doubtful[write.at] = name
        elif theirs.read and _is_sure(write, theirs.read):
            message = (
                f"{iterations} race: one reads the element of '{name}' that another writes; "
                "write to a second array, or read in one loop and write in the next"
            )
            raise TranslationError(message, theirs.read.at.span, [("it is written here", write.at.span), *notes])
        elif other and other.at is write.at and _is_sure(write, other) and _differ(write, other):
            message = (
                f"several {iterations} store different values in the same element of '{name}', which is a race; "
                "give each its own element, or let one of them store"
            )
            raise TranslationError(message, write.at.span, notes)


def _uses(trace: Sequence[Touch], bit: int, is_inner: bool) -> dict[Terms, _Use]:
    """Leaves out what the loop's iterations do not share, and what a test may keep for one position alone."""
    uses: dict[Terms, _Use] = {}
    hidden: set[Terms] = set()
    for touch in trace:
        address = touch.address
        if not is_inner and address.base and address.base.storage is n.Storage.SHARED:
            continue
        if any(_may_pick_a_position(each.test.origins, bit) for each in touch.conditions):
            hidden |= {address.terms} if touch.stored else set()
            continue
        use = uses.setdefault(address.terms, _Use())
        if touch.stored:
            use.writes.append(touch)
        elif not (use.read or use.writes or address.terms in hidden):
            use.read = touch
    return uses


def _may_pick_a_position(origins: int, bit: int) -> bool:
    return bool(origins & bit) or (bool(origins & Origin.UNKNOWN) and not origins & Origin.DATA)


def _is_sure(*touches: Touch) -> bool:
    return not any(touch.conditions for touch in touches)


def _differ(first: Touch, second: Touch) -> bool:
    """Whether two writes store values that are both known, and are not computed alike."""
    assert first.stored and second.stored
    return first.stored.terms != second.stored.terms and not origins_of(first.stored, second.stored) & Origin.UNKNOWN


def _atomic(statement: n.Stmt, places: dict[n.Expr, str]) -> n.Stmt:
    """The statement as an atomic update, if it updates one of the places in a way that has such a form."""
    match statement:
        case n.Evaluate(expr=n.Increment(target=target, op=op)):
            op, operand = op[0], build.ONE
        case n.Evaluate(expr=n.Assign(target=target, op="", source=n.Binary(op="+" | "-" | "*" as op) as source)):
            if not (updates.same(target, source.left) and updates.is_repeatable(target)):
                return statement
            operand = source.right
        case n.Evaluate(expr=n.Assign(target=target, op=op, source=operand)) if op:
            pass
        case _:
            return statement
    has_form = isinstance(target.type, Scalar) and target.type.size >= 4 and isinstance(operand.type, Scalar)
    return n.Atomic(statement.span, op, target, operand) if target in places and has_form else statement
