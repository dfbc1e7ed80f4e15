"""On random patterns of access, the Check mode finds the race that comparing every pair of accesses finds."""

import random
import re
from typing import NamedTuple

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

BLOCKS, PHASES, WIDTH = 2, 4, 34
READ, WRITE, ATOMIC, UPDATE = 1, 2, 3, 4
NONE, BLOCK, WARP = range(3)
VERBS = {READ: "reads", WRITE: "writes", ATOMIC: "atomically updates", UPDATE: "updates"}
SOURCE = f"""
@kernel void k(const int *barriers, const int *kinds, const int *cells, int *x) {{
  for (int g = 0; g < {BLOCKS}; ++g; @outer) {{
    @shared int s[2];
    for (int t = 0; t < 2; ++t; @inner) s[t] = 0;
    @barrier();
    for (int phase = 0; phase < {PHASES}; ++phase) {{
      for (int t = 0; t < {WIDTH}; ++t; @inner) {{
        const int at = (g * {PHASES} + phase) * {WIDTH} + t;
        int *p = cells[at] < 2 ? x + cells[at] : s + cells[at] - 2, seen;
        if (kinds[at] == {READ}) seen = *p;
        if (kinds[at] == {WRITE}) *p = 1000 * (at + 1);
        if (kinds[at] == {ATOMIC}) @atomic *p += 1;
        if (kinds[at] == {UPDATE}) ++*p;
      }}
      if (barriers[phase] == {BLOCK}) {{ @barrier(); }}
#if WARPS
      if (barriers[phase] == {WARP}) {{ @barrier("warp"); }}
#endif
    }}
  }}
}}"""


class Access(NamedTuple):
    g: int
    phase: int
    t: int
    kind: int
    cell: int
    """0 and 1 are in the argument; 2 and 3 are @shared."""

    def __str__(self):
        return f"the iteration (g = {self.g}, phase = {self.phase}, t = {self.t}) {VERBS[self.kind]}"


def races(a, b, barriers):
    if a.cell != b.cell or (a.kind == b.kind and a.kind in (READ, ATOMIC)):
        return False
    if a.g != b.g:
        return a.cell < 2
    between = barriers[a.phase : b.phase]
    return not (a.t == b.t or BLOCK in between or (WARP in between and a.t // 32 == b.t // 32))


@pytest.mark.parametrize("warps", [False, True])
def test_random_accesses(warps):
    props = {"okl/add_barriers": False, "defines": {"WARPS": int(warps)}}
    kernel, chance = toolchains.device("Check").buildKernelFromString(SOURCE, "k", props), random.Random(0)
    places = [(g, phase, t) for g in range(BLOCKS) for phase in range(PHASES) for t in (0, 1, 2, 32, 33)]
    faulty = 0
    for _ in range(2000):
        barriers = chance.choices([NONE, BLOCK, WARP][: 2 + warps], k=PHASES)
        usual, used = chance.choice([READ, READ, ATOMIC]), chance.sample(range(4), chance.randint(1, 2))
        accesses = [
            Access(*place, chance.choice([usual] * 6 + [*VERBS]), chance.choice(used))
            for place in sorted(chance.sample(places, chance.randint(2, 9)))
        ]
        kinds, cells = np.zeros((2, BLOCKS, PHASES, WIDTH), np.int32)
        for access in accesses:
            kinds[access[:3]], cells[access[:3]] = access[3:]
        pairs = [(b, a) for at, b in enumerate(accesses) for a in accesses[:at] if races(a, b, barriers)]
        arguments = np.array(barriers, np.int32), kinds, cells, np.zeros(2, np.int32)
        if not pairs:
            kernel(*arguments)
            continue
        with pytest.raises(okl.CheckError) as caught:
            kernel(*arguments)
        first, text = pairs[0][0], str(caught.value)
        assert f"race: {first} {'xxss'[first.cell]}[{first.cell % 2}]" in text, (accesses, barriers)
        assert re.search("note: (.*) it here", text)[1] in {str(a) for b, a in pairs if b is first}
        faulty += 1
    assert 500 < faulty < 1500
