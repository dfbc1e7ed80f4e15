"""Kernels at the edges of what retiling may do. Each must give the bits of plain C, whether a step declines or not."""

import copy
import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import plain_c, warps

pytestmark = pytest.mark.long

TILED = "for (int j = 0; j < m; ++j; @tile(4, @outer, @inner)) for (int i = 0; i < n; ++i; @tile(8, @outer, @inner))"
A, B, C = "a[p + k * j]", "b[i + n * p]", "c[i + n * j]"
HELPERS = """typedef struct { double x, y; } pair;
int depth(int x) { return x == 1 ? 0 : 1 + depth(x - 1); }
"""
TILINGS = {
    "registers": {"block_shape": [8, 2], "iterations": [2, 2], "stage": False},
    "staged": {"block_shape": [4, 8], "iterations": [2, 2], "stage": [4, 3], "tensor_cores": True},
}


def tiled(body, host=""):
    return f"{host} {TILED} {{ {body} }}"


def summed(trip, before="", header="int p = 0; p < k; ++p", host=""):
    return tiled(f"{before} double s = 0; for ({header}) {{ {trip} }} {C} = s;", host)


RETILED = {
    "store_that_may_be_to_a_local": tiled(
        f"double spare = 0; double *q = i % 2 ? &spare : &{C}; *q = a[i]; d[i + n * j] = spare;"
    ),
    "store_through_a_cast_of_const": tiled(f"((double *) a)[i + n * j] = {C};"),
    "pointer_to_a_constant": summed(
        f"s += *q * {A} * {B};", "const double two = 2, three = 3; const double *q = a[i] > 4 ? &two : &three;"
    ),
    "pointer_into_a_constant_table": summed(
        f"s += q[p % 2] * {A} * {B};", "const double t[2][2] = {{1, 2}, {3, 4}}; const double *q = t[a[i] > 4];"
    ),
    "index_from_a_constant_table": summed(f"s = fma(a[p + k * (j + t[1])], {B}, s);", "const int t[2] = {0, 1};"),
    "index_in_which_a_load_cancels": tiled(f"const int x = w[i]; {C} = a[i + (k + x - x) / 2];"),
    "rows_by_their_addresses": tiled(
        f"const double *row = &a[k * j], *column = b + i; double *out = &{C}; *out = 0;"
        "for (int p = 0; p < k; ++p) *out = fma(row[p], column[n * p], *out);"
    ),
    "factor_of_masked_bits": summed(f"s = fma((double) (w[p + k * j] & 3), {B}, s);"),
    "factor_that_may_be_a_local": summed(f"const double x = {A}; s = fma(x < 5 ? x : e, {B}, s);", "double e = d[j];"),
    "factor_that_may_be_a_coordinate": summed(f"const double x = {A}; s = fma(x < 5 ? x : j, {B}, s);"),
    "factor_with_a_local_size": summed(f"s = fma(twice * {A}, {B}, s);", "const double twice = 2.0 * n;"),
    "factor_from_a_struct": summed(f"const pair z = ((const pair *) a)[p + k * j]; s = fma(z.x - z.y, {B}, s);"),
    "recursion_on_staged_values": summed(f"s += depth(w[p + k * j]) * {B};"),
    "division_of_staged_values": summed("s += w[p + k * j] % w[i + n * p];"),
    "negative_zero": summed(f"s = fma(-0.0 * {A}, {B}, s);").replace("s = 0;", "s = -0.0;"),
    "very_negative_bound": summed("s += a[p];", header="int p = 0; p < e; ++p", host="long e = k - 4294967296L;"),
    "size_t_ends": summed(
        f"s += {A} * {B};", header="size_t p = e / 4; p < e; ++p", host="size_t e = 0; if (k > 0) e = k;"
    ),
    "trips_up_to_the_greatest_int": summed(
        "s = fma(a[2147483646 - p + k * j], b[i + n * (2147483646 - p)], s);",
        header="int p = 2147483647 - k; p < 2147483647; ++p",
    ),
    "band_from_a_tiled_outer_loop": "for (int j = 0; j < m; ++j; @tile(4, @outer, @outer))"
    f" for (int i = j; i < min(j + 8, n); ++i; @inner) {C} = i;",
    "steps_down": summed(f"s += {A} * {B};").replace("int i = 0; i < n; ++i", "int i = n - 1; i > 0; i -= 3"),
    "same_store_along_a_diagonal": "for (int z = 0; z < k; ++z; @outer)"
    + tiled("if (z <= j) c[j + m * i] = a[i + n * j] + b[i + n * j];"),
    "triangle": summed(f"s += {A} * {B};", "if (i > j) continue;"),
}
UNDEFINED_ON_THE_HOST = {
    "shift_under_a_guard": tiled(f"if (k > 30 && i < 1 << (k - 30)) {C} = 1; "),
    "conversion_under_a_guard": tiled(f"if (k > 30 && i < (int) (1e30 / (k - 30.5))) {C} = 1;"),
    "no_upper_limit": tiled(f"if (i <= last) {C} = 1;", "long last = k > 30 ? 3 : 9223372036854775807L;"),
    "no_lower_limit": tiled(f"if (i > last) {C} = 1;", "long last = k > 30 ? 3 : 9223372036854775807L;"),
}
"""The host cannot work out these bounds for a small `k`, although the nest as written is well defined."""
NESTS = RETILED | UNDEFINED_ON_THE_HOST


