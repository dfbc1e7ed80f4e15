"""The OpenCL mode's driver and its loaded kernels, through PyOpenCL."""

from __future__ import annotations

import math
import os
import struct
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from okl_py import system
from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, DeviceError, LaunchError
from okl_py.loadable import Entry
from okl_py.machine import code_objects
from okl_py.machine.architecture import Usage
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.drivers.cuda_hip import occupancy
from okl_py.runtime.drivers.forks import ForkGuard
from okl_py.runtime.drivers.launching import DeviceLimits, LoadedKernel, PendingTime, RefusedLaunch, Shape
from okl_py.runtime.drivers.opencl import quirks
from okl_py.runtime.drivers.opencl.addresses import BufferAddresses
from okl_py.runtime.drivers.opencl.failures import FailureBuffers
from okl_py.runtime.drivers.opening import choose, import_failure

_OFFSET = struct.Struct("=q")
_CODES = {
    "char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q",
    "float": "f", "double": "d",
}  # fmt: skip
_FORK_GUARD = ForkGuard()
_MOST_KEPT_TRIALS = 16


def _import() -> Any:
    try:
        import pyopencl
        import pyopencl.array
    except Exception as error:  # A broken installation raises all kinds.
        raise import_failure(error, "pyopencl", "the OpenCL mode needs PyOpenCL", "opencl") from error
    warnings.filterwarnings("ignore", category=pyopencl.CompilerWarning, module=__name__)  # NVIDIA's always logs.
    _FORK_GUARD.enter("OpenCL")
    return pyopencl


def _platforms(cl: Any) -> list[list[Any]]:
    """The devices of each platform."""

    def devices(platform: Any) -> list[Any]:
        try:
            return list(platform.get_devices())
        except cl.Error:
            return []

    try:
        platforms = [devices(platform) for platform in cl.get_platforms()]
    except cl.Error:
        platforms = []
    if not any(platforms):
        raise DeviceError(
            "no OpenCL device is installed; for the CPU there is PoCL (pocl-opencl-icd in Debian) or Intel's"
        )
    return platforms


class _Program:
    """A built program. The kernels that were loaded from it keep it alive."""

    def __init__(self, cl: Any, handle: Any) -> None:
        self._cl, self._handle = cl, handle

    def kernel(self, symbol: str) -> Any:
        try:
            return self._cl.Kernel(self._handle, symbol)
        except self._cl.Error:
            raise BuildError(f"the source has no kernel named '{symbol}'") from None


