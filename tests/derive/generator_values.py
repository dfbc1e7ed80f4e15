"""The random expressions of tests/derive/generator.py, and the parameters and helpers that they use.

Every expression is defined for all real operands, and none grows much, so that finite differences are a fair judge.
In the text, `real` is a macro, and `$` stands for the seed, which keeps the names of several programs apart.
"""

import random
from dataclasses import dataclass, field, replace

FEATURES = {
    "math": "the math library",
    "kinks": "functions with a kink or a jump, such as fabs, max and floor",
    "vectors": "vectors, as variables and in arrays",
    "structs": "structs, as variables and in arrays",
    "branches": "if, ?: and switch",
    "loops": "loops of constant length, and private arrays",
    "run-time-loops": "loops whose length is an argument, or comes from memory",
    "jumps": "while, break and continue",
    "helpers": "helpers that take values and pointers",
    "gathers": "reads through an array of indices",
    "in-place": "arrays that are read and then written",
    "shared": "@shared data that is overwritten",
    "exclusive": "@exclusive data that is overwritten",
    "atomics": "@atomic sums",
    "reduce": "@reduce, for a launch, a block or a row",
    "stencils": "reads of neighbours",
    "nests": "several nests in a row",
    "numbers": "real numbers as arguments",
    "wrt": "derivatives with respect to only some inputs",
}

PARAMETERS = {
    "n": "const int n",
    "m": "const int m",
    "nx": "const int nx",
    "ny": "const int ny",
    "alpha": "const real alpha",
    "beta": "const real beta",
    "pick": "const int *pick",
    "order": "const int *order",
    "count": "const int *count",
    "a": "const real *a",
    "b": "const real *b",
    "grid": "const real *grid @dim(nx, ny)",
    "points": "const real3 *points",
    "bodies": "const Body$ *bodies",
    "u": "real *u",
    "v": "real *v",
    "w": "real *w",
    "field": "real *field @dim(nx, ny)",
    "quads": "real4 *quads",
    "moved": "Body$ *moved",
    "totals": "real *totals",
}
"""`m` and each `count` are from 0 to 4. `pick` has indices with repeats, and `order` is a permutation."""

DEFINITIONS = {
    "Body$": "typedef struct { real mass; int kind; real at[2]; } Body$;",
    "blend$": "real blend$(const real x, real y) {\n  y *= 0.5f;\n  return x * cos(y) + y;\n}",
    "ramp$": "real ramp$(const real x) {\n  if (x < 0.1875f) return 0.25f * x;\n  return sin(x) * x;\n}",
    "split$": "void split$(const real x, real *low, real *high) {\n  *low = sin(x);\n  *high = *low * cos(x);\n}",
    "damp$": "void damp$(real *x, const real by) {\n  *x = *x * cos(by) + 0.25f * by;\n}",
    "rotate$": "void rotate$(real &x, real &y) {\n  const real old = x;\n  x = tanh(x * y);\n  y = sin(old - y);\n}",
    "series$": (
        "real series$(const real *terms, const int length, const real x) {\n  real sum = 0.5f;\n"
        "  for (int k = 0; k < length; ++k) sum = sum * cos(x) + 0.5f * terms[k];\n  return sum;\n}"
    ),
    "energy$": "real energy$(const Body$ body) {\n  return 0.5f * body.mass * sin(body.at[0] + body.at[1]);\n}",
    "push$": "void push$(Body$ *body, const real by) {\n  body->at[body->kind] += sin(by * body->mass);\n}",
    "twist$": "real3 twist$(const real3 p, const real by) {\n  return make_real3(p.y, p.z * cos(by), sin(p.x));\n}",
}

