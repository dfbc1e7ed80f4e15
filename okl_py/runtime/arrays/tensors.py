"""What the runtime must know of PyTorch's tensors.

PyTorch is never imported here. If the program has not imported it, then no value is a tensor.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from okl_py.diagnostics import LaunchError

P = ParamSpec("P")
R = TypeVar("R")
_NUMPY_NAMES = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}
"""The names of NumPy's own number types. Asking NumPy would not do, since importing JAX adds bfloat16 and more."""
WRITE_CURE = "use okl_py.torch_op, or torch.no_grad()"


def not_inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Make `torch.compile` break its graph at a call, with the mark that `torch.compiler.disable` would leave."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Keep `torch.compile` from tracing a function, as `torch.compiler.disable` does, without importing PyTorch."""
    disabled: list[Callable[P, R]] = []

    @not_inlined
    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> R:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **named)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **named)

    return call


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def plain_types() -> tuple[type, ...]:
    """The classes of tensors that have memory of their own. Other subclasses may stand for something else."""
    torch = sys.modules.get("torch")
    return (torch.Tensor, torch.nn.Parameter) if torch else ()


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def dtype_of(tensor: Any) -> np.dtype[Any]:
    """A tensor's dtype as NumPy's. It is opaque bytes if NumPy has no such type."""
    name = dtype_name(tensor)
    return np.dtype(name if name in _NUMPY_NAMES else f"V{tensor.element_size()}")


def address_of(tensor: Any) -> int:
    """The address of a tensor's data. This refuses a tensor whose memory does not hold its values as they are."""
    if tensor.layout != sys.modules["torch"].strided or tensor.is_conj() or tensor.is_neg():
        raise LaunchError(
            "is a sparse tensor, or a lazy conjugate or negation; pass .to_dense().resolve_conj().resolve_neg() of it"
        )
    try:
        address: int = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise LaunchError("is a tensor without memory, as in a trace or a transform; use okl_py.torch_op")
    return address


@untraced
def as_ndarray(tensor: Any) -> np.ndarray[Any, Any]:
    """A NumPy view of a tensor on the host. A type that NumPy lacks passes through DLPack as integers."""
    address_of(tensor)
    dtype, plain = dtype_of(tensor), tensor.detach()
    if dtype.kind == "V":
        plain = plain.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    return np.from_dlpack(plain).view(dtype)


def is_differentiated(tensor: Any) -> bool:
    """Whether autograd is recording the operations on a tensor."""
    return bool(tensor.requires_grad and sys.modules["torch"].is_grad_enabled())


def has_tangent(tensor: Any) -> bool:
    """Whether a tensor carries a forward-mode derivative. `torch.no_grad()` does not stop those."""
    forward_ad = sys.modules["torch"].autograd.forward_ad
    return bool(forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)


def write_refusal(tensor: Any) -> str:
    """Why a tensor must not be written now, to follow its name; or nothing if it may be.

    Autograd would go on differentiating the values that the write replaces. A leaf has no such history to spoil.
    """
    if is_differentiated(tensor) and not tensor.is_leaf:
        return f"is written, which autograd would not see although it needs its gradient; {WRITE_CURE}"
    if has_tangent(tensor):
        return "is written, which would leave its forward-mode derivative as it was; write to a new tensor instead"
    return ""


def has_moved(tensor: Any, address: int, nbytes: int) -> bool:
    """Whether a tensor has left memory that it had, as after `resize_`, `set_` or an assignment to `data`."""
    return nbytes > 0 and (tensor.data_ptr() != address or tensor.nbytes < nbytes)


def note_writes(tensors: Sequence[Any]) -> None:
    """Raise the versions of written tensors, so that autograd refuses the old values that it has saved of them."""
    if tensors:
        sys.modules["torch"]._C._increment_version(tensors)


def current_stream(device_id: int) -> int:
    """The raw handle of PyTorch's current stream.

    This uses the private call that Triton and Inductor use. The public one makes an object, which takes longer than a
    launch.
    """
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device_id)
    return stream
