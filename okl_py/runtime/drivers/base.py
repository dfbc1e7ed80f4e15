"""What the runtime asks of a driver. Device memory is named by integer addresses on all of them."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError
from okl_py.loadable import Entry
from okl_py.machine.architecture import Usage
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.launching import DeviceLimits, HeldLaunch, LoadedKernel


@dataclass(frozen=True)
class View:
    """The address and extent of an array that is on the device, whichever library owns it."""

    address: int
    nbytes: int
    dtype: np.dtype[Any] | None
    """The type of the elements, or None for raw bytes, which a pointer of any type may take."""
    owner: object
    """An object that keeps the memory alive."""
    writable: bool = True
    stream: Any = None
    """The stream on which another library is using the array, if any. On OpenCL it is PyOpenCL's array itself."""
    draws_launches: bool = False
    """Whether a launch on this array moves to the array's `stream`, as it does for PyTorch's tensors."""
    is_foreign: bool = False
    """Whether the array's library may reuse the memory as soon as `owner` is dropped, whatever is still queued."""
    tensor: Any = None
    """The tensor of PyTorch that the array is, or is part of. Autograd must be told of a write to it."""


class Compiler(Protocol):
    """What turns source into a binary for one device. It can be pickled, for a process that builds contenders."""

    @property
    def reports_usage(self) -> bool: ...

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        """The binary and, if the compiler `reports_usage`, each device kernel's registers and spills."""


