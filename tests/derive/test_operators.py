"""Adjoints of kernels that apply one small matrix to each element of a mesh, as finite-element codes do."""

import random
import re

import numpy as np
import pytest

import okl_py as okl
from tests.derive.checking import body_of, check, derived, kernel_with
from tests.derive.test_derivatives import BLOCKS, EACH, arguments
from tests.support import contractions, toolchains, warps
from tests.support.stages import all_steps_off

SEEDS = range(8)
ON_TENSOR_CORES = all_steps_off() | {"tensor_cores": True}


def random_operator(seed):
    """The source and the arguments. Some blocks have all their elements, and the last one most often has not."""
    draw = random.Random(seed)
    rows, columns = draw.choice((3, 6, 17, 20)), draw.choice((2, 5, 17, 20, 37))
    fields, matrices, together = draw.randint(1, 3), draw.randint(1, 3), draw.choice((1, 1, 2, 3, 5))
    element = draw.choice(("first + es", "first + es", f"first + {together - 1} - es")) if together > 1 else "first"
    is_exclusive = draw.random() < 0.5
    guard = draw.choice(("e < n", "e < n", "n > e", "e <= n - 1 && e >= 1", "e < n && pick[e] > 0"))

    def phase(count, body, declares):
        index = "" if is_exclusive and not declares else f"{'' if is_exclusive else 'const int '}e = {element};"
        around = f"for (int es = 0; es < {together}; ++es; @inner)" if together > 1 else "const int es = 0;"
        inside = f"for (int t = 0; t < {max(rows, columns)}; ++t; @inner) {{ {index} if ({guard}) if (t < {count})"
        return f"{{ {around} {inside} {{ {body} }} }} }}"

    def for_each_field(statement):
        if draw.random() < 0.5:
            return f"for (int f = 0; f < {fields}; ++f) {{ {statement} }}"
        return " ".join(re.sub(r"\bf\b", str(field), statement) for field in range(fields))

    trips = draw.choice((f"int m = 0; m < {columns}; ++m", f"int m = {columns - 1}; m >= 0; --m"))
    trips = trips if draw.random() < 0.8 else f"int m = 1; m < {columns}; m += 2"
    loads = " ".join(f"const double d{at} = D[t + {rows} * (m + {columns * at})];" for at in range(matrices))
    terms = " ".join(f"r[{at}][f] {draw.choice('+-')}= d{at} * s[es][f][m];" for at in range(matrices))
    result = " + ".join(f"g[{matrices} * e + {at}] * sin(r[{at}][f])" for at in range(matrices))
    read = for_each_field(f"s[es][f][t] = u[t + {columns} * (f + {fields} * e)];")
    apply = f"double r[{matrices}][{fields}] = {{}}; for ({trips}) {{ {loads} {for_each_field(terms)} }}"
    apply += for_each_field(f"v[t + {rows} * (f + {fields} * e)] = {result};")
    text = f"""
    @kernel void k(const int n, const int *pick, const double *g, const double *D, const double *u, double *v) {{
      for (int first = 0; first < n; first += {together}; @outer) {{
        @shared double s[{together}][{fields}][{columns}];
        {"@exclusive int e;" if is_exclusive else ""}
        {phase(columns, read, True)}
        {phase(rows, apply, False)}
      }}
    }}"""
    count, rng = draw.randint(16 * together, 34 * together), np.random.default_rng(seed)
    sizes = {"g": matrices * count, "D": rows * columns * matrices, "u": columns * fields * count}
    reals = {name: rng.random(size) - 0.5 for name, size in (sizes | {"v": rows * fields * count}).items()}
    return text, {"n": count, "pick": rng.integers(0, 4, count, np.int32)} | reals


