"""A record for each architecture of GPU: what one multiprocessor has, and so how many blocks it holds at a time."""

from __future__ import annotations

import re
from typing import NamedTuple

PORTABLE_SHARED_BYTES = 32 * 1024
"""The shared memory that a block can count on with any GPU, which is the least that OpenCL promises."""
WIDEST_ACCESS_BYTES = 16
"""The most that a thread moves with one load or store, on every GPU that we know."""


class Usage(NamedTuple):
    """What each thread of a compiled kernel takes."""

    registers: int
    spill_bytes: int = 0


UNREPORTED = Usage(0)
"""For a kernel that its compiler has taken without saying what it needs, as a driver's cache may."""


class RegisterFile(NamedTuple):
    """The registers of a multiprocessor. Each of its schedulers has a part, and a warp lives in one part."""

    schedulers: int = 4
    registers_per_scheduler: int = 16384
    granule: int = 8
    """A thread's registers are handed out in multiples of this."""
    most_per_thread: int = 255


class Banks(NamedTuple):
    """The banks of shared memory and of the first-level cache. In one transaction, each bank serves one word."""

    number: int = 32
    word_bytes: int = 4
    widest_access_bytes: int = WIDEST_ACCESS_BYTES


class MatrixInstruction(NamedTuple):
    """A warp's instruction that adds a product of small matrices of doubles to its sums.

    A *fragment* is what one load of the warp gives it: `lines` rows or columns, at `depth` trips of the sum. An
    instruction multiplies two fragments of one factor by one fragment of the other.
    """

    lines: int = 8
    depth: int = 4
    cycles: float = 4.7
    """How long one instruction keeps the multiprocessor's tensor cores busy."""
    fewest_registers: int = 64
    """With fewer for each thread the assembler refuses it, and two instructions of half the size must do."""


