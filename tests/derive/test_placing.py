"""Kernels at the limits of the rewrites that move additions between iterations."""

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.translation.deriving import derive_kernel
from tests.derive.checking import check, kernel_with
from tests.derive.test_derivatives import FLAT, arguments
from tests.support import toolchains

THREE = "for (int b = 0; b < 3; ++b; @outer)"
POINTS = "for (int i = 0; i < n / 4; ++i; @tile(4, @outer, @inner))"
FOUR = "for (int t = 0; t < 4; ++t; @inner)"

CASES = {
    "an unsigned counter that wraps around": f"""{THREE} {FOUR} {{
        double r = 0;
        for (size_t m = 0; m < 9; ++m) if (m - 1 < 7) r += w[9 * t + m] * x[9 * b + m];
        y[4 * b + t] = r;
    }}""",
    "a gap in a row that another block writes": f"""{THREE} {{
        {FOUR} y[4 * b + t] = z[3 * b] * z[3 * b + 2] * (t + 1);
        {FOUR} if (t == 0) z[3 * ((b + 1) % 3) + 1] = 2;
    }}""",
    "tiles that are written out on one axis": """for (int b = 0; b < n / 5; b += 4; @outer)
        for (int j = 0; j < 3; ++j; @inner) for (int t = 0; t < 4; ++t; @inner) {
          const int i = b + t;
          if (i < n / 5) y[n / 5 * j + i] = x[8 * j + i] * x[8 * j + i + 1];
        }""",
    "a guard that is far beyond the blocks": f"""const int limit = 2147483647 - n % 2;
        for (int b = 0; b < 8; b += 4; @outer) {FOUR} {{
          const int i = b + t;
          if (i < limit) y[i] = x[i] * x[i + 1] * x[i + 2];
        }}""",
    "a stencil in a block that cannot grow": """@max_inner_dims(16) for (int b = 0; b < 2; ++b; @outer)
        for (int t = 0; t < 16; ++t; @tile(4, @inner, @inner)) y[16 * b + t] = x[18 * b + t] * x[18 * b + t + 2];""",
    "a product in a block that cannot grow": """@max_inner_dims(4) for (int b = 0; b < 1; ++b; @outer)
        for (int t = 0; t < 4; ++t; @tile(2, @inner, @inner)) {
          double r = 0;
          for (int m = 0; m < n; ++m) r += x[n * b + m] * w[t];
          y[4 * b + t] = r;
        }""",
    "a bound below the cap of a loop": """@max_inner_dims(8) for (int b = 0; b < 2; ++b; @outer) {
        @shared double s[64];
        for (int t = 0; t < min(n / 6, 64); ++t; @inner) s[t] = sin(x[6 * b + t]);
        for (int t = 0; t < min(n / 6, 64); ++t; @inner) y[6 * b + t] = s[t] * s[5 - t];
    }""",
    "a test of what a loop has started from": f"""{THREE} {FOUR} {{
        int from = t;
        double r = 0;
        for (int m = from; m < 6; ++m) {{ from += 2; if (m >= from - 5) r += x[m] * x[m]; if (m >= from) r *= 2; }}
        y[4 * b + t] = r;
    }}""",
    "parts of a plain variable that one position and all of them read": f"""{THREE} {{
        double3 c = {{w[b], x[b], a}};
        {FOUR} {{ if (t == 0) y[4 * b] = c.x; z[4 * b + t] = c.y * c.z; }}
    }}""",
    "a window that is clamped": f"""{POINTS} {{
        double r = 0;
        for (int q = max(i - 1, 0); q <= min(i + 1, 8); ++q) r += x[q] * x[i];
        y[i] = r;
    }}""",
    "one neighbour under the guards of several trips": f"""{POINTS} {{
        double r = 0;
        for (int q = 1; q <= 2; ++q) if (i + q < n / 4) r += x[i + q] - x[i + 3];
        y[i] = r;
    }}""",
    "one distance that two scopes name": f"""{FLAT} {{
        double r = x[i] * x[(i + 1) % n];
        if (i % 2) {{ const int h = n; r *= x[(i + h / 9 + 1) % n]; }}
        else {{ const int g = n; r *= x[(i + g / 9 + 2) % n]; }}
        y[i] = r;
    }}""",
    "a test of a bound that wraps around": f"""const unsigned zero = n - 36; {POINTS} {{
        double r = x[i];
        for (long j = zero - 3; j < zero - 1; ++j) if (j < (long) zero - 1) r += x[i] * x[i];
        y[i] = r;
    }}""",
    "shared data outside the only position": f"""{THREE} {{
        @shared double s[2];
        s[0] = x[b]; s[1] = x[b] * x[b];
        for (int t = 0; t < 1; ++t; @inner) y[b] = s[0] * s[1];
    }}""",
    "a narrow counter that goes down": f"""{THREE} {{
        @shared double s[8];
        for (int t = 0; t < 8; ++t; @inner) s[t] = x[t];
        {FOUR} {{
          double r = 0;
          for (unsigned char m = 255; m > 247; --m) r += w[m - 248 + t] * s[m - 248];
          y[4 * b + t] = r;
        }}
    }}""",
    "a distance that only a guard keeps from overflowing": f"""const int far = 2000 * n; {POINTS} {{
        y[i] = x[i] * x[i + 1] * (n < 0 ? x[i + far * far] : 1);
    }}""",
    "a wrap that only a test keeps from dividing by zero": f"""const int none = n - 36;
        {POINTS} y[i] = x[i] * x[i + 1] * w[none > 0 && (i + n / none) % n > 2];""",
    "an offset from memory that cancels": f"""{POINTS} {{
        double r = x[i + 1] * x[i + 2];
        if (i < 3) {{ const int o = pick[i]; r *= x[i + o - o]; }}
        y[i] = r;
    }}""",
    "a subscript that only an empty loop makes too large": f"""{THREE} {FOUR} {{
        const double q[2] = {{x[t], x[t + 1]}};
        const int at = pick[t];
        double r = 0;
        for (int m = 0; m < 6; ++m) for (int again = at; again < 2; ++again) r += q[at] * x[6 * b + m];
        y[4 * b + t] = r;
    }}""",
}


