"""Device memory in which a nest leaves the partial results of a `@reduce`, for the launch that follows it.

Work on one stream runs in order, and so do the calls of one thread, so those two can use one buffer again and again.
So can all the launches of one recording. The compiler rounds sizes up to a power of two, so there are few of them.
"""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakKeyDictionary

from okl_py.runtime import watching
from okl_py.runtime.drivers.base import Driver, View

_MOST_BUFFERS = 64
"""The most buffers that one thread keeps for one device. Freeing the oldest waits for the work that uses it."""


class _ThreadBuffers(threading.local):
    def __init__(self) -> None:
        self.buffers: WeakKeyDictionary[Driver, dict[tuple[int, int], tuple[View, Any]]] = WeakKeyDictionary()
        """For each driver, the buffers by their stream's handle and their size, the most recently used last.

        Each is stored with its stream, so that no new stream gets the same handle.
        """


_thread = _ThreadBuffers()
_of_recordings: WeakKeyDictionary[watching.Watcher, dict[int, View]] = WeakKeyDictionary()
"""The buffers of each recording, by their size."""


def address(driver: Driver, nbytes: int) -> int:
    """The address of scratch memory of a size, for the launches that this thread is about to queue."""
    if (call := watching.thread.call) and (recording := watching.thread.recording):  # Any stream may replay it.
        own = _of_recordings.setdefault(recording, {})
        if nbytes not in own:
            own[nbytes] = driver.allocate(nbytes)
        call.views = [*call.views, own[nbytes]]
        return own[nbytes].address
    if view := driver.allocate_for_capture(nbytes):  # So may a graph that another library captures.
        return view.address
    stream, buffers = driver.current_stream(), _thread.buffers.setdefault(driver, {})
    key = driver.stream_handle(stream), nbytes
    buffers[key] = buffer = buffers.pop(key, None) or (driver.allocate(nbytes), stream)
    if len(buffers) > _MOST_BUFFERS:
        del buffers[next(iter(buffers))]
    return buffer[0].address
