"""The values that `Memory` gives out. They are copies on the host, so a write to one would be lost, and is refused."""

from __future__ import annotations

from typing import Any

import numpy as np

from okl_py.diagnostics import DeviceError
from okl_py.runtime.arrays.host_arrays import HostArray


class StructElement(np.void):  # type: ignore[misc]  # NumPy's own `record` derives from it too.
    """NumPy's structured scalar, with a better message for a write to one that is read-only."""

    def __setitem__(self, field: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise DeviceError(
                "this element is a copy on the host, so a write to it would not reach the memory; "
                "change a .copy() of it, and assign that to memory[index]"
            )
        super().__setitem__(field, value)


def element_of(copy: HostArray) -> Any:
    """The value in an array that has no axes. A struct comes back read-only, with any arrays inside it."""
    copy.flags.writeable = False
    return copy.view((StructElement, copy.dtype))[()] if copy.dtype.names else copy[()]
