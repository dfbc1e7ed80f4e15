"""Under `okl run`, OCCA's compilers round as okl_py's own builds do."""

import pytest

from okl_py.runtime.drivers.cuda_hip.nvrtc import RIGHT_ADDRESSES_IN_NVCC
from tests.occa.conftest import arrays

pytestmark = pytest.mark.long

KERNEL = """@kernel void k(const double tenth, double *x) {
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
    const double product = tenth * 10;
    x[0] = product - 1 > 0;
    x[1] = tenth * (x[1] + 9) - 1 > 0;
  }
}"""


@pytest.mark.parametrize(
    ("mode", "flags", "fuses"),
    [("Serial", "-march=native", 1), ("Serial", "-O2", 0), ("OpenCL", "-w", 1)],
)
def test_the_rule_holds_under_the_programs_own_flags(program, mode, flags, fuses):
    program.write(KERNEL)
    words = f"compiler_flags={flags} 0.1 [2] k()"
    assert arrays(program.run(words, "--strict", mode=mode)) == [[0, fuses]]


@pytest.mark.parametrize(
    ("mode", "added"),
    [
        ("CUDA", f"--fmad=false {RIGHT_ADDRESSES_IN_NVCC}"),
        ("HIP", "-ffp-contract=off"),
        ("OpenCL", "-cl-fp32-correctly-rounded"),
    ],
)
def test_a_gpus_compiler_gets_its_flag_after_the_programs(stand_in, mode, added):
    stand_in.write(KERNEL)
    stand_in.run("compiler_flags=-w 0.1 [2] k()", "--strict", mode=mode)
    (entry,) = stand_in.entries()
    assert (entry / "flags").read_text().startswith(f"-w {added}")
