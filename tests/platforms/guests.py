"""Runs the Pythons of other systems, which .ci/platforms installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import toolchains

ARM_COMPILER = "aarch64-linux-gnu-g++"
QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
_KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
"""An emulated Python takes many seconds to compile what it imports."""


def folder():
    if not (named := os.environ.get("OKL_TEST_PLATFORMS")):
        pytest.skip("other systems are opt-in: set OKL_TEST_PLATFORMS to a folder that .ci/platforms has filled")
    return Path(named).absolute()


def native(*arguments):
    return toolchains.run(sys.executable, *arguments, cwd=toolchains.ROOT, timeout=None).stdout


def on_arm(*arguments):
    """Only Python and the kernels are emulated. The compiler that it starts is a cross compiler."""
    python, environment = folder() / "arm/bin/python", {"OKL_CXX": ARM_COMPILER, **_KEEP_BYTECODE}
    return toolchains.run(*QEMU, python, *arguments, cwd=toolchains.ROOT, env=environment, timeout=None).stdout


def as_on_macos(module, *arguments):
    folder()
    start = f"import runpy, tests.platforms.as_on_macos; runpy.run_module('{module}', None, '__main__')"
    return native("-c", start, *arguments)


def on_windows(*arguments):
    environment = {
        "WINEPREFIX": str(folder() / "wine"),
        "WINEDEBUG": "-all",
        # NumPy needs the C library that comes with Python. Wine would wait for a debugger, or offer to install .NET.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d",
        "LC_ALL": "C.UTF-8",
        "PYTHONPATH": f"Z:{toolchains.ROOT}",
        "OKL_CACHE_DIR": "",
        **_KEEP_BYTECODE,
    }
    options = {"cwd": toolchains.ROOT, "env": environment, "stdin": subprocess.DEVNULL, "errors": "replace"}
    return toolchains.run("wine", folder() / "windows/python.exe", *arguments, **options).stdout
