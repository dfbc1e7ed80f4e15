"""What CUDA and HIP share, through CuPy's builds for each: devices, memory and streams."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from okl_py.diagnostics import BuildError, DeviceError
from okl_py.loadable import Entry
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.drivers.cuda_hip import cupy_arrays, signatures
from okl_py.runtime.drivers.forks import ForkGuard
from okl_py.runtime.drivers.launching import DeviceLimits, HeldLaunch
from okl_py.runtime.drivers.opening import choose, import_failure, missing

FORK_GUARD = ForkGuard()


class CupyDriver(Driver):
    extra: ClassVar[str]
    """The extra of okl_py that installs the right build of CuPy."""
    is_gpu = True
    measures_by_default = True

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        self.cupy = self._import()
        self._runtime, self.array_type = self.cupy.cuda.runtime, self.cupy.ndarray
        self.device_id = choose(device_props, "device_id", self._runtime.getDeviceCount())
        self.has_other_gpus: bool = self._runtime.getDeviceCount() > 1
        self._properties = properties = self._runtime.getDeviceProperties(self.device_id)
        self.name = properties["name"].decode()
        self.warp: int = properties["warpSize"]
        self.threads_per_unit: int = properties["maxThreadsPerMultiProcessor"]
        """The most threads that one multiprocessor holds at once."""
        self.capabilities = DeviceLimits(
            max_block_threads=properties["maxThreadsPerBlock"],
            max_block_dims=tuple(properties["maxThreadsDim"]),
            max_shared_bytes=properties.get("sharedMemPerBlockOptin") or properties["sharedMemPerBlock"],
            compute_units=properties["multiProcessorCount"],
            clusters=self.mode == "CUDA" and properties["major"] >= 9,
        )
        self._modules: dict[bytes, int] = {}
        self._held: deque[tuple[Any, object]] = deque()
        """The owners of arrays that queued work still uses, each with the event that marks that work's end."""
        with self.selected():
            self._runtime.free(0)  # Creates the context.

    @classmethod
    def _import(cls) -> Any:
        try:
            import cupy
        except Exception as error:  # A broken installation raises all kinds.
            raise import_failure(error, "cupy", f"the {cls.mode} mode needs CuPy", cls.extra) from error
        if cupy.cuda.runtime.is_hip != (cls.mode == "HIP"):
            raise missing(f"the {cls.mode} mode needs another build of CuPy than the one installed", cls.extra)
        FORK_GUARD.enter(cls.mode)
        try:
            if cupy.cuda.runtime.getDeviceCount() > 0:
                return cupy
            raise RuntimeError("the driver lists none")
        except RuntimeError as error:
            raise DeviceError(f"no {cls.mode} device is usable: {error}") from None

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        runtime = cls._import().cuda.runtime
        names = [runtime.getDeviceProperties(at)["name"].decode() for at in range(runtime.getDeviceCount())]
        return [{"device_id": at, "name": name} for at, name in enumerate(names)]

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this the thread's current device for a while, and report the driver's failures as ours."""
        FORK_GUARD.enter(self.mode)
        runtime = self._runtime
        try:
            previous = runtime.getDevice()
            runtime.setDevice(self.device_id)
            try:
                yield
            finally:
                if previous != self.device_id:
                    runtime.setDevice(previous)
        except (runtime.CUDARuntimeError, self.cupy.cuda.driver.CUDADriverError) as error:
            raise DeviceError(f"{self.name}: {error}") from None

    @abstractmethod
    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int:
        """How many blocks of a loaded kernel one multiprocessor holds at once."""

    def handle(self, binary: bytes, symbol: str) -> int:
        """The driver's handle of one device kernel of a binary.

        A module is never unloaded, since a graph that was captured may still launch its kernels.
        """
        api = self.cupy.cuda.driver
        with self.selected():
            if binary not in self._modules:
                self._modules[binary] = api.moduleLoadData(binary)
            try:
                return int(api.moduleGetFunction(self._modules[binary], symbol))
            except api.CUDADriverError:
                raise BuildError(f"the source has no extern \"C\" kernel named '{symbol}'") from None

    def native_source(self, source: str, name: str) -> str:
        return source + signatures.reporting_source(name)

    def native_signature(self, binary: bytes, name: str) -> list[str] | None:
        self.handle(binary, name)
        return signatures.read(binary)

    # Memory is not from CuPy's pool, which knows nothing of our streams. Freeing it waits for the device.

    def allocate(self, nbytes: int) -> View:
        with self.selected():
            try:
                memory = self.cupy.cuda.Memory(max(nbytes, 1))
            except (self._runtime.CUDARuntimeError, OverflowError) as error:
                raise DeviceError(f"cannot allocate {nbytes:,} bytes on {self.name}: {error}") from None
        return View(memory.ptr, nbytes, None, memory)

    def allocate_for_capture(self, nbytes: int) -> View | None:
        if not self.current_stream().ptr or self.can_time():
            return None
        with self.selected():
            return self._memory_for_capture(self.current_stream().ptr, nbytes)

    @abstractmethod
    def _memory_for_capture(self, stream: int, nbytes: int) -> View:
        """Memory for the graph into which a stream of the current device is being captured."""

    def stream_handle(self, stream: Any) -> int:
        return int(stream.ptr)

    def _transfer(self, target: int, source: int, nbytes: int, wait: bool) -> None:
        with self.selected():
            stream = self.current_stream()
            self._runtime.memcpyAsync(target, source, nbytes, self._runtime.memcpyDefault, stream.ptr)
            if wait:
                stream.synchronize()

    def write(self, address: int, data: HostArray) -> None:
        self._transfer(address, data.ctypes.data, data.nbytes, wait=True)

    def read(self, address: int, data: HostArray) -> None:
        self._transfer(data.ctypes.data, address, data.nbytes, wait=True)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._transfer(target, source, nbytes, wait=False)

    def export(self, view: View) -> Any:
        cuda, dtype = self.cupy.cuda, view.dtype or np.dtype(np.uint8)
        memory = cuda.UnownedMemory(view.address, view.nbytes, view.owner, self.device_id)
        return self.cupy.ndarray(view.nbytes // dtype.itemsize, dtype, cuda.MemoryPointer(memory, 0))

    def adopt(self, value: Any) -> View | None:
        if isinstance(value, self.cupy.ndarray):
            return cupy_arrays.view_of_cupy(self.cupy, self.device_id, value)
        if tensors.is_tensor(value):
            return cupy_arrays.view_of_tensor(self.device_id, value) if value.is_cuda else None
        with self.selected():
            return cupy_arrays.view_by_protocol(self.cupy, self.device_id, value)

    # Another library cannot know of our launches, so the owners of its arrays are held until those are done.

    def leased(self, view: View) -> View:
        lease = _Lease()
        weakref.finalize(lease, self._end_lease, view.owner).atexit = False
        return replace(view, owner=lease)

    def _end_lease(self, owner: object) -> None:
        with suppress(DeviceError, RuntimeError), self.selected():  # The device has failed, so nothing runs on it.
            self._hold(owner, self.current_stream().ptr)

    def _hold(self, owner: object, stream: int) -> None:
        """Keep an owner alive until the work that is now queued on a stream has ended.

        Nothing is held during a capture. A graph's arrays must live as long as the graph, which only its user can see
        to.
        """
        if not self._is_capturing(stream):
            event = self.cupy.cuda.Event(disable_timing=True)
            self._runtime.eventRecord(event.ptr, stream)
            self._held.append((event, owner))

    def _release_finished(self) -> None:
        """Drop the owners whose work has ended."""
        with suppress(IndexError):
            while True:
                event, _ = oldest = self._held.popleft()
                if not event.done:
                    return self._held.appendleft(oldest)

    def _is_capturing(self, stream: int) -> bool:
        """Whether a stream is being captured into a graph."""
        return bool(stream and self._runtime.streamIsCapturing(stream))

    def can_time(self) -> bool:
        with self.selected():
            return not self._is_capturing(self.current_stream().ptr)

    def create_stream(self) -> Any:
        with self.selected():
            return self.cupy.cuda.Stream()

    def adopt_stream(self, stream: Any) -> Any:
        of_cupy = isinstance(stream, self.cupy.cuda.stream._BaseStream)
        if not of_cupy and not hasattr(stream, "cuda_stream"):
            raise DeviceError(f"a {type(stream).__name__} is not a stream of CuPy or PyTorch")
        if (owner := stream.device_id if of_cupy else stream.device_index) not in (-1, self.device_id):
            raise DeviceError(f"the stream is on GPU {owner}, not on GPU {self.device_id}")
        return stream if of_cupy else self._stream_at(stream.cuda_stream, stream)

    def _stream_at(self, pointer: int, owner: object = None) -> Any:
        """A raw handle as a stream of CuPy's."""
        with self.selected():
            return (
                self.cupy.cuda.Stream.from_external(_ForeignStream(pointer, owner))
                if pointer
                else self.cupy.cuda.Stream.null
            )

    def current_stream(self) -> Any:
        return self.stream or self.cupy.cuda.get_current_stream(self.device_id)

    @contextmanager
    def ordered_with(self, views: Sequence[View]) -> Iterator[None]:
        """Order the work inside with the streams of some arrays: it waits for them, and they then wait for it.

        The work is queued on a tensor's stream, unless `set_stream` has chosen one.
        """
        FORK_GUARD.enter(self.mode)
        own = self.current_stream().ptr
        leader = next((view.stream for view in views if view.draws_launches and not self.stream), own)
        others = {own if view.stream is None else view.stream for view in views} - {leader}
        foreign = [view.owner for view in views if view.is_foreign]
        if leader == own and not (others or foreign or self._held):
            yield
            return
        with self.selected():
            if self._is_capturing(leader):
                others = set()  # A graph cannot wait for work outside it, and asking after an event would spoil it.
            else:
                self._release_finished()
            for other in others:
                self._order(other, leader)
            try:
                with nullcontext() if leader == own else self._stream_at(leader):
                    yield
            finally:
                for other in others:
                    self._order(leader, other)
                if foreign:
                    self._hold(foreign, leader)

    def shares_stream_with(self, kinds: Iterable[type]) -> bool:
        return all(
            self.stream is None
            if kind is self.array_type
            else kind in tensors.plain_types() and tensors.current_stream(self.device_id) == self.current_stream().ptr
            for kind in kinds
        )

    def graph(self, launches: Sequence[HeldLaunch]) -> Callable[[], None] | None:
        """Capture the launches into a graph. That happens on a new stream, so that no other work can join them."""
        with self.selected():
            stream = self.cupy.cuda.Stream(non_blocking=True)
            try:
                stream.begin_capture()
            except RuntimeError:
                if self._runtime.is_hip:  # CuPy binds HIP's calls, but does not promise that they work.
                    return None
                raise
            try:
                for held in launches:
                    for function, grid, block, arguments in held[0].device_launches(*held[1:]):
                        function.run_on(grid, block, arguments, stream)  # type: ignore[attr-defined]
            except BaseException:
                with suppress(RuntimeError):
                    stream.end_capture()
                raise
            launch = stream.end_capture().launch

        def replay() -> None:
            try:
                if not self.has_other_gpus:
                    return launch(self.current_stream())  # type: ignore[no-any-return]
            except RuntimeError:  # The careful way below says what is wrong.
                pass
            with self.selected():
                launch(self.current_stream())

        return replay

    def _order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for the work that is now queued on the stream `earlier`."""
        event = self.cupy.cuda.Event(disable_timing=True)
        self._runtime.eventRecord(event.ptr, earlier)
        self._runtime.streamWaitEvent(later, event.ptr)

    def finish(self, stream: Any) -> None:
        with self.selected():
            stream.synchronize()
            self._release_finished()

    def tag(self) -> Any:
        with self.selected():
            return self.current_stream().record(self.cupy.cuda.Event())

    def wait_for(self, tag: Any) -> None:
        with self.selected():
            tag.synchronize()

    def time_between(self, start: Any, end: Any) -> float:
        with self.selected():
            start.synchronize()
            end.synchronize()
            return float(self.cupy.cuda.get_elapsed_time(start, end)) / 1000


class _Lease:
    """Stands in for the owner of an array that has become `Memory`."""


class _ForeignStream:
    """A raw stream, in the protocol that CuPy accepts."""

    def __init__(self, pointer: int, owner: object) -> None:
        self._pointer, self._owner = pointer, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._pointer
