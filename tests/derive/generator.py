"""Makes a race-free kernel from a seed, with arguments for it, to test derivatives on. runner.py runs them."""

import random
import re
from dataclasses import dataclass, replace

import numpy as np

from tests.derive.generator_statements import Statements, block
from tests.derive.generator_values import DEFINITIONS, FEATURES, PARAMETERS, Scope

_WRITABLE = ("u", "v", "w")
_TOTALS = 4
_LARGEST_BLOCK = 16


@dataclass(frozen=True)
class Program:
    seed: int
    real: str
    """`float` or `double`."""
    template: str
    parameters: list[str]
    wrt: list[str] | None
    is_fresh: bool
    """Whether the adjoint is that of an operator, for which the gradients of inputs start as zeros."""
    features: set[str]

    @property
    def name(self):
        return f"random{self.seed}"

    def source(self, real=None):
        """The OKL, in the program's own precision or in another."""
        return re.sub(r"(?<![a-z])real(?=[34]?\b)", real or self.real, self.template)

    def arguments(self, dtypes, attempt=0):
        """Arguments by name, for a kernel with these `dtypes`. Each real is a `float`, so either precision holds it."""
        rng = np.random.default_rng([self.seed, attempt])
        nx, ny = int(rng.integers(5, 9)), int(rng.integers(5, 8))
        n = nx * ny + int(rng.integers(0, 3))
        found = {"n": n, "nx": nx, "ny": ny, "m": int(rng.choice([0, 1, 2, 3, 3, 4, 4]))}
        found |= {name: float(np.float32(rng.uniform(-1, 1))) for name in ("alpha", "beta")}
        integers = {"pick": rng.integers(0, n, n), "order": rng.permutation(n), "count": rng.integers(0, 5, n)}
        found |= {name: values.astype(np.int32) for name, values in integers.items()}
        for name in (name for name in self.parameters if name not in found):
            found[name] = np.zeros({"totals": _TOTALS, "grid": nx * ny, "field": nx * ny}.get(name, n), dtypes[name])
            for part in reals_of(found[name]):
                part[...] = rng.uniform(-1, 1, part.shape).astype(np.float32)
            if "kind" in (dtypes[name].names or ()):
                found[name]["kind"] = rng.integers(0, 2, n)
        return {name: found[name] for name in self.parameters}


def reals_of(array):
    """Views of the real numbers in an array, which may be one of vectors or structs."""
    if array.dtype.names:
        return [part for name in array.dtype.names for part in reals_of(array[name])]
    return [array] if array.dtype.kind == "f" else []


