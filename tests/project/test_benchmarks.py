"""The suites production and bits, on a listing of small kernels of our own."""

import json
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import bits, hot_kernels, listing, occa, production
from tests.support import toolchains

pytestmark = pytest.mark.long

SOURCE = """@kernel void {}(const int Nelements, const double factor, const double *q, double *out) {{
  for (int e = 0; e < Nelements; ++e; @outer)
    for (int n = 0; n < {size}; ++n; @inner) out[e * {size} + n] += factor * q[e * p_Np] + FAULT;
}}"""
SIZES = {"scaleTet3D": "p_Np", "cubatureTet3D": "p_cubNp"}


@pytest.fixture
def listed(tmp_path):
    for name, size in SIZES.items():
        (tmp_path / f"{name}.okl").write_text(SOURCE.format(name, size=size))
    common = {"family": "tet", "elements": 1001, "scalars": ["Nelements", "factor"], "written": ["out"]}
    kernels = [{"name": name, "path": f"{name}.okl", **common} for name in SIZES]
    families = {"tet": listing.sizes("tet", 4) | {"FAULT": 0}}
    (tmp_path / "listing.json").write_text(json.dumps({"families": families, "kernels": kernels}))
    return tmp_path / "listing.json"


def run_suite(listed, *flags):
    paths = "--listing", listed, "--libparanumal", listed.parent, "--json", listed.parent / "out.json"
    command = sys.executable, "-m", "benchmarks", "production", "-m", "Serial", "--jobs", 1, *paths, *flags
    return toolchains.run(*command, check=False), json.loads((listed.parent / "out.json").read_text())


def test_another_degree_keeps_the_count_of_nodes(listed):
    entry = listing.entries(listed, listed.parent, degree=2)[0]
    sizes = [
        entry["props"]["defines"][f"p_{name}"] for name in ("Np", "Nfp", "cubNp", "maxNodes", "NblockV", "NblockS")
    ]
    assert (sizes, entry["elements"]) == ([10, 6, 11, 24, 25, 10], 3503)


def test_a_kernel_that_a_degree_rules_out_is_skipped(listed, serial):
    result, report = run_suite(listed, "--degree", 8)
    assert result.returncode == 0 and "1 passed, 0 failed, 1 skipped" in result.stdout
    assert "p_cubNp" in report["kernels"][1]["skipped"]
    assert report["kernels"][0]["results"][0]["build_seconds"] > 0


def test_each_set_of_properties_is_judged_alone(listed, serial):
    wrong = json.dumps({"defines": {"p_Np": 35, "FAULT": 1}})
    result, report = run_suite(listed, "--only", "scale", "-k", wrong, "-k", "{}")
    assert result.returncode == 1
    assert [each["problem"] for each in report["kernels"][0]["results"]] == ["out is wrong", ""]


