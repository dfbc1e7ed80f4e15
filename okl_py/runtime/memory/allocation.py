"""What a block of memory and all its slices share: whether it is still there, and whether it may be written."""

from __future__ import annotations

from okl_py.diagnostics import DeviceError
from okl_py.runtime.arrays import tensors
from okl_py.runtime.drivers.base import Driver, View


class Allocation:
    """One allocation on a device. `view` covers all of it, and is None once it is freed."""

    __slots__ = ("direct_space", "driver", "tensor_space", "view")

    def __init__(self, driver: Driver, view: View) -> None:
        self.driver = driver
        self.view: View | None = view
        space = driver.space if view.writable and view.stream is None else None
        self.direct_space = space if view.tensor is None else None
        """The driver's `space` if a launch there needs only the address, or else None.

        The fast path tests this one field, and so knows that the memory is alive, writable and on the right device.
        """
        self.tensor_space = None if view.tensor is None else space
        """The counterpart of `direct_space` for memory that wraps a tensor. A launch must also pass `admit_tensor`."""

    def free(self) -> None:
        self.view = self.direct_space = self.tensor_space = None

    def why_unusable(self) -> str:
        """What has become of the memory, worded to follow its name; or nothing if it is still there."""
        if (view := self.view) is None:
            return "has been freed"
        if view.tensor is not None and tensors.has_moved(view.tensor, view.address, view.nbytes):
            return "wraps a tensor that has since moved or shrunk, as by resize_; call wrap_memory again"
        return ""

    def whole(self) -> View:
        if reason := self.why_unusable():
            raise DeviceError(f"this memory {reason}")
        assert self.view is not None
        return self.view

    @tensors.untraced
    def admit_tensor(self, is_written: bool) -> bool:
        """Whether the fast path may launch on the wrapped tensor. If so, autograd is told of any write."""
        if self.view is None or self.why_unusable():
            return False
        if is_written:
            if tensors.is_differentiated(tensor := self.view.tensor) or tensors.has_tangent(tensor):
                return False
            tensors.note_writes([tensor])
        return True


def prepare_write(tensor: object) -> None:
    """Refuse a copy or a fill that would spoil a tensor's derivative, or else tell autograd of it.

    This does nothing for an argument that is not a tensor.
    """
    if tensors.is_tensor(tensor):
        if refusal := tensors.write_refusal(tensor):
            raise DeviceError(f"the tensor {refusal}")
        tensors.note_writes([tensor])
