"""The derivatives of an operator that has no `backward`. Their kernels are derived when they are first needed."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

from okl_py.diagnostics import OklError
from okl_py.interop.functional import Functional, OmittedOutput, OperatorOf, Values
from okl_py.runtime import derivatives
from okl_py.runtime.adjoints import Adjoint
from okl_py.runtime.kernel import interface


class _DerivedOperator:
    """A tangent or an adjoint as an operator. It knows arguments by their names in Python for the original kernel."""

    def __init__(
        self, forward: Functional, derivative: derivatives.Derivative, operator_of: OperatorOf, label: str
    ) -> None:
        self._slots, self._forward = interface(derivative.kernel)[0], forward
        in_python = {slot.parameter.name: name for name, slot in forward.slots.items()}
        forward.require_known([role.of for role in derivative.roles], in_python, "backward")
        roles = dict(zip(self._slots, derivative.roles, strict=True))
        self._roles = {name: (role.role, in_python[role.of]) for name, role in roles.items()}
        """For each parameter of the derived kernel, its role and the original parameter that it belongs to."""
        self._originals = {of: name for name, (role, of) in self._roles.items() if role == "original"}
        self.partners = {of: name for name, (role, of) in self._roles.items() if role in ("tangent", "gradient")}
        """The parameter that holds each argument's derivative, for those that have one."""
        self._written = [name for name, slot in self._slots.items() if slot.parameter.is_written]
        self._shapes: Values = {}
        """The rule for the shape of each array that starts as zeros unless it is passed."""
        for name in self._written:
            role, of = self._roles[name]
            if role == "work":
                self._shapes[name] = _repeated(self._originals[of], roles[name].copies)
            elif role != "original":
                self._shapes[name] = self._originals[of] if of in forward.arrays else (1,)
        self._operator = operator_of(derivative.kernel, self._shapes, label) if self._written else None

    def ignores(self, name: str) -> bool:
        """Whether the kernel makes no use of an array, so that any of its shape and dtype may be passed for it."""
        if name not in self.partners:
            return False
        parameter = self._slots[self._originals[name]].parameter
        return not parameter.is_read and not parameter.is_written

    def __call__(
        self, originals: Values, given: Values, wanted: Collection[str], zeros_like: Callable[[str], Any]
    ) -> Values:
        """Run the kernel from the derivatives that are `given` and zeros for the rest, and give the `wanted` ones."""
        values: Values = {}
        for name, (role, of) in self._roles.items():
            if role == "original":
                values[name] = originals[of]
            elif role == "length":
                values[name] = self._length(of, originals[of])
            elif role != "work" and of in given:
                values[name] = given[of]
            else:
                values[name] = None if name in self._shapes else zeros_like(of)
        if self._operator:
            result = self._operator(*values.values())
            values |= zip(self._written, [result] if len(self._written) == 1 else result, strict=True)
        return {name: values[self.partners[name]] for name in wanted}

    def _length(self, name: str, array: Any) -> Any:
        """The elements of an array as the kernel counts them, which may each be several of the framework's."""
        dtype = self._forward.slots[name].dtype
        assert dtype is not None
        return math.prod(array.shape) * array.dtype.itemsize // dtype.itemsize


def _repeated(name: str, copies: int) -> Callable[..., Any]:
    """A rule for `outputs`, which gives an array so many times as long as the argument `name`."""

    def rule(**named: Any) -> OmittedOutput:
        return OmittedOutput((copies * math.prod(named[name].shape),), named[name].dtype)

    rule.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY)])  # type: ignore[attr-defined]
    return rule


class Derived:
    """Gives derivatives as `Backward` does, in both modes, with a kernel for each set of inputs that have one."""

    def __init__(self, forward: Functional, operator_of: OperatorOf) -> None:
        self._forward, self._operator_of = forward, operator_of
        self._operators: dict[tuple[str, ...], _DerivedOperator] = {}
        self._lock = threading.Lock()
        """PyTorch lets an operator's name be registered only once."""

    def _operator(self, kind: derivatives.Kind, names: Collection[str]) -> _DerivedOperator:
        forward, key = self._forward, (kind, *names)
        with self._lock:
            if key not in self._operators:
                derivative = derivatives.derive(forward.kernel, kind, names)
                self._operators[key] = _DerivedOperator(forward, derivative, self._operator_of, " ".join(key))
        return self._operators[key]

    def prepare(self, wanted: list[str]) -> None:
        """Make the operator for some gradients now. If that fails, the error comes again when they are needed."""
        with suppress(OklError):
            self._operator("backward", wanted)

    def saved(self, inputs: Values, results: Values, passed: Collection[str]) -> Values:
        """What must be kept of a forward call: all its arguments, but for the outputs that started as zeros."""
        return {name: value for name, value in inputs.items() if name in passed or name not in results}

    def gradients(self, saved: Values, incoming: Values, zeros_like: Callable[[str], Any], wanted: list[str]) -> Values:
        """The gradient of each argument that is `wanted`, given in `incoming` the gradient of each output."""
        adjoint = self._operator("backward", wanted)
        omitted = [name for name in self._forward.outputs if name not in saved]
        originals = saved | {name: incoming[name] if adjoint.ignores(name) else zeros_like(name) for name in omitted}
        return adjoint(originals, incoming, wanted, zeros_like)

    def tangents(self, saved: Values, given: Values, zeros_like: Callable[[str], Any]) -> Values:
        """The tangent of each output that has one, for the tangents of the arguments that are `given`."""
        tangent, outputs = self._operator("tangent", given), self._forward.outputs
        originals = saved | {name: zeros_like(name) for name in outputs if name not in saved}
        return tangent(originals, given, [name for name in outputs if name in tangent.partners], zeros_like)


class GivenAdjoint(Derived):
    """A `backward` from `okl.adjoint`. It knows what each of its parameters is for, whatever their names are."""

    def __init__(self, forward: Functional, adjoint: Adjoint, operator_of: OperatorOf) -> None:
        super().__init__(forward, operator_of)
        self._adjoint = _DerivedOperator(forward, derivatives.parts_of(adjoint), operator_of, "backward")

    def _operator(self, kind: derivatives.Kind, names: Collection[str]) -> _DerivedOperator:
        for name in names:
            if kind == "tangent":
                raise self._forward.missing_tangent(name)
            if name not in self._adjoint.partners:
                raise self._forward.missing_gradient(name)
        return self._adjoint
