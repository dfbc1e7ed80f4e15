"""The `backward` of an operator: what it takes from the call that is differentiated, and which gradients it gives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from okl_py.interop.derived import Derived, GivenAdjoint
from okl_py.interop.functional import Functional, OperatorOf, Values, parameters_of
from okl_py.runtime.adjoints import Adjoint
from okl_py.runtime.kernel import Kernel

_GRADIENT = "grad_"
_INPUT = "input_"
_OUTPUT = "output_"


def rule_for(forward: Functional, backward: Any, operator_of: OperatorOf) -> Backward | Derived:
    """What gives the derivatives of an operator, for the user's `backward`."""
    if backward is None:
        return Derived(forward, operator_of)
    if isinstance(backward, Adjoint):
        return GivenAdjoint(forward, backward, operator_of)
    return Backward(forward, backward, operator_of)


class Backward:
    """A kernel or a function that gives gradients. It takes what it needs by name.

    For an array `y` that the forward kernel writes, `grad_y` is its gradient, `input_y` what it held before, and
    `output_y` what it holds after. Plain `y` is the latter too, unless `y` was updated in place.
    """

    def __init__(self, forward: Functional, backward: Any, operator_of: OperatorOf) -> None:
        self._forward = forward
        self._kernel = Functional(backward, None) if isinstance(getattr(backward, "kernel", backward), Kernel) else None
        if not callable(backward):
            raise forward.error(f"backward is a kernel or a function, not a {type(backward).__name__}")
        self.is_function = self._kernel is None
        states = {prefix + name: (prefix, name) for prefix in (_INPUT, _OUTPUT) for name in forward.outputs}
        self._states = states | {name: (_OUTPUT if name in forward.outputs else _INPUT, name) for name in forward.slots}
        """For each name that stands for a value of the forward call: `_INPUT` or `_OUTPUT`, and its parameter."""
        with_gradients = [*forward.arrays, *forward.reals] if self._kernel else forward.outputs
        known = [*self._states, *(_GRADIENT + name for name in with_gradients)]
        self._names = list(self._kernel.slots) if self._kernel else parameters_of(backward, known)
        forward.require_known(self._names, known, "backward")
        for name in self._names:
            if name in forward.slots and (name in states or name in [_GRADIENT + each for each in forward.outputs]):
                raise forward.error(
                    f"backward names '{name}', which is a parameter, but would also belong to the output "
                    f"'{name.partition('_')[2]}'; rename one of those two"
                )
        self._function = operator_of(self._kernel.kernel, None, "backward") if self._kernel else backward

    def saved(self, inputs: Values, results: Values, passed: Collection[str]) -> Values:
        """The numbers and the arrays of a forward call that must be kept for the gradients.

        `passed` names the outputs that the caller gave, as opposed to those that started as zeros.
        """
        forward = self._forward
        kept: Values = {}
        for name in self._names:
            if name in forward.outputs and name in passed and forward.slots[name].parameter.is_read:
                raise forward.error(
                    f"'{name}' is updated in place, so backward must say which of its values it takes; "
                    f"name it '{_INPUT}{name}' for the one before the call, or '{_OUTPUT}{name}' for the one after"
                )
            if name in self._states:
                when, original = self._states[name]
                if when == _OUTPUT or original in passed or original not in forward.outputs:
                    kept[name] = (results if when == _OUTPUT else inputs)[original]
        return kept

    def gradients(self, saved: Values, incoming: Values, zeros_like: Callable[[str], Any], wanted: list[str]) -> Values:
        """The gradient of each argument that is `wanted`, given in `incoming` the gradient of each output.

        `zeros_like` gives zeros in the shape of an array, and for a number an array of one element.
        """
        values = saved | {_GRADIENT + name: gradient for name, gradient in incoming.items()}
        for name in self._names:
            if name not in values:  # A gradient that a kernel is to write, or the input of an output that was left out.
                values[name] = zeros_like(self._states[name][1] if name in self._states else name[len(_GRADIENT) :])
        result = self._function(**{name: values[name] for name in self._names})
        if self._kernel:
            written = self._kernel.named_results(result).items()
            found = {name.removeprefix(_GRADIENT): array for name, array in written if name not in self._states}
        else:
            found = self._by_input(result)
        for name in wanted:
            if found.get(name) is None:
                raise self._forward.missing_gradient(name)
        return {name: found[name] for name in wanted}

    def tangents(self, saved: Values, given: Values, zeros_like: Callable[[str], Any]) -> Values:
        raise self._forward.missing_tangent(next(iter(given)))

    def _by_input(self, result: Any) -> Values:
        """The result of a user's function as a dict from each array's name to its gradient."""
        arrays = self._forward.arrays
        if isinstance(result, Mapping):
            self._forward.require_known(result, [*arrays, *self._forward.reals], "the result of backward")
            return dict(result)
        # With no array that is only read, a list can only be meant for those that are updated in place.
        inputs = [name for name in arrays if name not in self._forward.outputs] or arrays
        listed = list(result) if isinstance(result, tuple | list) else [result]
        if len(listed) != len(inputs):
            raise self._forward.error(
                f"backward gives {len(listed)} gradient(s) for the arrays {', '.join(inputs)}; a dict can name others"
            )
        return dict(zip(inputs, listed, strict=True))
