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


def metadata(binary: bytes) -> dict[str, Any]:
    """The record of the first code object in a binary. It is empty if there is none, as in a compressed bundle."""
    import msgpack  # Only AMD's GPUs need it.

    note = io.BytesIO(binary.partition(_NOTE_TYPE_AND_OWNER)[2])
    record = next(msgpack.Unpacker(note), None)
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
