"""Recognises an element-wise nest, and the arrays of which it touches one element in each iteration.

Throughout, k numbers the iterations of the whole nest: `k = block * tile + position`. The tests at the head of the body
become bounds on k, and the tests that are the same in all iterations give versions of the body.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from okl_py.analysis.conditions import Comparison, conjuncts
from okl_py.analysis.definitions import Definitions
from okl_py.analysis.facts import Facts
from okl_py.analysis.linear import MODULUS_OF_32_BITS, Linear
from okl_py.analysis.points_to import Access, Cell
from okl_py.diagnostics import Declined
from okl_py.tree import build, intrinsics, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, UINT, Compound, Pointer, Scalar

_MOST_UNIFORM_CONDITIONS = 3


@dataclass(eq=False)
class UnitStrideArray:
    """The elements `pointer[k + offset]`, of which each iteration touches one."""

    pointer: n.Symbol
    offset: Linear
    element: Scalar | Compound
    uses: set[n.Node] = field(default_factory=set)
    """The subscript expressions of the body that name the iteration's element."""
    read: bool = False
    written: bool = False


@dataclass
class Version:
    """The loop's body for one outcome of the conditions that are the same in all iterations."""

    body: n.Body
    arrays: list[UnitStrideArray]
    certain: set[UnitStrideArray]
    """The arrays that every iteration touches."""
    loads_first: bool
    """Whether no iteration reads memory after it has written some."""
    gathers: bool
    """Whether some load is neither of unit stride nor at one index for all iterations."""

    @cached_property
    def arrays_per_pointer(self) -> Counter[n.Symbol]:
        """How many of the arrays are reached through each pointer. `x[k]` and `x[k + 1]` are two."""
        return Counter(array.pointer for array in self.arrays)


@dataclass
class Choice:
    """A condition that is the same in all iterations, and the versions of the body on each side of it."""

    condition: n.Expr
    then: Choice | Version
    otherwise: Choice | Version


def versions(tree: Choice | Version) -> list[Version]:
    return [tree] if isinstance(tree, Version) else versions(tree.then) + versions(tree.otherwise)


def _may_fail(expr: n.Expr) -> bool:
    """Whether the host might refuse to evaluate an expression that the source evaluates only under a condition."""
    return any(
        (isinstance(node, n.Binary) and node.op in ("/", "%", "<<", ">>") and node.right.value is None)
        or (isinstance(node, n.Cast) and node.operand.type.is_float)
        or isinstance(node, n.Index)
        for node in walk.walk(expr)
        if isinstance(node, n.Expr) and node.value is None
    )


