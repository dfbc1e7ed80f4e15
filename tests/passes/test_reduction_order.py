"""A floating-point `@reduce` has the one order that the manual states, whatever runs it."""

import sys
from functools import partial

import numpy as np
import pytest

import okl_py as okl
from okl_py.passes.reduce import ordering
from tests.passes.steps.test_composing import applied, operator, specialized_on_warps
from tests.support import order, toolchains, warps
from tests.support.stages import all_steps_off

pytestmark = pytest.mark.long

SMALL = [(0, 4), (1, 1), (1000, 7), (2345, 300)]
"""Each size is a count of terms, and the block of the nests that have no constant one."""
LARGE = [(300_001, 33), (3_300_000, 600)]
"""These have more than 4096 tiles, and more than 4096 batches."""
GPU_MODES = [pytest.param(mode, marks=pytest.mark.gpu) for mode in ("CUDA", "OpenCL-GPU", "HIP-on-NVRTC", "HIP")]
GROUPING = [{"pack": 3}, {"coarsen": 2, "pack": 2}, {"coarsen": [2, 3]}]


def check(device, cases, sizes, props=None):
    kernel = device.buildKernelFromString(order.source(cases), "k", props)
    for n, width in sizes:
        order.check(kernel, cases, n, width)


@pytest.mark.parametrize(
    ("mode", "props", "sizes"),
    [
        ("Serial", {}, SMALL + LARGE),
        ("Serial", {"optimize": False}, SMALL),
        ("OpenMP", {"pack": 3, "coarsen": 2}, [*SMALL, LARGE[0]]),
        ("OpenCL", {}, LARGE[:1]),
        ("Check", {"compiler_flags": "-O0"}, SMALL),
    ],
)
def test_each_mode_has_the_order(mode, props, sizes):
    check(toolchains.device(mode), order.CASES, sizes, props)


@pytest.mark.parametrize("block", ["4", "width"])
def test_the_checker_finds_a_race_between_the_tiles_of_a_group(block):
    text = f"""@kernel void k(const int width, const int *to, float *y, float *total) {{
      for (int i = 0; i < 8; ++i; @tile({block}, @outer, @inner)) {{ y[to[i]] = i; @reduce *total += i; }} }}"""
    kernel = toolchains.device("Check").buildKernelFromString(text, "k", {"compiler_flags": "-O0"})
    with pytest.raises(okl.LaunchError, match="race"):
        kernel(4, np.int32([0, 1, 2, 3, 0, 5, 6, 7]), np.zeros(8, np.float32), np.zeros(1, np.float32))


def test_a_specialised_nest_has_the_order(serial):
    check(serial, [*order.ANY_BLOCKS, order.ROWS[-1]], [(100, 1), (2345, 45)], {"specialize": True, "pack": 2})


@pytest.mark.parametrize("threads", ["1", "3", "7"])
def test_the_count_of_threads_changes_nothing(threads):
    toolchains.device("OpenMP")
    toolchains.run(sys.executable, "-m", __name__, "OpenMP", env={"OMP_NUM_THREADS": threads})


def test_real_threads_have_the_order_and_do_not_race(tmp_path):
    toolchains.device("OpenCL")
    log, oclgrind = tmp_path / "log", toolchains.program("oclgrind")
    command = oclgrind, "--data-races", "--log", log, sys.executable, "-m", __name__, "OpenCL"
    toolchains.run(*command, env={"PYOPENCL_NO_CACHE": "1"})
    assert not log.read_text()


def on_warps(cases, props, folder):
    translation = okl.translate(order.source(cases), "CUDA", all_steps_off() | props)
    return partial(warps.Program([translation], folder).call, "k")


def test_the_cuda_output_has_the_order(tmp_path):
    call = on_warps(order.CASES, {}, tmp_path)
    for n, width in SMALL:
        order.check(call, order.CASES, n, width)


def test_a_launch_of_its_own_folds_many_totals(tmp_path):
    cases = order.ANY_BLOCKS[:1]
    call = on_warps(cases, {}, tmp_path)
    assert order.check(call, cases, 2 * 4096, 2) == ["_occa_k_0", "_occa_k_0_finish"]
    for n in (2 * 4096 + 1, 30_001):
        assert order.check(call, cases, n, 2) == ["_occa_k_0", "_occa_k_0_fold", "_occa_k_0_finish"]


@pytest.mark.parametrize("forced", GROUPING)
def test_steps_keep_the_order(forced, tmp_path):
    cases = order.CONSTANT_BLOCKS
    call = on_warps(cases, forced, tmp_path)
    for n in (1, 1000, 6001):
        assert {f"_occa_k_{nest}_tuned" for nest in range(4)} <= set(order.check(call, cases, n, 1))


@pytest.mark.parametrize("forced", GROUPING[:2])
def test_steps_keep_the_order_of_rows(forced, tmp_path):
    cases = order.ROWS[:3]
    call = on_warps(cases, forced, tmp_path)
    for n in (1, 6001):
        assert order.check(call, cases, n, 1) == [f"_occa_k_{nest}_tuned" for nest in range(3)]


