"""The order of the rewrites that lead to the plain form."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from okl_py.derive import forms, loops, signature
from okl_py.derive.activity import Activity
from okl_py.derive.effects import Effects
from okl_py.derive.plain import counters
from okl_py.derive.plain.barriers import with_barriers_between_loops, without_barriers
from okl_py.derive.plain.exclusives import with_positions, without_common_indices
from okl_py.derive.plain.extremes import holds_extreme, with_winners
from okl_py.derive.plain.flattening import flattened
from okl_py.derive.plain.indices import with_index_helpers_written_out, with_indices_computed_again
from okl_py.derive.plain.ordering import with_ordered_loops, with_shared_arrays
from okl_py.derive.plain.parallel import with_independent_iterations
from okl_py.derive.plain.pointers import without_pointers
from okl_py.derive.plain.promotion import with_elements_in_variables
from okl_py.derive.slicing import without_dead_code
from okl_py.diagnostics import Span
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer


class Plain(NamedTuple):
    body: n.Body
    inputs: list[n.Symbol]
    """The parameters that matter as inputs."""
    derived: list[n.Symbol]
    """The parameters that get a derivative."""
    activity: Activity


def in_plain_form(kernel: n.Function, wrt: Collection[str] | None, for_adjoint: bool) -> Plain:
    inputs = signature.chosen_inputs(kernel, wrt)
    body = counters.with_true_headers(without_pointers(flattened(kernel)))
    derived = signature.with_derivatives(kernel, inputs, forms.written_by(*body))
    tiles = {loop.span for loop in loops.loops_in(body) if loops.is_tiled(loop)}
    if for_adjoint:
        body = counters.with_short_loops_unrolled(with_index_helpers_written_out(body))
    body = with_shared_arrays(with_ordered_loops(with_independent_iterations(body)))
    if for_adjoint:
        body = with_indices_computed_again(without_common_indices(with_positions(body)))
        body = counters.with_constant_bounds(without_barriers(body))
        body = with_elements_in_variables(Effects(body), body)
    else:
        body = with_barriers_between_loops(body, partial(_must_be_cut, tiles))
    # What has no use is no reason to refuse a kernel.
    body = without_dead_code(body, [symbol for symbol in kernel.parameters if isinstance(symbol.type, Pointer)])
    body = forms.with_own_symbols(with_winners(body, derived))
    activity = Activity(body, derived)
    activity.check(body)
    return Plain(body, inputs, derived, activity)


def _must_be_cut(tiles: Collection[Span], loop: n.Loop) -> bool:
    """Whether a barrier would stand under the test for the end of a split tile, or before an extreme is complete."""
    return holds_extreme(loop) or any(each.span in tiles for each in loops.all_loops([loop]))
