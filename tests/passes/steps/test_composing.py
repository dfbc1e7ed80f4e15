"""The steps go together with reductions and with specialising."""

from types import SimpleNamespace

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.loadable import Specialization
from okl_py.translation.one_kernel import translate_kernel
from tests.support import toolchains, warps
from tests.support.stages import after, start

pytestmark = pytest.mark.long

OPERATOR = """@kernel void k(const int n, const int width, @restrict const double *D, @restrict const double *u,
               @restrict double *v, @restrict double *dot, @restrict double *norms) {
  for (int e = 0; e < n; ++e; @outer) {
    @shared double s[64];
    for (int t = 0; t < WIDTH; ++t; @inner) s[t] = u[WIDTH * e + t];
    for (int t = 0; t < WIDTH; ++t; @inner) {
      double sum = 0;
      for (int j = 0; j < WIDTH; ++j) sum += D[WIDTH * j + t] * s[j];
      v[WIDTH * e + t] = sum;
      FUSED
    }
  }
}"""
DOT = "@reduce *dot += sum * s[t];"
NORMS = "@reduce norms[e] += sum * sum;"
ATOMIC_DOT = "@atomic *dot += sum * s[t];"
GROUPING = {"coarsen", "pack", "tensor_cores"}
OFF = {"pack": 1, "coarsen": 1, "tensor_cores": False}


def operator(width, fused):
    return OPERATOR.replace("WIDTH", str(width)).replace("FUSED", fused)


def applied(info):
    return {each["step"] for each in info["optimizations"] if each["applied"]}


def check_operator(call, n, width, fused):
    """Whole numbers give the same sums in any order."""
    rng = np.random.default_rng(n)
    D, u = (rng.integers(-4, 5, shape).astype(float) for shape in ((width, width), (n, width)))
    v, dot, norms = np.zeros_like(u), np.array([3.0]), np.ones(n)
    result = call(n, width, D, u, v, dot, norms)
    assert (v == u @ D).all()
    assert dot[0] == 3 + ((u * v).sum() if "dot" in fused else 0)
    assert (norms == 1 + ((v * v).sum(axis=1) if NORMS in fused else 0)).all()
    return result


@pytest.mark.parametrize("fused", [DOT, NORMS, ATOMIC_DOT])
def test_the_search_groups_the_tiles_of_an_operator_that_reduces(fused):
    (info,) = okl.translate(operator(35, fused), "CUDA").info
    assert "reduce" in applied(info) and applied(info) & GROUPING


@pytest.mark.parametrize(
    ("width", "fused", "forced"),
    [
        (35, DOT + NORMS, {"pack": 3, "coarsen": 2}),
        (32, DOT + NORMS, {"pack": 3, "coarsen": 2}),
        (35, DOT + NORMS, {"tensor_cores": True}),  # This adds threads, which must add no terms.
        (32, ATOMIC_DOT + NORMS, {"tensor_cores": True, "pack": 4}),
    ],
)
def test_forced_steps_keep_the_sums(width, fused, forced, tmp_path):
    translation = okl.translate(operator(width, fused), "CUDA", OFF | forced)
    assert applied(translation.info[0]) >= {"reduce", *forced}
    program = warps.Program([translation], tmp_path)
    for n in (1, 6, 29):
        symbols = check_operator(lambda *arguments: program.call("k", *arguments), n, width, fused)
        assert symbols == ["_occa_k_0_tuned", *(["_occa_k_0_finish"] if DOT in fused else [])]


@pytest.mark.parametrize(("rows", "columns"), [(1, 9001), (3, 3000), (70, 70), (5000, 1)])
def test_a_grouped_grid_has_no_more_totals_than_are_added_up(rows, columns, tmp_path):
    text = """@kernel void k(const int rows, const int columns, double *sum) {
      for (int y = 0; y < rows; ++y; @outer) for (int x = 0; x < columns; ++x; @outer)
        for (int t = 0; t < 1; ++t; @inner) for (int j = 0; j < 2; ++j) @reduce *sum += y * columns + x; }"""
    program = warps.Program([okl.translate(text, "CUDA", OFF | {"coarsen": [2, 1]})], tmp_path)
    assert program.call("k", rows, columns, total := np.zeros(1))[0] == "_occa_k_0_tuned"
    assert total[0] == 2 * sum(range(rows * columns))


@pytest.mark.parametrize("fused", [DOT, NORMS])
def test_a_floating_point_reduce_has_a_contest(fused):
    compilation = after("tune", start(operator(35, fused), props={"autotune": True}, may_hold_contests=True))
    assert compilation.kernels[0].nests[0].contest


LIGHT = """@kernel void k(const int n, const int *x, int *y, TYPE *total) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { STORE @reduce *total += x[i]; } }"""


@pytest.mark.parametrize("store", ["", "y[i] = x[i];"])
def test_wide_accesses_go_with_a_reduction_in_any_order(threaded_device, store):
    def light(type):
        return LIGHT.replace("TYPE", type).replace("STORE", store)

    def steps(type, props):
        return applied(okl.translate(light(type), "CUDA", props).info[0])

    assert steps("int", {"vectorize": 4}) == {"reduce", "vectorize"}
    assert steps("int", {}) == steps("float", {"vectorize": 4}) == {"reduce"}
    kernel = threaded_device.buildKernelFromString(light("int"), "k", {"vectorize": 4})
    x, y, total = np.arange(1001, dtype=np.int32), np.zeros(1001, np.int32), np.zeros(1, np.int32)
    kernel(x.size, x, y, total)
    assert total[0] == x.sum() and (y == (x if store else 0)).all()


