"""Bins of a block's own, for updates that are scattered over a short array."""

import numpy as np
import pytest

import okl_py as okl
from okl_py.diagnostics import Source
from tests.conftest import GPU_MODES
from tests.support import histograms, seeded, toolchains, warps
from tests.support.stages import contender_settings, translated_for_runtime

pytestmark = pytest.mark.long

GPU_SEEDS = range(28, 40)
"""Oclgrind checks these too, so that a race in one shows without a GPU."""
FLAT = "for (int i = 0; i < n; ++i; @tile(256, @outer, @inner))"
TUNED, AS_WRITTEN = ["_occa_k_0_tuned"], ["_occa_k_0"]


def flat(body, parameters="const int *x, int *h"):
    return f"@kernel void k(const int n, const int m, {parameters}) {{ {FLAT} {{ {body} }} }}"


def remark(text, mode="CUDA", properties=None):
    (info,) = okl.translate(text, mode, properties).info
    return next(each for each in info["optimizations"] if each["step"] == "bins")


def emulated(text, folder, properties=None):
    program = warps.Program([okl.translate(text, "CUDA", properties)], folder)
    return lambda *arguments: program.call("k", *arguments)


BOUNDED = {
    "guard": (flat("const int b = x[i] / 7; if (b >= 0 && b < 100) @reduce h[b] += 1;"), "100 bins"),
    "type": (flat("@atomic h[x[i]]++;", "const unsigned char *x, long *h"), "256 bins"),
    "dim": (flat("@reduce h(x[i], x[n + i]) += 1;", "const int *x, int *h @dim(20, 30)"), "600 bins"),
    "dim from an argument": (flat("@atomic h[x[i]] += 0.5;", "const int *x, double *h @dim(m)"), "up to 2048 bins"),
    "remainder": (flat("@atomic h[x[i] % m] |= i;"), "up to 4096 bins"),
    "clamp": (flat("int b = x[i]; if (b >= m) b = m - 1; @atomic h[b] = max(h[b], i);"), "up to 4096 bins"),
    "beside a count": (flat("if (x[i] < 64) @reduce h[x[i]] += 1; else @reduce h[64] += 1;"), "64 bins"),
    "beside a sum": (flat("@reduce h[x[i] & 7] += 1; @reduce *s += x[i];", "const int *x, int *h, float *s"), "8 bins"),
    "in chunks": (
        """@kernel void k(const int n, const unsigned char *x, int *h) {
          for (int first = 0; first < n; first += 4096; @outer) {
            const int end = min(n, first + 4096);
            for (int t = 0; t < 128; ++t; @inner) for (int i = first + t; i < end; i += 128) @atomic h[x[i]] += 1;
        } }""",
        "256 bins of its own for 'h', if the arrays are apart",
    ),
}


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL"])
@pytest.mark.parametrize("spelling", BOUNDED)
def test_an_array_that_is_known_to_be_short_gets_bins_untimed(spelling, mode):
    text, expected = BOUNDED[spelling]
    assert f"each block has {expected}" in remark(text, mode)["reason"]


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL"])
def test_bins_with_eight_loads_under_way_join_the_contest(mode):
    assert {"bins": True, "coarsen": 8} in list(contender_settings(BOUNDED["guard"][0], mode))


@pytest.mark.parametrize("autotune", [True, False])
def test_bins_beside_an_ordered_sum_are_measured_and_taken(autotune):
    loadable = translated_for_runtime(Source("k.okl", BOUNDED["beside a sum"][0]), "k", {"autotune": autotune})
    assert [entry.symbol for entry in loadable.entries] == [*AS_WRITTEN, *TUNED, "_occa_k_0_finish"]


def test_an_array_of_unknown_length_gets_bins_only_through_a_contest():
    text = flat("@atomic h[x[i]] += 1;")
    assert not remark(text)["applied"]
    assert [each["bins"] for each in contender_settings(text) if "bins" in each] == [True, 16384]


def test_updates_that_no_data_scatters_get_no_bins():
    assert not any("bins" in each for each in contender_settings(flat("@atomic h[i + 1] += x[i];")))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("@atomic h[x[i] & 7] += 1; y[i] = h[x[i] & 7];", "the nest also uses it"),
        ("@atomic h[x[i] & 7] += 1; @atomic h[x[i] & 3] *= 3;", "the nest also uses it"),
        ("int old; @atomic old = h[x[i] & 7]++; y[i] = old;", "depends on the order"),
        ("@atomic h[x[i] & 7] += 0.5f;", "each step would convert"),
        ("@atomic h[x[i] & 7] += 1; y[x[n + i]] = 1;", "the host cannot tell"),
    ],
)
def test_updates_that_could_be_seen_to_come_late_get_no_bins(body, reason):
    said = remark(flat(body, "const int *x, int *h, int *y"), properties={"bins": True})
    assert not said["applied"] and reason in said["reason"]


def test_the_totals_of_a_block_keep_their_order():
    """Through bins, the place would get the sum of the two totals, and not one after the other."""
    text = """@kernel void k(const int n, const double *x, double *sums @dim(n)) {
      for (int r = 0; r < n; ++r; @outer) {
        for (int t = 0; t < 512; ++t; @inner) @reduce sums[r] += x[t];
        for (int t = 0; t < 512; ++t; @inner) @reduce sums[r] += x[t] * r;
    } }"""
    assert not remark(text, properties={"bins": True})["applied"]


def test_a_total_in_the_same_array_goes_past_the_bins(tmp_path):
    """The bins are proved to suffice for the scattered update, so they have no test that would turn the total away."""
    x, h = np.arange(900, dtype=np.int32), np.zeros(201, np.int32)
    text = flat("@reduce h[x[i] & 7] += 1; @reduce h[200] += 2;")
    assert emulated(text, tmp_path, {"bins": True})(900, 0, x, h) == TUNED
    assert h.tolist() == [*np.bincount(x & 7, minlength=200), 1800]


