"""What a piece of advice is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from okl_py.analysis.bounds import Bounds
from okl_py.analysis.conditions import conjuncts
from okl_py.analysis.uniformity import Varies
from okl_py.diagnostics import Declined, Span
from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.search import tune
from okl_py.passes.search.recipe import Rewriter
from okl_py.passes.steps.step import SearchedStep
from okl_py.passes.steps.vectorize import Vectorize
from okl_py.pipeline import Stage
from okl_py.plan import Nest, Shape, Variant
from okl_py.tree import build
from okl_py.tree import nodes as n

Cure = Callable[[Site], bool]
"""Says whether a variant is free of some problem that the nest as written has."""


class Advice(NamedTuple):
    kind: str
    span: Span
    problem: str
    remedy: str
    """Both are whole sentences."""


@dataclass
class Subject:
    """One nest, with all that the compiler makes of it."""

    site: Site
    """The nest as written, just before the search."""
    searched: Nest
    """The nest with the variants that it gets without any timing."""
    report: Mapping[str, Any]
    """What `okl explain --json` says of it, with the registers if the backend's compiler has reported them."""
    autotune: bool | None
    """Whether a build measures variants. It is None if the mode cannot."""

    @property
    def has_warps(self) -> bool:
        return self.site.runs_threads and not self.site.target.emulates_threads

    @property
    def is_small(self) -> bool:
        """Whether every launch is too small to fill a GPU, so that the speed of its code hardly matters."""
        tiles = build.product(*self.site.plan.tiles).value
        return tiles is not None and tiles < tune.FEWEST_TILES

    @cached_property
    def requested_steps(self) -> list[str]:
        """The steps that the user has asked for, by a property or an attribute."""
        options, steps = self.site.options, Rewriter(self.site).steps
        others = {name: getattr(options, name) for name in ("fast_math", "specialize", "interchange")}
        others["vectorize"] = Vectorize(self.site).wanted > 1
        return [name for name, is_on in others.items() if is_on] + [step.name for step in steps if _is_forced(step)]

    # What the compiler does about a problem

    @property
    def holds_contest(self) -> bool:
        return bool(self.autotune and self._contest_site)

    def is_cured(self, cures: Cure) -> bool:
        """Whether the build has a variant that is free of a problem."""
        untimed = map(self.site.at, self.searched.variants[1:])
        return any(map(cures, untimed)) or (self.holds_contest and self._has_contender(cures))

    def remedy(self, cures: Cure, by_hand: str) -> str:
        """For a problem that the build does not cure: `by_hand`, after the offer of a contest if one would help."""
        if self.autotune is False and self._has_contender(cures):
            return f"Build with autotune: true, which times variants that avoid this. Or {_continued(by_hand)}"
        return by_hand

    def _has_contender(self, cures: Cure) -> bool:
        return any(cures(self.site.at(variant)) for variant in self._contenders)

    @cached_property
    def _contest_site(self) -> Site | None:
        """The nest in a build that measures, if such a build would hold a contest for it."""
        options = replace(self.site.options, autotune=True)
        measuring = replace(self.site.compilation, options=options, may_hold_contests=True, measure=None)
        site = replace(self.site, compilation=measuring)
        return site if tune.tune(site).contest else None

    @cached_property
    def _contenders(self) -> list[Variant]:
        return [variant for variant, _ in tune.contenders(self._contest_site)] if self._contest_site else []


class Observer:
    """Watches a translation, and keeps its nests as they are before and after the search."""

    _before: Compilation
    _after: Compilation | None = None

    def __call__(self, stage: Stage, compilation: Compilation) -> None:
        if stage.name == "tune":
            self._after = compilation
        elif self._after is None:
            self._before = compilation

    def nests(self) -> Iterator[tuple[Site, Nest]]:
        """The `site` and the `searched` of each nest's `Subject`, in the order of the source."""
        assert self._after is not None
        for before, after in zip(self._before.kernels, self._after.kernels, strict=True):
            for nest, searched in zip(before.nests, after.nests, strict=True):
                yield Site(self._before, before, nest, nest.variants[0]), searched


def active_threads(bounds: Bounds, statement: n.Stmt) -> Shape:
    """The most threads that reach a statement, along each axis of the block."""
    known = bounds.at(statement)
    ranges = {position: (0, 0) if position in known.pinned else known.ranges[position] for position in bounds.positions}
    return tuple(max(high - low + 1, 0) for low, high in ranges.values())


def may_be_rare(site: Site, statement: n.Stmt) -> bool:
    """Whether a guard may keep most threads from a statement, as `x[i] > 0` or `t % 32 == 0` may. `i < n` does not."""

    def is_harmless(test: n.Expr) -> bool:
        varies = site.facts.uniformity.of_expression(test)
        is_ordering = isinstance(test, n.Binary) and test.op in ("<", "<=", ">", ">=")
        return not varies & Varies.WITH_MEMORY and (is_ordering or not varies)

    guards = site.facts.contexts.of(statement).guards
    return not site.facts.definitions.is_structured or not all(
        guard.test and all(is_harmless(test) for test, _ in conjuncts(guard.test, guard.holds)) for guard in guards
    )


def listed(names: list[str]) -> str:
    """Gives "'a', 'b' and 'c'", with each name once."""
    *others, last = (f"'{name}'" for name in dict.fromkeys(names))
    return f"{', '.join(others)} and {last}" if others else last


def _is_forced(step: SearchedStep[Any]) -> bool:
    try:
        return step.wanted() not in (None, step.off)
    except Declined:  # A step declines here if what is asked of it means nothing for the nest.
        return True


def _continued(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
