"""What is fused and what is reassociated, as docs/rounding.md says."""

import pytest

import okl_py as okl
from okl_py.backends.okl.printer import statements_as_okl
from okl_py.config.options import Options
from okl_py.passes.rounding.fuse import MOST_NESTED
from okl_py.tree import nodes as n
from okl_py.tree import walk
from tests.support import stages, toolchains

PARAMETERS = "const int n, const double a, const double b, const double c, const float f, const unsigned u, double *p"
HELPERS = """double twice(const double x) { return 2 * x; }
double next(double *state) { return *state += 1; }
double checked(const double x) { assert(x > 0); return x; }"""


def rewritten(text, props=None, mode="CUDA", before=HELPERS):
    """Some statements after the pass, on one line."""
    source = stages.nest(f"T{{ double r = a, v[4]; float s = 0; {text} }}", PARAMETERS, before)
    body = stages.after("fuse", stages.start(source, mode, props)).kernels[0].nests[0].variants[0].body
    return " ".join(statements_as_okl(walk.parallel_loops(body, n.Level.INNER)[0].body[3:]).split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("r = c + a * b;", "r = fma(a, b, c);"),
        ("r = c - a * b;", "r = fma(-a, b, c);"),
        ("r = a * b - c;", "r = fma(a, b, -c);"),
        ("r = -(a * b) + c;", "r = fma(-a, b, c);"),
        ("r = c - -a * b;", "r = fma(a, b, c);"),
        ("r = a * b + c * r;", "r = fma(c, r, a * b);"),
        ("r = a * b * c + r;", "r = fma(a * b, c, r);"),
        ("r += a * b;", "r = fma(a, b, r);"),
        ("v[n] -= a * b;", "v[n] = fma(-a, b, v[n]);"),
        ("r += a * b + c;", "r += fma(a, b, c);"),
        ("p[32 * g + t] = r + a * b;", "p[32 * g + t] = fma(a, b, r);"),
        ("s = f * f + 1;", "s = fmaf(f, f, 1.0f);"),
        ("s += a * b;", "s = fma(a, b, (double) s);"),
        ("r = c - u * a;", "r = fma(-(double) u, a, c);"),
        ("r = twice(a) * b + checked(c);", "r = fma(twice(a), b, checked(c));"),
        ("@reduce p[0] += a * b + c;", "@reduce p[0] += fma(a, b, c);"),
    ],
)
def test_these_are_fused(text, expected):
    assert rewritten(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "p[32 * g + t] += a * b;",
        "@atomic p[0] += a * b;",
        "@reduce p[0] += a * b;",
        "r = c + f * f;",
        "r = c + n * n;",
        "r = c + 0.1 * 3;",
        "r = c + (double) (a * b);",
        "const double product = a * b; r = product + c;",
        "r = next(&r) * a + next(&r);",
        "int k = 0; v[k++] += a * b;",
    ],
)
def test_these_are_not(text):
    assert rewritten(text) == text


@pytest.mark.parametrize("mode", ["Serial", "Check", "OpenCL", "HIP", "SYCL"])
@pytest.mark.parametrize("props", [{}, {"optimize": False}])
def test_the_mode_and_the_optimiser_have_no_say(mode, props):
    text, props = "for (int j = 0; j < 9; ++j) r += a * p[j] + b * v[j % 4];", props | {"reassociate": True}
    assert rewritten(text, props, mode) == rewritten(text, {"reassociate": True}) != rewritten(text)


@pytest.mark.parametrize(
    ("props", "is_on"),
    [
        ({"fp_contract": False}, False),
        *(({"compiler_flags": flag}, False) for flag in ("--fmad=false", "-fmad=false", "--fmad false", "-fmad false")),
        ({"compiler_flags": "-O3 -ffp-contract=off"}, False),
        ({"compiler_flags": "-ffp-contract=off -ffp-contract=fast"}, True),
        ({"compiler_flags": "--fmad=true"}, True),
        ({"compiler_flags": "--fmad=false", "fp_contract": True}, True),
    ],
)
def test_the_property_and_the_flags_that_imply_it(props, is_on):
    assert Options.parse(props, "CUDA").fp_contract is is_on
    assert ("fma" in rewritten("r += a * b;", props)) is is_on


