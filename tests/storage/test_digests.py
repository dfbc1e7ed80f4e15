"""Keys follow the content of files, and never their times."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from okl_py.runtime.drivers import programs
from okl_py.storage import digests
from tests.support import toolchains

BUILD = """
import okl_py
source = "@kernel void k(int *x) { for (int i = 0; i < 8; ++i; @tile(4, @outer, @inner)) x[i] = i; }"
okl_py.Device("Serial").buildKernelFromString(source, "k", {"verbose": True})
"""
SHOW_KEYS = """
from okl_py.occa import preloading
print(preloading._flags(check=False))
"""


def test_a_reinstall_or_rounded_times_keep_the_cache_and_an_edit_does_not(serial, tmp_path, empty_cache):
    site = tmp_path / "site"

    def install():
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(toolchains.ROOT / "okl_py", site / "okl_py", copy_function=shutil.copyfile)

    def run(code):
        return toolchains.run(sys.executable, "-c", code, cwd=site)

    install()
    first = run(BUILD + SHOW_KEYS)
    assert "compiling" in first.stderr and str(site) in first.stdout
    install()
    for path in site.rglob("*"):
        os.utime(path, (1, 1))
    second = run(BUILD + SHOW_KEYS)
    assert "loaded from the cache" in second.stderr and second.stdout == first.stdout
    keys = {first.stdout}
    for edited in (site / "okl_py/occa/library/entries.hpp", site / "okl_py/frontend/okl.lark"):
        edited.write_bytes(edited.read_bytes()[:-1] + b" ")
        os.utime(edited, (1, 1))
        keys.add(run(SHOW_KEYS).stdout)
    assert len(keys) == 3


@pytest.mark.parametrize("launcher", [[], ["/usr/bin/env"]])
def test_a_compiler_is_known_by_its_content(tmp_path, launcher):
    def identity(text, time):
        (compiler := tmp_path / "compiler").write_text(text)
        compiler.chmod(0o755)
        os.utime(compiler, (time, time))
        return programs.identity([*launcher, str(compiler), "-w"])

    assert identity("version 1", 1) == identity("version 1", 2) != identity("version 2", 2)


@pytest.fixture
def in_a_new_process(tmp_path, empty_cache, monkeypatch):
    """Gives the digest of a file, as a process would find it whose file system reports a given time of change."""
    path = tmp_path / "compiler"

    def digest(text, changed_ns, now_ns=100 * 10**9):
        status = SimpleNamespace(st_ino=1, st_size=len(text), st_mtime_ns=0, st_ctime_ns=changed_ns)
        monkeypatch.setattr(digests, "os", SimpleNamespace(stat=lambda _: status))
        monkeypatch.setattr(digests, "time", SimpleNamespace(time_ns=lambda: now_ns))
        monkeypatch.setattr(digests, "_known", {})
        path.write_text(text)
        return digests.digest_of_files([str(path)])

    return digest


def test_an_unchanged_file_is_read_once_unless_the_answer_is_damaged(in_a_new_process, empty_cache, monkeypatch):
    first = in_a_new_process("one", 12345)
    (remembered,) = (empty_cache / digests.FOLDER).iterdir()
    remembered.write_text("0" * 32 + remembered.read_text()[32:])
    assert in_a_new_process("one", 12345) == first
    monkeypatch.setattr(digests, "_read", lambda _: pytest.fail("read again"))
    assert in_a_new_process("one", 12345) == first


@pytest.mark.parametrize(
    ("first_ns", "second_ns"),
    [(12345, 12346), (10**9, 10**9), (100 * 10**9 - 1, 100 * 10**9 - 1)],
    ids=["a write", "two images", "two writes in one tick"],
)
def test_no_remembered_digest_is_stale(in_a_new_process, first_ns, second_ns):
    assert in_a_new_process("one", first_ns) != in_a_new_process("two", second_ns)
