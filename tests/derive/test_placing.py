"""Kernels at the limits of the rewrites that move additions between iterations."""

import numpy as np
import pytest

from tests.derive.checking import check, kernel_with
from tests.derive.test_derivatives import arguments
from tests.support import toolchains

THREE = "for (int b = 0; b < 3; ++b; @outer)"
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
