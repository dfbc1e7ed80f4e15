"""Joins an `@outer` and an `@inner` loop that together count through one range, so that stencils.py can let it grow.

    for (int b = 0; b < n; b += 64; @outer)              for (int i = 0; i < n; ++i; @tile(64, @outer, @inner))
      for (int t = 0; t < 64; ++t; @inner) {               ...
        const int i = b + t;
        if (i < n) ...
      }

The body must use the two iterators only through their *coordinate*, which is here `i`. A guard on that becomes the
bound of the loop. Unless the blocks are sure to reach so far, their own end is a bound too.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.analysis.linear import Algebra, Linear
from okl_py.derive import forms, loops
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, PLAIN


def as_tiles(chain: list[n.Loop], body: n.Body, algebra: Algebra) -> tuple[list[n.Loop], n.Body]:
    """A chain of loops and a body with the same iterations, in which each such pair is one `@tile` loop."""
    of_the_nest = [each for each in chain[0].attributes if each.name not in ("outer", "tile")]
    plain, given = [loop for loop in chain if not loops.is_tiled(loop)], (chain, body)
    for inner in filter(loops.is_inner, plain):
        for outer in filter(loops.is_outer, plain):
            others = [replace(loop, body=()) for loop in chain if loop is not inner and loop is not outer]
            if outer in chain and (found := _joined(outer, inner, others, body, algebra)):
                chain, body = [found[0] if loop is inner else loop for loop in chain if loop is not outer], found[1]
                break
    if not loops.is_box(chain):
        return given
    chain = sorted(chain, key=lambda loop: not loops.is_outer(loop))  # No `@outer` loop may be inside an `@inner` one.
    missing = [each for each in of_the_nest if each not in chain[0].attributes]
    return [replace(chain[0], attributes=(*chain[0].attributes, *missing)), *chain[1:]], body


def _joined(
    outer: n.Loop, inner: n.Loop, others: list[n.Loop], body: n.Body, algebra: Algebra
) -> tuple[n.Loop, n.Body] | None:
    blocks, positions = loops.header(outer), loops.header(inner)
    size, step, iterators = algebra.of(positions.count).value, blocks.step.value, {blocks.iterator, positions.iterator}
    if not (size and step and step > 0 and positions.step.value == 1 and {each.type for each in iterators} == {INT}):
        return None
    own, block = algebra.term(positions.iterator), algebra.term(blocks.iterator)
    declarations = [each for each in body if isinstance(each, n.Declare) and each.symbol.type is INT and each.init]
    for declaration in (None, *declarations):
        coordinate = declaration.symbol if declaration else positions.iterator
        rest = tuple(each for each in body if each is not declaration)
        if (iterators - {coordinate}) & forms.read_by(*rest) or iterators & forms.read_by(*others):
            continue
        form = algebra.of(build.variable(coordinate))
        first = form.without(own).plus(algebra.of(positions.start))
        if form.slope(own) == 1 and first.terms.keys() == {block} and first.terms[block] * step == size:
            counter = replace(coordinate, qualifiers=PLAIN)
            rest = tuple(forms.substituted(each, {coordinate: build.variable(counter)}) for each in rest)
            loop, rest = _over_coordinate(counter, blocks, first.terms[block], first.constant, rest, algebra)
            halves = (each for half in (outer, inner) for each in half.attributes if each.name in ("outer", "inner"))
            return replace(loop, attributes=(n.Attribute(inner.span, "tile", (build.literal(size), *halves)),)), rest
    return None


def _over_coordinate(
    counter: n.Symbol, blocks: n.ParallelLoop, factor: int, offset: int, body: n.Body, algebra: Algebra
) -> tuple[n.Loop, n.Body]:
    """The loop and its body, if each block's first coordinate is `factor * iterator + offset`."""
    past = build.add(blocks.start, build.multiply(build.converted(blocks.count, INT), blocks.step))
    start, end = (
        build.add(build.multiply(build.literal(factor), each), build.literal(offset)) for each in (blocks.start, past)
    )
    match body:
        case (*declarations, n.If(otherwise=()) as guard) if all(isinstance(each, n.Declare) for each in declarations):
            tests = build.conjuncts(guard.condition)
            for test in (test for test in tests if _bounds(test, counter, algebra)):
                bound = walk.children(test)[1]
                reached = Linear({}, offset).plus(algebra.of(blocks.start).plus(algebra.of(blocks.distance)), factor)
                shortfall = algebra.of(bound).plus(reached, -1).value
                rest = forms.branch(build.all_of(*(each for each in tests if each is not test)), guard.body)
                is_reached = shortfall is not None and shortfall <= 0
                body, end = (*declarations, *rest), bound if is_reached else build.extreme("min", bound, end)
                break
    return replace(build.counted(counter, end, ()), init=(n.Declare(blocks.span, counter, start),)), body


def _bounds(test: n.Expr, counter: n.Symbol, algebra: Algebra) -> bool:
    """Whether a test is `counter < bound`, with a bound that the host can work out."""
    match test:
        case n.Binary(op="<", left=n.Variable(symbol=symbol), right=bound) if symbol is counter and bound.type is INT:
            return not walk.may_trap(bound) and all(each in algebra.host for each in walk.symbols_in(bound))
    return False
