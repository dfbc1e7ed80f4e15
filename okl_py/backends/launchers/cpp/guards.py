"""Makes host code report what C leaves undefined, wherever the operands' ranges do not rule that out."""

from __future__ import annotations

from dataclasses import replace

from okl_py.tree import build, ranges, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, INT, LONG, Array, Scalar, Type


def guarded(function: n.Function) -> n.Function:
    """The function with the builtins `checked`, `real`, `truncate` and `subscript` around doubtful operands."""
    return replace(function, body=walk.rewrite_body(function.body or (), _Guards(function.result).rewrite))


def _through(name: str, type: Type, *arguments: n.Expr) -> n.Expr:
    return n.Builtin(arguments[0].span, type, None, name, arguments)


def _converted(value: n.Expr, type: Type) -> n.Expr:
    truncates = value.type.is_float and type.is_integer and type is not BOOL
    return _through("truncate", type, value) if truncates else value


def _is_doubtful(op: str, left: n.Expr, right: n.Expr) -> bool:
    if not (left.type.is_integer and right.type.is_integer):
        return False
    type, (least, most) = build.binary(op, left, right).type, ranges.of(right)
    assert isinstance(type, Scalar)
    if op in ("<<", ">>"):
        return least < 0 or most >= type.bits
    if op in ("/", "%"):
        return least <= 0 and most >= -1
    exact = ranges.combine(op, ranges.of(left), (least, most)) if op in ("+", "-", "*") and type.signed else None
    return exact is not None and not ranges.within(exact, ranges.of_type(type))


def _has_abs(expr: n.Expr) -> bool:
    """The host's `abs` reports its own overflow."""
    return any(isinstance(node, n.Builtin) and node.name == "abs" for node in walk.walk(expr))


class _Guards:
    def __init__(self, result: Type) -> None:
        self._result = result

    def rewrite(self, node: n.Node) -> n.Node | None:
        match node:
            case n.Expr() if node.value is not None:
                return node
            case n.Binary() if _is_doubtful(node.op, node.left, node.right):
                return replace(node, left=self._of(node.left), right=self._checked(node.right))
            case n.Builtin(name="holds", arguments=(test,)) if self._of(test) is test and not _has_abs(test):
                return test
            case n.Assign():
                return replace(node, target=self._of(node.target), source=self._source(node))
            case n.Increment() if node.type in (INT, LONG):
                update = n.Assign(node.span, node.type, None, node.op[0], node.target, build.ONE)
                back = "-" if node.op == "++" else "+"
                return self._of(update) if node.prefix else build.binary(back, self._of(update), build.ONE)
            case n.Evaluate(expr=n.Increment(prefix=False) as step) | n.Loop(step=n.Increment(prefix=False) as step):
                unused = walk.map_children(node, lambda child: replace(step, prefix=True) if child is step else child)
                return walk.rewrite(unused, self.rewrite)
            case n.Unary(op="-") if _is_doubtful("-", build.ZERO, node.operand):
                return self._of(build.binary("-", build.ZERO, node.operand))
            case n.Cast() if (operand := _converted(node.operand, node.type)) is not node.operand:
                return self._of(operand)
            case n.Declare(init=n.Expr() as init):
                return replace(node, init=self._as(init, node.symbol.type))
            case n.Declare():  # Both runs of the host code must see the same.
                return replace(node, init=build.zero(node.symbol.type, node.span))
            case n.Return(expr=n.Expr() as value):
                return replace(node, expr=self._as(value, self._result))
            case n.Call():
                types = [parameter.type for parameter in node.function.parameters]
                return replace(node, arguments=tuple(map(self._as, node.arguments, types)))
            case n.AddressOf(operand=n.Index() as element):  # It may be the address just past the end.
                return replace(node, operand=walk.map_children(element, self._of))
            case n.Index(base=n.Expr(type=Array(length=int(length)))):
                index = self._of(node.index)
                if not ranges.within(ranges.of(node.index), (0, length - 1)):
                    index = _through("subscript", LONG, index, build.literal(length))
                return replace(node, base=self._of(node.base), index=index)
        return None

    def _of(self, expr: n.Expr) -> n.Expr:
        return walk.rewrite(expr, self.rewrite)

    def _as(self, expr: n.Expr, type: Type) -> n.Expr:
        return _converted(self._of(expr), type) if build.cast(expr, type).value is None else expr

    def _checked(self, operand: n.Expr) -> n.Expr:
        return _through("checked", operand.type, self._of(operand))

    def _source(self, assign: n.Assign) -> n.Expr:
        source, type = assign.source, assign.target.type
        if not assign.op:
            return self._as(source, type)
        if _converted(source, type) is not source:
            return _through("real", source.type, self._of(source))
        return self._checked(source) if _is_doubtful(assign.op, assign.target, source) else self._of(source)
