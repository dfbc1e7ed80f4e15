"""The command, the process that it becomes, and an OCCA that we cannot work with."""

import shlex
import signal
import sys

import pytest

from okl_py.cli import main
from tests import toolchains
from tests.occa.conftest import arrays, compile, link_stand_in, linking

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


def test_a_program_that_is_not_there():
    result = toolchains.okl_command("run", "--", "./no-such-program", check=False)
    assert (result.returncode, "cannot run './no-such-program'" in result.stderr) == (127, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a program"),
        (["--env", "--", "true"], "--env runs no program"),
        (["--check", "--profile", "--env"], "not allowed with"),
        (["-k", "autotune: true", "--env"], "cannot set 'autotune'"),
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
