"""What drivers share when they open a device: the choice of its number, and the errors for a missing library."""

from __future__ import annotations

import os
from numbers import Integral
from typing import Any

from okl_py import system
from okl_py.diagnostics import DeviceError

# The variables in which torchrun, MPI and Slurm give a process its rank on its node. A tool that may run inside
# another comes before it: torchrun under srun or mpirun, and mpirun in a Slurm job.
_LOCAL_RANK_VARIABLES = (
    "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MVP_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID",
)  # fmt: skip


class NoSuchDevice(DeviceError):
    """The mode works, but has no device with that number."""


def missing(what: str, extra: str) -> DeviceError:
    """The error for a package that is absent. `extra` is the extra of okl_py that installs it."""
    if (extra == "rocm" and not system.IS_LINUX) or (extra.startswith(("cuda", "nvrtc")) and system.IS_MACOS):
        return DeviceError(f"{what}; there is none for this system, so use another mode, which `okl modes` lists")
    return DeviceError(f'{what}; in a checkout of okl_py, install it with: pip install ".[{extra}]"')


def import_failure(error: Exception, package: str, need: str, extra: str) -> DeviceError:
    """Advise installing an optional package only if it is absent. If it is there and broken, give its own error."""
    if isinstance(error, ModuleNotFoundError) and error.name == package:
        return missing(need, extra)
    return DeviceError(f"{need}, which is installed but cannot be imported: {type(error).__name__}: {error}")


def choose(device_props: dict[str, Any], key: str, count: int) -> int:
    """The number, below `count`, that a device property such as `device_id` asks for."""
    wanted = device_props.get(key, 0)
    if wanted == "local_rank":
        ranks = [os.environ[name] for name in _LOCAL_RANK_VARIABLES if os.environ.get(name, "").isdigit()]
        return int(ranks[0] if ranks else 0) % count
    if not isinstance(wanted, Integral) or not 0 <= int(wanted) < count:
        raise NoSuchDevice(f"{key} is {wanted!r}, but must be 'local_rank' or a number from 0 to {count - 1}")
    return int(wanted)
