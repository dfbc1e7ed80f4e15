"""Complex arithmetic on huge, tiny and infinite operands, on signed zeros and on branch cuts.

The reference is NumPy's `clongdouble`, whose range and precision are wider and whose functions are the C library's.
Each part is compared by itself, so that a small part cannot hide behind a large one.
"""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import okl_py as okl
from tests.support import toolchains

EACH = "for (int i = 0; i < n; ++i; @tile(64, @outer, @inner))"
FUNCTIONS = {
    **{f"c{name}": getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"ca{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "cabs": np.abs,
    "carg": np.angle,
    "conj": np.conj,
}
precisions = pytest.mark.parametrize("real", [np.float32, np.float64])
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def complex_numbers(reals, imaginaries):
    numbers = np.empty(len(reals), np.result_type(reals.dtype, np.complex64))
    numbers.real, numbers.imag = reals, imaginaries
    return numbers


def grid(real, sizes):
    """Every number whose two parts have these sizes, with either sign."""
    parts = np.array([*sizes, *np.negative(sizes, dtype=float)], real)
    return complex_numbers(np.repeat(parts, parts.size), np.tile(parts, parts.size))


def extreme_sizes(real):
    info = np.finfo(real)
    tiny = [0, info.smallest_subnormal, info.tiny / 1000, 3 * info.tiny, 0.7 * info.tiny**0.5]
    return [*tiny, 0.4, 1, 3, 1.3 * info.max**0.5, info.max / 3, 0.8 * info.max, info.max]


def computed(device, expressions, z, w=None, properties=None):
    body = "".join(f"out[{row} * n + i] = {text};" for row, text in enumerate(expressions))
    source = f"""@kernel void k(const int n, const T _Complex *zs, const T _Complex *ws, T _Complex *out) {{
      {EACH} {{ const T _Complex z = zs[i], w = ws[i]; {body} }} }}"""
    out = np.zeros((len(expressions), z.size), z.dtype)
    precision = {"defines/T": "float" if z.dtype == "c8" else "double"}
    kernel = device.buildKernelFromString(source, "k", precision | (properties or {}))
    kernel(z.size, z, z if w is None else w, out)
    return out


def mismatches(actual, exact, operands, sizes=None, signs=True):
    """The first few results with a wrong part. The error allowed is relative to the part, or to that of `sizes`."""
    info, wrong = np.finfo(actual.dtype), np.zeros(actual.size, bool)
    for part in (np.real, np.imag):
        ours, theirs = part(actual), part(exact)
        allowed = 16 * info.eps * np.abs(theirs if sizes is None else part(sizes)) + 4 * info.smallest_subnormal
        overflows = np.isinf(ours) & (np.sign(ours) * theirs + allowed > info.max)
        is_close = np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed)
        wrong |= ~(overflows | is_close | (np.isnan(ours) & np.isnan(theirs)))
        wrong |= signs & (np.signbit(ours) != np.signbit(theirs)) & ~np.isnan(theirs)
    return [(*(each[at] for each in operands), actual[at], exact[at]) for at in np.flatnonzero(wrong)[:4]]


def wide(numbers):
    return numbers.astype(np.clongdouble)


@precisions
def test_functions_of_extreme_numbers(device, real):
    info = np.finfo(real)
    overflow = np.log(info.max)
    near_one = [1 - info.epsneg, 1 + info.eps, 0.999, 0.6, 0.8, 0.5**0.5, np.pi / 2, np.pi]
    near_thresholds = [info.eps / 3, 3 * info.eps, 0.3 / info.eps, 3 / info.eps, 9.9, 19.9, 21]
    near_overflow = [overflow / 2, overflow - 1, overflow + 0.2, overflow + 0.8, 1.5 * overflow, 2.03 * overflow]
    z = grid(real, [*extreme_sizes(real), *near_one, *near_thresholds, *near_overflow])
    angles = np.linspace(0, 7, 500)
    z = np.concatenate([z, np.exp(1j * angles).astype(z.dtype)])
    results = zip(FUNCTIONS.items(), computed(device, [f"{name}(z)" for name in FUNCTIONS], z), strict=True)
    found = {name: mismatches(actual, wide(function(wide(z))), [z]) for (name, function), actual in results}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@precisions
def test_functions_of_infinities(device, real):
    """Annex G leaves the sign open in several of these results, where an operand or a result has a NaN part."""
    z = grid(real, [0, 1, 2, np.inf, np.nan])
    z = z[np.isinf(z) | (np.isfinite(z) & (z != 0))]
    found = {}
    for (name, function), actual in zip(
        FUNCTIONS.items(), computed(device, [f"{name}(z)" for name in FUNCTIONS], z), strict=True
    ):
        exact = wide(function(wide(z)))
        is_open = np.isnan(z) | np.isnan(exact) | (np.isinf(z.real) & np.isinf(z.imag) & (exact.real * exact.imag == 0))
        for numbers in (actual, exact):
            numbers[is_open] = complex_numbers(np.abs(numbers.real), np.abs(numbers.imag))[is_open]
        found[name] = mismatches(actual, exact, [z])
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def exact_quotient(a, b):
    """The quotient, and for each part the size of the terms that it is the sum of."""
    x, y, c, d = wide(a).real, wide(a).imag, wide(b).real, wide(b).imag
    norm = c * c + d * d
    sizes = complex_numbers((abs(x * c) + abs(y * d)) / norm, (abs(y * c) + abs(x * d)) / norm)
    return complex_numbers((x * c + y * d) / norm, (y * c - x * d) / norm), sizes


