"""Our entries in OCCA's cache: what rebuilds, what does not, and what is left to OCCA."""

import errno
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from okl_py import OklError, limits
from okl_py.occa import preloading, server
from okl_py.occa.fields import packed
from okl_py.occa.translating import TranslationRequest, _options
from tests.occa.conftest import arrays
from tests.support import toolchains

pytestmark = pytest.mark.long

FILL = """#include "value.h"
@kernel void fill(double *x) {
  for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) x[i] = VALUE;
}"""
# The stand-in's own translation prints "theirs". The real one's computes, and can tell by a macro of ours.
WHOSE = """@kernel void whose(double *x) {
  for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) {
#ifdef OURS
    x[i] = 1;
#endif
  }
}"""
REFUSED = """#include "value.h"
@kernel void fill(double *x) {
  for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) { x[i] = 5; VALUE; }
}"""
NO_PYTHON = {"PYTHONHOME": "/nowhere"}


def exported(program, *flags):
    """The settings of `--env`, as a shell reads them."""
    exports = program.start(sys.executable, "-m", "okl_py", "run", *flags, "--env").stdout
    return dict(shlex.split(line)[1].split("=", 1) for line in exports.splitlines())


@pytest.mark.parametrize("words", ["[1] whose()", "text [1] whose()"])
def test_our_entries_and_occas_never_meet(program, words):
    program.write(WHOSE)
    ours = exported(program, "-D", "OURS")
    assert [arrays(program.alone(words, env=env)) for env in ({}, ours, {}, ours)] == [[[0]], [[1]], [[0]], [[1]]]


def test_an_edit_rebuilds_and_a_warm_start_needs_no_python(program):
    (program.folder / "far").mkdir()
    program.write(FILL)
    settings = exported(program, "--strict") | {"OCCA_INCLUDE_PATH": str(program.folder / "far")}

    def filled(**more):
        return arrays(program.alone("[1] fill()", env=settings | more))[0][0]

    program.write("#define VALUE 1", "far/value.h")
    assert (filled(), filled(**NO_PYTHON)) == (1, 1)
    program.write("#define VALUE 2", "far/value.h")
    failed = program.alone("[1] fill()", env=settings | NO_PYTHON, check=False)
    assert (failed.returncode, "cannot get an answer from okl_py" in failed.stderr) == (1, True)
    assert filled() == 2
    program.write("#define VALUE 3", "value.h")  # We would find it first, and OCCA would not.
    unclear = program.alone("[1] fill()", env=settings, check=False)
    assert f"which to us is '{program.folder}/value.h' and to OCCA '{program.folder}/far/value.h'" in unclear.stderr
    (program.folder / "far/value.h").rename(program.folder / "aside.h")
    assert filled() == 3
    (program.folder / "aside.h").rename(program.folder / "far/value.h")
    (program.folder / "value.h").unlink()
    assert filled(**NO_PYTHON) == 2
    for record in (entry / "okl-record" for entry in program.entries()):
        record.write_bytes(record.read_bytes()[:-9])
    assert filled() == 2


@pytest.mark.parametrize(("compiler", "probed"), [("", "g++\n"), ("c++", "c++\n"), ("broken", "")])
def test_the_compiler_is_probed_while_the_server_starts(stand_in, compiler, probed):
    stand_in.write(FILL)
    stand_in.write("", "value.h")
    stand_in.write("", "probed")  # The stand-in adds a line for each probe, and makes none by itself.
    words = "defines/VALUE=4 [1] fill() defines/VALUE=5 [1] fill()"
    for _ in ("cold", "warm"):
        assert arrays(stand_in.run(words, "--strict", env={"OCCA_CXX": compiler, "CXX": ""})) == [[4], [5]]
    assert (stand_in.folder / "probed").read_text() == probed


