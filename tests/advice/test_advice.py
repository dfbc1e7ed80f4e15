"""Each piece of advice appears where it holds, is gone once it is followed, and is absent where it would be wrong."""

import pytest

from okl_py.cli import explain as command
from okl_py.machine.architecture import Usage
from tests.support import toolchains

EXAMPLES = toolchains.ROOT / "examples"


def flat(body, parameters="const float *x, float *y", tile=256):
    """A kernel with one `@tile` loop, whose body is on line 3."""
    return f"""@kernel void k(const int n, const int m, {parameters}) {{
      for (int i = 0; i < n; ++i; @tile({tile}, @outer, @inner)) {{
        {body}
      }}
    }}"""


def blocks(body, size, parameters="const float *x, float *y", attribute=""):
    """A kernel with an `@inner` loop on line 3, and its body on line 4."""
    return f"""@kernel void k(const int n, const int m, {parameters}) {{
      {attribute} for (int e = 0; e < n; ++e; @outer) {{
        for (int t = 0; t < {size}; ++t; @inner) {{
          {body}
        }}
      }}
    }}"""


# Strided access

FILL_ROWS = flat("for (int j = 0; j < m; ++j) y[m * i + j] = j;")
TRANSPOSE = """@kernel void k(const int n, @restrict const float *x, @restrict float *y) {
  for (int j = 0; j < n; ++j; @tile(16, @outer, @inner))
    for (int i = 0; i < n; ++i; @tile(16, @outer, @inner)) y[n * i + j] = x[n * j + i];
}"""
BODY = "typedef struct { double position[3], velocity[3], mass, charge; } Body;"


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (FILL_ROWS, 3, ["write 'y' at places that are 'm' elements apart", "'i' as its fastest", "values of 'j'"]),
        (flat("for (int q = 0; q < 19; ++q) y[19 * i + q] = x[19 * i + q];"), 3, ["read 'x' and write 'y'", "19 el"]),
        (BODY + flat("y[i] = b[i].mass;", "const Body *b, double *y"), 3, ["read 'b'", "64 bytes", "each field"]),
    ],
    ids=["rows", "fields", "struct"],
)
def test_a_strided_access_is_named_with_its_stride(advice, source, line, words):
    (found,) = advice(source)
    assert found.startswith(f"strided_access {line}:") and all(each in found for each in words)


@pytest.mark.parametrize(
    "source",
    [
        flat("for (int j = 0; j < m; ++j) y[n * j + i] = j;"),
        flat("y[i] = x[3 * i] + x[3 * i + 1] + x[3 * i + 2];"),
        flat("y[m * i] = 0;"),
        flat("y[512 * i] = y[512 * i + 1];"),
        flat("y[i] = x[32 * map[i]];", "const int *map, const float *x, float *y"),
        flat("if (x[i] > 0) y[32 * i] = 0;"),
        flat("float s = 0; for (int j = 0; j < m; ++j) s += x[n * j + i]; y[32 * i] = s;"),
        blocks("if (t == 0) for (int j = 0; j < m; ++j) y[m * (e + t) + j] = 0;", 64),
        blocks("float s = 0; for (int j = 0; j < 64; ++j) s += x[64 * t + j]; y[64 * e + t] = s;", 64),
        FILL_ROWS.replace("i < n", "i < 1000"),
    ],
    ids=["followed", "short", "maybe one", "edge", "gather", "rare", "minor", "one thread", "cached", "small"],
)
def test_other_accesses_get_no_advice(advice, source):
    assert advice(source, "SYCL") == []


@pytest.mark.parametrize(("mode", "props"), [("OpenMP", "{}"), ("Check", "{}"), ("OpenCL", "arch: 'pocl'")])
def test_a_cpu_has_no_warps(advice, mode, props):
    assert advice(FILL_ROWS, mode, props) == advice(blocks("y[m * e + t] = 0;", "m"), mode, props) == []
    assert advice(flat("y[i] = 0;", tile=8), mode, props) == []


