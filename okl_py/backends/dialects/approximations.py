"""Each backend's spelling of the quick builtins that passes/rounding/approximate.py writes under `fast_math`.

A table gives, for each builtin, the definitions that a file needs for `okl_<name>`. `{inline}` stands for the
dialect's prefix of a function.

A GPU's compiler works out an approximation of a constant exactly, and not as the hardware does. An argument may be a
constant in one variant alone, as in an unrolled loop. So each gets a zero added that the compiler cannot see through.
"""

from __future__ import annotations

from collections.abc import Mapping

Table = Mapping[str, tuple[str, ...]]

_NVIDIA = {name: name for name in ("sqrt", "rsqrt", "sin", "cos")} | {"reciprocal": "rcp", "exp2": "ex2", "log2": "lg2"}
_AMD = {
    "reciprocal": "__builtin_amdgcn_rcpf",
    "sqrt": "__builtin_amdgcn_sqrtf",
    "rsqrt": "__builtin_amdgcn_rsqf",
    "exp2": "__builtin_exp2f",
    "log2": "__log2f",
    "sin": "__sinf",
    "cos": "__cosf",
}
_NATIVE = {name: name for name in _NVIDIA} | {"reciprocal": "recip"}
"""The names that OpenCL and SYCL share."""

_HIDDEN_ZERO = """// No compiler can know this value, so none works out an approximation of a constant in its own way.
static __constant__ __attribute__((used)) float okl_hidden_zero = -0.0f;"""
_HIDDEN_IN_OPENCL = """// The offset is zero. It keeps the compiler from working out an approximation in its own way.
{inline}float okl_hidden(const float x) { return as_float(as_uint(x) ^ (uint) get_global_offset(0)); }"""


def _function(name: str, body: str) -> str:
    return f"{{inline}}float okl_quick_{name}(const float x) {{\n{body}\n}}"


def _on_nvidia(name: str) -> str:
    instruction = f'asm("{_NVIDIA[name]}.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x + okl_hidden_zero));'
    return f"  float y;\n  {instruction}\n  return y;"


def _on_either_vendor(name: str) -> str:
    return f"#ifdef __CUDACC__\n{_on_nvidia(name)}\n#else\n  return {_AMD[name]}(x + okl_hidden_zero);\n#endif"


CUDA: Table = {f"quick_{name}": (_HIDDEN_ZERO, _function(name, _on_nvidia(name))) for name in _NVIDIA}
HIP: Table = {f"quick_{name}": (_HIDDEN_ZERO, _function(name, _on_either_vendor(name))) for name in _NVIDIA}
OPENCL: Table = {
    f"quick_{name}": (_HIDDEN_IN_OPENCL, _function(name, f"  return native_{native}(okl_hidden(x));"))
    for name, native in _NATIVE.items()
}
SYCL: Table = {
    f"quick_{name}": (_function(name, f"  return sycl::native::{native}(x);"),) for name, native in _NATIVE.items()
}

# A CPU divides and takes roots quickly. Its library's other functions keep a loop from being vectorised, and their
# vector forms give other bits than the scalar ones. These polynomials have no branch, and give the same bits in both.
_BITS = """{inline}int okl_bits_of(const float x) { int bits; __builtin_memcpy(&bits, &x, 4); return bits; }
{inline}float okl_float_of(const int bits) { float x; __builtin_memcpy(&x, &bits, 4); return x; }
{inline}float okl_select(const bool first, const float a, const float b) {
  return okl_float_of((-first & okl_bits_of(a)) | (~-first & okl_bits_of(b)));
}"""
_EXP2 = """  const float bounded = okl_select(x < -126, -126, okl_select(x > 129, 129, x));
  const int whole = (short) okl_bits_of(bounded + 12582912.0f);  // Adding 1.5 * 2^23 rounds to an integer.
  const float r = bounded - whole;
  const float high = 0.11100658f + r * (0.0192367466f + r * (0.00267997157f + r * 0.00030741431f));
  const float doubled = 2 + r * (1.38629441f + r * (0.480452969f + r * high));
  return doubled * okl_float_of((unsigned) (whole + 126) << 23);"""
_LOG2 = """  const int bits = okl_bits_of(x) & 0x7fffffff, exponent = (bits - 0x3f3504f3) >> 23;
  const float near_one = okl_float_of(bits - exponent * 0x800000), s = (near_one - 1) / (near_one + 1), z = s * s;
  const float y = exponent + s * (2.88539008f + z * (0.961798851f + z * (0.576714053f + z * 0.431744429f)));
  const float special = okl_select(x > 0, x, __builtin_nanf(""));
  return okl_select(bits < 0x800000, -__builtin_inff(), okl_select((x > 0) & (bits < 0x7f800000), y, special));"""
_TURNS = """// An angle as a part of a whole turn, from -0.5 to 0.5.
{inline}float okl_turns(const float x) { return x * 0.159154943f - __builtin_rintf(x * 0.159154943f); }
// The sine of up to a quarter of a turn.
{inline}float okl_sine_of_turns(const float t) {
  const float z = t * t;
  return t * (6.28318528f + z * (-41.3416806f + z * (81.6024784f + z * (-76.5812283f + z * 39.7602722f))));
}"""
_SIN = """  const float t = okl_turns(x);
  return okl_sine_of_turns(okl_select(__builtin_fabsf(t) > 0.25f, __builtin_copysignf(0.5f, t) - t, t));"""
CPU: Table = {
    "quick_reciprocal": (_function("reciprocal", "  return 1 / x;"),),
    "quick_sqrt": (_function("sqrt", "  return __builtin_sqrtf(x);"),),
    "quick_rsqrt": (_function("rsqrt", "  return 1 / __builtin_sqrtf(x);"),),
    "quick_exp2": (_BITS, _function("exp2", _EXP2)),
    "quick_log2": (_BITS, _function("log2", _LOG2)),
    "quick_sin": (_BITS, _TURNS, _function("sin", _SIN)),
    "quick_cos": (_TURNS, _function("cos", "  return okl_sine_of_turns(0.25f - __builtin_fabsf(okl_turns(x)));")),
}
