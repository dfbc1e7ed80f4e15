"""The runtime as a guest in the user's process: forks, pickles, threads, the floating-point state, and the disk."""

import gc
import multiprocessing
import os
import pickle
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers.cpu import openmp
from tests.support import toolchains

pytestmark = pytest.mark.long

SOURCE = "@kernel void k(int n, int *x) { for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) x[i] += 1; }"
NATIVE = {"okl/enabled": False}
PRELUDE = f"""
import ctypes, multiprocessing, os, resource, sys, numpy as np, okl_py as okl
SOURCE, x = {SOURCE!r}, np.zeros(200_000, np.int32)
def work(kernel):
    try:
        kernel(x.size, x)
    except okl.OklError as error:
        return str(error)
    return set(x.tolist())
"""


def in_a_process(program, **environment):
    return toolchains.run(sys.executable, "-c", PRELUDE + program, env=environment, timeout=120).stdout


# Forks and pickles

FORK = """
device = okl.Device("{mode}")
kernel = device.buildKernelFromString(SOURCE, "k")
memory = device.malloc(x)
kernel(x.size, memory)
work(kernel)
def inherited():
    return work(kernel)
def fast():
    try:
        kernel(x.size, memory)
    except okl.OklError as error:
        return str(error)
    return set(memory.to_ndarray().tolist())
with multiprocessing.get_context("fork").Pool(1) as pool:
    for task in ((inherited, ()), (work, (kernel,)), (fast, ())):
        print(pool.apply_async(*task).get(60))
print(work(kernel))
"""


@pytest.mark.parametrize("mode", ["Serial", "OpenMP", "Check"])
def test_a_forked_child_launches_on_the_cpu(mode):
    toolchains.device(mode)
    assert in_a_process(FORK.format(mode=mode), OMP_NUM_THREADS="3").split() == ["{2}", "{3}", "{2}", "{2}"]


