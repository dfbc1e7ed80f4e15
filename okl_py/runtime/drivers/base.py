"""What the runtime asks of a driver. Device memory is named by integer addresses on all of them."""

from __future__ import annotations

import math
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError, LaunchError, OklError
from okl_py.loadable import Entry
from okl_py.machine.architecture import Usage

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, int, int]
Run = Callable[[Shape, Shape, Sequence[Any]], None]
Reading = Callable[[], float | None]
"""Gives the seconds that a launch took, or None if it has not ended. It never waits."""

# A launcher that runs inside another comes first: torchrun under srun or mpirun, and mpirun in a Slurm job.
_LOCAL_RANK_VARIABLES = (
    "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MVP_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID",
)  # fmt: skip


class NoSuchDevice(DeviceError):
    """The mode works, but has no device with that number."""


class Refusal(LaunchError):
    """The device would not take a launch, so nothing of it has run."""

    def within(self, context: str) -> OklError:
        return LaunchError(f"{context}: {self.message}")


def missing(what: str, extra: str) -> DeviceError:
    return DeviceError(f'{what}; in a checkout of okl_py, install it with: pip install ".[{extra}]"')


def import_failure(error: Exception, package: str, need: str, extra: str) -> DeviceError:
    """Advise installing an optional package only if it is absent. If it is there and broken, give its own error."""
    if isinstance(error, ModuleNotFoundError) and error.name == package:
        return missing(need, extra)
    return DeviceError(f"{need}, which is installed but cannot be imported: {type(error).__name__}: {error}")


def choose(settings: dict[str, Any], key: str, count: int) -> int:
    """The number that a setting such as `device_id` asks for, among `count`."""
    wanted = settings.get(key, 0)
    if wanted == "local_rank":
        ranks = [os.environ[name] for name in _LOCAL_RANK_VARIABLES if os.environ.get(name, "").isdigit()]
        return int(ranks[0] if ranks else 0) % count
    if not isinstance(wanted, Integral) or not 0 <= int(wanted) < count:
        raise NoSuchDevice(f"{key} is {wanted!r}, but must be 'local_rank' or a number from 0 to {count - 1}")
    return int(wanted)


@dataclass(frozen=True)
class DeviceLimits:
    """What a device can do. None stands for no limit."""

    max_block_threads: int | None = None
    max_block_dims: tuple[int, ...] | None = None
    max_shared_bytes: int | None = None
    compute_units: int = 1
    clusters: bool = False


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
    leads: bool = False
    """Whether a launch should follow it onto that stream."""
    is_foreign: bool = False
    """Whether its library may reuse the memory as soon as `owner` is dropped, whatever is queued on `stream`."""
    tensor: Any = None
    """The tensor of PyTorch that it is, or is part of, whose version a write must bump."""


class Function(ABC):
    """A device kernel, loaded."""

    run: Run
    """Launch it on the current stream, checking the block first."""

    def __init__(self, entry: Entry, capabilities: DeviceLimits) -> None:
        self.entry = entry
        self.capabilities = capabilities
        self.accepted: set[Shape] = set()

    def check(self, block: Shape) -> None:
        """Refuse a launch that is beyond some limit. Blocks that pass are remembered in `accepted`."""
        try:
            self.check_device(block)
            self.check_code(block)
        except LaunchError as error:
            raise Refusal(error.message) from None
        if len(self.accepted) < 4096:
            self.accepted.add(block)

    def check_device(self, block: Shape) -> None:
        limits, threads, shared = self.capabilities, math.prod(block), self.entry.shared_bytes
        if threads > (limits.max_block_threads or 2**31 - 1):
            limit = limits.max_block_threads or 2**31 - 1
            raise LaunchError(f"the block has {threads} threads, but this device allows {limit}")
        for axis, size, most in zip("xyz", block, limits.max_block_dims or (), strict=False):
            if size > most:
                raise LaunchError(f"the block has {size} threads along {axis}, but this device allows {most}")
        if shared > (limits.max_shared_bytes or shared):
            raise LaunchError(f"@shared takes {shared} bytes, but this device allows {limits.max_shared_bytes}")

    def check_code(self, block: Shape) -> None:  # noqa: B027
        """Limits that depend on the compiled code."""

    def takes_its_block(self) -> bool:
        """Whether its block is constant and within the limits, so that no launch needs a check."""
        if self.entry.block is None:
            return False
        try:
            self.check_device(block := (self.entry.block[0], self.entry.block[1], self.entry.block[2]))
            self.check_code(block)
        except LaunchError:
            return False
        return True

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Reading:
        """As `run`, if the driver `can_time`. This form is for launches that have ended when `run` returns."""
        start = time.perf_counter()
        self.run(grid, block, arguments)
        seconds = time.perf_counter() - start
        return lambda: seconds

    def inline_run(self) -> tuple[str, dict[str, Any]] | None:
        """Statements that do what `run` does and return, and the objects that they name.

        The binder fills in `{grid}`, `{block}`, `{values}`, and a field for each object.
        """
        return None

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        """What makes a launch that has been checked, any number of times. It may give a stopped kernel's message."""
        return partial(self.run, grid, block, arguments)

    def resident(self, threads: int) -> int:
        """How many clusters, or blocks if there are none, the device holds at once."""
        return self.capabilities.compute_units

    def resources(self) -> dict[str, Any]:
        """What the compiled code uses, such as registers."""
        return {}


HeldLaunch = tuple[Function, Shape, Shape, Sequence[Any]]
"""With its grid, block and arguments."""


class Driver(ABC):
    mode: ClassVar[str]
    shares_host_memory: ClassVar[bool] = False
    inspects_arguments: ClassVar[bool] = False
    """Whether every call must go through `inspecting`, and so cannot take the fast path."""
    probe: ClassVar[str] = ""
    """The source of an empty device kernel named `probe`, for `verify`."""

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

    def __init__(self, settings: dict[str, Any]) -> None:
        self._token = os.urandom(16)
        """Names this driver, and those that stand for it in other processes."""
        _OPEN[self._token] = self
        self.space: object = type(self) if self.shares_host_memory else self
        """Drivers of one space take each other's memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (type(self), self.settings(), self._token)

    def settings(self) -> dict[str, Any]:
        """Those that open the same device in another process."""
        return {"device_id": self.device_id}

    @classmethod
    @abstractmethod
    def devices(cls) -> list[dict[str, Any]]:
        """The settings and name of each device of this mode."""

    def verify(self) -> None:
        """Raise `DeviceError` unless kernels can be built."""
        if self.probe:
            try:
                self.load(self.compile(self.probe, Options()), [Entry("probe", [], [1])])
            except BuildError as error:
                raise DeviceError(f"the {self.mode} mode cannot build a kernel: {error}") from None

    def toolchain(self, options: Options) -> str:
        """What else, beside `identity`, decides the binary."""
        return ""

    @abstractmethod
    def compile(self, source: str, options: Options) -> bytes: ...

    @abstractmethod
    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[Function]: ...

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
    def write(self, address: int, data: Array) -> None: ...

    @abstractmethod
    def read(self, address: int, data: Array) -> None: ...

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
        return self.ordered_with([View(0, 0, None, None, stream=stream, leads=True)])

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


def _reopened(kind: type[Driver], settings: dict[str, Any], token: bytes) -> Driver:
    """One driver in each process stands for a pickled one, so that its kernels can share memory there too."""
    if (driver := _OPEN.get(token) or _REOPENED.get(token)) is None:
        driver = _REOPENED.setdefault(token, kind(settings))
        driver._token = token
    return driver
