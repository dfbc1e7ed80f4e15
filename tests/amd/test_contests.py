"""Contests on HIP and on OpenCL GPUs, whose contenders are ranked with no cost model. Stand-ins play the GPUs."""

import threading
from types import SimpleNamespace

import pytest

import okl_py as okl
from benchmarks.settling import settle
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.cuda_hip import graph_memory
from okl_py.runtime.drivers.opencl import quirks
from okl_py.runtime.drivers.opencl.driver import OpenClDriver
from okl_py.translation.contenders import translate_contenders
from tests.support import toolchains

PRODUCT = """@kernel void k(const int n, @restrict const double *D, @restrict const double *u, @restrict double *out) {
  for (int e = 0; e < n; ++e; @outer) {
    for (int i = 0; i < 35; ++i; @inner) {
      double sum = 0;
      for (int j = 0; j < 35; ++j) sum += D[j * 35 + i] * u[e * 35 + j];
      out[e * 35 + i] = sum;
    }
  }
}"""
ONLY_PACKING = {"coarsen": 1, "unroll_trips": 1, "min_blocks": 0, "block_shape": False, "iterations": False}


def contenders(mode, arch, usage_of=None, **props):
    options = Options.parse({"arch": arch, "autotune": True, **props}, mode)
    return list(translate_contenders(Source("k.okl", PRODUCT), "k", mode, options, None, "_occa_k_0", usage_of, 1))


@pytest.mark.parametrize(("arch", "warp"), [("gfx90a", 64), ("gfx1100", 32)])
def test_the_first_contender_fills_its_warps(arch, warp):
    threads = 35 * contenders("HIP", arch, lambda _: Usage(32), **ONLY_PACKING)[0][1]["pack"]
    assert threads / (-(-threads // warp) * warp) > 0.9


@pytest.mark.parametrize(("mode", "arch"), [("HIP", "gfx942"), ("OpenCL", "gfx90a"), ("OpenCL", None)])
def test_contenders_differ_and_have_no_instruction_of_nvidias(mode, arch):
    found = contenders(mode, arch)
    sources = {loadable.source.replace(loadable.entries[0].symbol, "k") for loadable, _ in found}
    assert len(sources) == len(found) >= 8
    assert not any(props[step] for _, props in found for step in ("tensor_cores", "prefetch", "post_updates"))
    assert {props["coarsen"] > 1 for _, props in found} == {True, False}


@pytest.mark.parametrize(("spilled", "is_taken"), [(100, True), (104, False)])
def test_no_contender_spills_more_than_the_nest_as_written(spilled, is_taken):
    def usage_of(loadable):
        return Usage(64, spilled if "_tuned" in loadable.entries[0].symbol else 100)

    assert bool(contenders("HIP", "gfx90a", usage_of, coarsen=1)) == is_taken


def test_a_compiler_that_falls_silent_costs_no_contender():
    silent, unasked = (contenders("OpenCL", None, each, **ONLY_PACKING) for each in (lambda _: UNREPORTED, None))
    assert [props for _, props in silent] == [props for _, props in unasked] != []


# HIP


def test_each_capture_on_hip_keeps_scratch_memory_of_its_own(monkeypatch):
    def get_capture_info(stream, status, number, *_):
        number._obj.value = stream.value // 10

    def exchange_mode(mode):
        modes[0], mode._obj.value = mode._obj.value, modes[0]

    def allocate(nbytes):
        assert modes == [2], "only the relaxed mode allows it"
        return View(next(addresses), nbytes, None, None)

    monkeypatch.setattr(graph_memory, "_hip_buffers", {})
    modes, addresses = [0], iter(range(1, 9))
    library = SimpleNamespace(
        hipStreamGetCaptureInfo_v2=get_capture_info, hipThreadExchangeStreamCaptureMode=exchange_mode
    )
    asked = [(10, 64), (10, 64), (11, 64), (10, 128), (20, 64)]
    assert [graph_memory.for_hip_capture(library, 0, *each, allocate).address for each in asked] == [1, 1, 2, 3, 4]
    assert modes == [0]


# OpenCL


def test_an_opencl_gpu_measures_by_default_and_loads_contenders_off_the_launching_thread(monkeypatch, empty_cache):
    device, builders = okl.Device("OpenCL", **toolchains.device("OpenCL")._driver.device_props()), []
    assert not device._driver.measures_by_default
    monkeypatch.setattr("pyopencl.device_type", SimpleNamespace(GPU=device._driver.device.type))
    device, program = okl.Device("OpenCL", **device._driver.device_props()), OpenClDriver._program

    def noting(driver, binary):
        builders.extend([] if binary in driver._programs else [threading.current_thread().name])
        return program(driver, binary)

    monkeypatch.setattr(OpenClDriver, "_program", noting)
    kernel = device.buildKernelFromString(PRODUCT.replace("35", "128"), "k", ONLY_PACKING)
    D, u, out = (device.array([1.0] * 128 * count) for count in (128, 300, 300))
    assert settle(kernel, lambda: kernel(300, D, u, out)) == ""
    assert (out.to_ndarray() == 128).all() and set(builders) == {"okl-tuning"}
    assert len(kernel.info[0]["contests"][0]["seconds_per_tile"]) == 1 + len(builders)


def test_nvidias_opencl_is_asked_for_its_log(monkeypatch):
    log = """ptxas info    : Compiling entry function 'k' for 'sm_90'
ptxas info    : Function properties for k
ptxas         .     24 bytes stack frame, 20 bytes spill stores, 28 bytes spill loads
ptxas info    : Used 64 registers, used 0 barriers"""
    driver, plain = toolchains.device("OpenCL")._driver, OpenClDriver._compile

    def verbose(driver, source, options, *flags):
        said = log if flags == ("-cl-nv-verbose",) else ""
        return plain(driver, source, options)[0], SimpleNamespace(get_build_info=lambda *_: said)

    monkeypatch.setattr(OpenClDriver, "_compile", verbose)
    monkeypatch.setattr(quirks, "is_nvidia", lambda _: True)
    assert driver.compile_with_usage("__kernel void k(void) {}", Options())[1] == {"k": Usage(64, 20)}


@pytest.mark.parametrize(
    ("name", "target"), [("gfx90a:sramecc+:xnack-", True), ("gfx1100", True), ("Ellesmere", False)]
)
def test_amds_opencl_names_its_target(name, target):
    device = SimpleNamespace(name=name, extensions="cl_khr_fp64 cl_amd_device_attribute_query")
    assert quirks.amd_target(device) == (name if target else None)
