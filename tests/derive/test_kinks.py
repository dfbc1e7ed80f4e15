"""The derivatives at kinks and poles are those that docs/derivatives.md lists."""

import numpy as np

import okl_py as okl

INF, NAN = np.inf, np.nan
KINKS = [
    # An expression, the values of x and y, and its derivatives for each.
    ("fabs(x)", 0, 0, 0, 0),
    ("copysign(x, y)", 0, 0, 0, 0),
    ("max(x, y)", 1, 1, 1, 0),
    ("fmin(x, y)", 1, 1, 1, 0),
    ("fmax(x, y)", NAN, 1, 0, 1),
    ("fmax(x, y)", 1, NAN, 1, 0),
    ("clamp(x, y, 2.0)", 1, 1, 1, 0),
    ("clamp(x, 0.0, y)", 1, 1, 1, 0),
    ("fdim(x, y)", 1, 1, 0, 0),
    ("floor(x) + (int)y", 1, 1, 0, 0),
    ("x > 0 ? sqrt(x) : y", 0, 1, 0, 1),
    ("sqrt(2 * max(x, 0.0))", -1, 0, 0, 0),
    ("acos(clamp(x, -1.0, 1.0))", 2, 0, 0, 0),
    ("acos(clamp(x, -1.0, 1.0))", -2, 0, 0, 0),
    ("x == 1 ? 1 : x * x", 1, 0, 0, 0),
    ("pow(x, y)", 0, 2, 0, 0),
    ("pow(x, y)", 0, 0, 0, 0),
    ("sqrt(x)", 0, 0, INF, 0),
    ("sqrt(x * x)", 0, 0, NAN, 0),
    ("hypot(x, y)", 0, 0, NAN, NAN),
]


def test_the_derivatives_of_functions(serial):
    statements = "".join(
        f"{{ const double x = xs[{at}], y = ys[{at}]; out[{at}] = {kink[0]}; }}\n" for at, kink in enumerate(KINKS)
    )
    source = f"""@kernel void k(const double *xs, const double *ys, double *out) {{
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {{ {statements} }}
    }}"""
    kernel = serial.buildKernelFromString(source, "k")
    xs, ys, by_x, by_y = np.array([kink[1:] for kink in KINKS], float).T.copy()
    out, ones, grad_xs, grad_ys, tangent_out = np.zeros((5, len(KINKS)))
    okl.tangent(kernel, "xs")(xs, ys, out, ones + 1, tangent_out)
    okl.adjoint(kernel)(xs, ys, out, grad_xs, grad_ys, ones + 1)
    np.testing.assert_array_equal([tangent_out, grad_xs, grad_ys], [by_x, by_x, by_y])


def test_ties_in_a_reduction(serial):
    source = """@kernel void k(const double *x, const double *y, double *tops) {
      for (int b = 0; b < 1; ++b; @outer) {
        double top = 0;
        for (int t = 0; t < 3; ++t; @inner) @reduce top = max(top, x[t]);
        tops[0] = top;
      }
      for (int i = 0; i < 3; ++i; @tile(2, @outer, @inner)) @reduce tops[1] = max(tops[1], y[i]);
    }"""
    x, grad_x, grad_y = np.array([2.0, 1, 2]), np.zeros(3), np.zeros(3)
    okl.adjoint(serial.buildKernelFromString(source, "k"))(x, x, np.zeros(2), grad_x, grad_y, np.ones(2))
    assert grad_x.tolist() == [0.5, 0, 0.5] and grad_y.tolist() in ([1, 0, 0], [0, 0, 1])
