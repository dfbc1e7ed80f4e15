"""Complex numbers, numbers of two bytes, counting bits, and random numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import okl_py as okl
from tests.support import toolchains
from tests.support.stages import nest

EACH = "for (int i = 0; i < n; ++i; @tile(64, @outer, @inner))"
FUNCTIONS = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
ON_COMPLEX = {
    **{f"c{name}(z)": f"{name}(z)" for name in FUNCTIONS.split()},
    "z * w - z / w + (x - z) * 2 + x / w - w / x": None,
    "-z + +conj(w) * I + creal(zs[i]) - cimag(z + w)": "-z + conj(w) * 1j + z.real - (z + w).imag",
    "cabs(z) + carg(w) * I + abs(w) + sqrt(w)": "abs(z) + angle(w) * 1j + abs(w) + sqrt(w)",
    "cpow(z, w) + pow(z, 2)": "z**w + z**2",
    "(z == w) + 2 * (z != x) + 4 * !z + 8 * (w && x) + (z ? 16 : w)": "(z == w) + 10 + where(z, 16, w + 4)",
    "a * ROOTS[i % 2] + (T) z": "a * resize([1 - 2j, -0.5j], 200) + z.real",
    "(float complex) 0.5 + cproj(CMPLX(x, 1))": "0.5 + x + 1j",
    "(out[i] = z, out[i] *= w, out[same(i)] -= x, out[i] /= 2)": "(z * w - x) / 2",
}
COMPLEX = """#include <complex.h>
const T complex ROOTS[] = {1 - 2 * I + 0 * I, conj(I) / 2};
int same(const int i) { return i; }
@kernel void k(const int n, const T complex a, const T complex *zs, const T _Complex *ws, const T *xs, T complex *all) {
  const T complex twice = a + a;
  EACH {
    const T complex z = zs[i], w = ws[i];
    const T x = xs[i];
    T complex *out = all;
    BODY
    @reduce all[LAST * n] += conj(w) * twice;
    @atomic all[LAST * n + 1 + same(i % 2)] -= x;
  }
}""".replace("EACH", EACH).replace("LAST", str(len(ON_COMPLEX)))
COMPLEX = COMPLEX.replace("BODY", "".join(f"out[i] = {text}; out += n;\n" for text in ON_COMPLEX))


def flags(device):
    return {"compiler_flags": "-O1"} if device.mode in ("Serial", "OpenMP", "Check") else {}


def check_complex(device, real, dtype):
    rng, n = np.random.default_rng(0), 200
    z, w = (rng.standard_normal((2, n)) + 1j * rng.standard_normal((2, n))).astype(dtype)
    on_cuts = [complex(x, y) for x, y in ((-2, 0.0), (-2, -0.0), (2, 0.0), (2, -0.0), (0.0, 2), (-0.0, 2), (0.0, -2))]
    z[:12] = *on_cuts, 1e-9 + 1e-9j, 30 + 1j, 1 + 1e-5j, w[10], 0
    x, out = rng.standard_normal(n).astype(z.real.dtype), np.zeros(len(ON_COMPLEX) * n + 3, dtype)
    device.buildKernelFromString(COMPLEX, "k", {"defines": {"T": real}, **flags(device)})(n, 2 - 1j, z, w, x, out)
    tolerance = 60 * np.finfo(dtype).eps
    scope = {**vars(np), "a": 2 - 1j, "z": z.astype(complex), "w": w.astype(complex), "x": x.astype(float)}
    for (text, python), actual in zip(ON_COMPLEX.items(), out[:-3].reshape(-1, n), strict=True):
        with np.errstate(all="ignore"):
            expected = eval(python or text, scope)
        known = np.isfinite(expected)
        is_sum = " " in text
        assert_allclose(actual[known], expected[known], tolerance, tolerance * is_sum, err_msg=text)
    sums = w.conj().sum() * (4 - 2j), -x[::2].sum(), -x[1::2].sum()
    assert_allclose(out[-3:], sums, atol=n * tolerance)


def test_complex_numbers_compute_as_numpys_do(device):
    types = [("double", np.complex128), ("float", np.complex64)]
    for real, dtype in types if device._driver.is_gpu else [types[device.mode == "OpenMP"]]:
        check_complex(device, real, dtype)


def test_the_checker_knows_complex_numbers():
    check_complex(toolchains.device("Check"), "float", np.complex64)


HALVES = f"""
typedef struct {{ _Float16 h; __bf16 b; }} Pair;
const _Float16 TABLE[] = {{0.1, 65520, -3}};
void twice(_Float16 &h) {{ h *= 2; }}
@kernel void k(const int n, const _Float16 a, const __bf16 b, const _Float16 *hs, const __bf16 *bs, const float *xs,
               const double *ds, float *wide, _Float16 *h, __bf16 *brain, float *mixed) {{
  const float both = a * b;
  {EACH} {{
    wide[i] = hs[i], wide[n + i] = bs[i];
    h[i] = xs[i], h[n + i] = ds[i];
    brain[i] = xs[i], brain[n + i] = ds[i];
  }}
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {{
    Pair pair = {{2048, 256}};
    _Float16 few[2] = {{1}}, *at = few;
    auto same = a;
    twice(few[0]), *++at += 0.25f;
    const float values[] = {{both, a + b, TABLE[i], TABLE[1], pair.h++, pair.h, --pair.b, few[0], few[1], sizeof same,
                            sizeof(a + a), (_Float16) (i + 2049), __bf16(i + 16842753), sqrt(a) + min(a, b) + !a}};
    for (int k = 0; k < 14; ++k) mixed[k] = values[k];
  }}
}}"""


def bfloat16(values):
    """The nearest, and the even one in a tie, by comparing with every one that there is."""
    table = (np.arange(0x7F81, dtype=np.uint32) << 16).view(np.float32).astype(float)
    table[-1] = 2.0**128
    size = np.abs(values.astype(float))
    above = np.clip(np.searchsorted(table, size), 1, table.size - 1)
    middle = (table[above - 1] + table[above]) / 2
    return (above - ((size < middle) | ((size == middle) & (above % 2 == 1))) | np.signbit(values) << 15).astype("u2")


def check_halves(device):
    n, rng = 2**16, np.random.default_rng(0)
    every = np.arange(n, dtype=np.uint16)
    with np.errstate(all="ignore"):
        halves, brains = every.view(np.float16), (every.astype(np.uint32) << 16).view(np.float32)
        ties = [(each[:-1].astype(float) + each[1:]) / 2 for each in (halves, brains)]
        doubles = rng.choice(np.concatenate([*ties, halves, [65520, 3.4e38, 1e300]]), n)
        doubles *= rng.choice([1, 1, 1 - 2.0**-40, 1 + 2.0**-40, 1 - 2.0**-23, 1 + 2.0**-23], n)
        floats = doubles.astype(np.float32)
        wide, h, brain, mixed = (
            np.zeros((2, n), "f4"),
            np.zeros((2, n), "f2"),
            np.zeros((2, n), "u2"),
            np.zeros(14, "f4"),
        )
        device.buildKernelFromString(HALVES, "k")(n, 4, 1.5, halves, every, floats, doubles, wide, h, brain, mixed)
        assert_array_equal(wide, [halves, brains])
        for row, source in enumerate((floats, doubles)):
            number = ~np.isnan(source)
            assert_array_equal(h[row].view("u2")[number], source.astype("f2").view("u2")[number])
            assert_array_equal(brain[row][number], bfloat16(source[number]))
            assert np.isnan(h[row][~number]).all() and (brain[row][~number] & 0x7FFF > 0x7F80).all()
    assert mixed.tolist() == [6, 5.5, np.float16(0.1), np.inf, 2048, 2048, 255, 2, 0.25, 2, 4, 2048, 16908288, 3.5]


def test_numbers_of_two_bytes_round_to_nearest_even(device):
    check_halves(device)


def test_the_checker_knows_numbers_of_two_bytes():
    check_halves(toolchains.device("Check"))


BITS = f"""
@kernel void k(const int n, const ulong *x, const uint4 *counters, const uint2 *keys, int *counts, uint4 *words,
               double *doubles, float *floats) {{
  const int on_host = 100 * okl_popcount(n) + okl_clz(n);
  {EACH} {{
    if (i < 3) words[i] = okl_philox(counters[i], keys[i]);
    if (i < 64) {{
      counts[i] = okl_popcount(x[i]), counts[64 + i] = okl_popcount((int) x[i]);
      counts[128 + i] = okl_clz(x[i]), counts[192 + i] = okl_clz((uint) x[i]);
    }}
    doubles[i] = okl_random(0, i), doubles[n + i] = okl_normal(7, i), doubles[2 * n + i] = okl_normal(7, i, 1);
    floats[i] = okl_randomf(0, i), floats[n + i] = okl_normalf(7, i);
    if (i == 0) counts[256] = on_host;
  }}
}}"""
# The known answers of Random123 for philox4x32-10: counter, key and result.
PHILOX = """
    00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
    ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
    243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1"""


def test_bits_and_random_numbers(device):
    n, known = 40_000, np.array([int(word, 16) for word in PHILOX.split()], np.uint32).reshape(3, 10)
    x = np.random.default_rng(0).integers(0, 2**64, 64, np.uint64) >> np.arange(64, dtype=np.uint64)
    x[:2] = 0, 2**64 - 1
    counts, words = np.zeros(257, np.int32), np.zeros((3, 4), np.uint32)
    doubles, floats = np.zeros((3, n)), np.zeros((2, n), np.float32)
    device.buildKernelFromString(BITS, "k")(
        n, x, known[:, :4].copy(), known[:, 4:6].copy(), counts, words, doubles, floats
    )
    assert_array_equal(words, known[:, 6:])
    widths = [(value % 2**bits, bits) for bits in (64, 32) for value in x.tolist()]
    assert counts.tolist() == [*(v.bit_count() for v, _ in widths), *(b - v.bit_length() for v, b in widths), 516]
    assert doubles[0, 0] == (0x6627E8D5E169C58D >> 11) / 2**53 and floats[0, 0] == (0x6627E8D5 >> 8) / 2**24
    for uniform in (doubles[0], floats[0]):
        assert abs(np.sort(uniform) - np.linspace(0, 1, n)).max() < 0.01 and 0 <= uniform.min() < uniform.max() < 1
    for normal in (*doubles[1:], floats[1]):
        assert_allclose([np.mean(normal**power) for power in (1, 2, 4)], [0, 1, 3], rtol=0.05, atol=0.02)
    assert abs(np.corrcoef(doubles[1], doubles[2])[0, 1]) < 0.02


def test_cuda_and_hip_compile(tmp_path):
    texts = [text.replace("void k(", f"void k{at}(") for at, text in enumerate((HALVES, BITS, COMPLEX))]
    cuda, hip = (okl.translate("\n".join(texts), mode, {"defines": {"T": "float"}}).source for mode in ("CUDA", "HIP"))
    ptx = toolchains.compile_cuda(cuda).ptx
    assert all(word in ptx for word in ("cvt.rn.f16.f32", "popc.b64", "clz.b32"))
    toolchains.compile_hip(hip, tmp_path)


@pytest.mark.parametrize(
    ("type", "dtype"), [("_Float16", "f2"), ("__bf16", "u2"), ("float _Complex", "c8"), ("double _Complex", "c16")]
)
def test_streams_have_wide_accesses(type, dtype):
    text = f"@kernel void k(const int n, const {type} a, const {type} *x, {type} *y) {{ {EACH} y[i] += a * x[i]; }}"
    translation = okl.translate(text, "CUDA")
    assert translation.info[0]["vectorized"].startswith(f"each thread takes {16 // np.dtype(dtype).itemsize} iteration")
    wide = toolchains.compile_cuda(translation.source).ptx.partition("_vector(")[2]
    assert any(f"st.global.{kind}" in wide for kind in ("v4.u32", "v4.f32", "v4.b32", "v2.f64", "v2.u64", "v2.b64"))


def test_wide_accesses_give_the_same_numbers(threaded_device):
    text = f"""@kernel void k(const int n, _Float16 *h, double _Complex *z, const float _Complex *w) {{
      {EACH} h[i] += 0.5f;
      {EACH} z[i] *= w[i];
    }}"""
    n, rng = 64 * 1024 + 3, np.random.default_rng(0)
    h, z, w = (rng.integers(-9, 9, n).astype("f2"), *rng.integers(-9, 9, (2, n, 2)) @ [1, 1j])
    expected = h + 0.5, z * w
    threaded_device.buildKernelFromString(text, "k")(n, h, z, w.astype("c8"))
    assert_array_equal([h, z], expected)


@pytest.mark.frameworks
def test_takes_pytorchs_numbers(serial):
    torch = toolchains.library("torch")
    text = nest(
        "T{ const int i = 32 * g + t; z[i] *= h[i] * b[i]; b[i] = 1; }",
        "const int n, float _Complex *z, const _Float16 *h, __bf16 *b",
    )
    z, h, b = torch.full((32,), 1j), torch.full((32,), 2.0).half(), torch.full((32,), 3.0).bfloat16()
    kernel = serial.buildKernelFromString(text, "k")
    for _ in range(3):
        kernel(1, z, h, b)
    assert set(z.tolist()) == {24j} and set(b.tolist()) == {1}


def test_arguments_must_be_of_the_kind(serial):
    kernel = serial.buildKernelFromString(nest("T{ z[t] = h; }", "const int n, _Float16 h, double _Complex *z"), "k")
    for h, z, message in [(1, np.zeros(64), "needs complex128"), (1j, None, "not a real"), (7e4, None, "too large")]:
        with pytest.raises(okl.LaunchError, match=message):
            kernel(1, h, z)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("half h = 1;", "'half'; OKL's half-precision type is _Float16"),
        ("const __half *p = 0;", "is _Float16"),
        ("half *p = 0;", "is _Float16"),
        ("a[0] = (bfloat16) 1;", "is __bf16"),
        ("a[0] = half(1);", "is _Float16"),
        ("double complex z;", "needs #include <complex.h>"),
        ("a[0] = I;", "needs #include <complex.h>"),
        ("long double _Complex z;", "no GPU has it"),
        ("float _Complex z = 1; a[0] = z < 1;", "'<' does not apply to 'float _Complex'"),
        ("float _Complex z = 1; a[0] = z.real;", "use creal and cimag"),
        ("float _Complex z = 1; creal(z) = 2;", "cannot be assigned to"),
        ("float _Complex z = {1, 2};", "too many initialisers"),
        ('float _Complex z = 1; printf("%f", z);', "print its creal"),
        ("@atomic ((float _Complex *) a)[0] *= 2;", "on a complex number, only to"),
        ("@reduce ((_Float16 *) a)[0] += 2;", "so sum in a float"),
        ("const _Float16 h = 1; h += 1;", "which is const"),
        ("a[0] = okl_popcount(1.5);", "takes integers"),
    ],
)
def test_misuse_has_a_hint(code, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(nest(f"T{{ {code} }}"), "Serial")


def test_the_names_stay_free():
    text = nest("T{ const float half = 0.5f, complex = 2, I = 3; a[t] = half * complex * I; }")
    assert "half" in okl.translate(text, "CUDA").source


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL", "OpenMP", "Serial", "SYCL", "Check"])
def test_one_macro_names_the_mode(mode):
    macros = [f"OKL_MODE_{name}" for name in ("CUDA", "HIP", "OPENCL", "OPENMP", "SERIAL", "SYCL", "CHECK")]
    test = f"#if OKL_MODE_{mode.upper()} && {' + '.join(macros)} == 1\n#define N 4711\n#endif\n"
    assert "4711" in okl.translate(nest("T{ a[32 * g + t] = N; }", before=test), mode).source
