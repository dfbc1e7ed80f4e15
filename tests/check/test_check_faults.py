"""The Check mode finds each planted fault, at its line."""

import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import okl_py as okl
from tests.support import planted, toolchains
from tests.support.planted import FAULTS


@pytest.fixture
def check():
    return toolchains.device("Check")


def build(device, body, **parts):
    return device.buildKernelFromString(planted.source(body, **parts), "k")


def report(kernel, *arguments):
    with pytest.raises(okl.CheckError) as caught:
        kernel(*(arguments or planted.arguments()))
    return str(caught.value)


@pytest.mark.parametrize("name", FAULTS)
def test_finds_the_fault_at_its_line(name, check):
    fault = FAULTS[name]
    head, *rest = report(fault.build(check)).splitlines()
    assert re.match(rf"planted.okl:{fault.line('fault')}:\d+: error: kernel 'k': ", head)
    assert fault.message in head
    if fault.other:
        note = rf"planted.okl:{fault.line('other')}:\d+: note: {re.escape(fault.other)}"
        assert any(re.fullmatch(note, line) for line in rest), rest


def test_report_is_whole_and_survives_the_cache(tmp_path, empty_cache):
    (tmp_path / "put.h").write_text("void put(int *p, int x) {\n\t*p = x;\n}\n")
    (tmp_path / "k.okl").write_text(
        '#include "put.h"\n'
        "#define AT(i) out[i]\n"
        "@kernel void k(int *out) {\n"
        "  for (int i = 10; i < 30; i += 2; @tile(4, @outer, @inner)) {\n"
        "    if (i == 12) put(out + 1, i);\n"
        "    if (i == 26) AT(0) = AT(1);\n"
        "  }\n"
        "}\n"
    )
    program = """if True:
        import sys, numpy, okl_py as okl
        try:
            okl.buildKernel("k.okl", "k")(numpy.zeros(2, "i"))
        except okl.CheckError as error:
            print(error, "okl_py.translation.one_kernel" in sys.modules, sep="\\n")"""
    expected = """\
k.okl:6:26: error: kernel 'k': race: the iteration (i = 26) reads out[1], and no barrier orders that with another \
iteration's access
    if (i == 26) AT(0) = AT(1);
                         ^~
k.okl:2:15: note: expanded from macro 'AT'
#define AT(i) out[i]
              ^~~
put.h:2:2: note: the iteration (i = 12) writes it here
\t*p = x;
\t^
k.okl:5:18: note: within this call of 'put'
    if (i == 12) put(out + 1, i);
                 ^~~
"""
    for translated in (True, False):
        result = toolchains.run(sys.executable, "-c", program, cwd=tmp_path, env={"OKL_MODE": "Check"})
        assert result.stdout.replace(f"{tmp_path}/", "") == f"{expected}{translated}\n"


@pytest.fixture
def shift(check):
    return build(check, "INNER if (g * 64 + t < n) out[I] = in[I] + 1;")


def test_faulty_write_is_not_carried_out_and_the_kernel_runs_again(shift):
    n, data, out = planted.arguments()
    assert "writes out[100], but 'out' has 100 elements" in report(shift, n, data, out[:100])
    np.testing.assert_array_equal(out, np.where(data < 100, data + 1, -1))
    shift(n, data, out)
    np.testing.assert_array_equal(out, data + 1)


def test_racing_write_is_not_carried_out_and_earlier_updates_happen_once(check):
    n, data, out = planted.arguments()
    report(build(check, "INNER out[t] += 10;"), n, data, out)
    np.testing.assert_array_equal(out, np.where(data < 64, 9, -1))


def test_slice_of_memory_has_its_own_bounds(check, shift):
    n, data, out = planted.arguments()
    assert "reads in[50], but 'in' has 50 elements" in report(shift, n, check.malloc(data)[10:60], check.malloc(out))


def test_shorter_of_two_arrays_that_start_together_has_its_own_bounds(shift):
    n, data, _ = planted.arguments()
    assert "writes out[1], but 'out' has 1 element\n" in report(shift, n, data, data[:1])


def test_none_and_empty_arguments(shift):
    n, data, out = planted.arguments()
    shift(0, None, None)
    assert "reads through 'in', which is null" in report(shift, n, None, out)
    assert "writes out[0], but 'out' has 0 elements" in report(shift, n, data, out[:0])


