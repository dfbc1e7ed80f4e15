"""A loaded CUDA or HIP kernel, and its launch through CuPy's thin binding of the driver."""

from __future__ import annotations

import ctypes
import math
import struct
import weakref
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from okl_py import system
from okl_py.diagnostics import LaunchError
from okl_py.loadable import Entry
from okl_py.runtime.drivers.cuda_hip.cupy_driver import FORK_GUARD, CupyDriver
from okl_py.runtime.drivers.launching import InlineRun, LoadedKernel, PendingTime, RefusedLaunch, Shape
from okl_py.tree.types import round_up

# Values of CUfunction_attribute in cuda.h. HIP gives 0 to 4 the same meanings.
_MAX_THREADS = 0
_LOCAL_BYTES = 3
_REGISTERS = 4
_MAX_DYNAMIC_SHARED = 8
_NON_PORTABLE_CLUSTER = 14

_PORTABLE_CLUSTER_BLOCKS = 8
_INLINE_RUN = """
if %s:
    try:
        buffer = {spare}.pop()
        buffer[0]({values})
        {launch}({handle}, {grid}{block}%d, ({driver}.stream or {stream}(%d)).ptr, buffer[1], 0)
        return {spare}.append(buffer)
    except {failures}:
        pass
return {run}(({grid}), ({block}), {arguments})
"""


@cache
def libcuda() -> ctypes.CDLL:
    """CUDA's driver library, for the calls that CuPy does not bind."""
    return ctypes.CDLL(system.CUDA_DRIVER)


