"""The production benchmark, on a listing of small kernels of our own."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import listing, production
from tests.support import toolchains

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
    bench = production.Bench(SimpleNamespace(mode="Serial", props=sets, elements=50, warm_up=2))
    bench.on_gpu = True  # It then times what it has checked.
    records = [bench.measure(entry, [1, 1]) for entry in listing.entries(listed, listed.parent)]
    report = {"device": "a CPU", "properties": sets, "kernels": records}
    seconds = records[0]["baseline_seconds"], records[0]["results"][1]["seconds"]
    assert production_chart.ratios(report, sets[1])["tet"]["scaleTet3D"] == np.divide(*seconds)
    production_chart.draw(report, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
