"""Importing this takes from the process what Linux has and macOS lacks. A pytest run takes it by `-p`."""

import os
import sys
from pathlib import Path

import numpy  # noqa: F401  # It is built for Linux.

from okl_py import system


def _refuse(event, arguments):
    path = arguments[0] if event in ("open", "os.listdir", "os.scandir", "ctypes.dlopen") else None
    if isinstance(path, str | Path) and str(path).startswith(("/proc", "/dev/shm", "libm.so", "libpthread.so")):
        raise FileNotFoundError(f"macOS has no {path}")


sys.addaudithook(_refuse)
for name in ("O_PATH", "memfd_create", "sched_setscheduler", "sched_setaffinity", "sched_getaffinity"):
    vars(os).pop(name, None)
system.IS_LINUX, system.IS_MACOS = False, True
os.environ["OKL_CXX"] = str(Path(__file__).with_name("apple_clang"))
