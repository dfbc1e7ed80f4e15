"""How large an input may be, and the room that Python needs to compile one of that size."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from okl_py.diagnostics import TranslationError

INCLUDE_DEPTH = 200
MACRO_DEPTH = 1_000
EXPANDED_TOKENS = 2_000_000
"""Tokens that one file may hold, and that macros and includes may produce in one translation."""
FILE_BYTES = 32 * 2**20
NESTING = 4_000
"""Symbols open at once in the parser. A level of brackets or statements takes one to six."""
EXPRESSION_DEPTH = 20_000
"""The height of an expression's tree: a sum of n terms is n high."""
TYPE_DEPTH = 100
"""Pointers, arrays and structs within one another."""
CALL_DEPTH = 200
OBJECT_BYTES = 2**31 - 1
INITIALISED_ELEMENTS = 1_000_000

_FRAMES = 8 * EXPRESSION_DEPTH
_lock = threading.Lock()
_users = 0
_saved = (0, False)


@contextmanager
def room_to_compile() -> Iterator[None]:
    """Let recursion follow the deepest tree allowed, and pause the cycle collector.

    Calls between Python functions take no C stack, so recursion over a tree is safe at this depth
    provided that it does not pass through a generator or a builtin. The collector would rescan the
    growing tree again and again, which makes translation superlinear. It resumes as soon as any
    translation ends, since those of several threads may overlap for as long as the program runs.
    """
    global _users, _saved
    with _lock:
        if _users == 0:
            _saved = sys.getrecursionlimit(), gc.isenabled()
            sys.setrecursionlimit(_saved[0] + _FRAMES)
        gc.disable()
        _users += 1
    try:
        yield
    except RecursionError:
        raise TranslationError("the source's definitions depend on one another too deeply") from None
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                sys.setrecursionlimit(_saved[0])
            if _saved[1]:
                gc.enable()
