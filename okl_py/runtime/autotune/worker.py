"""A process that runs one search, so that the program's own threads lose neither the interpreter's lock nor a core.

The worker reads its job from a file, and writes each contender into a pipe. Its standard input is a second pipe, the
*lifeline*, into which nothing is ever written. That ends when the program does, however it ends, and then so does the
worker. It is a new interpreter and no fork, which threads, CUDA and MPI would not survive.
"""

from __future__ import annotations

import atexit
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from okl_py.runtime import cache
from okl_py.runtime.autotune.searching import Job, search
from okl_py.runtime.autotune.store import Contender

_MOST_THREADS = 4
_CORES_PER_THREAD = 4
_LOWEST_PRIORITY = 19
_MAIN = f"from {__name__} import main; main()"


class Surroundings(NamedTuple):
    """What a build depends on besides its request. The program may have changed both since."""

    folder: str
    environment: Mapping[str, str]

    @classmethod
    def now(cls) -> Surroundings:
        folder = os.sep
        with suppress(OSError):  # The working folder may have been deleted.
            folder = os.getcwd()
        return cls(folder, dict(os.environ))


class WorkerFailure(Exception):
    """The worker could not start, or ended before its search did."""


# The program's side

_lock = threading.Lock()
"""It is held while a worker starts or ends, so that no fork copies a descriptor that `_running` does not list."""
_running: list[_Worker] = []
_is_exiting = False


def search_in_worker(job: Job, surroundings: Surroundings) -> Iterator[tuple[Contender, cache.Built]]:
    """What `search` gives. Nothing of the worker is left once this has ended."""
    worker = _Worker()
    try:
        with _lock:
            if _is_exiting:
                raise WorkerFailure("the program is ending")
            _running.append(worker)
            results = worker.start(job, surroundings)
        with open(results, "rb") as pipe:
            while isinstance(message := pickle.load(pipe), tuple):
                yield message
        if message:
            raise WorkerFailure(message)
    except (EOFError, pickle.UnpicklingError):
        raise WorkerFailure("the worker was killed, or could not start") from None
    finally:
        with _lock:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self.lifeline: int | None = None
        self._folder: str | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, job: Job, surroundings: Surroundings) -> int:
        """Give the descriptor of the pipe for the results."""
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
            raise WorkerFailure("Python is part of another program here, which must not be started again")
        self._folder = tempfile.mkdtemp(prefix="okl-worker-")
        Path(self._folder, "job").write_bytes(pickle.dumps((cache.compiler_identity(), job)))
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[3])]
        environment = {**surroundings.environment, "PYTHONPATH": os.pathsep.join(paths), "TMPDIR": self._folder}
        (far_lifeline, self.lifeline), (results, far_results) = os.pipe(), os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, self._folder, str(far_results)],
                stdin=far_lifeline,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_results],
                cwd=surroundings.folder,
                env=environment,
                process_group=0,  # Ctrl-C is for the program, and the worker's compilers must end with the worker.
            )
        except OSError:
            os.close(results)
            raise
        finally:
            os.close(far_lifeline)
            os.close(far_results)
        _give_way(self._process.pid)
        return results

    def stop(self) -> None:
        if self not in _running:
            return
        _running.remove(self)
        if self._process:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        if self.lifeline is not None:
            os.close(self.lifeline)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _give_way(process: int) -> None:
    """Let a process run only when a core is idle.

    It may then take any core, since it would never run on the one to which MPI has bound a busy rank.
    """
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, _LOWEST_PRIORITY)
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))
    with suppress(OSError, AttributeError):
        os.sched_setaffinity(process, range(os.cpu_count() or 1))


@atexit.register
def _stop_all() -> None:
    global _is_exiting
    with _lock:
        _is_exiting = True
        for worker in list(_running):
            worker.stop()


def _disown_all() -> None:
    """A forked child must not keep its parent's workers alive, nor stop them."""
    while _running:
        if (lifeline := _running.pop().lifeline) is not None:
            os.close(lifeline)
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown_all)


# The worker's side


def main() -> None:
    """Send each contender, and last a text that says what went wrong, which is empty if nothing did."""
    folder, descriptor = sys.argv[1:]
    watcher = threading.Thread(target=_end_with_the_program, args=[folder])
    watcher.start()
    threads = max(1, min(_MOST_THREADS, (os.cpu_count() or 1) // _CORES_PER_THREAD))
    with suppress(OSError), open(int(descriptor), "wb") as pipe:
        try:
            identity, job = pickle.loads(Path(folder, "job").read_bytes())
            if identity != cache.compiler_identity():
                raise WorkerFailure("okl_py's files have changed since the program started")
            for result in search(job, threads):
                pickle.dump(result, pipe)
                pipe.flush()
            problem = ""
        except Exception as error:  # Whatever it is, the program goes on with the contenders that it has.
            problem = f"{type(error).__name__}: {error}"
        pickle.dump(problem, pipe)
    watcher.join()


def _end_with_the_program(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