def test_a_total_that_a_macro_spells_like_the_scattered_update_misses_the_bins(tmp_path):
    macro = "#define BOTH(update) { const unsigned char b = x[i]; update } { const int b = 300; update }\n"
    x, h = np.arange(900, dtype=np.int32), np.zeros(301, np.int32)
    emulated(macro + flat("BOTH(@reduce h[b] += 1;)"), tmp_path, {"bins": True})(900, 0, x, h)
    assert h.tolist() == [*np.bincount(x & 255, minlength=300), 900]


@pytest.mark.parametrize(
    ("index", "bins"),
    [
        ("x[i] & ((1 << m) - 1)", 32),
        ("x[i] & (~0u >> (32 - m))", 32),
        ("x[i] % (m * m * m)", 125),
        ("x[i] % (int) (100.0f / m)", 20),
    ],
)
def test_a_length_that_the_nest_would_not_work_out_refuses_no_launch(index, bins, tmp_path):
    call = emulated(flat(f"if (m > 0 && m < 15) @atomic h[{index}] += 1;"), tmp_path, {"bins": 125})
    x, h = np.arange(4000, dtype=np.int32), np.zeros(bins, np.int32)
    for guarded in (0, -4, 31, 40, 2**31 - 1, -(2**31)):
        call(4000, guarded, x, h)
    assert call(4000, 5, x, h) == TUNED and (h == 4000 // bins).all()
    assert call(4000, 9, x, np.zeros(729, np.int32)) == (TUNED if bins == 20 else AS_WRITTEN)


def test_the_remark_says_that_a_pointer_is_in_the_way():
    text = f"@kernel void k(const int n, const int *x, int *h) {{ h += 5; {FLAT} @atomic h[x[i] & 7] += 1; }}"
    assert "its pointer is assigned to" in remark(text, properties={"bins": True})["reason"]


@pytest.mark.parametrize("reading", ["y[i] = seen[i];", "@atomic y[i] += seen[i];"])
def test_a_launch_whose_other_array_is_the_counts_runs_as_written(reading, tmp_path):
    text = flat(f"@atomic h[x[i] & 63] += 5; {reading}", "const int *x, int *h, const int *seen, int *y")
    call, x = emulated(text, tmp_path, {"bins": True}), np.arange(50, dtype=np.int32)
    h, other, y = np.zeros(64, np.int32), np.ones(64, np.int32), np.zeros(50, np.int32)
    assert call(50, 0, x, h, h, y) == AS_WRITTEN and (y == 5).all()
    y[:] = 0
    assert call(50, 0, x, h, other, y) == TUNED and (y == 1).all() and (h[:50] == 10).all()


def test_a_row_has_bins_for_its_own_part_of_the_array_if_all_parts_are_apart(tmp_path):
    text = """@kernel void k(const int n, const int *x, int *h, const int *seen, int *y) {
      for (int r = 0; r < n; ++r; @outer) for (int t = 0; t < 8; ++t; @inner) {
        @atomic h[16 * r + (x[t] & 15)] += 5;
        if (r == n - 1 && t == 0) *y = *seen;
    } }"""
    assert {"bins": True} in list(contender_settings(text))
    program, x = warps.Program([okl.translate(text, "CUDA", {"bins": True})], tmp_path), np.arange(15, 7, -1, np.int32)
    for seen, symbols, expected in ((47, AS_WRITTEN, 5), (48, TUNED, 0)):
        h, y = np.zeros(49, np.int32), np.ones(1, np.int32)
        assert program.call_in_place("k", 3, x, h, h[seen:], y) == symbols
        assert y == expected and (h[:48].reshape(3, 16) == [0] * 8 + [5] * 8).all()


def test_a_launch_with_more_bins_than_there_is_room_for_runs_as_written(tmp_path):
    call, x = emulated(flat("@atomic h[x[i] % m] += 1;"), tmp_path, {"bins": 20}), np.arange(420, dtype=np.int32)
    for bins, symbols in ((20, TUNED), (21, AS_WRITTEN)):
        assert call(420, bins, x, h := np.zeros(bins, np.int32)) == symbols and (h == 420 // bins).all()


@pytest.mark.parametrize("value", [-1, 2.5, "many"])
def test_a_bad_property_is_an_error(value):
    with pytest.raises(okl.OklError, match="true, false or a count"):
        okl.translate(BOUNDED["guard"][0], "CUDA", {"bins": value})


def test_random_histograms_in_the_emulator(tmp_path):
    seeded.assert_all_right([histograms.Case(seed) for seed in range(16)], tmp_path)


def test_random_histograms_have_no_races(tmp_path):
    seeded.assert_free_of_races(histograms, GPU_SEEDS, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", GPU_MODES)
def test_random_histograms_on_a_gpu(mode, tmp_path):
    seeded.assert_all_right([histograms.Case(seed) for seed in GPU_SEEDS], tmp_path, toolchains.device(mode))


@pytest.mark.gpu
@pytest.mark.parametrize("bins", [True, 16384])
def test_a_block_takes_many_tiles_on_a_gpu(bins, gpu):
    x = np.random.default_rng(0).integers(0, 20000, 2**23 + 77, np.int32)
    h = gpu.malloc(np.zeros(20000, np.int32))
    kernel = gpu.buildKernelFromString(flat("@atomic h[x[i]] += 1;"), "k", {"bins": bins, "coarsen": 8})
    kernel(len(x), 0, gpu.malloc(x), h)
    assert (h.to_ndarray() == np.bincount(x)).all()
