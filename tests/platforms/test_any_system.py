"""What must work wherever Python does. test_guests.py runs these under Windows's Python too."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import okl_py as okl
from okl_py import cli, system
from okl_py.backends.c import layout
from okl_py.config.options import Options
from okl_py.runtime.autotune import worker
from okl_py.runtime.autotune.searching import Job
from okl_py.runtime.drivers.cuda_hip import nvrtc, signatures
from okl_py.runtime.drivers.cuda_hip.compilers import NvrtcFor
from okl_py.runtime.drivers.opencl import quirks
from okl_py.storage import claim
from tests.support import toolchains

KERNEL = """#include "value.h"
#define TWICE(x) \\
  (2 * (x))
@kernel void k(int *out) {
  for (int i = 0; i < 8; ++i; @tile(8, @outer, @inner)) out[i] = TWICE(VALUE + i) + __FILE__[i];
}
"""
FOLDER = "new ω\u00e9"
"""After a backslash it starts with an escape. It has a space, and a letter that Windows's code page lacks."""


@pytest.fixture
def kernel(tmp_path):
    """A kernel as Windows saves it, and a header in the folder `include` beside it."""
    (folder := tmp_path / FOLDER / "include").mkdir(parents=True)
    (folder / "value.h").write_bytes(b"#pragma once\r\n// caf\xe9\r\n#define VALUE 21\r\n")
    (path := folder.parent / "k.okl").write_bytes(KERNEL.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def test_translate_takes_the_systems_paths_and_writes_plain_line_ends(kernel):
    command = "translate", "-m", "cuda", "-I", kernel.parent / "include", "--line-directives"
    printed = toolchains.okl_command(*command, kernel, text=False).stdout
    assert b"2 * (21 + i)" in printed and b"\r" not in printed
    (named,) = set(re.findall(rb'#line \d+ "(.*)"', printed))
    assert named.decode("unicode_escape").encode("latin-1").decode() == str(kernel)

    output, depfile = kernel.parent / "out", kernel.parent / "k.d"
    output.mkdir()
    assert cli.main([*map(str, (*command, kernel, "-o", f"{output}{os.sep}", "--depfile", depfile))]) == 0
    assert (output / "k.cu").read_bytes() == printed
    folder = kernel.parent.as_posix().replace(" ", "\\ ")
    rule = f"{folder}/out/k.cu: \\\n  {folder}/k.okl \\\n  {folder}/include/value.h\n"
    assert depfile.read_bytes().decode().startswith(rule)
    assert cli.main([*map(str, (*command, kernel, "-o", os.devnull))]) == 0


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_name_that_the_console_cannot_show_is_escaped(kernel, encoding):
    options = {"env": {"PYTHONIOENCODING": encoding}, "encoding": encoding}
    shown = str(kernel).encode(encoding, "backslashreplace").decode(encoding)
    table = toolchains.okl_command("explain", "-m", "serial", "-I", kernel.parent / "include", kernel, **options).stdout
    assert f"({shown}:5:3)" in table
    refusal = toolchains.okl_command("check", kernel, check=False, **options)
    assert refusal.returncode == 1 and refusal.stderr.startswith(f"{shown}:1:10: error: cannot find the file 'value.h'")


def test_variables_and_the_home_folder_name_folders(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(kernel.parent))
    monkeypatch.setenv("OCCA_KERNEL_PATH", os.pathsep.join([str(tmp_path), str(kernel.parent)]))
    monkeypatch.setenv("OCCA_INCLUDE_PATH", os.pathsep.join([str(tmp_path), os.path.join("~", "include")]))
    assert okl.translate_file("k.okl", "Serial").includes == [str(kernel.parent / "include" / "value.h")]


def test_flags_keep_the_systems_paths(tmp_path):
    flags = Options.parse({"compiler_flags": rf'-I{tmp_path} "-I{tmp_path / FOLDER}" -DNAME=\"k\"'}, "CUDA")
    assert flags.compiler_flags == (f"-I{tmp_path}", f"-I{tmp_path / FOLDER}", '-DNAME="k"')


def test_wildcards_are_expanded_where_the_shell_does_not(kernel, monkeypatch, capsys):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    (other := kernel.with_name("other[1].okl")).write_text("int;;(")
    names = [str(kernel.with_name(name)) for name in ("*.okl", other.name, "*.none")]
    with pytest.raises(SystemExit):
        cli.main(["check", "--json", *names])
    assert [each["file"] for each in json.loads(capsys.readouterr().out)] == [str(kernel), str(other), *names[1:]]


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "okl_py", "translate", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=toolchains.ROOT, **pipes) as process:
        process.stdout.close()
        process.stdin.write((toolchains.ROOT / "examples/add.okl").read_bytes())
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_what_cannot_work_says_what_to_use(monkeypatch, capsys):
    monkeypatch.setattr(system, "IS_LINUX", False)
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    assert cli.main(["run", "--", "solver"]) == 1
    assert re.search("okl run needs Linux.*WSL", capsys.readouterr().err)
    for mode in ("Serial", "OpenMP", "Check"):
        with pytest.raises(okl.DeviceError, match="does not run on Windows; use WSL, or the CUDA or OpenCL mode"):
            okl.Device(mode)


