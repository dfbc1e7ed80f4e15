"""The derivatives of an operator in PyTorch, in reverse and forward mode, and under the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad

from okl_py.interop.backward import Backward
from okl_py.interop.derived import Derived
from okl_py.interop.functional import Functional, OmittedOutput, Values
from okl_py.interop.torch_calls import torch_dtype
from okl_py.runtime.arrays import tensors


class Autograd:
    """Records the calls of one operator for autograd. `rule` gives their derivatives."""

    def __init__(self, functional: Functional, rule: Backward | Derived) -> None:
        self._functional, self._rule = functional, rule
        # Compiled autograd would otherwise try to trace `_backward`.
        methods = {"forward": self._forward, "backward": tensors.untraced(self._backward), "jvp": self._jvp}
        function: Any = type(
            functional.kernel.name,
            (torch.autograd.Function,),
            {name: staticmethod(method) for name, method in methods.items()},
        )
        # `Function.apply` would hand a call over to `torch.func`, but the dispatcher has already been through that.
        self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def is_needed(self, values: Iterable[Any], may_be_compiled: bool = False) -> bool:
        """Whether any of a call's arguments has a derivative to pass on.

        A graph from `torch.compile` starts forward mode without telling `forward_ad`, so only its tensors know.
        """
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*values):
            return True
        return (may_be_compiled or forward_ad._current_level >= 0) and any(
            isinstance(value, torch.Tensor) and _unpacked(value).tangent is not None for value in values
        )

    def apply(self, run: Callable[[Values], Any], values: Values) -> Any:
        """Give `run(values)`, and let autograd know how that depends on the values."""
        return self._apply(run, *values.values())

    def at_one_level(self, run: Callable[[Values], Any], values: Values) -> Any:
        """Like `apply`, from within the dispatcher, which comes here once for each nested transform of `torch.func`.

        Autograd is off while a function runs, so it is turned on again for the transforms that `run` has yet to pass.
        """
        records, has_tangents = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        wanted = [name for name, value in values.items() if isinstance(value, FakeTensor) and value.requires_grad]
        if wanted and records and isinstance(self._rule, Derived):
            # `torch.compile` is tracing. It may find the backward graph on disk, and that calls the adjoint by name.
            self._rule.prepare(wanted)

        def run_below(values: Values) -> Any:
            with torch.set_grad_enabled(records), forward_ad._set_fwd_grad_enabled(has_tangents):
                return run(values)

        with torch._functorch.utils.enable_single_level_autograd_function():
            return self.apply(run_below, values)

    def _forward(self, ctx: Any, run: Callable[[Values], Any], *arguments: Any) -> Any:
        functional = self._functional
        values = dict(zip(functional.slots, arguments, strict=True))
        result = run(values)
        results = functional.named_results(result)
        passed = [name for name in functional.outputs if not isinstance(values[name], OmittedOutput)]
        saved = self._rule.saved(values, results, passed)
        kept = {name: value for name, value in saved.items() if isinstance(value, torch.Tensor)}
        ctx.numbers, ctx.kept = saved | dict.fromkeys(kept), list(kept)
        ctx.save_for_backward(*kept.values())
        ctx.save_for_forward(*kept.values())
        ctx.set_materialize_grads(False)
        ctx.kinds = {
            name: (value.shape, value.dtype, value.device)
            for name, value in (values | results).items()
            if isinstance(value, torch.Tensor)
        }
        return result

    def _zeros_like(self, ctx: Any) -> Callable[[str], Any]:
        functional = self._functional

        def zeros_like(name: str) -> Any:
            if name in functional.arrays:
                shape, dtype, device = ctx.kinds[name]
            else:
                shape, dtype, device = 1, torch_dtype(functional.slots[name].dtype), ctx.kinds[functional.outputs[0]][2]
            return torch.zeros(shape, dtype=dtype, device=device)

        return zeros_like

    def _backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        functional, zeros_like = self._functional, self._zeros_like(ctx)
        saved = ctx.numbers | dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        wanted = [name for name, is_needed in zip(functional.slots, ctx.needs_input_grad[1:], strict=True) if is_needed]
        incoming = {
            name: zeros_like(name) if gradient is None else _dense(gradient)
            for name, gradient in zip(functional.outputs, gradients, strict=True)
        }
        if isinstance(self._rule, Backward) and self._rule.is_function:
            # It may call an adjoint, which clears these. Autograd may have given the same tensors to other operators.
            incoming = {name: each.clone(memory_format=torch.contiguous_format) for name, each in incoming.items()}
        found = self._rule.gradients(saved, incoming, zeros_like, wanted)
        for name, gradient in found.items():
            if not isinstance(gradient, torch.Tensor):
                raise functional.error(f"backward gives a {type(gradient).__name__} for '{name}', not a tensor")
            functional.check_gradient(name, gradient, ctx.kinds[name][0])
        for name in found.keys() & functional.reals:
            shape, dtype, device = ctx.kinds[name]
            found[name] = found[name].reshape(shape).to(device, dtype)
        return None, *map(found.get, functional.slots)

    def _jvp(self, ctx: Any, _: None, *tangents: Any) -> Any:
        """Forward mode is turned on again for any transform around this one, so the values must lose their tangents."""
        functional, zeros_like = self._functional, self._zeros_like(ctx)
        pairs = zip(functional.slots, tangents, strict=True)
        given = {name: each.to(ctx.kinds[name][1]) for name, each in pairs if each is not None}
        inexact = [name for name in functional.outputs if _is_inexact(ctx.kinds[name][1])]
        if not inexact:
            return functional.result(dict.fromkeys(functional.outputs))
        kept = ctx.saved_tensors
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [_unpacked(each).primal if _is_inexact(each.dtype) else each for each in kept]
            found = self._rule.tangents(ctx.numbers | dict(zip(ctx.kept, primals, strict=True)), given, zeros_like)
        found = {name: found[name] if name in found else zeros_like(name) for name in inexact}
        return functional.result(dict.fromkeys(functional.outputs) | found)


def _dense(gradient: Any) -> Any:
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


def _unpacked(tensor: Any) -> Any:
    """A tensor's value and its tangent. Forward mode has only one level, since `torch.func` nests it by wrapping."""
    return forward_ad.unpack_dual(tensor, level=0)


def _is_inexact(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)
