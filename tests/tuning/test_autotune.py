"""`autotune`, and `tune` with no space, from the source to the results."""

import pickle
from collections import Counter

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.runtime.autotune import searching
from okl_py.runtime.autotune.contest import Contest
from okl_py.runtime.drivers.cuda_hip import nvrtc
from okl_py.runtime.drivers.cuda_hip.compilers import NvrtcFor
from okl_py.runtime.kernel import origin
from okl_py.tuning import steps
from okl_py.tuning.bench import Bench
from okl_py.tuning.results import key_of
from tests.support import toolchains

pytestmark = pytest.mark.long

NEST = """
  for (int e = 0; e < count; ++e; @outer) {
    @shared float s[P];
    for (int i = 0; i < P; ++i; @inner) s[i] = u[e * P + i];
    for (int i = 0; i < P; ++i; @inner) {
      float sum = 0;
      for (int j = 0; j < P; ++j) sum += D[j * P + i] * s[j];
      out[e * P + i] += sum;
    }
  }"""
SOURCE = f"""
#define P 10
#define PARAMETERS const int count, @restrict const float *D, @restrict const float *u, @restrict float *out
@kernel void once(PARAMETERS) {{ {NEST} }}
@kernel void twice(PARAMETERS) {{ {NEST} {NEST} }}"""
COUNT = 100_003
ROUNDS = 80
"""Enough for a contest in which thirteen contenders are all close."""
AUTOTUNE = {"autotune": True}


@pytest.fixture
def path(tmp_path, empty_cache):
    (tmp_path / "k.okl").write_text(SOURCE)
    return tmp_path / "k.okl"


def problem(device):
    """The arguments, and what one nest adds. Small integers keep every sum exact."""
    random = np.random.default_rng(0)
    D, u = (random.integers(0, 4, shape).astype("f") for shape in ((10, 10), (COUNT, 10)))
    return (COUNT, device.malloc(D), device.malloc(u), device.malloc(0 * u)), (u @ D).ravel()


def contests(kernel):
    return [contest for nest in kernel.info for contest in nest["contests"]]


@pytest.mark.parametrize(("name", "nests"), [("once", 1), ("twice", 2)])
def test_every_launch_runs_once_and_the_winner_is_remembered(device, path, name, nests):
    kernel, (arguments, added) = device.buildKernel(path, name, AUTOTUNE), problem(device)
    for _ in range(ROUNDS):
        kernel(*arguments)
        device.finish()
    assert (arguments[-1].to_ndarray() == ROUNDS * nests * added).all()
    decided = contests(kernel)
    assert len(decided) == nests
    for contest in decided:
        assert contest["winner"] is not None and len(contest["seconds_per_tile"]) > 1
        assert all(0 < seconds < 1e-4 for times in contest["seconds_per_tile"].values() for seconds in times)
    for again in (device.buildKernel(path, name, AUTOTUNE), pickle.loads(pickle.dumps(kernel))):
        again(*arguments)
        assert contests(again) == decided


def test_the_environment_sets_the_default(serial, path, monkeypatch):
    for text, wanted in {"": None, "auto": None, "0": False, "1": True, "background": "background"}.items():
        monkeypatch.setenv("OKL_AUTOTUNE", text)
        assert Options.parse({}, "CUDA").autotune == wanted
        assert Options.parse({"autotune": False}, "CUDA").autotune is False
    assert serial.buildKernel(path, "once").info[0]["contests"] == []
    monkeypatch.delenv("OKL_AUTOTUNE")
    assert serial.buildKernel(path, "once").info[0]["contests"] == []
    assert "contests" not in toolchains.device("OpenCL").buildKernel(path, "once").info[0]
    monkeypatch.setenv("OKL_AUTOTUNE", "0")
    assert "contests" not in serial.buildKernel(path, "once").info[0]


def test_a_gpu_measures_by_default(gpu, path):
    kernel, (arguments, added) = gpu.buildKernel(path, "once"), problem(gpu)
    assert len(kernel.info[0]["contenders"]) == 1 and "_tuned" not in kernel.source
    with gpu.record() as step:
        kernel(*arguments)
    step()
    gpu.finish_tuning()
    for _ in range(ROUNDS):
        step()
        gpu.finish()
    assert (arguments[-1].to_ndarray() == (1 + ROUNDS) * added).all()
    (contest,) = contests(kernel)
    assert contest["winner"] is not None and len(contest["seconds_per_tile"]) > 1 and not step._open_choices


