"""What CUDA and HIP share, through CuPy's builds for each: devices, memory and streams."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from okl_py.diagnostics import BuildError, DeviceError, LaunchError
from okl_py.loadable import Entry
from okl_py.runtime.drivers import signatures
from okl_py.runtime.drivers.base import Array, DeviceLimits, Driver, View, choose, missing

_DLPACK_GPUS = (2, 10, 13)
"""kDLCUDA, kDLROCM and kDLCUDAManaged."""
_LEGACY_STREAM = 1
"""How the CUDA array interface spells stream 0."""


class CupyDriver(Driver):
    extra: ClassVar[str]
    is_gpu = True

    def __init__(self, settings: dict[str, Any]) -> None:
        self.cupy = self._import()
        self._runtime, self.array_type = self.cupy.cuda.runtime, self.cupy.ndarray
        self.device_id = choose(settings, "device_id", self._runtime.getDeviceCount())
        self.has_siblings: bool = self._runtime.getDeviceCount() > 1
        self._properties = properties = self._runtime.getDeviceProperties(self.device_id)
        self.name = properties["name"].decode()
        self.warp: int = properties["warpSize"]
        self.threads_per_unit: int = properties["maxThreadsPerMultiProcessor"]
        self.capabilities = DeviceLimits(
            max_block_threads=properties["maxThreadsPerBlock"],
            max_block_dims=tuple(properties["maxThreadsDim"]),
            max_shared_bytes=properties.get("sharedMemPerBlockOptin") or properties["sharedMemPerBlock"],
            compute_units=properties["multiProcessorCount"],
            clusters=self.mode == "CUDA" and properties["major"] >= 9,
        )
        self._modules: dict[bytes, int] = {}
        with self.selected():
            self._runtime.free(0)  # Creates the context.

    @classmethod
    def _import(cls) -> Any:
        try:
            import cupy
        except ImportError:
            raise missing(f"the {cls.mode} mode needs CuPy", cls.extra) from None
        if cupy.cuda.runtime.is_hip != (cls.mode == "HIP"):
            raise missing(f"the {cls.mode} mode needs another build of CuPy than the one installed", cls.extra)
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
    def blocks_per_unit(self, function: int, threads: int, entry: Entry) -> int: ...

    def handle(self, binary: bytes, symbol: str) -> int:
        """A module is never unloaded, since a graph that was captured may still launch its kernels."""
        api = self.cupy.cuda.driver
        with self.selected():
            if binary not in self._modules:
                self._modules[binary] = api.moduleLoadData(binary)
            try:
                return int(api.moduleGetFunction(self._modules[binary], symbol))
            except api.CUDADriverError:
                raise BuildError(f"the source has no extern \"C\" kernel named '{symbol}'") from None

    def native_source(self, source: str, name: str) -> str:
        return source + signatures.probe(name)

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

    def _transfer(self, target: int, source: int, nbytes: int, wait: bool) -> None:
        with self.selected():
            stream = self.current_stream()
            self._runtime.memcpyAsync(target, source, nbytes, self._runtime.memcpyDefault, stream.ptr)
            if wait:
                stream.synchronize()

    def write(self, address: int, data: Array) -> None:
        self._transfer(address, data.ctypes.data, data.nbytes, wait=True)

    def read(self, address: int, data: Array) -> None:
        self._transfer(data.ctypes.data, address, data.nbytes, wait=True)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._transfer(target, source, nbytes, wait=False)

    def export(self, view: View) -> Any:
        cuda, dtype = self.cupy.cuda, view.dtype or np.dtype(np.uint8)
        memory = cuda.UnownedMemory(view.address, view.nbytes, view.owner, self.device_id)
        return self.cupy.ndarray(view.nbytes // dtype.itemsize, dtype, cuda.MemoryPointer(memory, 0))

    def adopt(self, value: Any) -> View | None:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor) and value.is_cuda:
            if value.layout != torch.strided or value.is_conj() or value.is_neg():
                raise LaunchError("is a sparse tensor, or a lazy conjugate or negation; resolve it first")
            self._require(value.is_contiguous(), value.device.index)
            name = str(value.dtype).removeprefix("torch.")
            dtype = np.dtype(name if name in np.sctypeDict else f"V{value.element_size()}")
            stream = torch.cuda.current_stream(self.device_id).cuda_stream
            return View(value.data_ptr(), value.numel() * dtype.itemsize, dtype, value, stream=stream, leads=True)
        stream, writable = None, True
        if not isinstance(value, self.cupy.ndarray):
            try:
                with self.selected():
                    if interface := getattr(value, "__cuda_array_interface__", None):
                        stream, writable = interface.get("stream"), not interface["data"][1]
                        value = self.cupy.asarray(value, copy=False)
                    elif hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] in _DLPACK_GPUS:
                        value = self.cupy.from_dlpack(value)
                    else:
                        return None
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise LaunchError(f"cannot be shared: {error}") from None
        self._require(value.flags.c_contiguous, value.data.device_id if value.size else self.device_id)
        stream = self.cupy.cuda.get_current_stream(self.device_id).ptr if stream is None else stream
        return View(
            value.data.ptr, value.nbytes, value.dtype, value, writable, 0 if stream == _LEGACY_STREAM else stream
        )

    def _require(self, contiguous: bool, device_id: int) -> None:
        if device_id != self.device_id:
            raise LaunchError(f"is on GPU {device_id}, not on GPU {self.device_id}")
        if not contiguous:
            raise LaunchError("is not C-contiguous")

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
        """Launch on a tensor's stream unless `set_stream` chose one; wait for the other streams, and they for it."""
        own = self.current_stream().ptr
        leader = next((view.stream for view in views if view.leads and not self.stream), own)
        others = {own if view.stream is None else view.stream for view in views} - {leader}
        if leader == own and not others:
            yield
            return
        runtime = self._runtime
        with self.selected():
            if self.mode == "CUDA" and leader and runtime.streamIsCapturing(leader):
                others = set()  # A graph cannot wait for work outside it.
            for other in others:
                self._order(other, leader)
            with self.stream or self._stream_at(leader):
                yield
            for other in others:
                self._order(leader, other)

    def _order(self, earlier: int, later: int) -> None:
        event = self.cupy.cuda.Event(disable_timing=True)
        self._runtime.eventRecord(event.ptr, earlier)
        self._runtime.streamWaitEvent(later, event.ptr)

    def finish(self, stream: Any) -> None:
        with self.selected():
            stream.synchronize()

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


class _ForeignStream:
    """A raw stream, in the protocol that CuPy accepts."""

    def __init__(self, pointer: int, owner: object) -> None:
        self._pointer, self._owner = pointer, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._pointer
