"""When one block may run several tiles at once, each with copies of its own of the nest's variables."""

from __future__ import annotations

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import Declined
from okl_py.machine.architecture import WIDEST_ACCESS_BYTES
from okl_py.passes.compilation import Site
from okl_py.passes.grouping.copies import array_of_copies
from okl_py.passes.grouping.grids import MOST_TILES
from okl_py.passes.steps.step import SearchedStep, Setting
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Space


class GroupingStep(SearchedStep[Setting]):
    """A step that runs several tiles together. Tiles are independent, so that is legal if all they do can be seen."""

    _is_checked = False

    def check(self, setting: Setting) -> None:
        if not self._is_checked:
            _check_grouping(self)
            self._is_checked = True

    def may_count_on_warps(self) -> bool:
        """Whether the source leaves out barriers, and so may rely on which of its threads share a warp."""
        site = self.site
        opts_out = any(loops.attribute(loop, "nobarrier") for loop in walk.parallel_loops([site.loop]))
        written = [node for node in site.facts.notable if isinstance(node, n.Barrier) and not node.reason]
        meets_by_warp = any(barrier.scope == "warp" for barrier in written)
        return site.runs_threads and (opts_out or meets_by_warp or not site.options.add_barriers)

    def require_no_openmp(self) -> None:
        for node in self.site.facts.definitions.notable:
            if isinstance(node, n.Pragma) and "omp" in node.text.split()[:2]:
                raise Declined(f"it would part the #pragma at {node.span.position} from its statement")


def _check_grouping(step: GroupingStep[Setting]) -> None:
    site = step.site
    if site.plan.schedule.cooperative:
        raise Declined("its blocks work together across a cluster")
    if site.plan.ordered_groups and site.plan.ordered_groups.is_light:
        raise Declined("the order of its @reduce has grouped its tiles already")
    if node := site.facts.opaque_code:
        raise Declined(f"only the backend knows what '{node.span.text}' does, at {node.span.position}")
    step.require_structure()
    if any((size.value or 0) > MOST_TILES for size in site.plan.tiles):
        raise Declined(f"it has more than {MOST_TILES:,} tiles on one axis")
    _check_copies(site)


def _check_copies(site: Site) -> None:
    """Each copy of a variable must be as aligned as the variable, and must fit every pointer to it."""
    body, claimed = site.variant.body, _alignments_claimed(site.facts.frame)
    addressed = {place.symbol for place in site.facts.addressed_places if isinstance(place, n.Variable)}
    for symbol in (s.symbol for s in walk.statements(body) if isinstance(s, n.Declare)):
        size = array_of_copies(symbol, ()).type.size
        if size % max(symbol.alignment, claimed.get(symbol, 1)):
            raise Declined(f"copies of '{symbol.name}' could not all be aligned")
        if size != symbol.type.size and symbol in addressed:
            raise Declined(f"aligned copies of '{symbol.name}' would not fit a pointer or reference to the whole array")


def _alignments_claimed(nest: Frame) -> dict[n.Symbol | None, int]:
    """The alignment in bytes that casts take for granted of each `@shared` variable, as a cast to `float4 *` does."""
    claimed: dict[n.Symbol | None, int] = {}
    for frame in nest.reached():
        for node in walk.walk(*frame.body):
            if isinstance(node, n.Cast) and isinstance(node.type, Pointer):
                alignment = min(build.pointee(node.type).alignment, WIDEST_ACCESS_BYTES)
                for cell in (cell for cell, _ in frame.targets(node) if cell.space is Space.SHARED):
                    claimed[cell.symbol] = max(alignment, claimed.get(cell.symbol, 1))
    return claimed
