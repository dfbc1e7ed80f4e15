"""Nests that add terms into bins with @reduce and @atomic, as a histogram or a step of k-means does.

The number of a bin comes from memory. The nest may overwrite that memory once it has read it, before the updates,
among them or after them.
"""

from tests.nests import elementwise, statements
from tests.nests.integers import Int, as_int
from tests.nests.memory import Place
from tests.nests.model import Compound, Parallel, inside
from tests.nests.statements import value


def nest(scope):
    return _by_iteration(scope) if scope.draft.chance(0.6) else _by_block(scope)


def _by_iteration(scope):
    """Each iteration has a label of its own, and many have the same one. There may also be one label for all."""
    draft, bins = scope.draft, scope.draft.randint(2, 5)
    loops, start, guard, i = elementwise.line(draft)
    labels = draft.array("labels", "int", i.high + 1, below=bins).names[0]
    body, label = _label(draft, Place("int", labels, i), bins)
    overwrite = f"{labels}[{i}] = {(label + 1) % bins};"
    updates, sums = _updates(_with_terms(scope, i), label, "unsigned", overwrite)
    body, written = body + updates, [sums]
    if draft.chance(0.3):
        common = draft.array("common", "int", 1, below=bins, const=True).names[0]
        declarations, label = _label(draft, Place("int", common, as_int(0)), bins)
        updates, sums = _updates(_with_terms(scope, i), label, "unsigned", "")
        body, written = body + declarations + updates, [*written, sums]
    return inside(loops, [*start, *([Compound(guard, body)] if guard else body)]), written


def _by_block(scope):
    """A permutation gives each block a bin of its own. What overwrites it is a permutation too, for the next sweep."""
    draft, width = scope.draft, scope.draft.choice([3, 8, 32, 33])
    blocks = draft.block_count(width)
    b, t, owners = Int("b", 0, blocks - 1), Int("t", 0, width - 1), draft.permutation(blocks, const=False)
    body, label = _label(draft, Place("int", owners, b), blocks)
    overwrite = f"{owners}[b] = {as_int(blocks - 1) - label};"
    by_one = f"if (t == {draft.randrange(width)}) {overwrite}" if draft.chance(0.5) else ""
    scope = _with_terms(scope.plus(integers=[b]), as_int(width) * b + t)
    updates, sums = _updates(scope, label, draft.choice(["unsigned", "double"]), by_one)
    phase = inside([Parallel("t = 0", f"t < {width}", "++t", "@inner", 0)], updates)
    body += phase if by_one else draft.choice([[overwrite, *phase], [*phase, overwrite]])
    return inside([Parallel("b = 0", f"b < {draft.scalar(blocks)}", "++b", "@outer")], body), [sums]


def _with_terms(scope, i):
    terms = scope.draft.array("x", "unsigned", i.high + 1, const=True).names[0]
    return scope.plus(integers=[i], reads=[lambda _: Place("unsigned", terms, i, is_global=True)])


def _label(draft, place, bins):
    """Statements that read the number of a bin into a variable, and that variable."""
    label = Int(draft.name("label"), 0, bins - 1)
    body = [f"{draft.choice(['const ', 'const ', ''])}int {label} = {statements.spelt(draft, place, reading=True)};"]
    if draft.uses("index-variables", 0.4):
        declarations, label = statements.held(draft, as_int(bins - 1) - label, label)
        body += declarations
    return body, label


def _updates(scope, label, type, overwrite):
    """Statements that update the places of a bin, with `overwrite` somewhere among them, and the array of bins."""
    draft, places = scope.draft, scope.draft.choice([1, 2, 3, 3])
    sums = draft.array("sums", type, places * (label.high + 1))
    d = Int(draft.name("d"), 0, places - 1) if places > 1 else as_int(0)
    scope, attribute = scope.plus(integers=[d]), draft.choice(["@reduce", "@reduce", "@atomic"])
    if type != "unsigned":  # A @reduce of reals cannot take its place from a table, which may give two blocks one.
        attribute = "@atomic"
    ops = draft.choice([["+=", "-="], ["+=", "-="], ["^="], ["|="]]) if type == "unsigned" else ["+="]
    body = []
    for _ in range(draft.randint(1, 2)):
        term = value(scope) if type == "unsigned" else f"({value(scope)}) % 61u"
        update = f"{attribute} {sums.names[0]}[{as_int(places) * label + d}] {draft.choice(ops)} {term};"
        body.append(
            Compound(f"if ({statements.condition(scope)})", [update]) if draft.uses("branches", 0.2) else update
        )
    overwriting, when = [overwrite] if overwrite else [], draft.choice(["before", "before", "among", "after", "never"])
    if when == "among":
        body[1:1] = overwriting
    if places > 1:
        body = [Compound(f"for (int {d} = 0; {d} < {places}; ++{d})", body)]
    return {"before": overwriting + body, "after": body + overwriting}.get(when, body), sums
