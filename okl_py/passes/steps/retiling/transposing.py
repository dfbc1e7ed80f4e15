"""Stages the loads and stores that run across rows, so that every warp touches global memory along a row.

    b[j + rows * i] = a[i + cols * j];           // with neighbouring threads along j

becomes

    the block copies a[i + cols * j] to a_staged[j][i], with neighbouring threads along i;
    @barrier;
    b[j + rows * i] = a_staged[j][i];

A store goes the other way, through shared memory and a barrier. Rows have an odd length, so that neither the rows nor
the columns meet in one bank.

It is legal since a staged load is one that its iteration is sure to make before it stores anything, and a staged store
one that it is sure to make last. A barrier keeps either in that order. A store is staged only if it misses each one
that is not, so their order does not matter.
"""

from __future__ import annotations

from collections.abc import Callable

from okl_py.passes.grouping.copies import one_copy
from okl_py.passes.steps.retiling.late_stores import LoadsFirst
from okl_py.passes.steps.retiling.shares import Phases
from okl_py.passes.steps.retiling.staging import (
    Block,
    Side,
    Sweep,
    barrier,
    by_address,
    for_any_thread,
    name_of,
    shared_array,
)
from okl_py.plan import Tiling
from okl_py.tree import build, walk
from okl_py.tree import nodes as n


class Transposition:
    """The accesses of an iteration that run across rows, and can be staged."""

    def __init__(self, iteration: LoadsFirst) -> None:
        self._iteration, accesses = iteration, iteration.accesses
        self.loads = by_address(accesses, list(filter(self._is_stageable, accesses.certain_loads(iteration.work))))
        may_be_staged = not (iteration.rest or accesses.space.diagonal)  # A sweep would store past a diagonal edge.
        self.stores = [s for s in iteration.stores if may_be_staged and self._is_stageable(_store(s).target)]
        others = accesses.within(*(s for s in iteration.stores if s not in self.stores))
        self.condition = accesses.apart(accesses.within(*self.stores), others)
        """The host's test that the order of the stores does not matter."""
        if self.condition.value == 0:
            self.stores, self.condition = [], build.ONE

    def _is_stageable(self, place: n.Expr) -> bool:
        accesses = self._iteration.accesses
        return accesses.is_across_rows(place) and for_any_thread(accesses, place) is not None

    @property
    def places(self) -> list[n.Expr]:
        return [*(first for first, *_ in self.loads), *(_store(store).target for store in self.stores)]

    def code(self, tiling: Tiling, block: Block) -> tuple[list[n.Symbol], n.Body]:
        """The `@shared` arrays, and the code of one thread."""
        iteration, accesses, (x, y, *_) = self._iteration, self._iteration.accesses, block.shares
        sweep = Sweep(block, Side.of_tile(y, tiling.tile[1]), Side.of_tile(x, tiling.tile[0]), block.size)
        own = [build.add(share.offset, share.past_first()) for share in (x, y)]
        arrays: list[n.Symbol] = []
        cells: dict[n.Node, n.Expr] = {}

        def staged(places: list[n.Expr], copy: Callable[[n.Expr, n.Expr], n.Stmt]) -> n.Body:
            array = shared_array(name_of(accesses, places[0]), places[0].type, tiling.tile[0], tiling.tile[1] | 1)
            place = for_any_thread(accesses, places[0])
            assert place
            arrays.append(array)
            cells.update(dict.fromkeys(places, one_copy(array, own)))
            return sweep.each(copy(one_copy(array, [sweep.place[x.coordinate], sweep.place[y.coordinate]]), place))

        copies_in = [s for places in self.loads for s in staged(places, build.assign)]
        copies_out = [
            copy
            for store in self.stores
            for copy in staged([_store(store).target], lambda cell, place: build.assign(place, cell))
        ]
        phases = [iteration.work, (*iteration.stores, *iteration.rest)]
        thread = Phases(accesses.space, block.shares, phases)
        work = [
            statement
            for phase in phases
            for statement in thread.for_each(walk.rewrite_body(phase, walk.replacing(cells)), is_guarded=True)
        ]
        before, after = (*copies_in, barrier()) if copies_in else (), (barrier(), *copies_out) if copies_out else ()
        return arrays, (*before, *thread.declarations(), *work, *after)


def _store(statement: n.Stmt) -> n.Assign:
    assert isinstance(statement, n.Evaluate) and isinstance(statement.expr, n.Assign)
    return statement.expr
