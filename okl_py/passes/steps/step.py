"""An optimisation as data: what it could do, whether that is legal, what it would cost, and the rewrite."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from okl_py.diagnostics import Declined
from okl_py.frontend.semantics.attributes import integers
from okl_py.passes.compilation import Pass, Site, each_nest
from okl_py.passes.steps.effect import Effect, Estimates
from okl_py.plan import Nest, Remark, Shape, Variant
from okl_py.tree import build, loops
from okl_py.tree import nodes as n

Setting = TypeVar("Setting")


class Step(ABC, Generic[Setting]):
    """One optimisation of one variant. Any method may raise `Declined`, with the reason."""

    name: ClassVar[str]
    """The step's name in remarks, which is also the property that forces it."""
    adds_variant: ClassVar[bool] = False
    """Whether it gives the nest one more variant, made from the first. If not, it rewrites each that there is."""

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def candidates(self) -> Sequence[Setting]:
        """The settings that are worth a thought. If the user has asked for one, that alone."""

    @abstractmethod
    def check(self, setting: Setting) -> None:
        """Declines a setting that could change what the nest computes."""

    def cost(self, setting: Setting) -> float:
        """A measure by which the step ranks its own settings. The legal one with the least is taken."""
        return 0

    @abstractmethod
    def rewrite(self, setting: Setting) -> tuple[Variant, Remark]: ...

    def best(self) -> Setting:
        reasons = []
        for setting in sorted(self.candidates(), key=self.cost):
            try:
                self.check(setting)
            except Declined as reason:
                reasons.append(reason)
            else:
                return setting
        raise reasons[0]

    def require_optimisation(self) -> None:
        if not self.site.options.optimize or self.site.target.instrumented:
            raise Declined("optimisation is off")

    def require_threads(self) -> None:
        self.require_optimisation()
        if not self.site.runs_threads:
            raise Declined("one thread runs each block" if self.site.target.threads else "it is for the GPU modes")

    def require_structure(self) -> None:
        if not self.site.facts.definitions.is_structured:
            raise Declined("it has a label, or a case inside another statement")

    def constant_block(self) -> Shape:
        if self.site.plan.block is None:
            raise Declined("its block is not constant", "give the block a constant size, or use specialize: true")
        return self.site.plan.block


class Concern(IntEnum):
    """What a step is about. The search settles steps in this order, so each sees the effect of the earlier ones."""

    GROUPING = 0
    """How tiles are dealt to blocks and threads."""
    CODE = 1
    """The instructions and the data of one tile."""
    REGISTERS = 2
    """How many registers a thread gets."""
    LATENCY = 3
    """How a thread hides its waits for memory with the registers that it has got."""


class Proposal(NamedTuple):
    """A whole recipe that a step puts forward, for a rewrite that the cost model cannot weigh."""

    settings: Mapping[str, Hashable]
    """By the names of the steps, its own and any others."""
    is_safe_from: int | None = None
    """If the recipe is all but sure to gain, so that it may be taken untimed, the count of tiles from which it is."""
    provided: n.Expr = build.ONE
    """The host's test that a launch has the proportions that the recipe is meant for."""


class SearchedStep(Step[Setting]):
    """A step whose worth depends on the others, so that the search chooses the settings of all together.

    It must say what is `off`, what the user has `wanted` and what its `choices` are, besides `check` and `rewrite`.
    That is enough for the search to weigh it. A step with many choices also describes its `effect`, and prunes them
    in `worth_weighing`. One that changes the nest beyond what the model counts has no choices, and makes `proposals`.
    """

    off: ClassVar[Any]
    """The setting that changes nothing."""
    concern: ClassVar[Concern] = Concern.CODE
    makes_variant: ClassVar[bool] = True
    """Whether asking for it is reason enough for a variant."""
    is_dispensable: ClassVar[bool] = False
    """Whether a recipe is still worth trying if the earlier steps leave this one nothing to do."""
    may_follow_staging: ClassVar[bool] = False
    """Whether it leaves the order of a staged nest's copies, waits and barriers as it is."""
    is_modelled: ClassVar[bool] = True
    """Whether the cost model can weigh the other steps once this one is taken."""
    gains_on_any_gpu: ClassVar[bool] = False
    """Whether its safe proposals hold even for a target or a nest that gets no search."""

    @abstractmethod
    def wanted(self) -> Setting | None:
        """What the user has asked for, unless that is left to the search."""

    @abstractmethod
    def choices(self) -> Sequence[Setting]:
        """The settings that the search may pick from, the boldest last."""

    def effect(self, setting: Setting, before: Effect) -> Effect:
        """What a setting that is not `off` adds to the effect of the other steps."""
        assert isinstance(setting, Hashable)
        return before._replace(rewrites=(*before.rewrites, (self.name, setting)))

    def worth_weighing(self, settings: Sequence[Setting], before: Effect, estimates: Estimates) -> Sequence[Setting]:
        """Narrows the legal `settings`, of which the first is `off`, given the effect of the steps settled so far."""
        return settings

    def proposals(self) -> Sequence[Proposal]:
        """The recipes that join a contest ahead of those that the model ranks, the most promising first."""
        return ()

    @classmethod
    def as_property(cls, setting: Setting) -> object:
        """The value of the step's property that forces a setting."""
        return setting

    def why_not_chosen(self) -> str:
        return "the cost model expects no gain from it"

    def candidates(self) -> Sequence[Setting]:
        return self.choices() if (wanted := self.wanted()) is None else [wanted]

    def legal(self) -> list[Setting]:
        """The choices that change something and pass the check."""
        legal, reason = [], Declined("there is nothing for it to gain")
        for setting in (setting for setting in self.choices() if setting != self.off):
            try:
                self.check(setting)
                legal.append(setting)
            except Declined as declined:
                reason = declined
        if not legal:
            raise reason
        return legal

    def integers(self, default: int | tuple[int, ...]) -> tuple[int, ...]:
        """The arguments of the nest's attribute of this step's name, or else the value of the property."""
        if attribute := loops.attribute(self.site.nest.written, self.name):
            return integers(attribute, 0)
        return default if isinstance(default, tuple) else (default,)


class OnOffStep(SearchedStep[bool]):
    """A step that is on or off, by the property of its name."""

    off = False

    def wanted(self) -> bool | None:
        setting: bool | None = getattr(self.site.options, self.name)
        return setting

    def choices(self) -> Sequence[bool]:
        return False, True


def attempt(step: Step[Setting]) -> tuple[Variant | None, Remark]:
    try:
        return step.rewrite(step.best())
    except Declined as reason:
        return None, Remark(step.name, False, str(reason))


def as_pass(step: type[Step[Setting]]) -> Pass:
    """The pass for a step that decides by itself. The remark is that for the nest's first variant."""

    def run(site: Site) -> Nest:
        variants, (first, remark) = site.nest.variants, attempt(step(site))
        if step.adds_variant:
            variants = (*variants, first) if first else variants
        else:
            others = [attempt(step(site.at(variant)))[0] or variant for variant in variants[1:]]
            variants = (first or variants[0], *others)
        return replace(site.nest, variants=variants, remarks=(*site.nest.remarks, remark))

    return each_nest(run)
