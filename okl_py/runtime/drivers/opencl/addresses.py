"""OpenCL has buffers where the others have addresses.

Here an address is a buffer's handle in the high bits and an offset in the low ones, so that launchers can do the same
arithmetic on every mode.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

_OFFSET_BITS = 48
_ORIGIN = 1 << (_OFFSET_BITS - 1)
"""Where a buffer starts in its range of addresses, which leaves room for pointers before it."""


class _BufferOwner:
    """Keeps a buffer alive, and with it the buffer's addresses valid."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


class BufferAddresses:
    """Converts between the buffers of one context and their addresses."""

    def __init__(self, cl: Any) -> None:
        self._cl = cl
        self._buffers: weakref.WeakValueDictionary[int, _BufferOwner] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, handle: Any) -> tuple[int, object]:
        """The address of a buffer or sub-buffer, and an owner that keeps it valid."""
        offset = 0
        if parent := handle.get_info(self._cl.mem_info.ASSOCIATED_MEMOBJECT):
            handle, offset = parent, handle.get_info(self._cl.mem_info.OFFSET)
        with self._lock:
            buffer = self._buffers.setdefault(handle.int_ptr, _BufferOwner(handle))
        return (handle.int_ptr << _OFFSET_BITS) + _ORIGIN + offset, buffer

    def locate(self, address: int) -> tuple[Any, int]:
        """The buffer that an address is in, or None for a null pointer, and the offset into it."""
        handle, offset = divmod(address, 1 << _OFFSET_BITS)
        return (self._buffers[handle].handle, offset - _ORIGIN) if handle > 0 else (None, 0)
