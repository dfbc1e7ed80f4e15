"""Compiling for AMD's GPUs with no GPU: target IDs, the records of the architectures, and what code objects say."""

import json
import re
import sys
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.machine import code_objects
from okl_py.machine.architecture import AMD, Usage, for_amd_target, for_capability
from tests.support import toolchains

pytestmark = pytest.mark.long

ADD, REGISTERS = (toolchains.ROOT / f"examples/{name}.okl" for name in ("add", "registers"))
# Its private array is far larger than a thread's registers.
LARGE_ARRAY = """@kernel void k(const int n, const double *u, double *v) {
  for (int e = 0; e < n; ++e; @outer) {
    @shared double s[1024];
    @exclusive double r[8][12];
    for (int i = 0; i < 1024; ++i; @inner)
      for (int f = 0; f < 8; ++f)
        for (int k = 0; k < 12; ++k) r[f][k] = u[((8 * e + f) * 12 + k) * 1024 + i];
    for (int k = 0; k < 12; ++k) {
      for (int i = 0; i < 1024; ++i; @inner) s[i] = r[0][k];
      for (int i = 0; i < 1024; ++i; @inner)
        for (int f = 0; f < 8; ++f) v[((8 * e + f) * 12 + k) * 1024 + i] = r[f][k] / s[1023 - i];
    }
  }
}"""


def explained(*arguments):
    toolchains.require_hiprtc()
    return toolchains.okl_command("explain", "-m", "hip", *arguments, check=False)


def test_what_loads_hiprtc_in_a_process_of_its_own():
    toolchains.require_hiprtc()
    toolchains.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", Path(__file__).with_name("with_hiprtc.py"))


# Target IDs


@pytest.mark.parametrize("target_id", ["gfx90a:xnack+", "gfx942:sramecc+:xnack-", "gfx90a:xnack-:sramecc-"])
def test_a_target_id_is_taken_from_the_property_and_from_occas_flags(target_id):
    for props in ({"arch": target_id}, {"hipcc_compiler_flags": f"--offload-arch={target_id}"}):
        assert Options.parse(props, "HIP") == Options(arch=target_id)
    assert for_amd_target(target_id) is AMD[target_id[:6]]


@pytest.mark.parametrize(
    "target_id", ["gfx90a:", "gfx90a:xnack", "gfx90a:fast+", "gfx90a:xnack+:xnack-", "sm_90:xnack+"]
)
def test_a_malformed_target_id_is_refused(target_id):
    with pytest.raises(okl.TranslationError, match="must be an architecture such as"):
        okl.translate_file(ADD, "HIP", {"arch": target_id})


# Reports


def test_a_code_object_is_read_as_llvm_reads_it(tmp_path):
    heavy, light = (okl.translate_file(path, "HIP", {"launch_bounds": 1024}).source for path in (REGISTERS, ADD))
    notes = toolchains.compile_hip(heavy + light, tmp_path)
    listed = re.findall(r"(?s)\.name: +(_occa\w+).*?\.vgpr_count: +(\d+)\s+\.vgpr_spill_count: +(\d+)", notes)
    binary = (tmp_path / "k.co").read_bytes()
    usage = code_objects.usage(binary)
    assert usage == {symbol: Usage(int(used), 4 * int(spills)) for symbol, used, spills in listed}
    assert usage["_occa_addVectors_0"].spill_bytes == 0 < usage["_occa_mix_0"].spill_bytes
    cut = binary[: binary.index(b".vgpr_count")]
    assert [code_objects.usage(each) for each in (b"", b"\x7fELF", cut)] == [{}, {}, {}]


@pytest.mark.parametrize(("mode", "arch"), [("HIP", None), ("HIP", "gfx942"), ("HIP", "gfx1100"), ("OpenCL", "gfx90a")])
def test_no_loop_is_unrolled_for_amd_unless_it_is_timed_or_asked_for(mode, arch):
    default, plain = (okl.translate(LARGE_ARRAY, mode, {"arch": arch, "optimize": on}).source for on in (True, False))
    assert default == plain and "#pragma unroll" not in default
    assert okl.translate(LARGE_ARRAY, mode, {"arch": arch, "unroll_trips": 16}).source.count("#pragma unroll") == 4