def test_race_through_overlapping_arguments(check, shift):
    memory = check.malloc(np.arange(200, dtype=np.int32))
    shift(192, memory, memory)
    text = report(shift, 192, memory[1:], memory)
    assert "race: the iteration (g = 0, t = 1) writes out[1]" in text
    assert "the iteration (g = 0, t = 0) reads it here" in text


def test_race_between_accesses_of_different_widths(check):
    kernel = build(check, "INNER { if (t == 0) ((char *) out)[4 * g + 2] = 1; if (t == 1) out[9 + g] = out[g]; }")
    assert "race: the iteration (g = 0, t = 1) reads out[0]" in report(kernel)


def test_positions_on_every_axis_are_told_apart(check):
    source = """
    @kernel void k(const int n, const int wrap, int *out) {
      for (int g = 0; g < 1; ++g; @outer)
        for (int z = 0; z < 2; ++z; @inner)
          for (int y = 0; y < n; ++y; @inner)
            for (int x = n; x > 0; --x; @inner) out[((z * n + y) * n + x - 1) % wrap] = x + 10 * y + 100 * z;
    }"""
    for props in ({}, {"specialize": True}):
        kernel = check.buildKernelFromString(source, "k", props)
        kernel(3, 18, np.zeros(18, np.int32))
        for wrap, second in ((3, "z = 0, y = 1"), (9, "z = 1, y = 0")):
            text = report(kernel, 3, wrap, np.zeros(18, np.int32))
            assert f"(g = 0, {second}, x = 3) writes out[2]" in text
            assert "(g = 0, z = 0, y = 0, x = 3) writes it here" in text


def test_equal_values_warn_once_and_the_launch_completes(check, capfd):
    body = """
    @shared int size;
    INNER {
      size = n;
      out[I] += size;
      if (g + t == 0) printf("once\\n");
    }"""
    kernel, (n, data, out) = build(check, body), planted.arguments()
    with pytest.warns(okl.OklWarning) as caught:
        kernel(n, data, out)
        kernel(n, data, out)
    (text,) = [str(warning.message) for warning in caught]
    assert re.match(r"<string>:8:7: warning: race of equal values: the iteration \(g = 0, t = 1\) writes size,", text)
    assert "<string>:8:7: note: the iteration (g = 0, t = 0) writes it here" in text
    np.testing.assert_array_equal(out, n - 1 + n)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "once\n" * 2


def test_equal_values_between_blocks_warn(check):
    kernel = build(check, "INNER if (t == 0) out[0] = n;\n INNER if (t > 0) out[I] = out[0];")
    with pytest.warns(okl.OklWarning, match=r"race of equal values: the iteration \(g = 1, t = 0\) writes out\[0\]"):
        kernel(*planted.arguments())


@pytest.mark.parametrize(
    "body",
    [
        "INNER { out[0] = 1; if (g == 1 && t == 5) out[0] = 2; }",
        "INNER out[0] = max(out[0], 7);",
        "INNER { if (t == 0) out[g] = out[g] + 1; else out[g] = 0; }",
        "INNER { if (t < 2) out[g] = 1; else out[I + 1 - g] = out[g]; }",
    ],
)
def test_equal_values_do_not_hide_a_real_race(body, check):
    assert ": race: " in report(build(check, body))


def test_threads_check_at_once(check, shift):
    def attempt(size):
        n, data, out = planted.arguments()
        return report(shift, n, data, out[:size])

    with ThreadPoolExecutor(4) as pool:
        for size, text in enumerate(pool.map(attempt, range(100))):
            assert f"writes out[{size}]," in text


def test_the_manuals_report_is_real(check, capsys):
    page = (toolchains.ROOT / "docs/debugging.md").read_text(encoding="utf-8")
    program, printed = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    exec(program, {})
    assert capsys.readouterr().out == printed


def test_launch_beyond_the_checkers_limits_is_refused(check):
    source = """
    void set(int *p) { *p = 1; }
    @kernel void k(const int n) {
      for (int g = 0; g < 3; ++g; @outer) { @exclusive int e; for (int t = 0; t < n; ++t; @inner) set(&e); }
    }"""
    kernel = check.buildKernelFromString(source, "k")
    for size, problem in ((70_000, "too large to check"), (2**21 + 1, "this device allows 2097152")):
        with pytest.raises(okl.LaunchError, match=problem):
            kernel(size)
    kernel(49_000)