def test_times_reach_the_chart(listed, serial, tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks import production_chart

    sets = [{}, {"optimize": False}]
    bench = production.Bench(SimpleNamespace(mode="Serial", props=sets, elements=20, warm_up=2, occa=None))
    records = [bench.measure(entry, [1, 1]) for entry in listing.entries(listed, listed.parent)]
    report = {"device": "a CPU", "baseline": bench.baseline_name, "properties": sets, "kernels": records}
    seconds = records[0]["baseline_seconds"], records[0]["results"][1]["seconds"]
    assert production_chart.ratios(report, sets[1])["tet"]["scaleTet3D"] == np.divide(*seconds)
    production_chart.draw(report, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_contest_is_over_before_its_winner_is_checked(listed, serial):
    result, report = run_suite(listed, "--only", "scale", "--elements", 301, "-k", '{"autotune": true}')
    ((contest,),) = report["kernels"][0]["results"][0]["contests"]
    assert result.returncode == 0 and contest["winner"] is not None
    assert report["kernels"][0]["results"][0]["ratio"] > 0 and "Production kernels on Serial" in result.stdout


def test_opencl_is_timed_once_its_winner_is_checked_at_full_size(listed):
    toolchains.device("OpenCL")
    sets = {"autotune": True, "coarsen": 1, "pack": 1}, {"defines": {"p_Np": 35, "FAULT": "(e == 300) * 1e-6"}}
    flags = [word for props in sets for word in ("-k", json.dumps(props))]
    result, report = run_suite(listed, "-m", "OpenCL", "--only", "scale", "--elements", 301, *flags)
    right, wrong = report["kernels"][0]["results"]
    assert (result.returncode, right["problem"], wrong["problem"]) == (1, "", "out is wrong")
    assert right["ratio"] > 0 and right["contests"][0][0]["winner"] is not None and "ratio" not in wrong


def test_spills_are_counted_and_a_kernel_that_cannot_fit_is_named(listed):
    toolchains.require_hiprtc()
    large = SOURCE.format("cubatureTet3D", size=64).replace("@outer)", "@outer) { @shared double s[9000];")
    (listed.parent / "cubatureTet3D.okl").write_text(large.replace("FAULT;", "(s[n] = 1); }"))
    paths = "--listing", listed, "--libparanumal", listed.parent
    result = toolchains.run(sys.executable, "-m", "benchmarks", "spills", "--target", "gfx90a", "--jobs", 1, *paths)
    assert "SKIP cubatureTet3D on gfx90a" in result.stdout and "| gfx90a | 1 | 0 | 0 | 0 |" in result.stdout


def test_openmp_is_timed_beside_its_own_unoptimised_form(listed, monkeypatch):
    device, raced = toolchains.device("OpenMP"), []
    monkeypatch.setattr(production, "race", lambda device, launches, warm_up: raced.extend(launches) or [1, 3])
    options = SimpleNamespace(mode="OpenMP", props=[{"autotune": False}], elements=None, warm_up=0, occa=None)
    bench = production.Bench(options)
    record = bench.measure(listing.entries(listed, listed.parent)[0], [1])
    assert (record["elements"], record["results"][0]["ratio"]) == (3 * device.capabilities.compute_units, 3)
    assert [launch.func.device.mode for launch in raced] == ["OpenMP"] * 2


def test_occas_output_keeps_every_nest_of_one_kernel_and_no_other(monkeypatch, listed):
    kernel = 'extern "C" __global__ __launch_bounds__(4) void _occa_{}(int n,\n   int *x) {{\n  {{\n  }}\n}}\n'
    helper = "__device__ int helper() {\n}\n"
    names = ["k_v1_0", "k_0", "k_1", "k_1_0"]
    monkeypatch.setattr(occa, "shell", lambda *_: helper.join(map(kernel.format, names)))
    source = occa.cuda_source("occa", listed, "k", {})
    assert (re.findall(r"_occa_(\w+)", source), source.count(helper)) == (["k_0", "k_1"], 3)


COMPARED = """
#ifdef OKL_MODE_SERIAL
#define NUDGE(by) 1
#else
#define NUDGE(by) (1 + by)
#endif
@kernel void scaleTet3D(const int Nelements, const double factor, const double *q, double *out) {{
  for (int b = 0; b < Nelements; b += 3; @outer)
    for (int n = 0; n < 3 * p_Np; ++n; @inner) {{
      const int at = b * p_Np + n;
      if (at < Nelements * p_Np) {{ {}; }}
    }}
}}"""


def compare(listed, statement, undefined=(), **props):
    (listed.parent / "scaleTet3D.okl").write_text(COMPARED.format(statement))
    toolchains.device("OpenMP")
    entry = listing.entries(listed, listed.parent)[0] | {"undefined": undefined}
    return bits.compare(entry, props, bits.devices(["OpenMP"]), None)


@pytest.mark.parametrize(
    ("statement", "outcome", "words"),
    [
        ("out[at] = sqrt(q[at])", "same", "same"),
        ("out[at] = sqrt(q[at]) * NUDGE(3e-16)", "failed", "has neither"),
        ("out[at] = exp(q[at]) * NUDGE(3e-16)", "excused", "calls the math library"),
        ("out[at] = exp(q[at]) * NUDGE(1e-6)", "failed", "differs by"),
        ("@atomic out[at] += q[at] * NUDGE(3e-16)", "excused", "has floating-point atomics"),
        ("out[at] = sqrt(-q[at])", "failed", "NaN"),
        ("out[at] = 0 * q[at]", "failed", "few distinct results"),
    ],
)
def test_a_difference_in_the_last_bit_is_found_and_explained(listed, serial, statement, outcome, words):
    record = compare(listed, statement)
    assert (bits.outcome(record), words in str(bits._row(record, ["OpenMP"]))) == (outcome, True)


def test_a_member_that_is_listed_as_undefined_may_differ(listed, serial):
    statement = "out[at] = q[at] * (at % 4 == 2 ? NUDGE(1) : 1)"
    outcomes = [bits.outcome(compare(listed, statement, undefined={"out": member})) for member in "zw"]
    assert outcomes == ["same", "failed"]


def test_every_contender_is_compared_and_must_run(listed, serial, empty_cache):
    first, stored = (compare(listed, "out[at] += factor * q[at]", autotune=True) for _ in range(2))
    assert bits.outcome(first) == "same" and first["devices"]["OpenMP"]["contenders"] > 1
    assert first["elements"] % 3 and "never ran" in stored["devices"]["OpenMP"]["problem"]


def test_a_later_launch_that_differs_is_not_excused_by_the_math_library(listed, serial, monkeypatch):
    def settle(kernel, launch):
        launch()
        launch.__self__._args["factor"] += 2e-16
        return ""

    monkeypatch.setattr(bits.settling, "settle", settle)
    record = compare(listed, "out[at] = exp(factor * q[at])")
    assert bits.outcome(record) == "failed" and "its launches differ" in str(bits._row(record, ["OpenMP"]))


def test_the_suite_bits_prints_a_table(listed, serial):
    toolchains.device("OpenMP")
    flags = "--listing", listed, "--libparanumal", listed.parent, "--against", "OpenMP", "--only", "scale", "--jobs", 1
    printed = toolchains.run(sys.executable, "-m", "benchmarks", "bits", *flags).stdout
    assert "| scaleTet3D | 307 | same |" in printed and "bits: 1 same, 0 excused, 0 failed" in printed


def test_a_gain_counts_only_once_a_contender_has_joined():
    def batches(*rows):
        return [hot_kernels.Batch(ended, seconds, [], has_rivals) for ended, seconds, has_rivals in rows]

    tuning = batches((1, 10, False), (2, 8, False), (3, 10, False), (4, 12, True), (5, 7, True))
    assert hot_kernels._gain(tuning, batches((6, 5, True))) == (2, 5)
    assert hot_kernels._gain(tuning, batches((6, 10, True))) == (1, None)