def test_a_stride_is_followed_through_a_counter_that_starts_at_the_position(advice):
    (found,) = advice(blocks("for (int r = t; r < m; r += 64) y[n * r + e] = 0;", 64), "SYCL")
    assert "'n' elements apart" in found and "'r' as its fastest" in found and "values of 'e'" in found


def test_a_stride_that_a_new_tiling_cures_is_named_only_where_the_build_has_none(advice):
    assert advice(TRANSPOSE) == advice(TRANSPOSE, "SYCL", "stage: true") == []
    (untimed,), (translated,) = advice(TRANSPOSE, "HIP", "autotune: false"), advice(TRANSPOSE, "SYCL")
    assert "Build with autotune: true" in untimed
    assert "by way of a @shared copy" in translated and "autotune" not in translated


# Contended atomics

TOTAL = flat("@atomic *total += x[i]; y[x[i]] = 0;", "const int *x, int *total, int *y")
COUNTS = "const int *x, int *counts @dim(64), int *y"
READ_BACK = flat("@atomic counts[x[i]] += 1; y[i] = counts[0];", COUNTS)
GATHER_AFTER = flat("@atomic counts[x[i]] += 1; y[x[i]] = 0;", COUNTS)
OPEN_BLOCK = blocks("@atomic counts[x[m * e + t]] += 1;", "m", COUNTS, "@max_inner_dims(256)")
NO_LENGTH = flat("@atomic counts[x[i]] += 1;", "const int *x, int *counts")


@pytest.mark.parametrize("mode", ["CUDA", "OpenMP"])
def test_an_atomic_with_one_place_that_stays_an_atomic(advice, mode):
    (found,) = advice(TOTAL, mode)
    assert found.startswith("contended_atomic 3:") and "same element of 'total'" in found and "@reduce" in found
    assert advice(TOTAL.replace("@atomic", "@reduce"), mode) == []


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        (TOTAL, "Serial"),
        (TOTAL.replace("y[x[i]] = 0;", ""), "CUDA"),
        (TOTAL.replace("y[x[i]]", "y[i]"), "SYCL"),
        (TOTAL.replace("@atomic", "if (x[i] > 0) @atomic"), "CUDA"),
        (TOTAL.replace("y[x[i]] = 0", "y[i] = *total"), "CUDA"),
    ],
    ids=["one thread", "combined", "in a bin", "rare", "read back"],
)
def test_other_totals_get_no_advice(advice, source, mode):
    assert advice(source, mode) == []


@pytest.mark.parametrize(
    ("source", "words", "followed"),
    [
        (READ_BACK, "Move the other use of 'counts'", READ_BACK.replace("y[i] = counts[0];", "")),
        (GATHER_AFTER, "@restrict", GATHER_AFTER.replace("int *counts", "@restrict int *counts")),
        (OPEN_BLOCK, "constant size", OPEN_BLOCK.replace("t < m", "t < 256")),
        (NO_LENGTH, "length of 'counts' with @dim", NO_LENGTH.replace("*counts", "*counts @dim(m)")),
    ],
    ids=["read back", "alias", "open block", "no length"],
)
def test_a_histogram_is_told_what_would_give_it_bins(advice, explain, source, words, followed):
    (found,) = advice(source, "SYCL")
    assert found.startswith("contended_atomic") and words in found
    (nest,) = explain(followed, "--json", "-m", "SYCL")
    assert nest["advice"] == [] and any(each["step"] == "bins" and each["applied"] for each in nest["optimizations"])


def test_only_a_histogram_of_known_length_is_said_to_be_contended(advice):
    assert "the same 64 elements of 'counts'" in advice(READ_BACK)[0]
    assert "If 'counts' has at most" in advice(NO_LENGTH, "SYCL")[0]


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        (NO_LENGTH, "CUDA"),
        (NO_LENGTH, "Serial"),
        (READ_BACK.replace("@dim(64)", "@dim(1000000)"), "CUDA"),
        (flat("@atomic y[map[i]] += x[i];", "const int *map, const float *x, float *y"), "SYCL"),
        (flat("if (map[i] < 9) x[i] = 1; @atomic y[map[i]] += x[i];",
              "const int *map, float *x, float *y"), "OpenMP"),
    ],
    ids=["a contender has bins", "one thread", "long", "assembly", "a test that is no bound"],
)  # fmt: skip
def test_other_scattered_updates_get_no_advice(advice, source, mode):
    assert advice(source, mode) == []


