"""What the derived code looks like: its parameters, where it is atomic, and what it keeps."""

import re

import numpy as np
import pytest

from tests.derive.checking import body_of, check, derived, kernel_with
from tests.derive.test_derivatives import BLOCKS, EACH, FLAT, arguments, source_of

WAVE = """
#define FIELD(name) double *name @dim(nx, ny)
@kernel void k(const int nx, const int ny, const FIELD(c), const FIELD(u), FIELD(next)) {
  for (int j = 1; j < ny - 1; ++j; @tile(4, @outer, @inner))
    for (int i = 1; i < nx - 1; ++i; @tile(8, @outer, @inner))
      next(i, j) = c(i, j) * (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1) - 4 * u(i, j));
}"""


def parameters(text, **how):
    return [(each.name, each.role) for each in derived(text, **how).parameters if each.role != "original"]


def test_a_tangent_keeps_the_users_names():
    text = kernel_with(f"{FLAT} {{ const double r = x[i] * x[i]; y[i] = sin(r); }}")
    assert body_of(text, tangent=True, wrt=["x"]) == (
        "for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) { "
        "const double tangent_r = tangent_x[i] * x[i] + x[i] * tangent_x[i]; const double r = x[i] * x[i]; "
        "tangent_y[i] = tangent_r * cos(r); y[i] = sin(r); } }"
    )


def test_an_adjoint_does_no_work_for_inputs_that_do_not_matter():
    text = kernel_with(f"{FLAT} y[i] = exp(w[i]) + a * x[i];")
    assert parameters(text, wrt=["x"]) == [("grad_x", "gradient"), ("grad_y", "gradient")]
    assert body_of(text, wrt=["x"]) == (
        "for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) { "
        "const double seed = grad_y[i]; grad_y[i] = 0; grad_x[i] += a * seed; } }"
    )


def test_the_gradient_of_a_number_is_a_reduction():
    assert "@reduce grad_a[0] += seed * x[i];" in body_of(kernel_with(f"{FLAT} y[i] = a * x[i];"), wrt=["a"])


def test_a_derived_kernel_can_be_derived_again_with_other_names():
    first = derived(kernel_with(f"{FLAT} y[i] = x[i] * x[i];"), wrt=["x"])
    names = [name for name, _ in parameters(first.text, name=first.name, wrt=["x"])]
    assert names == ["grad_x_1", "grad_grad_x", "grad_grad_y"]


@pytest.mark.parametrize("fresh", [False, True])
def test_the_adjoint_of_a_stencil_is_a_gather(serial, fresh):
    c, u, out = np.random.default_rng(0).random((3, 9, 11))
    text = check(serial, WAVE, {"nx": 11, "ny": 9, "c": c, "u": u, "next": out}, wrt=["c", "u"], fresh=fresh).text
    assert "@atomic" not in text
    assert "@dim(nx, ny)" in text and "c(i + 1, j)" in text
    assert ("grad_u(i, j) = " in text, "grad_next(i, j) = 0" in text) == (fresh, not fresh)


@pytest.mark.parametrize(
    "loops",
    [
        "for (int b = 1; b < n - 1; b += 8; @outer) for (int i = b; i < b + 8; ++i; @inner) {",
        "for (int b = 0; b < (n + 7) / 8; ++b; @outer) for (int t = 0; t < 8; ++t; @inner) { int i = 8 * b + t + 1;",
    ],
)
def test_a_stencil_whose_tiles_are_written_out_is_a_gather_too(serial, loops):
    text = kernel_with(f"{loops} if (i < n - 1) y[i] = w[i] * x[i - 1] * x[i + 1]; }}")
    assert "@atomic" not in check(serial, text, arguments()).text


@pytest.mark.parametrize(
    ("subscript", "is_atomic"),
    [
        ("i + n * j", False), ("j + 4 * i", False), ("n * j + (n - 1 - i)", False), ("2 * (i + n * j) + 1", False),
        ("i + j", True), ("j + 3 * i", True), ("i / 2 + n * j", True), ("pick[i] + n * j", True),
        ("i + pick[0] * j", True), ("2 * i + n * j", True),
    ],
)  # fmt: skip
def test_an_addition_is_atomic_only_where_iterations_may_meet(subscript, is_atomic):
    text = kernel_with(f"for (int j = 0; j < 4; ++j; @outer) {FLAT} y[i + n * j] = x[{subscript}];")
    assert ("@atomic grad_x" in body_of(text)) == is_atomic


