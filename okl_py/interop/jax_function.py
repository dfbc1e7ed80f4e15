"""`jax_call`: a kernel as a function of JAX.

XLA calls back through its foreign-function interface, with its own buffers and its own stream, so no data moves.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.interop.functional import Backward, Blank, Functional, Values, name_of
from okl_py.runtime.drivers import advice
from okl_py.runtime.drivers.base import View
from okl_py.runtime.kernel import Kernel, origin
from okl_py.runtime.memory import memory_of

_DLPACK_CPU = 1


class _Numbers:
    """The arguments that are not arrays, as a static argument of `jit`. 0.0 and -0.0 must not pass for the same."""

    def __init__(self, values: Values, key: str) -> None:
        self.values, self._key = values, key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Numbers) and self._key == other._key


def jax_call(kernel: Kernel, outputs: Any = None, *, backward: Any = None) -> Callable[..., Any]:
    """A function that takes the kernel's arguments, and returns the arrays that the kernel writes.

    Those may be left out, and then start as zeros, of the shape that `outputs` or their `@dim` gives.
    `backward` is a kernel or a function. docs/frameworks.md has the rules.
    """
    import jax

    functional = Functional(kernel, outputs)
    traced = partial(_traced, functional)
    if backward is not None:
        traced = _differentiable(functional, Backward(functional, backward, jax_call))
    compiled = jax.jit(traced, static_argnums=0)

    def call(*arguments: Any, **named: Any) -> Any:
        values = functional.bind(arguments, named)
        numbers = {name: _number(functional, name, values[name]) for name in values if name not in functional.arrays}
        checked = [functional.slots[name].value(value) for name, value in numbers.items()]
        arrays = {name: _array(functional, name, values[name]) for name in functional.arrays}
        return functional.result(compiled(_Numbers(numbers, repr(checked)), arrays))

    call.__name__, call.__doc__ = functional.kernel.name, functional.kernel.__doc__
    return call


def _number(functional: Functional, name: str, value: Any) -> Any:
    import jax

    if isinstance(value, jax.core.Tracer):
        raise functional.error(
            f"'{name}' is traced, but a launch takes its numbers from the host; "
            "make it static in jit, or let the kernel take it by pointer"
        )
    value = np.asarray(value) if isinstance(value, jax.Array) else value
    try:
        functional.slots[name].value(value)
    except LaunchError as error:
        raise functional.error(f"the argument '{name}' {error}") from None
    return value.copy() if isinstance(value, np.ndarray | np.void) else value


def _array(functional: Functional, name: str, value: Any) -> Any:
    import jax

    if not hasattr(value, "dtype"):
        raise functional.error(f"the argument '{name}' is a {type(value).__name__}, not an array")
    slot, given = functional.slots[name], name_of(value.dtype) if isinstance(value, Blank) else value.dtype
    dtype = jax.dtypes.canonicalize_dtype(given)
    if not slot.takes(np.dtype(dtype)):
        is_narrowed = slot.dtype is not None and not slot.dtype.names and slot.dtype.itemsize > dtype.itemsize
        cure = advice.to_convert(value, slot.dtype)
        if is_narrowed and jax.dtypes.canonicalize_dtype(slot.dtype) != slot.dtype:
            cure = "; JAX has 64-bit arrays only after jax.config.update('jax_enable_x64', True)"
        raise functional.error(f"the argument '{name}' has the dtype {dtype}, but needs {slot.dtype}{cure}")
    return jax.numpy.zeros(value.shape, dtype) if isinstance(value, Blank) else value


def _traced(functional: Functional, numbers: _Numbers, arrays: Values) -> Values:
    """Each output starts as its input, which XLA copies first if anything else still needs it."""
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    def callback(context: Any, results: list[Any], *operands: Any) -> None:
        buffers = dict(zip(functional.arrays, operands, strict=True))
        _launch(functional, context, numbers.values, buffers | dict(zip(functional.outputs, results, strict=True)))

    shapes = [jax.ShapeDtypeStruct(arrays[name].shape, arrays[name].dtype) for name in functional.outputs]
    aliases = {functional.arrays.index(name): at for at, name in enumerate(functional.outputs)}
    function = buffer_callback(callback, shapes, input_output_aliases=aliases, vmap_method="sequential")
    return dict(zip(functional.outputs, function(*(arrays[name] for name in functional.arrays)), strict=True))


def _launch(functional: Functional, context: Any, numbers: Values, buffers: Values) -> None:
    kernel = functional.kernel
    driver = origin(kernel)[0].driver
    kind, ordinal = buffers[functional.outputs[0]].__dlpack_device__()
    if kind == _DLPACK_CPU:
        return functional.launch(numbers | {name: np.asarray(buffer) for name, buffer in buffers.items()})
    if driver.array_type is None or ordinal != driver.device_id:
        raise functional.error(f"JAX runs it on GPU {ordinal}, but it was built for {kernel.device!r}")
    values = dict(numbers)
    for name, buffer in buffers.items():
        shape, dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
        view = View(buffer.__cuda_array_interface__["data"][0], int(np.prod(shape)) * dtype.itemsize, dtype, buffer)
        values[name] = memory_of(kernel.device, driver, view, shape)
    with driver.following(context.stream):
        return functional.launch(values)


def _differentiable(functional: Functional, backward: Backward) -> Any:
    import jax
    from jax.custom_derivatives import SymbolicZero

    function = jax.custom_vjp(lambda numbers, arrays: _traced(functional, numbers, arrays), nondiff_argnums=(0,))

    def forward(numbers: _Numbers, primals: Values) -> tuple[Values, Any]:
        arrays = {name: primal.value for name, primal in primals.items()}
        results = _traced(functional, numbers, arrays)
        saved = {name: (arrays | results)[name] for name in backward.needs if name in arrays}
        wanted = {name: None for name, primal in primals.items() if primal.perturbed}  # Only its keys count.
        return results, (saved, arrays, wanted)

    def differentiate(numbers: _Numbers, kept: Any, incoming: Values) -> tuple[Values]:
        saved, arrays, wanted = kept

        def zeros_like(name: str) -> Any:
            return jax.numpy.zeros_like(arrays[name])

        dense = {name: zeros_like(name) if isinstance(each, SymbolicZero) else each for name, each in incoming.items()}
        return (dict.fromkeys(arrays) | backward.gradients(numbers.values | saved, dense, zeros_like, list(wanted)),)

    function.defvjp(forward, differentiate, symbolic_zeros=True)
    return function
