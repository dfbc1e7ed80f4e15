"""Sizes that come from an array's shape, and arrays that do not fit their @dim."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.runtime.test_modules import general_calls
from tests.support import toolchains

SOURCE = """
typedef float *Rows @dim(3, rows);
#define ONCE for (int once = 0; once < 1; ++once; @tile(1, @outer, @inner))
@kernel void halo(const int nx, const int ny, const float *u @dim(nx, ny + 2), int *sizes) {
  ONCE { sizes[0] = nx; sizes[1] = ny; }
}
@kernel void later(const float *a @dim(2 * n, 9 - m) @dimOrder(1, 0), const int n, const int m, int *sizes) {
  ONCE { sizes[0] = n; sizes[1] = m; }
}
@kernel void points(const int n, const int rows, const float2 *p @dim(n), Rows r, int *sizes) {
  ONCE { sizes[0] = n; sizes[1] = rows; }
}
@kernel void opaque(int n, const float *moved @dim(n), const float *unnamed @dim(2, nowhere), int *sizes) {
  n -= 5;
  ONCE sizes[0] = n;
}"""


@pytest.fixture
def module(serial):
    return serial.buildModuleFromString(SOURCE)


def floats(*shape):
    return np.zeros(shape, "f")


def sizes_of(kernel, **named):
    kernel(sizes=(sizes := np.zeros(2, "i")), **named)
    return sizes.tolist()


def test_sizes_come_from_shapes(serial, module):
    assert sizes_of(module.halo, u=floats(7, 4)) == sizes_of(module.halo, u=serial.zeros((7, 4), "f")) == [4, 5]
    assert sizes_of(module.halo, u=floats(7, 4), ny=3) == [4, 3]
    assert sizes_of(module.later, a=floats(6, 2)) == [3, 7]
    assert sizes_of(module.points, p=floats(5, 2), r=floats(6, 3)) == [5, 6]
    assert sizes_of(module.points, p=np.zeros(5, "c8"), r=floats(18), rows=6) == [5, 6]
    assert "u: const float *, of the shape (ny + 2, nx)" in module.halo.__doc__


def test_a_size_that_does_not_follow_is_missing(module):
    for kernel, named in [(module.halo, {"u": floats(28)}), (module.later, {"a": floats(5, 2)})]:
        with pytest.raises(okl.LaunchError, match="is missing, and does not follow from the shape"):
            sizes_of(kernel, **named)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((4, 5), r"'u' has the shape \(4, 5\), but its @dim means \(5, 4\)"),
        ((5, 6), "has the shape"),
    ],
)
def test_a_misfit_is_warned_of_once_and_before_the_launch(serial, module, on_device, shape, message):
    place, sizes = serial.array if on_device else np.asarray, np.zeros(2, "i")
    for _ in range(2):
        module.halo(4, 3, place(floats(5, 4)), np.zeros(2, "i"))
    with pytest.raises(okl.OklWarning, match=message):  # The tests make it an error.
        module.halo(4, 3, place(floats(*shape)), sizes)
    assert not sizes.any()
    with pytest.warns(okl.OklWarning) as caught:
        for _ in range(3):
            module.halo(4, 3, place(floats(*shape)), sizes)
    assert (len(caught), sizes.tolist()) == (1, [4, 3])


@pytest.mark.parametrize("on_device", [False, True])
def test_an_array_that_is_too_small_is_refused_on_every_path(device, on_device):
    halo, sizes = device.buildKernelFromString(SOURCE, "halo"), device.zeros(2, "i")
    place = device.array if on_device else np.asarray
    short, message = place(floats(19)), r"^kernel 'halo': the argument 'u' has 19 elements, but its @dim needs 20"
    for _ in range(3):  # The first call makes the fast path, and the second may add to it.
        with pytest.raises(okl.LaunchError, match=message):
            halo(4, 3, short, sizes)
        halo(1, 1, short, sizes)
    with pytest.raises(okl.LaunchError, match=message):
        halo(nx=4, ny=3, u=short, sizes=sizes)
    for watcher in (device.record, device.profile):
        with pytest.raises(okl.LaunchError, match=message), watcher():
            halo(4, 3, short, sizes)
    with pytest.raises(okl.LaunchError, match="has 19 elements"):
        okl.tune(halo, (4, 3, short, sizes), {"swizzle": [1, 2]}, quiet=True)
    assert sizes.to_ndarray().tolist() == [1, 1]


def test_the_same_shape_of_narrower_elements_is_too_small(module):
    for _ in range(3):
        module.points(4, 1, np.zeros(4, "c8"), floats(3), np.zeros(2, "i"))
    module.points(2, 1, floats(4), floats(3), np.zeros(2, "i"))
    with pytest.raises(okl.LaunchError, match="'p' has 2 elements"):
        module.points(4, 1, floats(4), floats(3), np.zeros(2, "i"))


def test_an_array_without_a_shape_is_measured_by_its_bytes(module):
    class Exported:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    opencl = toolchains.device("OpenCL")
    for kernel, make in [
        (module.halo, lambda size: Exported(floats(size))),
        (opencl.buildKernelFromString(SOURCE, "halo"), lambda size: opencl.zeros(size, "f").share().data),
    ]:
        assert sizes_of(kernel, nx=4, ny=3, u=make(20)) == [4, 3]
        with pytest.raises(okl.LaunchError, match="has 19 elements"):
            sizes_of(kernel, nx=4, ny=3, u=make(19))


def test_arrays_that_fit_stay_on_the_fast_path(serial, module, monkeypatch):
    slow, sizes = general_calls(module.halo, monkeypatch), np.zeros(2, "i")
    for array in (floats(5, 4), floats(25), floats(9, 4), floats(5, 2, 2), floats(1, 5, 4), serial.malloc(80), None):
        module.halo(4, 3, array, sizes)
    assert len(slow) == 1
    with pytest.raises(okl.LaunchError, match="has 19 elements"):
        module.halo(4, 3, serial.malloc(79), sizes)


def test_sizes_that_the_call_does_not_decide_are_left_alone(module):
    assert sizes_of(module.opaque, n=9, moved=floats(4), unnamed=floats(3, 2))[0] == 4


def test_the_check_mode_warns_of_an_index_past_one_axis():
    source = """@kernel void k(const int shift, const int nx, const int *u @dim(nx, 4), int *out) {
      for (int g = 0; g < 1; ++g; @outer) {
        @shared int s[12] @dim(2, 3, 2) @dimOrder(1, 0, 2);
        for (int i = 0; i < nx; ++i; @inner) {
          int own[4] @dim(2, 2) = {1, 2, 3, 4};
          const int *end = &u(nx, 3);
          s(0, i + shift, 0) = u(i - shift, 1);
          out[i] = s(0, i + shift, 0) + own(1 + shift, 0) + end[-1];
        }
      }
    }"""
    kernel, u = toolchains.device("Check").buildKernelFromString(source, "k"), np.arange(12, dtype="i").reshape(4, 3)
    kernel(shift=0, u=u, out=(out := np.zeros(3, "i")))
    assert out.tolist() == [16, 17, 18]
    with pytest.warns(okl.OklWarning) as caught:
        for _ in range(2):
            kernel(shift=1, u=u, out=out)
    assert out.tolist() == [16, 17, 18]
    assert sorted(re.search(r"i = .*", str(each.message))[0] for each in caught) == [
        "i = 0) indexes 'own' with 2 in dimension 1, which has 2 elements by its @dim",
        "i = 0) indexes 'u' with -1 in dimension 1, which has 3 elements by its @dim",
        *["i = 2) indexes 's' with 3 in dimension 2, which has 3 elements by its @dim"] * 2,
    ]


@pytest.mark.parametrize("sizes", [(512, 512, 512, 19), (1, 2**16, 2**8, 2**8), (2**16, 2**16, 1, 1)])
@pytest.mark.parametrize("type", ["int", "unsigned"])
def test_an_array_of_more_than_two_billion_elements_is_indexed_rightly(serial, sizes, type):
    source = f"""
    @kernel void k(const {type} nx, const {type} ny, const {type} nz, const int nq, char *f @dim(nx, ny, nz, nq)) {{
      for (int q = nq - 1; q < nq; ++q; @tile(1, @outer, @inner)) f(nx - 1, ny - 1, nz - 1, q) = 1;
    }}"""
    f = np.zeros(sizes[::-1], np.int8)  # Pages that are never touched take no memory.
    serial.buildKernelFromString(source, "k")(f=f)
    assert f[-1, -1, -1, -1] == 1


def test_an_array_of_more_than_two_billion_elements_on_a_gpu(gpu):
    source = """@kernel void k(const int nx, const int ny, const int nz, char *f @dim(nx, ny, nz, 19)) {
      for (int x = 0; x < nx; ++x; @tile(128, @outer, @inner)) f(x, ny - 1, nz - 1, 18) = 1;
    }"""
    f = pytest.importorskip("cupy").zeros((19, 512, 512, 512), np.int8)
    gpu.buildKernelFromString(source, "k")(f=f)
    assert f[18, -1, -1].all()


def test_only_an_index_that_can_overflow_is_wide():
    source = """@kernel void k(const int n, const int m, const float *a @dim(n, m, m), float *b) {
      for (int g = 0; g < m; ++g; @outer) {
        @shared float s[64] @dim(8, 8);
        for (int t = 0; t < 8; ++t; @inner) { s(t, t) = a(t, g + 1, g); b[8 * g + t] = s(t, t); }
      }
    }"""
    text = okl.translate(source, "CUDA", {"optimize": False}).source
    assert "s[t + 8 * t] = a[t + n * ((long) g + 1) + (long) n * m * g];" in text


def stepper(serial, between_steps, last_dim="nx, ny"):
    source = f"""
    void advance(float *&p) {{ ++p; }}
    @kernel void k(const int nx, const int ny, float *u @dim(nx, ny), float *v @dim(nx, ny),
                   float *w @dim({last_dim})) {{
      for (int step = 0; step < 2; ++step) {{
        for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) v(0, 0) = u(0, 0) + nx;
        {between_steps}
      }}
    }}"""
    return serial.buildKernelFromString(source, "k")


@pytest.mark.parametrize("swap", ["float *t = u; u = v; v = t;", "float *t; t = u; u = v; v = w; w = t;"])
def test_arrays_that_the_host_code_swaps_keep_their_dim(serial, swap):
    kernel, (u, v, w) = stepper(serial, swap), floats(3, 2, 5)
    kernel(u=u, v=v, w=w)
    assert max(u[0, 0], w[0, 0]) == 10
    with pytest.raises(okl.LaunchError, match="'v' has 9 elements"):
        kernel(5, 2, u, floats(9), w)
    with pytest.warns(okl.OklWarning, match=r"'u' has the shape \(5, 2\), but its @dim means \(2, 5\)"):
        kernel(5, 2, floats(5, 2), v, w)


@pytest.mark.parametrize(
    ("change", "last_dim"),
    [
        ("u = v;", "nx, ny"),
        ("float *t = u; u = v + 1; v = t;", "nx, ny"),
        ("float *t = u; ++t; u = v; v = t;", "nx, ny"),
        ("float *t = u; u = v; v = t; v += 1;", "nx, ny"),
        ("float *t = u; u = v; v = t; advance(v);", "nx, ny"),
        ("float *t = u; u = w; w = t;", "2, 2"),
    ],
)
def test_the_dim_of_a_pointer_that_changes_in_another_way_is_not_held_against_it(serial, change, last_dim):
    v = floats(10)
    stepper(serial, change, last_dim)(5, 2, floats(4), v, floats(10))
    assert v[0] == (10 if change == "u = v;" else 5)
