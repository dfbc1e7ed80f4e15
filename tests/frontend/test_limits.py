"""Large sources work; those beyond the limits are refused soon, in bounded memory, and never crash Python."""

import sys
from contextlib import suppress

import numpy as np
import pytest

import okl_py as okl
from okl_py import limits
from tests.support import shapes, toolchains
from tests.support.shapes import DEEP, LONG, lines, on_device, on_host
from tests.support.stages import nest

pytestmark = pytest.mark.long

LARGE = {"sum": 5_000, "statements": 10_000}


@pytest.mark.parametrize("shape", LARGE)
def test_large_device_code_runs(shape, device):
    out = np.zeros(1, np.int32)
    device.buildKernelFromString(on_device(*LONG[shape](LARGE[shape])), "k")(1, out)
    assert out[0] == LARGE[shape]


@pytest.mark.parametrize("shape", LARGE)
def test_large_device_code_compiles_for_cuda(shape):
    assert toolchains.compile_cuda(okl.translate(on_device(*LONG[shape](LARGE[shape])), "CUDA").source).ptx


def computed_on_the_host(parts):
    module = {}
    exec(okl.translate(on_host(*parts), "Serial").launcher("python"), module)
    return module["k"](1, 0)[0][-1][-1]


@pytest.mark.parametrize("shape", LONG)
def test_large_host_code_runs(shape):
    size = LARGE.get(shape, 500)
    assert computed_on_the_host(LONG[shape](size)) == size


def test_many_inner_loops_of_different_extents_launch():
    inner = lines(300, "for (int t = 0; t < n + #; ++t; @inner) out[t] = 1;")
    module = {}
    source = shapes.kernel(f"for (int g = 0; g < 1; ++g; @outer) {{ {inner} }}")
    exec(okl.translate(source, "CUDA").launcher("python"), module)
    assert module["k"](1, 0)[0][2] == (301, 1, 1)


def test_ordinary_loops_around_a_barrier_do_not_multiply_the_work():
    """Two looks at the body of each loop would be 2**40 in all."""
    around = lines(40, "for (int q# = 0; q# < n; ++q#)")
    body = f"@shared int s[32]; {around} {{ T{{ s[t] = t; }} T{{ a[t] = s[31 - t]; }} }}"
    assert okl.translate(nest(body), "CUDA", {"optimize": False}).source.count("__syncthreads()") == 2


@pytest.mark.parametrize("shape", DEEP)
def test_any_depth_is_right_or_refused(shape):
    assert computed_on_the_host(DEEP[shape](15)) == 15
    for size in (90, 300, 1_500):
        with suppress(okl.TranslationError):
            assert computed_on_the_host(DEEP[shape](size)) == size
        try:
            okl.translate(on_device(*DEEP[shape](size)), "OpenCL")
        except okl.TranslationError as error:
            assert size > 90 and "limit" in error.message


BEYOND = {
    "macro doubling": lambda: "".join(f"#define M{at + 1} M{at} M{at}\n" for at in range(40)) + "M40",
    "argument doubling": lambda: f"#define D(x) x x\n{'D(' * 40}x{')' * 40}",
    "paste doubling": lambda: f"#define P(x) x##x\n#define D(x) P(x)\n{'D(' * 60}x{')' * 60}",
    "string doubling": lambda: f"#define S(x) #x\n#define D(x) S(x)\n{'D(' * 60}x{')' * 60}",
    "macro depth": lambda: "".join(f"#define M{at + 1} M{at}\n" for at in range(limits.MACRO_DEPTH + 1)) + "M1001",
    "include loop": lambda: '#include "k.okl"',
    "include doubling": lambda: '#include "h0"',
    "tokens": lambda: ";" * (limits.FILE_BYTES - 1),
    "bytes": lambda: " " * (limits.FILE_BYTES + 1),
    "brackets": lambda: on_device(f"v = {'(' * 100_000}"),
    "sum": lambda: on_device(*LONG["sum"](limits.EXPRESSION_DEPTH + 1)),
    "pointers": lambda: on_device(*DEEP["pointers"](5_000)),
    "calls": lambda: on_device(*DEEP["call chain"](1_000)),
    "array": lambda: on_device("int a[1L << 40];"),
}
_CHILD = """
import resource, okl_py
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    okl_py.translate_file("k.okl", "OpenCL")
except okl_py.TranslationError as error:
    print(error.message)
print(*[line for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("make", BEYOND.values(), ids=BEYOND)
def test_a_source_beyond_a_limit_is_refused(make, tmp_path):
    (tmp_path / "k.okl").write_text(make())
    for at in range(41):
        (tmp_path / f"h{at}").write_text(f'#include "h{at + 1}"\n' * 2 * (at < 40))
    message, peak = toolchains.run(sys.executable, "-c", _CHILD, cwd=tmp_path).stdout.split("VmHWM:")
    assert "limit" in message
    assert int(peak.split()[0]) < 2**20


def test_a_line_of_unclosed_quotes_is_read_once():
    with pytest.raises(okl.TranslationError, match="never closed"):
        okl.translate('"\\' * 500_000 + "x", "CUDA")
