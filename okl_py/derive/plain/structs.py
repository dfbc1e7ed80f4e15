"""Takes the value of a struct or an array apart, for flattening.py. That value is a place, or a list in braces."""

from __future__ import annotations

from okl_py.derive import forms
from okl_py.derive.plain.rounding import unfused
from okl_py.tree import build, updates, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Pointer, Record, Scalar


def is_constant(value: n.Expr) -> bool:
    if isinstance(value, n.Braces):
        return all(map(is_constant, value.items))
    return value.value is not None or isinstance(value, n.String)


def parts(whole: n.Expr) -> list[n.Expr]:
    """The elements of an array, or the members of a struct."""
    if isinstance(whole.type, Array):
        own = [build.index(walk.copy(whole), build.literal(at), whole.span) for at in range(whole.type.length or 0)]
    else:
        assert isinstance(whole.type, Record)
        own = [build.member(walk.copy(whole), field, whole.span) for field in whole.type.fields]
    if not isinstance(whole, n.Braces):
        return own
    items = [*whole.items, *(forms.zero(part.type) for part in own[len(whole.items) :])]
    pairs = zip(items, own, strict=True)
    return [
        unfused(build.converted(item, part.type)) if isinstance(part.type, Scalar) else item for item, part in pairs
    ]


def reads_other_parts(source: n.Expr, target: n.Expr) -> bool:
    """Whether storing one part of a target might change what a later part of the source reads."""
    pairs = zip(parts(target)[1:], parts(source)[1:], strict=True)
    return any(may_read(value, target, part) for part, value in pairs)


def may_read(value: n.Expr, whole: n.Expr, own: n.Expr | None = None) -> bool:
    """Whether a value may read a part of `whole`, other than its `own`."""
    if own and updates.same(value, own):
        return False
    if isinstance(value, n.Variable):
        ours, theirs = value.symbol, forms.root_of(whole)
        if theirs is None or ours is theirs:
            return True
        if ours.storage is theirs.storage is n.Storage.PARAMETER:
            return all(isinstance(each.type, Pointer) and not each.restrict for each in (ours, theirs))
        pointers = (symbol for symbol in (ours, theirs) if isinstance(symbol.type, Pointer))
        return not isinstance(ours.type, Scalar) and any(each.storage is not n.Storage.PARAMETER for each in pointers)
    return any(may_read(child, whole, own) for child in walk.children(value))
