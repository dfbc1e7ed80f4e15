"""Random kernels in which a block works on one row, with several positions for each thread forced."""

import sys

import numpy as np

from tests.support import seeded
from tests.support.seeded import DTYPES, Part

_SWEEPS = [
    "for (int c = t; c < length; c += {B}) {{ {work} }}",
    "for (long c = t; c <= length - 1; c += {B}) {{ {work} }}",
    "for (unsigned c = t; c < length; c += {B}) {{ {work} }}",
    "for (int c = length - 1 - t; c >= 0; c -= {B}) {{ {work} }}",
    "for (int p = begin + t; p < starts[r + 1]; p += {B}) {{ const int c = p - begin; {work} }}",
    "for (int c = t; c < length; c += {B}) {{ if (c % 5 == 2) continue; {work} }}",
    "for (int c = t; c < length; c += {B}) {{ if (c > 300) break; {work} }}",
    "for (int c = 2 * t; c < length; c += 2 * {B}) {{ {work} }}",
    "for (int first = 0; first < length; first += {B}) {{ const int c = first + t; if (c < length) {{ {work} }} }}",
    "for (int c = 3 * t; c < min(3 * t + 3, length); ++c) {{ {work} }}",
    "if (t < 20) for (int c = t; c < length; c += 20) {{ {work} }}",
    "if (t % 3) for (int c = t; c < length; c += {B}) {{ {work} }}",
    "if (t < length) {{ const int c = t; {work} }}",
    "int c = t; while (c < length) {{ {work} c += {B}; }}",
]
_BLOCKS = [(8,), (16,), (32,), (32,), (48,), (64,), (64,), (100,), (128,), (256,), (256,), (512,), (8, 4), (16, 6)]


class Case(seeded.Case):
    step = "positions"

    def __init__(self, seed):
        super().__init__(seed)
        choice = self.draw.choice
        self.type, self._block = choice(["float", "float", "double", "int"]), choice(_BLOCKS)
        self._size, type = int(np.prod(self._block)), self.type
        kinds = [self._sum, self._sum, self._greatest, self._tree, self._scan, self._kept, self._to_memory, self._total]
        phases = [choice(kinds)() for _ in range(self.draw.randint(1, 3))]
        if self.chance(0.25):  # The rows of one block then pass different numbers of barriers.
            phases[-1] = f"for (int again = 0; again < r % 3; ++again) {{ {phases[-1]} }}"
        phases.append(self._sweep("y[begin + c] = x[begin + c] * top + sum + OWN;"))
        phases.append(choice(["", "results[2 * r] = sum;"]))
        guard = choice(["", "", "", "if (r % 3 == 1) continue;", "if (length == 0) continue;"])
        self._text = f"""@kernel void {self.name}(const int rows, const int *starts, const {type} *x, {type} *y,
    {type} *results, {type} *total) {{
  for (int r = 0; r < rows; ++r; @outer) {{
    const int begin = starts[r], length = starts[r + 1] - begin;
    {guard}
    @shared {type} s[{self._size}];
    DECLARE_OWN
    {type} top = -9, sum = 0;
    {self._inner("OWN = t & 1;")}
    {(chr(10) + "    ").join(phases)}
  }}
}}"""
        self.text = self._text.replace("DECLARE_OWN", f"@exclusive {type} own;").replace("OWN", "own")
        longest = self._block[-1]
        parts = choice([each for each in (2, 3, 4, 7, 8, 16, 32, longest // 16, longest // 32) if 1 < each <= longest])
        self.properties = {"positions": parts} | choice([{}, {"pack": 2}, {"pack": 3}, {"pack": 4}, {"coarsen": 2}])

    def plain(self):
        text = self._text.replace("DECLARE_OWN", f"{self.type} own[{self._size}];").replace("OWN", "own[t]")
        return text.replace("@reduce", "")

    def _inner(self, work):
        if len(self._block) == 1:
            return f"for (int t = 0; t < {self._size}; ++t; @inner) {{ {work} }}"
        width, height = self._block
        loops = f"for (int j = 0; j < {height}; ++j; @inner) for (int i = 0; i < {width}; ++i; @inner)"
        return f"{loops} {{ const int t = {width} * j + i; {work} }}"

    def _sweep(self, work):
        return self._inner(self.draw.choice(_SWEEPS[:1] * 4 + _SWEEPS).format(B=self._size, work=work))

    def _term(self):
        return self.draw.choice(["x[begin + c]", "x[begin + c] * x[begin + c]", "x[begin + c] - top", "1"])

    def _sum(self):
        return self._sweep(f"@reduce sum += {self._term()};")

    def _greatest(self):
        return self._sweep("@reduce top = max(top, x[begin + c]);" + self.draw.choice(["", " @reduce sum -= 1;"]))

    def _to_memory(self):
        return self._sweep(f"@reduce results[2 * r + 1] += {self._term()};")

    def _total(self):
        return self._sweep(f"@reduce *total += {self._term()};")

    def _kept(self):
        return self._sweep(f"OWN += {self._term()};")

    def _tree(self):
        """A reduction as people write it by hand."""
        size, fill = self._size, self._inner("s[t] = t < length ? x[begin + t] : 0;")
        halve = self._inner(f"if (t < d && t + d < {size}) s[t] += s[t + d];")
        return f"{fill} for (int d = {1 << (size - 1).bit_length() - 1}; d > 0; d /= 2) {halve} sum += s[0];"

    def _scan(self):
        fill = self._inner("s[t] = t < length ? x[begin + t] : 0;")
        shift = self._inner("OWN = t >= d ? s[t - d] : 0;") + " " + self._inner("s[t] += OWN;")
        return f"{fill} for (int d = 1; d < {self._size}; d *= 2) {{ {shift} }} {self._inner('OWN = s[t];')}"

    def arguments(self, rng, is_exact):
        size, dtype = self._size, DTYPES[self.type]
        lengths = rng.choice([0, 1, 17, size - 1, size, size + 1, 2 * size, 3 * size - 5], rng.choice([0, 1, 5, 9]))
        starts = np.r_[0, lengths.cumsum()].astype(np.int32)
        count = max(int(starts[-1]), 1)
        x = (rng.integers(-3, 4, count) if is_exact else 3 * rng.standard_normal(count)).astype(dtype)
        y = Part(2) if rng.random() < 0.4 else np.zeros_like(x)
        return [len(lengths), starts, x, y, np.ones(2 * len(lengths) + 1, dtype), np.ones(1, dtype)]


if __name__ == "__main__":
    sys.exit(seeded.main(Case))
