"""The vectorised variant gives exactly what the scalar kernel gives, and touches nothing else."""

import re
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import okl_py as okl
from tests.support import toolchains

TILED = "for (int i = 0; i < n; ++i; @tile(32, @outer, @inner))"
BY_HAND = "for (int b = 0; b < (n + 15) / 16; ++b; @outer) for (int t = 0; t < 16; ++t; @inner)"
SLIDING = "for (long b = 0; b < n; b += 48; @outer) for (long i = b; i < b + 48; ++i; @inner)"
BODIES = {
    "scale": (f"{TILED} y[i] = 3 * x[i];", "char", "char"),
    "widen": (f"{TILED} y[i] = x[i] + i;", "char", "float"),
    "narrow": (f"{TILED} y[i] = x[i];", "double", "short"),
    "in place": (f"{TILED} y[i] += twice(x[i]);", "int", "int"),
    "offset": (f"{TILED} y[i] = x[i + k];", "short", "short"),
    "branch": (f"{TILED} if (k != 0) y[i] = x[i] + k * y[i]; else y[i] = x[i];", "float", "float"),
    "varying": (f"{TILED} {{ if (x[i] > 9) y[i] = 1; else y[i] = -x[i]; }}", "int", "int"),
    "write, then read": (f"{TILED} {{ y[i] = 1; y[i] += x[i]; }}", "int", "int"),
    "by hand": (f"{BY_HAND} {{ const int i = b * 16 + t; if (i < n) y[i] = x[i] + b - t; }}", "double", "double"),
    "skip": (f"{SLIDING} {{ if (i >= n) continue; y[i] = x[i] ^ 5; }}", "long", "long"),
    "interior": (f"{TILED} if (i > k && i < n - 1) y[i] = x[i] + 1;", "int", "int"),
    "wrapping guard": (f"{TILED} if (i - 1u < n) y[i] = x[i] + 1;", "int", "int"),
    "shifted start": ("for (size_t i = k; i < n; ++i; @tile(8, @outer, @inner)) y[i] = x[i] * 2;", "int", "int"),
}
DTYPES = {"char": "b", "short": "h", "int": "i", "long": "l", "float": "f", "double": "d"}
ROOM = 704
FORCED = {"vectorize": 16}


def source(body, x="float", y="float"):
    return f"""int twice(int v) {{ return 2 * v; }}
    @kernel void k(const int n, const int k, const {x} *x, {y} *y) {{ {body} }}"""


def symbols(kernel, *arguments):
    return [launch[0] for launch in kernel._host_code.launches(*(getattr(a, "_address", a) for a in arguments))]


@pytest.mark.parametrize("name", BODIES)
def test_the_same_results_as_without_optimisation(threaded_device, name):
    body, x_type, y_type = BODIES[name]
    kernels = [
        threaded_device.buildKernelFromString(source(body, x_type, y_type), "k", {"optimize": on, **FORCED})
        for on in (True, False)
    ]
    first = [np.random.default_rng(0).integers(0, 20, 2 * ROOM).astype(DTYPES[type]) for type in (x_type, y_type)]
    memories, used = list(map(threaded_device.malloc, first)), set()
    starts = st.sampled_from([16, 16, 16, 32, 17, 18, 20])

    @settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(
        st.integers(0, 600),
        st.sampled_from([0, 0, 16, 1, 3]),
        starts,
        starts,
        st.sampled_from(["apart", "adjacent", "same"]),
    )
    def check(n, k, x_start, y_start, where):
        x, y = memories[0][x_start:], memories[1][y_start:]
        if x_type == y_type and where != "apart" and not (name == "offset" and k):
            x = y if where == "same" else y[n:]
        results = []
        for kernel in kernels:
            memories[1].copy_from(first[1])
            kernel(n, k, x, y)
            results.append(memories[1].to_ndarray())
        used.update(symbols(kernels[0], n, k, x, y))
        np.testing.assert_array_equal(*results)
        assert (results[0][:y_start] == first[1][:y_start]).all() and (
            results[0][y_start + n :] == first[1][y_start + n :]
        ).all()

    check()
    assert used == {"_occa_k_0", "_occa_k_0_vector"}


