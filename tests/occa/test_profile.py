"""`okl run --profile`. The pretended driver has a clock of its own, so its times are exact."""

import json
import re
from collections import Counter

import numpy as np
import pytest

import okl_py as okl
from okl_py.cli import main
from tests.occa.conftest import arrays
from tests.support import toolchains

pytestmark = pytest.mark.long

KERNELS = """@kernel void fill(const int n, double *x) {
  for (int b = 0; b < n; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) x[b] += 1;
}
@kernel void step(double *x) {
  for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) x[b] += 2;
}"""
AS_WRITTEN = "-k", "optimize: false"
QUIET = {"STAND_IN_COUNTS": "1"}
REAL_MODES = ["Serial", "OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)]


def rows(result):
    """The calls and seconds of each kernel and each direction of copy."""
    row = r"^ *(\d+) +~?([\d.]+) +[\d.]+% +[\d.]+ +(?:[\d.]+ +(\w+ the \w+)|(\w+))"
    found = re.findall(row, result.stderr, re.MULTILINE)
    return {copy or kernel: (int(calls), float(seconds)) for calls, seconds, copy, kernel in found}


def calls(result):
    return {name: count for name, (count, _) in rows(result).items()}


def events(result):
    """How many events the pretended driver made, recorded and was waited for."""
    return map(int, re.search(r"made (\d+) recorded (\d+) awaited (\d+)", result.stdout).groups())


@pytest.mark.parametrize("mode", ["CUDA", "HIP"])
def test_short_launches_are_sampled_and_the_totals_are_right(stand_in, mode):
    stand_in.write(KERNELS)
    words = "x20000 1 [1] fill() x3 4000 [1] fill() x10000 3 [1] fill() x5000 [100000] upload clone step()"
    result = stand_in.run(words, "--profile", *AS_WRITTEN, mode=mode, env=QUIET)
    assert rows(result) == {
        "fill": (30003, pytest.approx(5e-6 * (20000 + 3 * 4000 + 10000 * 3), abs=2e-4)),
        "step": (5000, pytest.approx(0.025, abs=1e-4)),
        "to the device": (1, 0.008),
        "within the device": (1, 0.008),
        "to the host": (4, 0.008),
    }
    assert re.search(r"30003 +~0\.3", result.stderr)
    assert re.search(r"1 +0\.0080 +[\d.]+% +8000.0 +0\.800 +to the device", result.stderr)
    made, recorded, awaited = events(result)
    assert made < 100, "events are used again"
    assert recorded < 35000 / 20
    assert awaited < 32, "only the last batch is waited for"


def test_long_launches_are_all_timed_once_their_length_is_known(stand_in):
    stand_in.write(KERNELS)
    result = stand_in.run("x2000 100 [1] fill()", "--profile", *AS_WRITTEN, mode="CUDA", env=QUIET)
    assert rows(result)["fill"] == (2000, 1.0)
    assert int(re.search(r"(\d+) of 2001 calls were timed", result.stderr)[1]) > 1950


def test_a_run_without_a_profile_uses_no_event(stand_in):
    stand_in.write(KERNELS)
    assert list(events(stand_in.run("[9] upload step()", *AS_WRITTEN, mode="CUDA", env=QUIET))) == [0, 0, 0]


def test_events_do_not_outlive_their_context(stand_in):
    stand_in.write(KERNELS)
    words = "x3 100 [1] fill() renew x3 100 [1] fill()"
    assert rows(stand_in.run(words, "--profile", *AS_WRITTEN, mode="CUDA"))["fill"] == (6, 0.003)


def test_a_stream_that_is_being_captured_is_not_timed(stand_in):
    stand_in.write(KERNELS)
    result = stand_in.run("[1] step()", "--profile", *AS_WRITTEN, mode="CUDA", env=QUIET | {"STAND_IN_CAPTURES": "1"})
    assert list(events(result)) == [0, 0, 0]
    assert "The driver gave no time for 2 calls, so the idle time is not known." in result.stderr


@pytest.mark.parametrize("mode", ["Serial", "CUDA"])
def test_a_native_kernel_has_a_row(stand_in, mode):
    stand_in.write('extern "C" void fast() {}')
    assert re.search(r"7 .* fast +none +native", stand_in.run("native x7 fast()", "--profile", mode=mode).stderr)


def test_each_build_of_a_kernel_has_a_row_with_the_defines_that_tell_it_apart(program):
    program.write(KERNELS)
    words = """defines/real=double defines/N=7 defines/POINTS=512 x3 [1] step() 1 [1] fill()
               defines/real=float x4 [1] step()
               defines/N=3 defines/POINTS=64 x5 [1] step() x1 [1] step()"""
    found = re.findall(r"(?m)^ *(\d+) .*% +[\d.]+  (\w.*?) +k\.okl", program.run(words, "--profile").stderr)
    assert {kernel: int(count) for count, kernel in found} == {
        "step [N=7 real=double]": 3,
        "step [N=7 real=float]": 4,
        "step [N=3 real=float]": 6,
        "fill": 1,
    }


def assert_profile_adds_up(program, mode):
    program.write(KERNELS)
    result = program.run("x300 [1000?] upload clone step() 1 [1?] upload fill()", "--profile", "--strict", mode=mode)
    assert arrays(result)[0][:2] == [601, 1]
    assert calls(result) == {"step": 300, "fill": 1, "to the device": 2, "within the device": 1, "to the host": 2}
    idle, whole = map(float, re.search(r"idle for ([\d.]+) of ([\d.]+) seconds", result.stderr).groups())
    assert idle > 0, "the second kernel was built in between"
    assert idle + sum(seconds for _, seconds in rows(result).values()) == pytest.approx(whole, abs=4e-4)
    assert sum(map(float, re.findall(r"([\d.]+)%", result.stderr))) == pytest.approx(100, abs=0.4)


@pytest.mark.parametrize("mode", ["Serial", "OpenCL"])
def test_launches_copies_and_idle_time_add_up(program, mode):
    assert_profile_adds_up(program, mode)


@pytest.mark.gpu
def test_launches_copies_and_idle_time_add_up_on_cuda(real):
    toolchains.device("CUDA")
    assert_profile_adds_up(real, "CUDA")
    result = real.run("x40 [1] step() renew x40 [1] step()", "--profile", "--strict", mode="CUDA")
    assert (calls(result)["step"], "gave no time" in result.stderr) == (80, False)
    real.write('extern "C" __global__ void fast() {}', "native.cu")
    result = real.run("[1] step() @native.cu native sizes x7 fast()", "--profile", mode="CUDA")
    assert re.search(r"7 .* fast +none +native", result.stderr)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("0", {"fill": 5, "step": 4, "to the host": 3}),
        ("step", {"fill": 3, "step": 4, "to the host": 2}),
        ("step:4", {"fill": 3, "step": 1, "to the host": 2}),
        ("last-build", {"fill": 3, "to the host": 1}),
        ("ste", {}),
        ("3600.5", {}),
    ],
)
def test_the_start_up_can_be_left_out(stand_in, start, expected):
    stand_in.write(KERNELS)
    settings = stand_in.exported("--profile", "--profile-from", start, *AS_WRITTEN)
    result = stand_in.alone("x2 200 [1] fill() x4 [1] step() x3 200 [1] fill()", mode="CUDA", env=settings)
    assert calls(result) == expected
    if expected:
        assert rows(result)["fill"][1] == pytest.approx(expected["fill"] * 0.001)
    else:
        assert f"the program did not reach --profile-from {start}" in result.stderr


