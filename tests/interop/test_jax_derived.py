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


def check_grads(function, arguments, order):
    import_module("jax.test_util").check_grads(function, arguments, order, modes=("fwd", "rev"))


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
    ):
        found, expected = (transform(f)(X) for f in (lambda x: functions["cube"](x=x), lambda x: x**3))
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_what_cannot_be_derived_is_an_error_only_once_it_is_needed(functions):
    assert jax.jit(lambda x: functions["punned"](x=x))(X).tolist() == X.tolist()
    with pytest.raises(okl.TranslationError, match=r"differentiated.okl:25"):
        jax.grad(lambda x: functions["punned"](x=x).sum())(X)
