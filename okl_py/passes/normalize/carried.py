"""Gives plain C's meaning to a plain variable whose value outlives an iteration of an `@inner` loop.

    int pivot;                                         @shared int pivot;
    for (t ...; @inner) if (t == k) pivot = a[t];      for (t ...; @inner) if (t == k) pivot = a[t];
    for (t ...; @inner) a[t] -= pivot;                 for (t ...; @inner) a[t] -= pivot;

On a GPU each thread would have its own copy. So the variable becomes `@shared`, and barriers then order it as any
other, if no two iterations of a loop touch the same part of it or if all set it alike. If the analysis cannot tell, one
thread runs the block. Anything else is a race, and so is a loop whose iterations use the variable as scratch, yet read
a part that another position left.

Where one thread would run the block, a loop whose iterations may meet is an error if it holds a `@barrier`, or an
`@inner` loop beside other code.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.hazards import CellUse, Hazards
from okl_py.analysis.scratch import StaleRead, scratch_writes, stale_reads
from okl_py.analysis.uniformity import Varies
from okl_py.diagnostics import RaceError, TranslationError
from okl_py.frontend.semantics.atomics import as_update
from okl_py.passes.compilation import Site
from okl_py.passes.normalize.tile_loops import without_strides
from okl_py.passes.one_thread import on_one_thread
from okl_py.passes.rounding.headers import unfused
from okl_py.plan import Variant
from okl_py.tree import build, loops, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import initialisation
from okl_py.tree.types import INT

_MOST_SHARED_BYTES = 4096
_ADVICE = "declare it inside that loop, or as @exclusive (one for each iteration) or @shared (one for all)"
_ADVICE_FOR_UPDATES = "to combine the terms of all the iterations, mark the update with @reduce"
_REDUCIBLE = ("+", "-", "*", "&", "|", "^", "min", "max", "<", ">")


def share_carried_variables(site: Site) -> Variant:
    variant = site.variant
    for symbol in stale_reads(site.facts):
        here = site.at(variant)
        variant = _CarriedVariable(here, symbol, stale_reads(here.facts)[symbol]).resolved()
    return variant


class _CarriedVariable:
    """A plain variable, with the reads that may find a value from another iteration of a parallel loop."""

    def __init__(self, site: Site, symbol: n.Symbol, reads: list[StaleRead]) -> None:
        self._site, self._symbol, self._reads = site, symbol, reads
        self._facts = site.facts
        writers = [
            loop for loop in walk.parallel_loops([site.loop]) if symbol in scratch_writes(site.facts.frame, loop)
        ]
        nested = {inner for loop in writers for inner in walk.parallel_loops(loop.body)}
        self._writers = [loop for loop in writers if loop not in nested]
        """The outermost parallel loops that write the variable, but do not declare it."""

    def resolved(self) -> Variant:
        """The variant in which the variable has plain C's meaning. A race is an error."""
        if any(loop.level is n.Level.OUTER for loop in self._writers):
            raise self._race(self._reads)
        if foreign := [read for loop in self._writers for read in self._reads_of_other_positions(loop)]:
            raise self._race(foreign)
        overlapping = [loop for loop in self._writers if self._iterations_overlap(loop)]
        conflicting = [loop for loop in overlapping if not self._is_set_alike(loop)]
        if not conflicting and self._can_be_shared():
            return self._as_shared(overlapping)
        is_race = not all(map(self._is_updated_alike, conflicting)) and any(read.is_certain for read in self._reads)
        if is_race or any(walk.holds_barrier(loop) or loops.has_phases(loop) for loop in overlapping):
            raise self._race(self._reads)
        doubt = f"'{self._symbol.name}' may hold a value from another iteration of an @inner loop"
        return on_one_thread(self._site, doubt, _ADVICE, self._reads[0].at.span)

    def _race(self, reads: list[StaleRead]) -> RaceError:
        read = next((read for read in reads if read.is_certain), reads[0])
        write = scratch_writes(self._facts.frame, self._writers[0])[self._symbol]
        advice = _ADVICE_FOR_UPDATES if self._is_only_accumulated() else _ADVICE
        message = f"'{self._symbol.name}' may hold a value from another iteration of a parallel loop; {advice}"
        notes = [] if write.at is read.at else [("it is written here", write.at.span)]
        return RaceError(message, read.at.span, notes)

    def _is_only_accumulated(self) -> bool:
        """Whether `@inner` loops alone write the variable, and use it only in updates that `@reduce` takes."""
        cell, frame = self._facts.frame.cell(self._symbol), self._facts.frame
        for loop in self._writers:
            if loop.level is n.Level.OUTER:
                return False
            updates = [statement for statement in walk.statements(loop.body) if self._is_reducible(statement)]
            others = set(walk.statements(loop.body)).difference(walk.statements(updates))
            if any(access.cell is cell for statement in others for access in frame.accesses(statement)):
                return False
        return True

    def _is_reducible(self, statement: n.Stmt) -> bool:
        try:
            update = as_update(statement)
        except TranslationError:
            return False
        if update is None or update.op not in _REDUCIBLE or self._symbol in walk.symbols_in(update.operand):
            return False
        return isinstance(update.target, n.Variable) and update.target.symbol is self._symbol

    def _hazards(self, *body: n.Stmt, during: n.Stmt | None = None) -> Hazards:
        """The hazards on this variable alone, for a block of any size, since the nest has no plan yet."""
        axes, unknown = loops.inner_axes(body), build.variable(n.Symbol("size", INT))
        block = tuple(unknown if axis in axes else build.ONE for axis in range(3))
        return Hazards(self._facts, block, [self._facts.frame.cell(self._symbol)], during)

    def _iterations_overlap(self, loop: n.ParallelLoop) -> bool:
        """Whether two iterations may touch the same part of the variable, other than atomically."""
        cell, frame = self._facts.frame.cell(self._symbol), self._facts.frame
        atomic = {statement.target for statement in walk.statements(loop.body) if isinstance(statement, n.Atomic)}
        if all(access.at in atomic for access in frame.within([loop]) if access.cell is cell):
            return False
        hazards = self._hazards(loop, during=loop)
        if hazards.between(hazards.whole(loop), hazards.whole(loop)) is None:
            return False
        *header, whole = walk.map_statements((loop,), without_strides)
        if whole is loop or not isinstance(whole, n.ParallelLoop):
            return True
        # In a block-stride loop the iterator is no formula of the position, so the question is put for a plain one.
        body = walk.rewrite_body(self._site.variant.body, walk.replacing({loop: n.Block(loop.span, (*header, whole))}))
        return _CarriedVariable(self._site.at(self._site.with_body(*body)), self._symbol, [])._iterations_overlap(whole)

    def _reads_of_other_positions(self, loop: n.ParallelLoop) -> list[StaleRead]:
        """For a loop whose every iteration writes the variable, its reads of parts that only other loops write."""
        if not any(self._is_reached_by_all(statement, loop) for statement in self._assignments(loop)):
            return []
        hazards, cell = self._hazards(*self._writers), self._facts.frame.cell(self._symbol)
        regions, written, here = hazards.regions, CellUse(cell, writes=True), hazards.whole(loop)
        ours = [regions.region(*touch) for touch in here.get(written, ())]
        theirs = [regions.region(*touch) for touch in hazards.whole(*self._writers).get(written, ())]
        read = {at: regions.region(statement, at) for statement, at in here.get(CellUse(cell, writes=False), ())}
        return [
            stale
            for stale in self._reads
            if (part := read.get(stale.at)) and not any(regions.may_overlap(part, own) for own in ours)
            if any(other.base is part.base and regions.may_meet(other, part) for other in theirs)
        ]

    def _assignments(self, loop: n.ParallelLoop) -> list[n.Stmt]:
        """The statements of a loop that may write the variable."""
        cell, frame = self._facts.frame.cell(self._symbol), self._facts.frame
        return [s for s in walk.statements(loop.body) if any(a.writes and a.cell is cell for a in frame.accesses(s))]

    def _is_set_alike(self, loop: n.ParallelLoop) -> bool:
        """Whether every iteration that sets it ends with the same value, and reads only what it has set itself."""
        nodes, uniformity, assignments = set(walk.walk(loop)), self._facts.uniformity, self._assignments(loop)
        cell = self._facts.frame.cell(self._symbol)
        by_pointer = any(a.cell is cell and not isinstance(a.at, n.Variable) for a in self._facts.frame.within([loop]))
        if by_pointer or any(read.at in nodes for read in self._reads):
            return False
        for statement in assignments:
            match statement:
                case n.Evaluate(expr=n.Assign(target=n.Variable(symbol=self._symbol), source=source)):
                    if uniformity.of_value(source) & Varies.IN_BLOCK:
                        return False
                case _:
                    return False
        if all(self._is_reached_by_all(statement, loop) for statement in assignments):
            return True
        # A value that is the same for all positions is so for all the iterations of a @tile that one position takes.
        controls = uniformity.controls(assignments[0], loop)
        repeats = any(isinstance(control, n.Loop) and not control.independent for control in controls)
        return len(assignments) == 1 and not repeats

    def _is_updated_alike(self, loop: n.ParallelLoop) -> bool:
        """Whether all iterations write the same values. That is no race, even where `_is_set_alike` does not hold."""
        nodes = set(walk.walk(loop))
        return not any(read.at in nodes for read in self._reads) and all(
            self._is_reached_by_all(statement, loop) and not self._facts.uniformity.of(statement) & Varies.IN_BLOCK
            for statement in self._assignments(loop)
        )

    def _is_reached_by_all(self, statement: n.Stmt, loop: n.ParallelLoop) -> bool:
        uniformity = self._facts.uniformity
        return not any(uniformity.of(control) & Varies.IN_BLOCK for control in uniformity.controls(statement, loop))

    def _can_be_shared(self) -> bool:
        """Whether the variable is small, and is declared neither inside an `@inner` loop nor in a loop's header."""
        nest, symbol = self._site.loop, self._symbol
        parallel = walk.parallel_loops([nest])
        ordinary = [statement for statement in walk.statements([nest]) if isinstance(statement, n.Loop)]
        return (
            symbol.type.size <= _MOST_SHARED_BYTES
            and not any(symbol in walk.declared_in(loop.body) for loop in parallel if loop.level is n.Level.INNER)
            and not any(symbol in walk.declared_in(loop.init) for loop in ordinary)
        )

    def _as_shared(self, set_alike: list[n.ParallelLoop]) -> Variant:
        shared = replace(self._symbol, storage=n.Storage.SHARED, restrict=False, was_plain=True)

        def visit(statement: n.Stmt) -> n.Body:
            if isinstance(statement, n.Declare) and statement.symbol is self._symbol:
                return n.Declare(statement.span, shared), *initialisation(replace(statement, symbol=shared))
            if isinstance(statement, n.ParallelLoop) and statement in set_alike:
                return (self._with_own_copy(statement, build.variable(shared)),)
            return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)

        body = walk.rewrite_body(visit(self._site.loop), walk.substituting({self._symbol: build.variable(shared)}))
        return self._site.with_body(*body)

    def _with_own_copy(self, loop: n.ParallelLoop, shared: n.Expr) -> n.Stmt:
        """The loop with a private copy of the variable, which is stored to the `shared` one after each assignment.

        The first position alone stores it if all reach the assignment. Otherwise each that reaches it does.
        """
        own, assignments = replace(self._symbol, name=f"{self._symbol.name}_own"), self._assignments(loop)

        def visit(statement: n.Stmt) -> n.Body:
            if statement not in assignments:
                return (walk.map_bodies(statement, lambda body: walk.flat_map(body, visit)),)
            around = [c for c in self._facts.uniformity.controls(statement, loop) if isinstance(c, n.ParallelLoop)]
            firsts = [build.binary("==", build.variable(each.iterator), unfused(each.start)) for each in around]
            is_first = build.all_of(*firsts) if self._is_reached_by_all(statement, loop) else build.ONE
            return statement, *build.when(is_first, (build.assign(shared, build.variable(own, statement.span)),))

        body = walk.rewrite_body(
            walk.flat_map(loop.body, visit), walk.substituting({self._symbol: build.variable(own)})
        )
        return replace(loop, body=(n.Declare(loop.span, own), *body))
