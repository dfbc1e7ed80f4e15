"""Each rewrite for the CPU is really made where it should be, and not where it must not be."""

import pytest

import okl_py as okl
from okl_py.passes.compilation import Site
from okl_py.passes.steps.simd import Simd
from tests.lanes.corners import CORNERS, SUM, rows
from tests.lanes.programs import Kernel, translated
from tests.support.stages import before, start

_TILES = """for (int gy = 0; gy < n; gy += 8; @outer) for (int gx = 0; gx < w; gx += 32; @outer) {{ {tile}
  for (int y = gy; y < gy + 8; ++y; @inner) for (int x = gx; x < gx + 32; ++x; @inner) if (y < n && x < w) {{ {work} }}
}}"""
_PRODUCT = "real sum = 0; for (int m = 0; m < k; ++m) sum += a[k * y + m] * D[w * m + x]; u[w * y + x] = sum;"


def last_variant(kernel, real="double", **properties):
    source = translated([kernel], real, {"simd": 256, "arch": "avx2"} | properties).source
    return source[source.rindex('extern "C"') :]


def plane(work, tile="", is_restricted=True):
    return Kernel("plane", _TILES.format(work=work, tile=tile), [], is_restricted)


def corner(name):
    return next(kernel for kernel in CORNERS if kernel.name == name)


@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize(("real", "size"), [("float", 32), ("double", 64)])
def test_a_vector_has_the_bits_that_are_asked_for(real, size, bits):
    text = last_variant(rows("scale", "u[id] = 2 * a[id];", width=32), real, simd=bits)
    assert f"okl_store{bits // size}(&u[id]" in text and f"okl_load{bits // size}(&a[id])" in text


def test_the_end_of_a_row_takes_part_of_a_vector():
    assert "okl_store3_of_4(&u[id]" in last_variant(rows("scale", "u[id] = 2 * a[id];", width=35))


def test_a_constant_guard_cuts_the_row():
    text = last_variant(rows("guarded", "if (x < 6) u[id] = 2 * a[id];", width=16))
    assert "okl_store4(" in text and "okl_store2(" in text and "x < 6" not in text


def test_helpers_and_structs_run_in_vectors():
    text = last_variant(rows("rotate", "const real2 z = rotated(p[id], blend(a[id], b[id])); u[id] = z.x * z.y;", 8))
    assert "okl_double4 z_x" in text and "rotated(" not in text and "blend(" not in text


def test_a_gather_fills_the_lanes_one_by_one():
    text = last_variant(rows("gather", "u[id] = a[id] * b[map[id]];", width=8))
    assert "okl_each_double4(b[map[id + okl_lane]])" in text


def test_a_branch_with_a_sum_runs_in_vectors_if_all_lanes_take_it():
    text = last_variant(rows("branch", f"if (marks[id]) {{ {SUM} u[id] = sum; }}", width=8))
    assert "okl_in_all_lanes(4, marks[id + okl_lane])" in text and "if (marks[id + lane])" in text


@pytest.mark.parametrize("store", ["p[id] = (real2){r, -r};", "q[id] = (real4){r, -r, r, 1};"])
def test_neighbouring_structs_are_stored_interleaved(store):
    assert "okl_store_interleaved(" in last_variant(rows("structs", f"const real r = a[id] * b[id]; {store}", 8))


def test_sums_are_blocked_over_vectors_and_rows():
    text = last_variant(rows("apply", f"{SUM} u[id] = sum;", width=8))
    assert "sum[copy_y][copy_x] = okl_fma_lanes(" in text


def test_a_pack_gives_sums_rows_to_share():
    body = f"""for (int row = 0; row < n; ++row; @outer) for (int x = 0; x < 4; ++x; @inner) {{
      const int W = 4; {SUM} u[W * row + x] = sum; }}"""
    assert "copy_y" in last_variant(Kernel("apply", body, []), pack=8)
    assert "copy_y" not in last_variant(Kernel("apply", body, []))


@pytest.mark.parametrize("is_restricted", [True, False])
def test_a_product_in_tall_tiles_has_a_panel(is_restricted):
    assert "panel[m][0][" in last_variant(plane(_PRODUCT, is_restricted=is_restricted), block_shape=[64, 64])


@pytest.mark.parametrize("name", ["repeated_sum_of_what_changes", "repeated_sum_through_a_pointer"])
def test_what_changes_has_no_panel(name):
    text = last_variant(corner(name))
    assert "okl_load4(" in text and "panel" not in text


@pytest.mark.parametrize(
    ("kernel", "is_taken"),
    [
        (plane("u[w * y + x] = a[w * y + x];"), True),
        (plane("u[w * y + x] = a[n * x + y];"), False),
        (plane(_PRODUCT), False),
        (plane("u[w * y + x] = first;", tile="const real first = a[gx];"), False),
    ],
    ids=["copy", "transpose", "product", "load for a tile"],
)
def test_whole_rows(kernel, is_taken):
    assert ("first_tile" in last_variant(kernel, simd=False)) == is_taken


def test_only_a_common_index_has_one_copy_and_its_guard_leaves_the_row():
    text = last_variant(corner("one_copy_of_an_index"), simd=False)
    assert all(f"int {array};" in text for array in ("common[1]", "own[9]", "twice[9]"))
    assert "if (common[0]) {" in text and "lane_x < 7" in text


def test_definitions_between_the_loops_do_not_stop_new_tiles():
    kernel = plane(_PRODUCT, tile="const int unused = gx + gy;", is_restricted=False)
    assert "panel[m][0][" in last_variant(kernel, block_shape=[64, 64])


def test_a_tile_that_is_one_stretch_of_memory_keeps_its_order():
    text = """@kernel void k(const int n, const double *u, double *v) {
      for (int z = 0; z < n; ++z; @outer) for (int g = 0; g < n; ++g; @outer)
        for (int y = 0; y < 8; ++y; @inner) for (int x = 0; x < 11; ++x; @inner) v[AT] = 2 * u[AT];
    }"""
    for at, is_taken in (("11 * (8 * (n * z + g) + y) + x", False), ("11 * (n * (8 * z + y) + g) + x", True)):
        assert ("first_tile" in okl.translate(text.replace("AT", at), "Serial").source) == is_taken


@pytest.mark.parametrize(("rows", "sums", "is_packed"), [(8, 2, True), (2, 80, True), (8, 80, False)])
def test_a_large_nest_with_rows_enough_gets_no_packed_contender(rows, sums, is_packed):
    work = "for (int j = 0; j < 8; ++j) sum += D[8 * j + x] * u[64 * e + 8 * y + j];" * sums
    text = f"""@kernel void k(const int n, const double *D, const double *u, @restrict double *v) {{
      for (int e = 0; e < n; ++e; @outer)
        for (int y = 0; y < {rows}; ++y; @inner)
          for (int x = 0; x < 8; ++x; @inner) {{ double sum = 0; {work} v[64 * e + 8 * y + x] = sum; }}
    }}"""
    compilation = before("tune", start(text, "Serial"))
    (kernel,) = compilation.kernels
    step = Simd(Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0]))
    assert any("pack" in proposal.settings for proposal in step.proposals()) == is_packed
