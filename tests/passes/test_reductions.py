"""`@reduce`, and `@atomic` as a reduction."""

import sys
import threading

import numpy as np
import pytest

import okl_py as okl
from tests.support import reductions, toolchains
from tests.support.stages import nest

pytestmark = pytest.mark.long

SIZES = [(0, 4), (3, 1), (999, 7), (9003, 300)]
TILED = "for (int i = 0; i < n; ++i; @tile(256, @outer, @inner))"
SUM = f"@kernel void k(const int n, const float *x, float *total) {{ {TILED} {{ @reduce *total += x[i]; }} }}"


@pytest.mark.parametrize(("mode", "seed"), [("Serial", 3), ("OpenMP", 4), ("OpenCL", 6)])
def test_gives_what_the_loops_give(mode, seed):
    """PoCL builds each nest again for each size, so it gets few."""
    sizes, shapes = (SIZES[2:3], slice(2, None, 3)) if mode == "OpenCL" else (SIZES, slice(None))
    reductions.check(toolchains.device(mode), seed, sizes, shapes=shapes)


def test_the_checker_finds_no_fault_in_a_reduction():
    reductions.check(toolchains.device("Check"), 0, SIZES[:3], {"compiler_flags": "-O0"})


def test_threads_do_not_race(tmp_path):
    toolchains.device("OpenCL")
    log, oclgrind = tmp_path / "log", toolchains.program("oclgrind")
    command = oclgrind, "--data-races", "--log", log, sys.executable, "-m", __name__
    toolchains.run(*command, env={"PYOPENCL_NO_CACHE": "1"})
    assert not log.read_text()


CORNERS = {
    "double s = 0; T{ @reduce s += V; } @reduce o[0] += s; @reduce o[1] = max(o[1], s);": [10, 4],
    "@shared int s[32]; T{ double *p = o + g; s[t] = g; @barrier; @reduce *p += s[31 - t]; }": [0, 32, 64, 96, 128],
    "double s[2] = {0, 1}; T{ for (int k = 0; k < 2; ++k) @reduce s[k] += k * V; } o[g] = s[1];": [1, 2, 3, 4, 5],
    "for (int k = 0; k < 3; ++k) T{ @reduce o[k] += k * V; }": [0, 10, 20],
    "if (g == 2) continue; T{ if (t == 3) continue; @reduce o[0] += 1; }": [4 * 31],
    "T{ double2 &p = *(double2 *) o; @reduce { p.x += V; p.y--; } }": [10, -160],
    "@exclusive double e = 1; T{ double v = 0; @reduce v += 2; @reduce e += v; } T{ @reduce *o += e; }": [480],
    "double s = 1; int k = 0; while (s < 500) { T{ @reduce s += 3; } ++k; } o[g] = k;": [6] * 5,
    "double _Complex s = 0; T{ @reduce s += CMPLX(V, 1); } o[g] = creal(s) + cimag(s);": [32, 33, 34, 35, 36],
    "for (int t = 0; t <= g; ++t; @inner) @reduce *o += 1;": [15],
}


def check_corners(device, flags):
    nests = "".join(nest(body.replace("V", "(g / 32.0)")).partition("{")[2][:-1] + "o += 6;" for body in CORNERS)
    text, results = f"@kernel void k(const int n, double *o) {{ {nests} }}", np.zeros((len(CORNERS), 6))
    device.buildKernelFromString(text, "k", {"compiler_flags": flags})(5, results)
    assert results.tolist() == [[*row, *[0] * (6 - len(row))] for row in CORNERS.values()]


