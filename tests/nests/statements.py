"""Random expressions, statements and control flow. They touch only the places that their scope offers."""

from dataclasses import dataclass, replace

from tests.nests.draft import POINTER_WRITERS, REALS, Draft
from tests.nests.integers import Int, as_int
from tests.nests.memory import Place
from tests.nests.model import Compound

DEEPEST = 3
"""Branches and ordinary loops within one another."""


@dataclass(frozen=True)
class Scope:
    draft: Draft
    integers: tuple[Int, ...] = ()
    """None is negative."""
    values: tuple[str, ...] = ()
    """Variables of type `unsigned`."""
    reads: tuple = ()
    """Functions from a scope to a place that may be read. `writes` and `atomics` are alike."""
    writes: tuple = ()
    atomics: tuple = ()
    """Each function comes with the one operator that may be used on its places."""
    may_break: bool = False
    continues: str = ""
    """The feature that a `continue` here would be, if there may be one."""
    depth: int = 0

    def plus(self, **more):
        return replace(self, **{name: (*getattr(self, name), *items) for name, items in more.items()})

    def deeper(self, **changes):
        return replace(self, depth=self.depth + 1, **changes)

    def integer(self):
        """Mostly one of those that were declared last."""
        integer = self.draft.choice(self.integers[-3:] if self.draft.chance(0.6) else self.integers)
        return self.draft.disguised(integer, 0.08)


def below(scope, count):
    """An integer from zero up to `count`."""
    draft, count, integer = scope.draft, as_int(count), scope.integer()
    if count.high == 1 or draft.chance(0.15):
        return as_int(draft.randrange(count.low))
    if draft.uses("indirection", 0.1):
        return Int(f"(int) (({value(scope, 0)}) % {count.operand()})", 0, count.high - 1)
    if integer.high >= count.low:
        return (integer + draft.randrange(3)) % count
    return moved(draft, integer, count)


def moved(draft, integer, count):
    """A one-to-one function of an integer, which like it is below `count`."""
    match draft.randrange(6):
        case 0 if draft.uses("helpers", 0.3):
            return (count - 1 - integer).named(f"{draft.helper('mirror', 'int')}({integer}, {count})")
        case 0 | 1:
            return count - 1 - integer
        case 2:
            return (integer + draft.randint(1, 3)) % count
        case 3 | 4:
            return integer + draft.choice([-integer.low, count.low - 1 - integer.high])
    return integer


def spelt(draft, place, reading):
    pointer, index = place.pointer_and_index
    if reading and draft.uses("helpers", 0.12):
        return f"{draft.helper('get', place.type)}({pointer}, {index})"
    if reading and draft.uses("helper-locals", 0.08):
        return f"{draft.helper('summed', place.type)}({pointer}, {index})"
    if not reading and draft.uses("helpers", 0.08):
        return f"*{draft.helper('find', place.type)}({pointer}, {index})"
    return f"*({pointer} + {index.operand()})" if draft.uses("pointers", 0.1) else str(place)


def load(draft, place):
    text = spelt(draft, place, reading=True)
    return text if place.type == "unsigned" else f"(unsigned) {text}"


def value(scope, depth=1):
    """An expression of type `unsigned`, whose arithmetic wraps around."""
    draft = scope.draft
    if depth and draft.chance(0.7):
        a, b = value(scope, depth - 1), value(scope, depth - 1)
        if draft.uses("helpers", 0.1):
            return f"{draft.helper('mix', 'unsigned')}({a}, {b})"
        if draft.uses("helper-locals", 0.1):
            return f"{draft.helper(draft.choice(['sorted', 'raised']), 'unsigned')}({a}, {b})"
        if scope.writes and draft.uses("array-choices", 0.15):
            return f"(unsigned) {_choice(scope, _place_to_choose(scope))}"
        if draft.uses("branches", 0.08):
            return f"({condition(scope)} ? {a} : {b})"
        return draft.choice([f"{a} + {b}", f"{a} - {b}", f"({a} ^ {b})", f"{draft.choice([3, 5, 31])}u * {a} + {b}"])
    if draft.uses("tables", 0.08):
        return load(draft, _element_of(scope, draft.table(draft.choice(["unsigned", "double", "unsigned char"]))))
    if scope.values and draft.chance(0.3):
        return draft.choice(scope.values)
    if scope.reads and draft.chance(0.85):
        read = draft.choice(scope.reads[-2:] if draft.chance(0.6) else scope.reads)
        return load(draft, read(scope))
    return f"({scope.integer()} + {draft.randint(1, 99)}u)"


def _element_of(scope, array):
    return Place(array.type, array.names[0], below(scope, array.size))


def _place_to_choose(scope):
    """A place that this iteration or an earlier phase may have written. Global ones are preferred."""
    places = [scope.draft.choice(scope.writes + scope.reads[-2:])(scope) for _ in range(3)]
    return max(places, key=lambda place: place.is_global)


def _alternatives(scope, place):
    """`place` and an element of a read-only argument, in either order."""
    return scope.draft.sample([place, _element_of(scope, scope.draft.fallback(place.type))], 2)