class Driver(ABC):
    """One open device of one mode."""

    mode: ClassVar[str]
    shares_host_memory: ClassVar[bool] = False
    """Whether kernels run in this process, and so can use host arrays without a copy."""
    inspects_arguments: ClassVar[bool] = False
    """Whether every call must go through `inspecting`, and so cannot take the fast path."""
    measures_by_default = False
    """Whether contenders are built in the background and timed, unless the property `autotune` says otherwise."""
    reports_usage = False
    empty_kernel_source: ClassVar[str] = ""
    """The source of an empty device kernel named `probe`, which `verify` builds."""

    name: str
    identity: str
    """A text that differs between any two devices or toolchains whose binaries differ.

    It is part of the cache's key.
    """
    capabilities: DeviceLimits
    is_gpu = False
    arch: str | None = None
    device_id = 0
    array_type: type | None = None
    """The array class of the driver's library, if the fast path can take such arrays."""
    stream: Any = None
    """The stream that `set_stream` chose, or None for the default."""

    def __init__(self, device_props: dict[str, Any]) -> None:
        self._token = os.urandom(16)
        """A random name, which this driver shares with its unpickled copies in other processes."""
        _OPEN[self._token] = self
        self.space: object = type(self) if self.shares_host_memory else self
        """An object that stands for the memory which this driver can reach. Drivers with the same one share memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (type(self), self.device_props(), self._token)

    def device_props(self) -> dict[str, Any]:
        """The device properties that open the same device in another process."""
        return {"device_id": self.device_id}

    @classmethod
    @abstractmethod
    def devices(cls) -> list[dict[str, Any]]:
        """The name of each device of this mode, with the device properties that select it."""

    def verify(self) -> None:
        """Raise `DeviceError` unless kernels can be built."""
        if self.empty_kernel_source:
            try:
                self.load(self.compile(self.empty_kernel_source, Options()), [Entry("probe", [], [1])])
            except BuildError as error:
                raise DeviceError(f"the {self.mode} mode cannot build a kernel: {error}") from None

    def arch_for(self, options: Options) -> str | None:
        """The default of the property `arch`, for a build with these options."""
        return self.arch

    def toolchain(self, options: Options) -> str:
        """A text that identifies the compiler which the options select, where `identity` does not."""
        return ""

    @abstractmethod
    def compile(self, source: str, options: Options) -> bytes:
        """Compile source in the backend's language to a binary, or raise `BuildError`."""

    @abstractmethod
    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        """Load some device kernels from a binary."""

    def prepare(self, binary: bytes) -> object:
        """Do the slow part of `load`, if it has one that any thread may do. That lasts while the result is alive."""
        return None

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        return self.compile(source, options), {}

    def compiler(self, options: Options) -> Compiler:
        """By default the driver is its own compiler, which another process gets by opening the device again."""
        return self

    def usage(self, options: Options) -> Callable[[str], Mapping[str, Usage]] | None:
        """A function that compiles source and gives each device kernel's registers and spills, or else None."""
        compiler = self.compiler(options)
        return (lambda source: compiler.compile_with_usage(source, options)[1]) if compiler.reports_usage else None

    def native_source(self, source: str, name: str) -> str:
        """A native kernel's source, with whatever `load` and `native_signature` need added to it."""
        return source

    @abstractmethod
    def native_signature(self, binary: bytes, name: str) -> list[str] | None:
        """The `struct` code of each parameter of a native kernel, or its size in bytes if it has no code.

        A pointer to `const` has the code `C`, and any other `P`. The result is None if the backend does not tell.
        """

    def native_address(self, view: View) -> int:
        """The address that a native kernel is passed for an array."""
        return view.address

    @abstractmethod
    def allocate(self, nbytes: int) -> View: ...

    def allocate_for_capture(self, nbytes: int) -> View | None:
        """Memory that lasts as long as the graph that the current stream is being captured into, or None if none is."""
        return None

    def stream_handle(self, stream: Any) -> int:
        """A number that tells a stream from all others that are alive."""
        return id(stream)

    def adopt(self, value: object) -> View | None:
        """A view of another library's array on this device, or None if the value is no such array.

        This raises `LaunchError` for an array that a kernel cannot use.
        """
        return None

    def leased(self, view: View) -> View:
        """The same view with a new owner. When that is dropped, the memory lives on until the queued work has ended."""
        return view

    @abstractmethod
    def write(self, address: int, data: HostArray) -> None:
        """Copy a host array to the device, and wait for that."""

    @abstractmethod
    def read(self, address: int, data: HostArray) -> None:
        """Copy from the device into a host array, and wait for that."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy between two addresses on the device."""

    @abstractmethod
    def export(self, view: View) -> Any:
        """The memory as an array of this driver's library, without a copy."""

    @abstractmethod
    def create_stream(self) -> Any: ...

    @abstractmethod
    def adopt_stream(self, stream: object) -> Any:
        """Another library's stream as one of this driver's, or `DeviceError`."""

    @abstractmethod
    def current_stream(self) -> Any: ...

    @contextmanager
    def ordered_with(self, views: Sequence[View]) -> Iterator[None]:
        """Order the work that is queued inside with that of the libraries that own some arrays."""
        yield

    def following(self, stream: int) -> AbstractContextManager[None]:
        """Queue the work inside on another library's stream, given by its raw handle.

        If `set_stream` has chosen a stream, the work stays there, and is ordered with the other.
        """
        return self.ordered_with([View(0, 0, None, None, stream=stream, draws_launches=True)])

    def shares_stream_with(self, kinds: Iterable[type]) -> bool:
        """Whether arrays of these classes are known to be on the current stream, and so need no `ordered_with`."""
        return False

    def graph(self, launches: Sequence[HeldLaunch]) -> Callable[[], None] | None:
        """A function that queues all these launches on the current stream at once, or None if the device cannot."""
        return None

    @contextmanager
    def inspecting(self, views: Sequence[View]) -> Iterator[None]:
        """Make a call's launches inside this, so that the Check mode knows the extent of each pointer argument."""
        yield

    def can_time(self) -> bool:
        """Whether launches on the current stream may be timed now, and earlier times collected.

        A capture forbids that.
        """
        return True

    def thread_clock(self) -> Callable[[], float] | None:
        """If a launch runs in the calling thread alone, a clock that stands still while that thread has no core."""
        return None

    @abstractmethod
    def finish(self, stream: Any) -> None:
        """Wait for all the work on a stream."""

    @abstractmethod
    def tag(self) -> Any:
        """Mark the present end of the current stream."""

    @abstractmethod
    def wait_for(self, tag: Any) -> None: ...

    @abstractmethod
    def time_between(self, start: Any, end: Any) -> float:
        """Wait for two tags, and give the seconds between them."""


_OPEN: weakref.WeakValueDictionary[bytes, Driver] = weakref.WeakValueDictionary()
_REOPENED: dict[bytes, Driver] = {}


def _reopened(kind: type[Driver], device_props: dict[str, Any], token: bytes) -> Driver:
    """Unpickle a driver. Its copies in one process are one object, so that its kernels can share memory there too."""
    if (driver := _OPEN.get(token) or _REOPENED.get(token)) is None:
        driver = _REOPENED.setdefault(token, kind(device_props))
        driver._token = token
    return driver