@pytest.mark.parametrize("mode", ["OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_a_forked_child_gets_a_clear_error_elsewhere(mode):
    toolchains.device(mode)
    *in_child, in_parent = in_a_process(FORK.format(mode=mode)).splitlines()
    assert [f"{mode} cannot be used in a process that was forked" in line for line in in_child] == [True] * 3
    assert in_parent == "{2}"


def launched(*kernels):
    memory = kernels[0].device.malloc(np.zeros(4, np.int32))
    for kernel in kernels:
        kernel(4, memory)
    return memory.to_ndarray().tolist()


@pytest.mark.parametrize("mode", ["OpenMP", "OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_kernels_go_to_a_spawned_process_as_they_were_built(mode, tmp_path):
    device, kernels = toolchains.device(mode), []
    for step in (1, 10):
        (tmp_path / "step.h").write_text(f"#define STEP {step}")
        (tmp_path / "k.okl").write_text('#include "step.h"\n' + SOURCE.replace("+= 1", "+= STEP"))
        kernels.append(device.buildKernel(tmp_path / "k.okl", "k"))
    (tmp_path / "step.h").unlink()
    assert launched(*kernels) == [11] * 4
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(launched, *kernels).result(120) == [11] * 4


def test_a_pickled_kernel_keeps_its_hints_and_its_dims():
    device = toolchains.device("OpenCL")
    hinted = device.buildKernelFromString(SOURCE.replace("tile(64", "tile(n"), "k")
    hinted.inner_dim_hint(4)
    text = "__kernel void k(int n, __global int *x) { x[get_global_id(0)] += n; }"
    native = device.buildKernelFromString(text, "k", NATIVE)
    native.set_run_dims(1, 3)
    hinted, native = (pickle.loads(pickle.dumps(kernel)) for kernel in (hinted, native))
    assert [each["block"] for each in hinted.info[0]["variants"]] == [[4, 1, 1]]
    assert launched(hinted, native) == [5, 5, 5, 1]


def test_a_kernel_from_another_machine_is_built_again(serial, monkeypatch):
    pickled = pickle.dumps(serial.buildKernelFromString(SOURCE, "k"))
    monkeypatch.setattr(serial._driver, "identity", "yet another processor")
    with monkeypatch.context() as patch:
        patch.setenv("OKL_CXX", "no-such-compiler")
        unavailable = pickle.loads(pickled)
    with pytest.raises(okl.DeviceError, match="no-such-compiler"):
        unavailable(4, None)
    assert launched(pickle.loads(pickled)) == [1] * 4


# The state of the process


@pytest.mark.parametrize("flags", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations"])
def test_fast_math_leaves_subnormals_alone(serial, flags):
    program = f"""
work(okl.Device("Serial").buildKernelFromString(SOURCE, "k", {{"compiler_flags": "{flags}"}}))
print((np.array([1], np.uint64).view("d") * 2.0).view(np.uint64))"""
    assert in_a_process(program) == "[2]\n"


@pytest.mark.parametrize(
    ("setting", "spins"), [({}, 0), ({"OMP_WAIT_POLICY": "active"}, 30_000_000_000), ({"GOMP_SPINCOUNT": "7"}, 7)]
)
def test_openmp_threads_do_not_spin_unless_the_user_chooses(setting, spins, monkeypatch):
    toolchains.device("OpenMP")
    monkeypatch.delenv("OMP_WAIT_POLICY")
    program = """
work(okl.Device("OpenMP").buildKernelFromString(SOURCE, "k"))
os.system("env | grep -c -e ^OMP_WAIT -e ^GOMP_SPIN")"""
    environment = {"OMP_DISPLAY_ENV": "verbose", "OKL_CXX": toolchains.program("g++"), **setting}
    result = toolchains.run(sys.executable, "-c", PRELUDE + program, env=environment)
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr
    assert int(result.stdout) == len(setting)


def test_loaded_kernels_are_told_apart_and_hold_no_files(serial):
    before = len(os.listdir("/proc/self/fd"))
    kernels = [serial.buildKernelFromString(SOURCE.replace("+= 1", f"+= {step}"), "k") for step in (100, 200, 400)]
    assert [launched(kernel)[0] for kernel in kernels] == [100, 200, 400]
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_cached_kernel_needs_no_temporary_folder(serial, empty_cache, monkeypatch):
    source = SOURCE.replace("+= 1", "+= 77")
    in_a_process(f"okl.Device('Serial').buildKernelFromString({source!r}, 'k')")
    monkeypatch.setattr("tempfile.tempdir", str(empty_cache / "absent"))
    assert launched(serial.buildKernelFromString(source, "k")) == [77] * 4
    with pytest.raises(okl.BuildError, match="TMPDIR"):
        serial.buildKernelFromString(SOURCE, "k")


def test_loading_needs_no_memfd_and_no_cache_and_leaves_no_file(serial, tmp_path, monkeypatch):
    """conda-forge's Python has no os.memfd_create."""
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv("OKL_CACHE_DIR", os.devnull)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert launched(serial.buildKernelFromString(SOURCE.replace("+= 1", "+= 78"), "k")) == [78] * 4
    assert not list(tmp_path.iterdir())


def test_a_folder_that_forbids_execution_is_passed_over(serial, empty_cache, monkeypatch):
    def load_from_the_cache_alone(path, binary, load=openmp.load):
        if not Path(path).is_relative_to(empty_cache):
            raise OSError(f"{path}: failed to map segment from shared object")
        return load(path, binary)

    monkeypatch.setattr(openmp, "load", load_from_the_cache_alone)
    assert launched(serial.buildKernelFromString(SOURCE.replace("+= 1", "+= 79"), "k")) == [79] * 4
    monkeypatch.setenv("OKL_CACHE_DIR", os.devnull)
    with pytest.raises(okl.BuildError, match=r"(?s)set TMPDIR.*failed to map segment"):
        serial.buildKernelFromString(SOURCE.replace("+= 1", "+= 80"), "k")


def mapped_kernels():
    gc.collect()
    return {line.split()[5] for line in Path("/proc/self/maps").read_text().splitlines() if "/okl-" in line}


@pytest.mark.parametrize("mode", ["Serial", "OpenMP", "Check"])
def test_a_kernel_is_unloaded_once_no_kernel_or_recording_needs_it(mode):
    device = toolchains.device(mode)
    launched(device.buildKernelFromString(SOURCE, "k"))  # The checker stays, and this loads it.
    before, memory = mapped_kernels(), device.zeros(4, np.int32)
    kernel, twin = (device.buildKernelFromString(SOURCE.replace("+= 1", "+= 81"), "k") for _ in range(2))
    (library,) = mapped_kernels() - before
    twin(4, memory)
    with device.record() as step:
        kernel(4, memory)
    del kernel, twin
    assert library in mapped_kernels()
    step()
    del step
    assert library not in mapped_kernels()
    assert memory.to_ndarray().tolist() == [162] * 4


def test_a_dropped_opencl_kernel_releases_its_program():
    device = toolchains.device("OpenCL")
    gc.collect()
    before = len(device._driver._programs)
    for step in (82, 83, 84):
        assert launched(device.buildKernelFromString(SOURCE.replace("+= 1", f"+= {step}"), "k")) == [step] * 4
    gc.collect()
    assert len(device._driver._programs) <= before + 1


def test_a_destructor_may_launch_a_kernel_that_is_collected_with_it(serial):
    program = """
import gc
class Solver:
    def __init__(self):
        self.cycle, self.kernel = self, okl.Device("Serial").buildKernelFromString(SOURCE, "k")
    def __del__(self):
        print(work(self.kernel))
Solver()
gc.collect()"""
    assert in_a_process(program) == "{1}\n"


def test_the_openmp_runtime_outlives_the_last_kernel():
    toolchains.device("OpenMP")
    program = """
import gc
for _ in range(3):
    print(work(okl.Device("OpenMP").buildKernelFromString(SOURCE, "k")))
    gc.collect()
    maps = open("/proc/self/maps").read()
    print("/okl-" in maps, "omp" in maps)"""
    printed = in_a_process(program, OMP_WAIT_POLICY="active", OMP_NUM_THREADS="2")
    assert printed == "".join(f"{{{count}}}\nFalse True\n" for count in (1, 2, 3))


@pytest.mark.parametrize(("mode", "package"), [("CUDA", "cupy"), ("HIP", "cupy"), ("OpenCL", "pyopencl")])
def test_a_failed_import_names_its_cause(mode, package, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(okl.DeviceError, match="pip install"):
        okl.Device(mode)
    for text, cause in [
        ("raise ImportError('libdriver.so.7: cannot open shared object file')", "libdriver.so.7"),
        ("import an_absent_dependency", "an_absent_dependency"),
        ("raise AttributeError('built for another NumPy')", "another NumPy"),
    ]:
        sys.modules.pop(package, None)
        (tmp_path / f"{package}.py").write_text(text)
        with pytest.raises(okl.DeviceError, match=f"is installed but cannot be imported: .*{cause}"):
            okl.Device(mode)


def test_a_full_disk_is_a_build_error(serial, empty_cache):
    serial.buildKernelFromString(SOURCE, "k")
    program = """
device = okl.Device("Serial")
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for source in (SOURCE, SOURCE + " "):
    try:
        device.buildKernelFromString(source, "k")
    except okl.BuildError as error:
        print(error)"""
    errors = in_a_process(program)
    assert "cannot load the compiled kernel" in errors and "cannot run" in errors
    assert all("File too large" in line for line in errors.splitlines()[1:])


@pytest.mark.parametrize(("mode", "failure"), [("OpenMP", okl.LaunchError), ("Check", okl.CheckError)])
def test_a_native_kernel_may_throw_or_fail_an_assertion(mode, failure):
    text = """#include <cassert>
    #include <vector>
    extern "C" void k(long n, int *x) { assert(n != 1); x[0] += std::vector<char>(n + 1, 5).at(n); }"""
    props = {**NATIVE, "defines": {"T": 1, "message": 2}}  # The entry has such names too.
    kernel, x = toolchains.device(mode).buildKernelFromString(text, "k", props, filename="k.cpp"), np.zeros(1, "i")
    with pytest.raises(failure, match=r"kernel 'k': the assertion 'n != 1' fails \(k.cpp:3\)"):
        kernel(1, x)
    with pytest.raises(failure, match="bad_alloc"):
        kernel(2**60, x)
    kernel(2, x)
    assert x[0] == 5


# Warnings


def warnings_of(action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        action()
    return [(w.category, str(w.message), w.message.render(), w.message.render(colour=True)) for w in seen]


def test_a_cached_build_warns_as_the_first_did(serial, empty_cache, monkeypatch):
    source = "#define A 1\n#define A 2\n#warning mind\n" + SOURCE.replace("tile(64", "tile(n")

    def build_and_specialize():
        launched(serial.buildKernelFromString(source, "k", {"specialize": True, "colour": 1}))

    first = warnings_of(build_and_specialize)
    assert sum("#warning mind" in text for _, text, _, _ in first) == 2
    monkeypatch.setattr(serial._driver, "compile", lambda *_: pytest.fail("compiled again"))
    assert warnings_of(build_and_specialize) == first


def test_each_entry_keeps_its_own_warnings_even_if_they_were_hidden(serial, empty_cache):
    def build(number):
        serial.buildKernelFromString(f"#warning number {number}\n{SOURCE}", "k")

    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("ignore")
        list(pool.map(build, range(4)))
    for number in range(4):
        ((_, text, _, _),) = warnings_of(lambda number=number: build(number))
        assert f"number {number}" in text
