"""A process that runs one search, so that the program's own threads lose neither the interpreter's lock nor a core.

The worker reads its job from a file, and writes each contender into a pipe. Its standard input is a second pipe, the
*lifeline*, into which nothing is ever written. That ends when the program does, however it ends, and then so does the
worker. It is a new interpreter and no fork, which threads, CUDA and MPI would not survive.

It may use cores outside those that the program is bound to, unless the program waits for it. On CUDA and HIP it opens
no context. On OpenCL it must open one, and the program then loads each contender on a thread of its own, since that can
take as long as compiling it. On macOS it has the lowest priority, since there is no policy for idle cores. On Windows
it has the idle priority class, and an `nvcc` that it has started runs to its end when the worker is stopped.
"""

from __future__ import annotations

import atexit
import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from okl_py import system
from okl_py.runtime import cache, idling
from okl_py.runtime.autotune.searching import Job, search
from okl_py.runtime.autotune.store import Contender

_MAIN = f"from {__name__} import main; main()"
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_IN_ONE_WAIT = 3600
_SECONDS_TO_DIE = 0.1
"""A killed worker runs no more of its code. But it needs a core to give back its memory, and none may be idle."""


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


class Overtaken(Exception):
    """The worker ran on idle cores, and was stopped for a search that cannot wait for those."""


# The program's side

_lock = threading.Lock()
"""It is held while a worker starts or ends, so that no fork copies a descriptor that `_running` does not list."""
_running: list[_Worker] = []
_dying: list[subprocess.Popen[bytes]] = []
"""The killed workers that have not been waited for."""
_is_exiting = False


def search_in_worker(
    job: Job, surroundings: Surroundings, must_yield: Callable[[], bool] | None
) -> Iterator[tuple[Contender, cache.Built]]:
    """What `search` gives. The worker is killed once this has ended.

    With `must_yield` it runs only on idle cores, until that says yes. Only a new worker can have a higher priority.
    """
    worker = _Worker()
    try:
        with _lock:
            if _is_exiting:
                raise WorkerFailure("the program is ending")
            _running.append(worker)
            results = worker.start(job, surroundings, gives_way=must_yield is not None)
        with io.BufferedReader(_Results(results, must_yield)) as pipe:
            while isinstance(message := pickle.load(pipe), tuple):
                yield message
        if message:
            raise WorkerFailure(message)
    except (EOFError, pickle.UnpicklingError):
        raise WorkerFailure("the worker was killed, or could not start") from None
    finally:
        with _lock:
            worker.stop()


class _Results(io.FileIO):
    """The pipe from a worker. A read that has to wait raises `Overtaken` as soon as the worker must yield."""

    def __init__(self, descriptor: int, must_yield: Callable[[], bool] | None) -> None:
        super().__init__(descriptor)
        self._must_yield = must_yield

    def readinto(self, buffer: Any) -> int | None:
        while self._must_yield and not system.wait_to_read(self.fileno(), _SECONDS_BETWEEN_LOOKS):
            if self._must_yield():
                raise Overtaken
        return super().readinto(buffer)


class _Worker:
    def __init__(self) -> None:
        self.lifeline: int | None = None
        self._folder: str | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, job: Job, surroundings: Surroundings, gives_way: bool) -> int:
        """Give the descriptor of the pipe for the results."""
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
            raise WorkerFailure("Python is part of another program here, which must not be started again")
        self._folder = tempfile.mkdtemp(prefix="okl-worker-")
        Path(self._folder, "job").write_bytes(pickle.dumps((cache.compiler_identity(), job)))
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[3])]
        environment = {**surroundings.environment, "PYTHONPATH": os.pathsep.join(paths), "TMPDIR": self._folder}
        (far_lifeline, self.lifeline), (results, far_results) = os.pipe(), os.pipe()
        try:
            self._process = system.start_group(  # Ctrl-C is for the program.
                [sys.executable, "-P", "-c", _MAIN, self._folder],
                far_results,
                gives_way,
                stdin=far_lifeline,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=surroundings.folder,
                env=environment,
            )
        except OSError:
            os.close(results)
            raise
        finally:
            os.close(far_lifeline)
            os.close(far_results)
        return results

    def stop(self) -> None:
        if self not in _running:
            return
        _running.remove(self)
        if self._process:
            with suppress(OSError):
                system.kill_group(self._process)
            _reap(self._process)
        if self.lifeline is not None:
            os.close(self.lifeline)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _reap(killed: subprocess.Popen[bytes]) -> None:
    """Wait a moment for a killed worker. If that is not enough, it is waited for along with a later one."""
    with suppress(subprocess.TimeoutExpired):
        killed.wait(_SECONDS_TO_DIE)
    _dying[:] = [process for process in (*_dying, killed) if process.poll() is None]


def _forget_the_dying() -> None:
    while _dying:
        _dying.pop().returncode = 1  # Or else Python would warn that it is still running.


@atexit.register
def _stop_all() -> None:
    global _is_exiting
    with _lock:
        _is_exiting = True
        for worker in list(_running):
            worker.stop()
        _forget_the_dying()


def _disown_all() -> None:
    """A forked child must not keep its parent's workers alive, nor stop them."""
    _forget_the_dying()
    while _running:
        if (lifeline := _running.pop().lifeline) is not None:
            os.close(lifeline)
    _lock.release()


system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown_all)


# The worker's side


def main() -> None:
    """Send each contender, and last a text that says what went wrong, which is empty if nothing did."""
    folder, pipe_name = sys.argv[1:]
    watcher = threading.Thread(target=_end_with_the_program, args=[folder])
    watcher.start()
    with suppress(OSError), open(system.inherited_pipe(pipe_name), "wb") as pipe:
        try:
            identity, job = pickle.loads(Path(folder, "job").read_bytes())
            if identity != cache.compiler_identity():
                raise WorkerFailure("okl_py's files have changed since the program started")
            for result in search(job, idling.worker_threads()):
                pickle.dump(result, pipe)
                pipe.flush()
            problem = ""
        except Exception as error:  # Whatever it is, the program goes on with the contenders that it has.
            problem = f"{type(error).__name__}: {error}"
        pickle.dump(problem, pipe)
    watcher.join()


def _end_with_the_program(folder: str) -> None:
    """It only looks at the lifeline. On Windows a read of standard input would block the loading of libraries."""
    while not system.wait_to_read(sys.stdin.fileno(), _SECONDS_IN_ONE_WAIT):
        pass
    shutil.rmtree(folder, ignore_errors=True)
    system.kill_group()
