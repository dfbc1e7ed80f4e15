"""Infers the address space of every pointer, and clones a helper for each combination of spaces that it is called with.

float *row = s + 8 * t;                  __local float *row = s + 8 * t;
first(a) + first(row)                    first(a) + first_shared(row)
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis import points_to
from okl_py.analysis.definitions import Definitions
from okl_py.analysis.points_to import Frame, Targets
from okl_py.diagnostics import Span, TranslationError
from okl_py.passes.compilation import Compilation, each_variant
from okl_py.plan import Variant
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Field, Pointer, Record, Space, Type, holds_pointers, innermost


def infer_address_spaces(compilation: Compilation) -> Compilation:
    if not compilation.target.address_spaces:
        return compilation
    inference = _SpaceInference()
    spaced = each_variant(lambda site: inference.kernel(site.variant))(compilation)
    return replace(spaced, member_types=inference.member_types)


class _SpaceInference:
    """Works on the device kernels of one file, which share their helpers."""

    def __init__(self) -> None:
        self.member_types: dict[Field, Type] = {}
        self._clones: dict[tuple[n.Function, tuple[Type, ...]], n.Function] = {}
        self.tables: dict[n.Symbol, n.Symbol] = {}
        """For each table that holds pointers, its copy with spaces."""
        self._cloned: set[n.Function] = set()
        self._in_progress: set[n.Function] = set()

    def kernel(self, kernel: Variant) -> Variant:
        frame, span = points_to.analyse(kernel.parameters, kernel.body, Definitions(kernel.body)), kernel.plan.span
        for holder, targets in frame.common.held.items():
            if isinstance(holder, Field) and targets:
                type = _with_spaces(frame, holder.type, targets, f"the member '{holder.name}'", span)
                if self.member_types.setdefault(holder, type) != type:  # A struct has one definition in the file.
                    message = f"the member '{holder.name}' points into a different kind of memory in two kernels"
                    raise TranslationError(message, span)
        rewriter = _SpaceRewriter(self, frame)
        parameters = tuple(map(rewriter.symbol, kernel.parameters))
        moved = frozenset(map(rewriter.symbol, kernel.moved_pointers))
        return replace(
            kernel, parameters=parameters, body=walk.rewrite_body(kernel.body, rewriter.rewrite), moved_pointers=moved
        )

    def helper(self, frame: Frame, call: n.Call) -> n.Function:
        """The clone of the called helper for the spaces of this call's arguments, which `frame` knows."""
        function, rewriter = call.function, _SpaceRewriter(self, frame)
        if function in self._in_progress:
            raise TranslationError(f"'{function.name}' is recursive, which this backend does not allow", call.span)
        parameters = tuple(map(rewriter.symbol, function.parameters))
        key = function, tuple(parameter.type for parameter in parameters)
        if key not in self._clones:
            self._in_progress.add(function)
            body = walk.rewrite_body(function.body or (), rewriter.rewrite)
            self._in_progress.remove(function)
            targets = frame.common.held.get(frame.result, frozenset())
            result = _with_spaces(frame, function.result, targets, f"the result of '{function.name}'", function.span)
            spaces = [p.type.space.value for p in parameters if isinstance(p.type, Pointer) and p.type.space]
            name = "_".join([function.name, *spaces]) if function in self._cloned else function.name
            self._cloned.add(function)
            self._clones[key] = replace(function, name=name, result=result, parameters=parameters, body=body)
        return self._clones[key]


def _with_spaces(
    frame: Frame, type: Type, targets: Targets, what: str, span: Span, stated: Space | None = None
) -> Type:
    """A type whose pointers have the space of their `targets`. It is an error, which names `what`, if those differ."""
    if isinstance(type, Array):
        return Array(_with_spaces(frame, type.element, targets, what, span, stated), type.length)
    if not isinstance(type, Pointer):
        return type
    spaces = {cell.space for cell, _ in targets} | ({stated} if stated else set())
    if len(spaces) > 1:
        listed = " and ".join(sorted(space.value for space in spaces))
        message = f"{what} may point into {listed} memory, but this backend needs a separate pointer for each kind"
        raise TranslationError(message, span)
    target = _with_spaces(frame, type.target, frame.held_at(targets), what, span)
    return Pointer(target, type.qualifiers, spaces.pop() if spaces else Space.GLOBAL)


class _SpaceRewriter:
    """Gives spaces to the variables and expressions of one device kernel or helper."""

    def __init__(self, inference: _SpaceInference, frame: Frame) -> None:
        self._inference = inference
        self._frame = frame
        self._symbols: dict[n.Symbol, n.Symbol] = {}

    def symbol(self, symbol: n.Symbol) -> n.Symbol:
        is_table = symbol.storage is n.Storage.FILE
        if not (holds_pointers(symbol.type) if is_table else isinstance(innermost(symbol.type), Pointer)):
            return symbol
        known = self._inference.tables if is_table else self._symbols
        if symbol not in known:
            targets = self._frame.held_at(frozenset({(self._frame.cell(symbol), None)}))
            type = _with_spaces(self._frame, symbol.type, targets, f"'{symbol.name}'", symbol.span, symbol.points_into)
            known[symbol] = replace(symbol, type=type)
            if is_table and symbol.contents:
                known[symbol].contents = walk.rewrite(symbol.contents, self.rewrite)
        return known[symbol]

    def _pointer(self, expr: n.Expr) -> Type:
        return _with_spaces(self._frame, build.decayed(expr), self._frame.targets(expr), "this pointer", expr.span)

    def rewrite(self, node: n.Node) -> n.Node | None:
        match node:
            case n.Variable(type=Pointer() | Array() | Record()):
                return build.variable(self.symbol(node.symbol), node.span)
            case n.Declare():
                return replace(self._inside(node), symbol=self.symbol(node.symbol))
            case n.Cast(type=Pointer()) | n.Conditional(type=Pointer()):
                return replace(self._inside(node), type=self._pointer(node))
            case n.Atomic():
                pointer = self._pointer(build.address_of(node.target, node.span))
                assert isinstance(pointer, Pointer)
                update = replace(self._inside(node), space=pointer.space)
                return updates.plain(update, pointer) if pointer.space is Space.PRIVATE else update
            case n.Call():
                if node not in self._frame.callees:  # It is in a constant's dead branch.
                    self._frame.targets(node)
                return replace(self._inside(node), function=self._inference.helper(self._frame.callees[node], node))
        return None

    def _inside(self, node: walk.N) -> walk.N:
        return walk.map_children(node, lambda child: walk.rewrite(child, self.rewrite))
