"""Calls of C++ launchers. A scenario adds its calls to a program, yields while that runs, and checks the results."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.cpp.programs import Moved
from tests.support import order
from tests.support.cases import CASES
from tests.support.toolchains import ROOT

EXAMPLES = ROOT / "examples"


def of_cases(*prefixes):
    """A call with too many arguments does not compile in C++, so that case has a test of its own."""

    def scenario(case):
        def run(program):
            program.add(case.path, case.props)
            arguments = case.arguments()
            call = program.call(case.kernel, *arguments.values())
            yield
            assert bool(call.error) == bool(case.spec.get("launch_error")), call.error
            case.verify(arguments)

        return run

    chosen = [case for case in CASES if "args" in case.spec and not case.marks and case.name.startswith(prefixes or "")]
    return {case.name: scenario(case) for case in chosen if case.name != "launcher-surplus-argument"}


def named(*scenarios):
    return {scenario.__name__: scenario for scenario in scenarios}


def vectorised_variant(program):
    """The variant is edited to add 2000, to show which of the two kernels ran."""

    def mark(source):
        scalar, symbol, vector = source.partition("_0_vector")
        return scalar + symbol + vector.replace("1000", "2000")

    source = """@kernel void k(const int n, const int shift, const int *a, int *out) {
      const int *from = a + shift;
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) out[i] = from[i] + 1000;
    }"""
    program.add(source, {"vectorize": 4}, mark)
    a = np.arange(1100, dtype=np.int32)
    aligned, misaligned, in_place, touching = np.zeros(1024, np.int32), np.zeros(1024, np.int32), a.copy(), a.copy()
    program.call("k", 1001, 4, a, aligned)
    program.call("k", 1001, 1, a, misaligned)
    program.call("k", 1001, 0, in_place, in_place)
    program.call("k", 4, 4, touching, touching)
    program.add(source, edit=mark)  # Left to itself, it vectorises only launches that fill a GPU.
    small, large = np.zeros(64, np.int32), np.zeros(2**18, np.int32)
    for out in (small, large):
        program.call("k", out.size, 0, out, out)
    yield
    assert_array_equal(aligned, [*a[4:1005] + 2000, *[0] * 23])
    assert_array_equal(misaligned, [*a[1:1002] + 1000, *[0] * 23])
    assert_array_equal(in_place, [*a[:1001] + 2000, *a[1001:]])
    assert_array_equal(touching, [*a[4:8] + 2000, *a[4:]])
    assert (set(small), set(large)) == ({1000}, {2000})


def retiled_variant(program):
    """The variant is edited to add 2000. It needs arrays that are apart by a distance that the host can work out."""

    def mark(source):
        as_written, symbol, retiled = source.partition("_0_tuned")
        return as_written + symbol + retiled.replace("1000", "2000")

    source = """@kernel void k(const int n, const int level, const int *a, int *out) {
      for (int j = 0; j < n; ++j; @outer)
        for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) {
          out[i + n * j] = 7;
          out[i + n * j] = 1000 + (level < 0 ? 0 : a[i + n * j + (1 << level) - 1]);
        }
    }"""
    program.add(source, {"iterations": [1, 4]}, mark)
    a, apart, in_place, unshifted = (np.ones(81, np.int32) for _ in range(4))
    calls = [program.call("k", 9, 0, a, apart), program.call("k", 9, 0, in_place, in_place)]
    calls.append(program.call("k", 9, -1, a, unshifted))
    yield
    assert [call.error for call in calls] == [""] * 3
    assert (set(apart), set(in_place), set(unshifted)) == ({2001}, {1007}, {1000})


def staged_variants(program):
    """A product and a transposition, with ragged sizes."""
    source = """@kernel void k(const int n, const int m, const double *a, double *turned, double *square) {
      for (int j = 0; j < m; ++j; @outer)
        for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) turned[j + m * i] = a[i + n * j];
      for (int j = 0; j < m; ++j; @outer)
        for (int i = 0; i < m; ++i; @tile(8, @outer, @inner)) {
          double sum = 0;
          for (int p = 0; p < n; ++p) sum += a[p + n * j] * turned[i + m * p];
          square[i + m * j] = sum;
        }
    }"""
    program.add(source, {"block_shape": [8, 8], "iterations": [2, 2], "stage": True, "tensor_cores": True})
    a, turned, square = np.arange(19.0 * 37).reshape(19, 37), np.zeros((37, 19)), np.zeros((19, 19))
    program.call("k", 37, 19, a, turned, square)
    yield
    assert_array_equal(turned, a.T)
    assert_array_equal(square, a @ a.T)


def pointer_into_an_array(program):
    program.add(EXAMPLES / "add.okl")
    a, out = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    program.call("addVectors", 900, Moved(a, 1), Moved(a, 2), Moved(out, 3))
    yield
    assert_array_equal(out, [0, 0, 0, *(a[1:901] + a[2:902]), *[0] * 97])


def violated_bound(program):
    source = """@kernel void k(const int width, int *out) {
      for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) out[i] = 7;
      @max_inner_dims(8)
      for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < width; ++t; @inner) out[4 + t] = t;
    }"""
    program.add(source)
    kept, changed = np.full(16, -1, np.int32), np.full(16, -1, np.int32)
    refused, accepted = program.call("k", 9, kept), program.call("k", 8, changed)
    yield
    expected = "k: the block of 9 x 1 x 1 exceeds the bound of 8, declared by @max_inner_dims (<string>:4:7)"
    assert (refused.error, accepted.error) == (expected, "")
    assert_array_equal(kept, -1)  # Not even the first nest has run.
    assert_array_equal(changed, [7] * 4 + [*range(8)] + [-1] * 4)


def block_beyond_the_device(program):
    source = """@kernel void k(const int width, int *out) {
      for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) out[i] = 7;
      for (int g = 0; g < 1; ++g; @outer)
        for (int y = 0; y < width; ++y; @inner) for (int x = 0; x < width; ++x; @inner) if (x + y == 0) out[0] = 1;
    }"""
    program.add(source)
    out = np.zeros(4, np.int32)
    call = program.call("k", 50000, out)
    yield
    assert call.error.startswith("k: the block is 50000 x 50000 x 1, but this device allows")
    assert_array_equal(out, 0)


def _tiles_visited_once(program, attributes, rows, columns):
    source = f"""@kernel void k(const int rows, const int columns, int *out) {{
      {attributes}
      for (int y = 0; y < rows; ++y; @outer) for (int x = 0; x < columns; ++x; @outer) {{
        @shared int swap[2];
        for (int t = 0; t < 2; ++t; @inner) swap[t] = 2 * (y * columns + x) + 1 - t;
        for (int t = 0; t < 2; ++t; @inner) out[2 * (y * columns + x) + t] += swap[1 - t];
      }}
    }}"""
    program.add(source)
    out = np.ones(2 * rows * columns + 64, np.int32)
    call = program.call("k", rows, columns, out)
    yield
    assert call.error == ""
    assert_array_equal(out, [*range(1, 2 * rows * columns + 1), *[1] * 64])


def clusters(program):
    return _tiles_visited_once(program, "@cluster(2, 2)", 5, 7)


def largest_cluster(program):
    return _tiles_visited_once(program, "@cluster(4, 4)", 5, 7)


def persistent_swizzled_grid(program):
    return _tiles_visited_once(program, "@persistent @swizzle(4)", 101, 93)


def persistent_swizzled_clusters(program):
    return _tiles_visited_once(program, "@persistent @swizzle(8) @cluster(2)", 93, 101)


def more_groups_than_a_grid_holds(program):
    return _tiles_visited_once(program, "", 70000, 1)


def _reversed_through_shared(program, count):
    source = f"""@kernel void k(int *data) {{
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) data[{count}] = 1;
      for (int g = 0; g < 1; ++g; @outer) {{
        @shared int kept[{count}];
        for (int t = 0; t < 128; ++t; @inner) for (int i = t; i < {count}; i += 128) kept[i] = data[i];
        for (int t = 0; t < 128; ++t; @inner) for (int i = t; i < {count}; i += 128) data[i] = kept[{count} - 1 - i];
      }}
    }}"""
    program.add(source)
    data = np.arange(count + 1, dtype=np.int32)
    return program.call("k", data), data


def shared_beyond_48_kb(program):
    call, data = _reversed_through_shared(program, 15000)
    yield
    assert call.error == ""
    assert_array_equal(data, [*range(14999, -1, -1), 1])


def shared_beyond_the_device(program):
    call, data = _reversed_through_shared(program, 2**24)
    yield
    assert call.error.startswith(f"k: @shared takes {2**26} bytes, but this device allows")
    assert data[-1] == 2**24


def queue_out_of_order(program):
    unordered = {
        "OpenCL": "clCreateCommandQueue(harness::context, harness::device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0)",
        "SYCL": "sycl::queue(sycl::cpu_selector_v)",
    }
    program.add(EXAMPLES / "add.okl")
    program.statement(f"auto ordered = harness::queue; harness::queue = {unordered[program.mode]};")
    call = program.call("addVectors", 1, None, None, None)
    program.statement("harness::queue = ordered;")
    yield
    assert call.error == "addVectors: the queue must be in order, since each nest may depend on the last"


def another_program(program):
    """An OpenCL launcher is given its program at run time, so the two may not belong together."""
    a, calls = np.ones(8, np.float32), []
    for old, new in [("addVectors", "other"), ("(256,1,1)", "(128,1,1)")]:
        program.add(EXAMPLES / "add.okl", {"vectorize": 1}, lambda text, old=old, new=new: text.replace(old, new))
        calls.append(program.call("addVectors", 8, a, a, a))
    yield
    assert calls[0].error == "addVectors: cannot find _occa_addVectors_0 in the program: OpenCL error -46"
    assert calls[1].error.startswith("addVectors: the program's _occa_addVectors_0 has another block")
    assert_array_equal(a, 1)


def host_and_device_share_helpers(program):
    """The names are ones that the C library has too."""
    source = """enum { EXTRA = 2 };
    typedef struct { char tag; double scale; float2 pair; } tm;
    const int y0[3] = {3, 5, 7};
    int index(const tm t, const int i) { return min(y0[i % 3], 6) * t.tag + EXTRA; }
    @kernel void time(const tm t, const bool twice, const int *unused, double *out) {
      int steps[2] = {index(t, 1), index(t, 2)};
      double *second = out + 8;
      if (unused) return;
      printf("%d%%\\n", steps[0]);
      for (int i = 0; i < min(steps[1], 8); ++i; @tile(4, @outer, @inner)) {
        second[i] = (index(t, i) + steps[i % 2]) * t.scale * (twice ? 2 : 1) + t.pair.y;
      }
    }"""
    program.add(source)
    layout = {"names": ["tag", "scale", "pair"], "formats": ["i1", "f8", "2f4"], "offsets": [0, 8, 16]}
    out = np.zeros(16)
    call = program.call("time", np.array([(2, 0.5, (0, 100))], layout)[0], True, None, out)
    yield
    assert (call.error, call.printed) == ("", "12%\n")
    assert_array_equal(out, [0] * 8 + [[8, 12, 14][i % 3] + [12, 14][i % 2] + 100 for i in range(8)])


def unusual_host_code(program):
    """Parameters have the names of a kernel and of a table, and one points at structs."""
    source = """typedef struct { int a, b; } pair;
    const int count[2] = {3, 4};
    int second() { return count[1]; }
    int factorial(const int x) { return x ? x * factorial(x - 1) : 1; }
    void swap(int &a, int &b) { const int old = a; a = b; b = old; }
    @kernel void nothing() { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {} }
    @kernel void k(int k, const int count, pair *out, int (*rows)[2]) {
      int other = 0;
      switch (k) {
        case 1: ++out;
        case 2: int local = factorial(count); other = local; break;
        default: return;
      }
      swap(k, other);
      do --k; while (k > second());
      for (int i = 0; i < k; ++i; @tile(2, @outer, @inner)) out[i].b = rows[i][1] + other;
    }"""
    program.add(source)
    out = np.zeros((6, 2), np.int32)
    calls = [program.call("nothing"), program.call("k", 1, 3, out, np.arange(8, dtype=np.int32))]
    yield
    assert [call.error for call in calls] == ["", ""]
    assert out.tolist() == [[0, b] for b in (0, 2, 4, 6, 8, 0)]


_ASSERTS = """#include <assert.h>
int half(const int n) { assert(n % 2 == 0); return n / 2; }
@kernel void k(const int n, const int *in, int *out) {
  for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) out[i] = 7;
  const int count = half(n);
  for (int i = 0; i < count; ++i; @tile(2, @outer, @inner)) out[i] = half(in[i]);
}"""


def assert_in_host_code(program):
    program.add(_ASSERTS)
    even, kept, changed = np.arange(0, 8, 2, dtype=np.int32), np.zeros(4, np.int32), np.zeros(4, np.int32)
    calls = program.call("k", 7, even, kept), program.call("k", 6, even, changed)
    yield
    assert [call.error for call in calls] == ["k: <string>:2: assertion failed: n % 2 == 0", ""]
    assert (kept.tolist(), changed.tolist()) == ([0, 0, 0, 0], [0, 1, 2, 7])


def assert_in_a_kernel(program):
    """A CPU stops the kernel. OpenCL and SYCL can only print."""
    program.add(_ASSERTS)
    call = program.call("k", 8, np.array([2, 4, 5, 8], np.int32), np.zeros(4, np.int32))
    yield
    message = "<string>:2: assertion failed: n % 2 == 0"
    stops = program.mode in ("Serial", "OpenMP")
    assert (call.error, call.printed) == ((f"k: {message}", "") if stops else ("", f"{message}\n"))


def example_add(program):
    program.add(EXAMPLES / "add.okl")
    a, b, out = np.random.default_rng(0).random((3, 1003), np.float32)
    program.call("addVectors", 1003, a, b, out)
    yield
    assert_array_equal(out, a + b)


def example_conjugate_gradient(program):
    program.add(EXAMPLES / "conjugate_gradient.okl")
    b, (x, *others) = np.random.default_rng(0).random(25), np.ones((6, 25))
    program.call("solve", 5, 20, b, x, *others)
    yield
    line = 2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1)
    assert_allclose(x, np.linalg.solve(np.kron(line, np.eye(5)) + np.kron(np.eye(5), line), b), rtol=1e-10)


def example_particles(program):
    program.add(EXAMPLES / "particles.okl")
    positions, (ranks, counts, starts, order, tally) = np.zeros((999, 2), np.float32), np.ones((5, 999), np.int32)
    positions[:] = np.random.default_rng(0).random(positions.shape)
    program.call("bin", 999, 4, positions, ranks, counts, starts, order, tally)
    yield
    cells = (positions * 4).astype(int) @ [1, 4]
    assert_array_equal(counts[:16], np.bincount(cells))
    assert_array_equal(order[starts[cells] + ranks], np.arange(999))


def example_heat(program):
    program.add(EXAMPLES / "heat.okl")
    u, after = np.random.default_rng(0).random((21, 45)), np.zeros((21, 45))
    program.call("step", 19, 45, 0.1, u, after)
    yield
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    assert_allclose(after, np.pad(0.6 * u[1:-1, 1:-1] + 0.1 * around, 1), rtol=1e-12)


def example_wave_speed(program):
    program.add(EXAMPLES / "wave_speed.okl")
    u, observed = np.random.default_rng(0).random((2, 9, 45))
    program.call("compare", 45, 9, 3, u, observed, misfit := np.zeros(1))
    yield
    assert_allclose(misfit, ((u[3] - observed[3]) ** 2).sum(), rtol=1e-12)


def example_histogram(program):
    """On CUDA, the blocks of a cluster cooperate."""
    program.add(EXAMPLES / "histogram.okl")
    data, bins = np.random.default_rng(0).integers(0, 65536, 100_000, np.uint16), np.zeros(65536, np.int32)
    program.call("histogram", 3, data.size, data, bins)
    yield
    assert_array_equal(bins, np.bincount(data, minlength=65536))


def example_advection(program):
    program.add(EXAMPLES / "advection.okl", {"pack": 2, "tensor_cores": True})
    random = np.random.default_rng(0)
    d, speeds, u, rate = (random.random(shape) for shape in [(3, 35, 35), (5, 3), (5, 35), (5, 35)])
    program.call("advect", 5, d, speeds, u, rate)
    yield
    assert_allclose(rate, -np.einsum("ea,amn,em->en", speeds, d, u), rtol=1e-12)


def example_matmul(program):
    program.add(EXAMPLES / "matmul.okl")
    random = np.random.default_rng(0)
    a, b, c = (random.random(shape, np.float32) for shape in [(37, 29), (29, 50), (37, 50)])
    program.call("matmul", 37, 50, 29, a, b, c)
    yield
    assert_allclose(c, a @ b, rtol=1e-5)


def order_of_reductions(program):
    """The second nest has more than 4096 tiles, so its scratch memory has a size of its own."""
    cases = [order.LIGHT[0], order.ANY_BLOCKS[0]]
    program.add(order.source(cases, "ordered"))
    arrays, compare = order.prepared(cases, 15_001, 3)
    program.call("ordered", 15_001, 3, *arrays)
    yield
    compare()


def example_reduction(program):
    program.add(EXAMPLES / "reduction.okl")
    (x, y), total = np.random.default_rng(0).random((2, 10_001)), np.zeros(1)
    program.call("dot", 7, x.size, x, y, total)
    yield
    assert_allclose(total, x @ y, rtol=1e-12)


def example_registers(program):
    program.add(EXAMPLES / "registers.okl")
    x, y = np.random.default_rng(0).random((2, 48, 3 * 20))
    program.call("mix", 3, 20, 2, x, y)
    terms = x.copy()
    for k in [*range(48)] * 2:
        terms[k] = 0.5 * (terms[k] + terms[(k + 1) % 48])
    yield
    assert_allclose(y, terms, rtol=1e-12)


def example_tensor(program):
    program.add(EXAMPLES / "tensor.okl")
    random = np.random.default_rng(0)
    d, u, v = (random.random(shape, np.float32) for shape in [(7, 7), (5, 7, 7, 7), (5, 7, 7, 7)])
    program.call("differentiate", 5, 7, d, u, v)
    yield
    assert_allclose(v, u @ d.T + d @ u + np.einsum("km,emji->ekji", d, u), rtol=1e-5)


OF_EXAMPLES = {name: value for name, value in globals().items() if name.startswith("example_")}
EVERYWHERE = named(violated_bound, block_beyond_the_device, host_and_device_share_helpers, unusual_host_code)
EVERYWHERE |= named(assert_in_host_code)
WITH_THREADS = named(vectorised_variant, persistent_swizzled_grid, shared_beyond_48_kb)
WITH_GRID_LIMITS = named(
    pointer_into_an_array, clusters, largest_cluster, persistent_swizzled_clusters, more_groups_than_a_grid_holds
)
