"""A device: where kernels are built and run, and where their memory lives."""

from __future__ import annotations

import operator
import os
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from okl_py.config.occa_keys import for_device, for_kernel, is_for_any_object, kernel_defaults
from okl_py.config.options import Options, canonical_mode, kernel_file
from okl_py.config.properties import Properties, flatten
from okl_py.diagnostics import DeviceError, LaunchError, Source, TranslationError, did_you_mean, warn
from okl_py.frontend import files
from okl_py.runtime import cache, drivers, profiling, watching
from okl_py.runtime.arrays.host_arrays import HostArray, as_ndarray
from okl_py.runtime.autotune import background
from okl_py.runtime.building.builds import BuildRequest
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.launching import DeviceLimits
from okl_py.runtime.kernel import Kernel
from okl_py.runtime.memory import device_memory, windows
from okl_py.runtime.memory.device_memory import Memory
from okl_py.runtime.module import Module
from okl_py.runtime.native import NativeKernel
from okl_py.runtime.profiling import Profile
from okl_py.runtime.recording import Recording
from okl_py.runtime.streams import Stream, StreamTag

_DEVICE_KEYS = ("device_id", "platform_id", "context", "queue")


def _open(device_props: dict[str, Any]) -> Driver:
    """Open the driver of the mode that is asked for, or else the best one that works."""
    mode = device_props.pop("mode", None) or (
        "OpenCL" if {"context", "queue"} & device_props.keys() else os.environ.get("OKL_MODE")
    )
    mode = canonical_mode(mode) if mode else ""
    device_props = for_device(device_props, mode)
    for key, value in device_props.items():
        if key not in _DEVICE_KEYS and not is_for_any_object(key, value):
            warn(f"unknown device property '{key}'{did_you_mean(key, ('mode', *_DEVICE_KEYS))}")
    return drivers.driver_class(mode)(device_props) if mode else drivers.open_best(device_props)


def _dtype(name: Any) -> np.dtype[Any] | None:
    try:
        return None if name is None else np.dtype(name)
    except (TypeError, ValueError) as error:
        raise DeviceError(f"{name!r} is not a dtype of NumPy: {error}") from None


