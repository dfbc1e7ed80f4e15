"""The output never relies on the sign of plain `char`, which is unsigned on Arm hosts."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.cpp.programs import Program
from tests.support import toolchains
from tests.support.cases import CASES

CASE = next(case for case in CASES if case.name == "syntax-char-is-signed")
TEXT = r"""@kernel void k(const char *name, const int n, int *out) {
  const char *words[2] = {"zero", "one"};
  const char narrow = n * 0.5;
  printf("%s %s %d\n", "host", words[n < 0], narrow);
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
    char *word = "no";
    if (!i) word = "yes";
    const char (*whole)[3] = &"\xffz";
    printf("%s %s %s\n", "device", name, word);
    out[0] = (*whole)[i];
    out[1] = sizeof("four") + sizeof('a' + name[0]);
  }
}"""


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "SYCL", "OpenMP", "Serial"])
def test_kernels_have_no_plain_char(mode):
    for translation in (okl.translate_file(CASE.path, mode), okl.translate(TEXT, mode)):
        assert "signed char" in translation.source
        assert not re.search(r"(?<!signed )\bchar\b", translation.source)


def test_nvrtc_and_hipcc_take_the_strings(tmp_path):
    source = CASE.path.read_text() + TEXT.replace("void k", "void text")
    assert "ld.global.s8" in toolchains.compile_cuda(okl.translate(source, "CUDA").source).ptx
    assert "_occa_text_0" in toolchains.compile_hip(okl.translate(source, "HIP").source, tmp_path)


def test_launchers_are_right_where_char_is_unsigned(tmp_path):
    program, arguments, out = Program("Serial", tmp_path), CASE.arguments(), np.zeros(2, np.int32)
    program.add(CASE.path)
    program.call("k", *arguments.values())
    program.add(TEXT)
    call = program.call("k", np.frombuffer(b"name\0", np.int8).copy(), -200, out)
    program.run("-funsigned-char")
    CASE.verify(arguments)
    assert (call.error, call.printed) == ("", "host one -100\ndevice name yes\n")
    assert out.tolist() == [-1, 9]


def test_a_launcher_is_declared_with_plain_char(tmp_path):
    translation = okl.translate_file(CASE.path, "Serial")
    (tmp_path / "k.cpp").write_text(translation.source + translation.launcher())
    (tmp_path / "main.cpp").write_text("""const char *okl_launch_k(const char *c, char by, int *out);
    int main() { int out[12]; return okl_launch_k("\\377abc", -3, out) || out[0] != -4; }""")
    toolchains.run(toolchains.program("g++"), "-std=c++17", "-funsigned-char", "k.cpp", "main.cpp", cwd=tmp_path)
    toolchains.run(tmp_path / "a.out")


@pytest.mark.parametrize("mode", ["Serial", "Check"])
def test_the_backends_own_functions_take_and_give_plain_char(mode, monkeypatch):
    source = """@kernel void k(const char *digits, long *out) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
        const char *value = getenv("OKL_TEST_VALUE"), *either = i ? digits : getenv("OKL_TEST_VALUE");
        out[0] = atol(digits) + atol(value) + atol(either);
        out[1] = getenv("OKL_TEST_VALUE") == value && value == getenv("OKL_TEST_VALUE");
      }
    }"""
    monkeypatch.setenv("OKL_TEST_VALUE", "200")
    out = np.zeros(2, np.int64)
    toolchains.device(mode).buildKernelFromString(source, "k")(np.frombuffer(b"34\0", np.int8), out)
    assert out.tolist() == [434, 1]
