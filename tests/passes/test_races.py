"""Races in memory that can be shown are errors, and programs that only look like them are left alone."""

import re
import warnings

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

HELPERS = """
void add(double *to, const double term) { *to += term; }
void raise(double &best, const double value) { if (value > best) best = value; }
"""


def stream(body):
    return f"""{HELPERS}
@kernel void k(const int n, const int m, const int *key, const double *x, double *y, int *count) {{
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {{ {body} }}
}}"""


def blocks(body, count="n"):
    body = body.replace("T{", "for (int t = 0; t < 64; ++t; @inner) {")
    return f"""{HELPERS}
@kernel void k(const int n, const int m, const int *key, const double *x, double *y, int *count) {{
  for (int b = 0; b < {count}; ++b; @outer) {{ @shared double s[65]; {body} }}
}}"""


def grid(body):
    return f"""@kernel void k(const int nx, const int ny, double *u @dim(nx, ny), double *v @dim(nx, ny)) {{
  for (int j = 0; j < ny; ++j; @tile(8, @outer, @inner))
    for (int i = 0; i < nx; ++i; @tile(8, @outer, @inner)) {{ {body} }}
}}"""


UPDATE, CROSSING, STORES = (
    "update the same element.*@reduce",
    "one reads the element that another",
    "store different values",
)
RACES = [
    (stream("*y += x[i];"), UPDATE),
    (stream("y[m] = y[m] + x[i];"), UPDATE),
    (stream("++count[0];"), UPDATE),
    (stream("y[key[0]] *= x[i];"), UPDATE),
    (stream("y[0] = max(y[0], x[i]);"), UPDATE),
    (stream("if (x[i] > *y) *y = x[i];"), UPDATE),
    (stream("const double old = *y; *y = old + x[i];"), UPDATE),
    (stream("double *total = y + 3; *total -= x[i];"), UPDATE),
    (stream("add(y, x[i]);"), UPDATE),
    (stream("raise(y[2], x[i]);"), UPDATE),
    (stream("y[i / 4] += x[i];"), UPDATE),
    (stream("for (int d = 0; d < m; ++d) y[d] += x[i * m + d];"), UPDATE),
    (stream("if (i >= m) continue; *y += x[i];"), UPDATE),
    (stream("if (i > 0 && i < n - 1) *y += x[i];"), UPDATE),
    (blocks("T{ y[b] += x[64 * b + t]; }"), UPDATE),
    (blocks("s[0] = 0; T{ s[0] += x[t]; } y[b] = s[0];"), UPDATE),
    (grid("v(i, 0) += u(i, j);"), UPDATE),
    (stream("y[i + 1] = y[i] + x[i];"), CROSSING),
    (stream("if (i >= 2) y[i] += y[i - 2];"), CROSSING),
    (stream("y[i] /= y[0];"), CROSSING),
    (blocks("T{ s[t] = x[t]; y[64 * b + t] = s[t + 1]; }"), CROSSING),
    (grid("if (j > 0 && j < ny - 1) u(i, j) = u(i, j - 1) + u(i, j + 1);"), CROSSING),
    (stream("*y = x[i];"), STORES),
    (stream("count[i / 2] = i;"), STORES),
    (blocks("T{ y[t] = b; }", count="2"), STORES),
    (blocks("T{ s[t] = x[t]; } T{ if (t == 0) *y += s[0]; }", count="2"), UPDATE),
    (blocks("T{ s[t] = x[t]; y[64 * b + t] = s[63 - t]; }"), CROSSING),
    (blocks("T{ y[8 * b + t % 8] += x[t]; }"), UPDATE),
    (grid("if (i > 0 && j > 0 && i < nx - 1 && j < ny - 1) u(i, j) = u(i - 1, j) + u(i + 1, j);"), CROSSING),
]
FOR_SOME_SIZES = [
    stream("y[i % 8] += x[i];"),
    stream("y[i & 15] += x[i];"),
    stream("if (x[i] > 0) *y += 2; else *y -= 1;"),
    blocks("T{ y[t] += x[64 * b + t]; }"),
    blocks("T{ s[t] = x[t]; } T{ if (t == 0) *y += s[0]; }"),
    blocks("T{ s[t] = x[t]; } *y += s[1];"),
    blocks("for (int t = 0; t < min(m, 64); ++t; @inner) y[b] += x[t];"),
]
NO_RACES = [
    stream("if (i == 0) *y += x[0];"),
    stream("if (i == m) *y += x[i];"),
    stream("if (i >= n - 1) *y += x[i];"),
    stream("if (i < 1) *y += x[i];"),
    stream("if (i % m == 0) y[i / m] += x[i];"),
    stream("if (i % 4 == 0) y[i / 4] += x[i];"),
    stream("y[key[i]] += x[i];"),
    stream("y[i * m] += x[i];"),
    stream("y[i] = y[i + m];"),
    stream("y[2 * i] = y[2 * i + 1];"),
    stream("if (i % 2) y[i] = y[i - 1] + y[i + 1];"),
    stream("*count = 1;"),
    stream("*y = x[m]; y[i + 1] = *y;"),
    stream("if (x[i] < 0) *count = 1;"),
    stream("if (!*count) *count = 1;"),
    stream("if (key[i] == m) *count = i;"),
    stream("int at = 0; for (int d = 0; d < 2; ++d) at += i; y[at] += 1;"),
    stream("int at = 0, *p = &at; *p = i; y[at] += 1;"),
    stream("@atomic *y += x[i];"),
    stream("@reduce *y += x[i];"),
    blocks("T{ if (t == 0) *y += x[0]; }", count="1"),
    blocks("T{ if (t == 0 && b == 0) *y += x[0]; }"),
    blocks("T{ if (t == 0) y[n == 1 ? 0 : b] = b; }"),
    blocks("T{ if (t == 0) { if (n == 1) y[0] = b; else y[b] = b; } }"),
    blocks("T{ s[t] = x[t]; @barrier; y[64 * b + t] = s[63 - t]; }"),
    blocks("T{ s[t] = x[t]; s[t + 1] = x[t + 1]; } T{ y[64 * b + t] = s[t + 1]; }"),
    blocks("s[0] = b; T{ y[64 * (int) s[0] + t] += 1; }"),
    blocks("T{ s[t] = x[t]; } for (int h = 32; h; h /= 2) T{ if (t < h) s[t] += s[t + h]; } y[b] = s[0];"),
    blocks("T{ for (int turn = 0; turn < 64; ++turn) { if (t == turn) y[b] += x[t]; @barrier; } }"),
    grid("if ((i + j) % 2 && i > 0 && j > 0) u(i, j) = u(i - 1, j) + u(i, j - 1);"),
    grid("if ((i + j + nx) % 2 > 0 && i > 0) u(i, j) = u(i - 1, j) + u(i + 1, j);"),
    stream("if (m) y[i] += x[i]; else y[i + 1] += x[i];"),
    stream("if (i < m) y[i + 32] = y[i];"),
    blocks("const int h = min(m, 32); for (int t = 0; t < h; ++t; @inner) s[t] += s[t + 32];"),
    blocks("const int count = min(64, m - 64 * b); T{ if (t + 32 < count) s[t] += s[t + 32]; }"),
    blocks("for (int t = 0; t < m; ++t; @inner) if (t + 32 < m) s[t] += s[t + 32];"),
    blocks("T{ if ((m & 1 << t % 32) > 0 && t < 32) y[b] = x[t]; }"),
    blocks("T{ if (t - 1u < m) y[64 * b + t] -= y[64 * b]; }"),
    blocks("T{ if ((unsigned) (t - m) < 1u) y[b] += x[t]; }"),
    blocks("for (int t = 0; t < m; ++t; @inner) y[b] = x[(b * m + t) / m];"),
    blocks("T{ y[t] += x[t]; }", count="one").replace("  for (int b", "int one = 1; for (int b"),
    grid("v(j, i) = u(i, j);"),
]


