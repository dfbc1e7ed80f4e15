"""Nests at the edge of what threads can do give plain C's answer on every mode, or a clear error."""

import sys
import warnings

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import CPU_MODES
from tests.support import plain_c, toolchains
from tests.support.stages import nest

pytestmark = pytest.mark.long

HELPERS = """typedef union { int *pointer; unsigned long number; } Pun;
void set(int *p, int v) { *p = v; }
void set_if(int *p, int c, int v) { if (!c) return; *p = v; }
void fill(int *p, int count, int v) { for (int k = 0; k < count; ++k) p[k] = v + k; }
int through_a_large_array(int v) {
  int w[3000000]; for (int k = 0; k < 3; ++k) w[k * 999999] = v + k; return w[999999]; }
typedef struct { int *low, *high; } Halves;
Halves halves(int *p, int at) { Halves h; h.low = p; h.high = p + 16; if (at < 32) h.low[at] = at * at; return h; }
int is_odd(int v) { if (v % 2) return 1; return 0; }
int first(const int *p) { return *p; }
int sum(const int *p, int at) { int total = 0; for (int k = 0; k < 2; ++k) total += p[at + k]; return total; }
int sum_by_pointer(int v) { int total; set(&total, v); return total; }
int through_an_array(int v) { int w[2]; fill(w, 2, v); return w[1]; }
void require(int c) { if (!c) while (1) {} }"""
OUT = "b[32 * g + t]"
ROWS = "@shared int r[4][8]; Y{ X{ r[y][x] = a[8 * y + x]; } %s X{ b[32 * g + 8 * y + x] = r[y][7 - x]; } }"
STEP = "X{ if (x < 4) r[y][x] += r[y][x + 4]; } X{ if (x >= 4) r[y][x] ^= r[y][7 - x]; }"

