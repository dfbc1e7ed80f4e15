"""The command, the process that it becomes, and an OCCA that we cannot work with."""

import os
import shlex
import shutil
import signal
import sys

import pytest

from okl_py.cli import main
from tests.occa.conftest import HERE, arrays, compile, link_stand_in, linking
from tests.support import toolchains

pytestmark = pytest.mark.long

ONE = """@kernel void one(double *x) {
  for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) x[i] = 1;
}"""
NONE = "okl run: warning: no kernel was built by okl_py: the program loaded no shared libocca\n"


def test_streams_arguments_and_status_are_the_programs():
    script = 'cat; echo "$@" >&2; exit 7'
    result = toolchains.okl_command("run", "--", "bash", "-c", script, "-", "--check", "--", input="in", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", f"--check --\n{NONE}")


def test_signals_are_the_programs():
    show = "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"
    assert toolchains.okl_command("run", *show).stdout == toolchains.run(*show).stdout
    assert toolchains.okl_command("run", "sh", "-c", "kill -TERM $$", check=False).returncode == -signal.SIGTERM


def test_a_python_without_memfd_create_runs_a_program():
    """conda-forge's Python is one."""
    code = "import os; vars(os).pop('memfd_create', None); from okl_py.cli import main; main(['run', 'bash', '-c', ''])"
    assert toolchains.run(sys.executable, "-c", code).stderr == NONE


def test_a_program_that_is_not_there():
    result = toolchains.okl_command("run", "--", "./no-such-program", check=False)
    assert (result.returncode, "cannot run './no-such-program'" in result.stderr) == (127, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a program"),
        (["--env", "--", "true"], "--env runs no program"),
        (["--check", "--profile", "--env"], "not allowed with"),
        (["-k", "specialize: true", "--env"], "cannot set 'specialize'"),
        (["--suppressions", "known", "--env"], "--suppressions needs --check"),
        (["--check", "--trace", "t.json", "--env"], "--trace needs --profile"),
        (["--profile", "--profile-from", "step:0", "--env"], "--profile-from takes seconds"),
        (["-k", "modes: {CUDA: {compiler_flags: '-O1'}}", "--env"], "OCCA runs the compiler"),
    ],
)
def test_a_wrong_call(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    assert message in capsys.readouterr().err


def test_a_wrong_property_is_an_error_before_the_program_starts(capsys):
    assert main(["run", "-k", "pack: -1", "--env"]) == 1
    assert "'pack' must be" in capsys.readouterr().err


def test_a_script_is_not_blamed_for_the_kernels_of_its_children(stand_in):
    stand_in.write(ONE)
    script = f"{shlex.join(map(str, stand_in.command('[1] one()')))}; exit $?"
    result = stand_in.start(sys.executable, "-m", "okl_py", "run", "--strict", "bash", "-c", script)
    assert (arrays(result), result.stderr) == ([[1]], "")


def test_a_libocca_that_is_opened_privately(stand_in, stand_in_build, tmp_path):
    stand_in.write(ONE)
    compile(tmp_path, "-shared", stand_in_build / "program.o", "-o", "plugin.so", *linking(stand_in_build), "-locca")
    words = [str(word).encode() for word in stand_in.command("[1] one()")]
    code = f"import ctypes; ctypes.CDLL('./plugin.so').main({len(words)}, (ctypes.c_char_p * {len(words)})(*{words}))"
    result = stand_in.start(sys.executable, "-m", "okl_py", "run", "--strict", sys.executable, "-c", code)
    assert (arrays(result), result.stderr) == ([[1]], "")


def test_a_library_keeps_the_cpp_runtime_of_its_own_run_path(stand_in, stand_in_build, tmp_path):
    """The program itself is in C, as it might be in Fortran or Python, so only its library asks for that runtime."""
    stand_in.write(ONE)
    (toolchain := tmp_path / "toolchain").mkdir()
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(toolchains.run(toolchains.program("c++"), f"-print-file-name={name}").stdout.strip(), toolchain)
    libraries = *linking(toolchain), *linking(stand_in_build), "-locca"
    compile(
        tmp_path,
        "-shared",
        "-Dmain=solve",
        f"-I{HERE}/stand_in",
        HERE / "program.cpp",
        "-o",
        "libsolver.so",
        *libraries,
    )
    stand_in.write(
        """#include <stdio.h>
        int solve(int, char **) __asm__("_Z5solveiPPc");
        int main(int count, char **words) {
          const int status = solve(count, words);
          FILE *const maps = fopen("/proc/self/maps", "r");
          for (int c; (c = getc(maps)) != EOF;) putchar(c);
          return status;
        }""",
        "main.c",
    )
    toolchains.run(toolchains.program("cc"), "main.c", "-o", "main", *linking(tmp_path), "-lsolver", cwd=tmp_path)
    stand_in.path = tmp_path / "main"
    result = stand_in.run("[1] one()", "--strict")
    runtimes = [line.split()[-1] for line in result.stdout.splitlines() if "libstdc++" in line or "libgcc_s" in line]
    assert (arrays(result), set(map(os.path.dirname, runtimes))) == ([[1]], {str(toolchain)})


def test_a_library_that_cannot_be_loaded_leaves_the_kernels_to_occa(stand_in, tmp_path):
    """That is what happens where the program's libstdc++ is older than our compiler's."""
    stand_in.write(ONE)
    settings = {"OKL_CACHE_DIR": str(tmp_path / "okl")}
    toolchains.okl_command("run", "--env", env=settings)
    (library,) = (path for path in (tmp_path / "okl").glob("*/libokl-*.so") if "loader" not in path.name)
    library.write_bytes(b"")
    lenient = stand_in.run("[1] one() [1] one()", env=settings)
    assert (lenient.stdout.count("theirs"), lenient.stderr.count("set OKL_CXX")) == (2, 1)
    strict = stand_in.run("[1] one()", "--strict", env=settings, check=False)
    assert (strict.returncode, strict.stdout, "cannot load our library" in strict.stderr) == (1, "", True)


def build_sanitized(program, *sources):
    """program.cpp again, with AddressSanitizer."""
    root = os.environ.get("OKL_TEST_OCCA")
    headers, libraries = (
        (f"{root}/include", f"{root}/lib") if program.is_real else (HERE / "stand_in", program.path.parent)
    )
    flags = "-fsanitize=address", f"-I{headers}", "-o", "sanitized"
    compile(program.folder, HERE / "program.cpp", *sources, *flags, *linking(libraries), "-locca")
    program.path = program.folder / "sanitized"
    program.write(ONE)


def test_a_program_with_address_sanitizer(program):
    build_sanitized(program)
    for flag in ("--strict", "--check"):
        assert arrays(program.run("[1] one()", flag, env={"ASAN_OPTIONS": "detect_leaks=0"})) == [[1]]
    script = f"ASAN_OPTIONS=detect_leaks=0 {shlex.join(map(str, program.command('[1] one()')))}"
    assert arrays(program.start(sys.executable, "-m", "okl_py", "run", "--strict", "bash", "-c", script)) == [[1]]


def test_a_program_with_its_own_defaults_for_address_sanitizer(stand_in):
    stand_in.write('extern "C" const char *__asan_default_options() { return "detect_leaks=0"; }', "defaults.cpp")
    build_sanitized(stand_in, "defaults.cpp")
    assert arrays(stand_in.run("[1] one()", "--strict")) == [[1]]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("version", "has the version '3.1.0', and we know only"),
        ("symbol", "lacks a symbol that we need, _ZN4occa6kernel9clearArgsEv"),
        ("symbolic", "perhaps for -Bsymbolic"),
        ("static", "has OCCA linked statically"),
    ],
)
def test_an_occa_that_we_cannot_work_with(kind, message, stand_in, stand_in_build, tmp_path):
    stand_in.write(ONE)
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_VERSION": "3.1.0" if kind == "version" else "2.0.0"}
    if kind == "symbol":
        stand_in.write("{ local: *clearArgs*; };", "hidden.map")
        link_stand_in(stand_in_build, tmp_path, "-Wl,--version-script=hidden.map")
    elif kind == "symbolic":
        link_stand_in(stand_in_build, tmp_path, "-Wl,-Bsymbolic")
    elif kind == "static":
        stand_in.path = tmp_path / "static"
        objects = stand_in_build / "program.o", stand_in_build / "occa.o"
        compile(tmp_path, "-s", *objects, "-o", "static", *linking(stand_in_build), "-ldrivers", "-lOpenCL", "-ldl")
    lenient = stand_in.run("[1] one() [1] one()", env=settings)
    assert (lenient.stdout.count("theirs"), lenient.stderr.count(message)) == (2, 1)
    strict = stand_in.run("[1] one()", "--strict", env=settings, check=False)
    assert (strict.returncode, strict.stdout, message in strict.stderr) == (1, "", True)
