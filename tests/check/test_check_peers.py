"""Oclgrind and compute-sanitizer agree with the Check mode, on the planted faults that they can see.

Run as a program, this launches some planted kernels on one mode, for such a tool to watch.
"""

import re
import shutil
import sys
from unittest import mock

import pytest

import okl_py as okl
from tests.support import planted, toolchains
from tests.support.planted import FAULTS, SOUND

KERNELS = FAULTS | SOUND


def identifier(name):
    return name.replace("-", "_")


def watched(*tool, mode, names):
    """Everything that a tool prints of some kernels."""
    command = *tool, sys.executable, "-m", "tests.check.test_check_peers", mode, *names
    result = toolchains.run(*command, cwd=toolchains.ROOT, check=False, env={"PYOPENCL_NO_CACHE": "1"})
    assert "all launched" in result.stdout, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def oclgrind():
    """The reports on each kernel."""
    tool = toolchains.program("oclgrind"), "--data-races", "--uninitialized", "--max-errors", "1000000"
    tool += "--build-options", "-cl-opt-disable"
    toolchains.device("OpenCL")
    names = [name for name, kernel in KERNELS.items() if kernel.oclgrind or name in SOUND]
    reports = re.split(
        r"\n(?=\w)", watched(*tool, mode="OpenCL", names=names)
    )  # Only their first lines are not indented.
    return {name: [report for report in reports if f"_occa_{identifier(name)}_0" in report] for name in names}


def test_oclgrind_finds_the_same_faults_on_the_same_lines(oclgrind):
    for name, fault in FAULTS.items():
        if fault.oclgrind:
            reports = [report for report in oclgrind[name] if fault.oclgrind in report]
            lines = [{int(line) for line in re.findall(r"At line (\d+)", report)} for report in reports]
            wanted = {fault.line("fault"), fault.line("other" if fault.other else "fault")}
            # Oclgrind reports unwritten data where it reaches global memory, not where it is read.
            assert wanted in lines or (lines and fault.oclgrind.startswith("Uninitialized")), (name, oclgrind[name][:2])
    assert {name: oclgrind[name] for name in SOUND if oclgrind[name]} == {}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tool",
    [("memcheck", "--padding", "1024", "--destroy-on-device-error", "kernel"), ("racecheck",)],
    ids=lambda t: t[0],
)
def test_compute_sanitizer_finds_the_same_faults(tool, cuda):
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if not program:
        pytest.skip("compute-sanitizer is not installed")
    faulty = [name for name, fault in FAULTS.items() if fault.sanitizer == tool[0]]
    output = watched(program, "--print-limit", "0", "--tool", *tool, mode="CUDA", names=[*SOUND, *faulty])
    assert [name for name in (*SOUND, *faulty) if f"_occa_{identifier(name)}_0" in output] == faulty, output[:4000]


@mock.patch("okl_py.passes.normalize.races.find_races", lambda facts: [])
def main(mode, *names):
    """The compiler would refuse some of the planted races, so it is kept from looking for them."""
    # At other levels the assembler makes a guarded load for a whole warp, which racecheck takes for a race.
    device = okl.Device(mode, kernel={"compiler_flags": "--ptxas-options=-O0"} if mode == "CUDA" else {})
    for name in names:
        KERNELS[name].build(device, identifier(name))(*planted.arguments())
        device.finish()
    print("all launched")


if __name__ == "__main__":
    main(*sys.argv[1:])
