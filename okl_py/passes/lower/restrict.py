"""Decides what a GPU's compiler is told about `@restrict` arrays.

The user's promise holds for the loops as plain C. Passed on as `restrict`, it leads NVIDIA's compilers to conclusions
that do not hold. So it is printed only where our own analysis shows that they have nothing to get wrong:

- They take an array with `restrict` and no stores for read-only, and may merge a load from it with a load from
  another array, as in `t == 0 ? inflow[row] : v[t - 1]`, into one load through the read-only cache. So an array that
  is read keeps `restrict` only if the kernel reads no *other* array that it writes, or if it is read-only and each of
  its loads can be kept apart from the others, as `okl_pinned(inflow[row])`.
- They take `restrict` to mean that they see every access, and keep elements in registers. So an array that is
  written keeps it only if threads cannot hand each other data, and every pointer can be traced to a parameter.

The loads that cannot be pinned, or whose array loses `restrict`, are printed as `__ldg(&inflow[row])` where they can
be. That is the second choice, since it is volatile assembly: the compiler forgets all that it has loaded at each one,
even from shared memory. Assembly that is not volatile will not do, since the compiler takes it out of the `if` that
guards it.

Only a device kernel's parameters are ever `restrict`. The same reasons speak against it on locals and in helpers.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis import points_to
from okl_py.analysis.definitions import Definitions
from okl_py.analysis.points_to import OUTPUT, Cell, Frame
from okl_py.passes.compilation import Compilation, Site, each_variant
from okl_py.plan import Variant
from okl_py.tree import build, helpers, intrinsics, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, Pointer, Scalar, Space

HelperCopies = dict[tuple[frozenset[n.Node], frozenset[n.Node]], helpers.Copies]
"""The rewritten copy of each helper, by its read-only loads and its pinned ones. The kernels of a file share them."""


def settle_restrict(compilation: Compilation) -> Compilation:
    if not compilation.target.threads:
        return compilation
    copies: HelperCopies = {}
    return each_variant(lambda site: _settled(site, copies))(compilation)


def _settled(site: Site, copies: HelperCopies) -> Variant:
    variant, target = site.variant, site.target
    nodes = list(walk.walk_with_helpers(*variant.body))
    if not any(symbol.restrict for symbol in (*variant.parameters, *_declared_by(nodes))):
        return variant
    uses = _ArrayUses(variant, nodes)
    promised = [each for each in variant.parameters if each.restrict and variant.keeps_restrict]
    sees_every_access = not any(_lets_threads_talk(node) or _hides_a_pointer(node) for node in nodes)
    kept, read_only = set(), {}
    for parameter in promised:
        cell = uses.cell_of(parameter)
        is_written = uses.may_write(cell)
        may_be_merged = target.merges_read_only_loads and cell in uses.values_read and uses.read_and_written - {cell}
        if not may_be_merged and (sees_every_access or not is_written):
            kept.add(parameter)
        elif not is_written and target.has_read_only_loads:
            read_only[cell] = parameter
    loads = {load for load, cells in uses.loads.items() if cells <= read_only.keys() and _has_read_only_form(load)}
    exposed = {cell for load, cells in uses.loads.items() if load not in loads for cell in cells}
    shielded = {cell for cell in read_only if not any(map(cell.may_alias, exposed))}
    kept |= {read_only[cell] for cell in shielded}
    pinned = {load for load in loads if uses.loads[load] <= shielded and _fills_a_register(load)}
    rewriter = _RestrictRemover(kept, loads, pinned, copies)
    return replace(
        variant,
        parameters=tuple(map(rewriter.symbol, variant.parameters)),
        moved_pointers=frozenset(map(rewriter.symbol, variant.moved_pointers)),
        body=rewriter.body(variant.body),
    )


class _ArrayUses:
    """How a device kernel and its helpers use the arrays in global memory."""

    def __init__(self, variant: Variant, nodes: list[n.Node]) -> None:
        self._frame = points_to.analyse(variant.parameters, variant.body, Definitions(variant.body))
        accesses = [each for each in self._frame.within(variant.body) if each.cell.space is Space.GLOBAL]
        self._written = {access.cell for access in accesses if access.writes} - {OUTPUT}
        self.loads = _loads(self._frame)
        """For each expression that reads memory, what it may read."""
        for argument in (each for node in nodes if isinstance(node, n.Foreign) for each in node.arguments):
            if "const" not in build.qualifiers_of(argument):  # The backend's function may take it by reference.
                self._written |= self.loads.get(argument, set())
        self.read_and_written = {cell for cells in self.loads.values() for cell in cells if self.may_write(cell)}
        """The arrays that are read, and may also be written."""
        updates = [node.expr for node in nodes if isinstance(node, n.Evaluate)]
        in_place = {update.target for update in updates if isinstance(update, n.Assign | n.Increment)}
        self.values_read = {cell for load, cells in self.loads.items() if load not in in_place for cell in cells}
        """The arrays that are read other than by an update such as `a[i] += x;`, whose load always has its store."""

    def cell_of(self, parameter: n.Symbol) -> Cell:
        return next(cell for cell, _ in self._frame.targets(build.variable(parameter)) if cell.symbol is parameter)

    def may_write(self, cell: Cell) -> bool:
        return cell.space is Space.GLOBAL and any(map(cell.may_alias, self._written))


def _loads(kernel: Frame) -> dict[n.Node, set[Cell]]:
    """For each expression of a device kernel or its helpers that reads memory, the objects that it may read."""
    found: dict[n.Node, set[Cell]] = {}
    for frame in kernel.reached():
        for statement in walk.statements(frame.body):
            updated = statement.target if isinstance(statement, n.Atomic) else None
            for cell, writes, at in frame.accesses(statement):
                if not (writes or at is updated or isinstance(at, n.Call | n.Variable)):
                    found.setdefault(at, set()).add(cell)
    return found


def _declared_by(nodes: list[n.Node]) -> list[n.Symbol]:
    """The variables that some nodes declare, and the parameters of the helpers that they call."""
    parameters = [parameter for node in nodes if isinstance(node, n.Call) for parameter in node.function.parameters]
    return [*parameters, *(node.symbol for node in nodes if isinstance(node, n.Declare))]


def _lets_threads_talk(node: n.Node) -> bool:
    """Whether a node may order one thread's accesses after those of another."""
    match node:
        case n.Atomic():
            return node.result is not None
        case n.Builtin():
            return node.name not in ("thread_index", "block_index", "grid_extent") and intrinsics.of(node).is_positional
        case n.Index() | n.Dereference() | n.Member():
            return "volatile" in build.qualifiers_of(node)
    return isinstance(node, n.Barrier | n.OpaqueCode)