def test_a_folder_of_headers_is_quoted_for_opencl_where_there_is_no_proc(kernel, monkeypatch):
    monkeypatch.setattr(system, "IS_LINUX", False)
    with quirks.joined(["-w", f"-I{kernel.parent}"]) as line:
        assert line == f'-w -I"{kernel.parent.as_posix()}"'


def test_a_claim_keeps_out_another_process_until_its_holder_ends(empty_cache):
    holder = "from okl_py.storage import claim\nwith claim('work'): print(flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", holder], cwd=toolchains.ROOT, **pipes) as process:
        process.stdout.readline()
        with claim("work", wait=False) as is_held, claim("other work", wait=False) as is_other_held:
            assert not is_held and is_other_held
        process.kill()
    with claim("work", wait=False) as is_held:
        assert is_held


def test_a_flag_that_c_sets_is_taken_once():
    flag = system.NativeFlag()
    before = flag.take()
    flag.set(flag.handle)
    assert (before, flag.take(), flag.take()) == (False, True, False)


def test_long_has_64_bits_for_cuda():
    source = """@kernel void k(const long n, long2 *pairs, unsigned long *out) {
      for (int i = 0; i < 8; ++i; @tile(8, @outer, @inner)) { out[i] = n + (1L << (40 + i)); pairs[i].y = n; } }"""
    ptx = toolchains.compile_cuda(okl.translate(source, "CUDA").source).ptx
    assert set(re.findall(r"\.param \.[su](\d+)|st\.global\S*?(\d+)\s", ptx)) == {("64", ""), ("", "64")}
    assert "shl.b64" in ptx


def test_a_native_cuda_kernel_has_its_compilers_long():
    source = f'extern "C" __global__ void k(long a, unsigned long b) {{}}{signatures.reporting_source("k")}'
    assert signatures.read(toolchains.compile_cuda(source).binary) == (["i", "I"] if os.name == "nt" else ["q", "Q"])


def test_a_long_expression_does_not_overflow_the_stack_of_nvrtc():
    source = f'extern "C" __global__ void k(int *x, int y) {{ *x = {" + ".join(["y"] * 5000)}; }}'
    assert ", 5000;" in toolchains.compile_cuda(source).ptx


def test_deep_brackets_do_not_overflow_the_stack():
    text = "f(" * 5000 + "0" + ")" * 5000
    assert "".join(layout.broken(text, 0).split()) == text


@pytest.mark.parametrize("gives_way", [False, True])
def test_a_worker_searches_and_ends(empty_cache, gives_way):
    toolchains.compile_cuda("")
    source = """@kernel void k(const int n, @restrict const float *u, @restrict float *out) {
      for (int e = 0; e < n; ++e; @outer) for (int i = 0; i < 10; ++i; @inner) out[e * 10 + i] = u[e * 10 + 9 - i]; }"""
    compiler, options = NvrtcFor(nvrtc.for_architecture("sm_90"), "sm_90"), Options.parse({"autotune": True}, "CUDA")
    job = Job("0" * 32, compiler, "CUDA", "k.okl", source, "k", options, None, "_occa_k_0", {})
    found = worker.search_in_worker(job, worker.Surroundings.now(), (lambda: True) if gives_way else None)
    if gives_way:
        with pytest.raises(worker.Overtaken):
            next(found)
    else:
        _, built = next(found)
        (running,) = worker._running
        found.close()
        assert built.binary.startswith(b"\x7fELF") and list(empty_cache.glob("kernels-v1/*/*/binary"))
        assert running._process.wait(60) != 0 and not Path(running._folder).exists()
    assert worker._running == []
