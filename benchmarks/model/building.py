"""Builds one kernel by many recipes, each into a binary of its own. It needs no GPU, so many processes can do it."""

import random
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from benchmarks.model.timings import Trial
from okl_py import pipeline
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.launchers.python.runtime_form import runtime_launcher
from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, Declined, Source
from okl_py.limits import room_to_compile
from okl_py.loadable import Loadable
from okl_py.passes.compilation import Site
from okl_py.passes.search.demand import Demands
from okl_py.passes.search.ranking import Search
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.steps.step import Concern
from okl_py.runtime.cache import Built
from okl_py.runtime.drivers.cuda_hip import nvrtc
from okl_py.runtime.drivers.cuda_hip.compilers import NvrtcFor
from okl_py.translation import one_kernel
from okl_py.translation.interfaces import Interfaces
from okl_py.translation.program import print_kernels, read_program

_TUNE = [stage.name for stage in pipeline.STAGES].index("tune")
_MOST_SECONDS_FOR_A_KERNEL = 30
"""After so long, a kernel gets no more random recipes."""
_CHANCE_OF_ANOTHER_SETTING = 0.25
"""How often a small step of a random recipe leaves the setting that it would propose."""


class Binaries(NamedTuple):
    """All that was built for one kernel."""

    baseline: Built
    trials: list
    """The trials, which have no time yet, each with its `Built`."""
    picks: dict
    """For each way to choose, the numbers of the trials that the search has picked."""


class Nest:
    """The one nest of a case, translated as far as the search."""

    def __init__(self, case, props, mode="CUDA"):
        self.options = Options.parse(case.props | {"reassociate": True} | props, mode)
        self._dialect = dialect_for(mode, self.options.arch)
        source = Source(str(case.path), case.path.read_text(encoding="utf-8"))
        self._program, _ = read_program(source, self._dialect, self.options, case.kernel)
        function = one_kernel.kernel_named(self._program, case.kernel, source)
        start = one_kernel.start_of(self._program, [function], self._dialect, self.options, None)
        self._interfaces = Interfaces(self._program)
        compilation = pipeline.run(start, [self._interfaces.observe], pipeline.STAGES[:_TUNE])
        (kernel,) = compilation.kernels
        (nest,) = kernel.nests
        self.site = Site(compilation, kernel, nest, nest.variants[0])
        self.rewriter, self.choices = Rewriter(self.site), {}
        for step in self.rewriter.steps:
            with suppress(Declined):
                self.choices[step.name] = step.off, *step.legal()

    def search(self, measure=None):
        site = replace(self.site, compilation=replace(self.site.compilation, measure=measure))
        return Search(site, self.rewriter, Recipe(), self.choices)

    def settings(self, recipe):
        return {
            name: value for name, value in self.rewriter.properties(recipe).items() if name in dict(recipe.settings)
        }

    def recipe(self, settings):
        """It is None if one of the settings is no longer legal."""
        recipe = Recipe()
        for step in (step for step in self.rewriter.steps if step.name in settings):
            legal = [each for each in self.choices.get(step.name, ()) if step.as_property(each) == settings[step.name]]
            if not legal:
                return None
            recipe = recipe.with_setting(step, legal[0])
        return recipe

    def loadable(self, variant):
        """The kernel, as one that always launches a variant. The nest as written stays, since it defines the sizes."""
        site, first = self.site, self.site.variant
        variants = (first,) if variant is first else (first, replace(variant, symbol=f"{first.symbol}_tuned"))
        kernel = replace(site.kernel, nests=(replace(site.nest, variants=variants),))
        done = pipeline.run(replace(site.compilation, kernels=(kernel,)), stages=pipeline.STAGES[_TUNE + 1 :])
        (kernel,) = done.kernels
        launched, name = kernel.device_kernels[len(variants) - 1 :], kernel.host.name
        text = print_kernels(self._program, launched, done.member_types, self._dialect, entries=True).source()
        entries, parameters = list(map(one_kernel.entry_of, launched)), self._interfaces.parameters[name]
        return Loadable(name, parameters, entries, text, self._dialect.extension, runtime_launcher(kernel))