def shapes(trace):
    """The keys of each kind of event, and those of its details."""
    return {each.get("cat", each["ph"]): (set(each), set(each["args"])) for each in trace}


@pytest.mark.parametrize("mode", REAL_MODES)
def test_the_trace_has_every_launch_in_the_format_of_the_python_profile(program, mode):
    toolchains.device(mode)
    program.write(KERNELS)
    settings = program.exported("--profile", "--trace", "my trace.json") | {"PMI_RANK": "3"}
    result = program.alone("leave x100 [10?] step()", mode=mode, env=settings)
    assert f"the trace is in {program.folder}/my trace-3.json" in result.stderr
    trace = json.loads((program.folder / "my trace-3.json").read_text())["traceEvents"]
    bars = [each for each in trace if each["ph"] == "X"]
    assert Counter((each["cat"], each["name"]) for each in bars) == {
        ("call", "step"): 100,
        ("launch", "step"): 100,
        ("copy", "copy to the host"): 1,
    }
    assert min(each[key] for each in bars for key in ("ts", "dur")) >= 0

    device = okl.Device("Serial")
    with device.profile() as profile:
        device.buildKernelFromString(KERNELS, "step")(np.zeros(1))
    profile.save(path := program.folder / "python.json")
    expected = shapes(json.loads(path.read_text())["traceEvents"])
    assert shapes(trace) == expected | {"copy": (expected["launch"][0], {"bytes"})}


@pytest.mark.parametrize(("path", "message"), [("absent/t.json", "its folder must exist"), (".", "is a folder")])
def test_a_trace_that_cannot_be_written_is_an_error_before_the_program_starts(path, message, tmp_path, capsys):
    assert main(["run", "--profile", "--trace", str(tmp_path / path), "--env"]) == 1
    assert message in capsys.readouterr().err
