"""Unusual kernels around a contraction. Each gives what the Serial mode gives, or is left with a reason."""

import mmap
import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import contractions, warps
from tests.support.stages import all_steps_off, nest

FORCED = all_steps_off() | {"tensor_cores": True}
PARAMETERS = "const int n, const double *D, const double *u, double *v, const int *list"
BEFORE = "struct Pair { double a, b; }; const double table[2][3] = {{1, 2, 3}, {4, 5, 6}};"
WORDS = {
    "LOAD": "@shared double s[32]; T{ s[t] = u[32 * g + t]; }",
    "SUM": "STEPS r += D[32 * m + t] * s[m];",
    "DIRECT": "STEPS r += D[32 * m + t] * u[32 * g + m];",
    "STEPS": "for (int m = 0; m < 32; ++m)",
    "STORE": "v[32 * g + t] = r;",
}
TAKEN = {
    "zero_in_another_case": (
        "LOAD @exclusive double r = 1; switch (n % 2) { case 0: T{ r = 0; } break; case 1: T{ SUM STORE } }",
        {},
    ),
    "zero_before_a_label": (
        "LOAD @exclusive double r = 1; switch (n % 2) { case 0: T{ r = 0; } case 1: T{ SUM STORE } }",
        {},
    ),
    "barrier_before_a_label": (
        "@exclusive double r = 0; t<64>{ DIRECT } switch (n % 2) { case 0: @barrier(); case 1: t<16>{"
        "double w[4] = {0}; STEPS for (int f = 0; f < 4; ++f) w[f] += D[m + t] * u[m + f]; r += w[0] - w[3]; } }"
        "t<64>{ v[64 * g + t] = r; }",
        {},
    ),
    "start_through_a_pointer": (
        "LOAD T{ double r[2]; r[1] = 0; r[0] = modf(u[t], &r[1]); STEPS r[1] += D[32 * m + t] * s[m];"
        "v[32 * g + t] = r[0] + r[1]; }",
        {},
    ),
    "constant_operator": (
        "T{ double r = 0, q = 0; for (int m = 0; m < 3; ++m) { r += table[0][m] * u[t + m];"
        "q += table[1][m] * u[t + m]; } v[32 * g + t] = r + 3 * q; }",
        {"pack": 2},
    ),
    "loop_after_continue": (
        "LOAD T{ if (t < 2) continue; for (int f = 2; f >= 0; --f) { double r = f; STEPS r += D[32 * m + t + f] * s[m];"
        "v[32 * g + t] += r; } }",
        {"pack": 4},
    ),
    "loop_under_a_guard": (
        "LOAD T{ double r = 1; if (t % 3 && list[g]) for (int f = 0; f < 3; ++f)"
        "STEPS r += D[m + t + f] * s[m]; STORE }",
        {"pack": 3},
    ),
    "reversed_positions": ("LOAD for (int t = 30; t > 3; t -= 2; @inner) { double r = 0; SUM STORE }", {"pack": 4}),
    "unsigned_guard": (
        "LOAD for (unsigned t = 3; t < 30; ++t; @inner) if (t - 5 < 9) { double r = 0; SUM STORE }",
        {"pack": 4},
    ),
    "three_axes": (
        "z<2>y<3>x<5>{ double r = 1; STEPS r += D[32 * x + m + z] * u[64 * g + m * y + z];"
        "v[32 * g + 15 * z + 5 * y + x] = r; }",
        {"pack": 3},
    ),
    "products_with_a_size": (
        "T{ double r = 0, q = 0; STEPS { r += D[(n + 1) * m + t] * u[n * (g + 1) + m];"
        "q += D[n * (m + 1) + m + (n + 1) * t] * u[n * g + n + m + 40]; } v[32 * g + t] = r + 3 * q; }",
        {"pack": 2},
    ),
    "neighbours_in_a_stencil": (
        "T{ double r = 0, q = 0; STEPS { r += D[32 * m + t] * u[m + n * (g + n)];"
        "q += D[32 * m + t] * u[m + n * (n + g) + 9]; } STEPS r += D[m + t] * u[m + n * (g + 1 + n)];"
        "v[32 * g + t] = r + 3 * q; }",
        {"pack": 4},
    ),
    "members": (
        "LOAD T{ Pair r = {1, 2}; STEPS { r.a += D[32 * m + t] * s[m]; r.b -= D[32 * m + t] * s[31 - m]; }"
        "v[32 * g + t] = r.a + 2 * r.b; }",
        {"pack": 4},
    ),
    "both_branches": (
        "LOAD T{ double r = 0; if (t % 2) { SUM } else { STEPS r -= D[m + t] * s[m]; } STORE }",
        {"pack": 2, "coarsen": 2},
    ),
    "barriers_of_the_user": (
        "@shared double s[32]; T{ s[t] = u[32 * g + t]; @barrier(); double r = 0; SUM @barrier(); s[t] = r; @barrier();"
        "r = 0; SUM STORE }",
        {"pack": 4},
    ),
    "dynamic_shared_memory": (
        "@shared double s[64][32]; T{ for (int k = 0; k < 64; ++k) s[k][t] = u[g + t + k]; }"
        "T{ double r = 0; STEPS r += D[32 * m + t] * s[63][m]; STORE }",
        {"pack": 4},
    ),
    "added_threads_with_an_initialiser": ("@exclusive double r = list[g]; t<30>{ DIRECT STORE }", {}),
}
IDLE = "the threads that fill its last warp would run the code at"
LEFT = [
    ("z<2>y<4>{ double r = u[y]; STEPS r += D[32 * y + m] * u[32 * z + m]; x<3>{ v[12 * z + 3 * y + x] = r; } }", IDLE),
    ("@exclusive double r; y<4>{ x<7>{ r = x; } STEPS r += D[32 * y + m] * u[m]; x<7>{ v[7 * y + x] = r; } }", IDLE),
    ("@exclusive int e; t<30>{ e = t; } e = list[e]; t<30>{ double r = e; DIRECT STORE }", IDLE),
    ("@exclusive int e; t<30>{ e = t; } @exclusive int f = list[e]; t<30>{ double r = f; DIRECT STORE }", IDLE),
    ('y<4>t<12>{ double r = 0; DIRECT v[12 * y + t] = r; @barrier("warp"); }', "which of them share a warp"),
    (
        "double a; const double *p = &a; T{ a = t; double r = 0; STEPS r += D[32 * m + t] * *p * u[m]; STORE }",
        "only its own thread knows 'a'",
    ),
    (
        "double a[1]; const double *p = a; T{ a[0] = t; double r = 0; STEPS r += D[m + t] * (u[m] * p[0]); STORE }",
        "only its own thread knows 'a'",
    ),
    (
        "T{ int at[2]; at[1] = t; at[0] = frexp(u[t], &at[1]); double r = 0; STEPS r += D[at[1] + m] * u[m]; STORE }",
        "only its own thread knows 'at'",
    ),
    (
        "T{ double r = 0, w = 0; STEPS { const double unused = modf(u[m], &w); r += D[m + t] * u[m]; } v[t] = r + w; }",
        "does more than add products",
    ),
    (
        "T{ double r = 0; STEPS { const double old = r; r += D[m + t] * u[m]; r = old + D[t] * u[m]; } STORE }",
        "'old' is not a plain local",
    ),
    (
        "T{ double r[2] = {0, 0}; const double *p = r; STEPS r[*p > 0] += D[m + t] * u[m]; v[t] = r[0] + r[1]; }",
        "its trips add to different places",
    ),
    ("T{ double r = 0, q = 1; STEPS { q = q; r += D[m + t] * u[m]; } STORE }", "not a sum of products"),
    (
        "T{ double r = 0; for (long m = 0; m < 3200000000; m += 100000000) r += D[m + t] * u[m]; STORE }",
        "its counter goes too far",
    ),
    (
        "T{ double r = 0; STEPS { for (long k = 0; k < 1000000000000; ++k) {} r += D[m + t] * u[m]; } STORE }",
        "one trip has too many statements",
    ),
]