def pairs(numbers):
    return np.repeat(numbers, numbers.size), np.tile(numbers, numbers.size)


@precisions
def test_quotients_of_extreme_numbers(device, real):
    info, rng = np.finfo(real), np.random.default_rng(0)
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, (4, 100_000))
    parts = np.ldexp(rng.uniform(-1, 1, exponents.shape), exponents).astype(real)
    a, b = pairs(grid(real, extreme_sizes(real)))
    a, b = np.concatenate([a, complex_numbers(*parts[:2])]), np.concatenate([b, complex_numbers(*parts[2:])])
    a, b = a[b != 0], b[b != 0]
    quotient, of_real = computed(device, ["z / w", "creal(z) / w"], a, b)
    for actual, dividend in ((quotient, a), (of_real, a.real)):
        exact, sizes = exact_quotient(dividend, b)
        assert mismatches(actual, exact, [dividend, b], sizes, signs=False) == []


def check_infinite_quotients(a, b, quotient):
    """What Annex G requires. A number with an infinite part is an infinity, even if its other part is NaN."""
    infinite = (np.isinf(a) & np.isfinite(b)) | (np.isfinite(a) & (a != 0) & (b == 0))
    assert_array_equal(np.isinf(quotient), infinite | (np.isinf(quotient) & (b == 0)))
    assert (quotient[np.isfinite(a) & np.isinf(b)] == 0).all()
    assert np.isnan(quotient[(np.isinf(a) & np.isinf(b)) | ((a == 0) & (b == 0))]).all()


@precisions
def test_quotients_of_infinities(device, real):
    a, b = pairs(grid(real, [0, 0.25, 3, np.inf, np.nan]))
    check_infinite_quotients(a, b, computed(device, ["z / w"], a, b)[0])


def quotients_of_constants(device, a, b):
    """The quotients as the initialisers of a table, which the compiler has to work out itself."""

    def spelt(z):
        parts = (repr(float(part)).replace("inf", "HUGE_VAL").replace("nan", "NAN") for part in (z.real, z.imag))
        return f"CMPLX({', '.join(parts)})"

    items = ", ".join(f"{spelt(x)} / {spelt(y)}" for x, y in zip(a, b, strict=True))
    source = f"""const double _Complex TABLE[] = {{{items}}};
      @kernel void k(const int n, double _Complex *out) {{ {EACH} out[i] = TABLE[i]; }}"""
    out = np.zeros_like(a)
    device.buildKernelFromString(source, "k")(a.size, out)
    return out


def test_quotients_of_constants(serial):
    rng = np.random.default_rng(0)
    a, b = rng.choice((numbers := grid(np.float64, extreme_sizes(np.float64)))[numbers != 0], (2, 400))
    exact, sizes = exact_quotient(a, b)
    assert mismatches(quotients_of_constants(serial, a, b), exact, [a, b], sizes, signs=False) == []
    a, b = rng.choice(grid(np.float64, [0, 3, np.inf, np.nan]), (2, 400))
    check_infinite_quotients(a, b, quotients_of_constants(serial, a, b))


@precisions
def test_products_sums_and_powers_of_extreme_numbers(device, real):
    """A product is the usual formula, as in C, so it is compared where no term of that overflows."""
    z, w = pairs(grid(real, extreme_sizes(real)))
    texts = ["z + w", "creal(w) - z", "z * creal(w)", "z / creal(w)", "z * w", "cpow(z, 0.5f)", "cpow(z, -0.25f)"]
    total, difference, multiple, fraction, product, *powers = computed(device, texts, z, w)
    x, y, c, d = wide(z).real, wide(z).imag, wide(w).real, wide(w).imag
    by_parts = (total, x + c, y + d), (difference, c - x, -y), (multiple, x * c, y * c), (fraction, x / c, y / c)
    for actual, *parts in by_parts:
        assert mismatches(actual, complex_numbers(*parts), [z, w]) == []
    sizes = complex_numbers(abs(x * c) + abs(y * d), abs(x * d) + abs(y * c))
    fits = np.maximum(sizes.real, sizes.imag) < np.finfo(real).max
    assert mismatches(product[fits], (wide(z) * w)[fits], [z[fits], w[fits]], sizes[fits], signs=False) == []
    nonzero = wide(z[z != 0])
    for actual, power in zip(powers, (0.5, -0.25), strict=True):
        exact = np.exp(np.log(nonzero) * power)
        sizes = abs(exact) * (1 + abs(np.log(nonzero) * power)) * (1 + 1j)  # The logarithm's rounding is magnified.
        assert mismatches(actual[z != 0], exact, [nonzero], sizes, signs=False) == []