def _choice(scope, place):
    """An expression that reads either `place` or a read-only argument."""
    draft, test, (first, second) = scope.draft, condition(scope), _alternatives(scope, place)
    if draft.uses("helpers", 0.3):
        operands = ", ".join(map(str, (test, *first.pointer_and_index, *second.pointer_and_index)))
        return f"{draft.helper(draft.choice(['choose', 'branch']), place.type)}({operands})"
    if place.is_global and draft.uses("pointers", 0.3):  # On OpenCL, a pointer keeps to one kind of memory.
        return f"*({test} ? &{first} : &{second})"
    return f"({test} ? {first} : {second})"


def _chosen(scope):
    """Statements that may write a place, and then read either that memory or a read-only argument. Also the value."""
    draft, name = scope.draft, scope.draft.name("chosen")
    written = max(scope.writes, key=lambda write: write(scope).is_global)
    body = store(scope, written(scope), value(scope, 0)) if draft.chance(0.6) else []
    place = written(scope) if body else _place_to_choose(scope)
    if draft.chance(0.4):
        return [*body, f"const {place.type} {name} = {_choice(scope, place)};"], f"(unsigned) {name}"
    test, (first, second) = condition(scope), _alternatives(scope, place)
    if place.is_global and draft.uses("pointers", 0.4):
        body += [f"const {place.type} *{name} = &{second};", f"if ({test}) {name} = &{first};"]
        return body, f"(unsigned) *{name}"
    body += [f"{place.type} {name};", f"if ({test}) {name} = {first};", f"else {name} = {second};"]
    return body, f"(unsigned) {name}"


def addressed_constant(scope):
    """Statements that declare two constants and take the address of one, and the value that is read through it."""
    draft = scope.draft
    a, b, name = draft.name("c"), draft.name("c"), draft.name("ref")
    # A constant that reads no memory is one that a pass may work out again elsewhere.
    source = scope if draft.chance(0.3) else replace(scope, reads=(), writes=(), values=())
    body = [f"const unsigned {a} = {value(source, 0)}, {b} = {value(source)};"]
    larger = f"{draft.helper('larger', 'unsigned')}({a}, {b})"
    declarations, read = draft.choice(
        [
            ([f"const unsigned &{name} = {larger};"], name),
            ([f"const unsigned &{name} = {b};"], name),
            ([f"const unsigned *{name} = &{larger};"], f"*{name}"),
            ([f"const unsigned *const {name} = {condition(source)} ? &{a} : &{b};"], f"*{name}"),
            ([f"const unsigned *{name} = &{a};", f"if ({condition(source)}) {name} = &{b};"], f"*{name}"),
            (
                [f"const unsigned {name}s[] = {{{a}, {b}}}, *{name} = {name}s + {below(source, 2).operand()};"],
                f"*{name}",
            ),
        ]
    )
    return body + declarations, read