AWKWARD = {
    "host variables": """
        const int first = n / 7;
        float weights[3] = {0.3f, 0.5f, x};
        struct { float a; int b; } pair = {x * x, 3};
        const float *moved = u + 10;
        for (int e = first; e < n; ++e; @outer)
          for (int i = 0; i < 10; ++i; @inner)
            out[10 * e + 9 - i] += weights[i % pair.b] * moved[10 * e + i] + pair.a;""",
    "more tiles along y than one launch takes": """
        for (int e = 0; e < n; ++e; @outer)
          for (int f = 0; f < 2; ++f; @outer)
            for (int i = 0; i < 5; ++i; @inner) out[10 * e + 5 * f + i] += x * u[10 * e + i] * u[f];""",
    "a loop in host code": """
        for (int turn = 1; turn < 3; ++turn)
          for (int e = 0; e < n / turn; ++e; @outer)
            for (int i = 0; i < 10; ++i; @inner) out[10 * e + i] += turn * x * u[10 * e + 9 - i];""",
    "a bound that is undefined for the host": """
        for (int e = 0; e < n; ++e; @outer)
          for (int i = 0; i < 10; ++i; @inner)
            if (width > 20 && e < 1 << (width - 20)) out[10 * e + i] += x * u[10 * e + 9 - i];""",
    "a specialised block": """
        for (int e = 0; e < n; ++e; @outer)
          for (int i = 0; i < width; ++i; @inner)
            for (int j = 0; j < width; ++j) out[width * e + i] += x * u[width * e + j] * u[j + i];""",
}


@pytest.mark.parametrize("case", AWKWARD)
def test_every_contender_gives_the_bits_of_the_nest_as_written(device, case):
    source = f"@kernel void k(int n, int width, float x, const float *u, float *out) {{ {AWKWARD[case]} }}"
    few = {"unroll_trips": 1, "pad": 0, "pack": 0 if device._driver.is_gpu else 1, "specialize": True}
    kernel = device.buildModuleFromString(source, AUTOTUNE | few).k
    plain, n = device.buildKernelFromString(source, "k", {"optimize": False}), 70_001
    u, ours, right = map(device.malloc, np.random.default_rng(0).random((3, 10 * n + 10), "f"))
    ours.copy_from(right)
    for _ in range(ROUNDS):
        kernel(n, 10, 0.1, u, ours)
        plain(n, 10, 0.1, u, right)
        device.finish()
    assert ours.to_ndarray().tobytes() == right.to_ndarray().tobytes()
    (nest,) = kernel.info[0]["variants"] or kernel.info
    assert nest["contests"] and len(nest["contenders"]) > 1
    for contest in nest["contests"]:
        assert contest["winner"] is not None and len(contest["seconds_per_tile"]) == len(nest["contenders"])


def test_a_hint_takes_its_block_out_of_a_settled_contest_and_leaves_the_others(threaded_device):
    nest = AWKWARD["a specialised block"]
    source = f"@kernel void k(int n, int width, float x, const float *u, float *out) {{ {nest} }}"
    few = {"unroll_trips": 1, "pad": 0, "pack": 1, "coarsen": 1, "prefetch": False, "block_shape": False}
    kernel, n = threaded_device.buildKernelFromString(source, "k", AUTOTUNE | few), 1000
    u, out = map(threaded_device.malloc, (np.ones(10 * n + 10, "f"), np.zeros(10 * n, "f")))

    def blocks_with_contests(width):
        for _ in range(ROUNDS):
            kernel(n, width, 1, u, out)
            threaded_device.finish()
        return [variant["block"] for variant in kernel.info[0]["variants"] if variant["contests"]]

    assert blocks_with_contests(10) == [] and contests(kernel)[0]["winner"] is not None
    kernel.inner_dim_hint(10)
    assert (blocks_with_contests(5), blocks_with_contests(10)) == ([], [[10, 1, 1]])
    assert (out.to_ndarray() == ROUNDS * (20 + 5 * (np.arange(10 * n) < 5 * n))).all()


UPDATE = """@kernel void k(const int n, const float *x, float *y) {
  for (int j = 0; j < n; ++j; @outer)
    for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {
      y[i + n * j] = 1;
      y[i + n * j] = 1 + x[i + n * j];
    }
}"""


def test_a_contender_gives_way_to_the_nest_as_written_where_arrays_overlap(threaded_device, empty_cache, monkeypatch):
    """The first contender delays the first store, so in place it would give 1 + 5. It is made to win."""
    monkeypatch.setattr(Contest, "leader", property(lambda contest: min(max(contest.times), 1)))
    others_off = {"pack": 1, "coarsen": 1, "prefetch": False, "min_blocks": 0}
    kernel, n = threaded_device.buildKernelFromString(UPDATE, "k", AUTOTUNE | others_off), 200
    assert kernel.info[0]["contenders"][1]["properties"]["iterations"]
    fives = np.full(n * n, 5, "f")
    x, y = threaded_device.malloc(fives), threaded_device.malloc(fives)

    def results(given):
        y.copy_from(fives)
        kernel(n, given, y)
        return set(y.to_ndarray())

    for _ in range(ROUNDS):
        assert results(y) == {2}
    assert [contest["winner"] for contest in contests(kernel)] == [1]
    assert [results(given) for given in (x, y, x)] == [{6}, {2}, {6}]
    for given, symbol in ((x, "_occa_k_0_tuned"), (y, "_occa_k_0")):
        with threaded_device.profile() as profile:
            kernel(n, given, y)
        assert list(profile.kernels["k"].variants) == [symbol]