def test_host_code_has_the_same_range(serial):
    names = ["ccosh", "csin", "cexp", "clog", "csqrt", "casin", "cacosh", "catanh", "ctanh"]
    source = f"""@kernel void k(const int n, const double _Complex z, double _Complex *out) {{
      const double _Complex values[] = {{{"".join(f"{name}(z), " for name in names)} z / conj(z)}};
      {EACH} out[i] = values[i]; }}"""
    kernel, out = serial.buildKernelFromString(source, "k"), np.zeros(len(names) + 1, complex)
    for z in np.array([800, 710.6 + 0.8j, 1.5e308 + 1e308j, 3e-320 - 4e-320j, 0.6 + 0.8j, 1 + 1e-200j]):
        kernel(out.size, z, out)
        exact = np.array([*(FUNCTIONS[name](wide(z)) for name in names), wide(z) / wide(z).conj()])
        assert mismatches(out, exact, [[*names, "/"]], signs=False) == []


@precisions
def test_scaling_survives_fast_math(serial, real):
    """A compiler that may reassociate must not turn the scale factors of ordinary operands into an overflow."""
    z, w = pairs(grid(real, [0, 1e-6, 0.4, 1, 3, 1e6]))
    z, w = z[w != 0], w[w != 0]
    (quotient,) = computed(serial, ["z / w"], z, w, {"compiler_flags": "-O3 -march=native -ffast-math"})
    exact, sizes = exact_quotient(z, w)
    assert mismatches(quotient, exact, [z, w], sizes, signs=False) == []


def test_single_precision_needs_no_double():
    body = "".join(f"z[i] += {name}(z[i]) / z[i];" for name in FUNCTIONS)
    source = okl.translate(f"@kernel void k(const int n, float _Complex *z) {{ {EACH} {{ {body} }} }}", "CUDA").source
    assert "double" not in source
    assert "0x1p1000" not in source


def test_an_ordinary_division_has_no_branch_to_keep_its_loop_from_being_vectorised(tmp_path):
    text = f"""@kernel void k(const int n, @restrict const float _Complex *a, @restrict float _Complex *b) {{
      {EACH} b[i] /= a[i]; }}"""
    (tmp_path / "k.cpp").write_text(okl.translate(text, "Serial").source)
    if "x86_64" not in toolchains.run(toolchains.program("g++"), "-dumpmachine").stdout:
        pytest.skip("this reads x86-64's instructions")
    assembly = toolchains.run("g++", "-std=c++17", "-O3", "-march=haswell", "-S", "-o", "-", tmp_path / "k.cpp").stdout
    assert "vdivps" in assembly


TARGETS = {
    "bool": bool,
    "char": lambda z: int(z.real),
    "int": lambda z: int(z.real),
    "long": lambda z: int(z.real),
    "_Float16": lambda z: z.real,
    "__bf16": lambda z: z.real,
    "float": lambda z: z.real,
    "float _Complex": complex,
    "double _Complex": complex,
}
"""For each type, what it keeps of a number. Those below are exact in all of them."""


def test_compound_assignments_between_all_kinds_of_number(device):
    """In every other statement the target has a side effect, so that a helper makes the update."""
    operands = [("bool", 1), ("int", -2), ("_Float16", 0.5), ("__bf16", -4.0), ("float _Complex", 2j)]
    operands += [("double _Complex", -1 + 1j), ("double _Complex", 4 + 0j)]
    cases = list(itertools.product(TARGETS, operands, "+-*/"))
    body = "".join(
        f"""{{ {target} v[] = {{({target}) starts[i]}}; int j = 0;
              const {type} operand = ({type}) CMPLX({value.real}, {value.imag});
              out[{at} * n + i] = v[{"j++" if (at + at // 4) % 2 else "0"}] {op}= operand; }}\n"""
        for at, (target, (type, value), op) in enumerate(cases)
    )
    source = (
        f"@kernel void k(const int n, const double _Complex *starts, double _Complex *out) {{ {EACH} {{ {body} }} }}"
    )
    starts, out = np.array([0, 1j, 4, -6 + 2j]), np.zeros((len(cases), 4), complex)
    flags = {"compiler_flags": "-O0"} if device.mode in ("Serial", "OpenMP") else {}
    device.buildKernelFromString(source, "k", flags)(starts.size, starts, out)
    for (target, (type, value), op), actual in zip(cases, out, strict=True):
        expected = []
        for start in starts.tolist():
            old = TARGETS[target](start)
            result = eval(f"old {op} value", {"old": old, "value": value})
            are_integers = isinstance(old, int) and isinstance(value, int)
            expected.append(TARGETS[target](int(result) if are_integers else result))
        assert actual.tolist() == expected, f"{target} {op}= {type}"
