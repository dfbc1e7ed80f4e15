"""Reads what AMD's compiler records in a code object: its target, and each device kernel's registers and spills.

A code object is an ELF file, perhaps inside one of clang's bundles. The record is a note of that file, in MessagePack.
LLVM's "User Guide for AMDGPU Backend" describes it.
"""

from __future__ import annotations

import io
import struct
from typing import Any

from okl_py.machine.architecture import Usage

_NOTE_TYPE_AND_OWNER = struct.pack("<I", 32) + b"AMDGPU\0\0"
"""The end of the note's header, which the record follows. The type is NT_AMDGPU_METADATA."""
_REGISTER_BYTES = 4

# MessagePack, by the first byte of a value
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_LENGTHS = {0xD9: "B", 0xDA: "H", 0xDB: "I", 0xDC: "H", 0xDD: "I", 0xDE: "H", 0xDF: "I"}


def metadata(binary: bytes) -> dict[str, Any]:
    """The record of the first code object in a binary. It is empty if there is none, as in a compressed bundle."""
    try:
        record = _value(io.BytesIO(binary.partition(_NOTE_TYPE_AND_OWNER)[2]))
    except (struct.error, ValueError, TypeError):
        return {}
    return record if isinstance(record, dict) else {}


def usage(binary: bytes) -> dict[str, Usage]:
    """What each device kernel takes, by its symbol. Scalar registers are left out, as they spill into vector ones."""
    return {
        kernel[".name"]: Usage(kernel[".vgpr_count"], _REGISTER_BYTES * kernel.get(".vgpr_spill_count", 0))
        for kernel in metadata(binary).get("amdhsa.kernels", ())
    }


def target_id(binary: bytes) -> str | None:
    """What it was compiled for, such as `gfx90a:xnack+`."""
    return str(metadata(binary).get("amdhsa.target", "")).partition("--")[2] or None


def _value(data: io.BytesIO) -> Any:
    first = _number(data, "B")
    if first < 0x80 or first >= 0xE0:
        return first if first < 0x80 else first - 0x100
    if first in _CONSTANTS:
        return _CONSTANTS[first]
    if first in _NUMBERS:
        return _number(data, _NUMBERS[first])
    if first >= 0xC0 and first not in _LENGTHS:
        raise ValueError("the compiler writes no values of this kind")
    length = _number(data, _LENGTHS[first]) if first in _LENGTHS else first % (0x10 if first < 0xA0 else 0x20)
    if first < 0x90 or first >= 0xDE:
        return {_value(data): _value(data) for _ in range(length)}
    if first < 0xA0 or first >= 0xDC:
        return [_value(data) for _ in range(length)]
    return data.read(length).decode("utf-8", "replace")


def _number(data: io.BytesIO, code: str) -> Any:
    return struct.unpack(f">{code}", data.read(struct.calcsize(f">{code}")))[0]