def test_the_search_asks_nvrtc_about_the_very_binaries_that_it_delivers(empty_cache, monkeypatch):
    toolchains.compile_cuda("")
    compiler = pickle.loads(pickle.dumps(NvrtcFor(nvrtc.for_architecture("sm_90"), "sm_90")))
    compile, sources = nvrtc.Nvrtc.compile, Counter()
    monkeypatch.setattr(nvrtc.Nvrtc, "compile", lambda *given: sources.update([given[1]]) or compile(*given))
    options = Options(arch="sm_90", autotune=True, pack=1, unroll_trips=1, prefetch=False, post_updates=False)
    job = searching.Job("key", compiler, "CUDA", "k.okl", SOURCE, "twice", options, None, "_occa_twice_1", {})
    found = list(searching.search(job, threads=2))
    assert 1 < len(found) <= len(sources) <= len(found) + 5 and set(sources.values()) == {1}
    for contender, built in found:
        assert built.loadable.source in sources and contender.info["symbol"].encode() in built.binary
        assert contender.info["registers"] > 0
    again = [contender for contender, _ in searching.search(job, threads=1)]
    assert again == [contender for contender, _ in found] and set(sources.values()) == {1}


def test_a_warning_is_given_once(serial, empty_cache):
    with pytest.warns(okl.OklWarning, match="mind") as given:
        serial.buildKernelFromString(f"#warning mind\n{SOURCE}", "once", AUTOTUNE | {"pack": 1, "unroll_trips": 1})
    assert len(given) == 1


def test_a_queue_without_profiling_runs_the_best_known(path):
    driver = toolchains.device("OpenCL")._driver
    device = okl.Device(queue=driver.cl.CommandQueue(driver.context))
    kernel, (arguments, added) = device.buildKernel(path, "once", AUTOTUNE), problem(device)
    for _ in range(15):
        kernel(*arguments)
    assert (arguments[-1].to_ndarray() == 15 * added).all()
    assert not any(contests(kernel)[0]["seconds_per_tile"].values())


def test_a_graph_is_captured_in_the_middle_of_a_contest(gpu, path):
    import cupy

    kernel, (arguments, added) = gpu.buildKernel(path, "once", AUTOTUNE), problem(gpu)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(11):
            kernel(*arguments)
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        for _ in range(5):
            kernel(*arguments)
        graph = stream.end_capture()
        graph.launch(stream)
        for _ in range(ROUNDS):
            kernel(*arguments)
            stream.synchronize()
    assert (arguments[-1].to_ndarray() == (16 + ROUNDS) * added).all()
    assert contests(kernel)[0]["winner"] is not None


def test_tune_with_no_space_searches_the_contenders_and_the_best_ones_neighbours(device, path, monkeypatch):
    contenders = [each["properties"] for each in device.buildKernel(path, "once", AUTOTUNE).info[0]["contenders"]]
    fastest = origin(device.buildKernel(path, "once", contenders[-1] | {"autotune": False}))[0].options

    def time(bench, kernel):
        options = origin(kernel)[0].options
        assert not options.autotune
        return 1 if options == fastest else 2

    monkeypatch.setattr(Bench, "time", time)
    monkeypatch.setenv("OKL_AUTOTUNE", "1")
    arguments, added = problem(device)
    tuned = okl.tune(path, "once", arguments, device=device, repeats=1, quiet=True)
    keys = [key_of(result.config) for result in tuned.results]
    assert keys == list(dict.fromkeys(map(key_of, [{}, *contenders, *steps.neighbours(contenders[-1])])))
    assert len(keys) > len(contenders) + 1 and not any(result.problem for result in tuned.results)
    assert tuned.props == contenders[-1]
    tuned(*arguments)
    assert (arguments[-1].to_ndarray() == added).all()


def test_tune_says_when_there_is_nothing_to_search(serial, tmp_path):
    (path := tmp_path / "k.okl").write_text(
        "@kernel void k(int *x) { for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < 1; ++i; @inner) x[0] = 1; }"
    )
    with pytest.warns(okl.OklWarning, match="no variants to try"):
        tuned = okl.tune(path, "k", (np.zeros(1, "i"),), props=AUTOTUNE, device=serial, quiet=True)
    assert len(tuned.results) == 1 and tuned.props == {"autotune": False}
    with pytest.raises(okl.TranslationError, match="cannot be tuned"):
        okl.tune(path, "k", (np.zeros(1, "i"),), {"autotune": [False, True]}, device=serial)


def test_neighbours_are_one_step_away():
    found = [(config["coarsen"], config["pack"]) for config in steps.neighbours({"coarsen": [4, 1], "pack": 5})]
    assert found == [([3, 1], 5), ([6, 1], 5), ([4, 2], 5), ([4, 1], 4), ([4, 1], 6)]
