"""Keeps a forked child away from the libraries that do not survive a fork."""

from __future__ import annotations

from okl_py import system
from okl_py.diagnostics import DeviceError


class ForkGuard:
    """Refuses the use of one library in a process that was forked after its parent had used that library.

    The child inherits the library's state but not its threads or its GPU context, so a call would hang or fail.
    """

    def __init__(self) -> None:
        self._is_started = self._is_inherited = False
        system.at_fork(after_in_child=self._inherit)

    def _inherit(self) -> None:
        self._is_inherited = self._is_started

    def enter(self, mode: str) -> None:
        """Call this before using the library."""
        if self._is_inherited:
            raise DeviceError(
                f"{mode} cannot be used in a process that was forked after its parent had used it; "
                "start processes with multiprocessing.get_context('spawn')"
            )
        self._is_started = True
