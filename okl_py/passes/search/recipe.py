"""A setting for each of the steps that one search chooses together, and the variant that they give."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.steps.coarsen import Coarsen, Factors
from okl_py.passes.steps.min_blocks import MinBlocks
from okl_py.passes.steps.pack import Pack
from okl_py.passes.steps.pad import Pad, Padding
from okl_py.passes.steps.post_updates import PostUpdates
from okl_py.passes.steps.prefetch.step import Prefetch
from okl_py.passes.steps.step import TunedStep
from okl_py.passes.steps.tensor_cores.step import TensorCores
from okl_py.passes.steps.unroll import UnrollShortLoops
from okl_py.plan import Remark, Variant

STEPS: tuple[type[TunedStep[Any]], ...] = (
    Pad,
    PostUpdates,
    Prefetch,
    Pack,
    Coarsen,
    UnrollShortLoops,
    MinBlocks,
    TensorCores,
)
"""In the order of their rewrites. The first three look at one tile, and the last three at the code of all."""
_PORTABLE_SHARED_BYTES = 32 * 1024
"""The least that OpenCL promises."""
Kind = TypeVar("Kind", bound=TunedStep[Any])


class Recipe(NamedTuple):
    """Each field has its step's name. The default is the nest as written."""

    pad: Padding = Pad.off
    post_updates: bool = PostUpdates.off
    prefetch: bool = Prefetch.off
    pack: int = Pack.off
    coarsen: Factors = Coarsen.off
    unroll_trips: int = UnrollShortLoops.off
    min_blocks: int = MinBlocks.off
    tensor_cores: bool = TensorCores.off

    @property
    def copies(self) -> int:
        """The tiles of one thread."""
        return self.coarsen[0] * self.coarsen[1]

    def properties(self) -> dict[str, Any]:
        coarsen = list(self.coarsen) if self.coarsen[1] > 1 else self.coarsen[0]
        return self._asdict() | {"coarsen": coarsen, "pad": "auto" if self.pad else 0}


class Outcome(NamedTuple):
    variant: Variant
    remarks: dict[str, Remark]
    """By step."""

    @property
    def applied(self) -> set[str]:
        return {step for step, remark in self.remarks.items() if remark.applied}

    @property
    def declined(self) -> set[str]:
        return self.remarks.keys() - self.applied


class Rewriter:
    """Applies recipes to a nest. Those that begin alike share the work of their first steps."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._made: dict[tuple[Any, ...], Outcome] = {(): Outcome(site.variant, {})}
        self._first_steps = {kind: kind(site) for kind in STEPS}

    def step(self, kind: type[Kind]) -> Kind:
        """For the nest as written. There is one of each kind, so that what it finds out is found once."""
        return cast(Kind, self._first_steps[kind])

    def apply(self, recipe: Recipe) -> Outcome:
        """A step that turns out to be illegal is left out, with a remark."""
        for at, kind in enumerate(STEPS):
            if recipe[: at + 1] not in self._made:
                self._made[recipe[: at + 1]] = self._after(self._made[recipe[:at]], kind, recipe[at])
        return self._made[recipe]

    def _after(self, outcome: Outcome, kind: type[TunedStep[Any]], setting: Any) -> Outcome:
        if setting == kind.off:
            return outcome
        try:
            step = self.step(kind) if outcome.variant is self._site.variant else kind(self._site.at(outcome.variant))
            step.check(setting)
            variant, remark = step.rewrite(setting)
            self._check_size(variant.shared_bytes)
        except Declined as reason:
            return Outcome(outcome.variant, outcome.remarks | {kind.name: Remark(kind.name, False, str(reason))})
        about = "; ".join(filter(None, (outcome.variant.about, remark.reason)))
        return Outcome(replace(variant, about=about), outcome.remarks | {kind.name: remark})

    def _check_size(self, shared_bytes: int) -> None:
        target = self._site.target
        most = target.multiprocessor.most_shared_bytes if target.multiprocessor else _PORTABLE_SHARED_BYTES
        if target.threads and shared_bytes > max(most, self._site.variant.shared_bytes):
            raise Declined(f"it would take {shared_bytes:,} bytes of @shared memory, and a block can count on {most:,}")