@pytest.mark.parametrize("mode", ["CUDA", "Serial"])
@pytest.mark.parametrize(("source", "message"), RACES, ids=range(len(RACES)))
def test_a_race_that_can_be_shown_is_an_error_that_names_the_cure(source, message, mode):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(source, mode)


@pytest.mark.parametrize("source", NO_RACES, ids=range(len(NO_RACES)))
def test_what_only_looks_like_a_race_translates_without_a_word(source):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "__global__" in okl.translate(source, "CUDA").source


@pytest.mark.parametrize("update", ["*count += 1", "count[0]++", "*count = 1 + *count", "*count = max(*count, i + 1)"])
@pytest.mark.parametrize("test", ["x[i] > 0", "key[i] == m", "m"])
def test_an_update_that_races_for_some_data_is_made_atomic(device, test, update):
    source, n = stream(f"if ({test}) {update};"), 100_000
    with pytest.warns(okl.OklWarning, match="may update the same element of 'count', so this is done atomically"):
        assert re.search("atomic(Add|Max)", okl.translate(source, "CUDA").source)
    count = np.zeros(1, np.int32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", okl.OklWarning)
        device.buildKernelFromString(source, "k")(n, 1, np.ones(n, np.int32), np.ones(n), np.zeros(1), count)
    assert count[0] == n


@pytest.mark.parametrize("source", FOR_SOME_SIZES, ids=range(len(FOR_SOME_SIZES)))
def test_an_update_that_races_for_some_sizes_gets_plain_cs_answer(device, source):
    with pytest.warns(okl.OklWarning, match="so this is done atomically"):
        okl.translate(source, "CUDA")
    n, results = 5000, np.zeros((2, 5000))
    arguments = n, 9, np.ones(1, np.int32), np.arange(3.0, 64 * n + 3) % 7 - 1
    with warnings.catch_warnings(action="ignore"):
        for each, y in zip((toolchains.device("Serial"), device), results, strict=True):
            each.buildKernelFromString(source, "k")(*arguments, y, np.zeros(1, np.int32))
    assert results[0].any()
    np.testing.assert_array_equal(results[1], results[0])


def test_a_race_between_blocks_whose_count_is_not_known_is_a_warning():
    with pytest.warns(okl.OklWarning, match="@outer loop may store different values"):
        okl.translate(blocks("T{ y[t] = b; }"), "CUDA")
