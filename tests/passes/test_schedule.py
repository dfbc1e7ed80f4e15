"""Clusters, swizzles and persistent blocks change the order of tiles, and nothing else."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import okl_py as okl
from benchmarks.tile_order import visits
from okl_py.tree import mathlib
from tests.support import toolchains
from tests.support.cases import cases

seeded = settings(derandomize=True, deadline=None, database=None)
sides, small = st.integers(1, 19), st.integers(1, 2)
COUNT = """@kernel void k(const int x, const int y, const int z, int *seen) {
  for (int c = 0; c < z; ++c; @outer) for (int b = 0; b < y; ++b; @outer) for (int a = 0; a < x; ++a; @outer) {
    @shared int id;
    @exclusive int fresh = 1;
    for (int t = 0; t < 32; ++t; @inner) if (t == 31) id = (c * y + b) * x + a;
    if (a % 2) { for (int t = 0; t < 32; ++t; @inner) @atomic seen[id] += fresh++; continue; }
    for (int t = 0; t < 32; ++t; @inner) @atomic seen[id] += fresh++;
  }
}"""


@settings(seeded, max_examples=150)
@given(
    shape=st.tuples(sides, sides, st.integers(1, 3)),
    props=st.fixed_dictionaries(
        {
            "swizzle": st.sampled_from([1, 2, 4, 8]),
            "raster": st.sampled_from(["x", "y", "auto"]),
            "cluster": st.tuples(st.integers(1, 4), small, small),
            "persistent": st.booleans(),
        }
    ),
    constant=st.booleans(),
    resident=st.integers(1, 40),
    grid_limit=st.sampled_from([None, 9]),
)
def test_every_tile_is_visited_once(shape, props, constant, resident, grid_limit):
    found = visits(
        shape, props, constant=constant, resident=min(resident, 2) if grid_limit else resident, grid_limit=grid_limit
    )
    assert sorted(visit.tile for visit in found) == list(np.ndindex(shape))
    for visit in found:  # A block's place in its cluster is its tile's place in a cluster of tiles.
        assert (np.mod(visit.tile, props["cluster"]) == np.mod(visit.block, props["cluster"])).all()


@pytest.mark.parametrize(
    ("shape", "props", "start"),
    [
        ((20, 6), {"swizzle": 8, "raster": "x"}, [(0, y) for y in range(6)] + [(1, 0)]),
        ((20, 5), {"swizzle": 8, "raster": "x"}, [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)]),
        ((20, 2), {"swizzle": 8}, [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0)]),
        ((3, 20), {"swizzle": 2}, [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1), (0, 2)]),
        ((4, 4), {"swizzle": 2}, [(0, 0), (1, 0), (0, 1)]),
        ((3, 2), {"raster": "y"}, [(0, 0), (0, 1), (1, 0)]),
    ],
)
def test_the_order(shape, props, start):
    assert [visit.tile[:2] for visit in visits((*shape, 1), props)][: len(start)] == start


def test_no_more_persistent_blocks_than_tiles_or_than_fit():
    for resident, blocks in ((100, 21), (5, 5)):
        assert (
            len({visit.block for visit in visits((7, 3, 1), {"persistent": True, "swizzle": 4}, resident=resident)})
            <= blocks
        )


@seeded
@given(st.integers(0, 2**63 - 1), st.integers(1, 2**62))
def test_division_by_multiplication(n, d):
    assert (
        mathlib.evaluate("high_product", 2 * n, mathlib.evaluate("reciprocal", d)) >> mathlib.evaluate("ceil_log2", d)
        == n // d
    )
    assert mathlib.evaluate("reciprocal", d) < 2**64


SCHEDULES = [
    {"persistent": True},
    {"swizzle": 8},
    {"raster": "y"},
    {"cluster": [2, 2]},
    {"cluster": [3, 1, 2], "swizzle": 4, "persistent": True},
]


@pytest.mark.parametrize("props", SCHEDULES, ids=str)
def test_every_tile_runs_once_on_a_device(threaded_device, props):
    kernel = threaded_device.buildKernelFromString(COUNT, "k", props)
    for shape in [(1, 1, 1), (7, 5, 3), (2, 33, 1), (61, 70, 2), (1, 66000, 1)]:
        seen = np.zeros(np.prod(shape) + 1, np.int32)
        kernel(*shape, seen)
        assert (seen[:-1] == 32).all() and seen[-1] == 0


@cases("app-", "shared-")
@pytest.mark.parametrize("props", SCHEDULES, ids=str)
@pytest.mark.long
def test_cases_pass_under_each_schedule(case, threaded_device, props):
    case.run(threaded_device, **props)


RANKS = """@kernel void k(const int x, int *ranks, int *sizes) {
  @cluster(X, 2) for (int b = 0; b < 4; ++b; @outer) for (int a = 0; a < x; ++a; @outer)
    for (int t = 0; t < 1; ++t; @inner) {
      ranks[b * x + a] = okl_cluster_rank();
      sizes[b * x + a] = okl_cluster_size();
    }
}"""


@pytest.mark.parametrize("props", [{}, {"swizzle": 2, "persistent": True}], ids=str)
@pytest.mark.parametrize("width", [2, 8])
def test_the_hardware_forms_the_clusters(cuda, props, width):
    kernel = cuda.buildKernelFromString(RANKS, "k", {"defines": {"X": width}, **props})
    ranks, sizes = np.zeros((2, 4, 24), np.int32)
    kernel(24, ranks, sizes)
    np.testing.assert_array_equal(ranks, np.arange(24) % width + np.arange(4)[:, None] % 2 * width)
    assert (sizes == 2 * width).all()
    with pytest.raises(okl.LaunchError, match="grid of 23 x 4 x 1 is not a whole number of clusters"):
        kernel(23, ranks, sizes)


def test_clusters_reach_ptx_only_where_they_exist():
    for arch, expected in (("sm_90", True), ("sm_80", False)):
        source = okl.translate(COUNT, "CUDA", {"cluster": [4, 2], "arch": arch}).source
        assert (".reqnctapercluster 4, 2, 1" in toolchains.compile_cuda(source, arch=arch).ptx) == expected


@pytest.mark.parametrize(
    ("text", "mode", "props", "message"),
    [
        (RANKS, "OpenCL", {}, "needs CUDA and compute capability 9.0; test OKL_HAS_CLUSTERS"),
        (RANKS, "Serial", {}, "needs CUDA"),
        (RANKS, "CUDA", {"arch": "sm_80"}, "needs CUDA and compute capability 9.0"),
        (RANKS.replace("@cluster(X, 2)", ""), "CUDA", {}, "needs a @cluster"),
        (RANKS.replace("(X, 2)", "(9, 2)"), "CUDA", {}, "more than 16 blocks"),
        (RANKS.replace("@cluster(X, 2)", "@swizzle(3)"), "CUDA", {}, "@swizzle takes 1, 2, 4 or 8"),
        (COUNT, "CUDA", {"swizzle": 16}, "must be one of 1, 2, 4, 8"),
        (COUNT.replace("++a; @outer", "++a; @outer @persistent"), "CUDA", {}, "applies to the outermost @outer loop"),
    ],
    ids=range(8),
)
def test_an_impossible_schedule_is_refused(text, mode, props, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(text, mode, {"defines": {"X": 2}, **props})


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_cluster_histogram_is_clean(cuda, tool):
    command = toolchains.program("compute-sanitizer"), "--tool", tool, "--error-exitcode=1", sys.executable
    assert "clusters' shared memory" in toolchains.run(*command, toolchains.ROOT / "examples/histogram.py").stdout
