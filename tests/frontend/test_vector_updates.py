"""`@reduce` and `@atomic` on vectors, which are updates of each component."""

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

UPDATES = """@kernel void k(const int n, const float3 *v, float3 *f, double2 *d, int4 *w) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {
    @reduce { f[0] += v[i]; f[1] = fmin(v[i], f[1]); }
    @atomic f[2 + i % 2] -= 2 * v[i];
    @reduce *d = make_double2(v[i].y, v[i].z) + *d;
    if (i < 3) @atomic w[0] *= 2.5f;
    @reduce w[1 + i % 2] += i;
  }
  for (int b = 0; b < 2; ++b; @outer) {
    float3 sum = {1, 2, 3};
    for (int i = 0; i < n; ++i; @tile(16, , @inner)) @reduce sum += v[i] * b;
    f[4 + b] = sum;
  }
  for (int r = 0; r < 2; ++r; @tile(2, @outer, @inner)) {
    float3 most = {0, 0, 0};
    for (int i = r; i < n; i += 2; @tile(4, , @inner)) @reduce most = max(most, v[i]);
    f[6 + r] = most;
  }
}"""


def check(device, props=None):
    v = np.random.default_rng(0).integers(-99, 99, (100, 3)).astype(np.float32)
    f, d, w = np.ones((8, 3), np.float32), np.ones(2), np.int32([[1, 2, 3, 4]] * 3)
    device.buildKernelFromString(UPDATES, "k", props)(len(v), v, f, d, w)
    halves, start = np.array([v[::2], v[1::2]]), np.arange(1, 4)
    wanted = [1 + v.sum(0), v.min(0), *(1 - 2 * halves.sum(1)), start, start + v.sum(0), *halves.max(1)]
    np.testing.assert_array_equal(f, wanted)
    np.testing.assert_array_equal(d, 1 + v.sum(0)[1:])
    assert w.tolist() == [[12, 30, 42, 62], [2451, 2452, 2453, 2454], [2501, 2502, 2503, 2504]]


def test_each_component_is_updated(device):
    check(device)


def test_the_checker_finds_no_fault():
    check(toolchains.device("Check"), {"compiler_flags": "-O0"})


def test_a_place_with_a_call_or_an_effect_is_evaluated_once(device):
    text = """int cell(const int i) { return i % 2; }
    @kernel void k(const int n, const float3 *v, float3 *f, float3 *own, int *steps) {
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {
        int at = 2, mine = i;
        @atomic f[cell(i)] += v[i];
        @atomic f[at++] -= 2;
        steps[i] = at + (own[mine++] *= v[i]).x;
        steps[i] += mine - i;
    } }"""
    v, f = np.arange(150, dtype=np.float32).reshape(50, 3), np.ones((3, 3), np.float32)
    own, steps = np.full((50, 3), 2, np.float32), np.zeros(50, np.int32)
    device.buildKernelFromString(text, "k")(50, v, f, own, steps)
    np.testing.assert_array_equal(f, [1 + v[::2].sum(0), 1 + v[1::2].sum(0), [-99] * 3])
    assert (own == 2 * v).all() and (steps == 4 + 2 * v[:, 0]).all()


def test_the_gpus_compilers_take_them(tmp_path):
    assert "_occa_k_2" in toolchains.compile_cuda(okl.translate(UPDATES, "CUDA").source).ptx
    assert "_occa_k_2" in toolchains.compile_hip(okl.translate(UPDATES, "HIP").source, tmp_path)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ("@reduce *f = cross(*f, v[i]);", "on a vector, only to those that update each component by itself"),
        ("@atomic *f = v[i] - *f;", "on a vector, only to those"),
        ("@atomic { own = *f; *f += v[i]; }", "on a vector, .* hand back nothing"),
        ("@atomic own = *f += v[i];", "on a vector, .* hand back nothing"),
        ("@reduce *f += f->y;", "this second read of the place"),
        ("@reduce *f /= v[i];", "this is not a reduction"),
        ("@reduce f[i % 2] += v[i];", "needs one place"),
        ("@atomic *(uchar4 *) f += 1;", "components of 32 or 64 bits, not those of 'uchar4'"),
        ("*f += v[i];", "race|@reduce"),
    ],
)
def test_bad_input_gets_a_clear_error(update, message):
    text = f"""@kernel void k(const int n, const float3 *v, float3 *f) {{
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ float3 own; {update} }} }}"""
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(text, "CUDA")