RIGHT = {
    "rows loop for different times": ROWS % f"for (int q = 0; q <= y; ++q) {{ {STEP} }}",
    "a bound from memory": ROWS % f"for (int q = 0; q < a[g] % 4; ++q) {{ {STEP} }}",
    "a bound that the loop writes": ROWS % f"while (r[y][0] < 40) {{ {STEP} }}",
    "break and continue": ROWS % f"for (int q = 0;; ++q) {{ if (q == y) continue; {STEP} if (q > a[y] % 3) break; }}",
    "a switch": ROWS % f"switch (y + g) {{ case 1: {STEP} default: {STEP} break; case 3: continue; }}",
    "an endless loop that no row enters": ROWS
    % f"if (y > n + 9) {{ int q = n - 2; while (q != 1) {{ {STEP} q /= 2; }} }}",
    "a division that no row makes": ROWS % f"if (y > n + 9) for (int q = 0; q < 4 / (n - 2); ++q) {{ {STEP} }}",
    "a definition after a load": ROWS % "const int v = a[y], w = v + 1; X{ r[y][x] += 1; } X{ r[y][7 - x] *= w; }",
    "an array filled by a loop": f"""int w[6];
        T{{ w[0] = t; for (int k = 1; k < 6; ++k) w[k] = w[k - 1] + 1; {OUT} = w[a[t] % 6]; }}""",
    "scratch filled by helpers": f"int v, w[4]; T{{ set(&v, t); fill(w, 2, v); fill(w + 2, 2, g); {OUT} = w[t % 4]; }}",
    "an array that keeps a part": f"int w[2] = {{5, 7}}; T{{ w[0] = t; {OUT} = w[0] + w[1]; }} T{{ {OUT} += w[1]; }}",
    "an element for each position": f"int w[32]; T{{ w[t] = a[t]; }} T{{ {OUT} = w[31 - t]; }}",
    "one position in a helper": f"int v = 1; T{{ if (t == n) set(&v, a[t]); }} T{{ {OUT} = v; }}",
    "one position under &&": f"int v = 1; T{{ t == 5 && (v = a[t]); }} T{{ {OUT} = v; }}",
    "one position under ?:": f"int v = 1; T{{ t != 5 ? 0 : (v += a[t]); }} T{{ {OUT} = v; }}",
    "the position that a counter picks": f"""for (int q = 0; q < 3; ++q) {{
        int v = 1; T{{ if (t == q) v = a[t]; }} T{{ {OUT} += v; }} }}""",
    "the position that memory picks": f"int v = 1; T{{ if (t == a[g]) v = a[t]; }} T{{ {OUT} = v; }}",
    "the position that a local picks": f"""int v = 1;
        T{{ const int w = a[g] / 2; if (t != w) continue; v = a[t]; }} T{{ {OUT} = v; }}""",
    "one position of a plane": "int v = 1; YX{ if (8 * y + x == a[g]) v = x - y; } YX{ b[32 * g + 8 * y + x] = v; }",
    "pointers set alike, one from another": f"""@shared int s[64]; int *p, *q;
        T{{ p = s + 16; q = p + 16; q[t] = a[t]; }} T{{ {OUT} = p[47 - t] + *q; }}""",
    "set alike after a use": f"int v = 3, u = 0; T{{ u = n; {OUT} = v + u; }} T{{ v = u + 1; }} T{{ {OUT} += v; }}",
    "set alike by a helper's sum": f"int v; T{{ v = sum(a, g); }} T{{ {OUT} = v; }}",
    "a pointer to a constant across a barrier": f"""@shared int s[32];
        T{{ const int c = 3 * t; const int *p = &c; s[t] = t; @barrier; {OUT} = *p + s[t]; }}""",
    "a store under ||": f"@shared int s[32]; T{{ s[t] = t; }} T{{ t < 31 || (s[0] = 9); }} T{{ {OUT} = s[t]; }}",
    "its own element beside another": f"int w[64]; T{{ w[t] = a[t]; }} T{{ w[32 + t] = 1; {OUT} = w[t]; }}",
    "set alike, and used at once": f"int v = 0; T{{ v = a[g]; v += 1; {OUT} = v; }} T{{ {OUT} += v; }}",
    "set alike by a helper that also works": f"""@shared int s[32]; Halves h;
        T{{ h = halves(s, t); }} T{{ {OUT} = h.high[t / 2] - h.low[t / 2]; }}""",
    "set alike by a short loop": f"int v = 0; for (int t = 0; t < g; ++t; @inner) v = n; T{{ {OUT} = v; }}",
    "a pointer through a variable": f"""@shared int s[36]; size_t at = (size_t) s; at += 16; int *p = (int *) at;
        T{{ p[t] = a[t]; }} T{{ {OUT} = s[35 - t]; }}""",
    "a step that is negative": f"for (int t = 0; t < 3 * (1 - n); t += 1 - n; @inner) {OUT} = 1; T{{ {OUT} += 2; }}",
    "a difference that wraps": f"for (unsigned t = 0; t < min(min(g + 4u, 1u) - 2u * g, 32u); ++t; @inner) {OUT} = 1;",
    "a bound under a guard": f"if (n > 2) for (int t = 0; t < 32 / (n - 2); ++t; @inner) {OUT} = 1; T{{ {OUT} += 2; }}",
    "a step under a guard": f"if (n > 2) for (int t = 0; t < 32; t += n - 2; @inner) {OUT} = 1; T{{ {OUT} += 2; }}",
    "guards of both kinds": f"if (a[g] > 0) if (g) for (int t = 0; t < 32 / g; ++t; @inner) {OUT} = 1;",
    "continue in a switch": f"""switch (g) {{ case 0: continue;
        default: for (int t = 0; t < 9 / g; ++t; @inner) {OUT} = 1; }}""",
    "halving after a continue in a switch": f"""switch (n) {{ case 2: if (n > 3) continue;
        for (int m = 16; m; m /= 2) for (int t = 0; t < m; ++t; @inner) {OUT} += m; }}""",
    "halving under a test of memory": f"""if (a[g]) for (int m = 16; m; m /= 2)
        for (int t = 0; t < m; ++t; @inner) {OUT} += m;""",
    "a row capped by memory": """for (int y = 0; y < min(a[g], 4); ++y; @inner)
        for (int x = 0; x <= y; ++x; @inner) b[32 * g + 8 * y + x] = 1;""",
    "an endless loop that no position enters": f"T{{ if (t % 3) require(n); {OUT} = t; }}",
}
ON_ONE_THREAD = {
    "a helper that may write": f"int v = 3; T{{ set_if(&v, t % 2, t); {OUT} = v; }}",
    "elements that only the run tells": f"int w[4] = {{1, 2, 3, 4}}; T{{ fill(w, n, t); {OUT} = w[t % 4]; w[3] = t; }}",
    "elements set alike": f"int w[3] = {{1, 2, 3}}; T{{ w[0] = n; w[1] = a[g]; }} T{{ {OUT} = w[t % 3]; }}",
    "set alike in steps": f"int v, u; T{{ v = u = n; ++v; }} T{{ {OUT} = v * u; }}",
    "goto between nested loops": ROWS % f"if (y == 1) goto over; {STEP} over: ;",
}
RACES = {
    "a sum": f"int v = 0; T{{ v += t; }} T{{ {OUT} = v; }}",
    "a write under &&": f"int v = 0; T{{ t % 2 && (v = t); {OUT} = v; }}",
    "a write under ?:": f"int v = 0; T{{ t % 2 ? v = t : 0; {OUT} = v; }}",
    "one element of two": f"int w[2] = {{0, 0}}; T{{ for (int q = 0; q < 1; ++q) w[q] = t; {OUT} = w[1]; w[1] = t; }}",
    "each its own": f"int v; T{{ v = t; }} T{{ {OUT} = v; }}",
    "alike but for the loop": f"int v = 0; T{{ for (int q = 0; q < 9; ++q) if (a[t] == q) v = q; }} T{{ {OUT} = v; }}",
    "two positions under &&": f"int v = 0; T{{ t < 2 && (v = t); }} T{{ {OUT} = v; }}",
    "a helper's choice": f"int v; T{{ v = is_odd(t); }} T{{ {OUT} = v; }}",
    "a helper's read": f"int v; T{{ int u = t; v = first(&u); }} T{{ {OUT} = v; }}",
    "a helper's sum": f"int v; T{{ v = sum(a, t); }} T{{ {OUT} = v; }}",
    "a sum that a helper's helper makes": f"int v; T{{ v = sum_by_pointer(t); }} T{{ {OUT} = v; }}",
    "a helper's array": f"int v; T{{ v = through_an_array(t); }} T{{ {OUT} = v; }}",
    "a position for each pass": f"int v = 0; T{{ for (int q = 0; q < 9; ++q) if (t == q) v = q; }} T{{ {OUT} = v; }}",
    "a diagonal of a plane": "int v = 0; YX{ if (x + y == 3) v = x; } YX{ b[32 * g + 8 * y + x] = v; }",
    "a count": f"int w[1] = {{0}}; T{{ ++w[0]; }} T{{ {OUT} = w[0]; }}",
    "read while it is set": f"int v = 0; T{{ {OUT} = v; v = n; }}",
}


