"""What the runtime asks of a driver. Device memory is named by integer addresses on all of them."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.loadable import Entry
from okl_py.machine.multiprocessor import Usage
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.launching import DeviceLimits, HeldLaunch, LoadedKernel


@dataclass(frozen=True)
class View:
    """An array that is on the device already."""

    address: int
    nbytes: int
    dtype: np.dtype[Any] | None
    """None for raw bytes, which a pointer of any type may take."""
    owner: object
    """Keeps the memory alive."""
    writable: bool = True
    stream: Any = None
    """The stream on which its own library is using it."""
    draws_launches: bool = False
    """Whether a launch should follow it onto that stream."""
    is_foreign: bool = False
    """Whether its library may reuse the memory as soon as `owner` is dropped, whatever is queued on `stream`."""
    tensor: Any = None
    """The tensor of PyTorch that it is, or is part of, whose version a write must bump."""


class Driver(ABC):
    mode: ClassVar[str]
    shares_host_memory: ClassVar[bool] = False
    inspects_arguments: ClassVar[bool] = False
    """Whether every call must go through `inspecting`, and so cannot take the fast path."""
    empty_kernel_source: ClassVar[str] = ""
    """The source of an empty device kernel named `empty_kernel_source`, for `verify`."""

    name: str
    identity: str
    """Tells apart the devices and toolchains whose binaries differ."""
    capabilities: DeviceLimits
    is_gpu = False
    arch: str | None = None
    device_id = 0
    array_type: type | None = None
    """The library's own array, if a launch has a fast path for it."""
    stream: Any = None
    """The one that `set_stream` chose, or None for the default."""

    def __init__(self, device_props: dict[str, Any]) -> None:
        self._token = os.urandom(16)
        """Names this driver, and those that stand for it in other processes."""
        _OPEN[self._token] = self
        self.space: object = type(self) if self.shares_host_memory else self
        """Drivers of one space take each other's memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (type(self), self.device_props(), self._token)

    def device_props(self) -> dict[str, Any]:
        """Those that open the same device in another process."""
        return {"device_id": self.device_id}

    @classmethod
    @abstractmethod
    def devices(cls) -> list[dict[str, Any]]:
        """The settings and name of each device of this mode."""

    def verify(self) -> None:
        """Raise `DeviceError` unless kernels can be built."""
        if self.empty_kernel_source:
            try:
                self.load(self.compile(self.empty_kernel_source, Options()), [Entry("probe", [], [1])])
            except BuildError as error:
                raise DeviceError(f"the {self.mode} mode cannot build a kernel: {error}") from None

    def toolchain(self, options: Options) -> str:
        """What else, beside `identity`, decides the binary."""
        return ""

    @abstractmethod
    def compile(self, source: str, options: Options) -> bytes: ...

    @abstractmethod
    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]: ...

    def usage(self, options: Options) -> Callable[[str], Mapping[str, Usage]] | None:
        """What compiles source for a report of each device kernel's registers and spills, if anything does."""
        return None

    def native_source(self, source: str, name: str) -> str:
        """A native kernel's source, with whatever `load` needs added."""
        return source

    @abstractmethod
    def native_signature(self, binary: bytes, name: str) -> list[str] | None:
        """For each parameter of a native kernel: its `struct` code, or else its size. None if unknown.

        A pointer to `const` has the code `C`, and any other `P`.
        """

    def native_address(self, view: View) -> int:
        """What a native kernel is passed for an array."""
        return view.address

    @abstractmethod
    def allocate(self, nbytes: int) -> View: ...

    def allocate_for_capture(self, nbytes: int) -> View | None:
        """Memory that lasts as long as the graph into which the current stream is being captured. None if it is not."""
        return None

    def stream_handle(self, stream: Any) -> int:
        """Tells a stream from all others that exist."""
        return id(stream)

    def adopt(self, value: object) -> View | None:
        """Another library's array as a view, None if it is not one, or `LaunchError` if it is unusable."""
        return None

    def leased(self, view: View) -> View:
        """The same view, with an owner that keeps the memory alive for the work that is queued when it is dropped."""
        return view

    @abstractmethod
    def write(self, address: int, data: HostArray) -> None: ...

    @abstractmethod
    def read(self, address: int, data: HostArray) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def export(self, view: View) -> Any:
        """The memory as an array of this driver's library, without a copy."""

    @abstractmethod
    def create_stream(self) -> Any: ...

    @abstractmethod
    def adopt_stream(self, stream: object) -> Any: ...

    @abstractmethod
    def current_stream(self) -> Any: ...

    @contextmanager
    def ordered_with(self, views: Sequence[View]) -> Iterator[None]:
        """Order the work that is queued inside with that of the libraries that own some arrays."""
        yield

    def following(self, stream: int) -> AbstractContextManager[None]:
        """Queue the work inside on another library's raw stream, or else in order with it if `set_stream` chose."""
        return self.ordered_with([View(0, 0, None, None, stream=stream, draws_launches=True)])

    def shares_stream_with(self, kinds: Iterable[type]) -> bool:
        """Whether arrays of these classes are known to be on the current stream, and so need no `ordered_with`."""
        return False

    def graph(self, launches: Sequence[HeldLaunch]) -> Callable[[], None] | None:
        """What queues all these launches on the current stream at once, if the device can do that."""
        return None

    @contextmanager
    def inspecting(self, views: Sequence[View]) -> Iterator[None]:
        """Surrounds the launches of one call. `views` has the extent of each pointer argument, in order."""
        yield

    def can_time(self) -> bool:
        """Whether a launch on the current stream may be timed now, and earlier readings may be taken."""
        return True

    @abstractmethod
    def finish(self, stream: Any) -> None: ...

    @abstractmethod
    def tag(self) -> Any: ...

    @abstractmethod
    def wait_for(self, tag: Any) -> None: ...

    @abstractmethod
    def time_between(self, start: Any, end: Any) -> float: ...


_OPEN: weakref.WeakValueDictionary[bytes, Driver] = weakref.WeakValueDictionary()
_REOPENED: dict[bytes, Driver] = {}


def _reopened(kind: type[Driver], device_props: dict[str, Any], token: bytes) -> Driver:
    """One driver in each process stands for a pickled one, so that its kernels can share memory there too."""
    if (driver := _OPEN.get(token) or _REOPENED.get(token)) is None:
        driver = _REOPENED.setdefault(token, kind(device_props))
        driver._token = token
    return driver
