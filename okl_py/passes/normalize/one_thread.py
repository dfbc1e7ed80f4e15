"""Decides when a block of a GPU is run as on a CPU: by one thread, with its `@inner` loops as loops.

That gives plain C's answer whatever the nest does, and needs no barrier.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.sizes import private_bytes
from okl_py.diagnostics import Span, warn
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk

_LARGEST_BLOCK = 4096
_STACK_BYTES = 2**20
_MISCOMPILES = "the target miscompiles barriers and @shared data"


def on_one_thread(site: Site, cause: str, advice: str, span: Span) -> Variant:
    """The last resort, for a nest whose threads cannot be ordered."""
    if not site.target.threads or site.plan.one_thread:
        return site.variant
    warn(f"{cause}, so one thread runs each block, which is slow; {advice}", span)
    return _marked(site, cause)


def avoid_emulated_threads(site: Site) -> Variant:
    """An emulator's threads are to be trusted only with nests in which they never meet, and have little data."""
    if not site.target.emulates_threads or site.plan.one_thread:
        return site.variant
    if site.variant.shared_bytes or walk.holds_barrier(site.loop):
        return _marked(site, _MISCOMPILES)
    if _may_overflow_stack(site.variant):
        return _marked(site, "the private data of a whole block would overflow the target's stack")
    return site.variant


def needs_real_threads(kernel: Variant) -> bool:
    """Whether a finished device kernel, lowered for a target with real threads, could go wrong on an emulator."""
    threads_meet = bool(kernel.plan.shared_bytes) or walk.holds_barrier(*kernel.body)
    return threads_meet or (not kernel.plan.one_thread and _may_overflow_stack(kernel))


def _may_overflow_stack(variant: Variant) -> bool:
    return private_bytes(variant.body) * (variant.plan.most_threads or _LARGEST_BLOCK) > _STACK_BYTES


def without_emulated_threads(site: Site) -> Variant:
    """For a nest whose threads are about to meet in a reduction."""
    is_emulated = site.target.emulates_threads and not site.plan.one_thread
    return _marked(site, _MISCOMPILES) if is_emulated else site.variant


def without_added_barriers(body: n.Body) -> n.Body:
    return walk.map_statements(body, lambda s: () if isinstance(s, n.Barrier) and s.reason else (s,))


def _marked(site: Site, reason: str) -> Variant:
    plan = replace(site.plan, one_thread=reason)
    return replace(site.variant, plan=plan, body=without_added_barriers(site.variant.body))
