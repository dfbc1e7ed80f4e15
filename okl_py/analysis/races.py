"""Finds pairs of iterations of a parallel loop that touch one address with no barrier between them, by trial runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from itertools import permutations
from typing import NamedTuple

from okl_py.analysis.facts import Facts
from okl_py.analysis.symbolic import Taint, Terms, taints_of
from okl_py.analysis.trial_run import TooLargeToRun, Trace, TracedAccess, TrialRun
from okl_py.tree import loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_MOST_DISTANCES = 3


class RaceKind(Enum):
    """What two iterations do with the address that they share."""

    UPDATE = auto()
    """Both iterations read the address and then write it."""
    CROSSING = auto()
    """One reads what the other writes."""
    STORES = auto()
    """Both write, and the values differ."""


class Race(NamedTuple):
    """Two iterations of `loop` that touch one address with no order between them."""

    kind: RaceKind
    loop: n.ParallelLoop
    distance: int
    """How far apart the two iterations are."""
    name: str
    """The name of the array."""
    write: n.Expr
    at: n.Expr
    """The read of a crossing, and otherwise the write."""
    is_certain: bool
    """Whether no sensible launch avoids it."""


def find_races(facts: Facts) -> list[Race]:
    """The races that trial runs of a nest show. There may be others.

    Position 0 and its neighbours show most races, including those under `if (t == 0)`. The guard of a stencil lets only
    later positions through, so if code was skipped, positions 2 and 3 are tried too. But a loop may be too short to
    have those, and an index that is worked out for one may then meet any other. So a race counts there only if both
    positions show it.
    """
    if _may_order_iterations(facts):
        return []
    trial = partial(_trial, facts, cache(partial(_distances, facts)))
    races, has_skipped_code = trial(0)
    later = trial(2)[0] if has_skipped_code else []
    confirmed = set(trial(3)[0]) if later else set()
    return [*races, *(race for race in later if race in confirmed)]


def _trial(facts: Facts, distances: Callable[[n.ParallelLoop], list[int]], first: int) -> tuple[list[Race], bool]:
    """The races near one position, and whether a test of a position has kept the run from some code."""
    races: list[Race] = []
    trial = TrialRun(facts, first, distances, lambda *found: races.extend(_races(*found)))
    with suppress(TooLargeToRun):
        trial.run(facts.body)
    return races, trial.has_skipped_code


def _may_order_iterations(facts: Facts) -> bool:
    """Whether a nest may hold a lock, or may jump in a way that the trial run does not follow."""
    if facts.opaque_code or facts.has_atomic_capture:
        return True
    return any(
        isinstance(node, n.Label) or (isinstance(node, n.Barrier) and node.scope == "cluster") for node in facts.notable
    )


def _distances(facts: Facts, loop: n.ParallelLoop) -> list[int]:
    """The distances at which two iterations are worth comparing: 1, and the constants in the subscripts.

    There are none if the loop writes nothing that its iterations share, or if barriers may order them.
    """
    spaces: tuple[Space, ...] = (Space.GLOBAL,)
    if loop.level is n.Level.INNER:
        spaces = () if walk.holds_barrier(loop) or loops.has_phases(loop) else (Space.GLOBAL, Space.SHARED)
    accesses = [access for access in facts.frame.within(loop.body) if access.cell.space in spaces]
    written = {access.cell for access in accesses if access.writes}
    found = {1: None} if written else {}
    for node in walk.walk(*(access.at for access in accesses if access.cell in written)):
        if isinstance(node, n.Binary) and node.op in ("%", "&", "+", "-"):
            for constant, other in ((node.right.value, node.left), (node.left.value, node.right)):
                is_near = node.op in ("%", "&") or loop.iterator in walk.symbols_in(other)
                if isinstance(constant, int) and constant > 0 and is_near:
                    found[constant + 1 if node.op == "&" else constant] = None
    return list(found)[:_MOST_DISTANCES]


@dataclass
class _AddressUse:
    """What one iteration does with one address."""

    read: TracedAccess | None = None
    """The iteration's read of what was there before it began."""
    writes: list[TracedAccess] = field(default_factory=list)


def _races(loop: n.ParallelLoop, bit: int, traces: Sequence[Trace]) -> Iterator[Race]:
    """Compares the traces of some iterations of a loop pair by pair. `bit` is the loop's taint."""
    uses = [(trace, _uses(trace, bit, loop.level is n.Level.INNER)) for trace in traces]
    for (first, ours), (second, theirs) in permutations(uses, 2):
        distance, both_run = abs(first.position - second.position), first.is_certain and second.is_certain
        for address, use in ours.items():
            for write in use.writes if address in theirs else ():
                assert write.address.base
                race = partial(Race, loop=loop, distance=distance, name=write.address.base.name, write=write.at)
                read, other = theirs[address].read, next(reversed(theirs[address].writes), None)
                if use.read and read and other:
                    if not (_are_alike(write, other) or _exclude_each_other(write, read)):
                        yield race(RaceKind.UPDATE, at=write.at, is_certain=both_run and _is_sure(use.read, read))
                elif not (both_run or distance == 1):  # The loop may well be meant to be shorter than that.
                    continue
                elif read and _is_sure(write, read):
                    yield race(RaceKind.CROSSING, at=read.at, is_certain=both_run)
                elif other and other.at is write.at and _is_sure(write, other) and _differ(write, other):
                    yield race(RaceKind.STORES, at=write.at, is_certain=both_run)


def _uses(trace: Trace, bit: int, is_inner: bool) -> dict[Terms, _AddressUse]:
    """What one iteration does with each address.

    It leaves out the memory that the loop's iterations do not share, and what a test may keep for one position alone.
    """
    uses: dict[Terms, _AddressUse] = {}
    hidden: set[Terms] = set()
    for access in trace.accesses:
        address = access.address
        if not is_inner and address.base and address.base.storage is n.Storage.SHARED:
            continue
        if any(_may_pick_a_position(each.test.taints, bit) for each in access.conditions):
            hidden |= {address.terms} if access.stored else set()
            continue
        use = uses.setdefault(address.terms, _AddressUse())
        if access.stored:
            use.writes.append(access)
        elif not (use.read or use.writes or address.terms in hidden):
            use.read = access
    return uses


def _may_pick_a_position(taints: int, bit: int) -> bool:
    """Whether a test with these taints may let only one position of a loop through."""
    return bool(taints & bit) or (bool(taints & Taint.UNKNOWN) and not taints & Taint.DATA)


def _is_sure(*accesses: TracedAccess) -> bool:
    """Whether some accesses are made under no undecided test."""
    return not any(access.conditions for access in accesses)


def _exclude_each_other(first: TracedAccess, second: TracedAccess) -> bool:
    """Whether two accesses are in the two arms of a test that is the same for both iterations."""
    ours = {(test.terms, holds) for test, holds in first.conditions}
    return any((test.terms, not holds) in ours for test, holds in second.conditions)


def _are_alike(first: TracedAccess, second: TracedAccess) -> bool:
    """Whether two writes store the same value."""
    assert first.stored and second.stored
    return first.stored.terms == second.stored.terms


def _differ(first: TracedAccess, second: TracedAccess) -> bool:
    """Whether two writes store values that are not computed alike, and of which nothing is hidden from the run."""
    assert first.stored and second.stored
    is_plain = not taints_of(first.stored, second.stored) & (Taint.UNKNOWN | Taint.OPAQUE)
    return is_plain and not _are_alike(first, second)
