"""`jax_call`: a kernel as a function of JAX.

XLA calls back through its foreign-function interface, with its own buffers and its own stream, so no data moves.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Set
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.interop.backward import Backward, rule_for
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
    differentiable = _with_derivatives(functional, run, rule_for(functional, backward, _derivative_call))

    def call(*arguments: Any, **named: Any) -> Any:
        values = functional.bind(arguments, named)
        traced = [name for name in functional.reals if isinstance(values[name], jax.core.Tracer)]
        static = [name for name in values if name not in functional.arrays and name not in traced]
        numbers = _StaticNumbers(functional, {name: _number(functional, name, values[name]) for name in static})
        arrays = {name: _array(functional, name, values[name]) for name in functional.arrays}
        arrays |= {name: _traced_number(functional, name, values[name]) for name in traced}
        functional.check_shapes(numbers.values | arrays)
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
    axes = set().union(*map(_varying_axes, models.values()))
    return {name: _varying_along(array, axes) for name, array in arrays.items()}


def _varying_along(array: Any, axes: Set[Any]) -> Any:
    import jax

    return jax.lax.pcast(array, tuple(sorted(axes - _varying_axes(array), key=str)), to="varying")


def _sharded_as(array: Any, type: Any) -> Any:
    """On a mesh with explicit axes, an array's sharding is part of its type."""
    import jax

    return (
        array if jax.typeof(array).sharding.spec == type.sharding.spec else jax.sharding.reshard(array, type.sharding)
    )


def _varying_axes(array: Any) -> set[Any]:
    import jax

    return set(jax.typeof(array).manual_axis_type.varying) if isinstance(array, jax.core.Tracer) else set()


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
    return deepcopy(value)  # Compiled code keeps it, and the caller may change a list or an array later.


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
    results = zip(functional.outputs, function(*operands.values()), strict=True)
    return _varying_like({name: _sharded_as(result, jax.typeof(arrays[name])) for name, result in results}, arrays)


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


def _with_derivatives(functional: Functional, run: _JitRunner, rule: Backward | Derived) -> Any:
    """`run` with a rule for its derivatives. It takes the numbers, the passed outputs' names, and the arrays."""
    import jax
    from jax.custom_derivatives import SymbolicZero

    from okl_py.interop import jax_linear

    with_rule = jax.custom_jvp(lambda numbers, passed, arrays: run(numbers, arrays), nondiff_argnums=(0, 1))

    def function(numbers: _StaticNumbers, passed: tuple[str, ...], arrays: Values) -> Values:
        names = list(arrays)

        def flat(given: Any) -> list[Any]:
            results = with_rule(numbers, passed, dict(zip(names, given, strict=True)))
            return [results[name] for name in functional.outputs]

        refusal = functional.error(
            "JAX asks for its transpose, but cannot tell that it is linear; "
            "if it is, use lambda v: jax.jvp(f, (zeros,), (v,))[1] in the place of f"
        )
        types = [jax.typeof(arrays[name]).update(weak_type=False) for name in functional.outputs]
        results = jax_linear.sealed(flat, list(arrays.values()), types, refusal)
        return dict(zip(functional.outputs, results, strict=True))

    def jvp(numbers: _StaticNumbers, passed: tuple[str, ...], primals: Any, tangents: Any) -> tuple[Values, Values]:
        (arrays,), (given,) = primals, tangents
        results = function(numbers, passed, arrays)
        types = {name: jax.typeof(array) for name, array in (arrays | results).items()}
        inexact = [name for name in types if jax.numpy.issubdtype(types[name].dtype, jax.numpy.inexact)]
        moving = [name for name in functional.slots if name in inexact and not isinstance(given[name], SymbolicZero)]
        moved = [name for name in functional.outputs if name in inexact and moving]
        found = {name: SymbolicZero(types[name].to_tangent_aval()) for name in results}
        if moved:
            saved = rule.saved(numbers.values | arrays, results, passed)
            kept = {name: array for name, array in saved.items() if name not in numbers.values}
            slope = _Slope(functional, rule, numbers, types, list(kept), moving, moved)
            linear = jax_linear.LinearMap(slope.apply, slope.transpose, len(kept), tuple(types[name] for name in moved))
            changes = jax_linear.apply(linear, list(kept.values()), [given[name] for name in moving])
            found |= zip(moved, changes, strict=True)
        return results, found

    with_rule.defjvp(jvp, symbolic_zeros=True)
    return function


@dataclass(frozen=True, eq=False)
class _Slope:
    """The derivative of one call, as the two directions of a `LinearMap`."""

    functional: Functional
    rule: Backward | Derived
    numbers: _StaticNumbers
    types: Values
    kept: list[str]
    """The names of the arrays at which the derivative is taken."""
    moving: list[str]
    """The arguments that have tangents."""
    moved: list[str]
    """The outputs that have tangents."""

    def apply(self, point: Any, directions: Any) -> list[Any]:
        given = dict(zip(self.moving, directions, strict=True))
        found = self.rule.tangents(self._saved(point), given, self._zeros_like)
        return [self._typed(name, found[name] if name in found else self._zeros_like(name)) for name in self.moved]

    def transpose(self, point: Any, cotangents: Any) -> list[Any]:
        incoming = {name: self._flipped(each) for name, each in zip(self.moved, cotangents, strict=True)}
        found = self.rule.gradients(self._saved(point), incoming, self._zeros_like, self.moving)
        return [self._flipped(self._typed(name, found[name])) for name in self.moving]

    def _saved(self, point: Any) -> Values:
        """JAX may pass an array that has no axes as a number of Python's."""
        import jax

        return self.numbers.values | dict(zip(self.kept, map(jax.numpy.asarray, point), strict=True))

    def _flipped(self, array: Any) -> Any:
        """JAX's cotangent of a complex number is the conjugate of an adjoint's gradient for its two parts."""
        return array.conj() if isinstance(self.rule, Derived) else array

    def _zeros_like(self, name: str) -> Any:
        """Zeros in the shape of an array, and for a number an array of one element."""
        import jax

        if name in self.functional.arrays:
            return jax.numpy.zeros(self.types[name].shape, self.types[name].dtype)
        return jax.numpy.zeros(1, _canonical(self.functional.slots[name].dtype))

    def _typed(self, name: str, derivative: Any) -> Any:
        """A derivative with the type of its original. Under `shard_map`, that says along which axes it varies."""
        import jax

        type, array = self.types[name], jax.numpy.asarray(derivative)
        self.functional.check_gradient(name, array, type.shape)
        array = _sharded_as(array.reshape(type.shape).astype(type.dtype), type)
        return _varying_along(array, type.manual_axis_type.varying)
