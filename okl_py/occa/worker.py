"""Runs a search for the server, in such a way that it ends when the program does, however that ends.

The server's standard input is its connection to the program. It leads a process group, in which are its compilers.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
import tempfile
import threading
from functools import cache
from pathlib import Path

from okl_py import system
from okl_py.runtime import idling

_scratch_folders: set[str] = set()


def search(entry: str, symbol: str, current_folder: str, pace: str) -> None:
    """The `pace` is "build" if the program waits, and else "idle" or "urgent", for whether the search gives way to it.

    A server that has given way does nothing else, since it cannot raise its priority again.
    """
    _watch_the_program()
    if pace == "idle":
        system.give_way(0)
    from okl_py.occa import searching  # This takes a while, and must give way too.

    threads = (os.cpu_count() or 1) if pace == "build" else idling.worker_threads()
    with tempfile.TemporaryDirectory(prefix="okl-worker-", ignore_cleanup_errors=True) as scratch:
        _scratch_folders.add(scratch)
        searching.search(Path(entry), symbol, current_folder, Path(scratch), threads)
    _scratch_folders.remove(scratch)


@cache
def _watch_the_program() -> None:
    threading.Thread(target=_end_with_the_program, daemon=True).start()


def _end_with_the_program() -> None:
    connection = select.poll()
    connection.register(0, select.POLLRDHUP)
    connection.poll()
    for folder in list(_scratch_folders):
        shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