def test_explain_shows_registers_spills_and_occupancy():
    (nest,) = json.loads(explained("--json", "-k", "launch_bounds: 256", REGISTERS).stdout)
    bounded, unbounded = nest["resources"], nest["resources_without_qualifier"]
    assert (bounded["arch"], bounded["spill_bytes"], unbounded["registers"]) == ("gfx90a", 0, 128)
    assert unbounded["spill_bytes"] > 0 and bounded["occupancy"] == 512 // bounded["registers"] / 8


def test_explain_refuses_an_unknown_processor_and_does_without_a_report_for_nvidia():
    unknown, of_nvidia = (explained("-k", f"arch: '{arch}'", ADD) for arch in ("gfx999", "sm_90"))
    assert unknown.returncode == 1 and "does not know the processor 'gfx999'" in unknown.stderr
    assert of_nvidia.returncode == 0 and "No registers or occupancy" in of_nvidia.stdout


# Records


def test_what_limits_the_resident_blocks():
    cdna, rdna = AMD["gfx90a"], AMD["gfx1100"]
    assert [cdna.resident_blocks(threads, 32, 0) for threads in (64, 128, 256)] == [32, 16, 8]
    assert [cdna.resident_blocks(256, registers, 0) for registers in (64, 65, 128, 512)] == [8, 7, 4, 1]
    assert [cdna.resident_blocks(64, 32, size) for size in (2048, 2049, 65536, 65537)] == [32, 25, 1, 0]
    assert [rdna.resident_blocks(64, 32, size) for size in (0, 65536, 65537)] == [32, 2, 0]


@pytest.mark.parametrize(("arch", "most"), [("gfx90a", 5), ("gfx1100:xnack-", 5), ("gfx950", 5), (None, 2)])
def test_a_step_may_take_the_shared_memory_of_the_architecture(arch, most):
    text = """@kernel void k(const int n, const double *u, double *v) {
      for (int e = 0; e < n; ++e; @outer) {
        @shared double s[20][81];
        for (int i = 0; i < 81; ++i; @inner)
          for (int j = 0; j < 20; ++j) s[j][i] = u[(20 * e + j) * 81 + i];
        for (int i = 0; i < 81; ++i; @inner) v[81 * e + i] = s[i % 20][80 - i];
      }
    }"""
    sources = [okl.translate(text, "HIP", {"arch": arch, "pack": count}).source for count in (most, most + 1)]
    assert ["_tuned" in source for source in sources] == [True, False]


@pytest.mark.parametrize(
    ("mode", "arch", "waits_for_warp"),
    [("HIP", "gfx90a", True), ("HIP", "gfx1100", False), ("HIP", None, False), ("OpenCL", "gfx90a", False)],
)
def test_64_threads_are_one_warp_only_where_that_is_known(mode, arch, waits_for_warp):
    text = """@kernel void k(const int n, double *v) {
      for (int e = 0; e < n; ++e; @outer) {
        @shared double s[128];
        for (int i = 0; i < 128; ++i; @inner) s[i] = v[128 * e + i];
        for (int i = 0; i < 128; ++i; @inner) v[128 * e + i] = s[127 - i];
      }
    }"""
    (nest,) = okl.translate(text, mode, {"arch": arch, "positions": 2}).info
    assert ("wait only for their warp" in nest["alternatives"][0]["about"]) == waits_for_warp


def test_nvidias_records_that_are_not_their_predecessors():
    orin, ultra, thor = map(for_capability, (87, 103, 110))
    assert (orin.shared_kib, for_capability(88).shared_kib) == (164, 100)
    assert (ultra.doubles_per_cycle, ultra.matrix_instruction, ultra.most_blocks) == (2, None, 32)
    assert (thor.most_blocks, thor.most_warps, thor.shared_kib) == (24, 48, 228)
