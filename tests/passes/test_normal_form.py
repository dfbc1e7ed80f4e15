"""Nested `@tile` loops reach the form of the loops written out, keep their launch, and are taken by the steps."""

import numpy as np
import pytest

import okl_py as okl
from tests.support import warps
from tests.support.stages import after, expected, nest, printed, start

TILE = "@tile(16, @outer, @inner)"
ROWS, COLUMNS = (f"for (int {name} = 0; {name} < n; ++{name}; {TILE})" for name in "ji")
PRODUCT = "{ double s = 0; for (int m = 0; m < 32; ++m) s += a[32 * j + m] * b[m * n + i]; c[j * n + i] = s; }"
WRITTEN_OUT = f"""for (int jo = 0; jo < n; jo += 16; @outer) for (int io = 0; io < n; io += 16; @outer)
    for (int j = jo; j < jo + 16; ++j; @inner) for (int i = io; i < io + 16; ++i; @inner)
      if (j < n && i < n) {PRODUCT}"""
SPELLINGS = {
    "plain": f"{ROWS} {COLUMNS} {PRODUCT}",
    "definition": f"{ROWS} {{ const int row = j; {COLUMNS} {PRODUCT.replace('j *', 'row *')} }}",
    "defined bound": f"{ROWS} {{ const int width = n; for (int i = 0; i < width; ++i; {TILE}) {PRODUCT} }}",
    "guard": f"{ROWS} if (j < n) {COLUMNS} {PRODUCT}",
    "long iterators": f"{ROWS} {COLUMNS} {PRODUCT}".replace("int j", "long j").replace("int i", "long i"),
}
OTHER_SHAPES = {
    "three deep": f"for (int k = 0; k < 3; ++k; @tile(2, @outer, @inner)) {ROWS} {COLUMNS} if (k == 2) {PRODUCT}",
    "numbered axes": f"""for (int j = 0; j < n; ++j; @tile(8, @outer(0), @inner(1)))
        for (int i = 0; i < n; ++i; @tile(16, @outer(1), @inner(0))) {PRODUCT}""",
    "continue": f"{ROWS} {{ if (j % 5 == 1) continue; {COLUMNS} {PRODUCT} }}",
    "triangle": f"{ROWS} for (int i = 0; i <= j; ++i; {TILE}) {PRODUCT}",
}
FORCED = {"coarsen": {"coarsen": [2, 2]}, "pack": {"pack": 2}, "tensor_cores": {"tensor_cores": True}}


def kernel(loops, name="k"):
    arrays = "@restrict const double *a, @restrict const double *b, @restrict double *c"
    return f"@kernel void {name}(const int n, {arrays}) {{ {loops} }}"


def translated(loops, properties, name="k"):
    return okl.translate(kernel(loops, name), "CUDA", {"arch": "sm_90"} | properties)


def applied(loops, properties):
    """What each step that was taken says, without the place in the source that the tensor cores name."""
    (info,) = translated(loops, properties).info
    return {each["step"]: each["reason"].split("multiplies")[-1] for each in info["optimizations"] if each["applied"]}


def test_a_header_that_can_move_is_interchanged():
    loops = f"{ROWS} {{ const int row = n * j; if (j != 3) {COLUMNS} c[row + i] = 1; }}"
    assert printed(after("outermost", start(kernel(loops)))) == expected("""
        for (int j_tile = 0; j_tile < n; j_tile += 16; @outer(1)) {
          for (int i_tile = 0; i_tile < n; i_tile += 16; @outer(0)) {
            for (int j = j_tile; j < j_tile + 16; ++j; @inner(1)) {
              if (j < n) {
                const int row = n * j;
                if (j != 3) {
                  for (int i = i_tile; i < i_tile + 16; ++i; @inner(0)) {
                    if (i < n) {
                      c[row + i] = 1;
                    }
                  }
                }
              }
            }
          }
        }""")


def test_a_header_that_uses_the_position_stays_under_a_loop_over_the_grid():
    loops = (
        f"{ROWS} for (int g = 0; g < j; ++g; @outer) for (int t = 0; t < 8; ++t; @inner) c[8 * (n * j + g) + t] = 1;"
    )
    assert printed(after("outermost", start(kernel(loops)))) == expected("""
        for (int j_tile = 0; j_tile < n; j_tile += 16; @outer(1)) {
          for (int tile_x = 0; tile_x < tiles_x; ++tile_x; @outer(0)) {
            for (int j = j_tile; j < j_tile + 16; ++j; @inner(1)) {
              if (j < n) {
                if (tile_x < j) {
                  const int g = tile_x;
                  for (int t = 0; t < 8; ++t; @inner(0)) {
                    c[8 * (n * j + g) + t] = 1;
                  }
                }
              }
            }
          }
        }""")


