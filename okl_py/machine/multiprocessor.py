"""What one multiprocessor of an NVIDIA GPU has, and how many blocks of a kernel it holds at a time."""

from __future__ import annotations

from typing import NamedTuple

WARP = 32
MOST_REGISTERS = 255
_PARTITIONS, _PARTITION_REGISTERS, _REGISTER_UNIT = 4, 16384, 8


class Usage(NamedTuple):
    """Of each thread of a compiled kernel."""

    registers: int
    spill_bytes: int = 0


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    doubles: int
    """Arithmetic operations in double precision for each cycle."""
    bytes: float
    """Its share of the memory's bandwidth for each cycle, on a typical card."""
    on_largest_card: int
    """How many of them the largest card has."""
    reserved_bytes: int = 1024
    """The shared memory that the driver keeps for each block."""

    @property
    def most_shared_bytes(self) -> int:
        """Of one block."""
        return self.shared_kib * 1024 - self.reserved_bytes

    def resident(self, threads: int, registers: int, shared_bytes: int) -> int:
        shared = -(-(shared_bytes + self.reserved_bytes) // 128) * 128
        warps = min(self.warps, warps_with(registers))
        return min(self.blocks, warps // warps_in(threads), self.shared_kib * 1024 // max(shared, 1))


# By compute capability. A GPU test holds the row of the device that it runs on against the driver's own figure.
MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96, 32, 7, 80, reserved_bytes=0),
    75: Multiprocessor(32, 16, 64, 2, 5, 72, reserved_bytes=0),
    80: Multiprocessor(64, 32, 164, 32, 11, 108),
    86: Multiprocessor(48, 16, 100, 2, 6, 84),
    89: Multiprocessor(48, 24, 100, 2, 3, 142),
    90: Multiprocessor(64, 32, 228, 64, 14, 132),
    100: Multiprocessor(64, 32, 228, 64, 26, 148),
    120: Multiprocessor(48, 24, 100, 2, 4, 188),
}


def nearest(capability: int) -> Multiprocessor | None:
    """The newest that is not newer."""
    return MULTIPROCESSORS.get(max((known for known in MULTIPROCESSORS if known <= capability), default=0))


def warps_in(threads: int) -> int:
    return -(-threads // WARP)


def warps_with(registers: int) -> int:
    """How many fit into the register file."""
    units = -(-max(registers, 1) // _REGISTER_UNIT)
    return _PARTITIONS * (_PARTITION_REGISTERS // (units * _REGISTER_UNIT * WARP))


def registers_for(warps: int) -> int:
    """The most that each thread may have, if so many warps are to fit."""
    most = _PARTITION_REGISTERS // (-(-warps // _PARTITIONS) * WARP)
    return min(most - most % _REGISTER_UNIT, MOST_REGISTERS)
