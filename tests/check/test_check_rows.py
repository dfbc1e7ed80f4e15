"""An index that crosses rows but stays inside its array is a warning, and the element that it reaches is judged."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

INNER = "for (int t = 0; t < 32; ++t; @inner)"
HELPERS = """
const int table[2][2] = {{1, 2}, {3, 4}};
typedef struct { int rows[2][2], after; } Box;
Box boxed(int t) { Box box = {{{t, 0}, {0, 7}}, 9}; return box; }
int in_row(int (*rows)[8], int t) { return rows[0][t]; }
"""


def run(body):
    source = (
        f"{HELPERS}@kernel void k(int *y) {{ for (int b = 0; b < 1; ++b; @outer) {{ @shared int s[4][8]; {body} }} }}"
    )
    kernel, y = toolchains.device("Check").buildKernelFromString(source.replace("INNER", INNER), "k"), np.zeros(32, "i")
    kernel(y)
    kernel(y)
    return y.tolist()


def test_each_place_is_warned_of_once_and_reaches_the_element_that_c_would():
    body = """
    @exclusive int e[2][2];
    INNER { s[0][t] = t; e[0][3] = 100; }
    INNER {
      int own[2][2][2] = {}, large[2][100000];
      own[1][0][-1] = 1000;
      large[0][100000 + t] = 10000;
      y[t] = s[t % 4][t / 4] + e[1][1] + own[0][1][1] + large[1][t] + table[0][3] + boxed(t).rows[0][3];
      y[t] += in_row(s, t) - t + "ab"[t % 2] - 'a' - t % 2;
    }"""
    with pytest.warns(okl.OklWarning) as caught:
        assert run(body) == [11111 + t % 4 * 8 + t // 4 for t in range(32)]
    names = [re.search(r"across rows: .* indexes '(\w+)'", str(each.message))[1] for each in caught]
    assert sorted(names) == ["e", "large", "own", "rows", "rows", "s", "table"]
    assert "t = 8) indexes 's' with 8, but it has 8 elements in dimension 2, so" in str(caught[1].message)


@pytest.mark.filterwarnings("ignore::okl_py.OklWarning")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("INNER { if (t == 0) s[1][1] = 1; if (t == 9) s[0][t] = 2; }", "t = 9) writes s[1][1], and no barrier"),
        ("INNER if (t != 19) s[t / 8][t % 8] = t; INNER y[t] = s[0][t];", "t = 19) reads s[2][3], which nothing has"),
        ("@exclusive int e[2][2]; INNER e[0][1] = 1; INNER y[t] = e[0][3];", "reads e[1][1], which nothing has"),
        ("INNER s[0][t + 1] = t;", "out of bounds: the iteration (b = 0, t = 31) indexes 's' with 32"),
        ("INNER s[1][t - 9] = t;", "out of bounds: the iteration (b = 0, t = 0) indexes 's' with -9"),
        ("INNER s[(1L << 61) + y[0]][0] = t;", "indexes 's' with 2305843009213693952"),
        ("INNER s[0][t] = t; INNER y[t] = in_row(s, t + 1);", "reads s[4][0], but 's' has 4 x 8 elements"),
        ("INNER ((Box *) y)->rows[0][4 + t] = t;", "out of bounds: the iteration (b = 0, t = 0) indexes 'rows' with 4"),
    ],
    ids=["race", "unwritten", "unwritten exclusive", "after", "before", "wrapping", "pointer", "next member"],
)  # fmt: skip
def test_faults_are_judged_by_the_element_that_is_touched(body, message):
    with pytest.raises(okl.CheckError, match=re.escape(message)):
        run(body)
