"""A linear map that JAX can both apply and transpose, although it can see inside neither.

`custom_vjp` forbids forward mode, and a `custom_jvp` must be made of what JAX can transpose. So the rule for an
operator's tangents is this one primitive. Forward mode applies it, and reverse mode only transposes it, so each derives
just the kernel that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.dtypes import float0
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Any]


class LinearMap(NamedTuple):
    """Each function takes the arrays at which the map is taken, and then those in which it is linear."""

    apply: Callable[[Arrays, Arrays], Arrays]
    transpose: Callable[[Arrays, Arrays], Arrays]
    point_count: int
    """How many arrays there are of the first kind."""
    result_types: tuple[Any, ...]


_linear = Primitive("okl_linear")
_linear.multiple_results = True


def apply(linear: LinearMap, point: Arrays, tangents: Arrays) -> Arrays:
    results: Arrays = _linear.bind(*point, *tangents, linear=linear)
    return results


def sealed(function: Callable[[Arrays], Arrays], arrays: Arrays, types: Sequence[Any], refusal: Exception) -> Arrays:
    """Call a function in such a way that JAX cannot split it up. `refusal` is raised if JAX tries to transpose it.

    To move what is constant out of a `scan`, JAX inlines a `custom_jvp` and loses its rule, which a second derivative
    still needs. This primitive keeps it whole, as a map that has only a point.
    """

    def transpose(point: Arrays, cotangents: Arrays) -> Arrays:
        raise refusal

    return apply(LinearMap(lambda point, _: function(point), transpose, len(arrays), tuple(types)), arrays, [])


def _applied(*arrays: Any, linear: LinearMap) -> list[Any]:
    return list(linear.apply(arrays[: linear.point_count], arrays[linear.point_count :]))


def _transposed(cotangents: Arrays, *arrays: Any, linear: LinearMap) -> list[Any]:
    point, tangents = arrays[: linear.point_count], arrays[linear.point_count :]
    found = linear.transpose(point, [ad.instantiate_zeros(each) for each in cotangents])
    pairs = zip(tangents, found, strict=True)
    return [*[None] * len(point), *(each if ad.is_undefined_primal(tangent) else None for tangent, each in pairs)]


def _differentiated(arrays: Arrays, tangents: Arrays, *, linear: LinearMap) -> Any:
    """The derivative of the operator behind `apply`. An integer has none, whatever JAX passes for it."""
    moving = [at for at, each in enumerate(tangents) if not isinstance(each, ad.Zero) and each.dtype != float0]

    def function(*moved: Any) -> list[Any]:
        return _applied(*(dict(enumerate(arrays)) | dict(zip(moving, moved, strict=True))).values(), linear=linear)

    results, changes = jax.jvp(function, [arrays[at] for at in moving], [tangents[at] for at in moving])
    return results, [ad.Zero(jax.typeof(each)) if each.dtype == float0 else each for each in changes]


def _batched(batch: Any, arrays: Arrays, axes: Sequence[int | None], *, linear: LinearMap) -> tuple[Arrays, Arrays]:
    """The same primitive for a whole batch, so that it can still be transposed."""
    count, size = linear.point_count, batch.size
    if all(axis is None for axis in axes):
        return apply(linear, arrays[:count], arrays[count:]), [None] * len(linear.result_types)
    tangents = [batching.bdim_at_front(*each, size) for each in zip(arrays[count:], axes[count:], strict=True)]

    def for_each(function: Callable[[Arrays, Arrays], Arrays]) -> Callable[[Arrays, Arrays], Arrays]:
        return lambda point, others: jax.vmap(function, (list(axes[:count]), 0))(list(point), list(others))

    types = tuple(unmapped_aval(size, 0, each) for each in linear.result_types)
    batched = LinearMap(for_each(linear.apply), for_each(linear.transpose), count, types)
    return apply(batched, arrays[:count], tangents), [0] * len(types)


_linear.def_impl(_applied)
_linear.def_abstract_eval(lambda *_, linear: linear.result_types)
mlir.register_lowering(_linear, mlir.lower_fun(_applied, multiple_results=True))
ad.primitive_transposes[_linear] = _transposed
ad.primitive_jvps[_linear] = _differentiated
batching.fancy_primitive_batchers[_linear] = _batched
