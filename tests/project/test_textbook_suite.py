"""The suite `textbook` of benchmarks/, as far as it runs without a GPU."""

import json
import os
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from benchmarks.textbook import cases, measuring, report, suite
from benchmarks.textbook.case import Case, Problem
from benchmarks.textbook.measuring import BASELINE, DEFAULT, Setup
from tests.support import toolchains

pytestmark = pytest.mark.long

SETS = {BASELINE: {"optimize": False}, DEFAULT: {}}
CHECKED = Setup("Serial", is_large=False, is_timed=False)


@pytest.fixture(autouse=True)
def _no_contests_unless_asked_for(monkeypatch):
    monkeypatch.setenv("OKL_AUTOTUNE", "0")


def run_suite(folder, further, *flags):
    (folder / "sets.json").write_text(json.dumps(further))
    paths = "--sets", folder / "sets.json", "--json", folder / "out.json"
    command = sys.executable, "-m", "benchmarks", "textbook", "-m", "Serial", "--jobs", 1, *paths, *flags
    return toolchains.run(*command, check=False)


def test_a_few_cases_agree_with_numpy(serial, tmp_path):
    result = run_suite(tmp_path, {}, "--only", "^(matmul64-4001|histogram|convolve|shells)$")
    assert result.returncode == 0 and "4 passed, 0 failed" in result.stdout


def test_a_set_that_fails_or_rounds_otherwise_does_not_stop_the_rest(serial, tmp_path):
    further = [{"coarsen": "many"}, {"defines": {"B": 7}}, {"defines": {"B": 256}}]
    result = run_suite(tmp_path, {"layernorm": further}, "--only", "layernorm")
    (record,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    *first, refused, reordered, same = (row["problem"] for row in record["rows"].values())
    assert result.returncode == 1 and [*first, same] == ["", "", ""]
    assert "coarsen" in refused and "bits differ" in reordered


def test_an_unknown_case_is_refused(tmp_path):
    assert "there is no case wave8" in run_suite(tmp_path, {"wave8": []}).stderr


def not_transposed(xp, is_large):
    a, b = np.arange(9, dtype="f").reshape(3, 3), np.zeros((3, 3), "f")
    return Problem((3, 3, a, b), b, a)


def test_a_wrong_result_is_reported(serial):
    rows = measuring.measure(CHECKED, Case("dense.okl", "transpose", not_transposed), SETS, ())["rows"]
    assert rows[DEFAULT]["problem"] == "wrong by 5.0e-01"


def crash(xp, is_large):
    os._exit(1)


def test_a_case_that_ends_its_process_loses_no_other(serial, monkeypatch):
    monkeypatch.setitem(suite.EVERY_CASE, "crash", Case("dense.okl", "transpose", crash))
    with closing(suite.Measurer(CHECKED)) as measurer:
        crashed, after = (measurer.record(name, SETS) for name in ("crash", "transpose"))
    assert "BrokenProcessPool" in crashed["problem"]
    assert list(after["rows"]) == list(SETS) and not report.failures(after)


def stencil_of_many_tiles(xp, is_large):
    n = 66
    u, new = np.ones((n, n, n), "f"), np.zeros((n, n, n), "f")
    return Problem((n, n, n, u, u, u, new), new, np.ones(1), np.s_[1:-1, 1:-1, 1:-1], bytes=4 * u.nbytes)


def test_a_contest_is_listed_with_its_times():
    toolchains.device("OpenCL")
    case, sets = Case("wave.okl", "wave7", stencil_of_many_tiles), SETS | {DEFAULT: {"autotune": True}}
    record = {"name": "wave7", "sets": sets} | measuring.measure(Setup("OpenCL", False, True), case, sets, ())
    (nest,) = record["rows"][DEFAULT]["nests"]
    assert not report.failures(record) and sum(each["won"] for each in nest["contenders"]) == 1
    assert all(each["seconds"] > 0 for each in nest["contenders"])
    assert sum("as written" in line for line in report.lines(record)) == 1


def test_serial_times_a_product_beside_numpy_and_a_stencil_beside_a_stream(serial, monkeypatch):
    monkeypatch.setattr(measuring, "_STREAMED_FLOATS", 2**12)
    smaller, records = {"matmul32": partial(cases.matmul, np.float32, 40), "wave7": partial(cases.wave, 1, size=9)}, []
    for name, problem in smaller.items():
        setup, case = suite._for_case(CHECKED, name), cases.CASES[name]._replace(on_one_core=problem)
        records.append({"name": name, "sets": SETS} | measuring.measure(setup, case, SETS, ()))
        assert not report.failures(records[-1])
    table = report.table("some", "a core", records)
    product, stencil, *_ = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
    assert (product["which is"], product["limit"], stencil["which is"]) == ("NumPy", None, None)
    assert product["to the peer"] > 0 and stencil["to the limit"] > 0


def test_the_table_takes_the_best_peer_that_is_right():
    def record(name, default, **peers):
        rows = {
            label: {"seconds": seconds, "problem": ""} for label, seconds in {BASELINE: 8, DEFAULT: default}.items()
        }
        rows |= {label: {"seconds": seconds, "problem": problem} for label, (seconds, problem) in peers.items()}
        return {"name": name, "sets": SETS, "rows": rows, "limit_seconds": 1, "copy_bytes_per_second": 1e9}

    records = record("a", 4, slow=(3, ""), quick=(2, ""), wrong=(1, "wrong")), record("b", 1, only=(8, ""))
    table = report.table("some", "a device", records)
    a, _, mean, least = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
    assert (a["which is"], a["to the peer"], a["to the limit"], a["to optimize: false"]) == ("quick", 0.5, 0.25, 2)
    assert (mean["to the peer"], least["to the peer"]) == (pytest.approx(2), 0.5)
