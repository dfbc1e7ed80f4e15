"""A barrier stands where a hazard cannot be ruled out, and only there."""

import re
import sys

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains


def source(body, parameters="@restrict int *a, @restrict int *b"):
    """`T{...}` is an @inner loop over t, and `YX{...}` a nest of two over y and x."""
    loops = {
        "YX": "for (int y = 0; y < 4; ++y; @inner) for (int x = 0; x < 8; ++x; @inner)",
        "X": "for (int x = 0; x < 8; ++x; @inner)",
        "Y": "for (int y = 0; y < 4; ++y; @inner)",
        "T": "for (int t = 0; t < 32; ++t; @inner)",
    }
    body = re.sub(r"\b(YX|X|Y|T)\{", lambda match: f"{loops[match[1]]} {{", body)
    return f"""union Words {{ int words[32]; char bytes[128]; }};
    union Either {{ int *one, *other; }};
    void put(int *p, int at) {{ p[at] = 1; }}
    @kernel void k(const int n, {parameters}) {{ for (int g = 0; g < 2; ++g; @outer) {{
      @shared int s[64], r[4][8]; @exclusive int e; {body} }} }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("T{ s[t] = 1; } T{ e = s[31 - t]; }", 1),
        ("T{ e = s[31 - t]; } T{ s[t] = 1; }", 1),
        ("T{ s[t] = 1; } T{ s[t + 1] = 1; }", 1),
        ("T{ s[t] = 1; } T{ s[t] += 1; } T{ a[32 * g + t] = s[t]; }", 0),
        ("T{ e = s[t]; } T{ e += s[31 - t]; }", 0),
        ("T{ e = a[t]; } T{ b[t] = e; }", 0),
        ("T{ a[t] = 1; } T{ b[t] = a[31 - t]; }", 1),
        ("T{ if (t % 2) s[t / 2] = 1; } T{ e = s[t / 2]; }", 1),
        ("T{ put(s, t); } T{ e = s[t]; }", 1),
        ("T{ @atomic s[t % 2] += 1; } T{ @atomic s[t % 2] *= 2; }", 1),
        ("YX{ r[y][x] = 1; } YX{ e = r[y][x]; }", 0),
        ("YX{ s[8 * y + x] = 1; } YX{ e = s[8 * y + x]; }", 0),
        ("YX{ if (x < 4) s[4 * y + x] = 1; } YX{ e = s[4 * y + x]; }", 1),
        ("YX{ if (y == 0) s[x] = 1; } YX{ e = s[x]; }", 1),
        ("Y{ X{ r[y][x] = 1; } X{ e = r[y][7 - x]; } }", 1),
        ("Y{ X{ r[y][x] = 1; } X{ e = r[y][x]; } }", 0),
        ("for (int k = 0; k < n; ++k) T{ s[t] += k; }", 0),
        ("for (int k = 0; k < n; ++k) T{ s[t + k] += 1; }", 1),
        ("T{ s[t] = 1; } for (int k = 0; k < n; ++k) T{ e += s[k]; }", 1),
        ("T{ s[t] = 1; } if (n) { T{ e = s[0]; } } T{ e = s[1]; }", 2),
        ("T{ s[t] = 1; } @barrier(); T{ e = s[0]; }", 1),
        ("T{ s[t] = 1; } const int first = s[0]; T{ s[t] = first; }", 2),
        ("@shared Words u[1]; T{ u[0].words[t] = 1; } T{ e = u[0].bytes[t]; }", 1),
        ("@shared Words u[32]; T{ u[t].words[0] = 1; } T{ e = u[t].bytes[0]; }", 0),
        ("Either u; u.one = s; T{ u.other[t] = 1; } T{ e = s[0]; }", 1),
        ("Either u = {s}; T{ u.other[t] = 1; } T{ e = s[0]; }", 1),
        ("T{ s[t] = 1; } switch (n) { case 0: @barrier(); { case 1: T{ e = s[0]; } } }", 2),
        ("int u = 0; T{ s[t] = 1; } if (n) goto in; @barrier(); while (u < n) { in: u += s[u]; }", 2),
        ("T{ s[t] = 1; } T{ s[32 + t] = 1; }", 0),
        ("T{ a[n * (g + 1) + t] = 1; } T{ e = a[n * g + n + t]; }", 0),
        ("T{ a[n * (2 * g + 1) + t] = 1; } T{ e = a[2 * n * g + t]; }", 1),
        ("T{ a[(n + 1) * t] = 1; } T{ e = a[t]; }", 1),
        ("T{ a[(n + 1) * t] = 1; } T{ e = a[n * t + t]; }", 1),
        ("YX{ if (x * y < 8) s[x * y] = 1; } YX{ e = s[8 + x]; }", 0),
        ("YX{ if (x * y < 10) s[x * y] = 1; } YX{ e = s[8 + x]; }", 1),
        ("YX{ s[(x + 1) * (y + 1)] = 1; } YX{ e = s[33 + x]; }", 0),
        ("YX{ s[(x + 1) * (y + 1)] = 1; } YX{ e = s[32 + x]; }", 1),
        ("T{ s[t] = 1; } T{ s[31 + t] = 1; }", 1),
        ("T{ s[t] = 1; } T{ e = s[63 - t]; }", 0),
        ("T{ int *upper = s + 32; upper[t] = 1; } T{ e = s[31 - t]; }", 0),
        ("T{ for (int k = 0; k < n; ++k) s[32 * k + t] = 1; } T{ for (int k = 0; k < n; ++k) e += s[32 * k + t]; }", 0),
        ("T{ for (int k = 0; k < n; ++k) s[31 * k + t] = 1; } T{ for (int k = 0; k < n; ++k) e += s[31 * k + t]; }", 1),
        ("for (int k = 0; k < 2; ++k) T{ s[32 * k + t] += 1; }", 0),
        ("T{ if (t < 16) s[t] = 1; } T{ e = s[16 + t]; }", 0),
        ("T{ if (t < 17) s[t] = 1; } T{ e = s[16 + t]; }", 1),
        ("T{ if (t >= 16) continue; s[t] = 1; } T{ e = s[16 + t]; }", 0),
        ("T{ if (t < 16 || n) s[t] = 1; } T{ e = s[16 + t]; }", 1),
        ("T{ if (t - 16u > 7u) s[t] = 1; } T{ e = s[t % 16]; }", 1),
        ("T{ int i = t; if (i < 16) { i += 16; s[i] = 1; } } T{ e = s[16 + t / 2]; }", 1),
        ("T{ if (!t) s[0] = 1; } T{ if (t == 0) e = s[0]; }", 0),
        ("T{ if (t == n) s[0] = 1; } T{ if (n == t) e = s[0]; }", 0),
        ("T{ if (t == n) s[0] = 1; } T{ if (t == n + 1) e = s[0]; }", 1),
        ("T{ s[t] = 1; } T{ if (t) e = s[t + 0xFFFFFFFFu]; }", 1),
        ("T{ s[t] = 1; } T{ e = ((char *) s)[4 * t + 3]; }", 0),
        ("T{ s[t] = 1; } T{ e = ((char *) s)[4 * t + 4]; }", 1),
        ("T{ r[0][t] = 1; } YX{ e = r[1][0]; }", 1),
        ("YX{ if (x == 0) r[y][a[x]] = 1; } YX{ if (x == 0) e = r[y][b[0]]; }", 0),
        ("const int at = a[g]; T{ b[at + t] = 1; } T{ e = b[at + t]; }", 0),
        ("for (int k = 0; k < n; ++k) { const int at = a[n * g + k]; T{ b[at + t] += 1; } }", 1),
        ("T{ s[t] = 1; } for (int k = 0; k < 3; ++k) { T{ e = s[t]; } @barrier; } T{ e = s[0]; }", 1),
        ("T{ s[t] = 1; } for (int k = 0; k < n; ++k) { T{ e = s[t]; } @barrier; } T{ e = s[0]; }", 2),
        ("T{ s[t] = 1; } do { if (n) break; @barrier; } while (0); T{ e = s[0]; }", 2),
        ("@nobarrier T{ s[t] = 1; } T{ e = s[0]; }", 0),
    ],
)
def test_the_number_of_barriers(body, expected):
    assert okl.translate(source(body), "CUDA").source.count("__syncthreads") == expected


def test_pointers_without_restrict_may_overlap():
    (nest,) = okl.translate(source("T{ e = a[t]; } T{ b[t] = e; }", "const int *a, int *b"), "OpenCL").info
    assert [barrier["reason"][:38] for barrier in nest["barriers"]] == ["'a' is read, then 'b' is written, and "]


def test_a_barrier_for_what_precedes_a_loop_stays_outside_it():
    text = okl.translate(source("T{ s[t] = 1; } for (int k = 0; k < n; ++k) T{ e += s[k]; }"), "CUDA").source
    assert text.index("__syncthreads") < text.index("for (int k")


def test_add_barriers_false_keeps_only_the_users():
    text = source("T{ s[t] = 1; } T{ s[0] = 1; } @barrier(); T{ e = s[0]; }")
    assert okl.translate(text, "CUDA", {"okl/add_barriers": False}).source.count("__syncthreads") == 1


SCATTER = "YX{ for (int j = y; j < 8; j += 4) if (x + j < n) s[8 * j + x] = 8 * j + x + g; }"
GATHER = "YX{ for (int j = y; j < 8; j += 4) if (x + j < n) a[64 * g + 8 * j + x] += s[8 * x + j]; }"


@pytest.mark.parametrize(
    "body",
    [
        f"if (g < n) {{ {SCATTER} {GATHER} }}",
        f"if (g < n) {{ {SCATTER} @barrier(); }} {GATHER}",
        f"if (g > n) {{ {GATHER} }} else {{ {SCATTER} {GATHER} }}",
        f"for (int k = 0; k < n / 8; ++k) {{ {SCATTER} {GATHER} }}",
        f"if (g > n) continue; {SCATTER} {GATHER}",
        f"for (int k = 0; k < n; ++k) {{ {SCATTER} if (k == 1) break; {GATHER} }}",
        f"switch (n) {{ case 11: {SCATTER} {GATHER} break; default: {GATHER} }}",
    ],
    ids=range(7),
)
def test_divergent_code_after_a_conditional_barrier(device, body):
    a, (j, x) = np.zeros((2, 8, 8), np.int32), np.indices((8, 8))
    device.buildKernelFromString(source(body), "k")(11, a, None)
    np.testing.assert_array_equal(a, [np.where(x + j < 11, 8 * x + j + g, 0) for g in range(2)])


def over(y, x):
    return f"for (int y = {y}; ++y; @inner) for (int x = {x}; ++x; @inner)"


@pytest.mark.parametrize(
    "body",
    [
        f"""for (int k = 0; k < 3; ++k) {{
          {over("1; y < 4", "0; x < 8")} if (e % 2) r[y][(x + g) % 8] += x + y;
          {over("1; y < 4", "2; x < 7")} s[31 - 8 * y - x] = r[0][x] + r[0][k] + k; }}
        {over("0; y < 4", "0; x < n")} r[y][x ^ 5] ^= e;""",
        f"""if (g == 1) goto end;
        {over("0; y < n - 2", "2; x < 7")} for (int j = y; j < 5; j += 2) if (x + j < n + 3) r[y][x] += s[31 - x];
        end: {over("1; y < 4", "0; x < 8")} e += s[y] + r[0][x];""",
        f"""for (int k = 0; k < n - 3 + g; ++k) {{
          if ((g + k) % 2) {{
            {over("0; y < n - 2", "0; x < n")} for (int j = y; j < 5; j += 2) if (x + j < n + 3) r[y][x] += s[x] + 1;
            {over("0; y < n - 2", "0; x < 8")} s[4 * x + y] += r[0][0];
          }} else YX{{ if (x + y < n) s[8 * y + x] += r[0][x] + 1; }} }}
        {over("1; y < 4", "0; x < 8")} if (e % 2) s[8 * y + x] += r[0][y];""",
    ],
    ids=["loop", "goto", "branches in a loop"],
)
def test_divergent_code_where_paths_with_barriers_meet(threaded_device, serial, body):
    first = "YX{ e = g; s[8 * y + x] = x; r[y][x] = y; }"
    text = source(first + body + "YX{ a[32 * g + 8 * y + x] = e + s[8 * y + x] + r[y][x]; }")
    results = np.zeros((2, 64), np.int32)
    for device, a in zip((threaded_device, serial), results, strict=True):
        device.buildKernelFromString(text, "k", {"persistent": "else" not in body})(5, a, None)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("mode", ["Serial", "Check"])
def test_what_an_iteration_holds_survives_a_barrier(mode):
    body = """int v, w[2] = {0, 7}, *p;
      T{ v = t; w[0] = 2 * t; p = a + 32 * g + t; s[t] = t; @barrier(); *p = v + w[0] + w[1] + s[31 - t]; }
      Y{ v = y; if (n) { const int q = 8 / n; X{ r[y][x] = q; } X{ e = r[y][7 - x]; } }
         int u; X{ u = x; r[y][x] = v; @barrier(); b[32 * g + 8 * y + x] = 8 * r[y][7 - x] + u + v; } }
      Y{ if (y < n) { const int q = 8 / n; X{ r[y][x] = q; } X{ b[32 * g + 8 * y + x] = r[y][7 - x]; } } }"""
    a, b, t = np.zeros((2, 32), np.int32), np.zeros((2, 32), np.int32), np.arange(32)
    toolchains.device(mode).buildKernelFromString(source(body), "k")(0, a, b)
    np.testing.assert_array_equal([a, b], [[2 * t + 38] * 2, [t + t // 8] * 2])


def test_a_jump_passes_exclusive_data_of_a_run_time_size(serial):
    loop = "for (int t = 0; t < n; ++t; @inner)"
    body = f"{loop} e = t; if (g) goto end; {loop} e *= 2; end: {loop} a[3 * g + t] = e;"
    serial.buildKernelFromString(source(body), "k")(3, a := np.zeros(6, np.int32), None)
    assert a.tolist() == [0, 2, 4, 0, 1, 2]


def test_scratch_behind_a_pointer_is_not_carried_across_a_barrier():
    with pytest.raises(okl.TranslationError, match="end the loop before it"):
        okl.translate(source("int v, *p = &v; T{ *p = t; @barrier(); a[t] = *p; }"), "Serial")


UNDER_OCLGRIND = """
import sys, okl_py as okl
from tests.support.cases import CASES
# Oclgrind's optimiser moves loads out from under their guards, and those show as races.
device = okl.Device("OpenCL", kernel={"compiler_flags": "-cl-opt-disable"})
assert "Oclgrind" in device.name
for case in CASES:
    if case.name.startswith(tuple(sys.argv[2:])) and "args" in case.spec:
        try:
            case.run(device, **{"okl/add_barriers": sys.argv[1] == "on"})
        except AssertionError:
            assert sys.argv[1] == "off", case.name
"""


@pytest.mark.parametrize(("barriers", "prefixes"), [("on", ["shared-", "app-"]), ("off", ["shared-write-then-read"])])
def test_oclgrind_finds_a_race_only_without_the_barriers(tmp_path, barriers, prefixes):
    toolchains.device("OpenCL")
    command = toolchains.program("oclgrind"), "--data-races", "--log", tmp_path / "log"
    toolchains.run(*command, sys.executable, "-c", UNDER_OCLGRIND, barriers, *prefixes)
    log = (tmp_path / "log").read_text()
    assert "data race" in log if barriers == "off" else log == ""
