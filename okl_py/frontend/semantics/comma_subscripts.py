"""Catches NumPy's `a[j, i]`, which in C is the comma operator and so means `a[i]`."""

from __future__ import annotations

from okl_py.diagnostics import TranslationError, warn
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics.context import Context, DimShape
from okl_py.frontend.syntax import Syntax, is_rule
from okl_py.tree import build, intrinsics, places, walk
from okl_py.tree import nodes as n
from okl_py.tree import types as t

_IF_MEANT = "If the comma is meant, put parentheses around it"


def check(context: Context, array: Syntax | Token, base: n.Expr, commas: Syntax, subscript: n.Expr) -> None:
    """Refuse a comma in the subscript of an array with a @dim, and elsewhere warn of one that has no effect.

    `array` and `commas` are the syntax of `base` and `subscript`. The comma has no parentheses around it.
    """
    assert isinstance(subscript, n.Binary)
    if subscript.left.type is t.VOID:  # As after an `assert`, what is discarded cannot be meant as an index.
        return
    meaning = context.scope.find(array.text) if isinstance(array, Token) else None
    key = meaning if isinstance(meaning, n.Symbol) else base.field if isinstance(base, n.Member) else None
    name, indices, comma = key.name if key else "a", _index_names(commas), commas.children[1]
    fault = f"'{name}[{', '.join(indices)}]' is C's comma operator, which makes it '{name}[{indices[-1]}]'"
    if key in context.shapes:
        raise TranslationError(f"{fault}; {_cure_by_dim(name, indices, context.shapes[key])}. {_IF_MEANT}", comma)
    if _may_have_an_effect(subscript.left):
        return
    if isinstance(build.pointee(base.type), t.Array | t.Pointer):
        cure = f"write '{name}{''.join(f'[{index}]' for index in indices)}'"
    else:
        cure = f"work out one index, or give the array a @dim and write '{name}({', '.join(reversed(indices))})'"
    warn(f"{fault}; {cure}. {_IF_MEANT}", comma)


def _cure_by_dim(name: str, indices: list[str], shape: DimShape) -> str:
    if len(indices) != len(shape.order):
        return f"its @dim has {len(shape.order)} dimension(s), whose indices go in parentheses: '{name}(...)'"
    by_axis = dict(zip(shape.order, reversed(indices), strict=True))  # NumPy's last index is its fastest.
    call = f"{name}({', '.join(by_axis[axis] for axis in range(len(indices)))})"
    return f"for the element that NumPy means, in which '{indices[-1]}' is the fastest index, write '{call}'"


def _index_names(commas: Syntax | Token) -> list[str]:
    """The indices as they are written if each is a single token, and otherwise letters that stand for them."""
    operands: list[Syntax | Token] = []
    while isinstance(commas, Syntax) and is_rule(commas, "binary") and commas.children[1].text == ",":
        commas, _, last = commas.children
        operands.append(last)
    operands.append(commas)
    names = [operand.text for operand in operands if isinstance(operand, Token)]
    if len(names) < len(operands):
        names = list("ijk"[: len(operands)]) if len(operands) <= 3 else [f"i{at}" for at in range(len(operands))]
    return names[::-1]


def _may_have_an_effect(discarded: n.Expr) -> bool:
    own = set(walk.walk(discarded))
    for node in walk.walk_with_helpers(discarded):
        match node:
            case n.Assign(target=target) | n.Increment(target=target):
                if node in own or places.of(target).variable is None:  # A helper's own variables do not count.
                    return True
            case n.Foreign(called=True) | n.Atomic() | n.Asm() | n.Call(function=n.Function(body=None)):
                return True
            case n.Builtin() if intrinsics.of(node).is_output or intrinsics.of(node).writes_arguments:
                return True
    return False
