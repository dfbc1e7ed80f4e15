"""The forms of `@atomic` beyond a compound assignment: capture, exchange, `min` and `max`, compare-and-swap."""

import sys

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.reductions import TYPES
from tests.support.stages import nest

N = 96
COUNTS = np.arange(N)
# Each form: what the place starts with, the values that are handed back if sorted, and what it ends with.
FORMS = {
    "v = P++;": (0, COUNTS, N),
    "v = --P;": (N, COUNTS, 0),
    "v = P += 2;": (0, 2 * COUNTS + 2, 2 * N),
    "v = P = P - one(&calls);": (N, COUNTS, 0),
    "{ v = P; P = 3 + P; }": (0, 3 * COUNTS, 3 * N),
    "{ P++; v = P; }": (0, COUNTS + 1, N),
    "{ v = P; P = v + 1; }": (0, COUNTS, N),
    "{ v = P; P = 7; }": (2, [2] + [7] * (N - 1), 7),
    "{ v = P; P = min(P, 4); }": (9, [4] * (N - 1) + [9], 4),
    "{ P = max(P, i % 2 + 5); v = P; }": (6, [6] * N, 6),
    "{ v = P; if (P < 8) P = 8; }": (1, [1] + [8] * (N - 1), 8),
    "{ v = P; if (P == 1) P = 5; }": (1, [1] + [5] * (N - 1), 5),
    "{ P = P == 1 ? 5 : P; v = P; }": (1, [5] * N, 5),
    "if (P == 1) P = 5; else v = P;": (1, [0] + [5] * (N - 1), 5),
    "{ v = P == 1; if (v) P = 5; }": (1, [0] * (N - 1) + [1], 5),
}


def source(types):
    """Each form on global memory, on @shared memory, and in a helper on global memory and on a private variable."""
    text, parameters, nests = ["int one(int *calls) { return ++*calls; }"], [], []
    for type in types:
        parameters.append(f"{type} *places_{type}, {type} *seen_{type}")
        updates = []
        for at, form in enumerate(FORMS):
            own = f"{type} v = 0; int calls = 0; @atomic {form}"
            text.append(f"{type} {type}_{at}({type} *p, int i) {{ {own.replace('P', '(*p)')} return v; }}")
            seen = f"seen_{type}[({at} * 4 + {{}}) * {N} + i] ="
            updates += [
                f"{{ {own.replace('P', f'places_{type}[{4 * at}]')} {seen.format(0)} v; }}",
                f"{{ {own.replace('P', f's[{at}]')} {seen.format(1)} v; }}",
                f"{seen.format(2)} {type}_{at}(places_{type} + {4 * at + 2}, i);",
                f"{{ {type} mine = places_{type}[{4 * at + 3}]; {seen.format(3)} {type}_{at}(&mine, i); }}",
            ]
        each = f"for (int i = 0; i < {N}; ++i; @inner)"
        nests.append(
            f"for (int b = 0; b < 1; ++b; @outer) {{ @shared {type} s[{len(FORMS)}];"
            f" {each} if (i < {len(FORMS)}) s[i] = places_{type}[4 * i + 1];\n{each} {{ {chr(10).join(updates)} }}"
            f" {each} if (i < {len(FORMS)}) places_{type}[4 * i + 1] = s[i]; }}"
        )
    return "\n".join([*text, f"@kernel void k({', '.join(parameters)}) {{", *nests, "}"])


def check(device, types, props):
    starts = np.repeat([start for start, _, _ in FORMS.values()], 4).reshape(-1, 4)
    arrays = [(starts.astype(TYPES[type]), np.zeros((len(FORMS), 4, N), TYPES[type])) for type in types]
    kernel = device.buildKernelFromString(source(types), "k", props)
    kernel(*(array for pair in arrays for array in pair))
    for type, (places, seen) in zip(types, arrays, strict=True):
        for at, (form, (start, values, end)) in enumerate(FORMS.items()):
            assert places[at].tolist() == [end, end, end, start], (type, form)
            np.testing.assert_array_equal(np.sort(seen[at, :3]), [values] * 3, f"{type}: {form}")
            assert len(set(seen[at, 3])) == 1 and seen[at, 3, 0] in values, (type, form)