class _Nests(Statements):
    """Each maker gives the lines of one nest. It writes some arrays, and reads the others at any index."""

    def roles(self, most=2):
        """Split the writable arrays into those that a nest writes, and those that it may read anywhere."""
        written = self.random.sample(_WRITABLE, self.random.randint(1, most))
        others = [name for name in _WRITABLE if name not in written]
        return written, ["a", "b", *(others if "in-place" in self.allowed else [])]

    def iteration(self, i, inputs, scope=None):
        """The scope of an iteration with the index `i`, which can read the arrays `inputs`."""
        scope = scope or Scope()
        reads = [f"{name}[{i}]" for name in self.random.sample(inputs, 2)]
        if self.wants("gathers", 0.5):
            reads += [f"{self.random.choice(inputs)}[{at}]" for at in (f"pick[{i}]", f"{i} / 3")]
        if self.wants("stencils", 0.3):
            name = self.random.choice(inputs)
            reads += [f"{name}[({i} + 1) % n]", f"({i} > 1 ? {name}[{i} - 2] : 0)", f"{name}[min({i} + 1, n - 1)]"]
        self.random.shuffle(reads)
        return replace(scope, index=i, integers=(*scope.integers, i)).reading(*reads)

    def stores(self, scope, places, count):
        """Some statements, and then a write to each of `places`, which may be updates."""
        updated = [place for place in places if self.wants("in-place", 0.5)]
        lines, scope = self.statements(scope.writing(*updated), count)
        for place in places:
            operator = self.random.choice(("=", "+=", "*=")) if place in updated else "="
            lines.append(f"{place} {operator} 0.5f * ({self.real(scope)} + {scope.reads[-1]});")
        return lines + [statement.format(self.real(scope)) for statement in scope.sums], scope

    def elementwise(self):
        written, inputs = self.roles(3 if "atomics" in self.allowed else 2)
        scope = self.iteration("i", inputs)
        if len(written) > 1 and self.wants("atomics", 0.8):
            at, operator = self.random.choice(("pick[i]", "i / 4", "0")), self.random.choice(("+=", "-="))
            scope = scope.summing(f"@atomic {written.pop()}[{at}] {operator} 0.125f * {{}};")
        if self.wants("reduce", 0.4):
            total = f"totals[{self.random.randrange(_TOTALS)}]"
            # The index keeps two iterations from a tie, at which there would be no derivative.
            extreme = f"{total} = {self.random.choice(('max', 'min'))}({total}, (real)({{}} + 0.25f * a[i]))"
            scope = scope.summing(f"@reduce {extreme if self.wants('kinks', 0.3) else total + ' += 0.125f * {}'};")
        at = "order[i]" if self.wants("gathers", 0.15) else "i"
        lines, scope = self.stores(scope, [f"{name}[{at}]" for name in written], self.random.randint(2, 4))
        if self.wants("vectors", 0.3):
            operator = "+=" if self.wants("in-place", 0.5) else "="
            lines.append(f"quads[i] {operator} make_real4({', '.join(self.real(scope, 1) for _ in range(4))});")
        if self.wants("structs", 0.3):
            lines += ["moved[i] = bodies[i];", f"moved[i].at[1] = {self.real(scope)};"]
        return block(f"for (int i = 0; i < n; ++i; @tile({self.random.choice((4, 16, 32))}, @outer, @inner))", lines)

    def line_stencil(self):
        (written,), inputs = self.roles(1)
        reach, name = self.random.randint(1, 2), self.random.choice(inputs)
        scope = Scope(index="i", integers=("m", "i")).reading("b[i]", f"{name}[i]")
        scope = scope.reading(f"{name}[i - {reach}]", f"{name}[i + 1]", f"({name}[i + {reach}] - {name}[i - 1])")
        lines, _ = self.stores(scope, [f"{written}[i]"], self.random.randint(0, 2))
        return block(f"for (int i = {reach}; i < n - {reach}; ++i; @tile(16, @outer, @inner))", lines)

    def plane_stencil(self):
        (written,), inputs = self.roles(1)
        flat = self.random.choice(inputs) + "[(j + {1}) * nx + i + {0}]"
        read = self.random.choice((flat, "grid(i + {0}, j + {1})"))
        offsets = self.random.sample([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)], 4)
        around = [read.format(*offset).replace(" + 0", "").replace("+ -", "- ") for offset in offsets]
        scope = Scope(index="(j * nx + i)", integers=("m", "i", "j")).reading(*around, f"({' + '.join(around)})")
        place = self.random.choice(("field(i, j)", f"{written}[j * nx + i]"))
        lines, _ = self.stores(scope, [place], self.random.randint(0, 2))
        rim = 1
        if self.wants("branches", 0.3):
            rim, lines = 0, block("if (i > 0 && j > 0 && i < nx - 1 && j < ny - 1)", lines)
        rows = block(f"for (int i = {rim}; i < nx - {rim}; ++i; @tile(8, @outer, @inner))", lines)
        return block(f"for (int j = {rim}; j < ny - {rim}; ++j; @tile(2, @outer, @inner))", rows)

    def rows(self):
        """A reduction for each row, which the row then uses."""
        (written,), inputs = self.roles(1)
        scope, each = self.iteration("(j * nx + i)", inputs), "for (int i = 0; i < nx; ++i; @tile(4, , @inner))"
        lines = ["real sum = 0;", f"{each} @reduce sum += 0.25f * {self.real(scope)};"]
        stores, _ = self.stores(scope.reading("sum"), [f"{written}[j * nx + i]"], self.random.randint(0, 1))
        return block("for (int j = 0; j < ny; ++j; @tile(2, @outer, @inner))", lines + block(each, stores))

    def blocks(self):
        return _Block(self).lines()