class Compiler:
    """Compiles each variant of a nest once."""

    def __init__(self, nest):
        self._nest, self._done = nest, {}
        self._nvrtc = NvrtcFor(nvrtc.for_architecture(nest.options.arch), nest.options.arch)

    def compiled(self, variant):
        """The `Built` and the `Usage`. Both are None if the compiler refuses the variant."""
        if id(variant) not in self._done:
            loadable, self._done[id(variant)] = self._nest.loadable(variant), (None, None)
            with suppress(BuildError):
                binary, usage = self._nvrtc.compile_with_usage(loadable.source, self._nest.options)
                self._done[id(variant)] = Built(loadable, binary, {}), usage[loadable.entries[0].symbol]
        return self._done[id(variant)]

    def measure(self, site, variants):
        return [self.compiled(variant)[1] for variant in variants]


def build(case, arch, spread):
    """Builds the nest as written, whatever the search picks, and up to `spread` random recipes."""
    deadline = time.monotonic() + _MOST_SECONDS_FOR_A_KERNEL
    with room_to_compile():
        plain, nest = Nest(case, {"arch": arch, "optimize": False}), Nest(case, {"arch": arch})
        compiler, search, trials = Compiler(nest), nest.search(), {}

        def number(recipe):
            """Builds a recipe, and gives its place among the trials. It is None if a step or the compiler refuses."""
            outcome = nest.rewriter.apply(recipe)
            recipe = recipe.without(
                outcome.declined & {each.name for each in nest.rewriter.steps if each.is_dispensable}
            )
            if nest.rewriter.apply(recipe).declined or not (usage := compiler.compiled(outcome.variant)[1]):
                return None
            trial = Trial(nest.settings(recipe), search.demand(recipe), outcome.variant.shared_bytes, usage)
            trials.setdefault(recipe, (trial, compiler.compiled(outcome.variant)[0]))
            return list(trials).index(recipe)

        picks = {"as written": [Recipe()], "contenders": [Recipe(), *nest.search(compiler.measure).contenders()]}
        picks |= {"choice": [nest.search(compiler.measure).best()], "choice with no compiler": [search.best()]}
        picks = {way: list(map(number, recipes)) for way, recipes in picks.items()}
        for recipe in _random_recipes(nest, search, random.Random(case.name), spread):
            if time.monotonic() < deadline:
                number(recipe)
        return Binaries(Compiler(plain).compiled(plain.site.variant)[0], list(trials.values()), picks)


def _random_recipes(nest, search, generator, count):
    """Some have settings that the search would not weigh. Small groups of tiles, which compile fast, are likelier."""
    recipes = search.recipes()
    small_steps = [
        step for step in nest.rewriter.steps if step.name in nest.choices and step.concern > Concern.GROUPING
    ]
    for recipe in generator.choices(recipes, [1 / search.demand(each).tiles for each in recipes], k=count):
        for step in small_steps:
            if step.concern is not Concern.REGISTERS and generator.random() < _CHANCE_OF_ANOTHER_SETTING:
                recipe = recipe.with_setting(step, generator.choice(nest.choices[step.name]))
        yield recipe


def recounted(case, kernel):
    """A kernel's timings with the counts that the compiler makes now, less the recipes that it can no longer make."""
    with room_to_compile():
        nest = Nest(case, {"arch": f"sm_{kernel.capability}"})
        demands = Demands(nest.site, nest.rewriter)
        recipes = [(trial, nest.recipe(trial.settings)) for trial in kernel.trials]
        trials = [trial._replace(demand=demands.of(nest.rewriter.effect(each))) for trial, each in recipes if each]
    if dropped := len(kernel.trials) - len(trials):
        print(f"{kernel.name}: dropped {dropped} recipes that are no longer legal", flush=True)
    return kernel._replace(trials=trials)