def specialized_on_warps(text, width, props, folder):
    """A function that calls the kernel as the runtime would, and the report on the nest for this block."""
    source, options = Source("k.okl", text), Options.parse(props, "CUDA")
    generic, _ = translate_kernel(source, "k", "CUDA", options)
    replaced = [entry for entry in generic.entries if entry.block is None][-1].symbol
    fixed, _ = translate_kernel(source, "k", "CUDA", options, Specialization(replaced, (width, 1, 1), None))
    units = [SimpleNamespace(source=each.source, launcher=lambda _: "") for each in (generic, fixed)]
    program = warps.Program(units, folder)

    def host_code(loadable):
        exec(loadable.launcher.source, names := {"scratch": program.scratch})
        return names[loadable.launcher.name]

    def call(*arguments):
        launches = []
        for launch in host_code(generic)(*(a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments)):
            launches += host_code(fixed)(*launch[3]) if launch[0] == replaced else [launch]
        return program.run(launches)

    return call, fixed.info[0]


@pytest.mark.parametrize("fused", ["", DOT])
def test_the_search_tunes_a_specialised_nest_as_it_does_a_constant_one(fused, tmp_path):
    call, info = specialized_on_warps(operator("width", fused), 35, {}, tmp_path)
    assert applied(info) & GROUPING
    assert applied(info) == applied(okl.translate(operator(35, fused), "CUDA").info[0]) | {"specialize"}
    assert check_operator(call, 5, 35, fused)[0] == "_occa_k_0_fixed"


@pytest.mark.parametrize("forced", [{"pack": 3}, {"coarsen": 2, "tensor_cores": True}])
def test_a_specialised_nest_takes_steps_that_need_a_constant_block(forced, tmp_path):
    call, info = specialized_on_warps(operator("width", DOT + NORMS), 35, OFF | forced, tmp_path)
    assert applied(info) >= forced.keys()
    assert check_operator(call, 11, 35, DOT + NORMS) == ["_occa_k_0_fixed_tuned", "_occa_k_0_finish"]


def test_a_specialised_nest_leaves_a_total_for_a_reduce_that_it_has_lost(tmp_path):
    text = """@kernel void k(const int width, double *sums) {
      for (int b = 0; b < 9; ++b; @outer) for (int t = 0; t < width; ++t; @inner) {
        if (width > 3) @reduce sums[0] += 1;
        @reduce sums[1] += 1;
      } }"""
    call, _ = specialized_on_warps(text, 2, {}, tmp_path)
    call(2, sums := np.zeros(2))
    assert sums.tolist() == [0, 18]


def test_a_grid_that_took_several_launches_is_run_once(tmp_path):
    text = """@kernel void k(const int n, const int width, int *x) {
      for (int y = 0; y < n; ++y; @outer) for (int b = 0; b < 1; ++b; @outer)
        for (int t = 0; t < width; ++t; @inner) x[y * width + t] += 1; }"""
    call, _ = specialized_on_warps(text, 1, OFF, tmp_path)
    assert call(70_000, 1, x := np.zeros(70_000, np.int32)) == ["_occa_k_0_fixed"] * 2
    assert (x == 1).all()


@pytest.mark.parametrize("forced", [{}, {"pack": 3}, {"coarsen": 2}, {"vectorize": 2}, {"persistent": True}])
def test_a_specialised_nest_gets_the_variables_of_the_host(device, forced):
    text = """typedef struct { int count; float scale; } Sizes;
    @kernel void k(const int n, const int width, float *x) {
      Sizes sizes = {n, 2};
      const int offsets[2] = {1, n}, three = 3;
      for (int blocks = (n + width - 1) / width, sweep = 0; sweep < 2; ++sweep, x += n)
        for (int b = 0; b < blocks; ++b; @outer) for (int t = 0; t < width; ++t; @inner)
          if (b * width + t < sizes.count) x[b * width + t] += three * sizes.scale + offsets[sweep];
    }"""
    kernel = device.buildKernelFromString(text, "k", {"specialize": True, **forced})
    kernel(50, 8, x := np.zeros((2, 50), np.float32))
    assert (x == [[7], [56]]).all()


def test_a_specialised_nest_can_be_recorded_and_profiled(device):
    kernel = device.buildKernelFromString(operator("width", DOT), "k", {"specialize": True, "pack": 2})

    def replayed(*arguments):
        memories = [device.malloc(each) if isinstance(each, np.ndarray) else each for each in arguments]
        with device.record() as recording:
            kernel(*memories)
        recording()
        for array, memory in zip(arguments[4:], memories[4:], strict=True):
            memory.copy_to(array)

    check_operator(replayed, 7, 5, DOT)
    with device.profile():
        check_operator(kernel, 7, 5, DOT)


def test_kernel_info_says_what_the_steps_made_of_a_specialised_nest(serial):
    kernel = serial.buildKernelFromString(operator("width", DOT), "k", {"specialize": True, "pack": 2})
    check_operator(kernel, 7, 5, DOT)
    (variant,) = kernel.info[0]["variants"]
    assert variant["block"] == [5, 1, 1] and applied(variant) >= {"specialize", "reduce", "pack"}


@pytest.mark.gpu
@pytest.mark.parametrize("width", [35, "width"])
def test_a_searched_operator_gives_the_same_bits_in_every_run(width):
    kernel = toolchains.device("CUDA").buildKernelFromString(operator(width, DOT + NORMS), "k", {"specialize": True})
    for n in (100, 200_003):
        check_operator(kernel, n, 35, DOT + NORMS)
    D, u = np.random.default_rng(0).random((35, 35)), np.random.default_rng(1).random((200_003, 35))
    dots = np.zeros((5, 1))
    for dot in dots:
        kernel(len(u), 35, D, u, np.empty_like(u), dot, np.zeros(len(u)))
    assert len(set(dots.ravel())) == 1
