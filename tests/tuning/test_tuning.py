import shutil
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl
from okl_py.tuning.bench import Bench

SOURCE = """
#if VARIANT == 4
#error no such variant
#endif
@kernel void k(const int n, const int width, float *total, float *out) {
  @max_inner_dims(VARIANT == 5 ? 2 : 8)
  for (int g = 0; g < n / width; ++g; @outer) for (int t = 0; t < width; ++t; @inner) {
    const int i = g * width + t;
    total[i] += VARIANT == 2 && i == 77 ? 1.01f : 1;
    if (VARIANT != 3 || i != 5) out[i] = 2 * i;
  }
}"""
SPACE = {"defines": {"VARIANT": range(6)}}


@pytest.fixture
def tune(tmp_path, empty_cache, monkeypatch):
    """Runs a search in which each variant takes as many seconds as `seconds` says."""
    (tmp_path / "k.okl").write_text(SOURCE)
    real_time = Bench.time

    def search(device, seconds, arguments=None, **options):
        def time(bench, kernel):
            assert real_time(bench, kernel) > 0
            search.timed.append(variant := int(dict(kernel._request.options.defines)["VARIANT"]))
            return seconds(variant)

        search.timed = []
        monkeypatch.setattr(Bench, "time", time)
        arguments = arguments or (80, 8, np.ones(80, "f"), 2 * np.arange(80, dtype="f"))
        return okl.tune(tmp_path / "k.okl", "k", arguments, SPACE, device=device, repeats=1, **options)

    return search


def test_the_fastest_right_configuration_wins(device, tune, capsys):
    total, out = device.malloc(np.ones(80, "f")), 2 * np.arange(80, dtype="f")
    tuned = tune(device, lambda variant: 6 - variant, (80, 8, total, out))
    assert tuned.props == {"defines/VARIANT": 1}
    expected = [
        "",
        "",
        "wrong result: total[77]",
        "wrong result: out[5]",
        "#error no such variant",
        "exceeds the bound",
    ]
    for result, problem in zip(tuned.results, expected, strict=True):
        assert problem in result.problem and bool(problem) == (result.seconds is None)
    assert (total.to_ndarray() == 1).all()
    tuned(80, 8, total, out)
    assert (total.to_ndarray() == 2).all()
    assert "*        1  5000000.0      1.20" in capsys.readouterr().err


def test_the_default_wins_if_a_good_time_does_not_repeat(serial, tune):
    assert tune(serial, lambda variant: 3 if variant == 0 else 1 if tune.timed.count(1) == 1 else 4).props == {
        "defines/VARIANT": 0
    }


def test_an_interrupted_search_resumes(serial, tune, monkeypatch):
    mismatch, tried = Bench.mismatch, []

    def interrupted(bench, kernel):
        tried.append(variant := dict(kernel._request.options.defines)["VARIANT"])
        if tried == ["0", "0", "1", "2", "3"]:
            raise KeyboardInterrupt(variant)
        return mismatch(bench, kernel)

    monkeypatch.setattr(Bench, "mismatch", interrupted)
    total = serial.malloc(np.ones(80, "f"))
    with pytest.raises(KeyboardInterrupt):
        tune(serial, lambda variant: 6 - variant, (80, 8, total, np.zeros(80, "f")))
    assert (total.to_ndarray() == 1).all()
    assert tune(serial, lambda variant: 6 - variant).props == {"defines/VARIANT": 1}
    assert tried[5:] == ["0", "3", "5", "1"]


def test_results_of_format_1_open_and_are_checked_again(serial, tune, empty_cache):
    tune(serial, lambda variant: 1)
    (stored,) = empty_cache.glob("tuning-v1/*.json")
    shutil.copy(Path(__file__).parents[1] / "stored/tuning-v1.json", stored)
    tuned = tune(serial, lambda variant: 6 - variant)
    assert tuned.results[3].problem == "a problem from the stored file"
    assert tuned.results[2].problem.startswith("wrong result") and tuned.props == {"defines/VARIANT": 1}