@pytest.mark.parametrize("mode", ["OpenMP", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_a_reduction_may_stand_anywhere_in_a_nest(mode):
    check_corners(toolchains.device(mode), "" if mode == "CUDA" else "-O0")


def test_a_specialised_block_runs_the_same_grid(serial):
    text = """@kernel void k(const int width, double *sums) {
      for (int b = 0; b < 999; ++b; @outer) for (int t = 0; t < width; ++t; @inner)
        if (width > 3) { @reduce sums[0] += 1; } else sums[1 + b * width + t] = 2; }"""
    kernel, sums = serial.buildKernelFromString(text, "k", {"specialize": True}), np.zeros(1000)
    kernel(1, sums)
    kernel(5, sums)
    assert sums.tolist() == [5 * 999] + [2] * 999


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["CUDA", "OpenCL-GPU", "HIP-on-NVRTC", "HIP"])
def test_gives_what_the_loops_give_on_a_gpu(mode):
    for seed in range(3):
        reductions.check(toolchains.device(mode), seed, SIZES, {"specialize": seed == 2})


def test_cuda_and_hip_compile(tmp_path):
    toolchains.compile_cuda(okl.translate(reductions.source(0), "CUDA").source)
    toolchains.compile_hip(okl.translate(reductions.source(1), "HIP").source, tmp_path)


def test_every_run_gives_the_same_bits(device):
    """Several threads launch the kernel at once, on more tiles than there are groups. Then a recording does."""
    x = np.random.default_rng(0).standard_normal(2**23 + 2**20 + 77, np.float32)
    kernel, terms = device.buildKernelFromString(SUM, "k"), device.malloc(x)
    totals = [device.malloc(np.zeros(1, np.float32)) for _ in range(6)]
    threads = [threading.Thread(target=kernel, args=(x.size, terms, total)) for total in totals]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    with device.record() as recording:
        kernel(x.size, terms, totals[0])
    totals[0].fill(0)
    recording()
    (result,) = {float(total.item()) for total in totals}
    assert result == pytest.approx(x.sum(dtype=float), abs=0.02)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    script = (
        "import sys, numpy as np, okl_py as okl\n"
        "x, total = np.random.default_rng(0).standard_normal(10**6, np.float32), np.zeros(1, np.float32)\n"
        "okl.Device('OpenMP').buildKernelFromString(sys.argv[1], 'k')(x.size, x, total)\n"
        "print(total.tobytes().hex())"
    )
    toolchains.device("OpenMP")
    runs = [toolchains.run(sys.executable, "-c", script, SUM, env={"OMP_NUM_THREADS": count}) for count in "137"]
    assert len({run.stdout for run in runs}) == 1 and int(runs[0].stdout, 16)


@pytest.mark.gpu
def test_streams_and_graphs_have_partial_results_of_their_own(gpu):
    import cupy

    kernel, streams = gpu.buildKernelFromString(SUM, "k"), [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    inputs, totals = [cupy.full(2**22, at + 1, "f4") for at in range(3)], cupy.zeros((3, 1), "f4")
    cupy.cuda.Device().synchronize()
    with streams[0]:
        streams[0].begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        kernel(2**22, inputs[2], totals[2])
        graph = streams[0].end_capture()
    for _ in range(20):
        graph.launch(streams[2])
        for at in range(2):
            with streams[at]:
                kernel(2**22, inputs[at], totals[at])
    cupy.cuda.Device().synchronize()
    assert totals.ravel().tolist() == [20 * 2**22 * (at + 1) for at in range(3)]


def test_a_place_that_no_iteration_reaches_is_left_alone(device):
    text = f"""@kernel void k(const int n, double *absent, int *unused, double *sum) {{
      {TILED} {{ if (absent) {{ @reduce *absent += i; @atomic unused[1 / (n - 700)] += 1; }}
      @reduce *sum += 0.0; }} }}"""
    total = np.array([-0.0])
    device.buildKernelFromString(text, "k")(700, None, None, total)
    assert total.tobytes() == bytes(8)


def remark(body, parameters="const int n, @restrict int *a, @restrict int *b", props=None):
    steps = okl.translate(nest(body, parameters), "CUDA", props).info[0]["optimizations"]
    return next(step["reason"] for step in steps if step["step"] == "reduce")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("T{ @atomic a[0] += b[t]; }", "4096 groups"),
        ("T{ @atomic a[0] += t; @atomic a[1] = max(a[1], t); b[32 * g + t] = a[2]; }", "4096 groups"),
        ("T{ int *p = a + g; @atomic *p += t; }", "each block makes one"),
        ("T{ @atomic a[0] += t; } T{ b[t] = a[0]; }", "each block makes one"),
        ("T{ @atomic a[t] += t; }", "not the same across a block"),
        ("T{ if (t == 3) @atomic a[0] += t; }", "only one position"),
        ("T{ @atomic b[t] = a[0]++; }", "depends on the order"),
        ("T{ @atomic a[0] += 0.5; }", "would convert"),
        ("T{ @atomic a[0] += t; @atomic a[0] *= 2; }", "'a' might reach its place"),
    ],
)
def test_an_atomic_becomes_a_reduction_where_nothing_could_tell(body, reason):
    assert reason in remark(body)


def test_explain_shows_the_groups_and_the_second_launch(tmp_path):
    (tmp_path / "k.okl").write_text(SUM)
    text = toolchains.okl_command("explain", "-m", "OpenCL", tmp_path / "k.okl").stdout
    assert "one block for each group of tiles" in text and "_occa_k_0_finish" in text