def gradients(launch, args):
    rng = np.random.default_rng(0)
    found = [rng.random(args[name].size) for name in "gDuv"]
    launch(*args.values(), *found)
    return np.concatenate(found)


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_an_operators_adjoint_is_right_and_has_no_race(seed):
    check(toolchains.device("Check"), *random_operator(seed))


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("mode", ["emulated", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_tensor_cores_give_the_same_gradients(serial, tmp_path, mode, seed):
    text, args = random_operator(seed)
    adjoint = derived(text)
    expected = gradients(serial.buildKernelFromString(adjoint.text, adjoint.name, {"compiler_flags": "-O0"}), args)
    if mode == "emulated":
        program = warps.Program([okl.translate(adjoint.text, "CUDA", ON_TENSOR_CORES)], tmp_path)
        found = gradients(lambda *values: program.call(adjoint.name, *values), args)
    else:
        kernel = toolchains.device(mode).buildKernelFromString(adjoint.text, adjoint.name, ON_TENSOR_CORES)
        found = gradients(kernel, args)
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


SIMPLE = """
@kernel void k(const int n, const double *D, const double *u, double *v) {
  for (int first = 0; first < n; first += 2; @outer) {
    @shared double s[2][2][20];
    @exclusive int e;
    for (int es = 0; es < 2; ++es; @inner) for (int t = 0; t < 20; ++t; @inner) {
      e = first + es;
      if (e < n) for (int f = 0; f < 2; ++f) s[es][f][t] = u[t + 20 * (f + 2 * e)];
    }
    for (int es = 0; es < 2; ++es; @inner) for (int t = 0; t < 20; ++t; @inner) if (e < n) {
      double p = 0, q = 0;
      for (int m = 0; m < 20; ++m) { p += D[t + 20 * m] * s[es][0][m]; q += D[t + 20 * m] * s[es][1][m]; }
      v[t + 20 * e] = p * q;
    }
  }
}"""


def test_all_three_products_of_an_adjoint_suit_the_tensor_cores():
    """They are the original's again, its transpose, and the sum over the block's 24 elements for the operator."""
    said = contractions.remark(okl.translate(derived(SIMPLE).text, "CUDA", ON_TENSOR_CORES).info)["reason"]
    assert "multiplies 20 x 20 by 20 x 48" in said and "multiplies 20 x 48 by 48 x 24" in said, said


def test_an_element_of_an_operators_gradient_gets_one_addition_from_a_block():
    whole, last = body_of(SIMPLE).split("} else {")
    assert whole.count("@atomic grad_D") == last.count("@atomic grad_D") == 1


def test_a_gradient_whose_elements_each_belong_to_one_position_is_exclusive():
    assert "@exclusive double grad_s[2] = {};" in body_of(SIMPLE)


@pytest.mark.parametrize(
    ("read", "is_exclusive"),
    [
        (f"{EACH} y[8 * b + t] = s[t] * s[t];", True),
        ("for (int t = 7; t >= 0; --t; @inner) y[8 * b + t] = s[7 - t] * s[7 - t];", True),
        ("for (int t = 7; t >= 0; --t; @inner) y[8 * b + t] = s[t] * s[t];", False),
        ("for (int t = 1; t < 8; ++t; @inner) y[8 * b + t] = s[t] * s[t];", False),
        ("for (int t = 0; t < 8; ++t; @tile(4, , @inner)) y[8 * b + t] = s[t] * s[t];", False),
        (f"{EACH} y[8 * b + t] = s[t] * s[7 - t];", False),
        (f"const double top = s[0]; {EACH} y[8 * b + t] = s[t] * top;", False),
    ],
)
def test_a_gradient_stays_shared_if_another_position_may_use_an_element(read, is_exclusive):
    text = kernel_with(f"{BLOCKS} {{ @shared double s[8]; {EACH} s[t] = x[8 * b + t]; {read} }}")
    assert ("@exclusive double grad_s" in check(toolchains.device("Check"), text, arguments()).text) == is_exclusive


@pytest.mark.parametrize(
    ("assignment", "loop", "is_computed_again"),
    [
        ("at = 8 * b + t;", EACH, True),
        ("at = 8 * b + t;", "for (int t = 7; t >= 0; --t; @inner)", False),
        ("at = 8 * b + t; if (t == 3) at = 0;", EACH, False),
        ("int own = t; own ^= 1; at = 8 * b + own;", EACH, False),
        ("at = pick[t];", EACH, False),
    ],
)
def test_an_exclusive_index_is_computed_again_only_if_the_position_settles_it(assignment, loop, is_computed_again):
    body = f"@exclusive int at; {EACH} {{ {assignment} }} {loop} y[8 * b + t] = x[at] * x[at];"
    text = check(toolchains.device("Check"), kernel_with(f"{BLOCKS} {{ {body} }}"), arguments()).text
    assert ("@exclusive int at" not in text) == is_computed_again