class OpenClKernel(LoadedKernel):
    def __init__(self, driver: OpenClDriver, program: _Program, entry: Entry) -> None:
        super().__init__(entry, driver.capabilities)
        self._driver, self._program, self._lock = driver, program, threading.Lock()
        self._kernel = kernel = program.kernel(entry.symbol)
        self._packers = [None if code == "P" else struct.Struct(f"={code}").pack for code in entry.codes]
        self._takes_offsets = kernel.num_args > len(entry.codes) + int(entry.reports_failure)
        """Whether each buffer is followed by an offset in bytes, as in a translated kernel but not a native one."""
        self.run = self._run

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        self._enqueue(grid, block, arguments)

    def _enqueue(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Any:
        """Queue a launch, and give its event."""
        if block not in self.accepted:
            self.check(block)
        driver, values = self._driver, []
        for pack, argument in zip(self._packers, arguments, strict=True):
            if pack:
                values.append(pack(argument))
                continue
            buffer, offset = driver.locate(argument)
            if self._takes_offsets:
                values += (buffer, _OFFSET.pack(offset))
            else:
                values.append(driver.sub_buffer(buffer, offset) if offset else buffer)
        size = (grid[0] * block[0], grid[1] * block[1], grid[2] * block[2])
        queue = driver.current_stream()
        try:
            if not self.entry.reports_failure:
                return self._submit(queue, values, size, block)
            with driver.failures.buffer_for(queue) as failure:
                return self._submit(queue, [*values, failure], size, block)
        except (driver.cl.Error, TypeError) as error:
            most = self.resources()["max_threads"]
            raise RefusedLaunch(
                f"OpenCL refused a block of {block}, for a kernel that it rates at {most} threads: {error}"
            ) from None

    def _submit(self, queue: Any, values: list[Any], size: Shape, block: Shape) -> Any:
        with self._lock:  # The arguments are stored in the kernel object, which all threads share.
            for at, value in enumerate(values):
                self._kernel.set_arg(at, value)
            return self._driver.cl.enqueue_nd_range_kernel(queue, self._kernel, size, block)

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        """Launch, and time that by the launch's own event, which counts none of the host's time."""
        event = self._enqueue(grid, block, arguments)
        self._driver.current_stream().flush()
        complete = self._driver.cl.command_execution_status.COMPLETE

        def reading() -> float | None:
            if (status := event.command_execution_status) < complete:
                raise DeviceError(f"OpenCL: a launch has failed with the status {status}")
            return (event.profile.end - event.profile.start) * 1e-9 if status == complete else None

        return reading

    def check_code(self, block: Shape) -> None:
        threads, device = math.prod(block), self._driver.device
        if self._driver.arch == "pocl":
            quirks.require_stack(threads, self.entry.private_bytes)
        # NVIDIA runs larger blocks than the size that it reports for a kernel, but AMD does not.
        if quirks.is_amd(device) and threads > (most := self.resources()["max_threads"]):
            raise LaunchError(
                f"the block has {threads} threads, but this kernel was compiled for {most}; "
                "make the block a constant, or build with specialize: true"
            )

    def resources(self) -> dict[str, Any]:
        query = self._driver.cl.kernel_work_group_info.WORK_GROUP_SIZE
        return {"max_threads": self._kernel.get_work_group_info(query, self._driver.device)}


class OpenClDriver(Driver):
    mode = "OpenCL"
    empty_kernel_source = "__kernel void probe(void) {}"

    def __init__(self, device_props: dict[str, Any]) -> None:
        super().__init__(device_props)
        self.cl = cl = _import()
        queue, context = device_props.get("queue"), device_props.get("context")
        if not isinstance(queue, cl.CommandQueue | None) or not isinstance(context, cl.Context | None):
            raise DeviceError("'queue' and 'context' take a CommandQueue and a Context of PyOpenCL")
        if queue:
            context, devices = queue.context, [queue.device]
        elif context:
            devices = context.devices
        else:
            platforms = _platforms(cl)
            best = max(platforms, key=lambda found: (any(d.type & cl.device_type.GPU for d in found), bool(found)))
            devices = (
                platforms[choose(device_props, "platform_id", len(platforms))]
                if "platform_id" in device_props
                else best
            )
        if not devices:
            raise DeviceError("that OpenCL platform has no devices")
        self.device_id = 0 if queue else choose(device_props, "device_id", len(devices))
        self.device = device = devices[self.device_id]
        with self._reporting():
            self.context = context or cl.Context([device])
        self._queue = self.adopt_stream(queue) if queue else self.create_stream()
        self.name, self.is_gpu = device.name.strip(), bool(device.type & cl.device_type.GPU)
        self.arch = "pocl" if "Portable Computing Language" in device.platform.name else quirks.amd_target(device)
        self.measures_by_default = self.is_gpu
        self.reports_usage = quirks.is_nvidia(device) or quirks.amd_target(device) is not None
        self.identity = f"{device.platform.version} {self.name} {device.driver_version}"
        self.capabilities = DeviceLimits(
            quirks.max_work_group_size(device),
            tuple(device.max_work_item_sizes),
            device.local_mem_size,
            device.max_compute_units,
        )
        self._addresses = BufferAddresses(cl)
        self.locate = self._addresses.locate
        self.failures = FailureBuffers(cl, self.context)
        self._programs: weakref.WeakValueDictionary[bytes, _Program] = weakref.WeakValueDictionary()
        self._trials: deque[_Program] = deque(maxlen=_MOST_KEPT_TRIALS)
        """The programs that a search has compiled last, so that it need not build its contenders a second time."""
        self._compiled = threading.local()
        """Keeps alive the program that each thread compiled last, until it is loaded.

        Only a program that was built from source can report its kernels' signatures.
        """

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        return [
            {"platform_id": platform_id, "device_id": device_id, "name": device.name.strip()}
            for platform_id, devices in enumerate(_platforms(_import()))
            for device_id, device in enumerate(devices)
        ]

    def device_props(self) -> dict[str, Any]:
        for platform_id, devices in enumerate(_platforms(self.cl)):
            if self.device in devices:
                return {"platform_id": platform_id, "device_id": devices.index(self.device)}
        raise DeviceError("a sub-device of OpenCL cannot be pickled, since another process could not find it")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Guard against a fork, and report PyOpenCL's failures inside as ours."""
        _FORK_GUARD.enter(self.mode)
        try:
            yield
        except self.cl.Error as error:
            raise DeviceError(f"OpenCL: {error}") from None

    def compile(self, source: str, options: Options) -> bytes:
        return self._compile(source, options)[0]

    def compile_with_usage(self, source: str, options: Options) -> tuple[bytes, Mapping[str, Usage]]:
        """AMD's binary is a code object, and NVIDIA's compiler logs as it does for CUDA, unless its cache has a hit."""
        is_nvidia = quirks.is_nvidia(self.device)
        binary, handle = self._compile(source, options, *(["-cl-nv-verbose"] if is_nvidia else []))
        self._trials.append(self._compiled.program)
        if is_nvidia:
            return binary, occupancy.reported(handle.get_build_info(self.device, self.cl.program_build_info.LOG))
        return binary, code_objects.usage(binary)

    def _compile(self, source: str, options: Options, *own_flags: str) -> tuple[bytes, Any]:
        """The binary, and PyOpenCL's program."""
        cl = self.cl
        flags = ["-w", *own_flags, *(["-cl-std=CL1.2"] if options.enabled else ["-cl-kernel-arg-info"])]
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if not self.device.single_fp_config & cl.device_fp_config.FMA:
            flags.append("-DOKL_NO_FMA")
        folders = [f"-I{os.path.abspath(path)}" for path in options.include_paths] if "include" in source else []
        with self._reporting(), quirks.joined([*flags, *folders, *options.compiler_flags]) as line:
            # Not pyopencl.Program, whose cache and warnings would double ours.
            program = cl._cl._Program(self.context, source.encode("utf-8", "replace").decode())
            try:
                system.with_deep_stack(lambda: program.build(os.fsencode(line), [self.device]))
            except cl.Error as error:
                raise BuildError(f"OpenCL's compiler refused the kernel:\n{error}") from None
        devices, binaries = (program.get_info(query) for query in (cl.program_info.DEVICES, cl.program_info.BINARIES))
        binary = bytes(binaries[devices.index(self.device)])
        self._programs[binary] = self._compiled.program = _Program(cl, program)
        return binary, program

    def prepare(self, binary: bytes) -> object:
        """NVIDIA's binary is PTX, which takes about as long to load as it took to compile."""
        return self._program(binary) if self.is_gpu else None

    def _program(self, binary: bytes) -> _Program:
        with self._reporting():
            if (program := self._programs.get(binary)) is None:
                handle = self.cl._cl._Program(self.context, [self.device], [binary])
                handle.build(b"", [self.device])
                program = self._programs[binary] = _Program(self.cl, handle)
        return program

    def load(self, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
        return [OpenClKernel(self, self._program(binary), entry) for entry in entries]

    def native_signature(self, binary: bytes, name: str) -> list[str] | None:
        kernel = self._program(binary).kernel(name)
        info, const = self.cl.kernel_arg_info, self.cl.kernel_arg_type_qualifier.CONST

        def code(at: int) -> str:
            if "*" in (type := kernel.get_arg_info(at, info.TYPE_NAME)):
                return "C" if kernel.get_arg_info(at, info.TYPE_QUALIFIER) & const else "P"
            return _CODES.get(type.replace("unsigned ", "u"), "?")

        try:
            return [code(at) for at in range(kernel.num_args)]
        except self.cl.Error:
            return ["?"] * kernel.num_args

    def native_address(self, view: View) -> int:
        """An empty array is passed as null, since a slice is passed as a sub-buffer, and none can be empty."""
        return view.address if view.nbytes else 0

    def sub_buffer(self, buffer: Any, offset: int) -> Any:
        if offset % (alignment := self.device.mem_base_addr_align // 8):
            raise LaunchError(f"a native OpenCL kernel takes only slices that start at a multiple of {alignment} bytes")
        return buffer.get_sub_region(offset, buffer.size - offset)

    def allocate(self, nbytes: int) -> View:
        _FORK_GUARD.enter(self.mode)
        if nbytes > self.device.global_mem_size:  # Some drivers would not say so until the first use.
            raise DeviceError(f"cannot allocate {nbytes:,} bytes: {self.name} has {self.device.global_mem_size:,}")
        try:
            address, owner = self._addresses.of(
                self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, max(nbytes, 1))
            )
        except (self.cl.Error, TypeError) as error:
            raise DeviceError(f"cannot allocate {nbytes:,} bytes on {self.name}: {error}") from None
        return View(address, nbytes, None, owner)

    def adopt(self, value: Any) -> View | None:
        cl = self.cl
        is_array = isinstance(value, cl.array.Array)
        if not is_array and not isinstance(value, cl.MemoryObjectHolder):
            return None
        handle = value.base_data if is_array else value
        if handle is None:
            return View(0, 0, value.dtype, value)
        if not isinstance(handle, cl.MemoryObjectHolder):
            raise LaunchError("is in shared virtual memory, which OpenCL 1.2 kernels cannot take")
        if handle.get_info(cl.mem_info.CONTEXT) != self.context:
            raise LaunchError("belongs to another OpenCL context; open the device with Device('OpenCL', queue=...)")
        if is_array and not value.flags.c_contiguous:
            raise LaunchError("is not C-contiguous")
        address, owner = self._addresses.of(handle)
        writable = not handle.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY
        if not is_array:
            return View(address, handle.get_info(cl.mem_info.SIZE), None, (owner, value), writable)
        return View(address + value.offset, value.nbytes, value.dtype, (owner, value), writable, stream=value)

    @contextmanager
    def ordered_with(self, views: Sequence[View]) -> Iterator[None]:
        """Order the work inside with PyOpenCL's arrays, through their queues and the lists of events that they keep."""
        queue, arrays = self.current_stream(), [view.stream for view in views if view.stream is not None]
        others = {array.queue for array in arrays if array.queue not in (None, queue)}
        events = [event for array in arrays for event in array.events] + [self._marker(other) for other in others]
        if events:
            self.cl.enqueue_barrier(queue, wait_for=events)
        yield
        if arrays:
            done = self._marker(queue)
            for array in arrays:
                array.add_event(done)
            for other in others:
                self.cl.enqueue_barrier(other, wait_for=[done])
            with self._reporting():
                self.failures.check(queue)  # PyOpenCL's own waits for these arrays would not raise a failure.

    def _marker(self, queue: Any) -> Any:
        marker = self.cl.enqueue_marker(queue)
        queue.flush()
        return marker

    def write(self, address: int, data: HostArray) -> None:
        buffer, offset = self.locate(address)
        with self._reporting():
            self.failures.check(self.current_stream())
            self.cl.enqueue_copy(self.current_stream(), buffer, data.reshape(-1).view(np.uint8), dst_offset=offset)

    def read(self, address: int, data: HostArray) -> None:
        buffer, offset = self.locate(address)
        with self._reporting():
            self.failures.check(self.current_stream())
            self.cl.enqueue_copy(self.current_stream(), data.reshape(-1).view(np.uint8), buffer, src_offset=offset)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        (to, to_offset), (origin, offset) = self.locate(target), self.locate(source)
        with self._reporting():
            self.cl.enqueue_copy(
                self.current_stream(), to, origin, byte_count=nbytes, src_offset=offset, dst_offset=to_offset
            )

    def export(self, view: View) -> Any:
        (buffer, offset), dtype = self.locate(view.address), view.dtype or np.dtype(np.uint8)
        return self.cl.array.Array(
            self.current_stream(), view.nbytes // dtype.itemsize, dtype, data=buffer, offset=offset
        )

    def create_stream(self) -> Any:
        with self._reporting():
            return self.cl.CommandQueue(self.context, self.device, self.cl.command_queue_properties.PROFILING_ENABLE)

    def adopt_stream(self, stream: Any) -> Any:
        if not isinstance(stream, self.cl.CommandQueue) or (stream.context, stream.device) != (
            self.context,
            self.device,
        ):
            raise DeviceError("a stream of the OpenCL mode is a CommandQueue of the device's own context")
        if stream.properties & self.cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise DeviceError("the queue must be in order, since each nest may depend on the last")
        return stream

    def current_stream(self) -> Any:
        _FORK_GUARD.enter(self.mode)
        return self.stream or self._queue

    def can_time(self) -> bool:
        return bool(self.current_stream().properties & self.cl.command_queue_properties.PROFILING_ENABLE)

    def finish(self, stream: Any) -> None:
        with self._reporting():
            stream.finish()
            self.failures.check(stream)

    def tag(self) -> Any:
        return self._marker(self.current_stream())

    def wait_for(self, tag: Any) -> None:
        with self._reporting():
            tag.wait()
            self.failures.check(tag.command_queue)

    def time_between(self, start: Any, end: Any) -> float:
        self.wait_for(start)
        self.wait_for(end)
        try:
            return float(end.profile.end - start.profile.end) * 1e-9
        except self.cl.Error:
            raise DeviceError("timing needs a queue that was made with PROFILING_ENABLE") from None