class _Block:
    """A nest of several `@inner` loops, which hand data on through `@shared` and `@exclusive` variables."""

    def __init__(self, nests):
        self.nests, self.random = nests, nests.random
        self.written, self.inputs = nests.roles()
        self.is_square = self.random.random() < 0.3
        self.size = self.random.choice((4, _LARGEST_BLOCK) if self.is_square else (4, 8))
        self.shared = ["s", "z"] if nests.wants("shared", 0.9) else []
        self.own = ["mine", "pair[0]", "pair[1]"] if nests.wants("exclusive", 0.7) else []
        self.uniform = []
        """The plain variables of the block."""

    def positions(self, lines):
        """An `@inner` loop, or two, in which `t` is the position and `i` its element."""
        lines = [f"const int i = {self.size} * e + t;", *lines]
        if not self.is_square:
            return block(f"for (int t = 0; t < {self.size}; ++t; @inner)", lines)
        side = round(self.size**0.5)
        row = block(f"for (int tx = 0; tx < {side}; ++tx; @inner)", [f"const int t = {side} * ty + tx;", *lines])
        return block(f"for (int ty = 0; ty < {side}; ++ty; @inner)", row)

    def scope(self, readable, depth):
        """The scope of a position, which can read the `@shared` arrays `readable` anywhere."""
        size, scope = self.size, Scope(depth=depth)
        scope = self.nests.iteration("i", self.inputs, scope).reading(*self.uniform).writing(*self.own)
        places = ("t", f"{size - 1} - t", f"(t + 1) % {size}", "t / 2", "0", f"pick[i] % {size}")
        return scope.reading(*(f"{name}[{at}]" for name in readable for at in self.random.sample(places, 2)))

    def lines(self):
        nests, first = self.nests, self.nests.iteration("i", self.inputs)
        lines = [f"@shared real {name}[{self.size}];" for name in self.shared]
        lines += ["@exclusive real mine, pair[2];"] if self.own else []
        places = [*(f"{name}[t]" for name in self.shared), *self.own]
        lines += self.positions([f"{place} = {nests.real(first, 1)};" for place in places]) if places else []
        for _ in range(self.random.randint(1, 3)):
            lines += self.phase()
        last, _ = nests.stores(self.scope(self.shared, 1), [f"{name}[i]" for name in self.written], 1)
        return block(f"for (int e = 0; e < n / {self.size}; ++e; @outer)", lines + self.positions(last))

    def phase(self):
        makers = [(None, self.overwrite), ("loops", self.repeated), ("branches", self.branch), ("reduce", self.total)]
        makers += [(None, self.overwrite), ("loops", self.contraction), ("atomics", self.atomic)] * bool(self.shared)
        makers += [("loops", self.tree)] * (bool(self.shared) and not self.is_square)
        return self.nests.one_of(makers)()

    def overwrite(self, depth=1):
        """Each position changes its element of one `@shared` array, and reads the other anywhere."""
        self.shared.reverse()
        scope = self.scope(self.shared[1:], depth).writing(*(f"{name}[t]" for name in self.shared[:1]))
        lines, after = self.nests.statements(scope, self.random.randint(0, 2 - depth // 2))
        return self.positions(lines + self.nests.assignment(after, scope.writes[-2:])[0])

    def repeated(self):
        k, length = self.nests.name("k"), "m" if self.nests.wants("run-time-loops", 0.5) else "2"
        return block(f"for (int {k} = 0; {k} < {length}; ++{k})", self.overwrite(2) + self.overwrite(2))

    def branch(self):
        return block(f"if ({self.random.choice(('e % 2 == 0', 'm > 2', 'a[e] > 0'))})", self.overwrite(2))

    def total(self):
        name, term = self.nests.name("total"), self.nests.real(self.scope(self.shared, 1))
        self.uniform.append(name)
        return [f"real {name} = 0;", *self.positions([f"@reduce {name} += 0.25f * {term};"])]

    def contraction(self):
        self.shared.reverse()
        (target, source), size = self.shared, self.size
        term = f"b[(t * {size} + k) % n] * {source}[k]"
        lines = ["real sum = 0;", f"for (int k = 0; k < {size}; ++k) sum += {term};", f"{target}[t] = 0.5f * sum;"]
        return self.positions(lines)

    def atomic(self):
        self.shared.reverse()
        term = self.nests.real(self.scope(self.shared[1:], 1))
        return self.positions([f"@atomic {self.shared[0]}[pick[i] % {self.size}] += 0.25f * {term};"])

    def tree(self):
        name, operator = self.random.choice(self.shared), self.random.choice(("+= 0.5f *", "*="))
        halve = f"for (int t = 0; t < {self.size}; ++t; @inner) if (t < alive) {name}[t] {operator} {name}[t + alive];"
        return block(f"for (int alive = {self.size // 2}; alive > 0; alive /= 2)", [halve])


def _mentions(text, name):
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w$])", text) is not None


def generate(seed, without=()):
    """Each seed leaves out some features at random, so that the others meet more often."""
    rng = random.Random(seed)
    nests = _Nests(rng, {feature for feature in FEATURES if rng.random() < 0.75} - set(without))
    makers = [(None, nests.elementwise)] * 3 + [("shared", nests.blocks)] * 2 + [("exclusive", nests.blocks)]
    makers += [("stencils", nests.line_stencil), ("stencils", nests.plane_stencil), ("reduce", nests.rows)]
    count = rng.randint(2, 3) if nests.wants("nests", 0.4) else 1
    lines = [line for _ in range(count) for line in nests.one_of(makers)()]
    body = "\n".join(lines)
    if _mentions(body, "beta") and rng.random() < 0.5:
        lines = ["const real gain = beta * cos(alpha);", *body.replace("beta", "gain").split("\n")]
    body = "\n".join(block("", lines))

    parameters = [name for name in PARAMETERS if _mentions(body, name)]
    declared = " ".join(PARAMETERS[name] for name in parameters)
    parameters = [name for name in PARAMETERS if _mentions(declared, name)]  # A @dim may name sizes that no loop does.
    kernel = f"@kernel void random$({', '.join(PARAMETERS[name] for name in parameters)}){body}"
    definitions = [text for name, text in DEFINITIONS.items() if _mentions(kernel, name)]
    template = "\n\n".join([*definitions, kernel]).replace("$", str(seed)) + "\n"

    reals = [name for name in parameters if " int " not in PARAMETERS[name]]
    wrt = None
    if nests.wants("wrt", 0.6):
        wrt = sorted(rng.sample(reals, rng.randint(1, len(reals))), key=reals.index)
    return Program(seed, rng.choice(("float", "double")), template, parameters, wrt, rng.random() < 0.3, nests.used)
