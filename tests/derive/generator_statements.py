"""The random statements that one iteration of a parallel loop runs, for tests/derive/generator.py.

Each maker takes a scope, and gives its lines and the scope of the statements that follow.
"""

from tests.derive.generator_values import Values

_DEEPEST = 2


def block(head, lines):
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


class Statements(Values):
    def statements(self, scope, count):
        lines = []
        for _ in range(count):
            simple = [(None, self.declaration), (None, self.assignment), (None, self.assignment)]
            simple += [("vectors", self.vectors), ("structs", self.structs), ("helpers", self.call)]
            simple += [(None, self.sum)] * bool(scope.sums)
            nested = [("branches", self.branch), ("branches", self.switch), ("loops", self.loop), ("loops", self.array)]
            nested += [("run-time-loops", self.run_time_loop), ("jumps", self.jumps)]
            more, scope = self.one_of(simple + nested if scope.depth < _DEEPEST else simple)(scope)
            lines += more
        return lines, scope

    def body(self, scope):
        """The statements of a loop or a branch, of which the last has an effect outside it."""
        lines, inner = self.statements(scope, self.random.randint(0, 1))
        return lines + self.assignment(inner, scope.writes)[0]

    def with_a_variable(self, scope):
        """Declare a variable unless there is one, so that a loop or a branch has something to change."""
        return ([], scope) if scope.private else self.declaration(scope)

    def declaration(self, scope):
        name = self.name("x")
        return [f"real {name} = {self.real(scope)};"], scope.writing(name, private=True)

    def assignment(self, scope, places=()):
        if not scope.writes:
            return self.declaration(scope)
        place, value = self.random.choice(places or scope.writes), self.bounded(scope)
        forms = (
            "= {}",
            "= 0.5f * {place} * {}",
            "+= 0.5f * {}",
            "-= 0.25f * {}",
            "*= {}",
            "/= 2 + {}",
            "= sin({place} + {})",
        )
        return [f"{place} {self.random.choice(forms).format(value, place=place)};"], scope

    def sum(self, scope):
        return [self.random.choice(scope.sums).format(self.real(scope))], scope

    def branch(self, scope):
        lines, scope = self.with_a_variable(scope)
        lines += block(f"if ({self.test(scope)})", self.body(scope.inside()))
        return lines + (block("else", self.body(scope.inside())) if self.random.random() < 0.5 else []), scope

    def switch(self, scope):
        lines, scope = self.with_a_variable(scope)
        first, second, third = (self.assignment(scope)[0][0] for _ in range(3))
        cases = [f"case 0: {first} break;", f"case 1: {second} break;", f"default: {third}"]
        return lines + block(f"switch ({self.random.choice(scope.integers)} % 3)", cases), scope

    def counted(self, scope, length):
        lines, scope = self.with_a_variable(scope)
        k = self.name("k")
        head = self.random.choice((
            f"for (int {k} = 0; {k} < {length}; ++{k})",
            f"for (int {k} = {length} - 1; {k} >= 0; --{k})",
            f"for (int {k} = 0; {k} <= {length}; {k} += 2)",
        ))  # fmt: skip
        return lines + block(head, self.body(scope.inside(k).reading(f"a[({scope.index} + {k}) % n]"))), scope

    def loop(self, scope):
        return self.counted(scope, self.random.randint(2, 4))

    def run_time_loop(self, scope):
        return self.counted(scope, self.random.choice(("m", f"count[{scope.index}]")))

    def jumps(self, scope):
        lines, scope = self.with_a_variable(scope)
        k, length = self.name("k"), self.random.choice(("3", "m"))
        inner = scope.inside(k)
        jump = f"if ({self.test(inner)}) {self.random.choice(('break', 'continue'))};"
        body = [*self.assignment(inner)[0], jump, *self.assignment(inner)[0]]
        if self.random.random() < 0.5:
            return lines + block(f"for (int {k} = 0; {k} < {length}; ++{k})", body), scope
        return [*lines, f"int {k} = 0;", *block(f"while ({k} < {length})", [f"++{k};", *body])], scope

    def array(self, scope):
        name, k = self.name("r"), self.name("k")
        filled = self.real(scope.inside(k).reading(f"b[({scope.index} + {k}) % n]"))
        lines = [f"real {name}[3];", f"for (int {k} = 0; {k} < 3; ++{k}) {name}[{k}] = {filled};"]
        if self.random.random() < 0.5:
            lines.append(f"for (int {k} = 1; {k} < 3; ++{k}) {name}[{k}] *= cos({name}[{k} - 1]);")
        return lines, scope.writing(f"{name}[0]", f"{name}[{self.random.choice(scope.integers)} % 3]", f"{name}[2]")

    def vectors(self, scope):
        p, other = self.name("p"), f"points[{scope.index}]"
        parts = ", ".join(self.real(scope, 1) for _ in range(3))
        updates = [
            f"{p} = 0.5f * ({p} + {other});",
            f"{p} *= {self.bounded(scope)};",
            f"{p} = cross({p}, {other}) / 2;",
            f"{p} = normalize(sin({p}) + make_real3(2, 0, 0));",
            f"{p} -= 0.5f * {p} * {other};",
            f"{p}.y = sin(dot({p}, {other}));",
            f"{p}.z = length(cos({p}) + 2) / 4;",
            f"{p}.x = distance(sin({p}), {other} + 3) / 4;",
            *([f"{p} = twist$({p}, {self.leaf(scope)});"] if "helpers" in self.allowed else []),
        ]
        lines = [f"real3 {p} = make_real3({parts});", *self.random.sample(updates, 2)]
        return lines, scope.writing(f"{p}.x", f"{p}.y", f"{p}.z")

    def structs(self, scope):
        body = self.name("body")
        lines = [f"Body$ {body} = bodies[{scope.index}];", f"{body}.mass *= {self.bounded(scope)};"]
        after = scope.writing(f"{body}.mass", f"{body}.at[{body}.kind]", f"{body}.at[1]")
        if self.wants("helpers", 0.6):
            return [*lines, f"push$(&{body}, {self.leaf(scope)});"], after.reading(f"energy$({body})")
        return lines, after

    def call(self, scope):
        lines, scope = self.with_a_variable(scope)
        x, y, z = self.random.choice(scope.private), self.name("x"), self.name("x")
        both = scope.writing(y, z, private=True)
        more, scope = self.random.choice((
            ([f"real {y}, {z};", f"split$({self.real(scope)}, &{y}, &{z});"], both),
            ([f"real {y}, {z};", f"sincos((real){self.real(scope)}, &{y}, &{z});"], both),
            ([f"damp$(&{self.random.choice((x, *scope.writes[:1]))}, {self.real(scope)});"], scope),
            ([f"real {y} = {self.leaf(scope)};", f"rotate$({x}, {y});"], scope.writing(y, private=True)),
        ))  # fmt: skip
        return lines + more, scope
