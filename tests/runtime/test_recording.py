"""Recordings and profiles."""

import copy
import gc
import json
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import CUPY_MODES
from tests.support import fake_cupy, toolchains

SOLVER = toolchains.ROOT / "tests/support/solver.okl"
MODES = ["Serial", "OpenCL", "Check", *CUPY_MODES]


@pytest.fixture(params=MODES)
def module(request):
    return toolchains.device(request.param).buildModule(SOLVER)


def test_memory_made_in_a_recording_has_its_contents_at_once_and_at_each_replay(module):
    device = module.axpy.device
    x = device.array(np.arange(1000, dtype="f"))
    for _ in range(8):
        device.empty(1000, "f").fill(7)  # This leaves something in the freed memory.
    with device.record() as step:
        total, copies = device.zeros(1000, "f"), [device.array(x), device.malloc(x), copy.copy(x)]
        module.axpy(1000, 1, x, total)
    assert not total.to_ndarray().any()
    assert [each[999] for each in copies] == [999] * 3
    x.fill(2)
    for _ in range(2):
        step()
    assert [each[999] for each in (total, *copies)] == [2] * 4


def test_a_recording_runs_only_when_it_is_called(module):
    device = module.axpy.device
    x, y, saved, total = device.array(np.arange(4, dtype="f")), *(device.zeros(n, "f") for n in (4, 4, 1))
    module.axpy(4, 0, x, y)  # From here on it has a fast path.
    with device.record() as step:
        module.twice(4, x, y)
        module.axpy(n=4, alpha=1, x=(dropped := x[:]), y=y)
        saved.copy_from(y)
        total.fill(0)
        module.count(4, saved, total)
    del dropped
    gc.collect()
    assert (x.to_ndarray().tolist(), saved[0], total.item()) == ([0, 1, 2, 3], 0, 0)
    step()
    assert (saved.to_ndarray().tolist(), total.item()) == ([6] * 4, 24)
    with device.record() as two_steps:
        step()
        step()
    assert total.item() == 24
    two_steps()
    with device.profile() as profile:
        step()
    assert (total.item(), profile.kernels["twice"].calls) == (192, 1)


def test_what_cannot_be_recorded(serial):
    opencl = toolchains.device("OpenCL")
    axpy, x = opencl.buildModule(SOLVER).axpy, opencl.array(np.ones(4, "f"))
    with opencl.record() as step:
        for attempt, message in [
            (x.to_ndarray, "cannot be recorded"),
            (lambda: x.copy_from(np.zeros(4, "f")), "cannot be recorded"),
            (lambda: axpy(4, 1, np.ones(4, "f"), x), "'x' is on the host"),
            (lambda: axpy(4.5, 1, x, x), "not an integer"),
            (lambda: serial.buildModule(SOLVER).axpy(0, 1, None, None), "another device than the recording"),
            (opencl.record().__enter__, "neither nested"),
            (step, "only once its `with` block has ended"),
        ]:
            with pytest.raises(okl.OklError, match=message):
                attempt()
    step()
    with pytest.raises(ZeroDivisionError), opencl.record() as broken:
        axpy(4, 1, x, x)
        _ = 1 / 0
    with pytest.raises(okl.DeviceError, match="without an error"):
        broken()
    assert x.to_ndarray().tolist() == [1] * 4


def test_another_thread_is_not_recorded(serial):
    axpy, (x, y) = serial.buildModule(SOLVER).axpy, np.ones((2, 1), "f")
    with serial.record() as step:
        axpy(1, 1, x, x)
        (thread := threading.Thread(target=axpy, args=(1, 1, y, y))).start()
        thread.join()
    step()
    step()
    assert (x[0], y[0]) == (4, 2)


def test_a_replay_is_checked():
    device = toolchains.device("Check")
    with device.record() as step:
        device.buildModule(SOLVER).axpy(5, 1, np.ones(5, "f"), np.ones(4, "f"))
    with pytest.raises(okl.CheckError, match="kernel 'axpy': out of bounds"):
        step()


def test_a_native_kernel_is_recorded_and_may_stop(serial):
    source = '#include <cassert>\nextern "C" void k(int *x) { assert(*x < 1); ++*x; }'
    with serial.record() as step:
        serial.buildKernelFromString(source, "k", {"okl/enabled": False})(x := np.zeros(1, "i"))
    assert x[0] == 0
    step()
    with pytest.raises(okl.LaunchError, match=r"kernel 'k': .*x < 1"):
        step()


def test_cuda_captures_a_graph_on_a_stream_of_its_own(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := fake_cupy.make())
    log = []
    graph = SimpleNamespace(launch=lambda stream: log.append(("graph", stream.ptr)))
    cupy.cuda.driver.launchKernel = lambda *launch: log.append(("kernel", launch[8]))
    cupy.cuda.Stream = lambda non_blocking: SimpleNamespace(
        ptr=9, begin_capture=lambda: log.append("begin"), end_capture=lambda: log.append("end") or graph
    )
    device = okl.Device("CUDA")
    twice = device.buildKernel(SOLVER, "twice")
    with device.record() as step:
        twice(4, fake_cupy.Array(0x100), fake_cupy.Array(0x200))
        assert log == []
    step()
    assert log == ["begin", ("kernel", 9), ("kernel", 9), "end", ("graph", 0)]


def test_a_profile_counts_calls_time_and_hidden_copies(module, tmp_path):
    device, host = module.axpy.device, np.ones(1000, "f")
    x, y = device.array(host), device.array(host)
    module.twice(1000, x, y)
    with device.profile() as profile:
        for _ in range(3):
            module.twice(1000, x, y)
        module.axpy(1000, 1, x, host)
        toolchains.device("OpenMP").zeros(4)
    module.twice(1000, x, y)
    assert (host == 17).all()
    twice, axpy, copies = (
        profile.kernels["twice"],
        profile.kernels["axpy"],
        2 * (device.mode in ("OpenCL", "CUDA", "HIP")),
    )
    assert (len(profile.kernels), twice.calls, twice.copies) == (2, 3, 0)
    assert (axpy.calls, axpy.copies, axpy.copied_bytes) == (1, copies, 4000 * copies)
    assert ["twice", "3"] in [line.split()[:2] for line in str(profile).splitlines()]
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    launches = [event for event in events if event.get("cat") == "launch"]
    assert [event["name"] for event in launches] == ["twice"] * 6 + ["axpy"]
    assert sum(event["dur"] for event in launches) == pytest.approx((twice.seconds + axpy.seconds) * 1e6, abs=0.01)
    assert twice.seconds > 0 and sum(event.get("cat") == "copy" for event in events) == copies


def test_a_profile_does_not_wait_for_a_device_that_has_failed(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := fake_cupy.make())
    device = okl.Device("CUDA")
    with device.profile() as profile:
        device.buildKernel(SOLVER, "twice")(4, fake_cupy.Array(0x100), fake_cupy.Array(0x200))
    cupy.cuda.get_current_stream(0).synchronize = Mock(
        side_effect=cupy.cuda.runtime.CUDARuntimeError("illegal address")
    )
    with pytest.raises(okl.DeviceError, match="illegal address"):
        str(profile)


def test_the_variable_profiles_a_whole_program(serial, tmp_path):
    script = toolchains.ROOT / "examples/add.py"
    result = toolchains.run(sys.executable, script, env={"OKL_PROFILE": "1", "OKL_MODE": "Serial"}, cwd=tmp_path)
    (trace,) = tmp_path.iterdir()
    assert result.stderr.splitlines()[1].split()[:2] == ["addVectors", "1"] and trace.name in result.stderr
    assert "addVectors" in [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
