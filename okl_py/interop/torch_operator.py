"""`torch_op`: a kernel as a custom operator of PyTorch."""

from __future__ import annotations

import os
from functools import cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from okl_py.diagnostics import LaunchError
from okl_py.interop.backward import rule_for
from okl_py.interop.functional import Functional, Values, is_number
from okl_py.runtime.arrays import tensors
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.kernel import Kernel, origin
from okl_py.storage.digests import digest

if TYPE_CHECKING:
    from okl_py.interop.torch_autograd import Autograd
    from okl_py.interop.torch_calls import TorchCalls

_SCHEMA_TYPES = {"": "Tensor", "b": "bool", "i": "SymInt", "u": "SymInt", "f": "Scalar", "c": "Scalar", "V": "Scalar"}
"""The type in an operator's schema for each result of `_kind`.

A real is a `Scalar`, since a `float` would take a tensor too, and drop its gradient before the operator could see that.
After the kernel's own parameters, the schema has a second one for each real, which takes it as a tensor.
"""
_REAL_TYPES = {"f": float, "c": complex, "V": float}
_named: dict[str, tuple[Any, Any]] = {}
"""For each name that a user has chosen: what the operator was made of, and the operator."""


def torch_op(kernel: Kernel, outputs: Any = None, *, backward: Any = None, name: str | None = None) -> Any:
    """Register an operator that takes the kernel's arguments, and returns the arrays that the kernel writes.

    Those may be left out, and then start as zeros, of the shape that `outputs` or their `@dim` gives.
    `backward` is a kernel or a function, and is derived from the kernel if it is left out. docs/frameworks.md has the
    rules.
    """
    import torch

    from okl_py.interop.torch_autograd import Autograd
    from okl_py.interop.torch_calls import TorchCalls

    functional = Functional(kernel, outputs)
    definition = _definition(functional.kernel, outputs, backward)
    if name is not None and (earlier := _earlier_operator(functional, name, definition)):
        return earlier
    # Compiled graphs are kept on disk under an operator's name, so a name must never come to mean something else.
    full_name = name or f"okl::{functional.kernel.name.replace('$', '_')}_{os.urandom(6).hex()}"
    rule = rule_for(functional, backward, partial(_derivative_operator, full_name))
    calls = TorchCalls(functional)
    autograd = Autograd(functional, rule)

    def run(*arguments: Any) -> Any:
        given = [each.resolve_conj().resolve_neg() if torch.is_tensor(each) else each for each in arguments]
        given = _in_order(functional, given, lambda tensor: tensor.item())
        # A launch asks its outputs for their tangents, which takes a key that a dispatch mode has turned off.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
            return calls.run(calls.bind_plain(given, {}) or functional.bind(given, {}))

    operator = torch.library.custom_op(full_name, run, mutates_args=(), schema=_schema(functional))
    operator.register_fake(lambda *arguments: functional.result(calls.with_outputs(_bound(functional, arguments))))
    operator.register_vmap(partial(_for_each_member, operator, functional, calls))
    for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
        operator._lib.impl(full_name, _autograd_kernel(operator, functional, autograd), key, with_keyset=True)
    operator.__class__, operator._calls, operator._autograd = _operator_class(), calls, autograd
    operator._parameters = {key: _REAL_TYPES.get(_kind(slot)) for key, slot in functional.slots.items()}
    operator._tensor_names, operator._kernel_name = _tensor_names(functional), functional.kernel.name
    if name is not None:
        _named[name] = definition, operator
    return operator


def _derivative_operator(parent: str, kernel: Kernel, outputs: Any, label: str) -> Any:
    """Its name is the same in every run in which its parent's is, since a compiled graph on disk may call it."""
    parameters = origin(kernel)[1].loadable.parameters
    return torch_op(kernel, outputs, name=f"{parent}_{digest(f'{label} {parameters}')[:12]}")


def _tensor_names(functional: Functional) -> dict[str, str]:
    """For each real number, the parameter of the schema that takes it as a tensor."""
    suffix = "_as_tensor"
    while any(name + suffix in functional.slots for name in functional.reals):
        suffix += "_"
    return {name: name + suffix for name in functional.reals}


