"""One driver for each way of running code. A driver's libraries are imported only when it is opened."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from okl_py.diagnostics import DeviceError
from okl_py.runtime.drivers.base import Driver
from okl_py.runtime.drivers.opening import NoSuchDevice

_DRIVERS = {
    "CUDA": "cuda_hip.cuda.CudaDriver",
    "HIP": "cuda_hip.hip.HipDriver",
    "OpenCL": "opencl.driver.OpenClDriver",
    "OpenMP": "cpu.driver.OpenMpDriver",
    "Serial": "cpu.driver.SerialDriver",
    "Check": "check.driver.CheckDriver",
}
RUNNABLE_MODES = tuple(_DRIVERS)
_PREFERENCES = (
    ("CUDA", True),
    ("HIP", True),
    ("OpenCL", True),
    ("OpenMP", False),
    ("Serial", False),
    ("OpenCL", False),
)
"""The modes that `open_best` tries, in order, each with whether it is taken only if its device is a GPU."""


def driver_class(mode: str) -> type[Driver]:
    if mode not in _DRIVERS:
        raise DeviceError(f"{mode} is a mode for translation only; these run: {', '.join(_DRIVERS)}")
    module, _, name = _DRIVERS[mode].rpartition(".")
    found: type[Driver] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def open_best(device_props: dict[str, Any]) -> Driver:
    """Open the first driver that works: on a GPU, or else on all the CPU's cores, or else on one."""
    problems: dict[str, str] = {}
    for mode, only_gpu in _PREFERENCES:
        try:
            driver = driver_class(mode)(device_props)
            if driver.is_gpu or not only_gpu:
                driver.verify()
                return driver
        except NoSuchDevice:
            if mode != "OpenCL":  # The mode works, and falling back would hide the wrong number.
                raise
        except DeviceError as error:
            problems[mode] = f"\n  {mode}: {error}"
    raise DeviceError(f"no device works here:{''.join(problems.values())}")
