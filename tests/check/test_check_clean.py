"""The Check mode raises no false alarm, and computes what Serial does."""

import runpy
import sys

import numpy as np
import pytest

import okl_py as okl
from tests.support import planted, toolchains
from tests.support.cases import cases
from tests.support.planted import SOUND, sound

pytestmark = pytest.mark.long

EXAMPLES = toolchains.ROOT / "examples"
LANGUAGE = {
    "pointers-compared-and-cast": sound(
        """
        INNER {
          const int *again = (const int *) (size_t) (in + t), *none = 0;
          out[I] = *again + (again == in + t) + (again - in) + !none + (in != 0) + (size_t) in % 4 + (bool) again;
        }"""
    ),
    "pointers-swapped-on-host": sound(
        "INNER to[I - 8] = from[I + 1];",
        host="const int *from = n > 0 ? in - 1 : out; int *to = out + 8;",
    ),
    "pointers-in-memory": sound(
        """
        @shared const int *rows[64];
        @exclusive int *mine;
        INNER { rows[t] = in + t; mine = &out[I]; }
        INNER *mine = *rows[63 - t];"""
    ),
    "helpers": sound(
        """
        @exclusive int e[2];
        INNER { int r[3] = {1, 2, t}; set(e[0], total(r, 3)); set(e[1], twice(g + 1)); }
        INNER e[0] += make(t).v[t % 2] + total(make(g).v, 2) + "abc"[t % 4];
        INNER larger(out[I], e[1]) = e[0] + total(weights, 2);""",
        helpers="""
            typedef struct { int v[2]; } two;
            two make(int x) { two made = {{x, -x}}; return made; }
            int total(const int *p, int count) { return count ? p[0] + total(p + 1, count - 1) : 0; }
            int twice(const int &x) { return 2 * x; }
            void set(int &x, int value) { x = value; }
            int &larger(int &a, int &b) { return *(-a < b ? &a : &b); }""",
        host="int weights[2] = {n, 2};",
    ),
    "structs-with-padding": sound(
        """
        @shared item s[64];
        @exclusive item e;
        INNER { e.tag = t; e.x = g; s[t] = e; }
        INNER { const item other = s[63 - t]; volatile int *v = &out[I]; *v = other.tag + other.x; *v /= 2; }""",
        helpers="typedef struct { char tag; double x; } item;",
    ),
    "written-by-libraries": sound(
        """
        @shared float s[64], c[64];
        @exclusive int exponent, copied;
        INNER { sincos(0.0f, &s[t], c + t); frexp(1.0 + t, &exponent); memcpy(&copied, in + t, 4); }
        INNER out[I] = s[63 - t] + c[0] + exponent + copied;"""
    ),
    "division": sound(
        """
        INNER {
          const unsigned all = -1;
          int x = in[I];
          x /= t + 1, x %= (short) 7 + g;
          out[I] = x + 0x80000000U / all + (long) (-2147483647 - 1) / (t - t - 1) % 5 + (1.0 / (t - t) > 0) + t / -1;
        }"""
    ),
    "jumps": sound(
        """
        INNER {
          if (t % 2) goto last;
          int r[2] = {t, g};
          switch (t % 4) { case 0: out[I] = r[0]; continue; default: out[I] = r[1]; }
          last: out[I] += 1;
        }"""
    ),
    "large-variables": sound(
        """
        @shared int s[64][1024];
        @exclusive int e[1024];
        INNER for (int k = 0; k < 1024; ++k) s[t][k] = e[k] = k + t;
        INNER out[I] = s[63 - t][1000] + e[t];"""
    ),
    "warp-barrier-within-warps": sound(
        """
        @shared int s[64];
        INNER s[t] = in[I];
        @barrier("warp");
        INNER out[I] = s[t ^ 31] + s[t & 32];
        @barrier("warp");
        INNER s[t] = 0;""",
        props={"okl/add_barriers": False},
    ),
}


@pytest.fixture
def check():
    return toolchains.device("Check")


@cases()
def test_conformance_case(case, check):
    case.run(check)


@pytest.mark.parametrize("name", [*SOUND, *LANGUAGE])
def test_sound_kernel_gives_what_serial_does(name, check, serial):
    ours, theirs = planted.arguments(), planted.arguments()
    (SOUND | LANGUAGE)[name].build(check)(*ours)
    (SOUND | LANGUAGE)[name].build(serial)(*theirs)
    assert (ours[-1] != -1).any()
    np.testing.assert_array_equal(ours[-1], theirs[-1])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, check, monkeypatch, capsys):
    monkeypatch.setenv("OKL_MODE", "Check")
    if "mpi4py" in path.read_text():  # MPI is not to be started in this process.
        if toolchains.run(sys.executable, "-c", "from mpi4py import MPI", check=False).returncode:
            toolchains.absent("mpi4py or MPI is not installed")
        result = toolchains.run(sys.executable, path)
        assert "Check" in result.stdout and "warning" not in result.stderr
    else:
        monkeypatch.setattr(sys, "argv", [str(path)])
        runpy.run_path(str(path), run_name="__main__")
        assert "Check" in capsys.readouterr().out


def test_barrier_in_a_loop_that_all_run_equally_often(check):
    """Only a GPU runs this too: that the trip count is the same for all shows at run time."""
    body = """
    @shared int s[64];
    INNER {
      int x = t;
      for (int k = 0; k < in[g + 1]; ++k) {
        s[t] = x;
        @barrier();
        x = s[(t + 1) % 64];
        @barrier();
      }
      out[I] = x;
    }"""
    n, data, out = planted.arguments()
    sound(body).build(check)(n, data, out)
    np.testing.assert_array_equal(out, (data % 64 + data // 64 + 1) % 64)


def test_barrier_in_a_partial_tile(check):
    source = """
    @kernel void k(const int n, int *x, int *y) {
      for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) { x[i] = i; @barrier(); y[i] = x[i - i % 8]; }
    }"""
    x, y = np.zeros((2, 13), np.int32)
    check.buildKernelFromString(source, "k")(13, x, y)
    np.testing.assert_array_equal(y, np.arange(13) // 8 * 8)


def test_pointer_stored_in_an_argument_is_an_address(check):
    source = """
    typedef struct { int tag, *p; } link;
    @kernel void k(int *x, link *links, size_t *raw) {
      for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) {
        const link made = {i, x + i};
        if (i % 2) links[i] = made; else links[i].p = made.p;
        raw[i] = (size_t) &x[i];
      }
      for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) *links[3 - i].p = i;
    }"""
    kernel = check.buildKernelFromString(source, "k")
    x, links, raw = np.zeros(4, np.int32), np.zeros(4, kernel.dtypes["links"]), np.zeros(4, np.uint64)
    kernel(x, links, raw)
    assert list(x) == [3, 2, 1, 0]
    assert list(links["p"]) == list(raw) == [x.ctypes.data + 4 * at for at in range(4)]


def test_native_kernel_runs_unchecked(check):
    x = np.zeros(1, np.int32)
    check.buildKernelFromString('extern "C" void k(int *x) { *x = 5; }', "k", {"okl/enabled": False})(x)
    assert x[0] == 5


def test_translation_of_several_kernels_compiles(tmp_path):
    text = "\n".join(path.read_text() for path in sorted(EXAMPLES.glob("*.okl")))
    (tmp_path / "k.cpp").write_text(okl.translate(text, "Check").source)
    compiler = toolchains.program("clang++-15", "clang++", "g++")
    toolchains.run(compiler, "-std=c++17", "-Werror", "-fsyntax-only", tmp_path / "k.cpp")
