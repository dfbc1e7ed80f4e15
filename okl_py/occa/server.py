"""Answers library/python.hpp, on the socket that is its standard input. One process serves many builds."""

from __future__ import annotations

import gc
import os
import signal
import socket
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress

from okl_py.diagnostics import OklError
from okl_py.occa.fields import packed, read_field, unpacked
from okl_py.occa.preloading import identity
from okl_py.occa.reports import explained

_IDLE_SECONDS = 30
"""A long run should not pay for our memory. The library starts another server if it needs one."""
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""Importing the translator makes no garbage, and the program is waiting for it."""


def main() -> None:
    _leave_the_program()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    warnings.simplefilter("ignore")  # They are recorded, and the library prints them.
    connection = socket.socket(fileno=0)
    connection.settimeout(_IDLE_SECONDS)
    with suppress(OSError), connection.makefile("rb") as questions:
        while (question := read_field(questions)) is not None:
            connection.sendall(packed([packed(_reply(*unpacked(question)))]))
    os._exit(0)  # Freeing the trees one by one takes a while.


def _leave_the_program() -> None:
    """Hold none of its files open, and keep none of its settings for signals."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.dup2(1, 2)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with suppress(OSError):
                os.close(int(name))


def _reply(asker: bytes, folder: bytes, environment: bytes, verb: bytes, arguments: bytes) -> tuple[str, bytes]:
    """What went wrong, if anything did, and else the answer."""
    if asker.decode() != identity():
        return "okl_py has changed since `okl run` made these settings; run that again", b""
    try:
        os.chdir(folder)
        os.environb.clear()
        settings = (setting.partition(b"=") for setting in unpacked(environment))
        os.environb.update((name, value) for name, _, value in settings if name)
        return "", packed(_VERBS[verb](*unpacked(arguments)))
    except OklError as error:  # Its cause may pass, as that of a failed read may, so the library stores nothing.
        return error.render(), b""
    except Exception:
        return f"this is a fault in okl_py:\n{traceback.format_exc().rstrip()}", b""


def translate(*request: bytes) -> Iterable[bytes | str]:
    from okl_py.occa import translating

    return translating.answer(translating.TranslationRequest.from_fields(*request))


def search(*fields: bytes) -> Iterable[str]:
    """Build the contenders of a nest. The library finds them in the cache."""
    from okl_py.occa import worker

    entry, symbol, current_folder, pace = map(os.fsdecode, fields)
    worker.search(entry, symbol, current_folder, pace)
    return []


_VERBS: dict[bytes, Callable[..., Iterable[bytes | str]]] = {
    b"translate": translate,
    b"search": search,
    b"explain": explained,
}
