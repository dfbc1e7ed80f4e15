"""The tests that load hipRTC. test_compiling.py runs them in a process of their own.

Debian's hipRTC and its PoCL share one LLVM, which aborts a process that has loaded both.
"""

import pickle
import re
import sys
import weakref

import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.machine import code_objects
from okl_py.machine.architecture import AMD
from okl_py.runtime.drivers.cuda_hip import hiprtc
from okl_py.runtime.drivers.cuda_hip.compilers import HiprtcFor
from tests.amd.test_contests import ONLY_PACKING, PRODUCT
from tests.runtime.test_drivers import Interfaced
from tests.support import fake_cupy, toolchains

EMPTY = 'extern "C" __global__ void k() {}'


def test_the_code_object_is_for_the_whole_target_id_in_any_process():
    compiler = pickle.loads(pickle.dumps(HiprtcFor(hiprtc.installed(), "gfx90a:sramecc-:xnack+")))
    assert code_objects.target_id(compiler.compile(EMPTY, Options())) == "gfx90a:sramecc-:xnack+"


@pytest.mark.parametrize(
    ("target_id", "flags", "message"),
    [
        ("gfx999", (), "does not know the processor 'gfx999'"),
        ("gfx90a", ("--offload-arch=gfx999",), "does not know the processor 'gfx999'"),
        ("gfx1030:xnack+", (), "gfx1030 lacks a feature"),
        ("sm_90", (), "not 'sm_90'"),
        ("gfx90a", ("--gpu-architecture=gfx11-generic",), "not 'gfx11-generic'"),
    ],
)
def test_a_target_that_would_crash_hiprtc_is_refused(target_id, flags, message):
    with pytest.raises(okl.BuildError, match=message):
        hiprtc.installed().compile(EMPTY, target_id, flags)


def test_a_refusal_has_the_compilers_own_words():
    with pytest.raises(okl.BuildError, match=r"(?s)hipRTC refused the kernel.*undeclared identifier 'absent'"):
        hiprtc.installed().compile(EMPTY.replace("{}", "{ absent(); }"), "gfx90a")


@pytest.mark.parametrize("processor", AMD)
def test_the_compiler_keeps_to_the_registers_that_the_record_gives_a_bound(processor):
    """The kernel wants more than any bound here leaves it. An older hipRTC knows only some of the processors."""
    compiler, machine = hiprtc.installed(), AMD[processor]
    text, bounds = (toolchains.ROOT / "examples/registers.okl").read_text(), (6, 8)
    props = {"arch": processor, "launch_bounds": 256}
    sources = [okl.translate(text, "HIP", props | {"min_blocks": blocks}).source for blocks in bounds]
    try:
        binaries = [compiler.compile(source, processor) for source in sources]
    except okl.BuildError as error:
        assert "does not know" in str(error)
        pytest.skip(f"this hipRTC is older than {processor}")
    for blocks, binary in zip(bounds, binaries, strict=True):
        (kernel,) = code_objects.metadata(binary)["amdhsa.kernels"]
        assert kernel[".wavefront_size"] == machine.warp_threads
        if kernel[".vgpr_spill_count"]:
            assert kernel[".vgpr_count"] == machine.registers_for(blocks * machine.warps_in(256))
        assert machine.resident_blocks(256, kernel[".vgpr_count"], 0) >= blocks
    assert kernel[".vgpr_spill_count"]


def test_a_step_that_counts_on_the_width_of_a_warp_compiles():
    path = toolchains.ROOT / "tests/goldens/steps/norms.okl"
    source = okl.translate_file(path, "HIP", {"arch": "gfx90a", "positions": 4, "pack": 8}).source
    assert "wave_barrier" in source
    assert hiprtc.installed().usage(source, "gfx90a")["_occa_normalise_0_tuned"].spill_bytes == 0


@pytest.fixture
def hip(monkeypatch, empty_cache):
    """A HIP device with the real hipRTC, under a CuPy that runs nothing."""
    major_version = int(re.search(r"\.so\.(\d+)", hiprtc.installed()._path)[1])
    cupy = fake_cupy.make_for_rocm("gfx90a:sramecc+:xnack-", major_version)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return okl.Device("HIP")


def test_hip_measures_by_default_with_a_worker_that_needs_no_gpu(hip):
    kernel = hip.buildKernelFromString(PRODUCT, "k", ONLY_PACKING)
    assert "_tuned" not in kernel.source
    assert code_objects.target_id(sys.modules["cupy"].modules[0]) == "gfx90a:sramecc+:xnack-"
    kernel(10**5, None, None, None)
    kernel.finish_tuning()
    _, *others = kernel.info[0]["contenders"]
    assert others and all(each["registers"] > 0 and each["spill_bytes"] == 0 for each in others)


def test_a_capture_on_hip_meets_no_event_for_another_librarys_array(hip):
    cupy, add = sys.modules["cupy"], hip.buildKernel(toolchains.ROOT / "examples/add.okl", "addVectors")
    cupy.stream.ptr, cupy.stream.is_capturing, array = 7, True, Interfaced()
    owner = weakref.ref(array)
    add(4, None, None, array)
    del array
    assert (len(cupy.launches), cupy.events, owner(), hip._driver.can_time()) == (1, [], None, False)
    cupy.stream.is_capturing = False
    add(4, None, None, Interfaced())
    assert len(cupy.events) == 1 and hip._driver.can_time()
