"""Which recipes the search picks, and how often it asks the compiler. The reports here are made up."""

import pytest

from okl_py.machine.architecture import Usage
from okl_py.passes.compilation import Site
from okl_py.passes.search import selection, tune
from okl_py.passes.search.constants import fitted
from okl_py.passes.search.ranking import Search
from okl_py.passes.search.recipe import Recipe, Rewriter
from okl_py.passes.search.selection import Selection, Trials
from tests.passes.search.test_cost_model import operator
from tests.support import toolchains
from tests.support.stages import before, start


class Compiler:
    """Reports on each variant by a function of its plan, and notes the batches."""

    def __init__(self, report=lambda plan: Usage(40)):
        self.report, self.batches = report, []

    def __call__(self, site, variants):
        self.batches.append(list(variants))
        return [Usage(40) if each is site.variant else self.report(each.plan) for each in variants]

    @property
    def variants(self):
        return [variant for batch in self.batches for variant in batch]


def site_of(measure, mode="CUDA", props=None):
    compilation = before("tune", start(operator(35), mode, props, measure=measure))
    (kernel,) = compilation.kernels
    return Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0])


def contenders(measure, mode="CUDA", props=None):
    return [properties for _, properties in tune.contenders(site_of(measure, mode, props))]


def choice(measure):
    """The plan of the tuned variant, if there is one."""
    _, *others = tune.tune(site_of(measure, props={"autotune": False})).variants
    return others[0].plan if others else None


def test_each_contender_comes_as_soon_as_it_is_compiled_and_is_compiled_once():
    site = site_of(compiler := Compiler())
    lazy = tune.contenders(site)
    first, _ = next(lazy)
    assert [list(map(id, batch)) for batch in compiler.batches] == [[id(site.variant), id(first)]]
    found = [first, *(variant for variant, _ in lazy)]
    assert len(found) == 12 and max(map(len, compiler.batches)) <= 4
    assert sorted(map(id, compiler.variants)) == sorted(map(id, [site.variant, *found]))


def test_contenders_are_varied_and_always_the_same():
    found = contenders(Compiler())
    assert found == contenders(Compiler())
    assert len({(each["pack"], each["coarsen"], each["tensor_cores"]) for each in found}) >= 6
    assert {bool(each["min_blocks"]) for each in found} == {each["prefetch"] for each in found} == {False, True}


@pytest.mark.parametrize("report", [None, Usage(32, 4000)])
def test_what_is_refused_or_spills_badly_is_no_contender(report):
    compiler = Compiler(lambda plan: report if plan.min_blocks else Usage(40))
    found = contenders(compiler)
    assert found and not any(each["min_blocks"] for each in found)
    assert any(each.plan.min_blocks for each in compiler.variants) and len(compiler.variants) <= 16


def test_a_compiler_that_refuses_all_is_asked_sixteen_times():
    assert not contenders(compiler := Compiler(lambda plan: None)) and len(compiler.variants) == 16


def test_a_report_corrects_the_guess_for_the_recipes_like_it():
    site = site_of(None)
    rewriter = Rewriter(site)
    coarsen = next(step for step in rewriter.steps if step.name == "coarsen")
    search, recipes = Search(site, rewriter, Recipe(), {}), [Recipe().with_setting(coarsen, (n, 1)) for n in (1, 2, 3)]
    demands = {recipe: search.demand(recipe) for recipe in recipes}
    trials = Trials(lambda recipe: 0, lambda batch: [Usage(150)] * len(batch))
    selection = Selection(fitted(), site.target.machine, demands, Recipe(), trials)
    assert all(selection.usage(recipe).registers < 64 for recipe in recipes)
    next(selection.contenders())
    (unreported,) = set(recipes) - selection.reports.keys()
    assert selection.usage(unreported).registers > 120


def test_there_are_contenders_with_no_compiler_to_ask():
    found = contenders(None, "OpenCL", {"autotune": True})
    assert 6 <= len(found) <= 12 and len(set(map(repr, found))) == len(found)


@pytest.mark.parametrize(("arch", "widths"), [("sse2", {128}), ("avx2", {256}), ("avx512", {256, 512})])
def test_a_cpus_contenders_are_few_and_all_in_vectors(arch, widths):
    found = contenders(None, "OpenMP", {"autotune": True, "arch": arch})
    assert 2 <= len(found) <= 6 and len(set(map(repr, found))) == len(found)
    assert {each["simd"] for each in found} == widths


def test_a_bound_of_the_users_own_holds_for_every_contender():
    assert {each["min_blocks"] for each in contenders(Compiler(), props={"min_blocks": 32})} == {32}


def test_the_untimed_choice_sets_no_bound_by_a_guess():
    assert not choice(None).min_blocks


def test_the_untimed_choice_takes_few_compilations_and_no_block_that_would_be_alone():
    def filling(plan):
        return Usage(min(65536 // plan.most_threads // 8 * 8, 255))

    assert choice(compiler := Compiler()) and len(compiler.variants) <= 5
    plan = choice(Compiler(filling))
    assert plan is None or plan.most_threads <= 128


def test_one_recipe_that_spills_thousands_of_bytes_does_not_rule_out_a_looser_bound():
    text = (toolchains.ROOT / "examples/matmul.okl").read_text()
    compiler = Compiler(lambda plan: Usage(48, 5000) if (plan.min_blocks or 0) > 2 else Usage(128))
    compilation = before("tune", start(text, "CUDA", None, measure=compiler))
    (kernel,) = compilation.kernels
    found = tune.contenders(Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0]))
    assert [8, 8] in [properties["coarsen"] for _, properties in found]


def test_recipes_that_spill_do_not_use_up_the_budget_for_code(monkeypatch):
    monkeypatch.setattr(selection, "_MOST_INSTRUCTIONS", 1)
    reports = iter([Usage(40, 5000)])
    assert len(contenders(Compiler(lambda plan: next(reports, Usage(40))))) == 1