class Elementwise:
    """A nest of the shape `@outer { declarations; @inner { declarations; if (guard) { body } } }`.

    There may be any number of guards. The constructor declines any other shape.
    """

    def __init__(self, facts: Facts, nest: n.ParallelLoop, block: int) -> None:
        *self.prelude, inner = nest.body
        if not isinstance(inner, n.ParallelLoop) or len(walk.parallel_loops([nest])) != 2:
            raise Declined("it is not one @outer loop around one @inner loop")
        self.inner, self._facts, self.block = inner, facts, block
        if not all(map(self._is_definition, self.prelude)):
            raise Declined("it has @shared or @exclusive data, or other code around its @inner loop")
        self._conditions = facts.conditions()
        self._algebra = self._conditions.algebra
        self._tile, self._position = (self._algebra.term(n.Symbol(name, INT)) for name in ("tile", "position"))
        self._algebra.define_iterator(nest, self._tile)
        self._algebra.define_iterator(inner, self._position)
        self.floors: list[Linear] = []
        """Iteration k runs its body only if k is at least each of these."""
        self.ceilings: list[Linear] = []
        """Iteration k runs its body only if k is below each of these."""
        self.modular: dict[Hashable, Linear] = {}
        """The offsets and bounds that may wrap around at 32 bits. Each is right only if it fits an `int`."""
        if inner.limit is not None:
            position = Linear({self._position: 1})
            if (rest := self._without_k(position.plus(self._algebra.of(inner.limit), -1), 1)) is None:
                raise Declined("its iterator does not step by one")
            self.ceilings.append(Linear({}).plus(rest, -1))
        self.unguarded = self._unguarded(inner.body)
        """What each iteration within those bounds runs."""

    @cached_property
    def tree(self) -> Choice | Version:
        """The versions of the body, with their arrays. It declines unless one thread can merge several iterations."""
        for node in self._facts.notable:
            is_positional = isinstance(node, n.Builtin) and intrinsics.of(node).is_positional
            if isinstance(node, n.Atomic) and node.total is not None:
                continue  # It will only add to a total of the thread's own.
            if is_positional or isinstance(node, n.Atomic | n.Barrier | n.Goto | n.OpaqueCode):
                raise Declined(f"the iterations of the code at {node.span.position} cannot be merged")
        return self._unswitched(self.unguarded, _MOST_UNIFORM_CONDITIONS)

    def _is_definition(self, statement: n.Stmt) -> bool:
        """Whether a statement only declares a constant that need not be evaluated."""
        return (
            isinstance(statement, n.Declare)
            and statement.symbol.storage is n.Storage.LOCAL
            and not self._facts.definitions.is_modified(statement.symbol)
            and self._is_plain(statement)
        )

    def _is_plain(self, node: n.Node) -> bool:
        """Whether a node changes nothing and reads no memory, so that it need not be evaluated."""
        return not any(access.writes or access.cell.is_memory for access in self._facts.frame.accesses(node))

    def _without_k(self, form: Linear, sign: int) -> Linear | None:
        """Gives `form - sign * k`, if that is the same for all iterations and the host can evaluate it."""
        rest = form.plus(Linear({self._tile: self.block, self._position: 1}), -sign)
        on_host = all(self._facts.on_host(term.expr) is not None for term in rest.terms)
        return rest if on_host and rest.depends_only_on(self._facts.host.symbols) else None

    def _for_the_host(self, form: Linear, sign: int) -> Linear | None:
        """As `_without_k`, for a form that the host will evaluate even if the source does not. It may be `modular`."""
        rest = self._without_k(form, sign)
        if rest is None or any(_may_fail(term.expr) for term in rest.terms):
            return None
        if abs(rest.constant) > INT.most or any(term.expr.type is UINT for term in rest.terms):
            self.modular[rest.key] = rest
        return rest

    def _bound_by(self, negative: Linear) -> bool:
        """Notes that the body runs only if a form is negative. Gives False if that is no bound on k."""
        if (rest := self._for_the_host(negative, 1)) is not None:
            self.ceilings.append(Linear({}).plus(rest, -1))
        elif (rest := self._for_the_host(negative, -1)) is not None:
            self.floors.append(rest.plus(Linear({}, 1)))
        return rest is not None

    def _note_guard(self, test: n.Expr, holds: bool) -> bool:
        """Notes the bounds on k that amount to `test` being `holds`. Gives False if bounds cannot say that."""
        for part, outcome in conjuncts(test, holds):
            comparison = self._conditions.comparison(part, outcome)
            if not (comparison and comparison.is_ordering and self._is_plain(part)):
                return False
            if comparison.provisos and not self._require_provisos(comparison):
                return False
            if not self._bound_by(comparison.left.plus(comparison.end, -1)):
                return False
        return True

    def _require_provisos(self, ordering: Comparison) -> bool:
        """Keeps both sides of an ordering from wrapping around, if bounds on k and tests by the host can do that.

        It is enough that the smaller side is not negative, and that the larger is not too large. As unsigned, `i - 1`
        is large at 0, so it bounds k from below too.
        """
        smaller, larger = ordering.left, ordering.right
        if larger.modulus == MODULUS_OF_32_BITS and (bound := self._for_the_host(larger, 0)) and bound.terms:
            self.modular[bound.key] = bound
        return smaller.value >= 0 if smaller.value is not None else self._bound_by(Linear({}, -1).plus(smaller, -1))

    def _unguarded(self, body: n.Body) -> n.Body:
        """The body without the leading tests that only bound k."""
        at = next((at for at, statement in enumerate(body) if not self._is_definition(statement)), len(body))
        saved = list(self.floors), list(self.ceilings)
        match body[at:]:
            case (n.If(body=(n.Continue(),), otherwise=()) as skip, *rest) if self._note_guard(skip.condition, False):
                return (*body[:at], *self._unguarded(tuple(rest)))
            case (n.If(otherwise=(), body=guarded) as only,) if self._note_guard(only.condition, True):
                return (*body[:at], *self._unguarded(guarded))
        self.floors, self.ceilings = saved
        return body

    def _unswitched(self, body: n.Body, budget: int) -> Choice | Version:
        """Makes versions of a body for at most `budget` of its uniform conditions."""
        branches = [node for node in walk.walk(*body) if isinstance(node, n.If | n.Conditional)]
        uniform = (b for b in branches if b.condition.value is None and self._facts.on_host(b.condition) is not None)
        branch = next(uniform, None) if budget else None
        if branch is None:
            return self._version(body)
        condition = self._facts.on_host(branch.condition)
        assert condition is not None

        def outcome(taken: bool) -> Choice | Version:
            def replacement(node: n.Node) -> n.Node | None:
                if node is not branch:
                    return None
                if isinstance(branch, n.If):
                    return n.Block(node.span, branch.body if taken else branch.otherwise)
                return build.converted(branch.then if taken else branch.otherwise, branch.type)

            return self._unswitched(walk.rewrite_body(body, replacement), budget - 1)

        return Choice(condition, outcome(True), outcome(False))

    def _version(self, body: n.Body) -> Version:
        """Finds the unit-stride arrays of a body, and declines if any other access could tell that they are merged."""
        arrays: dict[Hashable, UnitStrideArray] = {}
        irregular: set[Cell] = set()
        has_written, loads_first, gathers = False, True, False
        addressed = Definitions(body).addressed_places
        for access in self._in_order(body):
            loads_first &= access.writes or not has_written
            array = None if access.at in addressed else self._array(access.at, arrays)
            if array is not None:
                array.uses.add(access.at)
                array.written |= access.writes
                array.read |= not access.writes
            elif access.writes:
                raise Declined(
                    f"'{access.cell.name}' is not written one element an iteration, at {access.at.span.position}"
                )
            elif has_written and not (access.cell.symbol and access.cell.symbol.restrict):
                raise Declined(
                    f"'{access.cell.name}' is read after a write that may overlap it; @restrict would rule that out"
                )
            else:
                irregular.add(access.cell)
                gathers |= not (isinstance(access.at, n.Index) and self._facts.on_host(access.at.index) is not None)
            has_written |= access.writes
        touched, written = self._always_touched(body, {use: each for each in arrays.values() for use in each.uses})
        version = Version(body, list(arrays.values()), touched, loads_first, gathers)
        for array in (array for array in arrays.values() if array.written):
            if array not in written:
                raise Declined(f"only some iterations write to '{array.pointer.name}'")
            cells = {cell for cell, _ in self._facts.frame.targets(build.variable(array.pointer))}
            if cells & irregular or version.arrays_per_pointer[array.pointer] > 1:
                raise Declined(f"'{array.pointer.name}' is written at one index and used at another")
        return version

    def _in_order(self, body: n.Body) -> list[Access]:
        """The accesses to memory in their order. A loop's come twice, since each may follow any other."""
        frame = self._facts.frame
        put_off = {s.target for s in walk.statements(body) if isinstance(s, n.Atomic) and s.total is not None}
        return [
            access
            for statement in walk.statements(body)
            for access in (frame.within([statement]) if isinstance(statement, n.Loop) else frame.accesses(statement))
            if access.cell.is_memory and access.at not in put_off
        ]

    def _array(self, place: n.Node, arrays: dict[Hashable, UnitStrideArray]) -> UnitStrideArray | None:
        """The unit-stride array of which a place is the iteration's element, if any. A new one is added to `arrays`."""
        match place:
            case n.Index(
                base=n.Variable(symbol=pointer, type=Pointer() as type), type=Scalar() | Compound() as element
            ):
                offset = self._for_the_host(self._algebra.of(place.index), 1) if self._is_plain(place.index) else None
                if offset is not None and pointer in self._facts.host.symbols and "volatile" not in type.qualifiers:
                    return arrays.setdefault((pointer, offset.key), UnitStrideArray(pointer, offset, element))
        return None

    def _always_touched(
        self, body: n.Body, arrays: dict[n.Node, UnitStrideArray]
    ) -> tuple[set[UnitStrideArray], set[UnitStrideArray]]:
        """The arrays that every path through a body touches, and those that it writes. `arrays` maps each use."""
        touched: set[UnitStrideArray] = set()
        written: set[UnitStrideArray] = set()
        for statement in body:
            pending = [] if isinstance(statement, n.Loop) else walk.expressions(statement)
            while pending:
                expr = pending.pop()
                if expr in arrays:
                    touched.add(arrays[expr])
                if isinstance(expr, n.Assign | n.Increment) and expr.target in arrays:
                    written.add(arrays[expr.target])
                lazy = isinstance(expr, n.Conditional) or (isinstance(expr, n.Binary) and expr.op in ("&&", "||"))
                pending += walk.children(expr)[:1] if lazy else walk.children(expr)
            if isinstance(statement, n.If | n.Block):
                paths = (statement.body, statement.otherwise) if isinstance(statement, n.If) else (statement.body,)
                found = [self._always_touched(path, arrays) for path in paths]
                touched |= found[0][0] & found[-1][0]
                written |= found[0][1] & found[-1][1]
            if walk.jumps_out([statement], n.Continue):
                break
        return touched, written
