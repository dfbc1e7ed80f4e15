"""`torch_op`: a kernel as a custom operator of PyTorch."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from okl_py.interop.functional import Backward, Blank, Functional, Values, is_number, name_of
from okl_py.runtime.kernel import Kernel

_SCHEMA_TYPES = {"b": "bool", "i": "SymInt", "u": "SymInt", "f": "float", "c": "complex", "V": "float"}


def torch_op(kernel: Kernel, outputs: Any = None, *, backward: Any = None, name: str | None = None) -> Any:
    """Register an operator that takes the kernel's arguments, and returns the arrays that the kernel writes.

    Those may be left out, and then start as zeros, of the shape that `outputs` or their `@dim` gives.
    `backward` is a kernel or a function. docs/frameworks.md has the rules.
    """
    import torch

    functional = Functional(kernel, outputs)
    gradients = None if backward is None else Backward(functional, backward, torch_op)

    def prepared(*arguments: Any) -> Values:
        values = functional.bind(arguments, {})
        device = next((value.device for value in values.values() if isinstance(value, torch.Tensor)), None)
        for key in functional.arrays:
            array = values[key]
            if isinstance(array, Blank):
                dtype = getattr(torch, name_of(array.dtype)) if isinstance(array.dtype, np.dtype) else array.dtype
                values[key] = torch.zeros(array.shape, dtype=dtype, device=device or _home(functional.kernel))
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
    name = name or f"okl::{functional.kernel.name.replace('$', '_')}_{os.urandom(6).hex()}"
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=_schema(functional))
    operator.register_fake(lambda *arguments: functional.result(prepared(*arguments)))
    if gradients:
        _register_gradients(operator, functional, gradients)
    return operator


def _home(kernel: Kernel) -> str:
    return f"cuda:{kernel.device.device_id}" if kernel.device.mode in ("CUDA", "HIP") else "cpu"


def _schema(functional: Functional) -> str:
    """Every argument is optional there, since a size may be left out although an array follows it."""
    parameters = []
    for name, slot in functional.slots.items():
        if not slot.parameter.is_pointer and not is_number(slot):
            raise functional.error(f"an operator takes numbers and tensors, and '{name}' is a struct")
        type = _SCHEMA_TYPES[slot.dtype.kind] if slot.dtype is not None and is_number(slot) else "Tensor"
        parameters.append(f"{type}? {name}=None")
    results = ", ".join("Tensor" for _ in functional.outputs)
    return f"({', '.join(parameters)}) -> {results if len(functional.outputs) == 1 else f'({results})'}"


def _register_gradients(operator: Any, functional: Functional, backward: Backward) -> None:
    import torch

    kept = [name for name in backward.needs if name in functional.arrays]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = functional.bind(inputs, {}) | functional.named_results(output)
        ctx.save_for_backward(*(values[name] for name in kept))
        ctx.numbers = {name: values[name] for name in backward.needs if name not in kept}
        ctx.kinds = {name: (values[name].shape, values[name].dtype, values[name].device) for name in functional.arrays}

    def differentiate(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        def zeros_like(name: str) -> Any:
            shape, dtype, device = ctx.kinds[name]
            return torch.zeros(shape, dtype=dtype, device=device)

        saved = ctx.numbers | dict(zip(kept, ctx.saved_tensors, strict=True))
        needed = dict(zip(functional.slots, ctx.needs_input_grad, strict=False))  # Defaults at the end are dropped.
        by_output = dict(zip(functional.outputs, incoming, strict=True))
        found = backward.gradients(saved, by_output, zeros_like, [name for name in needed if needed[name]])
        return tuple(found.get(name) for name in needed)

    operator.register_autograd(differentiate, setup_context=save)