@pytest.mark.parametrize("case", CASES)
def test_the_adjoint_is_right_and_has_no_race(case):
    args = arguments(36) | {"pick": np.array([0, 1, 2, 9], np.int32)}
    check(toolchains.device("Check"), kernel_with(CASES[case]), args)


def test_the_next_struct_is_no_neighbour_of_a_member():
    text = f"""struct Row {{ double b, a[8]; }};
    @kernel void k(const int n, const Row *x, double *y) {{ {POINTS} y[i] = x[0].a[i] * x[0].a[i + 1] * x[1].a[i]; }}"""
    check(toolchains.device("Check"), text, {"n": 24, "x": np.linspace(1, 2, 18), "y": np.zeros(6)})


@pytest.mark.parametrize("fields", [8, 24])
def test_tiles_are_packed_only_as_far_as_shared_memory_allows(fields):
    each, for_fields = "for (int t = 0; t < 32; ++t; @inner)", f"for (int f = 0; f < {fields}; ++f)"
    text = kernel_with(f"""for (int e = 0; e < n; ++e; @outer) {{
        @shared double s[{fields}][32];
        {each} {for_fields} s[f][t] = x[t + 32 * (f + {fields} * e)];
        {each} {{
          double r = 0;
          for (int m = 0; m < 32; ++m) {for_fields} r += w[t + 32 * m] * s[f][m] * (f + 1);
          y[32 * e + t] = r * r;
        }}
    }}""")
    adjoint = derive_kernel(Source("k.okl", text), "k", "OpenCL", Options.parse({}, "OpenCL"))[0].text
    assert "@atomic grad_s" not in adjoint and okl.translate(adjoint, "OpenCL").info[0]["shared_bytes"] <= 32 * 2**10