def test_properties_rebuild_and_the_users_defines_win(program):
    program.write(FILL)
    program.write("", "value.h")
    words = "defines/VALUE=4 [1] fill() defines/VALUE=5 [1] fill()"
    assert arrays(program.run(words)) == [[4], [5]]
    overridden = program.run(words, "-D", "VALUE=6")
    assert (arrays(overridden), overridden.stderr) == ([[6], [6]], "")


def test_a_relative_path_starts_where_the_program_did(program):
    (program.folder / "near").mkdir()
    program.write(FILL)
    settings = exported(program, "--strict") | {"OCCA_INCLUDE_PATH": "near"}
    program.write("#define VALUE 1", "near/value.h")
    for more in ({}, NO_PYTHON):
        assert arrays(program.alone("leave [1] fill()", env=settings | more)) == [[1]]


BACKEND_HEADER = FILL.replace('"value.h"', "<table.h>").replace("VALUE", "value()")


def write_table(program, folder, value):
    """The value is in a second header, which the first includes."""
    (program.folder / folder).mkdir(exist_ok=True)
    program.write('#include "inner.h"\nstatic inline int value(void) { return INNER; }', f"{folder}/table.h")
    program.write(f"#define INNER {value}", f"{folder}/inner.h")


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("Serial", "compiler_flags=-Iinc"),
        ("Serial", "leave compiler_flags=-I.FOLDER/inc"),
        ("OpenCL", "compiler_flags=-Iinc"),
    ],
)
def test_an_edit_of_a_header_that_only_the_compiler_reads_rebuilds(program, mode, words):
    program.write(BACKEND_HEADER)
    settings, words = exported(program, "--strict"), words.replace("FOLDER", str(program.folder))
    for value, more in [(1, {}), (2, {}), (2, NO_PYTHON), (1, NO_PYTHON)]:
        write_table(program, "inc", value)
        assert arrays(program.alone(f"{words} [1] fill()", mode=mode, env=settings | more)) == [[value]]


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_name_of_the_compiler_may_lead_to_a_header(real, by_variable):
    real.write(BACKEND_HEADER)
    settings = exported(real, "--strict") | ({"OCCA_CXX": "c++ -Iinc"} if by_variable else {})
    command = real.command("[1] fill()")
    command[4:4] = [] if by_variable else ["compiler=c++ -Iinc"]
    for value in (1, 2):
        write_table(real, "inc", value)
        assert arrays(real.start(*command, env=settings)) == [[value]]


def test_a_file_that_leaves_no_header_to_the_compiler_does_not_depend_on_its_search_path(stand_in):
    stand_in.write(FILL.replace("VALUE", "sqrt(VALUE)"))
    stand_in.write("#define VALUE 49.0", "value.h")
    settings = exported(stand_in, "--strict")
    for more in ({}, NO_PYTHON | {"CPATH": "elsewhere", "CXX": "c++"}):
        assert arrays(stand_in.alone("[1] fill()", env=settings | more)) == [[7]]


@pytest.mark.parametrize(
    ("variable", "words", "flags"),
    [
        ("CPATH", "", []),
        ("CPLUS_INCLUDE_PATH", "", []),
        ("TABLES", "compiler_flags=-I$TABLES", []),
        ("TABLES", "", ["-I", "$TABLES"]),
        ("HOME", "", ["-I", "~"]),
    ],
)
def test_a_variable_that_leads_to_another_header_rebuilds(stand_in, variable, words, flags):
    stand_in.write(BACKEND_HEADER)
    settings = exported(stand_in, "--strict", *flags) | {"OKL_CACHE_DIR": str(stand_in.folder / "okl")}
    for folder, value in [("first", 1), ("second", 2), ("second", 3)]:
        write_table(stand_in, folder, value)
        result = stand_in.alone(f"{words} [1] fill()", env=settings | {variable: str(stand_in.folder / folder)})
        assert arrays(result) == [[value]]


