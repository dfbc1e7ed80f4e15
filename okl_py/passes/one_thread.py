"""Marks a nest so that one thread of a GPU runs each whole block, with its `@inner` loops as loops, as a CPU does.

That gives plain C's answer whatever the nest does, and needs no barrier. Several passes fall back on it.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.sizes import private_bytes
from okl_py.diagnostics import Span, warn
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk

_LARGEST_BLOCK_THREADS = 4096
"""The size to assume for a block that has no bound."""
_EMULATOR_STACK_BYTES = 2**20


def on_one_thread(site: Site, cause: str, advice: str, span: Span) -> Variant:
    """The last resort for a nest whose threads cannot be ordered. The user is warned, with the `advice`."""
    if not site.target.threads or site.plan.one_thread:
        return site.variant
    warn(f"{cause}, so one thread runs each block, which is slow; {advice}", span, costs_speed=True)
    return marked_for_one_thread(site, cause)


def without_emulated_threads(site: Site) -> Variant:
    """For a nest whose threads must wait for each other: on a target that only emulates threads, one runs the block."""
    if not site.target.emulates_threads or site.plan.one_thread:
        return site.variant
    return marked_for_one_thread(site, "the target miscompiles barriers and @shared data")


def marked_for_one_thread(site: Site, reason: str) -> Variant:
    """The variant with the reason in its plan, and without the barriers that were added for its threads."""
    plan = replace(site.plan, one_thread=reason)
    return replace(site.variant, plan=plan, body=without_added_barriers(site.variant.body))


def without_added_barriers(body: n.Body) -> n.Body:
    """The body with only the barriers that the user wrote."""
    return walk.map_statements(body, lambda s: () if isinstance(s, n.Barrier) and s.reason else (s,))


def needs_real_threads(kernel: Variant) -> bool:
    """Whether a finished device kernel, lowered for a target with real threads, could go wrong on an emulator."""
    threads_meet = bool(kernel.plan.shared_bytes) or walk.holds_barrier(*kernel.body)
    return threads_meet or (not kernel.plan.one_thread and may_overflow_emulator_stack(kernel))


def may_overflow_emulator_stack(variant: Variant) -> bool:
    """An emulator keeps the private variables of all the threads of a block on one stack."""
    threads = variant.plan.most_threads or _LARGEST_BLOCK_THREADS
    return private_bytes(variant.body) * threads > _EMULATOR_STACK_BYTES
