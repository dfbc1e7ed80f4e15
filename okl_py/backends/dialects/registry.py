"""The dialect of each mode. A dialect's module is imported only when it is asked for."""

from __future__ import annotations

from importlib import import_module

from okl_py.backends.c.dialect import Dialect

_DIALECTS = {
    "CUDA": "cuda.Cuda",
    "HIP": "cuda.Hip",
    "OpenCL": "opencl.OpenCl",
    "OpenMP": "cpu.OpenMp",
    "Serial": "cpu.Serial",
    "Check": "check.Check",
    "SYCL": "sycl.Sycl",
}


def dialect_for(mode: str, arch: str | None = None, long_long: bool = False) -> Dialect:
    module, _, name = _DIALECTS[mode].partition(".")
    dialect: Dialect = getattr(import_module(f"okl_py.backends.dialects.{module}"), name)(arch)
    dialect.long_long = long_long
    return dialect