@pytest.mark.parametrize("cause", ["Permission denied", "is larger than the limit"])
def test_a_failed_read_is_not_stored(program, cause):
    program.write(FILL)
    program.write("#define VALUE 7\n", "value.h")
    header, settings = program.folder / "value.h", exported(program, "--strict")
    if cause == "Permission denied":
        header.chmod(0)
    else:
        os.truncate(header, limits.FILE_BYTES + 1)
    as_a_user = (
        [toolchains.program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if not os.getuid() else []
    )
    refused = program.start(*as_a_user, *program.command("[1] fill()"), env=settings, check=False)
    assert (refused.returncode, cause in refused.stderr, "fault in okl_py" in refused.stderr) == (1, True, False)
    header.chmod(0o644)
    program.write("#define VALUE 7\n", "value.h")
    assert arrays(program.alone("[1] fill()", env=settings)) == [[7]]


def test_a_refusal_ends_with_the_variable_that_caused_it(stand_in):
    stand_in.write(FILL)
    (stand_in.folder / "far").mkdir()
    stand_in.write("#define VALUE 7", "far/value.h")
    settings = exported(stand_in, "--strict", "-I", "$TABLES")
    assert "cannot find the file" in stand_in.alone("[1] fill()", env=settings, check=False).stderr
    assert arrays(stand_in.alone("[1] fill()", env=settings | {"TABLES": str(stand_in.folder / "far")})) == [[7]]


def test_the_programs_flags_reach_our_options(stand_in):
    stand_in.write(FILL)
    stand_in.write("", "value.h")
    assert arrays(stand_in.run("compiler_flags=-DVALUE=7 [1] fill()")) == [[7]]
    request = TranslationRequest("2.0.0", "Serial", "", "k.okl", "", "", "", "", "", "", "")
    own, fast = 'compiler_flags: "-O2"', "-O3 -ffast-math"
    for changes, expected in [
        ({}, False),
        ({"mode": "CUDA", "properties": 'compiler_flags: "--use_fast_math -Xptxas -dlcm=ca"'}, True),
        ({"occa_cxxflags": fast}, True),
        ({"cxxflags": fast}, True),
        ({"occa_cxxflags": fast, "properties": own}, False),
        ({"occa_cxxflags": fast, "properties": own, "occa_version": "1.2.0"}, True),
        ({"occa_cxxflags": fast, "given": "reassociate: false"}, False),
    ]:
        assert _options(request._replace(**changes), {}).reassociate == expected, changes


def test_a_new_okl_py_has_another_library_and_refuses_an_old_one(monkeypatch):
    before, old = preloading._flags(check=False), preloading.identity()
    for module in (preloading, server):
        monkeypatch.setattr(module, "identity", lambda: "newer")
    assert preloading._flags(check=False) != before
    assert "has changed" in server._reply(old.encode(), b"/", b"", b"translate", packed([]))[0]


def test_ranks_that_start_at_once_translate_and_compile_once(program):
    program.write(FILL)
    program.write("#define VALUE 8", "value.h")
    (program.folder / "site").mkdir()
    program.write("open('starts', 'a').write('+')", "site/sitecustomize.py")
    program.write('#!/bin/sh\ncase $1 in *cc1plus) printf c >> starts;; esac\nexec "$@"', "count")
    (program.folder / "count").chmod(0o755)
    settings = exported(program, "--strict") | {"PYTHONPATH": str(program.folder / "site")}
    rank = shlex.join(map(str, [*program.command(""), "compiler_flags=-wrapper ./count", "[1]", "fill()"]))
    result = program.start("sh", "-c", f"{rank} & {rank} & {rank} & {rank} & wait", env=settings)
    assert (arrays(result), result.stderr) == ([[8]] * 4, "")
    assert (len(program.entries()), (program.folder / "starts").read_text()) == (1, "+c")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_stops_while_it_compiles_blocks_nobody(stand_in, fate):
    stand_in.write(FILL)
    stand_in.write("#define VALUE 8", "value.h")
    stand_in.write('#!/bin/sh\n[ -z "$HANG" ] || { echo > hung; cat; exit 1; }\nexec "$@"', "hang")
    (stand_in.folder / "hang").chmod(0o755)
    os.mkfifo(stand_in.folder / "hung")
    settings = exported(stand_in, "--strict") | {"OCCA_CACHE_DIR": str(stand_in.folder / "occa")}
    command = [*map(str, stand_in.command("")), "compiler_flags=-wrapper ./hang", "[1]", "fill()"]
    hanging = os.environ | settings | {"HANG": "1"}
    with subprocess.Popen(command, cwd=stand_in.folder, env=hanging, stdin=subprocess.PIPE) as first:
        try:
            stand_in.start("cat", "hung", timeout=100)
            first.send_signal(fate)
            assert arrays(stand_in.start(*command, env=settings, timeout=100)) == [[8]]
        finally:
            first.kill()


def test_ranks_build_the_library_once(empty_cache, monkeypatch):
    compiled, together = [], threading.Barrier(8)
    monkeypatch.setattr(preloading, "_compiled", lambda name, *_: compiled.append(name) or time.sleep(0.05) or b"")
    with ThreadPoolExecutor(8) as pool:
        loaders = set(pool.map(lambda _: (together.wait(), preloading._loader(check=False))[1], range(8)))
    assert (len(loaders), compiled) == (1, ["library.cpp", "loader.cpp"])


def test_a_library_that_cannot_be_stored_is_a_clear_error(empty_cache, monkeypatch):
    def run_out(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(preloading, "_compiled", lambda *_: b"")
    monkeypatch.setattr("pathlib.Path.write_bytes", run_out)
    with pytest.raises(OklError, match="No space left; OKL_CACHE_DIR moves it"):
        preloading._loader(check=False)


def is_occas(program, result):
    return arrays(result)[0] == [5] if program.is_real else "theirs" in result.stdout


def test_a_refused_file_goes_to_occa_until_it_is_mended(program):
    program.write(REFUSED)
    program.write("#define VALUE return", "value.h")
    settings = exported(program) | {"OCCA_INCLUDE_PATH": str(program.folder)}
    for more in ({}, NO_PYTHON):
        result = program.alone("[1] fill() [1] fill()", env=settings | more)
        assert is_occas(program, result)
        assert result.stderr.count("warning: okl_py cannot translate") == 1
        assert f"{program.folder}/k.okl:3:87: error:" in result.stderr
        assert "no kernel was built by okl_py" in result.stderr
    strict = program.alone("[1] fill()", env=settings | {"OKL_RUN_STRICT": "1"}, check=False)
    assert (strict.returncode, strict.stdout, "k.okl:3:87: error:" in strict.stderr) == (1, "", True)
    program.write("#define VALUE x[i] = 6", "value.h")
    mended = program.alone("[1] fill()", env=settings)
    assert (arrays(mended), mended.stderr) == ([[6]], "")


def test_what_the_compiler_refuses_of_ours_goes_to_occa(program):
    program.write(REFUSED.replace('#include "value.h"', "#ifndef VALUE\n#define VALUE\n#endif"))
    result = program.run("[1] fill()", "-D", "VALUE=no_such_function()")
    assert is_occas(program, result)
    assert "warning: OCCA cannot build our translation of" in result.stderr


def test_our_failure_is_shown_when_occas_own_build_fails_too(real):
    source = REFUSED.replace('#include "value.h"', "#ifndef VALUE\n#define VALUE\n#endif")
    real.write(source.replace("@outer", "@outer @persistent"))
    result = real.run("[1] fill()", "-D", "VALUE=no_such_function()", check=False)
    assert result.returncode and "nor its own" in result.stderr and "no_such_function" in result.stderr


def test_native_kernels_and_the_programs_own_mistakes_are_occas(program):
    program.write('extern "C" void fill(double *x) { x[0] = 9; }')
    assert (arrays(program.run("native [1] fill()")), program.entries()) == ([[9]], [])
    os.remove(program.folder / "k.okl")
    missing = program.run("[1] fill()", check=False)
    assert (missing.returncode, "cannot translate" in missing.stderr) == (3, False)
