"""Functions of JAX that have no `backward`, and derive their derivatives."""

import os
from functools import cache
from importlib import import_module

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

pytestmark = pytest.mark.frameworks
jax = None
X, PICK = np.array([0.3, -0.8, 1.1]), np.array([2, 2, 0], np.int32)


@cache
def _functions(mode):
    module = toolchains.device(mode).buildModule(toolchains.ROOT / "tests/support/differentiated.okl")
    return {name: okl.jax_call(module[name]) for name in module}


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def functions(request):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    toolchains.device(request.param)
    globals()["jax"] = toolchains.library("jax")
    with jax.default_device(jax.devices("gpu" if request.param == "CUDA" else "cpu")[0]), jax.enable_x64():
        yield _functions(request.param)


def check_grads(function, arguments, order, modes=("fwd", "rev")):
    import_module("jax.test_util").check_grads(function, arguments, order, modes=modes)


def kernel_of(parameters, body):
    """A kernel with one loop over `n`, for the device that JAX uses."""
    source = f"""typedef struct {{ double factor; int tag; }} Settings;
    @kernel void k(const int n, {parameters}) {{
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ {body} }}
    }}"""
    mode = "Serial" if jax.numpy.zeros(1).device.platform == "cpu" else "CUDA"
    return toolchains.device(mode).buildKernelFromString(source, "k")


def test_check_grads_passes_in_both_modes(functions):
    def mix(alpha, x, y):
        return functions["mix"](alpha=alpha, pick=PICK, in_=x, y=y)[:2]

    check_grads(jax.jit(mix), (0.7, X, X[::-1].copy()), 1)
    check_grads(lambda x: functions["twice"](x=x), (X,), 1)
    check_grads(lambda x: functions["cube"](x=x), (X,), 2)


def test_the_transforms_agree_with_plain_jax(functions):
    for transform in (
        jax.jacrev,
        lambda f: jax.jit(jax.jacfwd(f)),
        lambda f: jax.grad(lambda x: jax.vmap(f, 1)(jax.numpy.stack([x, 2 * x], 1)).sum()),
        lambda f: jax.grad(lambda x: jax.lax.scan(lambda x, _: (jax.checkpoint(f)(x), None), x, length=2)[0].sum()),
        lambda f: jax.hessian(lambda x: f(x).sum()),
        lambda f: jax.hessian(lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=2)[0].sum()),
    ):
        found, expected = (transform(f)(X) for f in (lambda x: functions["cube"](x=x), lambda x: x**3))
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_what_cannot_be_derived_is_an_error_only_once_it_is_needed(functions):
    assert jax.jit(lambda x: functions["punned"](x=x))(X).tolist() == X.tolist()
    with pytest.raises(okl.TranslationError, match=r"differentiated.okl:25"):
        jax.grad(lambda x: functions["punned"](x=x).sum())(X)


def test_integers_may_go_from_call_to_call(functions):
    parameters = "const double *x, const int *pick, double *y @dim(n), int *next @dim(n)"
    kernel = kernel_of(parameters, "y[i] = x[i] * x[pick[i]]; next[i] = (pick[i] + 1) % n;")
    for backward in (None, okl.adjoint(kernel)):
        step = okl.jax_call(kernel, backward=backward)

        def steps(x, step=step):
            return jax.lax.scan(lambda state, _: (step(3, *state), None), (x, PICK), length=2)[0][0]

        check_grads(jax.vmap(steps), (np.stack([X, X + 1]),), 2, ["rev"])


def test_a_backward_nests_in_reverse_mode_and_refuses_forward_mode(functions):
    kernel = kernel_of("const double *x, double *y @dim(n)", "y[i] = x[i] * x[i];")
    square = okl.jax_call(kernel, backward=lambda x, grad_y: 2 * x * grad_y)
    check_grads(lambda x: square(3, x), (X,), 2, ["rev"])
    with pytest.raises(okl.LaunchError, match="'x' has a forward-mode derivative"):
        jax.hessian(lambda x: square(3, x).sum())(X)


def test_an_adjoint_as_backward_follows_jax_on_complex_numbers(functions):
    kernel = kernel_of("const double2 *x, double2 *y", "y[i].x = x[i].x * x[i].y; y[i].y = sin(x[i].x);")
    function = okl.jax_call(kernel, "x", backward=okl.adjoint(kernel))
    check_grads(lambda x: function(3, x), (X + 1j * X[::-1],), 1, ["rev"])


def test_a_struct_is_taken_as_it_is_at_the_call(functions):
    scale = okl.jax_call(kernel_of("const Settings s, const double *x, double *y @dim(n)", "y[i] = s.factor * x[i];"))
    settings = [2.0, 0]
    _, pull_back = jax.vjp(lambda x: scale(3, settings, x), X)
    settings[0] = 5.0
    assert pull_back(X)[0].tolist() == scale(3, [2.0, 0], X).tolist() == (2 * X).tolist()


def test_a_python_number_may_stand_for_an_array_of_one(functions):
    scale = okl.jax_call(kernel_of("const double *a, double *y @dim(n)", "y[i] = *a * *a;"))
    assert jax.grad(lambda a: scale(3, a).sum())(2.0) == 12


def test_a_transpose_needs_a_function_that_is_known_to_be_linear(functions):
    shift = okl.jax_call(kernel_of("const double *x @dim(n), double *y @dim(n)", "y[i] = x[(i + 1) % n];"))
    with pytest.raises(okl.LaunchError, match="cannot tell that it is linear"):
        jax.linear_transpose(lambda x: shift(x=x), X)(X)
    transposed = jax.linear_transpose(lambda v: jax.jvp(lambda x: shift(x=x), (0 * X,), (v,))[1], X)
    assert transposed(X)[0].tolist() == np.roll(X, 1).tolist()
