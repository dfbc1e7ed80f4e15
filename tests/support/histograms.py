"""Random histograms, with bins forced. Some indices have no bin, and some launches read the counts by another name."""

import re
import sys

import numpy as np

from tests.support import seeded
from tests.support.seeded import DTYPES, Part

_SHAPES = {
    "flat": "for (int i = 0; i < n; ++i; @tile({B}, @outer, @inner)) {{ {work} }}",
    "backwards": "for (long i = n - 1; i >= 0; --i; @tile({B}, @outer, @inner)) {{ {work} }}",
    "blocks": """for (int b = 0; b < n; b += {B}; @outer)
    for (int i = b; i < b + {B}; ++i; @inner) {{ if (i >= n) continue; {work} }}""",
    "image": """for (int y = 0; y < (n + 12) / 13; ++y; @tile(3, @outer(1), @inner(1)))
    for (int x = 0; x < 13; ++x; @tile(8, @outer(0), @inner(0))) {{
      const int i = 13 * y + x; if (i < n) {{ {work} }} }}""",
    "strided": """for (int b = 0; b < 3; ++b; @outer)
    for (int t = 0; t < {B}; ++t; @inner) for (int i = {B} * b + t; i < n; i += 3 * {B}) {{ {work} }}""",
    "rows": """for (int r = 0; r < (n + 49) / 50; ++r; @outer)
    for (int t = 0; t < {B}; ++t; @inner) for (int i = 50 * r + t; i < min(n, 50 * r + 50); i += {B}) {{ {work} }}""",
    "shared": """for (int b = 0; b < n; b += {B}; @outer) {{
    @shared int order[{B}];
    for (int t = 0; t < {B}; ++t; @inner) order[t] = b + t;
    for (int t = 0; t < {B}; ++t; @inner) {{ const int i = order[{B} - 1 - t]; if (i < n) {{ {work} }} }}
  }}""",
}
_BINS = {
    "masked": "const int bin = key[i] & 31; {update}",
    "remainder": "const int bin = (unsigned) key[i] % bins; {update}",
    "clamped": "int bin = key[i]; if (bin < 0) bin = 0; if (bin >= bins) bin = bins - 1; {update}",
    "guarded": "const int bin = key[i]; if (bin >= 0 && bin < 40) {{ {update} }} else {{ {missed} }}",
    "guarded by an argument": "const long bin = key[i]; if (bin >= 0 && bin < bins) {{ {update} }} else {{ {missed} }}",
    "misleading": "const int bin = key[i] + 3; if (bin < 9) out[i] = 1; {update}",
    "unbounded": "const int bin = key[i]; {update}",
}
_MOST_KEY, _MARGIN, _ROW = 69, 8, 256
"""Keys start at -3, so the counts have a margin before them. Each row has its own counts in some cases."""


class Case(seeded.Case):
    step = "bins"

    def __init__(self, seed):
        super().__init__(seed)
        choice, chance = self.draw.choice, self.chance
        self.type, shape, self.bound = choice(list(DTYPES)), choice(list(_SHAPES)), choice(list(_BINS))
        is_real = self.type in ("float", "double")
        self.is_seen = shape in ("flat", "backwards", "blocks", "image", "strided") and chance(0.3)
        """Whether each iteration goes on to read `seen[i]`, which some launches make the very count that it updated."""
        self.has_fixed_order = not is_real
        self._mark = "@atomic" if is_real or self.is_seen else choice(["@atomic", "@reduce"])
        self._ops = choice([["+=", "-="], ["+="], ["min"], ["max"], *([] if is_real else [["|="], ["^="], ["&="]])])
        row = f"{_ROW} * r + " if shape == "rows" and chance(0.6) else ""
        places = [f"h[{row}bin]", f"*(h + {row}bin)"]
        if not self.is_seen:
            places += [f"h[{row}2 * bin + 1]", f"(h + 2)[{row}bin]", f"((Pair{seed} *) h)[bin].b"]
        update = " ".join(self._update(choice(places[:4]) if at else choice(places)) for at in range(choice([1, 1, 2])))
        if self.is_seen:
            update = f"{self._update(choice(places))} out[i] = seen[i];"
        elif chance(0.2):
            update += f" for (int d = 0; d < 3; ++d) {self._mark} second[3 * (bin & 3) + d] += d + 1;"
        misses = ["", f"{self._mark} second[12] += 1;", *([] if self.is_seen else [self._update("h[200]")])]
        work = _BINS[self.bound].format(update=update, missed=choice(misses))
        work += choice(["", "", " @reduce *total += real[i];", " @reduce second[13] += key[i];"])
        dim = choice(["", "", " @dim(bins)"]) if self.bound == "remainder" and "h[bin]" in update else ""
        self.text = f"""typedef struct {{ {self.type} a, b; }} Pair{seed};
@kernel void {self.name}(const int n, const int bins, const int *key, const {self.type} *weight, const double *real,
    {self.type} *all, {self.type} *h{dim}, const {self.type} *seen, {self.type} *out, int *second, double *total) {{
  {_SHAPES[shape].format(B=choice([8, 32, 33, 64]), work=work)}
}}"""
        self.properties = {"bins": choice([True, True, 16, 50])}
        self.properties |= choice([{}, {}, {"coarsen": 3}, {"coarsen": 8}, {"pack": 2}, {"positions": 4, "pack": 3}])

    def _update(self, place):
        op, term = self.draw.choice(self._ops), self.draw.choice(["weight[i]", f"({self.type}) 1"])
        return f"{self._mark} {place} " + (f"{op} {term};" if "=" in op else f"= {op}({place}, {term});")

    def plain(self):
        return re.sub(r"@dim\(\w+\)", "", super().plain())

    def arguments(self, rng, is_exact):
        dtype, n, bins = DTYPES[self.type], int(rng.choice([0, 1, 31, 64, 257, 700])), int(rng.choice([1, 12, 50, 70]))
        key, seen = rng.integers(-3, _MOST_KEY + 1, n + 1, np.int32), rng.integers(0, 9, n + 1).astype(dtype)
        if self.is_seen and rng.random() < 0.6:
            shift, bins = int(rng.integers(0, 8)), 50
            n = int(rng.integers(1, 24))
            key = np.arange(shift, shift + n + 1, dtype=np.int32)
            seen = Part(5, _MARGIN + shift + (3 if self.bound == "misleading" else 0))
        weight, out = rng.integers(-5, 6, n + 1).astype(dtype), np.zeros(n + 1, dtype)
        real = rng.integers(-5, 6, n + 1).astype(float) if is_exact else rng.standard_normal(n + 1)
        counts = rng.integers(0, 4, _MARGIN + _ROW * (n // 50 + 1)).astype(dtype)
        return [n, bins, key, weight, real, counts, Part(5, _MARGIN), seen, out, np.ones(14, np.int32), np.ones(1)]


if __name__ == "__main__":
    sys.exit(seeded.main(Case))
