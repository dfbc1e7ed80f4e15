"""A kernel as a function that changes nothing: it returns the arrays that it writes. PyTorch and JAX both need that."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from okl_py.diagnostics import LaunchError, did_you_mean
from okl_py.runtime import watching
from okl_py.runtime.arrays.dtypes import BFLOAT16, DType
from okl_py.runtime.arrays.host_arrays import host_array
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.kernel import Kernel, by_name, interface

Values = dict[str, Any]
"""Arguments, by the names that Python knows them by."""
OperatorOf = Callable[[Kernel, Any, str], Callable[..., Any]]
"""Makes the operator for a derivative, of its kernel, its `outputs`, and a label that tells it from its siblings."""


class OmittedOutput(NamedTuple):
    """An output that the caller has left out, and that starts as zeros."""

    shape: tuple[Any, ...]
    dtype: Any
    """A dtype of NumPy, or the dtype of the framework's array from which the output takes its shape."""


class Functional:
    """A kernel's parameters, sorted into numbers, arrays and outputs, with the user's rules for the outputs' shapes."""

    def __init__(self, kernel: Kernel, outputs: Any) -> None:
        if not isinstance(kernel, Kernel):
            kernel = getattr(kernel, "kernel", kernel)  # It may be a `TunedKernel`.
        if not isinstance(kernel, Kernel):
            raise LaunchError(f"an operator is made of a built kernel, not of a {type(kernel).__name__}")
        self.kernel = kernel
        self.slots, self._dims = interface(kernel)
        self.arrays = [name for name, slot in self.slots.items() if slot.parameter.is_pointer]
        self.outputs = [name for name in self.arrays if self.slots[name].parameter.is_written]
        self.reals = [name for name, slot in self.slots.items() if is_number(slot) and _is_real(slot.dtype)]
        """The numbers that may have derivatives."""
        if not self.outputs:
            raise self.error("is native or writes no array, so an operator would have nothing to return")
        self._shapes = self._by_output(outputs)
        self.calls_back = any(map(callable, self._shapes.values()))
        """Whether a function of the user's gives a shape, which may then differ between calls that look alike."""
        self.require_known(self._shapes, self.outputs, "outputs")
        for shape in self._shapes.values():
            used = parameters_of(shape) if callable(shape) else [shape] if isinstance(shape, str) else []
            self.require_known(used, self.slots, "outputs")

    def missing_gradient(self, name: str) -> LaunchError:
        return self.error(f"'{name}' needs a gradient, but backward gives none for it")

    def missing_tangent(self, name: str) -> LaunchError:
        """A derived tangent might contradict the gradients that the user has given."""
        return self.error(
            f"'{name}' has a forward-mode derivative, which a backward cannot give; "
            "use reverse mode, or leave backward out so that both modes are derived"
        )

    def error(self, message: str) -> LaunchError:
        return LaunchError(f"kernel '{self.kernel.name}': {message}")

    def require_known(self, names: Iterable[str], known: Collection[str], what: str) -> None:
        """Refuse any of `names` that is not `known`. `what` is the argument in which the user wrote them."""
        for name in names:
            if name not in known:
                hint = did_you_mean(name, known) or f"; it may name {', '.join(known)}"
                raise self.error(f"{what} names '{name}'{hint}")

    def _by_output(self, outputs: Any) -> Values:
        """The user's `outputs` as a dict from an output's name to the rule for its shape."""
        if outputs is None or isinstance(outputs, Mapping):
            return dict(outputs or {})
        is_several = isinstance(outputs, tuple | list) and not all(isinstance(each, Integral) for each in outputs)
        listed = list(outputs) if is_several else [outputs]
        if len(listed) != len(self.outputs):
            raise self.error(f"writes {', '.join(self.outputs)}, but outputs has {len(listed)} shape(s)")
        return dict(zip(self.outputs, listed, strict=True))

    def bind(self, arguments: Sequence[Any], named: Values) -> Values:
        """Every argument, in order, with an `OmittedOutput` for each output that is left out or is None."""
        try:
            if len(arguments) > len(self.slots):
                raise LaunchError(f"takes at most {len(self.slots)} argument(s), not {len(arguments)}")
            given = by_name(self.kernel, arguments, named)
        except LaunchError as error:
            raise self.error(error.message) from None
        values = self._with_sizes({name: value for name, value in given.items() if value is not None})
        values |= {name: self._described(name, values) for name in self._shapes if name not in values}
        values = self._with_sizes(values)
        self._require(values, [name for name in self.slots if name not in self.outputs])
        for name in self.outputs:
            if name not in values:
                shape = self._dims.shape_of(self.slots[name], self._as_in_c(values))
                if not shape or any(size is None for size in shape):
                    raise self.error(f"'{name}' has no known shape; pass it, give it a @dim, or list it in outputs")
                values[name] = OmittedOutput(shape, self._element(name))
        return {name: values[name] for name in self.slots}

    def _require(self, values: Values, names: Iterable[str]) -> None:
        for name in names:
            if name not in values:
                raise self.error(f"the argument '{name}' is missing")

    def _as_in_c(self, values: Values) -> Values:
        """The same values, by the names that their parameters have in the source."""
        return {self.slots[name].parameter.name: value for name, value in values.items()}

    def _with_sizes(self, values: Values) -> Values:
        """The same values, and the sizes that follow from the arrays' shapes by their `@dim`."""
        sizes = self._dims.inferred(self._as_in_c(values))
        return values | {name: sizes[c] for name, slot in self.slots.items() if (c := slot.parameter.name) in sizes}

    def _described(self, name: str, values: Values) -> OmittedOutput:
        """An omitted output, with the shape that the user's rule for it gives."""
        model = self._shapes[name]
        if callable(model):
            self._require(values, parameters_of(model))
            model = model(**{each: values[each] for each in parameters_of(model, values)})
        elif isinstance(model, str):
            self._require(values, [model])
            model = values[model]
        if hasattr(model, "shape") and not isinstance(model, np.integer):
            return OmittedOutput(tuple(model.shape), self._element(name, model.dtype))
        return OmittedOutput(tuple(model) if isinstance(model, tuple | list) else (model,), self._element(name))

    def check_shapes(self, values: Values) -> None:
        """Refuse now an array that is too small for its `@dim`, where the launch comes much later."""
        try:
            self._dims.check([values[name] for name in self.slots])
        except LaunchError as error:
            raise self.error(error.message) from None

    def check_gradient(self, name: str, gradient: Any, shape: Sequence[Any]) -> None:
        """Refuse a gradient of another shape than its argument's. PyTorch would add up any that is larger."""
        given = tuple(gradient.shape)
        if math.prod(given) != 1 if name in self.reals else given != tuple(shape):
            raise self.error(f"backward gives a gradient of the shape {given} for '{name}', which has {tuple(shape)}")

    def _element(self, name: str, offered: Any = None) -> Any:
        """An output's dtype: its parameter's if that is a plain number, or else the one that is `offered`."""
        dtype = self.slots[name].dtype
        if _is_plain(dtype):
            return dtype
        if offered is None:
            raise self.error(f"'{name}' holds no plain numbers, so its dtype is unknown; pass an array for it")
        return offered

    def launch(self, values: Values) -> None:
        if watching.is_recording():
            raise self.error("an operator cannot be recorded, since it makes new arrays; record the kernel itself")
        try:
            self.kernel(*[values[name] for name in self.slots])
        except LaunchError:
            if not (copies := self._copies_of_overlapping(values)):
                raise
            self.kernel(*[copies.get(name, values[name]) for name in self.slots])

    def _copies_of_overlapping(self, values: Values) -> Values:
        """Inputs on the host that a kernel refuses, since they overlap another and their pointers are not `const`."""
        inputs = {name: host_array(values[name]) for name in self.arrays if name not in self.outputs}
        on_host = {name: array for name, array in inputs.items() if array is not None}
        return {
            name: array.copy()
            for name, array in on_host.items()
            if self.slots[name].parameter.writable
            and any(np.may_share_memory(array, on_host[other]) for other in on_host if other != name)
        }

    def result(self, values: Values) -> Any:
        return values[self.outputs[0]] if len(self.outputs) == 1 else tuple(values[name] for name in self.outputs)

    def named_results(self, result: Any) -> Values:
        return dict(zip(self.outputs, [result] if len(self.outputs) == 1 else result, strict=True))


def parameters_of(function: Callable[..., Any], offered: Collection[str] = ()) -> list[str]:
    """The names of a function's parameters that have no default, or are `offered` and not bound by `partial`."""
    bound = function.keywords if isinstance(function, partial) else {}
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and (parameter.default is parameter.empty or (name in offered and name not in bound))
    ]


def is_number(slot: Slot) -> bool:
    return not slot.parameter.is_pointer and _is_plain(slot.dtype)


def _is_plain(dtype: DType | None) -> bool:
    return dtype is not None and (dtype.kind in "biufc" or dtype == BFLOAT16)


def _is_real(dtype: DType | None) -> bool:
    return dtype is not None and (dtype.kind == "f" or dtype == BFLOAT16)