def test_a_later_access_through_another_pointer_keeps_an_atomic():
    assert "@restrict would rule that out" in remark("T{ @atomic *a += 1; b[t] = 0; }", "const int n, int *a, int *b")
    assert "groups" in remark("T{ @atomic *a += b[t]; @atomic a[1] |= b[t]; }", "const int n, int *a, int *b")
    assert "optimisation is off" in remark("T{ @atomic *a += 1; }", props={"optimize": False})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T{ @reduce *x += t; } T{ a[t] = x[0]; }", "'x' is used before .* complete, which is when the nest ends"),
        ("T{ if (g + t == 0) x[0] = 0; @reduce *x += t; }", "'x' is used before"),
        ("float s = 0; T{ @reduce s += t; a[t] = s; }", "'s' is used before .* when its @inner loop ends"),
        ("@shared float s[4]; T{ @reduce s[0] += s[t % 4]; }", "'s' is used before"),
        ("T{ @reduce x[g] += 1; @reduce x[g] *= 2; }", "'x' is used before"),
        ("T{ @reduce x[t] += 1; }", "one place for the whole nest, or one for each block"),
        ("float s[4] = {0}; T{ @reduce s[t % 4] += 1; }", "one place for the whole nest, or one for each block"),
        ("T{ @reduce x[g / 2] += 1; }", "one place for the whole nest, or one for each block"),
        ("T{ @reduce x[a[g] % 2] += 1; }", "one place for the whole nest, or one for each block"),
        ("T{ @reduce x[a[g]] += 1; }", "one place for the whole nest, or one for each block"),
        ("for (int k = 0; k < n; ++k) T{ @reduce x[k] += 1; }", "one place for the whole nest"),
        ("T{ @reduce *x /= 2; }", "depends on the order"),
        ("T{ @reduce *a += 0.5f; }", "would convert from 'float' to 'int'"),
        ("T{ @reduce *x = 2; }", "@reduce applies to"),
        ("T{ @reduce a[t] = a[0]++; }", "@reduce applies to"),
        ("T{ @reduce *x = max(*x, *x + 1); }", "second read of the place"),
        ("T{ @reduce *x += blockIdx.x; }", "which this code would notice"),
        ("T{ @reduce n += 1; }", "const"),
        ("float s; T{ @reduce s += x[t]; } x[g] = s;", "nothing gives 's' a first value"),
        ("@shared int s[2]; T{ @reduce s[t % 2] += 1; } a[g] = s[0];", "nothing gives 's' a first value"),
        ("T{ add(x); }", "@reduce belongs in a @kernel"),
    ],
)
def test_misuse_is_an_error(body, message):
    helper = "void add(float *p) { @reduce *p += 1; }" * ("add(" in body)
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(nest(body, "const int n, int *a, float *x", helper), "Serial")


def test_the_checker_finds_a_read_through_another_pointer():
    device = toolchains.device("Check")
    kernel, x = device.buildKernelFromString(SUM, "k"), device.malloc(np.ones(300, np.float32))
    with pytest.raises(okl.LaunchError, match="race"):
        kernel(300, x, x[7:8])


if __name__ == "__main__":  # Under Oclgrind, with the seeds that are given.
    check_corners(oclgrind := okl.Device("OpenCL"), "-cl-opt-disable")
    for seed in map(int, sys.argv[1:] or range(3)):
        sizes = [(0, 4), (3, 1), (633, 270 if seed % 2 else 7)]
        reductions.check(oclgrind, seed, sizes, {"compiler_flags": "-cl-opt-disable"})


OPTIONAL = {"+": "*total += x[i]", "min": "*total = min(*total, x[i])", ">": "if (x[i] > *total) *total = x[i]"}


@pytest.mark.parametrize("update", OPTIONAL)
@pytest.mark.parametrize("mode", ["Serial", "OpenMP"])
@pytest.mark.parametrize("flag", ["-ffast-math", "-fno-signed-zeros", "-ffinite-math-only"])
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_place_without_terms_is_not_touched_under_fast_math(mode, update, flag, is_hidden, tmp_path):
    """A flag in a file of options stands for those of a program's own build, which the translator never sees."""
    (tmp_path / "flags").write_text(flag)
    props = {"compiler_flags": f"@{tmp_path / 'flags'}" if is_hidden else flag}
    source = SUM.replace("@reduce *total += x[i]", f"if (total) {{ @reduce {OPTIONAL[update]}; }}")
    kernel, x = toolchains.device(mode).buildKernelFromString(source, "k", props), np.float32(np.arange(1000) - 7)
    kernel(1000, x, None)
    kernel(1000, x, total := np.zeros(1, np.float32))
    assert total[0] == {"+": x.sum(), "min": -7, ">": 992}[update]


@pytest.mark.parametrize("written", ["label", "other"])
@pytest.mark.parametrize("inside", [False, True])
def test_an_index_from_memory_is_not_read_again(device, written, inside):
    """The index is read once, before or inside the constant loop, and then overwritten by either name of its array."""
    read = f"const int from = label[i]; {written}[i] = from + 1;"
    source = f"""@kernel void k(const int n, int *label, int *other, int *sums) {{ {TILED} {{
      {"" if inside else read}
      for (int d = 0; d < 2; ++d) {{ {read if inside else ""} @reduce sums[2 * from + d] += 1; }}
    }} }}"""
    label, sums = np.zeros(300, np.int32), np.zeros(6, np.int32)
    device.buildKernelFromString(source, "k")(300, label, label, sums)
    assert sums.tolist() == ([300, 0, 0, 300, 0, 0] if inside else [300, 300, 0, 0, 0, 0])
