"""Random kernels on a grid of two axes, whose tiles past the edge would fail or leave a trace if they ran."""

import sys

import numpy as np

from tests.support import seeded
from tests.support.seeded import DTYPES

_KERNEL = """@kernel void {name}(const int m, const int n, const int k, @restrict const {real} *A,
    @restrict const {real} *B, {real} *C, int *marks, int *counts, {real} *total) {{
  for (int gy = 0; gy < (m + 3) / 4; ++gy; @outer) {{
    for (int gx = 0; gx < (n + 3) / 4; ++gx; @outer) {{
      const int rows = (m + 3) / 4, columns = (n + 3) / 4, tile = gx + columns * gy;
      @shared {real} a[4][4], b[4][4], own[4][4];
      @shared int hits;
      hits = 0;
      {phases}
    }}
  }}
}}"""
_INSIDE = "4 * gy + y < m && 4 * gx + x < n"
_ELEMENT = "C[(4 * gy + y) * n + 4 * gx + x]"


def _inner(body):
    return f"for (int y = 0; y < 4; ++y; @inner) for (int x = 0; x < 4; ++x; @inner) {{ {body} }}"


class Case(seeded.Case):
    """A product through shared memory, with other work before it, within its loop and after it."""

    step = "coarsen"

    def __init__(self, seed):
        super().__init__(seed)
        self.type = self.draw.choice(["float", "double"])
        phases = [_inner("own[y][x] = x - y;"), self._extras(), self._product(), self._extras(), self._extras()]
        phases.append(_inner(f"if ({_INSIDE}) {_ELEMENT} {self.draw.choice(['=', '+='])} own[3 - y][x] + hits;"))
        self.text = _KERNEL.format(name=self.name, real=self.type, phases="\n      ".join(phases))
        self.properties = {"coarsen": self.draw.choice([[2, 2], [3, 2], [2, 4], [4, 1], [1, 3]]), "pack": 1}
        self.properties |= self.draw.choice(
            [{}, {}, {}, {"pad": 1}, {"unroll_trips": 4}, {"post_updates": True}, {"pack": 2}]
        )

    def _product(self):
        stage = _inner(
            "a[y][x] = 4 * gy + y < m && p + x < k ? A[(4 * gy + y) * k + p + x] : 0;"
            " b[y][x] = p + y < k && 4 * gx + x < n ? B[(p + y) * n + 4 * gx + x] : 0;"
        )
        multiply = _inner("for (int j = 0; j < 4; ++j) own[y][x] += a[y][j] * b[j][x];")
        return f"for (int p = 0; p < k; p += 4) {{ {stage} {multiply} {self._extras()} }}"

    def _extras(self):
        harmless = [self._division, self._search, self._uneven_loop, self._branch, self._hit]
        writes = [self._take, self._countdown, self._loan, self._atomic, self._total, self._update]
        return " ".join(self.draw.choice(writes if self.chance(0.3) else harmless)() for _ in range(2))

    def _division(self):
        """The first tile past either edge would divide by zero."""
        return _inner("own[y][x] += 12 / (columns - gx) + 12 % (rows - gy);")

    def _search(self):
        """For a tile past the edge the loop would leave the array."""
        return _inner("int at = gx; while (at != columns - 1) own[y][x] += B[4 * ++at];")

    def _uneven_loop(self):
        """It holds barriers, and has a different length for each tile."""
        swap = f"{_inner('spare[y][x] = own[x][y];')} {_inner('own[y][x] = spare[3 - y][x] + 1;')}"
        return f"for (int q = 0; q < (gx + gy) % 3; ++q) {{ @shared {self.type} spare[4][4]; {swap} }}"

    def _branch(self):
        """It holds a load that all tiles have in common, and in some groups they all take it."""
        extra = self._atomic() if self.chance(0.3) else ""
        return f"if (gx + gy > {self.draw.randrange(4)}) {{ {_inner('own[y][x] += A[0];')} {extra} }}"

    def _hit(self):
        return _inner("if (x <= gx && y != gy) { @atomic hits += 1; }")

    def _take(self):
        """It reads a value that it then overwrites, so a tile that ran twice would see the new one."""
        return _inner("int *mark = marks + 16 * tile + 4 * y + x; own[y][x] += *mark % 5; *mark += 1;")

    def _countdown(self):
        """The loop depends on what it writes."""
        return _inner("int *mark = marks + 16 * tile + 4 * y + x; while (*mark % 4) { ++*mark; own[y][x] += 1; }")

    def _loan(self):
        """A tile that ran only the part of each trip before the write would come to divide by zero."""
        trip = "own[y][x] += 12 / --credit; if (q) { @atomic counts[q] += 1; } ++credit;"
        return _inner(f"int credit = 2 + tile % 2; for (int q = 0; q < 3; ++q) {{ {trip} }}")

    def _atomic(self):
        return _inner("@atomic counts[(gx + x) % 3] += gy + 1;")

    def _total(self):
        return _inner("@reduce *total += own[y][x];")

    def _update(self):
        return _inner(f"if ({_INSIDE}) {_ELEMENT} += own[y][x];")

    def arguments(self, rng, is_exact):
        m, n = map(int, rng.choice([1, 4, 9, 13, 16, 19, 27], 2))
        k = int(rng.choice([1, 4, 6]))

        def data(count):
            return (rng.integers(-3, 4, count) if is_exact else rng.standard_normal(count)).astype(DTYPES[self.type])

        marks = rng.integers(0, 9, 16 * -(-m // 4) * -(-n // 4)).astype(np.int32)
        return [m, n, k, data(m * k), data(k * n), data(m * n), marks, np.zeros(3, np.int32), data(1)]


if __name__ == "__main__":
    sys.exit(seeded.main(Case))