@pytest.mark.parametrize("forced", [{"tensor_cores": True}, {"tensor_cores": True, "pack": 4, "coarsen": 2}])
def test_tensor_cores_keep_the_order(forced, tmp_path):
    text = operator(35, "@reduce *dot += sum; @reduce norms[e] -= sum;")
    translation = okl.translate(text, "CUDA", all_steps_off() | forced)
    assert applied(translation.info[0]) >= forced.keys()
    rng, dot, norms = np.random.default_rng(0), np.zeros(1), np.zeros(43)
    D, (u, v) = rng.standard_normal((35, 35)), rng.standard_normal((2, 43, 35))
    assert warps.Program([translation], tmp_path).call("k", 43, 35, D, u, v, dot, norms)[0] == "_occa_k_0_tuned"
    assert dot[0] == order.of_grid("+", v[:, None]) and (norms == -order.of_tiles("+", v[:, None])).all()


def test_steps_keep_the_order_of_a_specialised_nest(tmp_path):
    cases = order.ANY_BLOCKS[:1]
    call, _ = specialized_on_warps(order.source(cases), 45, all_steps_off() | GROUPING[1], tmp_path)
    assert order.check(call, cases, 2345, 45) == ["_occa_k_0_fixed_tuned", "_occa_k_0_finish"]


@pytest.mark.parametrize("mode", ["OpenMP", *GPU_MODES])
def test_every_contender_has_the_order(mode):
    cases, n = [order.OPERATOR], 300_001 if mode == "OpenMP" else 3_000_001
    kernel = toolchains.device(mode).buildKernelFromString(order.source(cases), "k", {"autotune": True})
    for _ in range(30):
        order.check(kernel, cases, n, 1)
    assert len(kernel.info[0]["contests"][0]["seconds_per_tile"]) > 2


def test_no_step_regroups_a_light_loop():
    (info,) = okl.translate(order.source(order.LIGHT[:1]), "CUDA", {"pack": 2, "coarsen": 2, "vectorize": 2}).info
    assert applied(info) == {"reduce"}


def test_tiles_share_totals_once_there_are_too_many(tmp_path, monkeypatch):
    def model(x, out, width):
        out[0] += order.of_grid("+", order.split("+", x, 2, 20), most_groups=50)

    monkeypatch.setattr(ordering, "MOST_STORED_TOTALS", 50)
    nest = """for (int e = 0; e < n / 40; ++e; @outer) for (int t = 0; t < 20; ++t; @inner)
      for (int j = 0; j < 2; ++j) @reduce *out += x[40 * e + 20 * j + t];"""
    cases = [order.Case("many tiles", "f4", nest, model)]
    call = on_warps(cases, {"pack": 3}, tmp_path)
    assert order.check(call, cases, 40 * 50, 1)[0] == "_occa_k_0_tuned"
    for tiles in (51, 177):
        assert order.check(call, cases, 40 * tiles, 1)[0] == "_occa_k_0"


@pytest.mark.parametrize("mode", ["Serial", *GPU_MODES])
def test_the_limit_on_stored_totals_is_that_of_the_manual(mode):
    check(toolchains.device(mode), order.ANY_BLOCKS[:1], [(2**24 + 2**20, 1)])


def test_a_recording_takes_its_scratch_memory_once(threaded_device, monkeypatch):
    device, cases, sizes = threaded_device, order.ANY_BLOCKS[:1], []
    kernel, x = device.buildKernelFromString(order.source(cases), "k"), np.float32(1 / np.arange(1, 7001))
    terms, totals, allocate = device.malloc(x), device.malloc(np.zeros(3, np.float32)), device._driver.allocate
    monkeypatch.setattr(device._driver, "allocate", lambda size: sizes.append(size) or allocate(size))
    with device.record() as recording:
        for at in range(3):
            kernel(5000 + 1000 * at, 1, terms, totals[at : at + 1])
    recording()
    assert sizes == [8192 * 8]
    assert np.asarray(totals).tolist() == [order.of_grid("+", x[:n, None, None]) for n in (5000, 6000, 7000)]


@pytest.mark.parametrize("mode", GPU_MODES)
@pytest.mark.parametrize("props", [{}, {"autotune": False}, {"optimize": False}, {"specialize": True}, *GROUPING])
def test_a_gpu_has_the_order(mode, props):
    check(toolchains.device(mode), order.CASES, SMALL + LARGE, props)


def solution(mode):
    side, steps = 70, 25
    path = toolchains.ROOT / "examples/conjugate_gradient.okl"
    kernel = toolchains.device(mode).buildKernel(path, "solve")
    b, (x, *others) = np.random.default_rng(0).random(side**2), np.zeros((4, side**2))
    kernel(side, steps, b, x, *others, squares := np.zeros(steps + 1), np.zeros(steps))
    assert 0 < squares[-1] < 10 * squares[0]
    return x.tobytes(), squares.tobytes()


@pytest.mark.parametrize("mode", ["OpenMP", "OpenCL", *GPU_MODES])
def test_conjugate_gradients_take_the_same_steps(mode):
    assert solution(mode) == solution("Serial")


if __name__ == "__main__":
    is_simulated = sys.argv[1] == "OpenCL"
    props = {"compiler_flags": "-cl-opt-disable"} if is_simulated else {}
    check(okl.Device(sys.argv[1]), order.CASES, [(900, 270)] if is_simulated else LARGE[:1], props)