@pytest.mark.parametrize("pragma", ["STDC FP_CONTRACT {}", "OPENCL FP_CONTRACT {}", "clang fp contract({})"])
def test_a_pragma_turns_it_off_and_never_reaches_the_backend(pragma):
    off, on = (f"\n#pragma {pragma.format(w if 'FP' in pragma else w.lower())}\n" for w in ("OFF", "ON"))
    assert rewritten("r += a * b;", before=off) == rewritten(f"{off} r += a * b;") == "r += a * b;"
    source = okl.translate(stages.nest(f"T{{ {on} p[t] = a * b + c; }}", PARAMETERS, on), "CUDA").source
    assert "fma(a, b, c)" in source and "contract" not in source.lower()


def test_a_helper_is_fused_for_nests_and_not_for_host_code():
    text = """double line(const double x, const int depth) { return depth ? line(x, depth - 1) : 0.1 * x + 1; }
    @kernel void k(const double x, double *y) {
      const double ahead = line(x, 2);
      for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) y[i] = line(ahead, i);
    }"""
    translation = okl.translate(text, "CUDA")
    assert "fma(0.1, x, 1.0)" in translation.source and "0.1 * x" not in translation.source
    assert all("fma" not in translation.launcher(language) for language in ("c++", "python"))


def test_a_long_sum_is_not_nested_too_deeply_for_clang():
    text = stages.nest(f"T{{ p[t] = {' + '.join(['a * t'] * 300)}; }}", PARAMETERS)
    assert okl.translate(text, "CUDA", {"optimize": False}).source.count("fma(") == MOST_NESTED
    toolchains.device("OpenCL").buildKernelFromString(text, "k")


def loop(body):
    return f"for (int j = 0; j < 9; ++j) {{ {body} }}"


def fields(body):
    return f"for (int k = 0; k < 4; ++k) {{ {body} }}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "r = 0; " + loop("const double x = p[j], y = p[j + 9]; r += a * x - b * y;"),
            "r = 0; "
            + loop("const double x = p[j]; r = fma(a, x, r);")
            + " "
            + loop("const double y = p[j + 9]; r = fma(-b, y, r);"),
        ),
        (loop("r = r + a * p[j];"), f"double part = 0.0; {loop('part = fma(a, p[j], part);')} r += part;"),
        (
            loop(fields("v[k] += a * p[j];")),
            f"double part[4] = {{}}; {loop(fields('part[k] = fma(a, p[j], part[k]);'))} {fields('v[k] += part[k];')}",
        ),
    ],
)
def test_each_product_gets_a_loop_and_each_sum_starts_from_zero(text, expected):
    assert rewritten(text, {"reassociate": True}) == expected


@pytest.mark.parametrize(
    "text",
    [
        loop("r += a * r + b * p[j];"),
        loop("r += a * p[j] + b * c; v[0] += r * a;"),
        "const double *q = &r; " + loop("r += a * *q + b * p[j];"),
        loop("r += a * p[j] + b * c; p[99 + 32 * g + t] = 0;"),
        loop("if (p[j] > 0) break; r += a * p[j] + b * c;"),
        loop("r += next(v) * a + b * c;"),
        loop("r = a * p[j] + b * c;"),
        loop("r *= a * p[j] + b * c;"),
        loop("s += f * f + f * f;"),
        "volatile double w = 0; " + loop("w += a * p[j] + b * c;"),
        fields("v[k] += a * b + b * c;"),
    ],
)
def test_a_loop_that_does_more_than_add_products_keeps_its_order(text):
    assert rewritten(text, {"reassociate": True}) == rewritten(text)
