"""The disk cache gives the right answer whatever has happened to it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from okl_py.runtime import cache
from okl_py.storage import claims
from tests.support import toolchains

pytestmark = pytest.mark.long

KERNEL = """#include "value.h"
@kernel void k(int *out) { for (int i = 0; i < 4; ++i; @tile(2, @outer, @inner)) out[i] = VALUE + i; }"""
PROGRAM = """
import sys, numpy as np, okl_py as okl
{}
out = np.zeros(4, np.int32)
okl.Device("Serial").buildKernel(sys.argv[1], "k")(out)
print(out.tolist(), "okl_py.frontend.parser" in sys.modules)
"""
DIE_WHILE_WRITING = """
import os, pathlib, signal
write = pathlib.Path.write_bytes
def die(path, data):
    write(path, data[: len(data) // 2] if path.name == "binary" else data)
    if path.name == "binary":
        os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.write_bytes = die
"""
SAY_WHAT_IS_BUILT = """
from okl_py.runtime.drivers import programs
from okl_py.frontend import tables
def noisy(function):
    return lambda *arguments: print(function.__name__, file=sys.stderr, flush=True) or function(*arguments)
programs.compile, tables.build = noisy(programs.compile), noisy(tables.build)
"""
HANG_WHILE_COMPILING = """
from okl_py.runtime.drivers import programs
programs.compile = lambda *_: print("compiling", flush=True) or sys.stdin.read()
"""


@pytest.fixture
def source(tmp_path, empty_cache):
    (tmp_path / "value.h").write_text("#define VALUE 10\n")
    (tmp_path / "k.okl").write_text(KERNEL)
    return tmp_path / "k.okl"


def first_value(device, path, props=None):
    out = np.zeros(4, np.int32)
    device.buildKernel(path, "k", props)(out)
    assert (np.diff(out) == 1).all()
    return out[0]


def entries(root):
    return [path for path in root.glob(f"{cache.FOLDER}/*/*") if not path.name.startswith(".")]


def in_a_process(source, setup="", **options):
    return toolchains.run(sys.executable, "-c", PROGRAM.format(setup), source, **options)


def forbid_compiling(device, monkeypatch):
    monkeypatch.setattr(device._driver, "compile", lambda *_: pytest.fail("compiled again"))


def test_a_cached_build_compiles_nothing(device, source, monkeypatch):
    first_value(device, source)
    forbid_compiling(device, monkeypatch)
    for loaded in ("_programs", "_modules"):
        getattr(device._driver, loaded, {}).clear()
    assert first_value(device, source) == 10


def test_a_cached_build_does_not_load_the_parser(serial, source):
    assert [in_a_process(source).stdout for _ in range(2)] == [f"[10, 11, 12, 13] {flag}\n" for flag in (True, False)]


@pytest.mark.parametrize(("mode", "built"), [("Serial", ["build", "compile"]), ("Check", ["build", *["compile"] * 2])])
def test_eight_processes_on_a_cold_cache_build_everything_once(serial, source, mode, built):
    """They need the grammar's tables and the kernel, and under Check the checker too."""
    program = PROGRAM.format(SAY_WHAT_IS_BUILT).replace("Serial", mode)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: toolchains.run(sys.executable, "-c", program, source), range(8)))
    assert all(result.stdout.startswith("[10, 11, 12, 13]") for result in results)
    assert sorted(word for result in results for word in result.stderr.split()) == built


def test_a_builder_that_is_killed_blocks_nobody(serial, source, monkeypatch):
    command = [sys.executable, "-c", PROGRAM.format(HANG_WHILE_COMPILING), source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=toolchains.ROOT) as builder:
        assert builder.stdout.readline() == b"compiling\n"

        def kill_the_builder(_):
            assert builder.returncode is None, "it waits for the dead"
            builder.kill()
            builder.wait()

        monkeypatch.setattr(claims, "time", SimpleNamespace(monotonic=time.monotonic, sleep=kill_the_builder))
        assert first_value(serial, source) == 10
        assert builder.returncode == -signal.SIGKILL


def test_a_builder_killed_midway_publishes_nothing(serial, source, empty_cache):
    assert in_a_process(source, DIE_WHILE_WRITING, check=False).returncode == -signal.SIGKILL
    assert list(empty_cache.glob("*/*/.*/binary")) and not entries(empty_cache)
    assert first_value(serial, source) == 10


@pytest.mark.parametrize("name", ["binary", "manifest.json", "launcher.py", "source.cpp"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"2", b"3"), None])
def test_a_damaged_entry_is_rebuilt(serial, source, empty_cache, monkeypatch, name, damage):
    first_value(serial, source)
    (entry,) = entries(empty_cache)
    (entry / name).write_bytes(damage((entry / name).read_bytes())) if damage else (entry / name).unlink()
    assert cache._read(entry) is None
    assert first_value(serial, source) == 10
    forbid_compiling(serial, monkeypatch)
    assert first_value(serial, source) == 10