class Architecture(NamedTuple):
    most_warps: int
    most_blocks: int
    """These two limit what is resident on one multiprocessor."""
    shared_kib: int
    doubles_per_cycle: int
    """Arithmetic operations in double precision."""
    memory_bytes_per_cycle: float
    """One multiprocessor's share of the memory's bandwidth, on a typical card."""
    most_multiprocessors: int
    """How many the largest card has."""
    reserved_shared_bytes: int = 1024
    """The shared memory that the driver keeps for each block."""
    matrix_instruction: MatrixInstruction | None = None
    """None unless it is faster than the same multiply-adds on the threads."""
    warp_threads: int = 32
    registers: RegisterFile = RegisterFile()
    banks: Banks = Banks()
    shared_granule_bytes: int = 128
    """A block's shared memory is handed out in multiples of this."""
    block_shared_kib: int | None = None
    """The shared memory that one block can address, if that is less than the multiprocessor has."""
    counts_lone_warps: bool = True
    """Whether a block of one warp counts towards `most_blocks`. On AMD's GPUs that is a limit on barriers."""

    @property
    def most_shared_bytes(self) -> int:
        """The shared memory that one block can have."""
        return (self.block_shared_kib or self.shared_kib) * 1024 - self.reserved_shared_bytes

    def warps_in(self, threads: int) -> int:
        """How many warps a block of so many threads takes."""
        return -(-threads // self.warp_threads)

    def warps_with(self, registers: int) -> int:
        """How many warps fit into the register file, if each thread takes so many registers."""
        file = self.registers
        rounded = -(-max(registers, 1) // file.granule) * file.granule
        return file.schedulers * (file.registers_per_scheduler // (rounded * self.warp_threads))

    def registers_for(self, warps: int) -> int:
        """The most registers that each thread may take, if so many warps are to fit."""
        file = self.registers
        most = file.registers_per_scheduler // (-(-warps // file.schedulers) * self.warp_threads)
        return min(most - most % file.granule, file.most_per_thread)

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks of a kernel one multiprocessor holds at a time."""
        granule, own_warps = self.shared_granule_bytes, self.warps_in(threads)
        shared = -(-(shared_bytes + self.reserved_shared_bytes) // granule) * granule
        warps = min(self.most_warps, self.warps_with(registers))
        blocks = self.most_blocks if own_warps > 1 or self.counts_lone_warps else self.most_warps
        fitting = self.shared_kib * 1024 // max(shared, 1) if shared_bytes <= self.most_shared_bytes else 0
        return min(blocks, warps // own_warps, fitting)


NVIDIA = {
    70: Architecture(64, 32, 96, 32, 7, 80, reserved_shared_bytes=0),
    75: Architecture(32, 16, 64, 2, 5, 72, reserved_shared_bytes=0),
    80: Architecture(64, 32, 164, 32, 11, 108, matrix_instruction=MatrixInstruction()),
    86: Architecture(48, 16, 100, 2, 6, 84),
    87: Architecture(48, 16, 164, 2, 10, 16),
    88: Architecture(48, 16, 100, 2, 6, 84),
    89: Architecture(48, 24, 100, 2, 3, 142),
    90: Architecture(64, 32, 228, 64, 14, 132, matrix_instruction=MatrixInstruction()),
    100: Architecture(64, 32, 228, 64, 26, 148, matrix_instruction=MatrixInstruction()),
    101: Architecture(48, 24, 228, 2, 9, 20),  # It is what CUDA 12 calls sm_110.
    103: Architecture(64, 32, 228, 2, 26, 160),
    110: Architecture(48, 24, 228, 2, 9, 20),
    120: Architecture(48, 24, 100, 2, 4, 188),
}
"""By compute capability. A GPU test holds the row of the device that it runs on against the driver's own figures."""

_CDNA = Architecture(
    most_warps=32,
    most_blocks=16,
    shared_kib=64,
    doubles_per_cycle=64,
    memory_bytes_per_cycle=8,
    most_multiprocessors=110,
    reserved_shared_bytes=0,
    warp_threads=64,
    registers=RegisterFile(registers_per_scheduler=512 * 64, most_per_thread=512),
    shared_granule_bytes=512,
    counts_lone_warps=False,
)
AMD = {
    "gfx90a": _CDNA,
    "gfx942": _CDNA._replace(most_multiprocessors=304),
    "gfx1100": _CDNA._replace(
        most_warps=64,
        most_blocks=32,
        shared_kib=128,
        block_shared_kib=64,
        doubles_per_cycle=4,
        most_multiprocessors=48,
        warp_threads=32,
        registers=RegisterFile(registers_per_scheduler=1536 * 32, granule=24, most_per_thread=256),
    ),
}
"""By processor. A multiprocessor is a compute unit, or on RDNA a pair of those, which AMD calls a workgroup processor.

A test holds each row against the registers that AMD's compiler takes under a bound.
Their matrix instructions are left out.
"""

TYPICAL = NVIDIA[90]._replace(matrix_instruction=None)
"""What a step goes by on a target that has no record, when the user forces it or a contest will judge it."""


def for_capability(capability: int) -> Architecture | None:
    """The newest of NVIDIA's that is not newer. Only a listed one is known to have a fast matrix instruction."""
    if capability in NVIDIA:
        return NVIDIA[capability]
    older = NVIDIA.get(max((known for known in NVIDIA if known < capability), default=0))
    return older and older._replace(matrix_instruction=None)


def for_amd_target(target_id: str | None) -> Architecture | None:
    """The record for a target ID such as `gfx90a:xnack+`, or else that of a relative, whose warps are as wide.

    A relative has at least as much shared memory for a block as its record says. Its registers may differ.
    """
    processor = (target_id or "").partition(":")[0]
    if re.fullmatch(r"gfx9\w\w", processor):
        return AMD.get(processor, AMD["gfx942"])
    return AMD.get(processor, AMD["gfx1100"]) if re.fullmatch(r"gfx1\w\w\w", processor) else None


def listed(arch: str) -> Architecture | None:
    """The record of exactly that architecture, of either vendor, if there is one."""
    return NVIDIA.get(int(arch[3:].rstrip("af"))) if arch.startswith("sm_") else AMD.get(arch.partition(":")[0])