def agrees(device, body, folder):
    source = nest(body, "const int n, const int *a, int *b", HELPERS)
    a, results = np.arange(64, dtype=np.int32) * 7 % 23 + 1, np.zeros((2, 64), np.int32)
    plain_c.call(plain_c.library(source, folder).k, 2, a, results[0])
    device.buildKernelFromString(source, "k")(2, a, results[1])
    np.testing.assert_array_equal(results[1], results[0])


@pytest.mark.parametrize("body", RIGHT.values(), ids=RIGHT)
def test_is_plain_c(device, body, tmp_path):
    agrees(device, body, tmp_path)


@pytest.mark.parametrize("body", RIGHT.values(), ids=RIGHT)
def test_is_clean_under_check(body, tmp_path):
    agrees(toolchains.device("Check"), body, tmp_path)


UNDER_OCLGRIND = """
import pathlib, sys, okl_py as okl
from tests.passes import test_plain_c_meaning as tests
device = okl.Device("OpenCL", kernel={"compiler_flags": "-cl-opt-disable"})
assert "Oclgrind" in device.name
for body in tests.RIGHT.values():
    tests.agrees(device, body, pathlib.Path(sys.argv[1]))
"""


def test_the_threads_have_no_race(tmp_path):
    toolchains.device("OpenCL")
    command = toolchains.program("oclgrind"), "--data-races", "--log", tmp_path / "log"
    toolchains.run(*command, sys.executable, "-c", UNDER_OCLGRIND, tmp_path)
    assert (tmp_path / "log").read_text() == ""


