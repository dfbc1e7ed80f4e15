"""The groups of a coarsened nest that are short or fail a guard, in a grid with several axes."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import GPU_MODES
from tests.support import edges, seeded, toolchains, warps
from tests.support.stages import all_steps_off

pytestmark = pytest.mark.long

GPU_SEEDS = range(23, 35)
"""Oclgrind checks these too, so that a race in one shows without a GPU."""
OFF = all_steps_off()
MATMUL = (toolchains.ROOT / "examples/matmul.okl").read_text()
ONE_AXIS = MATMUL.replace("for (int row = 0; row < M; row += TILE; @outer) {", "const int row = 0; {")
RAGGED = [(1, 1, 1), (17, 50, 5), (48, 33, 20), (64, 96, 16), (65, 97, 33), (100, 15, 0)]


def edge_of(text, mode="CUDA", **properties):
    """The code for the groups that are not whole."""
    source = okl.translate(text, mode, OFF | {"coarsen": [3, 2]} | properties).source
    return source[source.index("// Variant") :].split("} else {", 1)[1]


def is_interleaved(edge):
    assert ("last_tile_x" in edge) != ("next_x" in edge)
    return "last_tile_x" in edge


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL"])
def test_the_edge_of_a_product_shares_its_loads_and_tests_for_missing_tiles_only_to_store(mode):
    edge = edge_of(MATMUL, mode)
    loop, store = edge.split("if (first_tile_y + copy_y <= last_tile_y && first_tile_x + copy_x <= last_tile_x)")
    assert "(first_tile_x + copy_x, last_tile_x)" in loop
    assert "(a[copy_y][y][j], b[copy_x][j][x], " in loop and "if (" not in loop
    assert "[copy_y] + y < M && " in store and "[copy_x] + x < N" in store


def test_a_common_load_under_the_guard_of_the_store_does_not_stop_it():
    text = MATMUL.replace("float *C", "float *C, @restrict const float *bias")
    assert is_interleaved(edge_of(text.replace("= sum;", "= sum + bias[column + x];")))


def test_a_grid_with_one_axis_runs_its_last_group_one_by_one():
    assert not is_interleaved(edge_of(ONE_AXIS))


def test_so_does_a_nest_whose_guard_stands_around_the_loop():
    guarded = MATMUL.replace("for (int j = 0;", "if (row + y < M && column + x < N) for (int j = 0;")
    assert not is_interleaved(edge_of(guarded))


def test_a_missing_tile_prints_nothing():
    edge = edge_of(MATMUL.replace("for (int j = 0;", 'printf("%d", column); for (int j = 0;'))
    assert re.search(r"first_tile_x \+ copy_x <= last_tile_x\) {\s*printf", edge) and edge.count("printf") == 1


def test_the_edge_stays_in_registers():
    source = okl.translate(MATMUL, "CUDA", OFF | {"coarsen": [8, 8], "unroll_trips": 64}).source
    assert "last_tile_x" in source and ".local" not in toolchains.compile_cuda(source).ptx


@pytest.mark.parametrize(
    ("real", "properties"),
    [("float", {"coarsen": [3, 2]}), ("double", {"coarsen": [2, 4], "tensor_cores": True})],
)
def test_a_ragged_product_has_the_bits_of_the_nest_as_written(real, properties, serial, tmp_path):
    text, rng = MATMUL.replace("float", real), np.random.default_rng(0)
    translation = okl.translate(text, "CUDA", OFF | properties)
    assert "last_tile_x" in translation.source
    program = warps.Program([translation], tmp_path)
    as_written = serial.buildKernelFromString(text, "matmul", {"optimize": False})
    for m, n, k in RAGGED:
        a, b = (rng.standard_normal(max(count, 1)).astype(seeded.DTYPES[real]) for count in (m * k, k * n))
        right, actual = np.full((2, m * n), np.nan, a.dtype)
        as_written(m, n, k, a, b, right)
        assert program.call("matmul", m, n, k, a, b, actual) == ["_occa_matmul_0_tuned"]
        assert actual.tobytes() == right.tobytes()


def test_random_products_in_the_emulator(tmp_path):
    cases = [edges.Case(seed) for seed in range(12)]
    assert sum("last_tile_" in okl.translate(each.text, "CUDA", each.properties).source for each in cases) >= 8
    seeded.assert_all_right(cases, tmp_path)


def test_random_products_have_no_races(tmp_path):
    seeded.assert_free_of_races(edges, GPU_SEEDS, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", GPU_MODES)
def test_random_products_on_a_gpu(mode, tmp_path):
    seeded.assert_all_right([edges.Case(seed) for seed in GPU_SEEDS], tmp_path, toolchains.device(mode))
