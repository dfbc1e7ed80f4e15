"""Advice on a block whose size is unknown, leaves lanes idle, or leaves its threads short of registers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from okl_py.advice.subject import Advice, Subject, listed
from okl_py.analysis.extents import extents
from okl_py.analysis.workload import REGISTER_BYTES
from okl_py.machine import architecture
from okl_py.passes.compilation import Site
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.steps.pack import Pack, for_lanes
from okl_py.shapes import PORTABLE_BLOCK_THREADS
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array

_FEW_LANES = 0.7
"""A block that uses less than this share of its warps' lanes gets advice."""
_MOST_LANES = 0.9
"""Packing is to fill at least this share."""
_LEAST_SPILL_BYTES = 64
"""A smaller spill stays in the first-level cache, and seldom shows in the time."""


def missing_bound(subject: Subject) -> Iterator[Advice]:
    """A block of which the backend's compiler is told nothing. With `specialize`, each launch gets a qualifier."""
    site, used = subject.site, subject.report.get("resources")
    if not subject.has_warps or site.plan.most_threads or site.options.specialize:
        return
    inner = [each for each in extents(site.facts, site.nest.written) if each.loop.level is n.Level.INNER]
    if not (unbounded := [each for each in inner if each.bound is None]) or any(each.bound == 0 for each in inner):
        return
    names = [symbol.name for symbol in walk.symbols_in(unbounded[0].most) if symbol.value is None]
    problem = f"The size of the block depends on {listed(names) if names else 'the launch'}, so it has no qualifier."
    if used and used["max_threads"] < PORTABLE_BLOCK_THREADS:
        problem += f" With {used['registers']} registers, a block of over {used['max_threads']} threads cannot launch."
    elif used and used["spill_bytes"] >= _LEAST_SPILL_BYTES:
        problem += f" Each thread spills {used['spill_bytes']:,} bytes of registers to memory."
    remedy = (
        "Make the size a define, or build with specialize: true. "
        "If you know only its limit, put @max_inner_dims(N) before the outermost @outer loop."
    )
    yield Advice("missing_bound", unbounded[0].loop.span, problem, remedy)


def idle_lanes(subject: Subject) -> Iterator[Advice]:
    """A block that leaves much of its last warp empty."""
    site, machine = subject.site, subject.site.target.machine
    if not (subject.has_warps and site.plan.block) or subject.is_small or _lanes_in_use(site) >= _FEW_LANES:
        return

    def cures(other: Site) -> bool:
        return _lanes_in_use(other) >= _FEW_LANES

    if subject.is_cured(cures):
        return
    inner, threads = walk.parallel_loops([site.nest.written], n.Level.INNER), site.plan.most_threads or 1
    if tiled := next((loop for loop in inner if loop.limit is not None), None):
        remedy = f"Choose sizes for @tile that give a block a multiple of {machine.warp_threads} threads, such as 256."
    elif count := _tiles_that_fill_warps(site):
        remedy = f"Try @pack({count}) before the outermost @outer loop, which puts {count} tiles into each block."
    else:
        return
    problem = (
        f"A block of {threads} thread{'' if threads == 1 else 's'} leaves {1 - _lanes_in_use(site):.0%} of its lanes "
        f"idle on a GPU that runs {machine.warp_threads} threads in step."
    )
    yield Advice(
        "idle_lanes",
        (tiled or min(inner, key=lambda loop: loop.axis or 0)).span,
        problem,
        subject.remedy(cures, remedy),
    )


def _lanes_in_use(site: Site) -> float:
    machine, threads = site.target.machine, site.plan.most_threads or 1
    return threads / (machine.warps_in(threads) * machine.warp_threads)


def _tiles_that_fill_warps(site: Site) -> int | None:
    """The least setting of the step `pack` that is legal and fills the warps, unless the user has chosen one."""
    step, rewriter = Pack(site), Rewriter(site)
    if step.wanted() or not site.options.optimize:
        return None
    for count in for_lanes(site.target.machine, site.plan.most_threads or 1):
        if _lanes_in_use(site.at(rewriter.apply(Recipe().with_setting(step, count)).variant)) >= _MOST_LANES:
            return count
    return None


def spills(subject: Subject) -> Iterator[Advice]:
    """Values that the backend's compiler keeps in memory for want of registers. `missing_bound` has its own case."""
    site, used = subject.site, subject.report.get("resources")
    if not (used and site.plan.most_threads and subject.has_warps):
        return
    others = [each["resources"] for each in subject.report["alternatives"] if each["symbol"].endswith("_tuned")]
    if others and subject.requested_steps and _spills(others[0]) and not _spills(used):
        problem = f"With the steps that you have forced, each thread {_spilling(others[0])}"
        yield Advice("spills", site.plan.span, problem, "Force smaller values, or leave the choice to the compiler.")
    if not all(map(_spills, (used, *others))) or not (machine := architecture.listed(used["arch"])):
        return
    threads, min_blocks = site.plan.most_threads, site.plan.min_blocks or 1
    allowed = machine.registers_for(machine.warps_in(threads) * min_blocks)
    is_at_limit = used["registers"] > allowed - machine.registers.granule
    span, problem = site.plan.span, f"Each thread {_spilling(used)}"
    if is_at_limit and allowed < machine.registers_for(machine.warps_in(threads)):
        remedy = f"Lower or remove min_blocks, which limits a thread to {allowed} registers."
    elif is_at_limit and allowed < machine.registers.most_per_thread:
        if subject.is_cured(lambda other: (other.plan.most_threads or threads) < threads):
            return
        what = "Use a smaller block" if site.plan.block else "Declare a smaller bound, if your launches allow"
        remedy = f"{what}: {threads:,} threads can have only {allowed} registers each."
    elif not (is_at_limit or _spills(subject.report["resources_without_qualifier"])):
        return  # The backend's compiler has registers to spare, and has judged the spill to be the better deal.
    elif array := _largest_private_array(site, allowed * REGISTER_BYTES // 4):
        span, name = array.span, array.symbol.name
        remedy = f"Shorten '{name}', which takes {array.symbol.type.size:,} bytes, or spread it over several threads."
    else:
        remedy = "Split the nest into several, so that a thread needs fewer values at a time."
    yield Advice("spills", span, problem, remedy)


def _spills(used: Mapping[str, Any]) -> bool:
    return bool(used["spill_bytes"] >= _LEAST_SPILL_BYTES)


def _spilling(used: Mapping[str, Any]) -> str:
    return f"runs out of registers on {used['arch']}, and spills {used['spill_bytes']:,} bytes to slower memory."


def _largest_private_array(site: Site, least_bytes: int) -> n.Declare | None:
    """One with less than `least_bytes` is not to blame."""
    declarations = [each for each in walk.statements(site.variant.body) if isinstance(each, n.Declare)]
    private = [each for each in declarations if each.symbol.storage is not n.Storage.SHARED]
    arrays = [each for each in private if isinstance(each.symbol.type, Array) and each.symbol.type.size >= least_bytes]
    return max(arrays, key=lambda each: each.symbol.type.size, default=None)
