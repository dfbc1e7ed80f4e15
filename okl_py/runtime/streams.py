"""Streams and the tags that mark a point in one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from okl_py.runtime.drivers.base import Driver


@dataclass(frozen=True)
class Stream:
    """A queue of work that runs in order."""

    _driver: Driver = field(repr=False)
    native: Any
    """CuPy's stream or PyOpenCL's queue."""

    def finish(self) -> None:
        self._driver.finish(self.native)


@dataclass(frozen=True)
class StreamTag:
    """A point in a stream, which can be waited for and timed."""

    _driver: Driver = field(repr=False)
    native: Any
    """CuPy's or PyOpenCL's event."""

    def wait(self) -> None:
        """Wait until the stream has reached the tag."""
        self._driver.wait_for(self.native)