def kernel(body, name="k"):
    """`x<3>` is an @inner loop over x, of three positions."""
    for word, text in WORDS.items():
        body = body.replace(word, text)
    body = re.sub(r"(\w)<(\d+)>", r"for (int \1 = 0; \1 < \2; ++\1; @inner) ", body)
    return nest(body, PARAMETERS).replace("void k(", f"void {name}(")


def translated(body, name="k", **props):
    return okl.translate(BEFORE + kernel(body, name), "CUDA", FORCED | props)


def arguments():
    draw = np.random.default_rng(0)
    return 7, *(draw.integers(-9, 9, 2048).astype(float) for _ in range(3)), draw.integers(0, 3, 64, np.int32)


def test_each_gives_what_the_serial_mode_gives(serial, tmp_path):
    translations = {name: translated(body, name, **props) for name, (body, props) in TAKEN.items()}
    assert [name for name, each in translations.items() if not contractions.remark(each.info)["applied"]] == []
    program, wrong = warps.Program(translations.values(), tmp_path), []
    source = BEFORE + "".join(kernel(body, name) for name, (body, _) in TAKEN.items())
    module = serial.build_module_from_string(source, {"compiler_flags": "-O0"})
    for name in TAKEN:
        expected, actual = arguments(), arguments()
        module[name](*expected)
        program.call(name, *actual)
        wrong += [] if (actual[3] == expected[3]).all() else [name]
    assert wrong == []


