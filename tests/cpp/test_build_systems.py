"""`okl translate --launcher` and `--depfile`, and the CMake example."""

import os
import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl
from okl_py.cli import main
from tests.cpp.programs import compiler_for
from tests.support import toolchains
from tests.support.cases import FOLDER

pytestmark = pytest.mark.long

ADD = toolchains.ROOT / "examples/add.okl"


def _edit(path, old, new, after):
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(max(path.stat().st_mtime_ns, after.stat().st_mtime_ns + 1),) * 2)


def _configured(tmp_path, *flags):
    """The example, in a folder whose name a dependency file must escape."""
    source, build = shutil.copytree(toolchains.ROOT / "examples/cmake", tmp_path / "my project"), tmp_path / "the build"
    cmake = toolchains.program("cmake")
    toolchains.run(cmake, "-S", source, "-B", build, f"-DOKL_COMMAND={sys.executable};-m;okl_py", *flags)
    return source, build / "squares", lambda: toolchains.run(cmake, "--build", build).stdout


@pytest.mark.parametrize(
    ("tool", "generator", "mode"), [("make", "Unix Makefiles", "Serial"), ("ninja", "Ninja", "OpenMP")]
)
def test_cmake_translates_again_when_an_include_changes(tmp_path, tool, generator, mode):
    toolchains.program(tool)
    source, program, build = _configured(tmp_path, "-G", generator, f"-DOKL_MODE={mode}")
    assert "Translating" in build()
    assert int(toolchains.run(program).stdout) == sum(i**2 for i in range(1001))
    assert "Translating" not in build()
    _edit(source / "term.h", "x * x", "x * x * x", after=program)
    assert "Translating" in build()
    assert int(toolchains.run(program).stdout) == sum(i**3 for i in range(1001))


def test_cmake_builds_for_cuda(tmp_path):
    compiler = f"-DCMAKE_CUDA_COMPILER={toolchains.program('nvcc')}"
    _, program, build = _configured(tmp_path, "-DOKL_MODE=CUDA", "-DCMAKE_CUDA_ARCHITECTURES=80", compiler)
    build()
    assert b"_occa_terms_0" in program.read_bytes()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a b#$.h").write_text('#include "deep.h"\n')
    Path("include").mkdir()
    Path("include/deep.h").write_text("\n")
    Path("one.okl").write_text(f'#include "a b#$.h"\n{ADD.read_text()}')
    Path("two.okl").write_text(ADD.read_text())


def test_make_follows_the_depfile(project):
    def is_fresh():
        return not toolchains.run(toolchains.program("make"), "-q", "one.cu", check=False).returncode

    def translate():
        assert main(["translate", "-m", "CUDA", "-I", "include", "one.okl", "-o", "one.cu", "--depfile", "one.d"]) == 0

    Path("Makefile").write_text("include one.d\none.cu:\n\tfalse\n")
    for changed in map(Path, ["one.okl", "a b#$.h", "include/deep.h"]):
        translate()
        assert is_fresh()
        os.utime(changed, (Path("one.cu").stat().st_mtime + 10,) * 2)
        assert not is_fresh()
        os.utime(changed, (0, 0))
    Path("include/deep.h").unlink()
    assert toolchains.run("make", "-n", "one.cu").stdout == "false\n"


def test_each_output_has_its_own_rule(project):
    Path("out").mkdir()
    assert main(["translate", "-l", "-I", "include", "one.okl", "two.okl", "-o", "out", "--depfile", "all.d"]) == 0
    first, second = Path("all.d").read_text().replace(" \\\n ", "").splitlines()[:2]
    assert first.startswith("out/one_launcher.cpp: one.okl ")
    assert first.endswith("include/deep.h")
    assert second == "out/two_launcher.cpp: two.okl"