def test_a_damaged_grammar_table_is_rebuilt(source, empty_cache):
    toolchains.okl_command("translate", source)
    (table,) = empty_cache.glob("grammar-v1/*")
    table.write_bytes(table.read_bytes().replace(b'"binary"', b'"prefix"'))
    assert "out[i] = 10 + i;" in toolchains.okl_command("translate", source).stdout


def test_an_edited_header_is_noticed_even_with_the_same_size_and_time(serial, source):
    header = source.with_name("value.h")
    status = header.stat()
    for value in (10, 20, 10):
        header.write_text(f"#define VALUE {value}\n")
        os.utime(header, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert first_value(serial, source) == value


@pytest.mark.parametrize(
    ("first", "flags"),
    [
        ("#include <outer.h>", "-I{0}"),
        ("#include <outer.h>", "-Wp,-DUNUSED,-I{0}"),
        ("#include <outer.h>", "@{0}/flags"),
        ("#include <outer.h>", "-I{0}/below/link/.."),
        ("#include <by_macro.h>", "-I{0}"),
        ("#include <by_flag.h>", "-I{0} -DCHOSEN=<outer.h>"),
        ("#include <outer.h>", "-I{0}/below -I{0}"),
        ("", "-include {0}/outer.h"),
    ],
)
def test_a_header_that_only_the_backend_reads_is_watched(serial, source, monkeypatch, first, flags):
    (folder := source.parent / "backend").mkdir()
    (folder / "outer.h").write_text('#include "inner.h"')
    (folder / "flags").write_text(f"-O1 -I '{folder}'")
    (folder / "by_macro.h").write_text('#define CHOSEN "outer.h"\n#include <by_flag.h>')
    (folder / "by_flag.h").write_text("#include CHOSEN")
    (folder / "below").mkdir()
    (folder / "below/link").symlink_to(folder / "below")
    (folder / "below/outer.h").write_text("#include_next <outer.h>")
    source.write_text(KERNEL.replace('#include "value.h"', first).replace("VALUE", "value()"))
    props = {"compiler_flags": flags.format(folder)}
    for value in (1, 2):
        (folder / "inner.h").write_text(f"inline int value() {{ return {value}; }}")
        assert first_value(serial, source, props) == value
    forbid_compiling(serial, monkeypatch)
    assert first_value(serial, source, props) == 2


@pytest.mark.parametrize("mode", ["OpenCL", pytest.param("OpenCL-GPU", marks=pytest.mark.gpu)])
def test_a_drivers_own_cache_hides_no_edit_of_a_header(source, mode):
    """The first header is found by the flag, and the second in one of OKL's own include paths."""
    near, far = source.parent / "near", source.parent / "far"
    near.mkdir(), far.mkdir()
    (near / "outer.h").write_text("#include <inner.h>")
    source.write_text(KERNEL.replace('"value.h"', "<outer.h>").replace("VALUE", "value()"))
    props = {"compiler_flags": f"-I{near}", "okl/include_paths": [str(far)]}
    for value in (1, 2):
        (far / "inner.h").write_text(f"int value(void) {{ return {value}; }}")
        assert first_value(toolchains.device(mode), source, props) == value


def test_a_kernel_that_specialises_outlives_its_header(serial, source):
    source.write_text(KERNEL.replace("int *out", "int n, int *out").replace("tile(2", "tile(n"))
    kernel = serial.buildKernel(source, "k", {"specialize": True})
    (source.parent / "value.h").unlink()
    kernel(2, out := np.zeros(4, np.int32))
    assert out.tolist() == [10, 11, 12, 13]


def test_a_new_header_that_hides_the_old_one_is_noticed(serial, source, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "value.h").rename(tmp_path / "far/value.h")
    props = {"okl/include_paths": [tmp_path / "far"]}
    assert first_value(serial, source, props) == 10
    (tmp_path / "value.h").write_text("#define VALUE 30\n")
    assert first_value(serial, source, props) == 30


def test_all_that_decides_the_binary_is_in_the_key(serial, source, empty_cache, monkeypatch):
    source.with_name("value.h").write_text("")
    assert [first_value(serial, source, {"defines": {"VALUE": value}}) for value in (1, 2, 1)] == [1, 2, 1]
    props = {"defines": {"VALUE": 1}}
    first_value(toolchains.device("OpenMP"), source, props)
    first_value(serial, source, {**props, "compiler_flags": "-O1"})
    monkeypatch.setenv("OKL_CXX", "c++ -w")
    first_value(serial, source, props)
    monkeypatch.setattr(serial._driver, "identity", "another processor")
    first_value(serial, source, props)
    monkeypatch.setattr(cache, "compiler_identity", lambda: "another version")
    first_value(serial, source, props)
    assert len(entries(empty_cache)) == 7


def test_an_entry_is_private_versioned_and_readable(serial, source, empty_cache):
    first_value(serial, source)
    (entry,) = entries(empty_cache)
    assert {folder.stat().st_mode & 0o777 for folder in (entry, *entry.parents[:3])} == {0o700}
    assert json.loads((entry / "manifest.json").read_text())["format"] == 1
    assert "out[i] = 10 + i;" in (entry / "source.cpp").read_text()


def test_a_folder_that_others_can_write_to_is_not_used(serial, source, empty_cache):
    (empty_cache / cache.FOLDER).mkdir(parents=True)
    (empty_cache / cache.FOLDER).chmod(0o777)
    assert first_value(serial, source) == 10
    assert not entries(empty_cache)


def test_a_cache_that_cannot_be_written_is_done_without(serial, source, empty_cache, monkeypatch):
    def refuse(path, *_, **__):
        if path.parent != empty_cache.parent and path.parent != empty_cache:
            raise PermissionError(path)
        os.makedirs(path, 0o700, exist_ok=True)

    with monkeypatch.context() as patch:  # Permissions alone would not stop root.
        patch.setattr("pathlib.Path.mkdir", refuse)
        assert first_value(serial, source) == 10
    assert not entries(empty_cache)
    monkeypatch.setenv("OKL_CACHE_DIR", str(source / "under a file"))
    assert in_a_process(source).stdout.startswith("[10, 11, 12, 13]")


def contents(root):
    return {path: path.read_bytes() if path.is_file() else None for path in root.rglob("*")}


def test_a_read_only_cache_serves_its_entries(serial, source, empty_cache):
    """Root first gives up its right to ignore permissions."""
    first_value(serial, source)
    before = contents(empty_cache)
    for path in (empty_cache, *before):
        path.chmod(path.stat().st_mode & 0o555)
    as_a_user = [] if os.getuid() else [toolchains.program("setpriv"), "--bounding-set=-dac_override,-fowner"]
    command = *as_a_user, sys.executable, "-c", PROGRAM.format(""), source
    assert toolchains.run(*command).stdout == "[10, 11, 12, 13] False\n"
    source.with_name("value.h").write_text("#define VALUE 20\n")
    assert toolchains.run(*command).stdout == "[20, 21, 22, 23] True\n"
    assert contents(empty_cache) == before


def test_a_cache_of_roots_serves_other_users(serial, source, empty_cache, monkeypatch):
    first_value(serial, source)
    user = os.getuid()
    monkeypatch.setattr(os, "getuid", lambda: user + 1)
    assert (cache.find(entries(empty_cache)[0].parent.name) is not None) == (user == 0)


def test_a_full_disk_fails_no_build_and_leaves_no_litter(serial, source, empty_cache, monkeypatch):
    write = Path.write_bytes

    def run_out(path, data):
        write(path, data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", run_out)
    assert first_value(serial, source) == 10
    assert {path.parent.name for path in empty_cache.glob("*/*")} == {"bookkeeping-v1"}


@pytest.mark.parametrize("options", ["size=8k", "nr_inodes=1", "nr_inodes=9", "ro"])
def test_a_build_on_a_real_file_system_with_no_room(serial, source, empty_cache, options):
    empty_cache.mkdir()
    mount = f'mount -t tmpfs -o mode=700,{options} none "$OKL_CACHE_DIR"'
    isolated = "unshare", "--map-root-user", "--mount", "sh", "-c"
    if not shutil.which("unshare") or toolchains.run(*isolated, mount, check=False).returncode:
        pytest.skip("this process may not mount a file system of its own")
    script = f'{mount} && "$@" && find "$OKL_CACHE_DIR" -name ".*" -o -path "*/{cache.FOLDER}/*"'
    result = toolchains.run(*isolated, script, "sh", sys.executable, "-c", PROGRAM.format(""), source)
    assert result.stdout == "[10, 11, 12, 13] True\n"


def test_threads_build_and_launch_together(device, source):
    shared = device.buildKernel(toolchains.ROOT / "examples/add.okl", "addVectors")

    def work(number):
        total, step = (device.malloc(np.full(100, value, np.float32)) for value in (0, number))
        for _ in range(200):
            shared(100, total, step, total)
        props = {"headers": [f"#define out out{number % 2}"]}
        return first_value(device, source, props), set(total.to_ndarray())

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [(10, {200 * number}) for number in range(6)]


def test_okl_compile_fills_the_cache_and_okl_clear_empties_it(serial, source, empty_cache, monkeypatch):
    assert (
        "built k for Serial"
        in toolchains.okl_command("compile", "-m", "serial", "-DX=1", "k.okl", cwd=source.parent).stdout
    )
    with monkeypatch.context() as patch:
        forbid_compiling(serial, patch)
        assert first_value(serial, source, {"defines": {"X": 1}}) == 10
    for name in ("mine", "tuning-v1", "autotune-v1", "contenders-v1"):
        (empty_cache / name).mkdir()
    toolchains.okl_command("clear")
    assert {path.name for path in empty_cache.iterdir()} == {"mine", "tuning-v1", "autotune-v1", "grammar-v1"}
    toolchains.okl_command("clear", "--all")
    assert [path.name for path in empty_cache.iterdir()] == ["mine"]