def test_each_form_is_one_step(device):
    props = {"compiler_flags": "-O0"} if device.mode in ("Serial", "OpenMP") else {}
    check(device, list(TYPES) if device._driver.is_gpu else ["uint", "double"], props)


def test_the_checker_takes_each_form_for_atomic():
    check(toolchains.device("Check"), ["long"], {"compiler_flags": "-O0"})


def test_threads_do_not_race(tmp_path):
    toolchains.device("OpenCL")
    log = tmp_path / "log"
    command = toolchains.program("oclgrind"), "--data-races", "--log", log, sys.executable, "-m", __name__
    toolchains.run(*command, env={"PYOPENCL_NO_CACHE": "1"})
    assert not log.read_text()


def test_cuda_has_an_instruction_for_each_form_on_integers():
    cuda = okl.translate(source(["uint", "long", "float"]), "CUDA").source
    ptx = toolchains.compile_cuda(cuda).ptx
    for instruction in ("exch.b64", "exch.b32", "min.s64", "max.u32", "cas.b64", "add.f32"):
        assert f"atom.global.{instruction}" in ptx
    assert "okl_atomic_" not in cuda.partition("float_0")[0].partition("okl_update_add_float")[0]


def test_hip_compiles(tmp_path):
    toolchains.compile_hip(okl.translate(source(["long", "float"]), "HIP").source, tmp_path)


def test_a_block_reserves_a_range_and_a_place_is_evaluated_once(device):
    text = """int counted(int *calls) { return (*calls)++; }
    @kernel void k(int *count, int *taken, float *sums) {
      for (int b = 0; b < 9; ++b; @outer) {
        int first, n = 0;
        for (int t = 0; t < 8; ++t; @inner) if (t < b) { int calls = 0, at; @atomic at = (&n)[counted(&calls)]++; }
        @atomic { first = *count; *count += n; }
        for (int t = 0; t < 8; ++t; @inner) if (t < n) taken[first + t] += 1;
      }
      for (int i = 0; i < 256; ++i; @tile(64, @outer, @inner)) @atomic sums[i / 4] += 1.0f;
    }"""
    count, taken, sums = np.zeros(1, np.int32), np.zeros(40, np.int32), np.zeros(64, np.float32)
    device.buildKernelFromString(text, "k")(count, taken, sums)
    assert count[0] == 36 and taken.tolist() == [1] * 36 + [0] * 4 and set(sums) == {4}


def test_iterations_that_share_a_place_are_not_lanes_of_a_vector():
    assert (
        "omp simd" not in okl.translate(nest("T{ @atomic x[t / 4] += 1; }", "const int n, float *x"), "Serial").source
    )


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("a[0] = 2 * a[0] + 1;", "applies to compound"),
        ("a[0] = 5 - a[0];", "applies to compound"),
        ("a[0] = a[0] + a[0] * 2;", "second read of the place"),
        ("{ v = a[0]; a[0] = 2 * v + 1; }", "second read of the place"),
        ("{ v = a[v]; a[v] += 1; }", "applies to compound"),
        ("{ v = a[0]; a[1] += 1; }", "applies to compound"),
        ("{ v = a[0]; if (a[0] == 1) a[0] = t + w++; }", "always evaluated"),
        ("if (a[0] < t) a[0] = t + 1;", "applies to compound"),
        ("a[0] = a[0]++;", "another place than its own"),
        ("v = a[0] += a[1]++;", "within an @atomic statement, but is not atomic"),
    ],
)
def test_what_is_not_one_step_is_an_error(statement, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(nest(f"T{{ int v = 0, w = 0; @atomic {statement} }}"), "Serial")


if __name__ == "__main__":  # Under Oclgrind.
    check(okl.Device("OpenCL"), ["int", "long", "float"], {"compiler_flags": "-cl-opt-disable"})


def test_a_gpu_without_an_atomic_sum_of_doubles_compares_and_swaps():
    source = """@kernel void k(const int n, const int *bin, double *sums, float *counts) {
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {
        @atomic sums[bin[i]] += 1.5;
        @atomic counts[bin[i]] += 1;
      }
    }"""
    old, new = (okl.translate(source, "CUDA", {"arch": arch}).source for arch in ("sm_52", "sm_60"))
    assert [(each.count("atomicAdd("), each.count("atomicCAS(")) for each in (old, new)] == [(1, 1), (2, 0)]