def _hides_a_pointer(node: n.Node) -> bool:
    """Whether a node gives a pointer that comes from a helper, from memory or from a number."""
    if not (isinstance(node, n.Expr) and isinstance(node.type, Pointer)):
        return False
    if isinstance(node, n.Cast):
        return node.operand.type.is_integer and node.operand.value is None
    return isinstance(node, n.Call | n.Index | n.Member | n.Dereference)


def _has_read_only_form(load: n.Node) -> bool:
    """Whether a load is of the kind that has a read-only instruction."""
    if not isinstance(load, n.Index | n.Dereference):
        return False
    return isinstance(load.type, Scalar) and load.type is not BOOL and "volatile" not in build.qualifiers_of(load)


def _fills_a_register(load: n.Node) -> bool:
    return isinstance(load, n.Expr) and load.type.size in (4, 8)


class _RestrictRemover:
    """Takes `restrict` from all but the `kept` symbols. Of `loads` it pins some, and makes the rest read-only ones."""

    def __init__(self, kept: set[n.Symbol], loads: set[n.Node], pinned: set[n.Node], copies: HelperCopies) -> None:
        self._loads, self._pinned, self._copies = loads, pinned, copies
        self._symbols = {symbol: symbol for symbol in kept}
        self._helpers: helpers.Copies = {}

    def symbol(self, symbol: n.Symbol) -> n.Symbol:
        if symbol.restrict and symbol not in self._symbols:
            self._symbols[symbol] = replace(symbol, restrict=False)
        return self._symbols.get(symbol, symbol)

    def body(self, body: n.Body) -> n.Body:
        return walk.rewrite_body(body, self.node)

    def node(self, node: n.Node) -> n.Node | None:
        match node:
            case n.Variable() if node.symbol.restrict:
                return build.variable(self.symbol(node.symbol), node.span)
            case n.Declare() if node.symbol.restrict:
                return replace(self._inside(node), symbol=self.symbol(node.symbol))
            case n.Call():
                return replace(self._inside(node), function=self._helper(node.function))
            case n.AddressOf() if node.operand in self._loads:  # A pass may have used one node for both.
                return replace(node, operand=self._inside(node.operand))
            case n.Expr() if node in self._pinned:
                return build.builtin("pinned", node.type, self._inside(node), span=node.span)
            case n.Expr() if node in self._loads:
                return build.builtin("load_read_only", node.type, build.address_of(self._inside(node)), span=node.span)
        return None

    def _inside(self, node: walk.N) -> walk.N:
        return walk.map_children(node, lambda child: walk.rewrite(child, self.node))

    def _helper(self, function: n.Function) -> n.Function:
        if function not in self._helpers:
            nodes = list(walk.walk_with_helpers(*function.body or ()))
            loads = frozenset(self._loads.intersection(nodes))
            if loads or any(symbol.restrict for symbol in (*function.parameters, *_declared_by(nodes))):
                copies = self._copies.setdefault((loads, loads & self._pinned), {})
                parameters = tuple(map(self.symbol, function.parameters))
                self._helpers[function] = helpers.rewritten(function, copies, self.body, parameters)
        return self._helpers.setdefault(function, function)
