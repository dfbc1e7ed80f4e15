"""A cache for the objects that all translations of a process share, and of which there must be only one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar, cast

from okl_py import system

P = ParamSpec("P")
R = TypeVar("R")

_lock = threading.RLock()
"""One lock serves every such function, since they call one another."""


def _renew_lock() -> None:
    """A forked child has none of its parent's other threads, and one of those may have held the lock."""
    global _lock
    _lock = threading.RLock()


system.at_fork(after_in_child=_renew_lock)


def once(function: Callable[P, R]) -> Callable[P, R]:
    """Like `functools.cache`, except that threads which ask at the same time get the same object.

    Under `functools.cache` alone, each of them would run the function and keep its own result. A result that is
    already known is given without the lock.
    """
    remembered = cast("Callable[P, R]", cache(function))

    @wraps(function)
    def in_turn(*arguments: P.args, **keywords: P.kwargs) -> R:
        with _lock:
            return remembered(*arguments, **keywords)

    return cast("Callable[P, R]", cache(in_turn))