@pytest.mark.parametrize(("body", "reason"), LEFT)
def test_what_another_thread_would_get_wrong_is_left(body, reason):
    said = contractions.remark(translated(body, reassociate=True).info)
    assert not said["applied"] and reason in said["reason"]


def test_factors_may_lie_further_apart_than_an_int_counts(tmp_path):
    far = 2**30
    steps = f"r[f] += D[32 * m + t] * u[{far}L * (3 * m + f)]"
    body = f"T{{ double r[3] = {{0}}; for (int m = 0; m < 5; ++m) for (int f = 0; f < 3; ++f) {steps};"
    translation = translated(body + "for (int f = 0; f < 3; ++f) v[32 * f + t] = r[f]; }")
    assert contractions.remark(translation.info)["applied"]
    u = np.frombuffer(mmap.mmap(-1, 15 * far * 8, mmap.MAP_PRIVATE | 0x4000))  # MAP_NORESERVE
    u[::far] = range(15)
    D, v = np.arange(160.0).reshape(5, 32), np.zeros((3, 32))
    warps.Program([translation], tmp_path).call("k", 1, D, u.ctypes.data, v, 0)
    assert (v == u[::far].reshape(5, 3).T @ D).all()


def test_the_passes_of_a_loop_around_it_are_not_gone_through():
    kept = "@exclusive double a[32]; T{ STEPS a[m] = D[m + t]; } T{ double r = 0; STEPS r += a[m] * u[m]; STORE }"
    assert contractions.remark(translated(f"for (long k = 0; k < 1000000000000; ++k) {{ {kept} }}").info)["applied"]


def test_a_row_that_a_position_wrote_for_itself_is_not_restrict_once_other_lanes_read_it():
    body = (
        "T{ for (int m = 0; m < 32; ++m) w[(32 * g + t) * 32 + m] = m + t; }"
        "T{ double r = 0; for (int m = 0; m < 32; ++m) r += w[(32 * g + t) * 32 + m] * u[m]; v[32 * g + t] = r; }"
    )
    text = nest(body, "const int n, @restrict double *w, @restrict const double *u, @restrict double *v")
    as_written, tuned = okl.translate(text, "CUDA", FORCED).source.split("_tuned(")
    assert "okl_mma(" in tuned
    assert ["__restrict__ w" in each for each in (as_written, tuned)] == [True, False]