_ARITHMETIC = (
    "(0.5f * ({x} + {y}))", "(0.5f * {x} - 0.25f * {y})", "(0.75f * {x} * {y})", "({x} / (1.5f + {y} * {y}))",
    "(-{x})", "(0.5 * {x} + 0.125)", "({x} / 2)",
)  # fmt: skip
_SMOOTH = (
    "sin({x})", "cos({x})", "tanh({x})", "atan({x})", "asinh({x})", "erf({x})", "erfc({x})", "tan(sin({x}))",
    "exp(-{x} * {x})", "exp2(sin({x}))", "exp10(0.25f * cos({x}))", "expm1(tanh({x}))", "sinh(sin({x}))",
    "cosh(cos({x}))", "asin(0.75f * sin({x}))", "acos(0.5f * cos({x}))", "atanh(0.5f * sin({x}))",
    "acosh(2.5f + sin({x}))", "log(2 + sin({x}))", "log2(2 + cos({x}))", "log10(1 + {x} * {x})", "log1p({x} * {x})",
    "sqrt(1 + {x} * {x})", "rsqrt(1 + {x} * {x})", "cbrt(2 + sin({x}))", "sinpi(0.25f * {x})", "cospi(0.25f * {x})",
    "pow(1.5f + 0.5f * sin({x}), cos({y}))", "pow(tanh({x}), 3)", "pow(2, sin({x}))", "atan2({x}, 2 + sin({y}))",
    "hypot(0.5f * {x}, 1 + {y} * {y})", "(0.5f * fma({x}, {y}, {z}))", "ldexp({x}, -1)",
)  # fmt: skip
_KINKED = (
    "fabs({x} + 0.0390625f)", "max({x}, {y} + 0.046875f)", "min({x} - 0.078125f, {y})", "fmax({x}, 0.15625f)",
    "fmin({x}, 0.28125f)", "clamp({x}, -0.40625f, 0.59375f)", "copysign({x}, {y} + 0.0234375f)",
    "fdim({x}, {y} + 0.0546875f)", "({x} - floor({x} + 0.0078125f))", "fmod({x} + 0.01171875f, 1.5f + sin({y}))",
    "({x} * (int)(1.5f * sin({y})))",
)  # fmt: skip


@dataclass(frozen=True)
class Scope:
    """What the statements at one place may read and write, each as C text."""

    reads: tuple[str, ...] = ()
    """Real values, among them variables and elements of memory."""
    writes: tuple[str, ...] = ()
    """Real places that belong to this iteration, and that it may read too."""
    private: tuple[str, ...] = ()
    """Those of `writes` that are plain variables, so that a helper can be given their addresses."""
    sums: tuple[str, ...] = ()
    """Statements that add `{}` to a place which several iterations share."""
    integers: tuple[str, ...] = ("m",)
    """Integers that are not negative."""
    index: str = "0"
    """An integer from 0 to `n - 1`."""
    depth: int = 0
    """How many ordinary loops and branches are around the statements."""

    def reading(self, *values):
        return replace(self, reads=(*self.reads, *values))

    def writing(self, *places, private=False):
        scope = replace(self, writes=(*self.writes, *places)).reading(*places)
        return replace(scope, private=(*self.private, *places)) if private else scope

    def summing(self, *statements):
        return replace(self, sums=(*self.sums, *statements))

    def inside(self, *counters):
        return replace(self, integers=(*self.integers, *counters), depth=self.depth + 1)


@dataclass
class Values:
    """Makes random expressions, and notes the features that it has used."""

    random: random.Random
    allowed: set[str]
    used: set[str] = field(default_factory=set)
    names: int = 0

    def wants(self, feature, chance=1.0):
        """Decide whether to use a feature here."""
        if feature in self.allowed and self.random.random() < chance:
            self.used.add(feature)
            return True
        return False

    def one_of(self, makers):
        """Choose among pairs of a feature, or None, and a value."""
        feature, chosen = self.random.choice([each for each in makers if each[0] in (None, *self.allowed)])
        self.used |= {feature} - {None}
        return chosen

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def leaf(self, scope):
        """It prefers the latest variables, so that most statements matter to a result."""
        if self.wants("numbers", 0.1):
            return self.random.choice(("alpha", "beta"))
        return self.random.choice(scope.reads[-4:] if self.random.random() < 0.5 else scope.reads)

    def real(self, scope, depth=2):
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf(scope)
        choose = self.random.choice
        template = self.one_of([
            *[(None, choose(_ARITHMETIC)) for _ in range(4)],
            *[("math", choose(_SMOOTH)) for _ in range(3)],
            ("kinks", choose(_KINKED)),
            ("branches", "({test} ? {x} : {y})"),
            ("helpers", choose(("blend$({x}, {y})", "ramp$({x})", "series$(b + {index} / 2, {length}, {x})"))),
        ])  # fmt: skip
        operands = {name: self.real(scope, depth - 1) for name in "xyz" if f"{{{name}}}" in template}
        test = self.test(scope) if "{test}" in template else ""
        return template.format(**operands, test=test, index=scope.index, length=choose(("3", "m")))

    def bounded(self, scope):
        """A value for a place that a loop may feed back into itself."""
        return f"{self.random.choice(('sin', 'tanh'))}({self.real(scope)})"

    def test(self, scope):
        """A condition. Its constant keeps two equal operands from a tie, which rounding would decide."""
        on_integers = f"{self.random.choice(scope.integers)} % {self.random.randint(2, 3)} == 0"
        on_reals = f"{self.leaf(scope)} {self.random.choice('<>')} {self.leaf(scope)} + 0.0859375f"
        return self.random.choice((on_integers, on_reals, on_reals, f"{on_reals} && {on_integers}"))
