"""One driver for each way of running code. A driver's libraries are imported only when it is opened."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from okl_py.diagnostics import DeviceError
from okl_py.runtime.drivers.base import Driver, NoSuchDevice

_DRIVERS = {
    "CUDA": "cuda.Cuda",
    "HIP": "hip.Hip",
    "OpenCL": "opencl.OpenCl",
    "OpenMP": "cpu.OpenMp",
    "Serial": "cpu.Serial",
    "Check": "check.Check",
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
"""Each mode in turn, and whether only a GPU will do."""


def driver_class(mode: str) -> type[Driver]:
    if mode not in _DRIVERS:
        raise DeviceError(f"{mode} is a mode for translation only; these run: {', '.join(_DRIVERS)}")
    module, _, name = _DRIVERS[mode].partition(".")
    found: type[Driver] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def open_best(settings: dict[str, Any]) -> Driver:
    """The first driver that works: a GPU, then all the CPU's cores, then one."""
    problems: dict[str, str] = {}
    for mode, only_gpu in _PREFERENCES:
        try:
            driver = driver_class(mode)(settings)
            if driver.is_gpu or not only_gpu:
                driver.verify()
                return driver
        except NoSuchDevice:
            if mode != "OpenCL":  # The mode works, and falling back would hide the wrong number.
                raise
        except DeviceError as error:
            problems[mode] = f"\n  {mode}: {error}"
    raise DeviceError(f"no device works here:{''.join(problems.values())}")
