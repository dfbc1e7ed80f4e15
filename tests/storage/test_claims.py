"""One holder at a time has a claim, and no holder can block the others for ever."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from okl_py.storage import claim, claims, find_or_make
from tests.support import toolchains

pytestmark = pytest.mark.usefixtures("empty_cache")
HOLDER = """
import ctypes, os, subprocess, sys
from okl_py.storage import claim
with claim("work"):
    {}
    print("held", flush=True)
    sys.stdin.read()
"""


@contextmanager
def holder(then=""):
    """A process that holds the claim "work". It and its children end when its standard input is closed."""
    command = [sys.executable, "-c", HOLDER.format(then)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=toolchains.ROOT) as process:
        try:
            assert process.stdout.readline() == b"held\n"
            yield process
        finally:
            process.kill()


def can_claim(name="work", wait=False):
    with claim(name, wait) as held:
        return held


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def is_free_to_a_child():
    if not (child := os.fork()):
        os._exit(can_claim())
    return bool(os.waitpid(child, 0)[1])


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(claims.time, "sleep", lambda _: pytest.fail("it waited"))


def test_a_claim_keeps_out_other_threads_and_processes_but_not_its_holder():
    with claim("work") as held:
        assert held and can_claim() and in_a_thread(can_claim, "other work")
        assert not in_a_thread(can_claim) and not is_free_to_a_child()
    assert in_a_thread(can_claim) and is_free_to_a_child()


def test_a_claim_ends_at_an_error_while_another_is_held():
    with claim("other work"):
        with pytest.raises(OSError, match="the work failed"), claim("work"):
            raise OSError("the work failed")
        assert is_free_to_a_child()


@pytest.mark.parametrize(
    "child",
    [
        "",
        "os.fork() or (os.read(0, 1), os._exit(0))",
        "ctypes.PyDLL(None).fork() or (os.read(0, 1), os._exit(0))",
        "subprocess.Popen(['cat'], close_fds=False)",
    ],
)
def test_the_death_of_the_holder_frees_a_claim_though_its_child_lives(child):
    with holder(child) as process:
        assert not can_claim()
        process.kill()
        process.wait()
        assert can_claim()


def test_a_forked_child_that_leaves_the_block_does_not_end_its_parents_claim():
    with holder("os.wait() if os.fork() else sys.exit()"):
        assert not can_claim()


def test_a_waiter_gets_the_claim_when_the_holder_is_done(monkeypatch):
    with holder() as process:
        monkeypatch.setattr(claims.time, "sleep", lambda _: process.stdin.close() or process.wait())
        with claim("work"):
            assert process.returncode == 0 and not is_free_to_a_child()


def test_nobody_waits_for_a_stopped_holder(no_waiting):
    with holder() as process:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        assert can_claim(wait=True)


def test_nobody_waits_for_ever_for_a_hung_holder(monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    with holder():
        assert can_claim(wait=True) and not can_claim()


@pytest.mark.parametrize(("module", "name", "number"), [(os, "open", errno.EROFS), (fcntl, "lockf", errno.ENOLCK)])
def test_everyone_goes_on_where_there_can_be_no_locks(monkeypatch, no_waiting, module, name, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(module, name, refuse)
        with claim("work") as held:
            assert held and in_a_thread(can_claim)


def test_claims_leave_one_file_and_no_descriptor(empty_cache):
    descriptors = len(os.listdir("/proc/self/fd"))
    assert all(can_claim(f"work {number}") for number in range(100))
    assert len([path for path in empty_cache.rglob("*") if path.is_file()]) == 1
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_waiters_that_find_nothing_do_not_take_turns(monkeypatch):
    waiters, together = set(), threading.Barrier(3, timeout=60)
    with holder() as process, ThreadPoolExecutor(3) as pool:

        def pause(_):
            waiters.add(threading.get_ident())
            if len(waiters) == 3:
                process.kill()

        monkeypatch.setattr(claims.time, "sleep", pause)
        assert set(pool.map(lambda _: find_or_make("work", lambda: None, together.wait), range(3))) == {0, 1, 2}
