"""Every fault in a call is a LaunchError that names kernel and parameter, before anything runs."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

SOURCE = """
typedef struct { float x; double y; char tag[3]; } Item;
@kernel void axpy(const int n, const float alpha, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) y[i] += alpha * x[i];
}
@kernel void scalars(bool a, char b, unsigned short c, unsigned d, long e, size_t f, float g, double h, double *out) {
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f; out[6] = g; out[7] = h;
  }
}
@kernel void items(const char before, const Item one, const double2 pair, Item *many) {
  for (int i = 0; i < one.tag[2]; ++i; @tile(2, @outer, @inner)) {
    many[i].y = many[i].x * one.y + pair.y + before;
    many[i].tag[1] = one.tag[0];
  }
}
@kernel void exclusive(const int n, @restrict const float *x, @restrict float *y) {
  for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) y[i] = x[i];
}
@kernel void twice(float *a, float *b, const float *optional) {
  for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) { a[i] += 1; b[i] *= optional ? optional[i] : 2; }
}
@kernel void sneaky(const float *x) {
  for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) ((float *) x)[i] = 7;
}
"""


def ones(dtype=np.float32):
    return np.ones(20, dtype)


def read_only():
    array = ones()
    array.flags.writeable = False
    return array


def freed(device):
    memory = device.malloc(ones())
    part = memory[2:]
    memory.free()
    return part


FAULTS = {
    "too few": (lambda d, y: (20, 1.0, ones()), "takes 4 argument(s) (n, alpha, x, y), not 3; 'y' is missing"),
    "too many": (lambda d, y: (20, 1.0, ones(), y, y), "not 5"),
    "float for int": (lambda d, y: (20.0, 1.0, ones(), y), "'n' (int) is a float, not an integer"),
    "range": (lambda d, y: (2**31, 1.0, ones(), y), "'n' (int) is 2147483648, outside the range"),
    "float range": (lambda d, y: (20, 1e39, ones(), y), "'alpha' (float) is too large"),
    "long double": (lambda d, y: (20, np.longdouble("1e400"), ones(), y), "'alpha' (float) is too large"),
    "duration": (lambda d, y: (np.timedelta64(3, "s"), 1.0, ones(), y), "'n' (int) is a timedelta64"),
    "complex": (lambda d, y: (20, 1j, ones(), y), "'alpha' (float) is a complex"),
    "array for scalar": (lambda d, y: (20, ones(), ones(), y), "'alpha' (float) is an ndarray"),
    "scalar for array": (lambda d, y: (20, 1.0, 5, y), "'x' (const float *) is an int, not an array"),
    "list": (lambda d, y: (20, 1.0, [1.0] * 20, y), "'x' (const float *) is a list"),
    "dtype": (lambda d, y: (20, 1.0, ones("d"), y), "'x' (const float *) has the dtype float64, but needs float32"),
    "dtype of memory": (lambda d, y: (20, 1.0, d.malloc(ones("i")), y), "'x' (const float *) has the dtype int32"),
    "byte order": (lambda d, y: (20, 1.0, ones(">f4"), y), "has the dtype >f4"),
    "strided": (lambda d, y: (10, 1.0, ones()[::2], y), "'x' (const float *) is not C-contiguous"),
    "transposed": (lambda d, y: (20, 1.0, ones().reshape(4, 5).T, y), "is not C-contiguous"),
    "read-only": (lambda d, y: (20, 1.0, y, read_only()), "'y' (float *) is read-only"),
    "freed": (lambda d, y: (18, 1.0, freed(d), y), "'x' (const float *) has been freed"),
    "other device": (lambda d, y: (20, 1.0, okl.Device("Check").malloc(ones()), y), "belongs to another device"),
    "overlap": (lambda d, y: (19, 1.0, y[1:], y[:-1]), "'x' and 'y' overlap"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_call_is_refused(device, fault):
    arguments, message = FAULTS[fault]
    y = ones()
    with pytest.raises(okl.LaunchError, match=rf"^kernel 'axpy': .*{re.escape(message)}"):
        device.buildKernelFromString(SOURCE, "axpy")(*arguments(device, y))
    assert (y == 1).all()


def test_keywords(serial):
    axpy, y = serial.buildKernelFromString(SOURCE, "axpy"), ones()
    axpy(20, y=y, x=read_only(), alpha=2)
    assert (y == 3).all()
    with pytest.raises(okl.LaunchError, match="no parameter 'alpah'; did you mean 'alpha'"):
        axpy(20, alpah=2, x=y, y=y)
    with pytest.raises(okl.LaunchError, match="'n' is given twice"):
        axpy(20, 1, y, y, n=3)


@pytest.mark.parametrize("on_device", [False, True])
def test_numbers_convert_to_the_declared_type(device, on_device):
    out = device.malloc(8, np.float64) if on_device else np.zeros(8)
    values = True, np.int64(-128), 65535, 2**32 - 1, -(2**62), 2**63, 0.1, 3
    device.buildKernelFromString(SOURCE, "scalars")(*values, out)
    assert np.asarray(out).tolist() == [1, -128, 65535, 2**32 - 1, -(2**62), 2**63, float(np.float32(0.1)), 3]


def test_structs_travel_as_structured_dtypes(device):
    items = device.buildKernelFromString(SOURCE, "items")
    dtype = np.dtype([("x", "f4"), ("y", "f8"), ("tag", "i1", 3)], align=True)
    assert items.dtypes["many"] == dtype
    many = np.array([(i, -1, [0, 0, 0]) for i in range(4)], dtype)
    items(100, np.array((0, 0.5, [9, 0, 3]), dtype), (1, 20), many)
    assert many["y"].tolist() == [120, 120.5, 121, -1]
    assert many["tag"][:, 1].tolist() == [9, 9, 9, 0]
    packed = np.dtype([("x", "f4"), ("y", "f8"), ("tag", "i1", 3)])
    with pytest.raises(okl.LaunchError, match=r"'many' .* has the dtype"):
        items(0, many[0], (0, 0), many.astype(packed))


def test_a_tuple_is_no_union(serial):
    text = """union U { int i; float f; };
    @kernel void k(U u, int *out) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) *out = u.i; }"""
    with pytest.raises(okl.LaunchError, match="is a union"):
        serial.buildKernelFromString(text, "k")((1, 2.0), ones("i"))


def test_fields_in_another_order_are_refused(serial):
    source = "@kernel void k(float2 *p) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) p[i].x = 1; }"
    kernel, numbers = serial.buildKernelFromString(source, "k"), np.zeros(1, np.complex64)
    kernel(numbers)
    assert numbers[0] == 1
    with pytest.raises(okl.LaunchError, match="has the dtype"):
        kernel(np.zeros(1, [("y", "f4"), ("x", "f4")]))
    with pytest.raises(okl.LaunchError, match="is not aligned to 8 bytes"):
        kernel(serial.malloc(4, np.float32)[1:])


def test_one_array_passed_twice_is_one_array(device):
    a = ones()
    device.buildKernelFromString(SOURCE, "twice")(a, a[:4], None)
    assert a.tolist() == [4] * 4 + [1] * 16
    with pytest.raises(okl.LaunchError, match="are one array, which @restrict rules out"):
        device.buildKernelFromString(SOURCE, "exclusive")(20, a, a)


def test_host_code_may_move_a_null_pointer(device):
    text = """@kernel void k(const int given, const float *x, float *y) {
      const float *from_one = x - 1;
      for (int i = 0; i < 20; ++i; @tile(4, @outer, @inner)) y[i] = given ? from_one[i + 1] : 5; }"""
    device.buildKernelFromString(text, "k")(0, None, y := ones())
    assert (y == 5).all()


def test_a_write_through_a_cast_is_copied_back(device):
    x = ones()
    device.buildKernelFromString(SOURCE, "sneaky")(x)
    assert x[:5].tolist() == [7, 7, 7, 7, 1]


WIDE = """@kernel void k(const int x, const int z, int *out) {
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) out[0] = 1;
  for (int g = 0; g < 1; ++g; @outer)
    for (int c = 0; c < z; ++c; @inner(2)) for (int t = 0; t < x; ++t; @inner(0)) if (t + c == 0) out[1] = 1;
}"""
SHARED = """@kernel void k(double *out) {
  for (int g = 0; g < 1; ++g; @outer) {
    @shared char odd[3];
    @shared double s[N / 64][64], last;
    for (int t = 0; t < 64; ++t; @inner) {
      for (int j = 0; j < N / 64; ++j) s[j][t] = 64 * j + t;
      if (t == 0) { last = 0.5; odd[2] = 2; }
    }
    for (int t = 0; t < 64; ++t; @inner) out[t] = s[N / 64 - 1][63 - t] + last + odd[2];
  }
}"""


def test_a_block_beyond_the_limit_gives_both_numbers(threaded_device):
    limit, out = threaded_device.capabilities.max_block_threads, threaded_device.malloc(np.zeros(2, np.int32))
    with pytest.raises(okl.LaunchError, match=f"has {limit + 1} threads, but this device allows {limit}"):
        threaded_device.buildKernelFromString(WIDE, "k")(limit + 1, 1, out)
    assert out.to_ndarray().tolist() == [0, 0]


def test_shared_memory_beyond_the_limit_gives_both_numbers(threaded_device):
    limit = threaded_device.capabilities.max_shared_bytes
    with pytest.raises(okl.OklError, match=f"takes {limit * 8 + 16} bytes, but this device allows {limit}"):
        threaded_device.buildKernelFromString(SHARED, "k", {"defines": {"N": limit}})(np.zeros(64))


@pytest.mark.parametrize("mode", ["Serial", "OpenMP", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_shared_memory_beyond_48_kb(mode):
    out = np.zeros(64)
    toolchains.device(mode).buildKernelFromString(SHARED, "k", {"defines": {"N": 20480}})(out)
    np.testing.assert_array_equal(out, 20479 - np.arange(64) + 2.5)


def test_subnormals_are_not_flushed_and_division_is_exact(device):
    source = """@kernel void k(const int n, float *x, float *y) {
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { x[i] = x[i] / 3; y[i] = sqrt(y[i]); } }"""
    values = np.append(np.random.default_rng(0).random(999, np.float32), np.float32(1e-40))
    x, y = values.copy(), values.copy()
    device.buildKernelFromString(source, "k")(1000, x, y)
    assert x[-1] > 0
    np.testing.assert_array_equal([x, y], [values / np.float32(3), np.sqrt(values)])


@pytest.mark.parametrize("faulty", [ones("d"), ones()[::2]])
def test_advice_to_pass_a_copy_says_to_keep_that_of_an_output(serial, faulty):
    axpy = serial.buildKernelFromString(SOURCE, "axpy")
    with pytest.raises(okl.LaunchError, match=r"'y' .* and keep that copy"):
        axpy(10, 1.0, ones(), faulty)
    with pytest.raises(okl.LaunchError, match=r"'x' .*(float32\)|of it)$"):
        axpy(10, 1.0, faulty, ones())