ODD = {
    "a read that follows a write in a loop": (
        "int", 0, f"{TILED} {{ int v = x[i]; for (int j = 0; j < 2; ++j) {{ v += x[i]; y[i] = v; }} y[i] = v; }}"),
    "a guard in reals": ("int", 4, f"{TILED} if (i >= k + 0.5f) y[i] = 0;"),
    "an offset that is not evaluated": ("int", 0, f"{TILED} y[i] = k ? x[i + n / k] : 0;"),
    "an unsigned side of a signed guard": ("long", 64, f"{TILED} if ((unsigned) (i - 1) < k) y[i] = 0;"),
    "a bound that wraps": ("unsigned", 2**32 - 8, f"{TILED} if (i < n + k) y[i] = 0;"),
    "a signed bound that wraps": ("int", 2**30 + 2, f"{TILED} if (i < 4u * k) y[i] = 0;"),
    "a wrapped side made wide": ("int", 64, f"{TILED} if ((long) (i - 1u) + 1 < k) y[i] = 0;"),
    "an offset that wraps": ("unsigned", 2**32 - 8, f"{TILED} if (i >= 8) y[i + k] = i;"),
    "a constant that wraps": ("int", 0, f"{TILED} if (i >= 8) y[i + -8u] = i;"),
    "a huge bound": ("long", 2**63 - 1, f"{BY_HAND} if (16 * b + t < k) y[16 * b + t] = 2 * x[16 * b + t];"),
    "a second name": (
        "int", 0, f"@restrict int *p = y; int *q = p + 4; {TILED} {{ q[i] = 9; q[i] += p[(i + 4) % 999]; }}"),
    "an index that acts": ("int", 0, f"{TILED} {{ int j = 0; const int v = x[i + 0 * j++]; y[i] = v + j; }}"),
}  # fmt: skip


@pytest.mark.parametrize("name", ODD)
def test_odd_bodies_in_place(threaded_device, serial, name):
    type, k, body = ODD[name]
    text = source(body, "int", "int").replace("int k", f"{type} k")
    text = text.replace("int *y", "@restrict int *y") if "@restrict" in body else text
    results = []
    for device, props in ((threaded_device, FORCED), (serial, {"optimize": False, "compiler_flags": "-O0"})):
        y = device.malloc(np.arange(1, 99, dtype="i"))
        device.buildKernelFromString(text, "k", props)(64, k, None if "@restrict" in body else y, y)
        results.append(y.to_ndarray())
    np.testing.assert_array_equal(*results)


def test_only_a_large_launch_is_vectorised_by_default(threaded_device):
    kernel = threaded_device.buildKernelFromString(source(BODIES["branch"][0]), "k")
    x, y = threaded_device.malloc(np.arange(20_001, dtype="f")), threaded_device.malloc(np.ones(20_002, "f"))
    assert [symbols(kernel, n, 2, x, y) for n in (1000, 20_001)] == [["_occa_k_0"], ["_occa_k_0_vector"]]
    kernel(20_001, 2, x, y)
    np.testing.assert_array_equal(y.to_ndarray(), [*range(2, 20_003), 1])


SANITIZED = """
import sys, pytest
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "CUDA and not sanitizer", sys.argv[1]]))
"""


def test_compute_sanitizer_is_clean(cuda):
    sanitizer = toolchains.program("compute-sanitizer"), "--error-exitcode=1", "--padding=32"
    assert " passed" in toolchains.run(*sanitizer, sys.executable, "-c", SANITIZED, __file__).stdout


def test_a_partial_overlap_runs_the_scalar_kernel(threaded_device):
    kernel, x = (
        threaded_device.buildKernelFromString(source(BODIES["branch"][0]), "k", FORCED),
        threaded_device.malloc(256, "f"),
    )
    assert [symbols(kernel, 100, 0, x, x[shift:]) for shift in (4, 96, 100)] == [["_occa_k_0"]] * 2 + [
        ["_occa_k_0_vector"]
    ]


@pytest.mark.parametrize("body", ["y[i] = k ? x[i] : 1;", "y[i] = x ? x[i] : 1;", "y[i] = i >= n ? x[i] : 1;"])
def test_a_pointer_that_is_not_used_may_be_null(threaded_device, body):
    kernel, y = (
        threaded_device.buildKernelFromString(source(f"{TILED} {body}"), "k", FORCED),
        threaded_device.malloc(99, "f"),
    )
    assert symbols(kernel, 99, 0, 0, y) == ["_occa_k_0_vector"]
    kernel(99, 0, None, y)
    assert (y.to_ndarray() == 1).all()


def test_neighbours_stay_scalar_beside_a_wide_store(threaded_device):
    kernel = threaded_device.buildKernel(toolchains.ROOT / "benchmarks/kernels.okl", "stencil", FORCED)
    u, out = threaded_device.malloc(np.arange(999.0) ** 2), threaded_device.malloc(np.zeros(999))
    assert symbols(kernel, 999, u, out) == ["_occa_stencil_0_vector"]
    kernel(999, u, out)
    assert out.to_ndarray().tolist() == [0, *[2] * 997, 0]


HEAVY = "y[i] = sin(x[i]) * exp(x[i]) + log(x[i]);"


