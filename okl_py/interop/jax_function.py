"""`jax_call`: a kernel as a function of JAX.

XLA calls back through its foreign-function interface, with its own buffers and its own stream, so no data moves.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.interop.backward import Backward
from okl_py.interop.derived import Derived
from okl_py.interop.functional import Functional, OmittedOutput, Values
from okl_py.runtime.arrays import advice
from okl_py.runtime.arrays.dtypes import BFLOAT16, name_of
from okl_py.runtime.drivers.base import View
from okl_py.runtime.kernel import Kernel, origin
from okl_py.runtime.memory.device_memory import memory_of

_DLPACK_CPU = 1
_PACKED = "<numbers>"
"""The key of the packed numbers among the arrays. No parameter can have this name."""
_MOST_COMPILED_NUMBER_SETS = 4
"""How many sets of numbers one function compiles in as constants, in calls outside `jit`."""


class _StaticNumbers:
    """The arguments that are not arrays, as one static argument of `jit`.

    They compare by their bytes, since 0.0 and -0.0 must not pass for the same.
    """

    def __init__(self, functional: Functional, values: Values) -> None:
        self.values = values
        checked = [(slot.value(values[name]), slot.dtype) for name, slot in functional.slots.items() if name in values]
        self.packed = b"".join(
            value if isinstance(value, bytes) else np.array(value, dtype).tobytes() for value, dtype in checked
        )

    def __hash__(self) -> int:
        return hash(self.packed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticNumbers) and self.packed == other.packed


def _unpacked(functional: Functional, packed: bytes, others: Collection[str]) -> Values:
    """The numbers whose bytes `_StaticNumbers` has packed, which are all arguments but the `others`."""
    import jax

    values, offset = {}, 0
    for name, slot in functional.slots.items():
        if name not in others and slot.dtype is not None:
            value = np.frombuffer(packed, slot.dtype, 1, offset)
            values[name] = float(value.view(jax.numpy.bfloat16)[0]) if slot.dtype == BFLOAT16 else value[0]
            offset += slot.dtype.itemsize
    return values


class _JitRunner:
    """Runs the kernel on arrays or tracers, through `jit`.

    A launch takes its numbers from the host, so it is fastest if they are compiled in. But each compilation keeps over
    a megabyte. So once calls outside `jit` have brought a few sets of numbers, further ones travel as an array.
    """

    def __init__(self, functional: Functional) -> None:
        import jax

        self._with_constants = jax.jit(partial(_traced, functional), static_argnums=0)
        self._with_operand = jax.jit(partial(_traced, functional))
        self._compiled_in: set[_StaticNumbers] = set()

    def __call__(self, numbers: _StaticNumbers, arrays: Values) -> Values:
        results: Values
        if numbers in self._compiled_in or _is_staging():
            results = self._with_constants(numbers, arrays)
        elif len(self._compiled_in) < _MOST_COMPILED_NUMBER_SETS:
            self._compiled_in.add(numbers)
            results = self._with_constants(numbers, arrays)
        else:
            results = self._with_operand(np.frombuffer(numbers.packed, np.uint8), arrays)
        return results


def _is_staging() -> bool:
    """Whether the call becomes part of a larger computation, as inside `jit`. Only then is a constant traced."""
    import jax

    return isinstance(jax.lax.neg(np.int32(0)), jax.core.Tracer)


def jax_call(kernel: Kernel, outputs: Any = None, *, backward: Any = None) -> Callable[..., Any]:
    """A function that takes the kernel's arguments, and returns the arrays that the kernel writes.

    Those may be left out, and then start as zeros, of the shape that `outputs` or their `@dim` gives.
    `backward` is a kernel or a function, and is derived from the kernel if it is left out. docs/frameworks.md has the
    rules.
    """
    import jax

    functional = Functional(kernel, outputs)
    run = _JitRunner(functional)
    if backward is None:
        differentiable = _in_both_modes(functional, run, Derived(functional, _derivative_call))
    else:
        differentiable = _in_reverse_mode(functional, run, Backward(functional, backward, _derivative_call))

    def call(*arguments: Any, **named: Any) -> Any:
        values = functional.bind(arguments, named)
        traced = [name for name in functional.reals if isinstance(values[name], jax.core.Tracer)]
        static = [name for name in values if name not in functional.arrays and name not in traced]
        numbers = _StaticNumbers(functional, {name: _number(functional, name, values[name]) for name in static})
        arrays = {name: _array(functional, name, values[name]) for name in functional.arrays}
        arrays |= {name: _traced_number(functional, name, values[name]) for name in traced}
        if any(isinstance(array, jax.core.Tracer) for array in arrays.values()):
            # This is outside our rule for gradients, so JAX adds up those of an array that shards have in common.
            arrays = _varying_like(arrays, arrays)
            passed = tuple(name for name in functional.outputs if not isinstance(values[name], OmittedOutput))
            return functional.result(differentiable(numbers, passed, arrays))
        return functional.result(run(numbers, arrays))

    call.__name__, call.__doc__ = functional.kernel.name, functional.kernel.__doc__
    return call


def _derivative_call(kernel: Kernel, outputs: Any, label: str) -> Callable[..., Any]:
    return jax_call(kernel, outputs)


def _varying_like(arrays: Values, models: Values) -> Values:
    """Under `shard_map`, tell JAX that the arrays may differ along each axis of the mesh along which any model does."""
    import jax

    def axes_of(array: Any) -> set[Any]:
        return set(jax.typeof(array).manual_axis_type.varying) if isinstance(array, jax.core.Tracer) else set()

    axes = set().union(*map(axes_of, models.values()))
    return {
        name: jax.lax.pcast(array, tuple(sorted(axes - axes_of(array), key=str)), to="varying")
        for name, array in arrays.items()
    }


def _number(functional: Functional, name: str, value: Any) -> Any:
    """Check an argument that is not an array, and give it as a value on the host."""
    import jax

    if isinstance(value, jax.core.Tracer):
        raise functional.error(
            f"'{name}' is traced, which only an array or a real number may be; "
            "make it static in jit, or let the kernel take it by pointer"
        )
    value = np.asarray(value) if isinstance(value, jax.Array) else value
    try:
        functional.slots[name].value(value)
    except LaunchError as error:
        raise functional.error(f"the argument '{name}' {error}") from None
    return value.copy() if isinstance(value, np.ndarray | np.void) else value


def _traced_number(functional: Functional, name: str, value: Any) -> Any:
    """A real number that is traced travels among the arrays, as one that has no axes."""
    if value.size != 1 or value.dtype.kind == "c":
        raise functional.error(f"'{name}' is a real number, but the traced value is {value.dtype}{list(value.shape)}")
    return value.reshape(()).astype(_canonical(functional.slots[name].dtype))


def _canonical(dtype: Any) -> Any:
    import jax

    return jax.dtypes.canonicalize_dtype(name_of(dtype))


def _array(functional: Functional, name: str, value: Any) -> Any:
    """Check the dtype of an array, or make the zeros of an omitted output."""
    import jax

    if not hasattr(value, "dtype"):
        raise functional.error(f"the argument '{name}' is a {type(value).__name__}, not an array")
    slot, given = functional.slots[name], name_of(value.dtype) if isinstance(value, OmittedOutput) else value.dtype
    dtype = jax.dtypes.canonicalize_dtype(given)
    if not slot.takes(np.dtype(dtype)):
        is_narrowed = slot.dtype is not None and slot.dtype.kind != "V" and slot.dtype.itemsize > dtype.itemsize
        cure = advice.to_convert(value, slot.dtype)
        if is_narrowed and jax.dtypes.canonicalize_dtype(slot.dtype) != slot.dtype:
            cure = "; JAX has 64-bit arrays only after jax.config.update('jax_enable_x64', True)"
        raise functional.error(f"the argument '{name}' has the dtype {dtype}, but needs {name_of(slot.dtype)}{cure}")
    return jax.numpy.zeros(value.shape, dtype) if isinstance(value, OmittedOutput) else value


def _traced(functional: Functional, numbers: Any, arrays: Values) -> Values:
    """The function that `jit` traces. `numbers` is a `_StaticNumbers`, or an array of its packed bytes.

    Each output starts as its input, which XLA copies first if anything else still needs it.
    """
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    # The callback outlives this trace, so it must not refer to a tracer.
    constants, extra = (numbers.values, {}) if isinstance(numbers, _StaticNumbers) else ({}, {_PACKED: numbers})
    operands = {name: arrays[name] for name in functional.arrays} | arrays | extra
    names = list(operands)

    def callback(context: Any, results: list[Any], *given: Any) -> None:
        buffers = dict(zip(names, given, strict=True)) | dict(zip(functional.outputs, results, strict=True))
        _launch(functional, context, constants, buffers)

    shapes = [jax.ShapeDtypeStruct(arrays[name].shape, arrays[name].dtype) for name in functional.outputs]
    aliases = {functional.arrays.index(name): at for at, name in enumerate(functional.outputs)}
    function = buffer_callback(callback, shapes, input_output_aliases=aliases, vmap_method="sequential")
    return _varying_like(dict(zip(functional.outputs, function(*operands.values()), strict=True)), arrays)


def _launch(functional: Functional, context: Any, numbers: Values, buffers: Values) -> None:
    """Call the kernel on XLA's buffers, and on a GPU on XLA's stream."""
    kernel = functional.kernel
    driver = origin(kernel)[0].driver
    kind, ordinal = buffers[functional.outputs[0]].__dlpack_device__()
    if kind == _DLPACK_CPU:
        return _launch_unpacked(functional, numbers, {name: np.asarray(buffer) for name, buffer in buffers.items()})
    if driver.array_type is None or ordinal != driver.device_id:
        raise functional.error(f"JAX runs it on GPU {ordinal}, but it was built for {kernel.device!r}")
    values = {}
    for name, buffer in buffers.items():
        shape, dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
        view = View(buffer.__cuda_array_interface__["data"][0], int(np.prod(shape)) * dtype.itemsize, dtype, buffer)
        values[name] = memory_of(kernel.device, driver, view, shape)
    with driver.following(context.stream):
        return _launch_unpacked(functional, numbers, values)


def _launch_unpacked(functional: Functional, numbers: Values, buffers: Values) -> None:
    """Unpack the numbers that came as arrays, and call the kernel.

    On a GPU, reading them waits for XLA's stream.
    """
    values = numbers | buffers
    for name in functional.reals:
        if name in buffers:
            number = np.asarray(buffers[name])
            values[name] = float(number.view(_canonical(BFLOAT16)) if number.dtype == BFLOAT16 else number)
    if _PACKED in values:
        values |= _unpacked(functional, np.asarray(values[_PACKED]).tobytes(), values)
    functional.launch(values)


def _zeros_like(functional: Functional, arrays: Values, name: str) -> Any:
    """Zeros in the shape of an array, and for a number an array of one element."""
    import jax

    if name in functional.arrays:
        return jax.numpy.zeros_like(arrays[name])
    return jax.numpy.zeros(1, _canonical(functional.slots[name].dtype))


def _in_reverse_mode(functional: Functional, run: _JitRunner, backward: Backward) -> Any:
    """`run` with the user's rule for gradients. It takes the numbers, the passed outputs' names, and the arrays."""
    import jax
    from jax.custom_derivatives import SymbolicZero

    function = jax.custom_vjp(lambda numbers, passed, arrays: run(numbers, arrays), nondiff_argnums=(0, 1))

    def forward(numbers: _StaticNumbers, passed: tuple[str, ...], primals: Values) -> tuple[Values, Any]:
        arrays = {name: primal.value for name, primal in primals.items()}
        results = run(numbers, arrays)
        saved = backward.saved(numbers.values | arrays, results, passed)
        wanted = {name: None for name, primal in primals.items() if primal.perturbed}  # Only its keys count.
        return results, ({name: saved[name] for name in saved if name not in numbers.values}, arrays, wanted)

    def differentiate(numbers: _StaticNumbers, passed: tuple[str, ...], kept: Any, incoming: Values) -> tuple[Values]:
        saved, arrays, wanted = kept
        zeros_like = partial(_zeros_like, functional, arrays)
        dense = {name: zeros_like(name) if isinstance(each, SymbolicZero) else each for name, each in incoming.items()}
        found = backward.gradients(numbers.values | saved, dense, zeros_like, list(wanted))
        found |= {name: jax.numpy.reshape(found[name], ()) for name in functional.reals if name in found}
        return (dict.fromkeys(arrays) | found,)

    function.defvjp(forward, differentiate, symbolic_zeros=True)
    return function


def _in_both_modes(functional: Functional, run: _JitRunner, derived: Derived) -> Any:
    """Like `_in_reverse_mode`, with the kernel's own tangent and adjoint."""
    import jax
    from jax.custom_derivatives import SymbolicZero

    from okl_py.interop import jax_linear

    function = jax.custom_jvp(lambda numbers, passed, arrays: run(numbers, arrays), nondiff_argnums=(0, 1))

    def rule(numbers: _StaticNumbers, passed: tuple[str, ...], primals: Any, tangents: Any) -> tuple[Values, Values]:
        (arrays,), (given,) = primals, tangents
        results = function(numbers, passed, arrays)
        moving = [name for name in functional.slots if name in given and not isinstance(given[name], SymbolicZero)]
        inexact = [name for name in results if jax.numpy.issubdtype(results[name].dtype, jax.numpy.inexact)]
        found = {
            name: np.zeros(result.shape, jax.dtypes.float0) for name, result in results.items() if name not in inexact
        }
        if not inexact:
            return results, found
        kept = derived.saved(arrays, results, passed)
        names, types = list(kept), {name: jax.typeof(array) for name, array in (arrays | results).items()}

        def zeros_like(name: str) -> Any:
            return jax.numpy.zeros(types[name].shape if name in functional.arrays else 1, types[name].dtype)

        def apply(point: Any, directions: Any) -> list[Any]:
            saved = numbers.values | dict(zip(names, point, strict=True))
            moved = derived.tangents(saved, dict(zip(moving, directions, strict=True)), zeros_like)
            return [moved[name] if name in moved else zeros_like(name) for name in inexact]

        def transpose(point: Any, cotangents: Any) -> list[Any]:
            # JAX's cotangent of a complex number is the conjugate of the gradient for its two parts.
            saved = numbers.values | dict(zip(names, point, strict=True))
            incoming = {name: each.conj() for name, each in zip(inexact, cotangents, strict=True)}
            gradients = derived.gradients(saved, incoming, zeros_like, moving)
            return [gradients[name].conj().reshape(types[name].shape) for name in moving]

        linear = jax_linear.LinearMap(apply, transpose, len(names), tuple(types[name] for name in inexact))
        moved = jax_linear.apply(linear, list(kept.values()), [given[name] for name in moving])
        return results, found | dict(zip(inexact, moved, strict=True))

    function.defjvp(rule, symbolic_zeros=True)
    return function
