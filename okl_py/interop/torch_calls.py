"""How an operator of PyTorch gets from its arguments to a launch, and when it may do that without the dispatcher."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from okl_py.diagnostics import LaunchError
from okl_py.interop.functional import Functional, OmittedOutput, Values
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.dtypes import name_of
from okl_py.runtime.kernel import by_name

_MOST_REMEMBERED_CALLS = 1024
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_PLAIN_KEYS: set[int] = set()
"""The sets of dispatch keys that tensors with memory of their own have been seen to have."""
_dispatch_keys = torch._C._dispatch_keys


class _Binding(NamedTuple):
    """What `Functional.bind` has found for one call, which holds for all calls of the same form."""

    implied: Values
    """An entry for each parameter, in order. It is None if the caller gives that argument."""
    given: list[tuple[str, int]]
    """The name of each argument that the caller gives, and its position among those that are passed."""


def is_observed() -> bool:
    """Whether anything in PyTorch needs to see operators as they are called: a transform, mode, trace or profile."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    )


class TorchCalls:
    """Binds the arguments of one operator, makes its outputs, and launches its kernel."""

    def __init__(self, functional: Functional) -> None:
        self._functional = functional
        self._inputs = [name for name in functional.arrays if name not in functional.outputs]
        self._bindings: dict[Hashable, _Binding] = {}
        device = functional.kernel.device
        self._own_device = f"cuda:{device.device_id}" if device.mode in ("CUDA", "HIP") else "cpu"
        """Where outputs are made when no array is given."""

    def bind_plain(self, arguments: Sequence[Any], named: Values) -> Values | None:
        """The result of `Functional.bind`, if all arguments are Python's numbers and tensors with memory of their own.

        Working out sizes takes longer than a launch, so it is done once for each form of call.
        """
        passed = (*arguments, *named.values())
        form: list[Any] = [*named]
        for value in passed:
            kind = type(value)
            if kind in _PLAIN_TENSORS:
                if (keys := _dispatch_keys(value).raw_repr()) not in _PLAIN_KEYS and not _admit(value, keys):
                    return None
                form.append((value.shape, value.dtype))
            elif kind is float:
                form.append(float)
            elif kind is int or kind is bool or value is None:
                form.append(value)
            else:
                return None
        if (binding := self._bindings.get(key := tuple(form))) is None:
            return self._bind_anew(key, arguments, named)
        values = binding.implied.copy()
        for name, at in binding.given:
            values[name] = passed[at]
        return values

    def _bind_anew(self, key: Hashable, arguments: Sequence[Any], named: Values) -> Values | None:
        functional = self._functional
        values = functional.bind(arguments, named)
        if any(
            isinstance(values[name], torch.Tensor | OmittedOutput) != (name in functional.arrays) for name in values
        ):
            return None
        if not functional.calls_back and len(self._bindings) < _MOST_REMEMBERED_CALLS:
            passed = (*arguments, *named.values())
            by_keyword = {name: len(arguments) + at for at, name in enumerate(named)}
            positions = by_name(functional.kernel, range(len(arguments)), by_keyword)
            given = {name: at for name, at in positions.items() if passed[at] is not None}
            self._bindings[key] = _Binding(values | dict.fromkeys(given), list(given.items()))
        return values

    def device_for(self, values: Values) -> Any:
        """The device on which new arrays are made for a call."""
        for name in self._functional.arrays:
            if not isinstance(values[name], OmittedOutput):
                return values[name].device
        return self._own_device

    def with_outputs(self, values: Values) -> Values:
        """The same values, with a new tensor for each output: a copy of the one that was passed, or else zeros."""
        fresh = values.copy()
        for name in self._functional.outputs:
            if isinstance(array := values[name], OmittedOutput):
                fresh[name] = torch.zeros(array.shape, dtype=torch_dtype(array.dtype), device=self.device_for(values))
            else:
                fresh[name] = array.clone(memory_format=torch.contiguous_format)
        return fresh

    def run(self, values: Values) -> Any:
        """Launch the kernel on new outputs, and return those. Autograd must not be recording."""
        fresh = self.with_outputs(values)
        for name in self._inputs:
            fresh[name] = fresh[name].contiguous()
        self._functional.launch(fresh)
        return self._functional.result(fresh)


def _admit(tensor: Any, keys: int) -> bool:
    """Whether a tensor's memory holds its values as they are. If so, the same goes for all that have its `keys`."""
    try:
        if tensor.is_nested or not tensors.address_of(tensor):
            return False
    except LaunchError:
        return False
    _PLAIN_KEYS.add(keys)
    return True


@cache
def torch_dtype(dtype: Any) -> Any:
    """PyTorch's dtype for one of NumPy, or for one of its own."""
    return getattr(torch, name_of(dtype)) if isinstance(dtype, np.dtype) else dtype
