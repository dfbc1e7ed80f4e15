"""Where implementations of OpenCL depart from what the specification leads one to expect."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from okl_py import system
from okl_py.diagnostics import LaunchError
from okl_py.machine.architecture import for_amd_target

_STACK_RESERVE_BYTES = 2**18
"""Room for PoCL's own frames, for the thread's variables, and for the temporaries of the compiled code."""


def is_amd(device: Any) -> bool:
    return "cl_amd_device_attribute_query" in device.extensions.split()


def amd_target(device: Any) -> str | None:
    """The target ID of one of AMD's GPUs, which ROCm gives as the device's name."""
    name: str = device.name.strip()
    return name if is_amd(device) and for_amd_target(name) else None


def is_nvidia(device: Any) -> bool:
    return "cl_nv_compiler_options" in device.extensions.split()


def max_work_group_size(device: Any) -> int:
    """The most threads in a block.

    AMD reports the size that it prefers, 256. Its true limit, which PyOpenCL cannot ask for, equals that of one axis.
    """
    return int(max(device.max_work_item_sizes) if is_amd(device) else device.max_work_group_size)


@contextmanager
def joined(flags: Sequence[str]) -> Iterator[str]:
    """Flags as the one string that a build takes.

    PoCL keeps quotes and splits at every space, so an include folder that would need quotes
    gets another name for the time of the build.
    """
    words, pending = [], iter(flags)
    with ExitStack() as opened:
        for flag in pending:
            if not flag.startswith("-I"):
                words.append(flag)
            elif not re.search(r"""[\s"'\\]""", folder := system.with_slashes(flag[2:] or next(pending, ""))):
                words.append(f"-I{folder}")
            elif os.path.isdir(folder):
                words.append(f"-I{opened.enter_context(system.as_one_word(folder))}")
        yield " ".join(words)


def require_stack(threads: int, private_bytes: int) -> None:
    """Refuse a block whose variables would overflow the stack of a thread of PoCL.

    PoCL keeps the variables of a whole block on one stack, and reports the same largest block for every kernel.
    """
    if threads * private_bytes > (room := max(system.thread_stack_bytes() - _STACK_RESERVE_BYTES, 0)):
        raise LaunchError(
            f"the variables of a block take {threads} x {private_bytes:,} bytes, but PoCL's threads have room for "
            f"{room:,} on their stacks; use a smaller block, raise `ulimit -s`, or use the OpenMP mode"
        )
