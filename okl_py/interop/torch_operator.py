"""`torch_op`: a kernel as a custom operator of PyTorch."""

from __future__ import annotations

import os
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.interop.backward import Backward
from okl_py.interop.functional import Functional, OmittedOutput, Values, is_number
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.dtypes import name_of
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.kernel import Kernel, origin

_SCHEMA_TYPES = {"": "Tensor", "b": "bool", "i": "SymInt", "u": "SymInt", "f": "Scalar", "c": "Scalar", "V": "Scalar"}
"""The type in an operator's schema for each result of `_kind`.

A real is a `Scalar`, since a `float` would take a tensor too, and drop its gradient before the operator could see that.
"""
_REAL_TYPES = {"f": float, "c": complex, "V": float}
_named: dict[str, tuple[Any, Any]] = {}
"""For each name that a user has chosen: what the operator was made of, and the operator."""


def torch_op(kernel: Kernel, outputs: Any = None, *, backward: Any = None, name: str | None = None) -> Any:
    """Register an operator that takes the kernel's arguments, and returns the arrays that the kernel writes.

    Those may be left out, and then start as zeros, of the shape that `outputs` or their `@dim` gives.
    `backward` is a kernel or a function. docs/frameworks.md has the rules.
    """
    import torch

    functional = Functional(kernel, outputs)
    definition = _definition(functional.kernel, outputs, backward)
    if name is not None and (earlier := _earlier_operator(functional, name, definition)):
        return earlier
    gradients = None if backward is None else Backward(functional, backward, torch_op)

    def prepared(*arguments: Any) -> Values:
        values = functional.bind(arguments, {})
        device = next((value.device for value in values.values() if isinstance(value, torch.Tensor)), None)
        for key in functional.arrays:
            array = values[key]
            if isinstance(array, OmittedOutput):
                dtype = getattr(torch, name_of(array.dtype)) if isinstance(array.dtype, np.dtype) else array.dtype
                values[key] = torch.zeros(array.shape, dtype=dtype, device=device or _torch_device(functional.kernel))
            elif key in functional.outputs:
                values[key] = array.clone(memory_format=torch.contiguous_format)
        return values

    def run(*arguments: Any) -> Any:
        values = prepared(*arguments)
        for key in functional.arrays:
            values[key] = values[key].resolve_conj().resolve_neg().contiguous().detach()
        functional.launch(values)
        return functional.result(values)

    # Compiled graphs are kept on disk under an operator's name, so a name must never come to mean something else.
    full_name = name or f"okl::{functional.kernel.name.replace('$', '_')}_{os.urandom(6).hex()}"
    operator = torch.library.custom_op(full_name, run, mutates_args=(), schema=_schema(functional))
    operator.register_fake(lambda *arguments: functional.result(prepared(*arguments)))
    if gradients:
        _register_gradients(operator, functional, gradients)
    _refuse_tangents(operator, functional, full_name)
    operator.__class__, operator._kernel_name = _operator_class(), functional.kernel.name
    operator._parameters = {key: _REAL_TYPES.get(_kind(slot)) for key, slot in functional.slots.items()}
    if name is not None:
        _named[name] = definition, operator
    return operator


def _definition(*parts: Any) -> Any:
    """A value that is equal for operators that are made of the same parts, as when a notebook's cell runs again."""

    def described(part: Any) -> Any:
        if isinstance(kernel := getattr(part, "kernel", part), Kernel):
            request, built = origin(kernel)
            return request.driver.space, built.loadable, built.binary
        if isinstance(part, FunctionType):
            has_state = part.__closure__ or part.__defaults__ or part.__kwdefaults__
            return part if has_state else (part.__code__, id(part.__globals__))
        if isinstance(part, dict):
            return {key: described(value) for key, value in part.items()}
        if isinstance(part, tuple | list):
            return [described(each) for each in part]
        return (tuple(part.shape), str(part.dtype)) if getattr(part, "ndim", 0) else part

    return described(parts)


def _earlier_operator(functional: Functional, name: str, definition: Any) -> Any:
    """The operator that has this name and this definition already, if any. A name that is otherwise taken is refused.

    PyTorch would replace the earlier operator, also for its old handle and for compiled functions.
    """
    import torch

    namespace, _, short_name = name.partition("::")
    if not (namespace.isidentifier() and short_name.isidentifier()):
        raise functional.error(f"an operator's name has the form 'namespace::name', which {name!r} has not")
    if name in _named and _named[name][0] == definition:
        return _named[name][1]
    if hasattr(getattr(torch.ops, namespace), short_name):
        raise functional.error(f"another operator has the name '{name}' already; choose a new name, or leave it out")
    return None


