"""A failed `assert` or allocation stops a kernel with a message, and never the process that launched it."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import okl_py as okl
from okl_py.backends.c.printer import Printer
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.diagnostics import NOWHERE, Source
from okl_py.translation.program import read_program
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, LONG, VOID, Array, Field, Opaque, Pointer
from tests.support import toolchains

CPU_MODES = ["Serial", "OpenMP", "Check"]
GATHER = """#include <assert.h>
float at(const float *x, const long i) {{ assert(i < 64); return x[i]; }}
@kernel void k(const int n, {restrict} const long *where, {restrict} const float *x, {restrict} float *y) {{
  for (int a = 0; a < 2; ++a; @outer) for (int b = 0; b < n; ++b; @outer) {{
    {between}
    for (int t = 0; t < 16; ++t; @inner) {{
      const int i = 16 * (n * a + b) + t;
      {statement}
    }}
  }}
}}"""
PLACES = {
    "statement": {"statement": "assert(where[i] < 64); y[i] = x[where[i]];"},
    "expression": {"statement": "y[i] = (assert(where[i] < 64), x[where[i]]);"},
    "helper": {"statement": "y[i] = at(x, where[i]);"},
    "restrict": {"statement": "y[i] = at(x, where[i]);", "restrict": "@restrict"},
    "simd": {"statement": "\n#pragma omp simd\nfor (int j = i; j <= i; ++j) y[j] = at(x, where[j]);"},
    "between": {"between": "assert(where[37] < 64);", "statement": "y[i] = x[where[i]];"},
}


def gather(place):
    return GATHER.format(**{"restrict": "", "between": "", **PLACES[place]})


def arrays(wild=None):
    where = np.arange(64)[::-1].copy()
    where[37] = wild or where[37]
    return where, np.arange(64, dtype=np.float32), np.zeros(64, np.float32)


@pytest.mark.parametrize("mode", CPU_MODES)
@pytest.mark.parametrize("place", PLACES)
def test_a_failed_assert_stops_ahead_of_the_fault(mode, place):
    kernel = toolchains.device(mode).buildKernelFromString(gather(place), "k")
    with pytest.raises(
        okl.CheckError if mode == "Check" else okl.LaunchError, match=r":\d+: assertion failed: .* < 64"
    ):
        kernel(2, *arrays(wild=2**44))
    where, x, y = arrays()
    kernel(2, where, x, y)
    np.testing.assert_array_equal(y, x[where])


@pytest.mark.parametrize("place", ["statement", "helper", "between"])
def test_an_assert_that_holds_changes_nothing(device, place):
    where, x, y = arrays()
    device.buildKernelFromString(gather(place), "k")(2, where, x, y)
    np.testing.assert_array_equal(y, x[where])


@pytest.fixture(params=["OpenCL", pytest.param("OpenCL-GPU", marks=pytest.mark.gpu)])
def opencl(request):
    return toolchains.device(request.param)


FAILURE = r"^kernel 'k': <string>:\d+: assertion failed: .* < 64$"


@pytest.mark.parametrize("place", PLACES)
def test_opencl_raises_a_failed_assert(opencl, place):
    """A work-item goes on to the access within one expression or before a barrier, so there it is to valid memory."""
    kernel, (where, x, y) = opencl.buildKernelFromString(gather(place), "k"), arrays()
    with pytest.raises(okl.LaunchError, match=FAILURE):
        kernel(2, arrays(wild=64 if place in ("expression", "between") else 2**44)[0], np.append(x, x), y)
    kernel(2, where, x, y)
    np.testing.assert_array_equal(y, x[where])


def test_every_kind_of_wait_raises_it_once(opencl):
    kernel = opencl.buildKernelFromString(gather("helper"), "k")
    other = opencl.buildKernel(toolchains.ROOT / "examples/add.okl", "addVectors")
    where, x, y = map(opencl.array, arrays(wild=64))
    with opencl.record() as step:
        kernel(2, where, x, y)
    for wait in [
        opencl.finish,
        y.to_ndarray,
        y.share,
        lambda: y[0],
        lambda: y.copy_from(np.zeros(64, "f")),
        lambda: opencl.tag_stream().wait(),
        lambda: other(64, x, x, np.zeros(64, "f")),
    ]:
        for launch in (lambda: kernel(2, where, x, y), step):
            launch()
            with pytest.raises(okl.LaunchError, match=FAILURE):
                wait()
            wait()
    with pytest.raises(okl.LaunchError, match=FAILURE):
        kernel(2, where, x, y.share())


def test_a_failure_belongs_to_its_stream(opencl):
    kernel, stream = opencl.buildKernelFromString(gather("statement"), "k"), opencl.create_stream()
    arguments = list(map(opencl.array, arrays(wild=64)))
    opencl.set_stream(stream)
    try:
        kernel(2, *arguments)
    finally:
        opencl.set_stream(None)
    opencl.finish()
    with pytest.raises(okl.LaunchError, match=FAILURE):
        stream.finish()


def test_opencl_raises_from_conditions_nested_helpers_and_blocks_with_barriers(opencl):
    module = opencl.buildModuleFromString("""
    typedef struct { int value; } Box;
    Box boxed(const int v) { assert(v < 64); Box box = {v}; return box; }
    int checked(const int v) { return boxed(v).value; }
    int *place(int *x, const int v) { assert(v != 7); return x; }
    @kernel void loop(const int v, int *x) {
      for (int t = 0; t < 16; ++t; @tile(16, @outer, @inner))
        for (int j = checked(0); j < 100; j += checked(v)) if (checked(v)) place(x, v)[t] += 1;
    }
    @kernel void mirror(const int v, int *x) {
      for (int g = 0; g < 1; ++g; @outer) {
        @shared int s[16];
        for (int t = 0; t < 16; ++t; @inner) s[t] = checked(t + v);
        for (int t = 0; t < 16; ++t; @inner) x[t] = s[15 - t];
      }
    }""")
    x = np.zeros(16, np.int32)
    for name, v, message in [("loop", 64, "v < 64"), ("loop", 7, "v != 7"), ("mirror", 50, "v < 64")]:
        with pytest.raises(okl.LaunchError, match=f"kernel '{name}'.*{message}"):
            module[name](v, x)
    module.loop(10, x)
    assert x.tolist() == [10] * 16
    module.mirror(0, x)
    assert x.tolist() == list(range(16))[::-1]


def test_opencl_for_other_launchers_keeps_its_parameters_and_prints():
    source = okl.translate(gather("helper"), "OpenCL").source
    assert "printf" in source and "failure" not in source


def test_gpu_compilers_take_an_assert(tmp_path):
    assert "__assertfail" in toolchains.compile_cuda(okl.translate(gather("expression"), "CUDA").source).ptx
    source = okl.translate(gather("expression"), "HIP").source
    assert "_occa_k_0" in toolchains.compile_hip(source, tmp_path)
    assert "trap;" in toolchains.compile_cuda(source, f"-I{toolchains.HIP_STAND_IN}").ptx


@pytest.mark.gpu
def test_a_failed_assert_on_cuda_is_the_devices_own():
    """It ruins the CUDA context, so it needs a process of its own."""
    toolchains.device("CUDA")
    script = """import okl_py as okl
