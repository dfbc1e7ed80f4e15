"""Advice on atomic updates that many threads make to few places, which global memory serves one at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from okl_py.advice.subject import Advice, Subject, active_threads, may_be_rare
from okl_py.analysis.bounds import Bounds
from okl_py.analysis.reductions import UpdatePlaces
from okl_py.analysis.uniformity import Varies
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import PORTABLE_SHARED_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.steps.bins.arrays import Kind, Scatters, kind_of
from okl_py.passes.steps.bins.lengths import Lengths
from okl_py.passes.steps.bins.step import Bins
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Space


def contended_total(subject: Subject) -> Iterator[Advice]:
    """An `@atomic` with one place for the whole launch, which the compiler may not turn into a reduction unasked."""
    site = subject.site
    if not site.target.concurrent_tiles or subject.is_small:
        return
    places, bounds = UpdatePlaces(site.facts, site.loop, site.plan.extents), Bounds(site.facts, site.plan.extents)
    for kind, (update, *_) in _updates_of_arrays(site).items():
        is_by_many = math.prod(active_threads(bounds, update)) > 1 and not may_be_rare(site, update)
        has_one_place = any(scope is site.loop for scope, _ in places.scopes(update))
        is_read = any(each.cell in places.cells(update) for each in places.possible_witnesses(update, site.loop))
        if is_by_many and has_one_place and not is_read and not subject.is_cured(partial(_has_bins, update)):
            name = kind.pointer.name
            problem = f"Every iteration updates the same element of '{name}', and those updates run one at a time."
            remedy = "Write @reduce in place of @atomic, provided that no other pointer reaches that element."
            yield Advice("contended_atomic", update.span, problem, remedy)


def contended_histogram(subject: Subject) -> Iterator[Advice]:
    """Updates that data scatters over a short array, and that get no bins in `@shared` memory."""
    site = subject.site
    if not site.target.concurrent_tiles or subject.is_small:
        return
    for kind, (update, *_) in _updates_of_arrays(site).items():
        if not (problem := _contention(site, kind, update)):
            continue
        cures = partial(_has_bins, update)
        if not site.target.threads and not site.variant.shared_bytes:
            remedy = "Let each tile take many thousands of items, count them in a @shared array, and then add that up."
            yield Advice("contended_atomic", update.span, problem, remedy)
        elif subject.has_warps and (change := _way_to_bins(site, kind)) and not subject.is_cured(cures):
            yield Advice("contended_atomic", update.span, problem, subject.remedy(cures, change))


def _updates_of_arrays(site: Site) -> dict[Kind, list[n.Atomic]]:
    """The updates of global memory that could be combined, but are still made one by one."""
    found: dict[Kind, list[n.Atomic]] = {}
    for update in (each for each in walk.statements(site.variant.body) if isinstance(each, n.Atomic)):
        is_fixed = updates.why_irreducible(update) or "volatile" in build.qualifiers_of(update.target)
        if (kind := kind_of(site.facts, update)) and not (is_fixed or updates.is_ordered(update)):
            found.setdefault(kind, []).append(update)
    return found


def _contention(site: Site, kind: Kind, update: n.Atomic) -> str | None:
    """Words for the problem, if the update is that of a histogram.

    An array that is not known to be short may as well be a mesh's, in which few updates meet. So it must hold counts.
    """
    index, name = kind.index_of(update), kind.pointer.name
    varies = site.facts.uniformity.of_expression(index)
    if not (varies & Varies.WITH_MEMORY and varies & Varies.IN_BLOCK):
        return None
    lengths = Lengths(site.facts, site.plan.extents)
    length = lengths.of(kind.pointer.dim, [(update, index)])
    if length and length.value is not None:
        if length.value * kind.type.size > PORTABLE_SHARED_BYTES:
            return None
        if lengths.is_proved(update, index, length) or all(size and size.value for size in kind.pointer.dim or [None]):
            return f"All threads update the same {length.value:,} elements of '{name}', so they wait for each other."
    if update.operand.value is None:
        return None
    return f"If '{name}' has at most a few thousand elements, the threads that count in it wait for each other."


def _way_to_bins(site: Site, kind: Kind) -> str | None:
    """The changes that would let the step `bins` take an array, if every obstacle has a remedy."""
    step, scatters, changes = Bins(site), Scatters(site), []
    if step.wanted() == step.off or site.variant.shared_bytes or (site.options.specialize and not site.plan.block):
        return None
    try:
        step.require_suitable_nest()
    except Declined as obstacle:
        changes.append(obstacle.remedy)
    if kind in scatters.obstacles:
        changes.append(scatters.obstacles[kind].remedy)
    elif (scatter := scatters.found.get(kind)) and scatter.length is None and scatter.follows_data:
        changes.append(f"declare the length of '{kind.pointer.name}' with @dim")
    if not (changes and all(changes)):
        return None
    words = "; and ".join(changes)
    return f"{words[0].upper()}{words[1:]}. Each block can then count in its own @shared memory."


def _has_bins(update: n.Atomic, site: Site) -> bool:
    copies = (each for each in walk.statements(site.variant.body) if isinstance(each, n.Atomic))
    accesses = (access for each in copies if each.span is update.span for access in site.facts.frame.accesses(each))
    return any(access.writes and access.cell.space is Space.SHARED for access in accesses)