def test_a_nest_in_the_normal_form_is_left_alone():
    source = start(nest("if (g) for (int h = 0; h < n; ++h; @outer) T{ a[32 * (n * g + h) + t] = 1; }"))
    assert printed(after("outermost", source)) == printed(after("plan", source))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("step", FORCED)
def test_a_forced_step_does_what_it_does_for_the_loops_written_out(step, spelling):
    assert applied(SPELLINGS[spelling], FORCED[step])[step] == applied(WRITTEN_OUT, FORCED[step])[step]


def test_a_product_of_any_length_is_coarsened():
    loops = SPELLINGS["plain"].replace("32", "n")
    assert applied(loops, FORCED["coarsen"])["coarsen"].endswith("on 2 x 2 tiles at a time, which share 'a', 'b'")


def test_the_search_chooses_what_it_does_for_the_loops_written_out():
    chosen = applied(SPELLINGS["plain"], {})
    assert chosen.keys() & FORCED.keys()
    assert chosen.keys() == applied(WRITTEN_OUT, {}).keys()


@pytest.mark.parametrize("step", FORCED)
@pytest.mark.long
def test_forced_steps_give_the_right_sums_at_ragged_ends(step, tmp_path):
    shapes = SPELLINGS | OTHER_SHAPES
    if step == "tensor_cores":  # Its guard depends on both the row and the column, however the loops are written.
        del shapes["triangle"]
    names = {shape: f"k{at}" for at, shape in enumerate(shapes)}
    program = warps.Program([translated(shapes[shape], FORCED[step], names[shape]) for shape in shapes], tmp_path)
    size, numbers = 37, np.random.default_rng(0)
    a, b = (numbers.integers(1, 9, shape).astype(np.float64) for shape in ((size, 32), (32, size)))
    j, i = np.indices((size, size))
    is_written = {"continue": j % 5 != 1, "triangle": i <= j}
    for shape, name in names.items():
        assert step in applied(shapes[shape], FORCED[step]), shape
        c = np.zeros((size, size))
        assert program.call(name, size, a, b, c) == [f"_occa_{name}_0_tuned"]
        assert np.array_equal(c, np.where(is_written.get(shape, True), a @ b, 0)), shape


def test_the_launch_is_that_of_the_source():
    translation = translated(OTHER_SHAPES["numbered axes"], {"optimize": False})
    assert [plan.block for plan in translation.plans] == [(16, 8, 1)]
    assert "__launch_bounds__(128)" in translation.source
    assert "j_tile = 8 * (int) blockIdx.x" in translation.source


@pytest.mark.parametrize(
    "header",
    ["i = 0; i < 40; i += step", "i = 6 / step - 3; i < 40; i += 2", "i = 0; i < 80 / step; i += 2"],
    ids=["step", "start", "bound"],
)
def test_a_header_is_neither_evaluated_nor_checked_outside_its_guard(device, header):
    source = f"""@kernel void k(const int step, int *c) {{
      for (int j = 0; j < 5; ++j; @tile(4, @outer, @inner))
        if (step > 0) for (int {header}; @tile(8, @outer, @inner)) c[40 * j + i] = 1;
    }}"""
    run, c = device.buildKernelFromString(source, "k"), np.zeros((5, 40), np.int32)
    run(0, c)
    assert not c.any()
    run(2, c)
    assert c[:, ::2].all() and not c[:, 1::2].any()


def test_continue_ends_one_iteration_of_the_moved_loop(device):
    source = """@kernel void k(int *c) {
      for (int j = 0; j < 5; ++j; @tile(4, @outer, @inner))
        for (int g = 0; g < 3; ++g; @outer) {
          if (g == 1) continue;
          for (int t = 0; t < 2; ++t; @inner) c[6 * j + 2 * g + t] = 1;
        }
    }"""
    c = np.zeros((5, 3, 2), np.int32)
    device.buildKernelFromString(source, "k")(c)
    assert c[:, ::2].all() and not c[:, 1].any()


def test_a_barrier_inside_nested_tiles_is_cut_out(device):
    source = """@kernel void k(int *a, int *c) {
      for (int j = 0; j < 5; ++j; @tile(4, @outer, @inner))
        for (int i = 0; i < 6; ++i; @tile(4, @outer, @inner)) {
          a[6 * j + i] = 6 * j + i;
          @barrier;
          c[6 * j + i] = a[6 * j + (i ^ 1)];
        }
    }"""
    a, c = np.zeros((2, 30), np.int32)
    device.buildKernelFromString(source, "k")(a, c)
    assert np.array_equal(c, np.arange(30) ^ 1)
