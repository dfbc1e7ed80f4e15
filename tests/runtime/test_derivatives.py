"""`okl.tangent`, `okl.adjoint` and `okl derive`, as their callers see them. tests/derive has the mathematics."""

import inspect
import pickle
import sys

import numpy as np
import pytest

import okl_py as okl
from okl_py.cli import main
from tests.support import toolchains

SCALE = """@kernel void scale(const int n, const double alpha, const real *in @dim(n), const real *w, real *y @dim(n)) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) y[i] = alpha * w[i] * in[i] * in[i];
}"""
TWO_NESTS = """@kernel void twice(const int n, const double *x, double *y, double *z) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) y[i] = x[i] * y[i];
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) z[i] = y[i] * y[(i + 1) % n];
}"""
DOUBLE = {"defines": {"real": "double"}}


@pytest.fixture
def scale(serial):
    return serial.buildKernelFromString(SCALE, "scale", DOUBLE)


def test_a_tangent_does_the_work_of_the_original_too(scale):
    x, w, y, tangent_y = np.arange(3.0), np.full(3, 2.0), np.zeros(3), np.zeros(3)
    tangent = okl.tangent(scale, wrt=["in_", "alpha"])
    tangent(alpha=3, in_=x, w=w, y=y, tangent_alpha=1, tangent_in=np.ones(3), tangent_y=tangent_y)
    assert (y.tolist(), tangent_y.tolist()) == ([0, 6, 24], [0, 14, 32])


def test_an_adjoint_adds_to_inputs_and_clears_what_is_overwritten(scale):
    x, w, y = np.arange(3.0), np.full(3, 2.0), np.full(3, 7.0)
    grad_alpha, grad_x, grad_y = np.ones(1), np.ones(3), np.ones(3)
    adjoint = pickle.loads(pickle.dumps(okl.adjoint(scale, wrt=("in", "alpha"))))
    assert isinstance(adjoint, okl.Kernel)
    adjoint(3, 3, x, w, y, grad_alpha, grad_x, grad_y)
    assert [each.tolist() for each in (y, grad_alpha, grad_x, grad_y)] == [[7] * 3, [11], [1, 13, 25], [0] * 3]


