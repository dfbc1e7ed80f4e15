"""Kernels as functions of JAX."""

import os

import numpy as np
import pytest

import okl_py as okl
from tests import toolchains
from tests.test_docs import BLOCK

pytestmark = pytest.mark.frameworks
jax = None


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def module(request):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device, globals()["jax"] = toolchains.device(request.param), toolchains.library("jax")
    with jax.default_device(jax.devices("gpu" if device.mode == "CUDA" else "cpu")[0]), jax.enable_x64():
        yield device.buildModule(toolchains.ROOT / "tests/operators.okl")


def test_a_call_under_jit_is_a_custom_call_that_copies_nothing(module):
    transpose, x = okl.jax_call(module.transpose, {"count": ()}), jax.numpy.arange(6, dtype="f").reshape(2, 3)
    function = jax.jit(lambda x: transpose(in_=x.T + 1))
    with module.add.device.profile() as profile:
        out, count = jax.block_until_ready(function(x))
    np.testing.assert_array_equal(out, x + 1, strict=True)
    assert (count.shape, int(count), profile.kernels["transpose"].copies) == ((), 6, 0)
    assert "api_version=API_VERSION_TYPED_FFI" in function.lower(x).compile().as_text()


def test_an_output_that_is_passed_stays_as_it_was(module):
    scale, x = okl.jax_call(module.scale), jax.numpy.arange(4.0)
    assert [scale(4, alpha, x, x, x).tolist() for alpha in (1, 2)] == [[0, 2, 10, 30], [0, 3, 18, 57]]
    assert x.tolist() == [0, 1, 2, 3]


def test_complex_numbers_and_those_of_two_bytes(module):
    narrowed = okl.jax_call(module.narrow)(scale=2, z=jax.numpy.array([1j, 2j], "complex64"))
    assert (narrowed.dtype.name, narrowed.tolist()) == ("bfloat16", [2, 4])


def test_vmap_and_scan(module):
    add = okl.jax_call(module.add, jax.ShapeDtypeStruct((3,), "f"))
    rows = jax.numpy.arange(6, dtype="f").reshape(2, 3)
    np.testing.assert_array_equal(jax.vmap(lambda row: add(3, row, row))(rows), 2 * rows)
    total, _ = jax.lax.scan(lambda total, row: (add(3, total, row), None), rows[0], rows)
    assert total.tolist() == [3, 6, 9]


def test_gradients(module):
    scale, x, w = okl.jax_call(module.scale, backward=module.scaleBackward), *jax.numpy.arange(8.0).reshape(2, 4)
    found = jax.jit(jax.grad(lambda x, w: scale(alpha=3, x=x, w=w).sum(), (0, 1)))(x, w)
    np.testing.assert_array_equal(found, [6 * w * x, 3 * x * x])
    partial = okl.jax_call(module.scale, backward=lambda x, w, grad_y: (2 * w * x * grad_y, None))
    np.testing.assert_array_equal(jax.grad(lambda x: partial(4, 1, x, w).sum())(x), 2 * w * x)
    with pytest.raises(okl.LaunchError, match="'w' needs a gradient"):
        jax.grad(lambda w: partial(4, 1, x, w).sum())(w)


def test_faults_are_found_while_tracing(module):
    scale, x = okl.jax_call(module.scale), jax.numpy.ones(4)
    with pytest.raises(okl.LaunchError, match="'alpha' is traced"):
        jax.jit(lambda alpha: scale(4, alpha, x, x))(2.0)
    with pytest.raises(okl.LaunchError, match=r"'w' .*astype\(jax.numpy.float64\)"):
        scale(4, 1, x, x.astype("f"))
    with pytest.raises(okl.LaunchError, match="jax_enable_x64"), jax.enable_x64(False):
        scale(4, 1, np.ones(4), np.ones(4))
    with pytest.raises(okl.LaunchError, match=r"read-only.*jax_call"):
        module.scale(4, 1, x, x, x)


def test_the_manuals_examples(serial):
    toolchains.library("torch")
    page = toolchains.ROOT / "docs/frameworks.md"
    examples = [text for _, kind, text in BLOCK.findall(page.read_text()) if kind == "python"]
    with toolchains.library("jax").default_device("cpu"):
        exec("\n".join(examples), variables := {})
    assert variables["square"].__name__ == "square"
