"""The kernel that is being generated: its random choices, names, arguments and helpers."""

import random
from dataclasses import dataclass

import numpy as np

from tests.nests.choices import FEATURES
from tests.nests.integers import Int

DTYPES = {
    "unsigned": np.uint32,
    "unsigned char": np.uint8,
    "unsigned short": np.uint16,
    "int": np.int32,
    "float": np.float32,
    "double": np.float64,
}
REALS = ("float", "double")
"""These hold small numbers that are not negative. Only the places of reductions keep to whole ones."""

_HELPERS = {
    "get": "{type} {name}(const {type} *p, int at) {{ return p[at]; }}",
    "put": "void {name}({type} *p, int at, {type} value) {{ p[at] = value; }}",
    "bump": "void {name}({type} &place, {type} value) {{ place += value; }}",
    "find": "{type} *{name}({type} *p, int at) {{ return p + at; }}",
    "mix": "{type} {name}({type} a, {type} b) {{ return a > b ? a - b : 3 * a + b; }}",
    "mirror": "{type} {name}({type} at, {type} count) {{ return count - 1 - at; }}",
    "larger": "const {type} &{name}(const {type} &a, const {type} &b) {{ return a > b ? a : b; }}",
    "choose": "{type} {name}(bool first, const {type} *p, int i, const {type} *q, int j) {{\n"
    "  return first ? p[i] : q[j];\n}}",
    "branch": "{type} {name}(bool first, const {type} *p, int i, const {type} *q, int j) {{\n"
    "  if (first) return p[i];\n  return q[j];\n}}",
    "summed": "{type} {name}(const {type} *p, int at) {{\n"
    "  {type} sum = 0;\n  for (int j = 0; j < 2; ++j) sum += j * p[at];\n  return sum;\n}}",
    "sorted": "{type} {name}({type} a, {type} b) {{\n"
    "  {type} pair[2];\n  pair[a > b] = a;\n  pair[a <= b] = b;\n  return 3 * pair[0] + pair[1];\n}}",
    "raised": "{type} {name}({type} a, {type} b) {{\n"
    "  {type} x = a, y = b;\n  {type} *least = a < b ? &x : &y;\n  *least += 5;\n  return x ^ y;\n}}",
    "counted": "{type} {name}({type} n) {{\n"
    "  {type} sum = 0;\n  for (int j = 0; j < 2; ++j) sum += (n + j) / 2;\n  return sum;\n}}",
    "stored": "{type} {name}({type} n) {{\n"
    "  {type} parts[2];\n  parts[0] = n / 2;\n  parts[1] = n - n / 2;\n  return parts[0] + parts[1];\n}}",
    "pointed": "{type} {name}({type} n) {{\n  {type} copy = 0;\n  {type} *p = &copy;\n  *p = n;\n  return copy;\n}}",
}
POINTER_WRITERS = ("raised", "pointed")
"""These helpers have a value and write through a pointer, so a sum that calls one is not fused."""
IDENTITIES = ("counted", "stored", "pointed")
"""These helpers give back their argument, which is not negative, by way of their locals."""
_SMALL_ARRAY_LENGTH = 12


@dataclass(frozen=True)
class Argument:
    """An array, and the parameters that it is passed as."""

    names: tuple[str, ...]
    type: str
    size: int


class Draft(random.Random):
    def __init__(self, seed, without, plants_races=False):
        """A seed has only some features. With all at once, one needed barrier would hide the lack of another."""
        super().__init__(seed)
        density = self.uniform(0.3, 0.9)
        self._enabled = {name for name in FEATURES if self.chance(density)} - set(without)
        self._numbers = np.random.RandomState(seed)
        self._names = 0
        self.plants_races, self.has_race = plants_races, False
        self.used = set()
        self.helpers = {}
        """The text of each helper and table at file scope, by name."""
        self._fallbacks, self._tables = {}, {}
        self.parameters, self.values = [], []
        self.results = []
        """The arrays that earlier nests wrote."""

    def chance(self, probability):
        return self.random() < probability

    def uses(self, feature, probability=1.0):
        """Whether to use a feature here."""
        assert feature in FEATURES, feature
        chosen = self.chance(probability) and feature in self._enabled
        if chosen:
            self.used.add(feature)
        return chosen

    def name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def helper(self, kind, type):
        name = f"{kind}_{type.split()[-1]}"
        self.helpers[name] = _HELPERS[kind].format(name=name, type=type)
        return name

    def disguised(self, integer, probability):
        """An integer, which may first pass through the locals of a helper."""
        if not self.uses("helper-locals", probability):
            return integer
        return integer.named(f"{self.helper(self.choice(IDENTITIES), 'int')}({integer})")

    def new_table(self, type, size, below=8):
        """The name of a new array at file scope."""
        name, items = self.name("table"), ", ".join(str(self.randrange(below)) for _ in range(size))
        self.helpers[name] = f"const {type} {name}[{size}] = {{{items}}};"
        return name

    def table(self, type):
        """The kernel's small table of this type."""
        if type not in self._tables:
            self._tables[type] = Argument((self.new_table(type, _SMALL_ARRAY_LENGTH, 61),), type, _SMALL_ARRAY_LENGTH)
        return self._tables[type]

    def fallback(self, type):
        """The kernel's small read-only argument of this type. It may have a @restrict although no other array does."""
        if type not in self._fallbacks:
            self._fallbacks[type] = self.array("fallback", type, _SMALL_ARRAY_LENGTH, const=True, may_restrict=False)
            if self.chance(0.8):
                self.parameters[-1] = f"@restrict {self.parameters[-1]}"
        return self._fallbacks[type]

    def scalar(self, value):
        name = self.name("n")
        self.parameters.append(f"const int {name}")
        self.values.append(value)
        return Int(name, value, value)

    def array(self, stem, type, size, *, below=None, const=False, twice=False, may_restrict=True, inexact=False):
        """An array of random numbers. It is a little longer than `size`, so that a stray write shows on any mode."""
        below = below or (8 if type in REALS else np.iinfo(DTYPES[type]).max)
        values = self._numbers.randint(0, below, size + 3).astype(DTYPES[type])
        if inexact and type in REALS:
            values *= self._numbers.uniform(0.5, 1, values.size)
        names = [self._pointer(stem, type, values, const, may_restrict and not twice) for _ in range(1 + twice)]
        return Argument(tuple(names), type, size)

    def permutation(self, size, const=True):
        return self._pointer("order", "int", self._numbers.permutation(size).astype(np.int32), const, True)

    def _pointer(self, stem, type, values, const, may_restrict):
        name = self.name(stem)
        restrict = "@restrict " if may_restrict and self.uses("restrict", 0.9) else ""
        self.parameters.append(f"{restrict}{'const ' if const else ''}{type} *{name}")
        self.values.append(values)
        return name

    def block_count(self, threads):
        """From 1 to 41, and fewer for a large block, which Oclgrind is slow on."""
        return self.choice([count for count in (1, 2, 3, 3, 4, 5, 7, 8, 11, 13, 23, 37, 41) if count * threads <= 350])