class Device:
    """`Device()`, `Device("CUDA", device_id=1)`, `Device({"mode": "CUDA"})` or `Device("{mode: 'CUDA'}")`."""

    def __init__(self, mode: Properties = None, **device_props: Any) -> None:
        try:
            given = {"mode": mode} if isinstance(mode, str) and ":" not in mode and "{" not in mode else mode
            flat = flatten(given) | flatten(device_props)
            self._driver = _open(flat)
        except TranslationError as error:
            raise DeviceError(str(error)) from None
        self._defaults = kernel_defaults(flat, self.mode)
        self._own_kernels: dict[str, Kernel] = {}
        cache.prepare()
        profiling.follow_environment()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own_kernels": {}}

    @property
    def mode(self) -> str:
        return self._driver.mode

    @property
    def name(self) -> str:
        return self._driver.name

    @property
    def device_id(self) -> int:
        return self._driver.device_id

    @property
    def capabilities(self) -> DeviceLimits:
        return self._driver.capabilities

    def __repr__(self) -> str:
        return f"<Device {self.mode}: {self.name}>"

    # Kernels

    def build_kernel(self, path: str | os.PathLike[str], name: str, props: Properties = None) -> Kernel:
        """Build one kernel of a file, or load it from the cache."""
        source, filename = self._read(path, props)
        return self.build_kernel_from_string(source, name, props, filename=filename)

    def build_kernel_from_string(
        self, source: str, name: str, props: Properties = None, *, filename: str = "<string>"
    ) -> Kernel:
        """`filename` appears in messages, and its folder is searched for includes."""
        request = self._request(source, name, props, filename)
        return (Kernel if request.options.enabled else NativeKernel)(self, request)

    def build_module(self, path: str | os.PathLike[str], props: Properties = None) -> Module:
        """Build all the kernels of a file at once, or load them from the cache."""
        source, filename = self._read(path, props)
        return self.build_module_from_string(source, props, filename=filename)

    def build_module_from_string(self, source: str, props: Properties = None, *, filename: str = "<string>") -> Module:
        """`filename` appears in messages, and its folder is searched for includes."""
        return Module(self, replace(self._request(source, filename, props, filename), is_whole_file=True))

    buildKernel = build_kernel
    buildKernelFromString = build_kernel_from_string
    buildModule = build_module
    buildModuleFromString = build_module_from_string

    def finish_tuning(self) -> None:
        """Wait until the contenders are built, for all that this device's kernels have launched so far."""
        background.wait_for_all(self._driver)

    def _own_kernel(self, source: str, name: str) -> Kernel:
        """Build a kernel that the runtime itself needs. Defines and other properties of the user's do not apply."""
        if source not in self._own_kernels:
            given = self._request("", "", None, "").options
            options = Options(compiler=given.compiler, compiler_flags=given.compiler_flags, optimize=False)
            options = replace(options, arch=given.arch)
            self._own_kernels[source] = Kernel(self, BuildRequest(self._driver, "<okl_py>", source, name, options))
        return self._own_kernels[source]

    def _read(self, path: str | os.PathLike[str], props: Properties) -> tuple[str, str]:
        """Find a source file, and give its text and its full path."""
        found = kernel_file(path, self._properties(props), self.mode)
        return files.decode(files.read_bytes(found)), os.path.abspath(found)

    def _properties(self, props: Properties) -> dict[str, Any]:
        return self._defaults | for_kernel(props, self.mode)

    def _request(self, source: str, name: str, props: Properties, filename: str) -> BuildRequest:
        if not isinstance(source, str) or not isinstance(name, str):
            raise TranslationError("the source and the kernel's name must be text")
        options = Options.parse(properties := self._properties(props), self.mode)
        by_default = "background" if self._driver.measures_by_default else False
        autotune = by_default if options.autotune is None else options.autotune
        if self._driver.inspects_arguments:  # The Check mode is to check the nest as written.
            autotune = False
        options = replace(options, arch=options.arch or self._driver.arch_for(options), autotune=autotune)
        return BuildRequest(self._driver, filename, source, name, options, properties)

    # Memory

    def empty(self, shape: Any, dtype: Any = float) -> Memory:
        """Uninitialised memory of a shape."""
        return device_memory.allocate(
            self, self._driver, windows.sizes_of(shape), _dtype(float if dtype is None else dtype)
        )

    def zeros(self, shape: Any, dtype: Any = float) -> Memory:
        result = self.empty(shape, dtype)
        watching.initialize(lambda: result.fill(np.zeros((), result.dtype)))
        return result

    def array(self, source: Any, dtype: Any = None) -> Memory:
        """A copy of an array, with its shape. A host array converts to `dtype`."""
        values = self._source(source, _dtype(dtype), "array takes an array")
        shape = getattr(source, "shape", values.shape)
        copy = self._copy_of(values if values.ndim else values.reshape(1), _dtype(dtype))
        return copy if values.dtype is None else copy.reshape(shape)

    def malloc(self, source: Any, dtype: Any = None) -> Memory:
        """A copy of an array, flattened; or room for a count of elements, or of bytes if there is no dtype."""
        dtype = _dtype(dtype)
        if isinstance(source, Integral):
            return self._allocate(operator.index(source), dtype)
        if isinstance(source, tuple) and source and all(isinstance(size, Integral) for size in source):
            warn(
                f"malloc({source}) copies these {len(source)} number(s), and takes no shape; "
                f"for memory of that shape call zeros({source}) or empty({source})"
            )
        values = self._source(source, dtype, "malloc takes an array, or a count and a dtype")
        if isinstance(values, np.ndarray) and values.ndim == 0:
            raise DeviceError(f"malloc takes an array or an integer count, not {values!r}")
        return self._copy_of(values, dtype)

    def _source(self, source: Any, dtype: np.dtype[Any] | None, usage: str) -> Memory | HostArray:
        """The array that new memory is to be copied from. `usage` begins the message if it is no array."""
        try:
            on_device = device_memory.is_on_device(source)
            return device_memory.borrow(self, self._driver, source) if on_device else as_ndarray(source, dtype)
        except (TypeError, ValueError, OverflowError, LaunchError) as error:
            raise DeviceError(f"{usage}: {error}") from None

    def _copy_of(self, source: Memory | HostArray, dtype: np.dtype[Any] | None) -> Memory:
        if source.dtype is None and dtype is not None and dtype.itemsize:  # Raw bytes take the dtype.
            result = self._allocate(source.size // dtype.itemsize, dtype)
        else:
            result = self._allocate(source.size, source.dtype if dtype is None else dtype)
        watching.initialize(lambda: result.copy_from(source))
        return result

    def _allocate(self, count: int, dtype: np.dtype[Any] | None) -> Memory:
        return device_memory.allocate(self, self._driver, (count,), dtype)

    def wrap_memory(self, array: Any) -> Memory:
        """Another library's array on this device as `Memory`, without a copy.

        What its library has queued so far comes first. From then on it is ordered by this device's streams.
        """
        return array if isinstance(array, Memory) else device_memory.wrap(self, self._driver, array)

    # Recordings and profiles

    def record(self) -> Recording:
        """`with device.record() as step:` holds back the launches inside, and `step()` makes them."""
        return Recording(self._driver)

    def profile(self) -> Profile:
        """`with device.profile() as profile:` counts and times the calls inside."""
        return Profile(self._driver)

    # Streams

    def create_stream(self) -> Stream:
        return Stream(self._driver, self._driver.create_stream())

    def get_stream(self) -> Stream:
        return Stream(self._driver, self._driver.current_stream())

    def set_stream(self, stream: Any) -> None:
        """Queue all later work on a `Stream`, or on one of CuPy, PyTorch or PyOpenCL. None restores the default."""
        if isinstance(stream, Stream):
            self._driver.stream = self._own(stream).native
        else:
            self._driver.stream = None if stream is None else self._driver.adopt_stream(stream)

    def finish(self) -> None:
        """Wait for the work on the current stream."""
        self.get_stream().finish()

    def tag_stream(self) -> StreamTag:
        return StreamTag(self._driver, self._driver.tag())

    def time_between(self, start: StreamTag, end: StreamTag) -> float:
        """Wait for both tags, and give the seconds between them."""
        if not isinstance(start, StreamTag) or not isinstance(end, StreamTag):
            raise DeviceError("time_between takes two tags from tag_stream()")
        return self._driver.time_between(self._own(start).native, self._own(end).native)

    def _own(self, thing: Stream | StreamTag) -> Stream | StreamTag:
        """Refuse a stream or a tag of another device."""
        if getattr(thing, "_driver", None) is not self._driver:
            raise DeviceError(f"this {type(thing).__name__} does not belong to {self!r}")
        return thing


def kernel_names(device: Device, path: str, props: Properties) -> list[str]:
    """The names of a file's kernels. They may depend on the device and the properties, through `#if`."""
    from okl_py.translation import one_kernel

    path = kernel_file(path, device._properties(props), device.mode)
    request = device._request(files.decode(files.read_bytes(path)), "", props, path)
    return one_kernel.kernel_names(Source(path, request.text), device.mode, request.options)
