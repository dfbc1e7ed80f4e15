"""The buffers in which OpenCL kernels leave the message of a failed `assert`; see passes/legalize/assertions.py."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError, OklError
from okl_py.loadable import FAILURE_BYTES


class FailedAssertion(LaunchError):
    def within(self, context: str) -> OklError:
        """Add no context. The message names its own kernel, which may not be the one whose call has waited."""
        return LaunchError(self.message)


class FailureBuffers:
    """The buffer of each queue, which lasts from the queue's first launch that can fail until the next wait for it."""

    def __init__(self, cl: Any, context: Any) -> None:
        self._cl, self._context = cl, context
        self._buffers: dict[Any, Any] = {}
        self._lock = threading.Lock()

    @contextmanager
    def buffer_for(self, queue: Any) -> Iterator[Any]:
        """Give a queue's buffer.

        Enqueue the launch inside, so that no other thread can check the buffer ahead of it.
        """
        with self._lock:
            if queue not in self._buffers:
                flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.COPY_HOST_PTR
                self._buffers[queue] = self._cl.Buffer(self._context, flags, hostbuf=bytes(FAILURE_BYTES))
            yield self._buffers[queue]

    def check(self, queue: Any) -> None:
        """If the queue has launches that can fail, wait for them, and raise the first failure."""
        with self._lock:
            buffer = self._buffers.pop(queue, None)
        if buffer is not None:
            found = np.empty(FAILURE_BYTES, np.uint8)
            self._cl.enqueue_copy(queue, found, buffer)
            if message := found[4:].tobytes().rstrip(b"\0"):
                raise FailedAssertion(message.decode("utf-8", "replace"))
