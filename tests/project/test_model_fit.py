"""The cost model's constants fit the timings in the repository, and the programs that made both still work."""

import json
import statistics
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.model import building, cases, collect, fit, racing, timings
from okl_py.passes.search import constants
from okl_py.runtime.cache import Built
from tests.support import toolchains

pytestmark = pytest.mark.long

CASES = {case.name: case for case in cases.own()}


@pytest.fixture(scope="module")
def kernels():
    return timings.read()


def test_no_change_to_one_constant_fits_better(kernels):
    errors, committed = fit.Errors(kernels), constants.fitted()
    for names, residuals in errors.parts():
        loss = (residuals(committed) ** 2).sum()
        for name, factor in ((name, factor) for name in names for factor in (0.9, 1.1)):
            changed = committed._replace(**{name: getattr(committed, name) * factor})
            assert (residuals(changed) ** 2).sum() > loss, f"{name} is off; run python -m benchmarks.model.fit"


def test_on_the_timings_the_choice_is_safe_and_the_contenders_come_close_to_the_best(kernels):
    rows = [(kernel, fit.speeds(kernel, constants.fitted())) for kernel in kernels]
    for way in ("choice", "choice with no compiler"):
        assert min(row[way] * kernel.trials[0].seconds / kernel.baseline_seconds for kernel, row in rows) > 0.9
    assert statistics.geometric_mean(row["choice"] for kernel, row in rows if kernel.family == "tet") > 1.8
    assert statistics.geometric_mean(row["contenders"] / row["all that were timed"] for _, row in rows) > 0.98


def test_the_fitter_finds_the_constants_again(kernels, tmp_path, capsys):
    committed = constants.fitted()
    start = constants.Constants(*(value * (1.3 if at % 2 else 0.9) for at, value in enumerate(committed)))
    assert fit.fitted(kernels, start) == pytest.approx(committed, rel=0.03)

    (tmp_path / "t.jsonl").write_text("".join(timings.line(each) for each in kernels if each.group in ("ins", "lbs")))
    fit.main(["--timings", str(tmp_path / "t.jsonl"), "--output", str(tmp_path / "c.json")])
    assert "left out" in capsys.readouterr().out
    assert tuple(json.loads((tmp_path / "c.json").read_text())) == committed._fields


@pytest.mark.parametrize("name", ["wave.by_planes", "advection.advect, NODES 35", "others.add_rows"])
def test_the_recorded_counts_are_those_that_the_compiler_makes(kernels, name):
    (kernel,) = (each for each in kernels if each.name == name)
    again = building.recounted(CASES[name], kernel)
    assert timings.line(again) == timings.line(kernel), "run python -m benchmarks.model.collect --recount"


def test_the_collector_launches_each_recipe_and_notices_a_wrong_result(serial):
    case = CASES["advection.advect, NODES 10"]
    nest = building.Nest(case, {}, "Serial")
    recipes = [nest.recipe(settings) for settings in ({}, {"pack": 3, "coarsen": 2})]
    loadables = [nest.loadable(nest.rewriter.apply(recipe).variant) for recipe in recipes]
    other = building.Nest(case._replace(props={"defines": {"NODES": 9}}), {}, "Serial")
    loadables.append(replace(loadables[0], source=other.loadable(other.site.variant).source))
    binaries = [Built(each, serial._driver.compile(each.source, nest.options), {}) for each in loadables]
    kernels = racing.kernels_of(serial, case, binaries)
    assert racing.faults(kernels, case.arguments(kernels[0], np, False), case.written) == ["", "", "rate is wrong"]


def test_the_collector_builds_what_the_search_picks():
    toolchains.compile_cuda("")
    built = building.build(CASES["others.add_rows"], "sm_90", 3)
    assert built.picks["as written"] == [0] and built.trials[0][0].settings == {}
    assert len(set(built.picks["contenders"])) == 13 < len(built.trials)


def test_the_collector_on_a_gpu(cuda, tmp_path):
    with pytest.raises(SystemExit) as exit:
        collect.main([str(tmp_path / "t.jsonl"), "--only", "add_rows|heat", "--spread", "2", "--jobs", "2"])
    found = timings.read(tmp_path / "t.jsonl")
    assert not exit.value.code and len(found) == 2 and all(t.seconds > 0 for each in found for t in each.trials)