@pytest.mark.parametrize("body", ON_ONE_THREAD.values(), ids=ON_ONE_THREAD)
def test_what_threads_cannot_do_runs_on_one(device, body, tmp_path):
    with pytest.warns(okl.OklWarning, match="one thread runs each block"):
        assert okl.translate(nest(body, before=HELPERS), "CUDA").plans[0].block == (1, 1, 1)
    with warnings.catch_warnings(action="ignore"):
        agrees(device, body, tmp_path)


@pytest.mark.parametrize("body", RACES.values(), ids=RACES)
@pytest.mark.parametrize("mode", ["CUDA", "Serial"])
def test_a_race_is_an_error(body, mode):
    with pytest.raises(okl.TranslationError, match="another iteration"):
        okl.translate(nest(body, before=HELPERS), mode)


WITHOUT_BARRIERS = {
    "set alike": (f"int v; T{{ v = a[g] + n; }} T{{ {OUT} = v; }}", 0),
    "one writer": (f"int v; T{{ if (t == 31) v = a[g] + n; }} T{{ {OUT} = v; }}", 1),
}


@pytest.mark.parametrize("way", WITHOUT_BARRIERS)
@pytest.mark.parametrize("how", ["property", "attribute"])
def test_a_plain_variable_keeps_its_threads_where_barriers_are_off(threaded_device, way, how):
    (body, barriers), props = WITHOUT_BARRIERS[way], {"okl/add_barriers": how != "property", "optimize": False}
    source = nest(body) if how == "property" else nest(body).replace("@inner", "@inner @nobarrier")
    translation = okl.translate(source, "CUDA", props)
    assert (translation.plans[0].block, translation.source.count("__syncthreads")) == ((32, 1, 1), barriers)
    b = np.zeros(64, np.int32)
    threaded_device.buildKernelFromString(source, "k", props)(2, np.int32([5, 7]), b)
    assert b.tolist() == [7] * 32 + [9] * 32


def test_a_read_of_written_memory_stays_where_the_users_barriers_order_it():
    body = f"""@shared int s[32]; int v; T{{ s[t] = t + 1; }} @barrier;
        for (int t = 0; t < 1; ++t; @inner) v = s[0]; T{{ s[t] = 0; }} T{{ {OUT} = v; }}"""
    kernel = toolchains.device("Check").buildKernelFromString(nest(body), "k", {"okl/add_barriers": False})
    kernel(1, np.zeros(1, np.int32), b := np.zeros(32, np.int32))
    assert (b == 1).all()


def test_a_flag_that_some_positions_set_alike(device, tmp_path):
    agrees(device, f"int v = 0; T{{ if (a[t] == 23 * g) v = 5; }} T{{ {OUT} = v; }}", tmp_path)


def test_a_pointer_through_a_union_is_ordered():
    body = f"@shared int s[32]; Pun u; u.number = (size_t) s; T{{ u.pointer[t] = 1; }} T{{ {OUT} = s[0]; }}"
    assert okl.translate(nest(body, before=HELPERS), "CUDA", {"optimize": False}).source.count("__syncthreads") == 1