def test_a_skipped_write_of_zero_or_true_is_wrong(serial, tmp_path):
    (tmp_path / "skip.okl").write_text("""@kernel void k(float *x, bool *flags, float2 *none, float *one) {
      for (int i = 0; i < 8; ++i; @tile(8, @outer, @inner)) {
        if (SKIP != 1 || i) x[i] = SKIP == 3 && i == 5 ? 6 : i;
        if (SKIP != 2 || i) flags[i] = true;
      } }""")
    arguments = np.zeros(99, "f"), np.zeros(8, "?"), np.zeros(0, "f,f"), np.zeros((), "f")
    tuned = okl.tune(tmp_path / "skip.okl", "k", arguments, {"defines/SKIP": np.arange(4)}, device=serial, quiet=True)
    assert [result.problem.partition(" is ")[0] for result in tuned.results[1:]] == [
        f"wrong result: {element}" for element in ("x[0]", "flags[0]", "x[5]")
    ]


def test_a_faulty_search_is_refused(serial, tune, tmp_path):
    with pytest.raises(okl.LaunchError, match=r"'total' .* has the dtype float64"):
        tune(serial, None, (80, 8, np.ones(80), None))
    with pytest.raises(okl.TranslationError, match="needs a list of values for 'min_blocks'"):
        okl.tune(tmp_path / "k.okl", "k", (), {"min_blocks": 4}, device=serial)
    with pytest.raises(okl.LaunchError, match="args is a tuple"):
        tune(serial, None, 80)
    (tmp_path / "k.cpp").write_text('extern "C" void k(int n) {}')
    with pytest.raises(okl.LaunchError, match="is native"):
        okl.tune(tmp_path / "k.cpp", "k", (1,), {"defines/B": {1, 2}}, {"okl/enabled": False}, device=serial)


HEADER_OF_ONE = """
#if VARIANT
#include "twice.h"
#else
int twice(int v) { return 2 * v; }
#endif
// BLOK is read by no code.
@kernel void k(int *x) { for (int i = 0; i < 64; ++i; @tile(8, @outer, @inner)) x[i] = twice(i); }
@kernel void other(int *x) { for (int i = 0; i < 64; ++i; @tile(BLOK, @outer, @inner)) x[i] = i; }
"""


def search(device, folder, **defines):
    (folder / "k.okl").write_text(HEADER_OF_ONE)
    return okl.tune(folder / "k.okl", "k", (np.zeros(64, "i"),), {"defines": defines}, device=device, quiet=True)


def test_a_verdict_holds_only_while_the_headers_of_its_configuration_do(serial, tmp_path, empty_cache):
    def problem(header):
        if header:
            (tmp_path / "twice.h").write_text(header)
        return search(serial, tmp_path, VARIANT=[0, 1]).results[1].problem

    assert "cannot find the file" in problem(None)
    assert "not yet" in problem("#error not yet")
    assert "wrong result" in problem("int twice(int v) { return v + 2; }")
    (stored,) = empty_cache.glob("tuning-v1/*.json")
    stored.write_text(stored.read_text().replace("wrong result", "recalled"))
    assert "recalled" in problem(None)
    # A file that does not say what a configuration included cannot vouch for it.
    stored.write_text(stored.read_text().replace('"includes"', '"other"'))
    assert "wrong result" in problem(None)
    assert problem("int twice(int v) { return v + v; }") == ""


def test_a_define_that_the_kernel_never_reads_is_not_searched(serial, tmp_path, empty_cache):
    (tmp_path / "twice.h").write_text("int twice(int v) { return v + v; }")
    with pytest.warns(okl.OklWarning, match="'BLOK' is not tuned") as seen:
        tuned = search(serial, tmp_path, BLOK=[8, 4], VARIANT=[0, 1])
    assert len(seen) == 1
    assert [list(result.config.values()) for result in tuned.results] == [[8, 0], [8, 1]]


def test_a_define_that_only_some_configurations_read_is_searched(serial, tmp_path, empty_cache):
    (tmp_path / "twice.h").write_text("int twice(int v) { return A * v + (2 - A) * v; }")
    assert len(search(serial, tmp_path, A=[0, 1], VARIANT=[0, 1]).results) == 4