from tests.backends.test_stopping import arrays, gather
device = okl.Device("CUDA")
device.buildKernelFromString(gather("helper"), "k")(2, *arrays(wild=64))
device.finish()"""
    result = toolchains.run(sys.executable, "-c", script, check=False)
    assert result.returncode == 1
    assert "i < 64" in result.stdout + result.stderr


@pytest.mark.parametrize("mode", ["Serial", "OpenMP"])
def test_a_failed_allocation_is_an_error(mode):
    script = f"""import resource, numpy as np, okl_py as okl
kernel = okl.Device("{mode}").buildKernelFromString('''@kernel void k(const int n, float *x) {{
  for (int b = 0; b < 8; ++b; @outer) {{
    @shared float s[500000000];
    for (int t = 0; t < n; ++t; @inner) s[t] = t;
    for (int t = 0; t < n; ++t; @inner) x[n * b + t] = s[n - 1 - t];
  }}
}}''', "k")
x = np.zeros(32, np.float32)
kernel(4, x)
print(x[-4:].tolist())
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
try:
    kernel(4, x)
except okl.LaunchError as error:
    print(error)"""
    right, error = toolchains.run(sys.executable, "-c", script).stdout.split("\n", 1)
    assert right == "[3.0, 2.0, 1.0, 0.0]"
    assert "not enough memory" in error


def _on_the_heap(statement):
    if not (isinstance(statement, n.Declare) and isinstance(statement.symbol.type, Array)):
        return (statement,)
    array = statement.symbol
    size = build.literal(array.type.size, LONG)
    owner, buffer = build.define(f"{array.name}_memory", build.builtin("buffer", Opaque("okl_buffer"), size))
    array.type, array.qualifiers = Pointer(array.type.element), CONST
    return owner, n.Declare(NOWHERE, array, build.cast(build.member(buffer, Field("data", Pointer(VOID))), array.type))


def test_a_buffer_can_stand_where_jumps_pass_it(tmp_path):
    text = """int f(const int which) {
      int sum = 0;
      if (which == 3) goto inside;
      switch (which) {
        case 0: int a[4]; a[0] = 5; return a[0];
        case 1: a[1] = 6; return a[1];
      }
      while (sum < 2) { int b[2]; inside: b[0] = 7; sum += b[0]; }
      if (which == 2) goto last;
      int c[3]; sum += 1;
      last: c[0] = 10;
      { int d[1]; d[0] = sum + c[0]; return d[0]; }
    }"""
    dialect = dialect_for("Serial")
    program, _ = read_program(Source("f.okl", text), dialect, Options())
    printer, function = Printer(dialect, program), program.helpers[-1]
    printer.helper(replace(function, body=walk.map_statements(function.body, _on_the_heap)))
    main = "int main() { return !(f(0) == 5 && f(1) == 6 && f(2) == 17 && f(3) == 18); }"
    assert printer.source().count("= okl_buffer(") == 4
    (tmp_path / "f.cpp").write_text(printer.source() + main)
    toolchains.run(toolchains.program("g++"), "-std=c++17", "f.cpp", cwd=tmp_path)
    toolchains.run(tmp_path / "a.out")