def _in_order(functional: Functional, arguments: Any, converted: Any = lambda tensor: tensor) -> list[Any]:
    """The kernel's arguments from those of the schema. A real that came as a tensor is `converted`."""
    values: Values = dict(zip(functional.slots, arguments, strict=False))
    for name, tensor in zip(functional.reals, arguments[len(functional.slots) :], strict=False):
        if tensor is not None:
            if tensor.numel() != 1:
                raise functional.error(f"'{name}' is a number, but this tensor has the shape {tuple(tensor.shape)}")
            values[name] = converted(tensor)
    return list(values.values())


def _bound(functional: Functional, arguments: Any) -> Values:
    return functional.bind(_in_order(functional, arguments), {})


def _autograd_kernel(operator: Any, functional: Functional, autograd: Autograd) -> Any:
    """What the dispatcher calls in the place of `register_autograd`'s kernel, which serves only `backward()`."""
    import torch

    def kernel(keys: Any, *arguments: Any) -> Any:
        def run(_: Any = None) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator._opoverload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        is_recorded = autograd.is_needed(arguments, may_be_compiled=True)
        return autograd.at_one_level(run, _bound(functional, arguments)) if is_recorded else run()

    return kernel


def _for_each_member(
    operator: Any, functional: Functional, calls: TorchCalls, info: Any, axes: Any, *given: Any
) -> Any:
    """The rule for `vmap`, which launches the kernel once for each member of the batch."""
    import torch

    def member(pick: Any) -> list[Any]:
        return [each if axis is None else pick(each, axis) for each, axis in zip(given, axes, strict=True)]

    if info.batch_size:
        members = [member(lambda each, axis, at=at: each.select(axis, at)) for at in range(info.batch_size)]
        results = [functional.named_results(operator._opoverload(*arguments)) for arguments in members]
        stacked = {name: torch.stack([result[name] for result in results]) for name in functional.outputs}
    else:  # A sum over no members has the shape of one.
        models = calls.with_outputs(_bound(functional, member(lambda each, axis: each.sum(axis, dtype=each.dtype))))
        stacked = {name: models[name].expand(0, *models[name].shape) for name in functional.outputs}
    return functional.result(stacked), functional.result(dict.fromkeys(stacked, 0))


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

    from okl_py.interop.torch_calls import is_observed

    class Operator(torch.library.CustomOpDef):  # type: ignore[misc]
        """A handle that takes any kind of real number, as a kernel does. The schema takes only Python's.

        A plain call that nothing observes goes straight to the kernel, since the dispatcher takes much longer.
        """

        def __call__(self, /, *arguments: Any, **named: Any) -> Any:
            if not torch.compiler.is_compiling() and not is_observed():
                calls, autograd = self._calls, self._autograd
                if values := calls.bind_plain(arguments, named):
                    is_recorded = autograd.is_needed(values.values())
                    return autograd.apply(calls.run, values) if is_recorded else calls.run(values)
            as_tensors: Values = {}
            pairs = zip(self._parameters, arguments, strict=False)
            leading = [self._converted(name, value, as_tensors) for name, value in pairs]
            named = {name: self._converted(name, value, as_tensors) for name, value in named.items()}
            if len(arguments) > len(leading):
                raise LaunchError(
                    f"kernel '{self._kernel_name}': takes at most {len(leading)} argument(s), not {len(arguments)}"
                )
            return self._opoverload(*leading, **named, **as_tensors)

        def __deepcopy__(self, memo: Any) -> Any:
            """Like a function, it is shared by the copies of a model."""
            return self

        def _converted(self, name: str, value: Any, as_tensors: Values) -> Any:
            """An argument as the schema takes it. A real that is a tensor moves to `as_tensors`."""
            kind = self._parameters.get(name)
            if kind is None or value is None or isinstance(value, (float, torch.SymFloat, str, complex)):
                return value
            if isinstance(value, torch.Tensor) and name in self._tensor_names:
                as_tensors[self._tensor_names[name]] = value
                return None
            if isinstance(value, torch.Tensor) and (tensors.is_differentiated(value) or tensors.has_tangent(value)):
                raise LaunchError(
                    f"kernel '{self._kernel_name}': '{name}' is a complex number, so it cannot carry this tensor's "
                    "derivative; let the kernel take it by pointer, or pass its .item() to treat it as a constant"
                )
            return kind(value)

    return Operator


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
    parameters += [f"Tensor? {name}=None" for name in _tensor_names(functional).values()]
    results = ", ".join("Tensor" for _ in functional.outputs)
    return f"({', '.join(parameters)}) -> {results if len(functional.outputs) == 1 else f'({results})'}"
