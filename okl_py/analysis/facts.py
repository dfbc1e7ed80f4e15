"""What is true of one tree. Each analysis runs when it is first asked for.

No node ever changes, so facts cannot go stale: a pass that changes anything makes a new tree, which has new facts.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property

from okl_py.analysis import points_to
from okl_py.analysis.conditions import ConditionReader
from okl_py.analysis.contexts import ControlContexts, in_parts
from okl_py.analysis.definitions import Definitions
from okl_py.analysis.linear import Algebra
from okl_py.analysis.uniformity import Uniformity
from okl_py.tree import build, intrinsics, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Scalar, Space

_GRID_NAME_PREFIXES = ("blockIdx", "gridDim", "get_group_id", "get_global_", "get_num_groups")
"""The backends' own names for a block's place in the grid, and for the grid's size, begin with these."""


class HostFacts:
    """What is true of a kernel's host code, in which a `Launch` stands for each nest."""

    def __init__(self, function: n.Function) -> None:
        self.function = function
        self.body = function.body or ()
        self.locals = [s.symbol for s in walk.statements(self.body) if isinstance(s, n.Declare)]
        self.symbols = {*function.parameters, *self.locals}
        """The parameters and variables of the host code, none of which changes while a nest runs."""
        self.definitions = Definitions(self.body)
        self.frame = points_to.analyse(function.parameters, self.body, self.definitions)
        self._nests: dict[n.Body, Facts] = {}

    def of_nest(self, body: n.Body) -> Facts:
        """The facts of one of the kernel's nests. Whoever asks about the same tree gets the same object."""
        if body not in self._nests:
            host = copy(self)
            host._nests = {}  # Facts that led back to this table would keep every tree until a full collection.
            self._nests[body] = Facts(host, body)
        return self._nests[body]


class Facts:
    """What is true of one nest, at any stage of the pipeline."""

    def __init__(self, host: HostFacts, body: n.Body) -> None:
        self.host = host
        self.body = body

    @cached_property
    def definitions(self) -> Definitions:
        """Where each variable of the nest, or of the host code around it, gets its values."""
        return Definitions(self.body, self.host.definitions)

    @cached_property
    def frame(self) -> points_to.Frame:
        """Which objects each statement and expression reads and writes."""
        return points_to.analyse_within(self.host.frame, self.body, self.definitions)

    @cached_property
    def accesses(self) -> list[points_to.Access]:
        """Every access of the nest in source order, with those that its helpers make."""
        return self.frame.within(self.body)

    @cached_property
    def uniformity(self) -> Uniformity:
        """Along which axes of the block and of the grid each variable and statement may differ."""
        return Uniformity(self.body, self.frame, self.definitions)

    @cached_property
    def contexts(self) -> ControlContexts:
        """The loops and guards of each statement."""
        return ControlContexts(self.body)

    @cached_property
    def contexts_in_parts(self) -> ControlContexts:
        """As `contexts`, but an initialiser, and each operand of a comma, counts as a statement of its own."""
        return ControlContexts(self.body, in_parts)

    @cached_property
    def notable(self) -> list[n.Node]:
        """The calls, jumps and other rare nodes of the nest, and of the helpers that it reaches."""
        found, seen = list(self.definitions.notable), set()
        for node in found:
            if isinstance(node, n.Call) and node.function not in seen:
                seen.add(node.function)
                found += Definitions(node.function.body or ()).notable
        return found

    @cached_property
    def opaque_code(self) -> n.Node | None:
        """The first foreign name or piece of assembly in the nest or its helpers, if there is one."""
        return next((node for node in self.notable if isinstance(node, n.OpaqueCode)), None)

    @cached_property
    def has_atomic_capture(self) -> bool:
        """Whether an atomic update hands back its old value, with which threads could build a lock."""
        return any(isinstance(node, n.Atomic) and node.result for node in self.notable)

    def is_addressed(self, symbol: n.Symbol) -> bool:
        """Whether the nest may hold a pointer to a variable, or to a part of it."""
        return self.definitions.is_addressed(symbol)

    @property
    def addressed_places(self) -> set[n.Expr]:
        """The lvalues whose address the nest takes. Each is one use of a place, which is not read or written there."""
        return self.definitions.addressed_places

    @cached_property
    def sees_the_grid(self) -> n.Node | None:
        """The first node that depends on which block of the hardware runs it, if there is one."""
        for node in self.notable:
            if isinstance(node, n.Foreign) and node.name.startswith(_GRID_NAME_PREFIXES):
                return node
            if isinstance(node, n.Builtin) and intrinsics.of(node).cooperates:
                return node
            if isinstance(node, n.Barrier) and node.scope == "cluster":
                return node
        return None

    def algebra(self, at_once: bool = False) -> Algebra:
        """A new algebra, whose terms compare only with each other. `Algebra` explains `at_once`."""
        return Algebra(self.definitions, self.host.symbols, at_once)

    def conditions(self, at_once: bool = False) -> ConditionReader:
        """A reader of conditions, with a new algebra of its own."""
        return ConditionReader(self.algebra(at_once))

    def on_host(self, expr: n.Expr) -> n.Expr | None:
        """An expression of the nest as the host can evaluate it before the launch, if it can."""
        if expr.value is not None:
            return build.folded(expr)
        constants = {}
        for node in walk.walk(expr):
            if isinstance(node, n.Foreign) or (isinstance(node, n.Builtin) and intrinsics.of(node).is_positional):
                return None
            if isinstance(node, n.Variable) and node.symbol not in self.host.symbols:
                if node.value is not None and isinstance(node.type, Scalar):
                    constants[node.symbol] = build.folded(node)
                elif self.frame.cell(node.symbol).space is not Space.CONSTANT:
                    return None
        if any(access.writes or access.cell.is_memory for access in self.frame.accesses(expr)):
            return None
        if any(isinstance(e, n.Builtin) and intrinsics.of(e).is_approximate for e in walk.walk_with_helpers(expr)):
            return None
        return walk.rewrite(expr, walk.substituting(constants)) if constants else expr