@pytest.mark.parametrize(("case", "gradient"), [("a matrix product", "grad_x"), ("products within a block", "grad_s")])
def test_the_adjoint_of_a_product_is_the_transposed_product(case, gradient):
    text = body_of(source_of(case), wrt=["x"])
    assert f"{gradient}[" in text and f"@atomic {gradient}[" not in text


def test_products_too_large_to_stage_at_once_take_turns(serial):
    phase = "for (int j = 0; j < 16; ++j; @inner) for (int i = 0; i < 16; ++i; @inner)"
    text = kernel_with(f"""for (int b = 0; b < 1; ++b; @outer) {{
        @shared double s[6][16][16];
        {phase} for (int f = 0; f < 6; ++f) s[f][j][i] = x[i + 16 * j] * (f + 1);
        {phase} {{
          double p[6] = {{}}, q[6] = {{}};
          for (int m = 0; m < 16; ++m) for (int f = 0; f < 6; ++f) {{
            p[f] += w[i + 16 * m] * s[f][j][m];
            q[f] += w[j + 16 * m] * s[f][m][i];
          }}
          for (int f = 0; f < 6; ++f) y[i + 16 * j] += p[f] * q[5 - f];
        }}
    }}""")
    adjoint = check(serial, text, arguments(256), wrt=["x"]).text
    assert "@shared double staged[6][16][16];" in adjoint and "@atomic" not in adjoint


@pytest.mark.parametrize(
    ("body", "tape"),
    [
        ("for (int k = 0; k < n; ++k) v += sin(x[k]) * w[k];", None),
        ("for (int k = 0; k < 5; ++k) v = sin(v);", "5"),
        ("for (int k = 0; k < 1000; ++k) v = sin(v);", "10"),
        ("for (int k = 0; k < n; ++k) v = sin(v);", "32"),
    ],
)
def test_a_loop_keeps_only_what_it_cannot_compute_again(body, tape):
    text = body_of(kernel_with(f"{FLAT} {{ double v = x[i]; {body} y[i] = v; }}"))
    assert re.findall(r"double v_tape\[(\d+)\]", text) == ([tape] if tape else [])


def test_shared_data_that_each_trip_overwrites_needs_no_tape():
    text = kernel_with(f"""{BLOCKS} {{
        @shared double s[8];
        for (int k = 0; k < n; ++k) {{ {EACH} s[t] = x[k + t]; {EACH} y[8 * b + t] += s[7 - t] * s[t]; }}
    }}""")
    assert "tape" not in body_of(text)


def test_work_arrays_are_only_for_values_that_pass_between_iterations():
    within = kernel_with(f"{FLAT} {{ y[i] = sin(x[i]); z[i] = y[i] * y[i]; }}")
    linear = kernel_with(f"{FLAT} y[i] = sin(x[i]); {FLAT} z[i] = 2 * y[n - 1 - i];")
    between = kernel_with(f"{FLAT} y[i] = sin(x[i]); {FLAT} z[i] = y[i] * y[n - 1 - i];")
    extras = [[name for name, role in parameters(each) if role != "gradient"] for each in (within, linear, between)]
    assert extras == [[], [], ["work_y", "length_y"]]


def test_kinks_take_the_documented_side(serial):
    text = kernel_with(f"""for (int b = 0; b < 1; ++b; @outer) {{
        double top = -1;
        {EACH} if (t < 4) @reduce top = max(top, x[t]);
        y[0] = top + fabs(x[4]) + max(x[5], x[6]) + pow(x[7], w[0]) + max(sqrt(x[8]), 1.0);
    }}""")
    adjoint = derived(text, wrt=["x", "w"])
    x, w, grad_y = np.array([2, 1, 2, 2, 0, 3, 3, 0, 0.0]), np.array([2.0]), np.ones(1)
    grad_x, grad_w = np.zeros(9), np.zeros(1)
    kernel = serial.buildKernelFromString(adjoint.text, adjoint.name)
    kernel(1, 0, np.zeros(1, np.int32), x, w, np.zeros(1), np.zeros(1), grad_x, grad_w, grad_y)
    assert grad_x.tolist() == [1 / 3, 0, 1 / 3, 1 / 3, 0, 1, 0, 0, 0]
    assert (grad_w[0], grad_y[0]) == (0, 0)