@pytest.mark.parametrize(
    ("text", "props", "remark"),
    [
        (source(f"{TILED} y[i] = x[i];", "char", "char"), {}, "each thread takes 16 iterations"),
        (source(f"{TILED} y[i] = x[i];"), {"vectorize": 2}, "each thread takes 2 iterations"),
        (source(f"{TILED} y[i] = x[i];"), {"vectorize": 64}, "each thread takes 4 iterations"),
        (source(f"{TILED} y[i] = x[i];"), {"vectorize": 1}, "no, because it is turned off"),
        (source(f"{TILED} y[i] = x[i];"), {"optimize": False}, "no, because optimisation is off"),
        (source(f"@vectorize(2) {TILED} y[i] = x[i];"), {"vectorize": 1}, "each thread takes 2 iterations"),
        (source(f"{TILED} {HEAVY}"), {}, "no, because its body is heavy"),
        (source(f"{TILED} {HEAVY}"), {"vectorize": 4}, "each thread takes 4 iterations"),
        (source(f"{TILED} y[i] = x[i];", "float3", "float3"), {}, "no, because 'y' is not written one element"),
        (source(f"{TILED} y[2 * i] = x[i];"), {}, "no, because 'y' is not written one element"),
        (source(f"{TILED} if (x[i] > 0) y[i] = 0;"), {}, "no, because only some iterations write to 'y'"),
        (source(f"{TILED} y[i] = y[i + n];"), {}, "no, because 'y' is written at one index and used at another"),
        (source(f"{TILED} {{ y[i] = 0; y[i] += x[0]; }}"), {}, "no, because 'x' is read after a write"),
        (source(f"{TILED} @atomic y[i] += 1;"), {}, "no, because the iterations of the code at"),
        (source(f"{TILED} y[i] = x[i];", "float", "volatile float"), {}, "no, because 'y' is not written"),
    ],
)
def test_what_is_done_and_why(text, props, remark):
    translation = okl.translate(text, "CUDA", props)
    assert translation.info[0]["vectorized"].startswith(remark)
    assert ("_occa_k_0_vector" in translation.source) == (not remark.startswith("no"))


@pytest.mark.parametrize("type", ["char", "short", "float", "double"])
def test_the_compilers_emit_16_byte_accesses(type):
    ptx = toolchains.compile_cuda(okl.translate(source(f"{TILED} y[i] = 3 * x[i];", type, type), "CUDA").source).ptx
    for operation in ("ld", "st"):
        found = re.findall(rf"\b{operation}\.global\.v(\d)\.\w(\d+)", ptx)
        assert [int(count) * int(bits) for count, bits in found] == [128]


UNROLLED = """@kernel void k(float *x) { for (int g = 0; g < 1; ++g; @outer) {
  @exclusive float r[64];
  %s
  for (int j = 0; j < %d; ++j) for (int t = 0; t < 8; ++t; @inner) { %s } } }"""


@pytest.mark.parametrize(
    ("pragma", "trips", "body", "props", "expected"),
    [
        ("", 8, "r[j] = x[t];", {}, ["unroll"]),
        ("", 8, "const int at = 2 * j; r[at] = x[t];", {}, ["unroll"]),
        ("", 8, "x[8 * j + t] = r[0];", {}, []),
        ("", 64, "r[j] = x[t];", {}, []),
        ("", 32, "r[j] += x[t];" * 400, {}, []),
        ("#pragma unroll 2", 8, "r[j] = x[t];", {}, ["unroll 2"]),
        ("", 8, "r[j] = x[t];", {"optimize": False}, []),
    ],
    ids=range(7),
)
def test_unrolling(pragma, trips, body, props, expected):
    assert re.findall("#pragma (.*)", okl.translate(UNROLLED % (pragma, trips, body), "CUDA", props).source) == expected


@pytest.mark.parametrize(
    ("body", "x_type", "props", "expected"),
    [
        ("y[i] = twice(x[i]);", "float", {}, True),
        ("y[i] = x[i];", "float", {"optimize": False}, False),
        ("y[x[i]] = 1;", "int", {}, False),
        ("@atomic y[i / 2] += x[i];", "float", {}, False),
        ("@atomic y[0] += x[i];", "float", {}, True),  # A reduction: each lane has a sum of its own.
        ('printf("%f", x[i]);', "float", {}, False),
    ],
)
def test_which_cpu_loops_are_simd(body, x_type, props, expected):
    text = okl.translate(source(f"{TILED} {body}", x_type), "OpenMP", props).source
    assert ("omp simd" in text, "omp parallel for" in text) == (expected, True)


def test_a_cpu_loop_with_an_exclusive_index_is_not_simd():
    loop = "for (int t = 0; t < 8; ++t; @inner)"
    body = f"for (int g = 0; g < n; ++g; @outer) {{ @exclusive int at; {loop} at = t ^ k; {loop} y[t] = x[at]; }}"
    assert okl.translate(source(body), "OpenMP").source.count("omp simd") == 1