@pytest.mark.parametrize("props", ["optimize: false", "bins: false", "persistent: true"])
def test_no_way_to_bins_is_offered_if_something_else_forbids_them(advice, props):
    assert advice(READ_BACK, "SYCL", props) == []


def test_openmp_gets_no_bins_and_is_told_to_make_its_own(advice):
    assert "count them in a @shared array" in advice(NO_LENGTH, "OpenMP")[0]


# Idle lanes


def test_a_small_tile_leaves_lanes_idle(advice):
    (found,) = advice(flat("y[i] = x[i];", tile=8))
    assert found.startswith("idle_lanes 2:") and "75% of its lanes" in found and "multiple of 32" in found
    assert advice(flat("y[i] = x[i];", tile=32)) == advice(flat("y[i] = x[i];", tile=100)) == []
    assert "multiple of 64" in advice(flat("y[i] = x[i];", tile=32), "HIP", "arch: 'gfx90a'")[0]


def test_packing_is_advised_only_where_the_build_does_not_try_it(advice):
    source = (EXAMPLES / "advection.okl").read_text()
    (found,) = advice(source, "SYCL")
    assert "35 threads leaves 45%" in found and "@pack(5)" in found
    assert advice(source, "SYCL", "pack: 5") == advice(source, "HIP") == []


# A missing bound


def test_a_missing_bound(advice):
    source = blocks("y[m * e + t] = 0;", "m")
    (found,) = advice(source)
    assert found.startswith("missing_bound 3:") and "depends on 'm'" in found and "@max_inner_dims(N)" in found
    assert advice(source, props="specialize: true") == advice(source, props="launch_bounds: 256") == []
    assert advice(blocks("y[m * e + t] = 0;", "min(m, 64)")) == []


# Spills

REGISTERS = (EXAMPLES / "registers.okl").read_text()


def test_what_nvrtc_reports_reaches_the_advice(advice):
    toolchains.compile_cuda("")
    (found,) = advice(REGISTERS, props="launch_bounds: 1024, autotune: false", compile=True)
    assert found.startswith("spills 6:") and "1,024 threads can have only 64 registers each" in found


@pytest.mark.parametrize(
    ("props", "written", "tuned", "words"),
    [
        ("", Usage(128), None, "With 128 registers, a block of over 512 threads cannot launch"),
        ("min_blocks: 4", Usage(64, 900), None, "Lower or remove min_blocks"),
        ("autotune: false", Usage(255, 900), None, "Shorten 'terms', which takes 384 bytes"),
        ("block_shape: [512]", Usage(128), Usage(128, 900), "steps that you have forced"),
        ("block_shape: [64]", Usage(255, 900), Usage(255), None),
        ("autotune: false", Usage(255, 16), None, None),
        ("autotune: false", Usage(128), None, None),
    ],
    ids=["no bound", "min_blocks", "an array", "forced", "cured", "slight", "none"],
)
def test_a_want_of_registers_is_traced_to_its_cause(advice, monkeypatch, props, written, tuned, words):
    """A stand-in for NVRTC reports the registers of the nest as written, and of its tuned variant."""
    reports = {"_occa_mix_0": written, "_occa_mix_0_tuned": tuned}
    monkeypatch.setattr(command, "_reporter", lambda arch: lambda source: reports)
    props = f"launch_bounds: 256, {props}" if props else "{}"
    assert [words in found for found in advice(REGISTERS, props=props, compile=True)] == ([True] if words else [])


# The examples


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.okl")), ids=lambda path: path.stem)
def test_what_the_examples_get(advice, path):
    """HIP has the same contests as CUDA, and is quicker to explain, since it makes no choice without them."""
    expected = {"registers": ["missing_bound 7"]}.get(path.stem, [])
    assert [found.partition(":")[0] for found in advice(path, "HIP")] == expected