@pytest.mark.parametrize("flags", [["--depfile", "x.d"], ["-o", "x", "--depfile", "./x"], ["--launcher-language", "c"]])
def test_a_wrong_call_exits_with_2(project, flags):
    with pytest.raises(SystemExit, match="2"):
        main(["translate", "two.okl", *flags])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["two.okl", "-o", "x", "--depfile", "two.okl"], "is one of the inputs"),
        (["one.okl", "-o", "x", "--depfile", "x.d"], "deep.h"),
        (["two.okl", "-o", "x\ny", "--depfile", "x.d"], "no way to name"),
    ],
)
def test_a_fault_writes_nothing(project, capsys, arguments, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert main(["translate", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("mode", "flags", "name", "language"),
    [
        ("CUDA", ["-l"], "add_launcher.cu", "c++"),
        ("HIP", ["--launcher"], "add_launcher.hip", "c++"),
        ("OpenCL", ["--launcher-language", "c++"], "add_launcher.cpp", "c++"),
        ("dpcpp", ["-l"], "add_launcher.cpp", "c++"),
        ("CUDA", ["-l", "--launcher-language", "python"], "add_launcher.py", "python"),
    ],
)
def test_the_launcher_is_named_for_its_language(tmp_path, mode, flags, name, language):
    assert main(["translate", "-m", mode, *flags, str(ADD), "-o", str(tmp_path)]) == 0
    text = (tmp_path / name).read_text()
    assert text == okl.translate_file(ADD, mode).launcher(language)
    assert ("def addVectors(" if language == "python" else "const char *okl_launch_addVectors(") in text


def test_an_unknown_language_is_refused():
    with pytest.raises(okl.TranslationError, match="not 'fortran'"):
        okl.translate_file(ADD, "CUDA").launcher("fortran")


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL", "Serial", pytest.param("SYCL", marks=pytest.mark.sycl)])
def test_outputs_compile_as_they_are_without_warnings(tmp_path, mode):
    """Two files' outputs in one, with nothing around them."""
    paths = [toolchains.ROOT / "examples/heat.okl", FOLDER / "launcher-helper-in-bound.okl"]
    translations = [okl.translate_file(path, mode) for path in paths]
    (tmp_path / "all.cpp").write_text("".join(t.source * (mode != "OpenCL") + t.launcher() for t in translations))
    command, environment = compiler_for(mode, "all.cpp")
    strict = ["-Werror", "all-warnings"] if mode == "CUDA" else ["-Wall", "-Werror", "-Wno-unknown-pragmas"]
    toolchains.run(*command, *strict, "-c", cwd=tmp_path, env=environment)
    assert b"okl_launch_step" in (tmp_path / "all.o").read_bytes()


def test_a_surplus_argument_does_not_compile():
    translation = okl.translate_file(FOLDER / "launcher-surplus-argument.okl", "Serial")
    text = f"{translation.source}{translation.launcher()}void f(int *out) {{ okl_launch_k(out, out); }}"
    result = toolchains.run(toolchains.program("g++"), "-fsyntax-only", "-xc++", "-", input=text, check=False)
    assert "too many arguments" in result.stderr


VECTOR_PROJECT = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.21)
project(app CXX)
include(okl.cmake)
add_executable(app main.cpp)
target_compile_options(app PRIVATE -O2 -march=x86-64-v3)
okl_add_kernels(app Serial rows.okl -k "{simd: true, arch: 'avx2'}")
""",
    "rows.okl": """@kernel void rows(const int n, @restrict const double *x, @restrict double *y) {
  for (int e = 0; e < n; ++e; @outer)
    for (int i = 0; i < 10; ++i; @inner) {
      double sum = 0;
      for (int j = 0; j < 7; ++j) sum += x[10 * j + i] * x[10 * e + j];
      y[10 * e + i] = sum;
    }
}""",
    "main.cpp": r"""#include <cstdio>
#include "rows.kernels.inc"
#include "rows.launchers.inc"
int main() {
  double x[70], y[70];
  for (int at = 0; at < 70; ++at) x[at] = 1.0 / (at + 1);
  if (okl_launch_rows(7, x, y)) return 1;
  for (const double value : y) printf("%.17g\n", value);
}""",
}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target is x86")
def test_cmake_passes_on_a_request_for_vectors(tmp_path):
    """The results are those of the Serial mode, to the bit."""
    if toolchains.device("Serial")._driver.arch == "sse2":
        pytest.skip("this processor has no AVX2")
    shutil.copy(toolchains.ROOT / "examples/cmake/okl.cmake", tmp_path)
    for name, text in VECTOR_PROJECT.items():
        (tmp_path / name).write_text(text)
    cmake, build = toolchains.program("cmake"), tmp_path / "build"
    toolchains.run(cmake, "-S", tmp_path, "-B", build, f"-DOKL_COMMAND={sys.executable};-m;okl_py")
    toolchains.run(cmake, "--build", build)
    (translated,) = build.rglob("rows.kernels.inc")
    assert "vector_size(32)" in translated.read_text()
    x, y = 1 / np.arange(1, 71), np.zeros(70)
    toolchains.device("Serial").buildKernel(tmp_path / "rows.okl", "rows", {"optimize": False})(7, x, y)
    assert list(map(float, toolchains.run(build / "app").stdout.split())) == list(y)