def table_pointer(scope):
    """A statement that declares a pointer into a table, and a function from a scope to a place that it reaches."""
    draft, name = scope.draft, scope.draft.name("entries")
    table = draft.table(draft.choice(["unsigned", "double"]))
    start = below(scope, table.size // 2)
    declaration = f"const {table.type} *{name} = {table.names[0]} + {start.operand()};"
    return declaration, lambda scope: Place(table.type, name, below(scope, table.size // 2))


def condition(scope):
    draft, integer = scope.draft, scope.integer()
    pivot = draft.randint(integer.low, integer.high)
    match draft.randrange(7):
        case 0 | 1:
            return f"({value(scope, 0)}) % 3u != 0"
        case 2:
            return f"{(integer + scope.integer()) % 2} == {draft.randrange(2)}"
        case 3:
            return f"{integer} <= {pivot} {draft.choice(['&&', '||'])} {scope.integer() % 3} != 1"
    return f"{integer} {draft.choice(['<', '<=', '>=', '!=', '=='])} {pivot}"


def inexact(type, whole):
    """A real that is about as large as a small whole number. The cast keeps its last product from being fused."""
    suffix = "f" if type == "float" else ""
    if any(f"{helper}_" in whole for helper in POINTER_WRITERS):
        return f"({type}) ((({whole}) * 0.7{suffix} + 0.3{suffix}) * 1.1{suffix})"
    return f"({type}) (MULTIPLY_ADD({type}, {whole}, 0.7{suffix}, 0.3{suffix}) * 1.1{suffix})"


def store(scope, place, text):
    """Statements that put a value into a place, mostly without losing what was there."""
    draft, type = scope.draft, place.type
    text = inexact(type, f"({text}) % 61u") if type in REALS else text
    pointer, index = place.pointer_and_index
    if draft.uses("helpers", 0.1):
        return [f"{draft.helper('put', type)}({pointer}, {index}, {text});"]
    if draft.uses("helpers", 0.1):
        return [f"{draft.helper('bump', type)}({place}, {text});"]
    op = draft.choice(["=", "+=", "+="] if type in REALS else ["=", "+=", "-=", "^="])
    if draft.uses("pointers", 0.15):
        name = draft.name("to")
        return [f"{type} *{name} = &{place};", f"*{name} {op} {text};"]
    return [f"{spelt(draft, place, reading=False)} {op} {text};"]


def held(draft, integer, decoy):
    """Statements that put an integer into a variable, and that variable. It may hold `decoy` at first."""
    name = draft.name("j")
    declarations = [
        [f"const int {name} = {integer};"],
        [f"int {name} = {integer};"],
        [f"int {name} = {decoy};", f"{name} = {integer};"],
        [f"int {name} = {decoy};", f"{name} += {integer - decoy};"],
    ]
    return draft.choice(declarations), integer.named(name)


def work(scope):
    """What one position does: a statement or two that write, with declarations and control flow."""
    draft, body = scope.draft, []
    for _ in range(draft.choice([1, 1, 2])):
        if draft.uses("index-variables", 0.2):
            integer = scope.integer()
            declaration, integer = held(draft, below(scope, integer.high + 1), integer)
            body, scope = body + declaration, scope.plus(integers=[integer])
        if draft.uses("contractions", 0.1):
            total, (header, counter) = draft.name("sum"), _counted(draft, as_int(draft.randint(2, 4)))
            term = scope.plus(integers=[counter] * 3)
            body += [f"unsigned {total} = 0;", Compound(header, [f"{total} += {value(term, 0)} * {value(term, 0)};"])]
            scope = scope.plus(values=[total] * 3)
        if scope.writes and draft.uses("array-choices", 0.25):
            declarations, chosen = _chosen(scope)
            body += declarations + store(scope, draft.choice(scope.writes)(scope), chosen)
        if draft.uses("constant-addresses", 0.1):
            declarations, constant = addressed_constant(scope)
            body, scope = body + declarations, scope.plus(values=[constant] * 3)
        if draft.uses("tables", 0.08):
            declaration, entry = table_pointer(scope)
            body, scope = [*body, declaration], scope.plus(reads=[entry])
        body += jump(scope) + (control(scope, work, 0.12) or _update(scope))
    return body


def _update(scope):
    draft = scope.draft
    if scope.atomics and (not scope.writes or draft.chance(0.5)):
        place, op = draft.choice(scope.atomics)
        return [f"@atomic {place(scope)} {op} {value(scope)};"]
    return store(scope, draft.choice(scope.writes)(scope), value(scope))


def jump(scope):
    draft = scope.draft
    if scope.may_break and draft.uses("jumps", 0.2):
        return [f"if ({condition(scope)}) break;"]
    if scope.continues and draft.uses(scope.continues, 0.12):
        return [f"if ({condition(scope)}) continue;"]
    return []


def control(scope, contents, probability):
    """A branch or a loop around `contents(scope)`, or nothing."""
    draft = scope.draft
    for feature, make in draft.sample(_CONTROL, len(_CONTROL)):
        if scope.depth < DEEPEST and draft.uses(feature, probability / (1 + scope.depth)):
            return make(scope, contents)
    return []


def branch(scope, contents):
    first = Compound(f"if ({condition(scope)})", contents(scope.deeper()))
    return [first, Compound("else", contents(scope.deeper()))] if scope.draft.chance(0.4) else [first]


def switch(scope, contents):
    draft, cases = scope.draft, []
    for label in draft.sample(["case 0:", "case 1:", "default:"], 2):
        cases.append(Compound(label, contents(scope.deeper(may_break=True)), "break;" if draft.chance(0.6) else ""))
    return [Compound(f"switch ({below(scope, 3)})", cases)]


def _trip_count(scope):
    draft = scope.draft
    if draft.uses("indirection", 0.25):
        # The body may change what the bound reads, which is tested anew each time, and stays small.
        return Int(f"(int) (({value(scope, 0)}) % 4u)", 0, 3)
    return as_int(draft.randint(2, 3)) if draft.chance(0.4) else scope.integer() % 3 + draft.randrange(2)


def _counted(draft, count):
    k = draft.name("k")
    header = f"for (int {k} = 0; {k} < {count}; ++{k})"
    if draft.chance(0.2):
        header = f"for (int {k} = {count - 1}; {k} >= 0; --{k})"
    return header, Int(k, 0, max(count.high - 1, 0))


def for_loop(scope, contents, count=None):
    """A loop of a given `count` has no jumps."""
    header, counter = _counted(scope.draft, count or _trip_count(scope))
    inner = scope.deeper(may_break=not count, continues="" if count else "jumps").plus(integers=[counter])
    return [Compound(header, contents(inner))]


def while_loop(scope, contents):
    draft, count = scope.draft, _trip_count(scope)
    k = draft.name("k")
    inner = scope.deeper(may_break=True, continues="jumps").plus(integers=[Int(k, 0, max(count.high - 1, 0))])
    match draft.randrange(3):
        case 0:
            return [f"int {k} = -1;", Compound(f"while (++{k} < {count})", contents(inner))]
        case 1:
            return [f"int {k} = 0;", Compound("do", contents(inner), f"while (++{k} < {count});")]
    body = [*contents(replace(inner, continues="")), f"++{k};"]
    return [f"int {k} = 0;", Compound(f"while ({k} < {count})", body)]


_CONTROL = [("branches", branch), ("switch", switch), ("for", for_loop), ("while", while_loop)]
