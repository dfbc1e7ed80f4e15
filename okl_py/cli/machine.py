"""`okl info`, `modes`, `env` and `version`."""

from __future__ import annotations

import argparse
import os
from typing import Any

from okl_py.diagnostics import DeviceError
from okl_py.storage import cache_root
from okl_py.storage.eviction import DEFAULT_SIZE
from okl_py.version import __version__


def _survey() -> dict[str, list[dict[str, Any]] | DeviceError]:
    from okl_py.runtime import drivers

    found: dict[str, list[dict[str, Any]] | DeviceError] = {}
    for mode in drivers.RUNNABLE_MODES:
        try:
            found[mode] = drivers.driver_class(mode).devices()
        except DeviceError as error:
            found[mode] = error
    return found


def info(_: argparse.Namespace) -> None:
    from okl_py.runtime.device import Device

    for mode, devices in _survey().items():
        if isinstance(devices, DeviceError):
            print(f"{mode:8} unavailable: {devices}")
            continue
        for device in devices:
            numbers = ", ".join(f"{key}={value}" for key, value in device.items() if key != "name")
            print(f"{mode:8} {device['name']}" + (f" ({numbers})" if numbers else ""))
    try:
        print(f"\nDevice() picks {Device().mode}.")
    except DeviceError:
        print("\nDevice() finds nothing that works. Translating needs no device.")


def modes(_: argparse.Namespace) -> None:
    for mode, devices in _survey().items():
        if not isinstance(devices, DeviceError):
            print(mode)


def env(_: argparse.Namespace) -> None:
    defaults = {
        "OKL_CACHE_DIR": cache_root(),
        "OKL_CACHE_SIZE": DEFAULT_SIZE,
        "OKL_MODE": "the best device",
        "OKL_SPECIALIZE": 0,
        "OKL_AUTOTUNE": "auto",
        "OKL_PROFILE": 0,
        "OKL_CXX": os.environ.get("CXX") or "c++",
        "OCCA_INCLUDE_PATH": "no folders",
        "OCCA_KERNEL_PATH": "no folders",
    }
    for name, default in defaults.items():
        print(f"{name:15} {os.environ.get(name) or f'{default} (default)'}")


def version(options: argparse.Namespace) -> None:
    print("2.0.0" if options.okl else __version__)
