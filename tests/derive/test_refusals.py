"""What cannot be derived is an error at its line, and only if a derivative depends on it."""

import pytest

import okl_py as okl
from tests.derive.checking import derived, kernel_with
from tests.derive.test_derivatives import BLOCKS, EACH, FLAT

HELPERS = """union Bits { double real; long bits; };
double forever(const double v) { return v > 1 ? forever(v / 2) : v; }"""

IN_BOTH_MODES = {
    "a 'goto'": "goto end; end: y[i] = x[i];",
    "'asm'": 'asm("nop"); y[i] = x[i];',
    "what 'mystery' does": "y[i] = mystery(x[i]);",
    "what 'mystery' does with this pointer": "y[i] = mystery(x);",
    "digamma": "y[i] = lgamma(x[i]);",
    "has a union": "Bits b; b.real = x[i]; b.bits += 1; y[i] = b.real;",
    "reads the bits of 'x'": "y[i] = ((const long *) x)[i];",
    "reads the bits of 'y'": "memset(y + i, 1, 8);",
    "reads the bits of 'v'": "double v = x[i]; long bits; memcpy(&bits, &v, 8); y[i] = bits;",
    "hands on a real number as bits": "const long b = __double_as_longlong(x[i]); y[i] = __longlong_as_double(b);",
    "only float and double": "double _Complex c = x[i]; y[i] = creal(c * c);",
    "no derivatives; use float or double": "y[i] = (_Float16) x[i];",
    "which points to const": "((int *) pick)[i] = i; y[i] = x[pick[i]];",
    "keeps pointers": "const double *both[2] = {x, w}; y[i] = both[i % 2][i];",
    "a product over iterations": "@reduce y[0] *= x[i];",
    "a product over iterations has": "if (x[i] > 0) y[0] *= x[i];",
    "also uses 'y' in another way": "@atomic y[i] = max(y[i], x[i]); z[i] = y[i];",
    "hands back depends on the order": "double old; @atomic { old = y[0]; y[0] += x[i]; } z[i] = old;",
    "depends on the order": "@atomic if (y[0] == 1) y[0] = 2;",
}
IN_THE_ADJOINT = {
    "would repeat this update": f"{BLOCKS} {{ @shared int count; count = 0;\n"
    f"{EACH} {{ int slot; @atomic slot = count++; y[8 * b + slot] = x[t]; }} }}",
    "would call 'mystery' again": f"{FLAT}\ny[i] = x[i] * (double) mystery(i);",
    "overwrites in 'y'": f"{FLAT}\nfor (int k = 0; k < n; ++k) y[2 * i + k % 2] *= y[2 * i + 1 - k % 2];",
    "has no room to keep it": f"{BLOCKS}\nfor (int t = 0; t < n; ++t; @tile(3, @inner)) y[n * b + t / 3] *= x[t];",
}
WITH_EXCLUSIVE_DATA = {
    "depend on each other through 'v'": f"double v[2] = {{1, 1}};\n{EACH} v[pick[t]] = r * x[t]; y[b] = v[0];",
    "need independent bounds": "\nfor (int j = 0; j < 4; ++j; @tile(2, @outer, @inner))"
    "for (int i = 0; i <= j; ++i; @tile(2, @outer, @inner)) y[16 * b + 4 * j + i] = r * x[i];",
    "from one block to another": f"for (int c = 0; c < n; ++c; @outer)\n{EACH} y[8 * (n * b + c) + t] = r *= x[t];",
}


def refusal(text, **how):
    with pytest.raises(okl.TranslationError) as caught:
        derived(text, **how)
    return caught.value


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("reason", IN_BOTH_MODES)
def test_what_has_no_derivative_is_refused_at_its_line(reason, tangent):
    error = refusal(kernel_with(f"{FLAT} {{\n{IN_BOTH_MODES[reason]}\n}}", HELPERS), tangent=tangent)
    assert reason in error.message
    assert error.span.position.line == 5


@pytest.mark.parametrize("reason", IN_THE_ADJOINT)
def test_what_cannot_be_run_backwards_still_has_a_tangent(reason):
    text = kernel_with(IN_THE_ADJOINT[reason])
    error = refusal(text)
    assert reason in error.message
    assert error.span.position.line == 4
    assert "tangent_y[" in derived(text, tangent=True).text


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("reason", WITH_EXCLUSIVE_DATA)
def test_exclusive_data_needs_independent_iterations(reason, tangent):
    error = refusal(
        kernel_with(f"{BLOCKS} {{ @exclusive double r = 1; {WITH_EXCLUSIVE_DATA[reason]} }}"), tangent=tangent
    )
    assert (reason in error.message, error.span.position.line) == (True, 4)


@pytest.mark.parametrize("tangent", [False, True])
def test_an_extreme_of_several_blocks_needs_an_array_that_they_leave_alone(tangent):
    nest = f"{BLOCKS} {{ y[pick[b]] = w[b];\n{EACH} @atomic y[0] = max(y[0], x[8 * b + t]); }}"
    error = refusal(kernel_with(nest), tangent=tangent)
    assert ("also uses 'y' in another way" in error.message, error.span.position.line) == (True, 4)


def test_recursion_is_refused_at_the_call():
    error = refusal(kernel_with(f"{FLAT} y[i] = forever(x[i]);", HELPERS))
    assert ("calls itself" in error.message, error.span.position.line) == (True, 2)


def test_nothing_is_refused_that_the_inputs_do_not_reach():
    body = "Bits b; b.real = w[i]; b.bits += 1; y[i] = x[i] * lgamma(b.real) * creal(CMPLX(w[i], 1) * w[i]);"
    assert "grad_x[i] +=" in derived(kernel_with(f"{FLAT} {{ {body} }}", HELPERS), wrt=["x"]).text


@pytest.mark.parametrize(
    ("wrt", "message"), [("xx", "no parameter of 'k'; did you mean 'x'"), ("pick", "holds no real numbers")]
)
def test_wrt_must_name_real_parameters(wrt, message):
    assert message in refusal(kernel_with(f"{FLAT} y[i] = x[i];"), wrt=[wrt]).message


def test_a_work_array_needs_a_type():
    nests = f"{FLAT} ((int *) room)[i] = i / 2; {FLAT} y[i] = x[((int *) room)[i]];"
    text = f"@kernel void k(const int n, const double *x, double *y, void *room) {{ {nests} }}"
    assert "needs a copy of 'room'" in refusal(text).message


def test_a_kernel_needs_a_real_result():
    text = f"@kernel void k(const int n, const float *x, int *y) {{ {FLAT} y[i] = x[i]; }}"
    assert "writes no array of real numbers" in refusal(text).message
