"""Writes random work for one position, which has no race, no undefined value and no floating-point exception.

The work can use `x`, `row`, `W` (the length of a row), `K`, `id = W * row + x` and `count`. It touches `a` and every
array that it writes only at `id`, except for `v`, which it touches only through one permutation.
"""

import itertools

_LOADS = (
    "a[id]", "a[id]", "b[id]", "u[id]", "b[x]", "b[row]", "b[map[id]]", "b[count - 1 - id]", "b[mirrored(id, count)]",
    "*(b + id)", "*element_of(b, id)", "b[(unsigned) id]", "b[(size_t) W * row + x]", "b[id / 2]", "p[id].y", "q[id].z",
    "weights[x & 3]", "(real) x", "(real) 0.3", "(id + 1 < count ? b[id + 1] : 2)", "(x > 0 ? b[id - 1] : b[id])",
    "(marks[id] ? 12 / marks[id] : 1)", "(a[id] > 0 ? sqrt(a[id]) : 1)", "(x != 1 ? b[id] / (x - 1) : 0)",
)  # fmt: skip
_OPERATIONS = (
    "({} + {})", "({} - {})", "({} * b[id] + {})", "({} * (real) 0.7 - {})", "({} / (1 + fabs({})))", "(-{} + {})",
    "fmin({}, {})", "fmax({}, {})", "max((real) {}, (real) {})", "(sqrt(fabs({})) + {})", "fma({}, b[x], {})",
    "(rsqrt(1 + fabs({})) * {})", "blend({}, clamped({}))", "twice_blended(b[id], sin({}) + cos({}))",
    "(0.1 * {} + (float) {} / 3)", "(polynomial(fmin(fabs({}), 2)) + {})", "(k > 2 ? {} : {})",
)  # fmt: skip
_TESTS = (
    "x < 3", "x >= 5", "x < W - 1", "x + 2 <= w", "W - x > 4", "id < count - 3", "id > 2 && x < 17", "row % 2", "k > 2",
    "x % 3", "x == 1", "a[id] > 0", "b[id] > 0", "marks[id]", "marks[id] && 12 / marks[id] > 2", "x < 2 || x > 6",
    "id + 1 < count && b[id + 1] > (real) 0.55", "(unsigned) (x - 2) < 9", "row > 0 && b[id - W] < (real) 1.45",
)  # fmt: skip
_SCATTERS = "id", "map[id]", "count - 1 - id"