def kernel(name, nest):
    arrays = "const double *a, const double *b, const int *w, double *c, double *d"
    return f"@kernel void {name}(const int n, const int m, const int k, {arrays}) {{ {nest} }}\n"


def translated(name, tiling):
    text = HELPERS + kernel(f"{name}_{tiling}", NESTS[name])
    return okl.translate(text, "CUDA", TILINGS[tiling] | {"fp_contract": False})


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corners")
    oracle = plain_c.library(HELPERS + "".join(kernel(name, nest) for name, nest in NESTS.items()), folder)
    return oracle, warps.Program([translated(name, tiling) for name in NESTS for tiling in TILINGS], folder)


@pytest.mark.filterwarnings("ignore:.*iterations of an @(outer|inner) loop may")
@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("name", NESTS)
def test_the_bits_are_those_of_plain_c(programs, name, tiling):
    (oracle, program), random, ran = programs, np.random.default_rng(0), []
    for sizes in ((21, 19, 18), (5, 3, 1), (9, 9, 0), (0, 4, 4), (4, -3, 2)):
        actual = [*sizes, *(random.uniform(1, 9, 1024).astype(code) for code in "ddidd")]
        expected = copy.deepcopy(actual)
        plain_c.call(oracle[name], *expected)
        ran += program.call(f"{name}_{tiling}", *actual)
        assert [each.tobytes() for each in actual[3:]] == [each.tobytes() for each in expected[3:]], sizes
    assert ran[0].endswith("_tuned") == (name in RETILED)


@pytest.mark.parametrize("name", ["factor_of_masked_bits", "factor_with_a_local_size", "factor_from_a_struct"])
def test_a_factor_may_be_any_formula_of_its_operands(name):
    assert "mma.sync" in translated(name, "staged").source


@pytest.mark.parametrize(
    ("name", "constant"), [("pointer_to_a_constant", "two"), ("pointer_into_a_constant_table", "t")]
)
def test_a_constant_outlives_the_pointers_to_it(name, constant):
    """A pointer that dangles often works by luck, so this looks at the scope."""
    retiled = translated(name, "staged").source.partition("_tuned")[2]
    assert re.findall(rf"(?m)^( *)const double {constant}\b", retiled) == ["  "]


def test_an_iteration_past_the_bounds_calls_no_recursive_helper():
    """It would do so with whatever the buffer holds, for which the recursion need not end."""
    retiled = translated("recursion_on_staged_values", "staged").source.partition("_tuned")[2]
    assert len(re.findall(r"if \(i < i_end && j < j_end\) \{\n.* depth\(", retiled)) == retiled.count("depth(") > 0


@pytest.mark.parametrize("sizes", [(2, 65_600, 1), (2, 1, 65_600)])
def test_more_tiles_along_y_or_z_than_one_launch_takes(tmp_path, sizes):
    nest = """for (int z = 0; z < k; ++z; @outer) for (int j = 0; j < m; ++j; @outer)
      for (int i = 0; i < n; ++i; @inner) c[i + n * (j + m * z)] = i + n * (j + m * z);"""
    program = warps.Program([okl.translate(kernel("deep", nest), "CUDA", {"block_shape": [2]})], tmp_path)
    c = np.zeros(2 * 65_600)
    assert program.call("deep", *sizes, 0, 0, 0, c, 0) == ["_occa_deep_0_tuned"] * 2
    assert (c == np.arange(c.size)).all()
