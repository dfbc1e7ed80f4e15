"""Decides, for flattening.py, which helpers are inlined and which of their arguments need a variable."""

from __future__ import annotations

from collections import Counter

from okl_py.derive import forms
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import VOID, Array, Pointer, Scalar, holds_pointers


def stays_a_call(helper: n.Function) -> bool:
    """A helper of integers passes on no derivative. One of the library has none that we could write."""
    types = [helper.result, *(parameter.type for parameter in helper.parameters)]
    if any(map(holds_pointers, types)) or helper.result is VOID or helper.body is None:
        return False
    return bool(helper.library) or all(isinstance(type, Scalar) and type.is_integer for type in types[1:])


def written_or_addressed(body: n.Body) -> set[n.Symbol]:
    """The variables that a helper may change. Of a struct, that is also any whose arrays it might point into."""
    places = [
        walk.children(node)[0] for node in walk.walk(*body) if isinstance(node, n.Assign | n.Increment | n.AddressOf)
    ]
    places += [node for node in walk.walk(*body) if isinstance(node, n.Member) and isinstance(node.type, Array)]
    places += [each.result for each in walk.statements(body) if isinstance(each, n.Atomic) and each.result]
    found = ((place, forms.root_of(place)) for place in places)
    return {
        root for place, root in found if root and (isinstance(place, n.Variable) or not isinstance(root.type, Pointer))
    }


def may_stand_for(argument: n.Expr, parameter: n.Symbol, body: n.Body) -> bool:
    """Whether an argument can be written wherever its parameter stands, with the same value and at no more cost."""
    if isinstance(argument, n.AddressOf) and isinstance(argument.operand, n.Variable):
        # A pointer cannot be kept in another, so a reference to one is written out.
        return isinstance(argument.operand.type, Pointer)
    if isinstance(parameter.type, Pointer) or argument.type is not parameter.type:
        return False
    if argument.value is not None or (isinstance(argument, n.Variable) and "const" in argument.symbol.qualifiers):
        return True
    match body:
        case (n.Return(expr=n.Expr() as value),) if updates.is_repeatable(value):
            members = [node for node in walk.walk(value) if isinstance(node, n.Member)]
            uses = Counter(m.field for m in members if isinstance(m.base, n.Variable) and m.base.symbol is parameter)
            is_cheap = not isinstance(argument, n.Braces) and build.is_lvalue(argument)
            return is_cheap or (isinstance(argument, n.Braces) and max(uses.values(), default=0) <= 1)
    return False
