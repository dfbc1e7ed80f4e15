"""Derives whole kernels. This is the order of the steps, and all that the rest of the compiler calls."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from okl_py.derive import forms, rules
from okl_py.derive.blocks import with_shared_data_cleared
from okl_py.derive.finishing import finished
from okl_py.derive.gradients import Gradients
from okl_py.derive.placing.atomics import with_atomics
from okl_py.derive.placing.fresh import with_first_stores
from okl_py.derive.placing.gathers import with_gathers
from okl_py.derive.placing.implied import without_implied_tests
from okl_py.derive.placing.owners import with_exclusive_gradients
from okl_py.derive.placing.sums import with_private_sums
from okl_py.derive.placing.transposing import with_transposed_products
from okl_py.derive.placing.zeros import without_known_zeros
from okl_py.derive.plain.preparing import Plain, in_plain_form
from okl_py.derive.reverse.host_numbers import with_slopes
from okl_py.derive.reverse.repeatability import check_repeatable, repeated_stores
from okl_py.derive.reverse.snapshots import copying_nest
from okl_py.derive.reverse.stores import Stores
from okl_py.derive.reverse.sweeps import Sweeps
from okl_py.derive.signature import Parameter, Signature
from okl_py.derive.slicing import without_dead_code
from okl_py.derive.tangent import Tangents
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer


class Derived(NamedTuple):
    kernel: n.Function
    parameters: tuple[Parameter, ...]


def tangent_of(kernel: n.Function, wrt: Collection[str] | None = None) -> Derived:
    plain, signature = in_plain_form(kernel, wrt, for_adjoint=False), Signature(kernel)
    given = {symbol: signature.tangent(symbol) for symbol in plain.derived}
    body = Tangents(plain.activity, given, "tangent_{}").body(plain.body)
    arrays = [symbol for symbol in signature.symbols if isinstance(symbol.type, Pointer)]
    body = finished(walk.rewrite_body(body, rules.value_alone), arrays)
    derived = replace(kernel, name=f"{kernel.name}_tangent", parameters=tuple(signature.symbols), body=body)
    return Derived(derived, tuple(signature.symbols.values()))


def adjoint_of(
    kernel: n.Function, wrt: Collection[str] | None, fresh: bool, outputs: Collection[str], most_shared_bytes: int
) -> Derived:
    """With `fresh`, the gradients of read-only arrays are zero on entry, and only those in `wrt` matter on exit.

    The caller does not take its `outputs` for read-only, even if their stores can never happen.

    Beyond the `@shared` data that it cannot do without, a block takes more only up to `most_shared_bytes` in all.
    """
    plain, signature = in_plain_form(kernel, wrt, for_adjoint=True), Signature(kernel)
    given = {symbol: signature.gradient(symbol) for symbol in plain.derived}
    written = forms.written_by(*plain.body) | {symbol for symbol in given if symbol.name in outputs}
    results = [gradient for symbol, gradient in given.items() if symbol in plain.inputs or not fresh]
    body = _reversed(plain, given, signature)
    # Only now is it known which of the original's statements the adjoint repeats.
    body = without_dead_code(without_known_zeros(body), results, keeps_output=False)
    check_repeatable(body)
    # These move additions to other iterations, and leave loops that add to one element again and again.
    body = without_implied_tests(with_transposed_products(with_gathers(body), most_shared_bytes))
    body = without_dead_code(without_known_zeros(with_private_sums(body)), results)
    # No addition moves after this.
    body = with_shared_data_cleared(with_atomics(with_exclusive_gradients(body)))
    body = with_first_stores(body, [gradient for symbol, gradient in given.items() if fresh and symbol not in written])
    body = finished(_on_work_arrays(body, kernel, signature), results)

    used = forms.mentioned_by(*body)
    kept = {s: p for s, p in signature.symbols.items() if s in used or p.role not in ("work", "length")}
    derived = replace(kernel, name=f"{kernel.name}_adjoint", parameters=tuple(kept), body=body)
    return Derived(derived, tuple(kept.values()))


def _reversed(plain: Plain, given: dict[n.Symbol, n.Symbol], signature: Signature) -> n.Body:
    """The adjoint in which each iteration adds to the gradients of what it has read, with no regard for the others."""
    places = {symbol: build.variable(gradient) for symbol, gradient in given.items()}
    numbers = {s: build.index(place, build.ZERO) for s, place in places.items() if not isinstance(s.type, Pointer)}
    body, routes = with_slopes(plain.body, numbers)
    gradients = Gradients(places | numbers, routes)
    stores = Stores(plain.activity, gradients, repeated_stores(body))
    return forms.with_own_symbols(Sweeps(body, plain.activity, gradients, stores, signature).result)


def _on_work_arrays(body: n.Body, kernel: n.Function, signature: Signature) -> n.Body:
    """Where the adjoint must compute again what the kernel writes to an argument, it does so in a copy."""
    written = forms.written_by(*body)
    copies = {s: signature.work(s, "work") for s in kernel.parameters if s in written and isinstance(s.type, Pointer)}
    start = [
        copying_nest(array, copy, build.variable(signature.length(array)), lambda old, new: forms.copying(new, old))
        for array, copy in copies.items()
    ]
    uses = {array: build.variable(copy) for array, copy in copies.items()}

    def in_copy(node: n.Node) -> n.Node | None:
        """Only accesses change. A test of the pointer itself must still see whether the caller's is null."""
        if not isinstance(node, n.Index):
            return None
        return replace(node, base=forms.substituted(node.base, uses), index=walk.rewrite(node.index, in_copy))

    return (*start, *(walk.rewrite_body(body, in_copy) if uses else body))
