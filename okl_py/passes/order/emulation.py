"""On a target that emulates threads with loops, as PoCL does, gives a block to one thread where that is safer.

Such a target is trusted only with nests whose threads never wait for each other, and have little private data.
"""

from __future__ import annotations

from okl_py.passes.compilation import Site
from okl_py.passes.one_thread import marked_for_one_thread, may_overflow_emulator_stack, without_emulated_threads
from okl_py.plan import Variant
from okl_py.tree import walk


def avoid_emulated_threads(site: Site) -> Variant:
    if not site.target.emulates_threads or site.plan.one_thread:
        return site.variant
    if site.variant.shared_bytes or walk.holds_barrier(site.loop):
        return without_emulated_threads(site)
    if may_overflow_emulator_stack(site.variant):
        return marked_for_one_thread(site, "the private data of a whole block would overflow the target's stack")
    return site.variant
