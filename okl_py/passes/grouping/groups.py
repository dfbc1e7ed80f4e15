"""A group is the consecutive tiles, or iterations, that one thread or block takes. These are its members.

Coarsening, packing, wide accesses, a reduction across the grid and persistent blocks all give a thread or a block
several members. They differ in how the members of a whole group run together. What is left is written here: how
members are numbered, what the last group does if it is short, and what must stand between two tiles of one block.

    for (i = 0; i < n; ++i) work(i);

becomes, for groups of 4,

    for (group = 0; group < (n + 3) / 4; ++group) {
      first = 4 * group;
      if (first + 4 <= n) { work(first) to work(first + 3), together }
      else for (part = 0; part < min(4, n - first); ++part) work(first + part);
    }

Each member runs once either way. The iterations of a parallel loop are independent, so their order is free.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from okl_py.diagnostics import Span
from okl_py.passes.compilation import Site
from okl_py.plan import LaunchPlan, Target
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, Space


class Group(NamedTuple):
    """The members `first` to `first + size - 1`, along one axis."""

    first: n.Expr
    size: int
    limit: n.Expr | None = None
    """Members from this number on do not exist. It is None if no group needs to test that."""
    counter_name: str = "part"
    """The name of the variable that counts through the members."""
    counts_from_first: bool = False
    """Whether that variable holds the member's own number, and not its place in the group.

    Both mean the same. But NVIDIA's compiler schedules some coarsened kernels a tenth slower if it counts from zero.
    """

    def member(self, part: n.Expr) -> n.Expr:
        return build.add(self.first, part)

    @property
    def last(self) -> n.Expr:
        return self.member(build.literal(self.size - 1))

    @property
    def end(self) -> n.Expr:
        return self.member(build.literal(self.size))

    def exists(self, member: n.Expr) -> n.Expr:
        return build.ONE if self.limit is None else build.binary("<", member, self.limit)

    @property
    def is_full(self) -> n.Expr:
        if self.limit is None or self.counts_from_first:
            return self.exists(self.last)
        return build.binary("<=", self.end, self.limit)

    def one_by_one(self, counter: n.Symbol, body: n.Body, span: Span, *pragmas: str) -> n.Loop:
        """A loop over the members that exist."""
        if self.counts_from_first:
            end = self.end if self.limit is None else build.extreme("min", self.end, self.limit)
            loop = build.counted(counter, end, body, span, *pragmas)
            return replace(loop, init=(n.Declare(span, counter, self.first),))
        size = build.literal(self.size)
        count = size if self.limit is None else build.extreme("min", size, build.subtract(self.limit, self.first))
        return build.counted(counter, count, body, span, *pragmas)


def count_of_groups(members: n.Expr, size: int) -> n.Expr:
    return build.divide_up(members, build.literal(size))


def limit_for(members: n.Expr, size: int) -> n.Expr | None:
    """The `limit` of the groups of so many members: None if it is known that the last group is full."""
    return None if members.value is not None and members.value % size == 0 else members


def is_whole(groups: Iterable[Group], guards: Iterable[n.Expr]) -> n.Expr:
    """Whether every member exists on each axis, and the `guards` hold."""
    return build.all_of(*(group.is_full for group in groups), *guards)


def whole_or_one_by_one(
    site: Site,
    groups: Sequence[Group],
    guards: Iterable[n.Expr],
    whole: n.Body,
    one: Callable[[Sequence[n.Expr]], n.Body],
) -> n.Body:
    """Run `whole` if every member exists and the `guards` hold, and otherwise run the members one by one.

    `groups` has an entry for each axis, the fastest first. `one` is given the counter of each axis, which
    stands for a member, and returns that member's work with all its tests. Few groups go that way, so on a GPU the
    loops stay rolled, which saves code and registers.
    """
    test = is_whole(groups, guards)
    if test.value:
        return whole
    counters = [n.Symbol(group.counter_name, INT) for group in groups]
    span, pragmas = site.plan.span, ["unroll 1"] if site.runs_threads else []
    one_by_one = one([build.variable(counter) for counter in counters])
    for group, counter in zip(groups, counters, strict=True):
        one_by_one = (group.one_by_one(counter, one_by_one, span, *pragmas),)
    return (n.If(span, test, whole, one_by_one),)


def before_next_tile(plan: LaunchPlan, target: Target, has_shared_data: bool) -> n.Body:
    """What must follow a tile if its block goes on to another, which uses the same `@shared` memory.

    Without the barrier, a fast thread could overwrite what a slow one has yet to read.
    """
    if not (has_shared_data and target.threads and not plan.one_thread):
        return ()
    return (n.Barrier(plan.span, "block", frozenset({Space.SHARED}), "the next tile reuses @shared memory"),)