@cache
def _operator_class() -> type:
    import torch

    class Operator(torch.library.CustomOpDef):  # type: ignore[misc]
        """A handle that takes any kind of real number, as a kernel does. The schema takes only Python's."""

        def __call__(self, /, *arguments: Any, **named: Any) -> Any:
            leading = [self._converted(name, value) for name, value in zip(self._parameters, arguments, strict=False)]
            named = {name: self._converted(name, value) for name, value in named.items()}
            return self._opoverload(*leading, *arguments[len(leading) :], **named)

        def _converted(self, name: str, value: Any) -> Any:
            kind = self._parameters.get(name)
            if kind is None or value is None or isinstance(value, (float, torch.SymFloat)):
                return value
            if isinstance(value, torch.Tensor) and (tensors.is_differentiated(value) or tensors.has_tangent(value)):
                raise LaunchError(
                    f"kernel '{self._kernel_name}': '{name}' is a number, so it cannot carry this tensor's derivative; "
                    "let the kernel take it by pointer, or pass its .item() to treat it as a constant"
                )
            return value if isinstance(value, (str, complex)) else kind(value)

    return Operator


def _refuse_tangents(operator: Any, functional: Functional, name: str) -> None:
    """Make an operator refuse forward-mode derivatives, which PyTorch would silently drop for a custom operator."""
    import torch

    def guard(key: str) -> None:
        original = torch.library.get_kernel(name, key)

        def checked(keys: Any, *arguments: Any) -> Any:
            for parameter, value in zip(functional.slots, arguments, strict=False):
                if isinstance(value, torch.Tensor) and tensors.has_tangent(value):
                    raise functional.error(
                        f"'{parameter}' has a forward-mode derivative, which an operator cannot pass on; "
                        "use reverse mode, as in backward() or torch.autograd.grad"
                    )
            return original.call_boxed(keys, *arguments)

        operator._lib.impl(name, checked, key, with_keyset=True)

    guard("AutogradCPU")
    guard("AutogradCUDA")


def _torch_device(kernel: Kernel) -> str:
    """PyTorch's name for the device on which a kernel's outputs are made when no argument is a tensor."""
    return f"cuda:{kernel.device.device_id}" if kernel.device.mode in ("CUDA", "HIP") else "cpu"


def _kind(slot: Slot) -> str:
    """NumPy's letter for the kind of a number, and nothing for an array."""
    return slot.dtype.kind if slot.dtype is not None and is_number(slot) else ""


def _schema(functional: Functional) -> str:
    """The operator's schema. Every argument is optional, since a size may be left out although an array follows it."""
    parameters = []
    for name, slot in functional.slots.items():
        if not slot.parameter.is_pointer and not is_number(slot):
            raise functional.error(f"an operator takes numbers and tensors, and '{name}' is a struct")
        parameters.append(f"{_SCHEMA_TYPES[_kind(slot)]}? {name}=None")
    results = ", ".join("Tensor" for _ in functional.outputs)
    return f"({', '.join(parameters)}) -> {results if len(functional.outputs) == 1 else f'({results})'}"


def _register_gradients(operator: Any, functional: Functional, backward: Backward) -> None:
    import torch

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        given, results = functional.bind(inputs, {}), functional.named_results(output)
        passed = [name for name in functional.outputs if not isinstance(given[name], OmittedOutput)]
        ctx.numbers, arrays = backward.saved(given, results, passed)
        ctx.kept = list(arrays)
        ctx.save_for_backward(*(None if isinstance(array, OmittedOutput) else array for array in arrays.values()))
        values = given | results
        ctx.kinds = {name: (values[name].shape, values[name].dtype, values[name].device) for name in functional.arrays}

    def differentiate(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        def zeros_like(name: str) -> Any:
            shape, dtype, device = ctx.kinds[name]
            return torch.zeros(shape, dtype=dtype, device=device)

        kept = zip(ctx.kept, ctx.saved_tensors, strict=True)
        saved = ctx.numbers | {name: array for name, array in kept if array is not None}
        needed = dict(zip(functional.slots, ctx.needs_input_grad, strict=False))  # Defaults at the end are dropped.
        by_output = dict(zip(functional.outputs, incoming, strict=True))
        found = backward.gradients(saved, by_output, zeros_like, [name for name in needed if needed[name]])
        return tuple(found.get(name) for name in needed)

    operator.register_autograd(differentiate, setup_context=save)
