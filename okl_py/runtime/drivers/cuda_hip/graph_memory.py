"""Scratch memory for launches that another library captures into a graph of CUDA or HIP.

Only CUDA knows how long such a graph and its instances live. So the graph is given a *user object*, whose destructor
CUDA calls once they are all destroyed and their launches have ended. The memory then serves a later capture.
The launches that one thread has captured from one stream run in order, so they share their memory.

That destructor runs on a thread of CUDA's, perhaps while Python shuts down, and may not call CUDA. So it is a function
of the system's that sets a flag, and a later capture looks at the flag.

HIP has user objects too, but we have never seen on a GPU when it destroys them. So there the memory of each capture is
kept for good, which can waste some but cannot spoil a result.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from dataclasses import dataclass
from typing import Any

from okl_py import system
from okl_py.diagnostics import DeviceError
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.cuda_hip import cupy_kernel

_NO_DESTRUCTOR_SYNC = 1
"""CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, which every user object must have."""
_MOVE_REFERENCE = 1
"""CU_GRAPH_USER_OBJECT_MOVE, which hands our reference to the user object over to the graph."""
_RELAXED = 2
"""The value of CU_STREAM_CAPTURE_MODE_RELAXED, and of hipStreamCaptureModeRelaxed."""


@dataclass
class _GraphBuffer:
    view: View
    vacancy: system.NativeFlag
    """It is set while no graph has the buffer."""
    user: tuple[int, ...] = ()
    """The capture, the stream and the thread that took it last. CUDA never gives two captures the same number."""


_buffers: dict[tuple[int, int], list[_GraphBuffer]] = {}
"""The buffers, by their GPU and their size in bytes.

None is freed, so there are as many as were ever in use at once.
"""
_hip_buffers: dict[tuple[int, ...], View] = {}
"""By their GPU, their size in bytes, and the capture, the stream and the thread that use them."""


def for_capture(device_id: int, stream: int, nbytes: int, allocate: Callable[[int], View]) -> View:
    """Memory that belongs to the graph into which a stream of the current device is being captured."""
    cuda, buffers = cupy_kernel.libcuda(), _buffers.setdefault((device_id, nbytes), [])
    graph, user = _capture_of(cuda.cuStreamGetCaptureInfo_v2, stream)
    if taken := next((each for each in buffers if each.user == user), None):
        return taken.view
    with _relaxed_capture(cuda.cuThreadExchangeStreamCaptureMode):
        buffer = next((each for each in buffers if each.vacancy.take()), None)
        if buffer is None:
            buffer = _GraphBuffer(allocate(nbytes), system.NativeFlag())
            buffers.append(buffer)
        user_object, vacancy = c_void_p(), buffer.vacancy
        _call(cuda.cuUserObjectCreate, byref(user_object), vacancy.handle, vacancy.set, 1, _NO_DESTRUCTOR_SYNC)
        _call(cuda.cuGraphRetainUserObject, graph, user_object, 1, _MOVE_REFERENCE)
    buffer.user = user
    return buffer.view


def for_hip_capture(hip: Any, device_id: int, stream: int, nbytes: int, allocate: Callable[[int], View]) -> View:
    """The same on HIP, whose library is `hip`."""
    key = device_id, nbytes, *_capture_of(hip.hipStreamGetCaptureInfo_v2, stream)[1]
    if key not in _hip_buffers:
        with _relaxed_capture(hip.hipThreadExchangeStreamCaptureMode):
            _hip_buffers[key] = allocate(nbytes)
    return _hip_buffers[key]


def _capture_of(get_capture_info: Any, stream: int) -> tuple[c_void_p, tuple[int, ...]]:
    """The graph that a stream is being captured into, and the numbers of the capture, the stream and this thread."""
    graph, status, capture = c_void_p(), ctypes.c_int(), ctypes.c_uint64()
    _call(get_capture_info, c_void_p(stream), byref(status), byref(capture), byref(graph), None, None)
    return graph, (capture.value, stream, threading.get_ident())


def _call(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        cause = f"{function.__name__} gave error {status}"
        raise DeviceError(f"cannot give scratch memory to the graph that is being captured: {cause}")


@contextmanager
def _relaxed_capture(exchange_mode: Any) -> Iterator[None]:
    """Let this thread allocate memory during a capture, which PyTorch's mode of capture forbids."""
    mode = ctypes.c_int(_RELAXED)
    _call(exchange_mode, byref(mode))
    try:
        yield
    finally:
        _call(exchange_mode, byref(mode))