@pytest.mark.parametrize(
    "body",
    [
        f"T{{ int w[3000000] = {{t}}; w[a[t] * 99999] = 1; {OUT} = w[0] + w[99999]; }}",
        f"T{{ {OUT} = through_a_large_array(t) - 1 + (a[t] == 1); }}",
        "".join(f"@exclusive int e{at}[1000]; T{{ e{at}[a[t]] = t; }}" for at in range(80))
        + f"T{{ {OUT} = {' & '.join(f'e{at}[a[t]]' for at in range(80))}; {OUT} += a[t] == 1; }}",
    ],
    ids=["private", "in a helper", "many exclusive"],
)
@pytest.mark.parametrize("mode", ["Serial", "OpenMP", "Check", "OpenCL"])
def test_large_variables_do_not_overflow_the_stack(mode, body):
    a, b = np.arange(32, dtype=np.int32) % 23 + 1, np.zeros(32, np.int32)
    flags = {} if mode == "OpenCL" else {"compiler_flags": "-O0"}
    kernel = toolchains.device(mode).buildKernelFromString(nest(body, before=HELPERS), "k", flags)
    if mode == "OpenCL":
        with pytest.raises(okl.LaunchError, match="stack"):
            kernel(1, a, b)
    else:
        kernel(1, a, b)
        np.testing.assert_array_equal(b, np.arange(32) + (a == 1))


def test_a_helper_too_large_to_be_inlined_shares_the_kernels_array(device):
    steps = "".join(f"if (v & {1 << at % 9}) s[t] += (v + {at}) % {at + 3};" for at in range(60))
    body = f"@shared int s[32]; T{{ s[t] = t; }} T{{ add(s, t, a[t]); }} T{{ add(s, t, n); }} T{{ {OUT} = s[31 - t]; }}"
    kernel = device.buildKernelFromString(nest(body, before=f"void add(int *s, int t, int v) {{ {steps} }}"), "k")
    kernel(1, a := np.arange(32, dtype=np.int32) * 13, b := np.zeros(32, np.int32))
    added = [sum((v + at) % (at + 3) for at in range(60) if v & 1 << at % 9) for v in (*a.tolist(), 1)]
    assert b[::-1].tolist() == [t + added[t] + added[-1] for t in range(32)]


@pytest.mark.parametrize("device", CPU_MODES, indirect=True)
def test_exclusive_data_that_coarsened_tiles_have_in_common(device):
    body = f"@shared int s[32]; @exclusive int e; T{{ e = a[t]; s[t] = g + e; }} T{{ {OUT} = e * s[31 - t]; }}"
    kernel = device.buildKernelFromString(nest(body), "k", {"coarsen": 3})
    kernel(4, a := np.arange(32, dtype=np.int32), b := np.zeros((4, 32), np.int32))
    assert b.tolist() == [(a * (g + a[::-1])).tolist() for g in range(4)]


@pytest.mark.parametrize("device", CPU_MODES, indirect=True)
def test_private_arrays_that_only_one_thread_has_room_for(device, tmp_path):
    """A GPU would set this much aside for every thread that it can run: 75 GB on an H100."""
    body = f"T{{ int w[70000]; for (int k = 0; k < 70; ++k) w[1000 * k] = t + k; {OUT} = w[1000 * a[t]]; }}"
    agrees(device, body, tmp_path)


def test_an_exclusive_array_has_the_effects_of_its_initialiser_once(device):
    body = f"int count = 0; @exclusive int e[3] = {{++count, 5}}; T{{ {OUT} = 100 * e[0] + 10 * e[1] + e[2] + count; }}"
    device.buildKernelFromString(nest(body), "k")(1, None, b := np.zeros(32, np.int32))
    assert b.tolist() == [151] * 32


def test_only_pocl_runs_a_block_on_one_thread():
    source = nest(f"@shared int s[32]; T{{ s[t] = t; }} T{{ {OUT} = s[0]; }}")
    emulated, real = (okl.translate(source, "OpenCL", props) for props in ({"arch": "pocl"}, {}))
    assert emulated.plans[0].block == (1, 1, 1) and "barrier" not in emulated.source
    assert real.plans[0].block == (32, 1, 1) and "barrier" in real.source
