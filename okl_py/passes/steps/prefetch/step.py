"""Asks at the start of a tile for all that it will read of each array, so that its loads find that in the cache.

    for (int e ...; @outer) { ...  for (int t = 0; t < 35; ++t; @inner) ... q[35 * e + t] ... }

becomes

    for (int e ...; @outer) { prefetch(&q[35 * e], 280);  ...  for (int t = 0; t < 35; ++t; @inner) ... }

It is legal since a prefetch changes no value, and lies between two addresses that the launch is sure to read.
footprints.py finds such stretches.

It pays while the stretches of all resident tiles take no more than about a third of the cache. Beyond that they evict
each other, as on most hexahedra. Where each row of a block has a stretch of its own, as in a stencil, the requests take
turns and can halve the speed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from okl_py.diagnostics import Declined
from okl_py.passes.steps.effect import Effect
from okl_py.passes.steps.prefetch.footprints import Footprints, Stretch
from okl_py.passes.steps.step import Concern, OnOffStep
from okl_py.plan import Remark, Variant
from okl_py.tree import build, intrinsics, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import VOID

_SHORTEST_STRETCH_BYTES = 48
_LONGEST_STRETCH_BYTES = 2**17


class Prefetch(OnOffStep):
    name = "prefetch"
    concern = Concern.LATENCY

    def effect(self, setting: bool, before: Effect) -> Effect:
        try:
            self.check(setting)
        except Declined:  # It was forced.
            return before
        counts = [math.prod(each.counts) for each in self.stretches]
        size = sum(count * each.size for count, each in zip(counts, self.stretches, strict=True))
        return before._replace(prefetched_bytes=size, serial_prefetches=sum(counts) - len(counts))

    def check(self, setting: bool) -> None:
        if not self.site.target.prefetches:
            raise Declined("the target has no instruction for it")
        if not self.stretches:
            raise Declined("no tile is sure to read a contiguous stretch of its own")

    @cached_property
    def _footprints(self) -> Footprints:
        site, block = self.site, self.constant_block()
        self.require_structure()
        if site.facts.opaque_code or any(map(_may_stop, site.facts.notable)):
            raise Declined("it asserts, prints or has code that only the backend knows, so no load is sure")
        return Footprints(site.facts, block, site.plan.is_filled_by)

    @cached_property
    def stretches(self) -> list[Stretch]:
        return [
            each
            for each in self._footprints.stretches
            if _SHORTEST_STRETCH_BYTES <= each.size <= _LONGEST_STRETCH_BYTES
        ]

    def rewrite(self, setting: bool) -> tuple[Variant, Remark]:
        site, tile = self.site, self._footprints.tile
        alike = defaultdict(list)
        for stretch in self.stretches:
            alike[stretch.counts, *stretch.tests].append(stretch)
        requests = [statement for group in alike.values() for statement in self._requests(group)]
        body = walk.rewrite_body(site.variant.body, walk.replacing({tile: replace(tile, body=(*requests, *tile.body))}))
        names = ", ".join(dict.fromkeys(f"'{each.start.base.name}'" for each in self.stretches))
        return site.with_body(*body), Remark(
            self.name, True, f"each tile asks the cache for its part of {names} as it starts"
        )

    def _requests(self, stretches: Sequence[Stretch]) -> n.Body:
        """The prefetches for some stretches that the same positions have, under the same tests."""
        span, first = self.site.plan.span, stretches[0]
        calls = [build.builtin("prefetch", VOID, each.pointer, build.literal(each.size)) for each in stretches]
        body = build.when(build.all_of(*first.tests.values()), tuple(n.Evaluate(span, call) for call in calls), span)
        for axis in loops.inner_axes(self.site.variant.body):
            position, count = self._footprints.positions[axis], first.counts[axis]
            loop = loops.over(n.Level.INNER, axis, position.name if count > 1 else "", build.literal(count), (), span)
            value = build.variable(loop.iterator) if count > 1 else build.ZERO
            body = (replace(loop, body=walk.rewrite_body(body, walk.substituting({position: value}))),)
        return body


def _may_stop(node: n.Node) -> bool:
    """After `assert(id >= 0)`, a bad id must give that message, and no fault from a prefetch ahead of it."""
    return isinstance(node, n.Builtin) and intrinsics.of(node).is_output
