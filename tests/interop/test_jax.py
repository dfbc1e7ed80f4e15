"""Kernels as functions of JAX."""

import os
import subprocess
import sys

import numpy as np
import pytest

import okl_py as okl
from tests.project.test_docs import BLOCK
from tests.support import toolchains

pytestmark = pytest.mark.frameworks
jax = None


@pytest.fixture(params=["Serial", pytest.param("CUDA", marks=pytest.mark.gpu)])
def module(request):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device, globals()["jax"] = toolchains.device(request.param), toolchains.library("jax")
    with jax.default_device(jax.devices("gpu" if device.mode == "CUDA" else "cpu")[0]), jax.enable_x64():
        yield device.buildModule(toolchains.ROOT / "tests/support/operators.okl")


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
    memory = module.add.device.empty(2, module.narrow.dtypes["out"])
    memory.copy_from(np.asarray(narrowed))
    assert memory.to_ndarray().tobytes() == narrowed.tobytes()
    with pytest.raises(okl.LaunchError, match=r"needs bfloat16; .*astype\(jax.numpy.bfloat16\)"):
        okl.jax_call(module.narrow)(2, 2, jax.numpy.ones(2, "complex64"), jax.numpy.ones(2, "f"))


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


def test_a_real_number_may_be_traced(module):
    scale = okl.jax_call(module.scale, backward=lambda x, w, grad_y: {"alpha": (w * x * x * grad_y).sum()})
    x, z = jax.numpy.arange(3.0), jax.numpy.array([2j], "complex64")
    assert jax.jit(jax.value_and_grad(lambda alpha: scale(3, alpha, x, x).sum()))(2.0) == (18, 9)
    assert jax.jit(lambda scale: okl.jax_call(module.narrow)(scale=scale, z=z))(1.5).tolist() == [3]


def test_backward_names_the_input_of_an_array_that_is_updated_in_place(module):
    def gradient(backward):
        square = okl.jax_call(module.square, backward=backward)
        return jax.grad(lambda u: square(u=u).sum())(jax.numpy.arange(4.0)).tolist()

    assert gradient(module.squareBackward) == gradient(lambda input_u, grad_u: 2 * input_u * grad_u) == [0, 2, 4, 6]
    with pytest.raises(okl.LaunchError, match="'u' is updated in place"):
        gradient(lambda u, grad_u: 2 * u * grad_u)


def test_new_numbers_do_not_compile_again(module, caplog):
    scale, x = okl.jax_call(module.scale, backward=module.scaleBackward), jax.numpy.arange(4.0)

    def compilations(numbers):
        caplog.clear()
        with jax.log_compiles():
            for alpha in numbers:
                assert scale(4, alpha, x, x).tolist() == [0, alpha, 8 * alpha, 27 * alpha]
                found = jax.grad(lambda w, alpha=alpha: scale(4, alpha, x, w).sum())(x)
                assert found.tolist() == [0, alpha, 4 * alpha, 9 * alpha]
        return caplog.text.count("Finished XLA compilation")

    assert compilations(range(10)) > 0
    assert compilations(range(10, 20)) == 0
    assert "ui8" not in jax.jit(lambda x: scale(4, 0.5, x, x)).lower(x).as_text()  # Here they are still compiled in.


def test_numbers_of_every_kind_survive_as_an_array(module):
    source = """#include <complex.h>
    typedef struct { char tag; double value; } Pair;
    @kernel void k(bool on, char c, unsigned long big, float f, __bf16 b, _Float16 h, double _Complex z, Pair pair,
                   float2 v, double *out @dim(9)) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
        out[0] = on; out[1] = c; out[2] = big % 1000; out[3] = f; out[4] = b; out[5] = h; out[6] = cimag(z);
        out[7] = pair.tag + pair.value; out[8] = v.y;
      }
    }"""
    function = okl.jax_call(module.add.device.buildKernelFromString(source, "k"))
    for at in range(8):
        found = function(True, -at, 2**64 - 1, -0.0, at / 2, at / 4, 1 + at * 1j, (1, 0.1), (0, at))
        assert np.asarray(found).tobytes() == np.array([1, -at, 615, -0.0, at / 2, at / 4, at, 1.1, at]).tobytes()


def test_shard_map_knows_what_varies():
    """The number of devices is fixed when JAX starts, so this has a process of its own."""
    toolchains.library("jax")
    program = """
import jax, numpy as np, okl_py as okl, pytest
from jax.sharding import Mesh, PartitionSpec as P

module = okl.Device("Serial").buildModule("tests/support/operators.okl")
scale, add = okl.jax_call(module.scale, backward=module.scaleBackward), okl.jax_call(module.add, "a")
mesh, x, w = Mesh(np.array(jax.devices()), ("part",)), np.arange(6.0), np.arange(1.0, 4.0)

def sharded(function, out=P("part"), **options):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=(P("part"), P()), out_specs=out, **options))

def steps(x, w):
    return jax.lax.fori_loop(0, 2, lambda _, x: scale(alpha=2, x=x, w=w), x)

def plain(x, w):
    return 8 * jax.numpy.tile(w, 2) ** 3 * x**4

for check in (True, False):
    np.testing.assert_array_equal(sharded(steps, check_vma=check)(x, w), plain(x, w))
found, expected = (jax.grad(lambda x, w: each(x, w).sum(), (0, 1))(x, w) for each in (sharded(steps), plain))
assert [each.tolist() for each in found] == [each.tolist() for each in expected]
ignoring = okl.jax_call(module.scale, backward=lambda x, grad_y: {"x": grad_y, "w": np.zeros(3)})
assert not jax.grad(lambda w: sharded(lambda x, w: ignoring(alpha=1, x=x, w=w))(x, w).sum())(w).any()
derived = okl.jax_call(module.scale)
found = jax.hessian(lambda x: sharded(lambda x, w: derived(alpha=1, x=x, w=w))(x, w).sum())(x)
assert found.tolist() == np.diag(2 * np.tile(w, 2)).tolist()
assert sharded(lambda x, w: scale(alpha=1, x=w, w=w), P())(x, w).tolist() == [1, 8, 27]
with pytest.raises(ValueError, match="replicat"):
    sharded(lambda x, w: add(3, w.astype("f"), x.astype("f")), P())(x, w)
with jax.set_mesh(jax.make_mesh((2,), ("part",), (jax.sharding.AxisType.Explicit,))):
    found = jax.jit(jax.grad(lambda x: derived(6, 1, x, x, x).sum()))(jax.device_put(x, P("part")))
assert found.tolist() == (1 + 3 * x**2).tolist()
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=toolchains.ROOT, env=os.environ | settings, check=True)


def test_faults_are_found_while_tracing(module):
    scale, x = okl.jax_call(module.scale), jax.numpy.ones(4)
    with pytest.raises(okl.LaunchError, match="'n' is traced"):
        jax.jit(lambda n: scale(n, 2, x, x, x))(4)
    with pytest.raises(okl.LaunchError, match="'x' has 4 elements, but its @dim needs 5"):
        jax.eval_shape(lambda x: scale(5, 2, x, x), x)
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