class Work:
    def __init__(self, draw, has_structure=True):
        """Without `has_structure` it keeps to the plain statements that a new tiling can take."""
        self._draw, self._numbers = draw, itertools.count()
        self._scatter = draw.choice(_SCATTERS)
        self.reals = []
        """The variables in scope that have a value, and that may be assigned to."""
        self.factors = ["b[(row + {m}) % count]", "b[row]", "weights[{m} & 3]"]
        """What a sum may multiply an operator's entry by."""
        self._kinds = [self._define, self._update, self.store, self.sums, self._branch]
        if has_structure:
            self._kinds += [self._branch, self.sums, self._results, self._struct, self._array, self._loop]
            self._kinds += [self._index, self._pointer, self._switch, self._shared_update]
        self._depth = 0

    def _name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def value(self, depth=2):
        draw = self._draw
        if depth == 0 or draw.random() < 0.25:
            return draw.choice(self.reals if self.reals and draw.random() < 0.6 else _LOADS)
        if len(self.reals) > 1 and draw.random() < 0.1:
            first, second = draw.sample(self.reals, 2)
            return f"({first} {draw.choice(['<', '>=', '!='])} {self.value(0)} ? {second} : -{first})"
        return draw.choice(_OPERATIONS).format(self.value(depth - 1), self.value(depth - 1))

    def test(self):
        return self._draw.choice(_TESTS)

    def statements(self, count):
        kinds = self._kinds if self._depth < 2 else self._kinds[:3]
        return "\n".join(self._draw.choice(kinds)() for _ in range(count))

    def whole(self, count):
        """So many statements, and a store that depends on all their variables."""
        work = f"{self._define()}\n{self.statements(count)}"
        return f"{work}\nu[id] {self._draw.choice(['=', '+='])} {' + '.join(self.reals)};"

    def _scope(self, last=""):
        outside, self._depth = list(self.reals), self._depth + 1
        work = self.statements(self._draw.randint(1, 2))
        own = " + ".join(self.reals[len(outside) :] or [self.value(1)])
        self.reals, self._depth = outside, self._depth - 1
        return f"{{ {work} {self._draw.choice(outside)} += (real) 0.1 * ({own}); {last} }}"

    def _new(self, value):
        self.reals.append(name := self._name("r"))
        return f"real {name} = {value};"

    def _define(self):
        return self._new(self.value())

    def _update(self):
        target = self._draw.choice(self.reals)
        forms = "{} = {};", "{} += {};", "{} -= {};", "{} /= 1 + fabs({});", "++{}, (void) {};"
        return self._draw.choice(forms).format(target, self.value())

    def store(self):
        one, other = self.value(), self.value(1)
        return self._draw.choice(
            [
                f"u[id] = {one};",
                f"v[{self._scatter}] {self._draw.choice(['=', '+=', '*='])} {one};",
                f"p[id].x = {one};",
                f"{{ real2 z; z.x = {one}; z.y = {other}; p[id] = z; }}",
                f"{{ real4 z = q[id]; z.w = z.x; z.y += {one}; q[id] = z; }}",
                f"marks[id] = {one} > {other} ? 3 : 0;",
            ]
        )

    def _branch(self):
        otherwise = self._draw.random() < 0.4
        return f"if ({self.test()}) {self._scope()}" + (f" else {self._scope()}" if otherwise else "")

    def sums(self):
        draw, m = self._draw, self._name("m")
        entry = draw.choice([f"D[W * {m} + x]", f"D[W * {m} + x]", f"D[K * x + {m}]", f"*(D + W * {m} + x)"])
        factor = draw.choice(self.factors).format(m=m)
        header = draw.choice([f"for (int {m} = 0; {m} < K; ++{m})"] * 4 + [f"for (int {m} = K - 1; {m} >= 0; --{m})"])
        name, term = self._name("sum"), f"{entry} * {factor}"
        fields = "for (int f = 0; f < 3; ++f)"
        start, step, parts = draw.choice(
            [
                (f"real {name} = {self.value(0)};", f"{name} += {term};", [name]),
                (f"real {name} = 0;", f"const real d = {entry}; {name} = {name} + d * {factor};", [name]),
                (f"real {name} = 0;", f"if ({self.test()}) {name} += {term};", [name]),
                (f"real2 {name} = p[id];", f"{name}.x += {term}; {name}.y -= {entry};", [f"{name}.x", f"{name}.y"]),
                (
                    f"real {name}[3] = {{0}};",
                    f"{fields} {name}[f] += {term} * weights[f];",
                    [f"{name}[{f}]" for f in "012"],
                ),
            ]
        )
        self.reals += parts
        loop = f"{header} {{ {step} }}"
        return f"{start} {draw.choice(['', '', '', 'for (int again = 0; again < 2; ++again)'])} {loop}"

    def _results(self):
        value, target = self.value(1), self._draw.choice(self.reals)
        if self._draw.random() < 0.4:
            return f"add_if_positive({target}, {value});"
        self.reals.append(name := self._name("r"))
        return f"real {name}; split({value}, &{name}, {target});"

    def _struct(self):
        name, one, other = self._name("s"), self.value(1), self.value(1)
        text, part = self._draw.choice(
            [
                (f"real2 {name} = rotated(p[id], {one}); p[id] = {name};", "x"),
                (f"triple {name} = {{(real) {one}, (real) {other}}}; {name}.third = length_of({name});", "third"),
                (f"entry {name} = {{(real) {one}, map[id]}}; {name}.weight += b[{name}.at];", "weight"),
                (f"nested {name} = {{{{(real) {one}, 2}}, p[id]}}; {name}.parts[x & 1] += {name}.pair.y;", "parts[0]"),
                (f"real4 {name} = q[id]; if ({self.test()}) {name} = {name} + {name}; q[id] = {name};", "w"),
            ]
        )
        self.reals.append(f"{name}.{part}")
        return text

    def _array(self):
        name, items = self._name("c"), ", ".join(f"(real) {self.value(1)}" for _ in range(3))
        at = self._draw.choice(["1", "x % 3", "row % 3", "marks[id] % 3"])
        use = self._draw.choice([f"{name}[{at}]", f"dot({name}, weights, 3, 1)"])
        if self._draw.random() < 0.3:
            return f"const real {name}[3] = {{{items}}}; {self._new(use)}"
        return (
            f"real {name}[3] = {{{items}}}; {name}[{self._draw.choice([at, '2'])}] += {self.value(1)}; {self._new(use)}"
        )

    def _loop(self):
        j = self._name("j")
        end = self._draw.choice(["1", "2", "k % 3", "x % 3", "marks[id] / 3", "row % 3"])
        jump = self._draw.choice(["", "", f"if ({self.test()}) break;", f"if ({self.test()}) continue; u[id] += 1;"])
        return f"for (int {j} = 0; {j} < {end}; ++{j}) {self._scope(jump)}"

    def _index(self):
        name = self._name("i")
        change = self._draw.choice(
            [f"{name} = count - 1 - {name};", f"{name} -= x;", f"{name} = map[{name}];", f"{name} = x;"]
        )
        guard = self._draw.choice(["", f"if ({self.test()})"])
        type = self._draw.choice(["int", "long", "unsigned", "size_t", "short"])
        return f"{type} {name} = id; {guard} {change} {self._new(f'b[{name}]')}"

    def _pointer(self):
        name, first, second = self._name("to"), self._draw.choice(self.reals), self._draw.choice(self.reals)
        return self._draw.choice(
            [
                f"real *{name} = {self.test()} ? &{first} : &{second}; *{name} += {self.value(1)};",
                f"real *{name} = u + W * row; {name}[x] += {first};",
                f"const real *{name} = D + x; for (int m = 1; m < K; ++m) {{ {name} += W; {first} += *{name}; }}",
                f"{first} += dot(weights, D + x, min(K, 4), W);",
                f"int {name} = x & 1; {first} += weights[next_of(&{name})]; {second} -= weights[{name}];",
            ]
        )

    def _switch(self):
        subject = self._draw.choice(["x % 3", "k % 3"])
        return f"switch ({subject}) {{ case 0: {self._scope()} case 1: {self._scope()} break; default: u[id] += 2; }}"

    def _shared_update(self):
        return self._draw.choice([f"@reduce *total += {self.value(1)};", "@atomic counts[marks[id] % 4] += x;"])