class _LaunchConfig(ctypes.Structure):
    """CUlaunchConfig. With no attributes, the cluster's shape is the one compiled in."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def load(driver: CupyDriver, binary: bytes, entries: Sequence[Entry]) -> list[LoadedKernel]:
    with driver.selected():
        return [CupyKernel(driver, driver.handle(binary, entry.symbol), entry) for entry in entries]


class CupyKernel(LoadedKernel):
    def __init__(self, driver: CupyDriver, handle: int, entry: Entry) -> None:
        super().__init__(entry, driver.capabilities)
        self._driver, self._handle, self._api = driver, handle, driver.cupy.cuda.driver
        self._resident: dict[int, int] = {}
        if 0 < entry.dynamic_shared <= (driver.capabilities.max_shared_bytes or 0):
            self._api.funcSetAttribute(handle, _MAX_DYNAMIC_SHARED, entry.dynamic_shared)
        if math.prod(entry.cluster or ()) > _PORTABLE_CLUSTER_BLOCKS:
            self._api.funcSetAttribute(handle, _NON_PORTABLE_CLUSTER, 1)
        self._failures = self._api.CUDADriverError, OverflowError
        self._spare_buffers: list[tuple[Any, int, Any]] = []
        """Buffers for arguments, from `_new_argument_buffer`. A launch releases the GIL, so it takes one for itself."""

        self.run = self.run_on
        _LOADED.add(self)

    def run_on(self, grid: Shape, block: Shape, arguments: Sequence[Any], stream: Any = None) -> None:
        """Launch on a stream, which by default is the current one."""
        if block not in self.accepted:
            self.check(block)
        try:
            buffer = self._spare_buffers.pop()
        except IndexError:
            FORK_GUARD.enter(self._driver.mode)
            buffer = self._new_argument_buffer()
        buffer[0](*arguments)
        driver = self._driver
        stream = stream or driver.current_stream()
        launch = (self._handle, *grid, *block, self.entry.dynamic_shared, stream.ptr, buffer[1], 0)
        is_current = not driver.has_other_gpus or driver.cupy.cuda.runtime.getDevice() == driver.device_id
        if not is_current or self._try_launch(launch):  # A thread that is new to the GPU has no context yet.
            with driver.selected():
                if refusal := self._try_launch(launch):
                    raise RefusedLaunch(f"the driver refused the grid {grid} of blocks {block}: {refusal}")
        self._spare_buffers.append(buffer)

    def run_timed(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> PendingTime:
        """Launch between two events.

        An idle GPU counts the host's time between those too, so all other work is done before the first.
        """
        driver, cuda = self._driver, self._driver.cupy.cuda
        with driver.selected():
            start, end = cuda.Event(), cuda.Event()
            record, stream = cuda.runtime.eventRecord, driver.current_stream().ptr
            record(start.ptr, stream)
            self.run(grid, block, arguments)
            record(end.ptr, stream)

        def reading() -> float | None:
            with driver.selected():
                return float(cuda.get_elapsed_time(start, end)) / 1000 if end.done else None

        return reading

    def _try_launch(self, launch: tuple[int, ...]) -> str:
        """Make a launch. Give the driver's message if it refuses, or else nothing."""
        try:
            self._api.launchKernel(*launch)
        except self._failures as error:
            return str(error)
        return ""

    def inline_run(self) -> InlineRun | None:
        if not self.accepts_constant_block():
            return None
        driver, cuda = self._driver, self._driver.cupy.cuda
        names = {
            "run": self.run,
            "driver": driver,
            "launch": self._api.launchKernel,
            "handle": self._handle,
            "spare": self._spare_buffers,
        }
        names |= {
            "failures": (IndexError, *self._failures),
            "stream": cuda.get_current_stream,
            "current": cuda.runtime.getDevice,
        }
        on_device = f"{{current}}() == {driver.device_id}" if driver.has_other_gpus else "True"
        return _INLINE_RUN % (on_device, self.entry.dynamic_shared, driver.device_id), names

    def _new_argument_buffer(self) -> tuple[Any, int, Any]:
        """Make a buffer for one launch's arguments.

        The result is a function that packs them, the address of the table of pointers that the driver takes, and that
        table.
        """
        buffer = ctypes.create_string_buffer(self.entry.offsets[-1])
        table = (ctypes.c_void_p * len(self.entry.offsets))(
            *(ctypes.addressof(buffer) + at for at in self.entry.offsets)
        )
        return partial(struct.Struct(self.entry.format).pack_into, buffer, 0), ctypes.addressof(table), table

    def _attribute(self, number: int) -> int:
        with self._driver.selected():
            return int(self._api.funcGetAttribute(number, self._handle))

    def check_code(self, block: Shape) -> None:
        threads, most = math.prod(block), self._attribute(_MAX_THREADS)
        if threads > most:
            raise LaunchError(
                f"the block has {threads} threads, but at {self._attribute(_REGISTERS)} registers each only {most} "
                f"fit; tell the compiler with @max_inner_dims({threads}), or build with specialize: true"
            )
        if self.entry.cluster and not self._occupancy(threads):
            size = math.prod(self.entry.cluster)
            raise LaunchError(
                f"this device cannot hold a cluster of {size} of these blocks; {_PORTABLE_CLUSTER_BLOCKS} is portable"
            )

    def resident(self, threads: int) -> int:
        if threads not in self._resident:
            self._resident[threads] = max(self._occupancy(threads), 1)
        return self._resident[threads]

    def _occupancy(self, threads: int) -> int:
        """How many clusters, or blocks if there are none, the device holds at once. It is zero if none fits."""
        entry, limits = self.entry, self.capabilities
        if threads > self._attribute(_MAX_THREADS) or entry.shared_bytes > (limits.max_shared_bytes or 0):
            return 0
        with self._driver.selected():
            if not entry.cluster:
                return self._driver.blocks_per_unit(self._handle, threads, entry) * limits.compute_units
            count, config = (ctypes.c_int(), _LaunchConfig(tuple(entry.cluster), (threads, 1, 1), entry.dynamic_shared))
            libcuda().cuOccupancyMaxActiveClusters(
                ctypes.byref(count), ctypes.c_void_p(self._handle), ctypes.byref(config)
            )
            return count.value

    def resources(self) -> dict[str, Any]:
        most = self._attribute(_MAX_THREADS)
        threads = math.prod(self.entry.block or self.entry.bound or [most])
        blocks = self._occupancy(threads) * math.prod(self.entry.cluster or ()) / self.capabilities.compute_units
        return {
            "registers": self._attribute(_REGISTERS),
            "local_bytes": self._attribute(_LOCAL_BYTES),
            "max_threads": most,
            "occupancy": round(blocks * round_up(threads, self._driver.warp) / self._driver.threads_per_unit, 3),
        }


_LOADED: weakref.WeakSet[CupyKernel] = weakref.WeakSet()


def _drop_spare_buffers() -> None:
    """In a forked child, send each launch the slow way, where it finds no buffer and meets the guard against forks."""
    for function in _LOADED:
        function._spare_buffers.clear()


system.at_fork(after_in_child=_drop_spare_buffers)
