"""What the derived code looks like: its parameters, where it is atomic, and what it keeps."""

import re

import numpy as np
import pytest

from tests.derive.checking import body_of, check, derived, kernel_with
from tests.derive.test_derivatives import BLOCKS, EACH, FLAT, arguments, source_of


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


def test_tiles_add_up_the_gradient_of_an_operator_in_one_block():
    text = body_of(source_of("an operator for all elements"))
    assert "b_first += 16" in text
    assert "for (int tile = 0; tile < 16; ++tile) {" in text.partition("@atomic grad_w")[0]


def test_the_gradient_of_a_small_table_is_a_reduction():
    assert "@reduce grad_w[f] +=" in body_of(source_of("a table for all positions"))


def test_each_product_of_a_long_sum_has_a_loop_of_its_own(serial):
    text = kernel_with("""for (int b = 0; b < 2; ++b; @outer) {
        @shared double s[16];
        for (int i = 0; i < 16; ++i; @inner) s[i] = x[16 * b + i];
        for (int i = 0; i < 16; ++i; @inner) {
          double p = 0, q = 0;
          for (int m = 0; m < 16; ++m) { const double v = s[m]; p += w[i + 16 * m] * v; q -= w[m + 16 * i] * v; }
          y[16 * b + i] = p * q;
        }
    }""")
    adjoint = " ".join(check(serial, text, arguments(256), wrt=["x"]).text.split())
    assert len(re.findall(r"\+\+i\) { sum [-+]= w\[[^;]*\] \* staged\[.\]\[i\]; }", adjoint)) == 2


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


@pytest.mark.parametrize("wrt", [["a", "b"], ["b"]])
def test_host_code_may_change_one_number_by_another(serial, wrt):
    text = f"@kernel void k(const int n, double a, const double b, double *y) {{ a *= b; {FLAT} y[i] *= a; }}"
    assert "a_by_b" in check(serial, text, {"n": 3, "a": 1.5, "b": 0.5, "y": np.ones(3)}, wrt=wrt).text


def test_a_bound_that_may_divide_by_zero_stays_inside_its_nest():
    text = kernel_with(f"{FLAT} {{ double v = 0; for (int p = 0; p < 24 / n; ++p) v += w[i] * x[p]; y[i] = v; }}")
    assert "for (int p = 0; p < 24 / n; ++p) {" in body_of(text, wrt=["x"])


@pytest.mark.parametrize(
    "body",
    [
        "double v = 0; for (int k = 0; k < n; ++k) v += x[i] * k; y[i] = v;",
        "double v = 0; for (int k = 0; k < 3; ++k) if (w[k] > 0) v += x[i] * k; y[i] = v;",
        "if (i > 0 && i < n - 1) y[i] = x[i - 1] * x[i + 1];",
    ],
)
def test_an_adjoint_has_its_own_derivative_where_the_gradients_are_zero(serial, body):
    adjoint = derived(kernel_with(f"{FLAT} {{ {body} }}"), wrt=["x"])
    args = arguments(5) | {"grad_x": np.zeros(5), "grad_y": np.zeros(5)}
    second = derived(adjoint.text, adjoint.name, tangent=True, wrt=["grad_y"])
    pushed, pulled = np.zeros(5), np.zeros(5)
    serial.buildKernelFromString(second.text, second.name)(*args.values(), pushed, np.ones(5))
    serial.buildKernelFromString(adjoint.text, adjoint.name)(*arguments(5).values(), pulled, np.ones(5))
    assert pulled.any() and pushed == pytest.approx(pulled)


def test_a_tangent_rounds_as_its_original_does(serial):
    helpers = "double square(const double v) { return v * v; } void add(double *p, double v) { *p += v * v; }"
    text = kernel_with(
        f"""{FLAT} {{
            double v = w[i];
            add(&v, x[i]);
            const double2 pair = make_double2(x[i], v) * w[i] + a;
            y[i] = y[i] + x[i] * w[i];
            z[i] += x[i] * v;
            z[i] *= square(w[i]) - square(pair.x) + pair.y;
        }}""",
        helpers,
    )
    tangent, ours, theirs = derived(text, tangent=True, wrt=["x"]), arguments(), arguments()
    serial.buildKernelFromString(text, "k")(*theirs.values())
    serial.buildKernelFromString(tangent.text, tangent.name)(*ours.values(), *np.zeros((3, 24)))
    assert (ours["y"].tolist(), ours["z"].tolist()) == (theirs["y"].tolist(), theirs["z"].tolist())


def test_a_test_for_null_is_not_of_a_work_array():
    text = body_of(kernel_with(f"{FLAT} if (z) z[i] = x[i]; {FLAT} y[i] = z ? z[n - 1 - i] * x[i] : x[i];"))
    assert "work_z[" in text and not re.search(r"work_z\b[^\[]", text)
