"""What every pass takes and gives, and how a pass over one kernel, nest or variant becomes a pass over all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from okl_py.analysis.facts import Facts, HostFacts
from okl_py.config.options import Options
from okl_py.machine.architecture import Usage
from okl_py.plan import CompiledKernel, LaunchPlan, Nest, Shape, Target, Variant
from okl_py.tree import nodes as n
from okl_py.tree.types import Field, Type


class FixedShape(NamedTuple):
    """Asks for a copy of one nest for one shape of block, and for given values of the host's variables."""

    symbol: str
    """The symbol of the nest's plan."""
    block: Shape
    values: Mapping[n.Symbol, int]


@dataclass(frozen=True)
class Compilation:
    """The kernels of one file at some stage of the pipeline, with the options and the target of their build."""

    kernels: tuple[CompiledKernel, ...]
    options: Options
    target: Target
    for_runtime: bool = False
    """Whether this package's runtime will launch them, and not a printed launcher."""
    fixed: FixedShape | None = None
    """The specialised variant that the runtime asks for, if this build is for one."""
    measure: Measure | None = None
    """Compiles some variants with the backend's compiler, if there is one, and gives the resources that each uses."""
    may_hold_contests: bool = False
    """Whether what launches them can answer the call of a contest."""
    member_types: Mapping[Field, Type] = field(default_factory=dict)
    """On a target with address spaces, the type of each pointer in a struct."""
    _facts: dict[n.Function, HostFacts] = field(default_factory=dict)

    def host_facts(self, kernel: CompiledKernel) -> HostFacts:
        """The facts of a kernel's host code. They are kept from pass to pass for as long as that code is the same."""
        if kernel.host not in self._facts:
            self._facts[kernel.host] = HostFacts(kernel.host)
        return self._facts[kernel.host]


@dataclass(frozen=True)
class Site:
    """What a pass works on: one variant, with its nest, its kernel and the compilation."""

    compilation: Compilation
    kernel: CompiledKernel
    nest: Nest
    variant: Variant

    @property
    def options(self) -> Options:
        return self.compilation.options

    @property
    def target(self) -> Target:
        return self.compilation.target

    @property
    def plan(self) -> LaunchPlan:
        return self.variant.plan

    @property
    def loop(self) -> n.ParallelLoop:
        return self.variant.loop

    @property
    def facts(self) -> Facts:
        return self.compilation.host_facts(self.kernel).of_nest(self.variant.body)

    @property
    def runs_threads(self) -> bool:
        """Whether each position of the block will be a thread."""
        return self.target.threads and not self.plan.one_thread

    def has_every_thread(self, loop: n.ParallelLoop) -> bool:
        """Whether an `@inner` loop is run by threads, and masks none of them."""
        return self.runs_threads and self.plan.is_filled_by(loop) and loop.limit is None

    def at(self, variant: Variant) -> Site:
        """The site of another variant of the same nest, through which a pass gets the facts of a new tree."""
        return Site(self.compilation, self.kernel, self.nest, variant)

    def with_body(self, *body: n.Stmt) -> Variant:
        """The variant with another body, or the very same variant if the body is no different."""
        return self.variant if body == self.variant.body else replace(self.variant, body=body)


Pass = Callable[[Compilation], Compilation]
Measure = Callable[[Site, Sequence[Variant]], Sequence[Usage | None]]


def each_kernel(function: Callable[[Compilation, CompiledKernel], CompiledKernel]) -> Pass:
    """The pass that replaces each kernel by what `function` gives for it."""
    return lambda whole: replace(whole, kernels=tuple([function(whole, kernel) for kernel in whole.kernels]))


def each_nest(function: Callable[[Site], Nest]) -> Pass:
    """The pass that replaces each nest by what `function` gives for the site of its first variant."""

    def run(whole: Compilation, kernel: CompiledKernel) -> CompiledKernel:
        sites = [Site(whole, kernel, nest, nest.variants[0]) for nest in kernel.nests]
        return replace(kernel, nests=tuple([function(site) for site in sites]))

    return each_kernel(run)


def each_variant(function: Callable[[Site], Variant]) -> Pass:
    """The pass that replaces each variant of each nest by what `function` gives for its site."""

    def run(site: Site) -> Nest:
        variants = [function(site.at(variant)) for variant in site.nest.variants]
        unchanged = all(new is old for new, old in zip(variants, site.nest.variants, strict=True))
        return site.nest if unchanged else replace(site.nest, variants=tuple(variants))

    return each_nest(run)