@pytest.mark.parametrize("mode", ["Serial", "OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_an_adjoint_refuses_arrays_that_overlap(mode):
    device = toolchains.device(mode)
    adjoint = okl.adjoint(device.buildKernelFromString(SCALE, "scale", DOUBLE), "in")
    for memory in (np.ones(15), device.array(np.ones(15))):

        def call(*starts, memory=memory):
            adjoint(3, 1, *(memory[start : start + 3] for start in starts))

        for starts, names in [
            ((0, 3, 0, 9, 12), "'in' and 'y'"),
            ((0, 3, 5, 9, 12), "'w' and 'y'"),
            ((0, 3, 6, 12, 10), "'grad_in' and 'grad_y'"),
            ((1, 0, 6, 3, 12), "'in' and 'grad_in'"),
        ]:
            with pytest.raises(okl.LaunchError, match=f"{names} overlap"):
                call(*starts)
        call(0, 1, 6, 9, 12)  # Arrays that are only read may overlap.
        assert np.asarray(memory)[9:].tolist() == [3, 3, 3, 0, 0, 0]


def test_a_derivative_that_is_null_or_short_is_refused(scale):
    adjoint, tangent = okl.adjoint(scale, ["alpha", "w"]), pickle.loads(pickle.dumps(okl.tangent(scale, "w")))
    originals, room = (3, 1, *np.ones((3, 3))), np.zeros(9)
    for kernel, derivatives, message in [
        (adjoint, (room[:1], room[3:5], np.ones(3)), r"'grad_w' has 2 element\(s\), but needs 3 .*'w' out of wrt"),
        (adjoint, (room[:0], room[3:6], np.ones(3)), r"'grad_alpha' has 0 element\(s\), but needs 1"),
        (tangent, (room[:2], room[3:6]), r"'tangent_w' has 2 element\(s\)"),
        (adjoint, (room[:1], None, np.ones(3)), "'grad_w' is None"),
        (tangent, (np.ones(3), None), "'tangent_y' is None, .* to match 'y'$"),
    ]:
        with pytest.raises(okl.LaunchError, match=message):
            kernel(*originals, *derivatives)
    assert not room.any()


def test_tangents_must_overlap_as_their_arrays_do(scale):
    tangent = okl.tangent(scale, "in")
    x, w, y, tangent_x, tangent_y = np.full((5, 3), 2.0)
    for arrays, message in [
        ((x, w, x, tangent_x, tangent_y), "'in' and 'y' overlap; .* the tangents of both"),
        ((x, w, w, tangent_x, tangent_y), "'w' and 'y' overlap; .* the tangents of both"),
        ((x, w, y, tangent_x, tangent_x), "'tangent_in' and 'tangent_y' overlap; .* the arrays that they belong to"),
        ((x, w, y, tangent_x, x), "'in' and 'tangent_y' overlap; values and tangents"),
    ]:
        with pytest.raises(okl.LaunchError, match=message):
            tangent(3, 1, *arrays)
    tangent(3, 1, x, x, y, x, tangent_y)  # Arrays that are only read may overlap in any way.
    tangent(3, 1, x, w, x, tangent_x, tangent_x)
    assert tangent_x.tolist() == tangent_y.tolist() == [16] * 3


def test_the_work_array_of_a_null_pointer_is_null(serial):
    source = """@kernel void k(const int n, const double *x, double *y, int *f) {
      for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) if (f) f[i] = i / 2;
      for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) y[i] = f ? x[f[i]] * x[i] : 3 * x[i] * x[i];
    }"""
    grad_x = np.zeros(2)
    okl.adjoint(serial.buildKernelFromString(source, "k"))(2, np.ones(2), np.zeros(2), None, grad_x, np.ones(2))
    assert grad_x.tolist() == [6, 6]


@pytest.mark.parametrize("mode", ["Serial", "OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_an_adjoint_finds_its_own_work_arrays(mode):
    device = toolchains.device(mode)
    adjoint = okl.adjoint(device.buildKernelFromString(TWO_NESTS, "twice"))
    assert list(inspect.signature(adjoint).parameters) == ["n", "x", "y", "z", "grad_x", "grad_y", "grad_z"]
    for array in (np.array, device.array):
        x, y, z, *gradients = map(array, ([1.0, 2, 3], [2.0] * 3, [0.0] * 3, [0.0] * 3, [0.0] * 3, [1.0] * 3))
        adjoint(3, x, y, z, *gradients)
        assert [np.asarray(each).tolist() for each in (y, *gradients)] == [[2] * 3, [20, 16, 12], [10, 16, 18], [0] * 3]
    with pytest.raises(okl.LaunchError, match=r"takes 7 argument\(s\)"):
        adjoint(3, x)
    with pytest.raises(okl.TranslationError, match="has work arrays"):
        okl.tangent(adjoint)


def test_a_cached_derivative_loads_no_translator(scale):
    program = f"""import sys, okl_py as okl
kernel = okl.Device("Serial").buildKernelFromString({SCALE!r}, "scale", {DOUBLE!r})
okl.adjoint(kernel, ["in", "alpha"])
print([name for name in sys.modules if name.startswith(("okl_py.derive", "okl_py.passes"))])"""
    okl.adjoint(scale, ["alpha", "in"])
    assert toolchains.run(sys.executable, "-c", program).stdout == "[]\n"


def test_a_derivative_is_of_the_kernel_as_it_was_built(serial, tmp_path):
    (header := tmp_path / "real.h").write_text("typedef double real;")
    kernel = serial.buildKernelFromString(SCALE, "scale", {"includes": [str(header)]})
    for change in (lambda: header.write_text("typedef float real;"), lambda: header.write_text(""), header.unlink):
        change()
        with pytest.raises(okl.TranslationError, match=r"real.h' has changed since"):
            okl.tangent(kernel)


@pytest.mark.parametrize("props", [{"launch_bounds": 32}, {"compiler_flags": "-Dseed=42 -D at=1"}])
def test_properties_do_not_apply_to_what_an_adjoint_adds(serial, props):
    adjoint, arrays = okl.adjoint(serial.buildKernelFromString(TWO_NESTS, "twice", props)), np.ones((6, 3))
    adjoint(3, *arrays)
    assert arrays[3].tolist() == [4] * 3


def test_launch_bounds_still_bind_the_nests_of_the_original(serial):
    source = """@kernel void k(const int n, const double *x, double *y) {
      for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < n; ++i; @inner) y[i] = x[i] * x[i];
    }"""
    kernel = serial.buildKernelFromString(source, "k", {"launch_bounds": 8})
    for derivative in (okl.adjoint(kernel), okl.tangent(kernel)):
        with pytest.raises(okl.LaunchError, match="bound of 8"):
            derivative(9, *np.ones((4, 9)))


def test_wrong_requests_are_errors(serial, scale):
    native = serial.buildKernelFromString('extern "C" void k(float *x) {}', "k", {"okl/enabled": False})
    for attempt, message in [
        (lambda: okl.adjoint(native), "only OKL can be derived"),
        (lambda: okl.adjoint("scale"), "not of a str"),
        (lambda: okl.adjoint(scale, wrt=[1]), "names of parameters"),
        (lambda: okl.adjoint(scale, wrt=1), "names of parameters"),
        (lambda: okl.adjoint(scale, wrt="alpah"), "alpah"),
        (lambda: okl.tangent(scale, wrt="n"), "'n'"),
    ]:
        with pytest.raises(okl.TranslationError, match=message):
            attempt()


def test_the_command_prints_okl_that_stands_alone(tmp_path, capsys):
    (path := tmp_path / "scale.okl").write_text(SCALE)
    command = ["derive", str(path), "scale", "-D", "real=float"]
    assert main([*command, "--wrt", "w", "--wrt", "alpha"]) == 0
    text = capsys.readouterr().out
    assert okl.translate(text, "CUDA").plans[0].kernel == "scale_adjoint"
    assert "grad_w" in text and "grad_alpha" in text and "grad_in" not in text
    assert main([*command, "--tangent", "-o", str(tmp_path / "out.okl")]) == 0
    assert "float *tangent_in" in (tmp_path / "out.okl").read_text()
    for flags, message in [(["-o", str(path)], "is one of the inputs"), (["--wrt", "q"], "'q'")]:
        assert main([*command, *flags]) == 1 and message in capsys.readouterr().err
