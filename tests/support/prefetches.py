"""Holds prefetches to what a kernel reads without them.

`python -m tests.support.prefetches FIRST COUNT` runs random kernels.

Both builds run on the CPU, where prefetches.hpp notes each load. An array counts as no longer than from the first byte
that the plain build reads of it in that launch to the last.
"""

import ctypes
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import okl_py as okl
from okl_py import pipeline
from okl_py.translation.inspection import verify_stage
from tests.support import warps
from tests.support.stages import all_steps_off, nest

ARRAYS = {"list": np.int32, "map": np.int32, "ids": np.int32, "u": np.float64, "w": np.float64, "v": np.float64}
PARAMETERS = (
    "const int n, const int m, @restrict const int *list, @restrict const int *map, @restrict int *ids,"
    "@restrict const double *u, @restrict const double *w, @restrict double *v"
)
SIZES = (0, 1), (1, 0), (1, 40), (2, 3), (3, 0), (3, 1), (7, 20), (5, 150)
"""Of `n` and `m`."""
_HELPERS = """struct Pair { int id; double x[3]; };
double get(const double *p, const int at, const int is_wanted) { return is_wanted ? p[at] : 0; }
double maybe(const double &x, const int is_wanted) { return is_wanted ? x : 0; }
int clear(int *p) { return *p = 0; }"""
_ARRAY_BYTES, _MOST_REQUESTS = 2**17, 2**14


class Case(NamedTuple):
    body: str
    steps: dict | None = None
    outer: str = "for (int g = 0; g < n; ++g; @outer)"

    def source(self, name):
        text = nest(self.body, PARAMETERS, _HELPERS).replace(self._field_defaults["outer"], self.outer, 1)
        return text.replace("void k(", f"void {name}(")

    def properties(self, prefetch):
        steps = {**(self.steps or {}), "prefetch": True} if prefetch else {}
        return all_steps_off() | steps | {"vectorize": 1}


def arrays(seed):
    """The rows of one block of memory. `list` holds -1 to 4, and `map` and `ids` nothing below zero."""
    draw, memory = np.random.default_rng(seed), np.empty((len(ARRAYS), _ARRAY_BYTES), np.uint8)
    for row, type, bounds in zip(memory, ARRAYS.values(), [(-1, 5), (0, 999), (0, 6), *[(-9, 9)] * 3], strict=True):
        row.view(type)[:] = draw.integers(*bounds, len(row.view(type)))
    return memory


def arguments(memory):
    return [row.view(type) for row, type in zip(memory, ARRAYS.values(), strict=True)]


class Run(NamedTuple):
    memory: np.ndarray
    is_read: np.ndarray
    requests: list


class Watched(warps.Program):
    header = "prefetches.hpp"
    flags = (
        "-O0 -std=c++17 -shared -fPIC -w -Wl,-Bsymbolic -fsanitize=kernel-address --param=asan-stack=0"
        " --param=asan-globals=0 --param=asan-instrumentation-with-call-threshold=0"
    )

    def adapted(self, source):
        return re.sub(r"(void okl_prefetch\(.*\{)", r"\1 note_prefetch(start, bytes);", super().adapted(source))

    def watch(self, kernel, sizes, given):
        memory, is_read, requests = given.copy(), np.zeros(given.shape, bool), np.empty((_MOST_REQUESTS, 2), np.int64)
        watch = (ctypes.c_long * 6).in_dll(self._library, "watch")
        watch[:] = memory.ctypes.data, memory.size, is_read.ctypes.data, requests.ctypes.data, 0, _MOST_REQUESTS
        self.call_in_place(kernel, *sizes, *arguments(memory))
        assert watch[4] <= _MOST_REQUESTS
        return Run(memory, is_read, requests[: watch[4]].tolist())


def fault(plain, tuned):
    extents = {}
    for at, (name, row) in enumerate(zip(ARRAYS, plain.is_read, strict=True)):
        if (tuned.is_read[at] > row).any():
            return f"it loads more of '{name}'"
        if row.any():
            extents[name] = at * _ARRAY_BYTES + int(row.argmax()), (at + 1) * _ARRAY_BYTES - int(row[::-1].argmax())
    for start, size in tuned.requests:
        if not any(first <= start < start + size <= end for first, end in extents.values()):
            return f"it asks for {start, start + size}, and reads {extents}"
    return "" if np.array_equal(plain.memory, tuned.memory) else "its results differ"


class Outcome(NamedTuple):
    faults: dict
    """By the sizes of the launch."""
    asked: set
    """The names of the arrays that some launch prefetches."""


def outcomes(cases, folder):
    builds = [(f"k{at}_{prefetch}", case, prefetch) for at, case in enumerate(cases) for prefetch in (False, True)]
    program = Watched([okl.translate(c.source(name), "CUDA", c.properties(on)) for name, c, on in builds], folder)
    launches = {sizes: arrays(seed) for seed, sizes in enumerate(SIZES)}
    for at in range(len(cases)):
        faults, asked = {}, set()
        for sizes, memory in launches.items():
            plain, tuned = (program.watch(f"k{at}_{prefetch}", sizes, memory) for prefetch in (False, True))
            if found := fault(plain, tuned):
                faults[sizes] = found
            rows = {start // _ARRAY_BYTES for start, _ in tuned.requests}
            asked |= {name for row, name in enumerate(ARRAYS) if row in rows}
        yield Outcome(faults, asked)


_OUTER = [
    *[Case._field_defaults["outer"]] * 4,
    "for (long g = 1; g <= n; ++g; @outer)",
    "for (int g = n - 1; g >= 0; --g; @outer)",
    "for (int g = 2; g < 2 * n; g += 2; @outer)",
    "for (unsigned g = 0; g < n; ++g; @outer)",
    "for (char g = 0; g < 3; ++g; @outer)",
    "for (int g = 0; g < n; ++g; @tile(2, @outer, @outer))",
    "for (int h = 0; h < 2; ++h; @outer) if (m != h) for (int g = h * n; g < h * n + n; ++g; @outer)",
]
_INNER = [
    *["for (int t = 0; t < 32; ++t; @inner) {"] * 4,
    "for (int t = 0; t < 20; ++t; @inner) {",
    "for (int t = 31; t >= 0; --t; @inner) {",
    "for (long t = 1; t < 32; t += 3; @inner) {",
    "for (unsigned t = 0; t < 32; ++t; @inner) {",
    "for (char t = 4; t <= 30; ++t; @inner) {",
]
_PLANE = "for (int y = 0; y < {}; ++y; @inner) for (int x = 0; x < {}; ++x; @inner) {{ const int t = 8 * y + x;"
_LOOPS = [
    *["int J = 0; J < 3; ++J"] * 3,
    "int J = 3; J > 0; --J",
    "long J = 1; J <= 6; J += 2",
    "unsigned J = 0; J < 2; ++J",
    "char J = 2; J >= 0; J -= 2",
    "int J = 0; J < 0; ++J",
    "int J = 0; J < m % 4; ++J",
]
_TESTS = (
    "t < 20; t < m; t >= 3; t != 7; 2 * t < 41; 31 - t > m; t % 2 == 0; 32 * g + t < m; g < m; g > 0; g != 1; m; "
    "m && g / m < 1; list[g] > 0; list[g + J] > 0; list[t] > 0; J < 2; J != 1; J < m; J + t < 32; e > 1; own < 3; "
    "J && 6 / J > m; m > 2 && map[g] % 2; ids[g] > 1; w[g] > 0; g < 2 || list[g]; !(g & 1); t - 1u < m"
)
_TILES = "g; g; g; 14 - g; e; e; own; list[g] + 1; list[e + J] + 1; ids[g]; g / 2; g * (m % 2); m ? g % m : 0"
_PLACES = (
    "t; t; t + 32 * J; t + 32 * J; 300 - t - 32 * J; 2 * t + J; t / 2; t % 8 + 8 * J; t + m * J; t * (J + 1); "
    "map[32 * g + t] % 35; 35 * J + map[32 * g + t] % 35; (map[t] & 31) + 32 * J; (t < 16 ? t : t + J); t + list[J] + 1"
)
_READS = (
    "{ const int i = I; r += A[i] * A[i + 32]; } # r += C ? A[I] : 1; # "
    "r += (C) && A[I]; # { const double *p = &A[I]; r += p[1]; } # { const double *p = A + I; p += 9; r += *p; } # "
    "{ int i = I; if (C) i = t; r += A[i]; } # { int i = I; r += (i = t, A[i]); } # r += get(A, I, C); # "
    "r += ((const double4 *) A)[I].y; # r += sizeof(A[I]) + (&A[I] - A); # { int i = I; r += A[i++]; r += A[i]; }"
)


def random_case(seed):
    draw = random.Random(seed)
    is_plane = draw.random() < 0.3

    def one_of(text, counters, separator="; "):
        text = draw.choice(text.split(separator))
        return re.sub(r"\bJ\b", draw.choice(counters or ["1"]), text)

    def test(counters):
        return one_of(f"{_TESTS}; y < 3; list[y + g] > 0; x + y > 0; x < 7" if is_plane else _TESTS, counters)

    def statement(depth, counters):
        kind = draw.choice(["read"] * (2 + 3 * depth) + ["if", "if", "for", "for", "else", "jump", "other"])
        if kind == "read":
            place = one_of(f"{_PLACES}; x + 8 * map[y] % 64; x + m * y" if is_plane else _PLACES, counters)
            index = f"{draw.choice([32, 96, 140])} * ({one_of(_TILES, counters)}) + {place}"
            read = one_of(_READS, counters, " # ") if draw.random() < 0.5 else "r += A[I];"
            parts = {"A": draw.choice("uuw"), "I": index, "C": test(counters)}
            return re.sub(r"\b[AIC]\b", lambda match: parts[match[0]], read)
        if kind == "jump":
            return f"if ({test(counters)}) {draw.choice(['continue', 'break']) if counters else 'continue'};"
        if kind == "for":
            counter = f"j{depth}"
            return f"for ({draw.choice(_LOOPS).replace('J', counter)}) {block(depth, [*counters, counter])}"
        body = block(depth, counters)
        if kind == "other":
            return draw.choice([f"switch (m) {{ case 0: break; default: {body} }}", f"own = t % 2; {body}"])
        return f"if ({test(counters)}) {body}" + (f" else {block(depth, counters)}" if kind == "else" else "")

    def block(depth, counters):
        return f"{{ {' '.join(statement(depth + 1, counters) for _ in range(draw.randint(1, 2)))} }}"

    def phase(body):
        header = _PLANE.format(*draw.choice([(4, 8), (4, 8), (3, 8), (2, 7)])) if is_plane else draw.choice(_INNER)
        return f"{header} {body} }}"

    whole = _PLANE.format(4, 8) if is_plane else _INNER[0]
    parts = [
        draw.choice(["", "", "", "if (list[g] < 0) continue;", "if (g >= m) continue;"]),
        f"const int e = {draw.choice(['g', 'list[g] + 1', 'ids[g]', '14 - g'])};",
        "@shared double s[32]; @exclusive double r; @exclusive int own;",
        f"{whole} r = 0; own = {draw.choice(['g', 'list[g] + 1', 'ids[g]'])}; s[t] = t; }}",
        *(phase(statement(0, []) + block(-1, [])) for _ in range(draw.randint(2, 3))),
        f"{whole} v[32 * g + t] += r + s[31 - t]; }}",
    ]
    if draw.random() < 0.2:
        parts.insert(draw.randint(4, len(parts) - 1), phase("if (t == 4) ids[g] = 0;"))
    steps = {
        "pack": draw.choice([1, 1, 2, 3]),
        "coarsen": draw.choice([1, 1, 2, 3]),
        "post_updates": draw.random() < 0.5,
    }
    return Case("\n".join(parts), steps, draw.choice(_OUTER))


def main(first, count):
    pipeline.OBSERVERS.append(verify_stage)
    seeds, failed, taken = range(int(first), int(first) + int(count)), 0, 0
    for batch in (seeds[at : at + 20] for at in range(0, len(seeds), 20)):
        with tempfile.TemporaryDirectory() as folder:
            for seed, outcome in zip(batch, outcomes(list(map(random_case, batch)), Path(folder)), strict=True):
                failed, taken = failed + bool(outcome.faults), taken + bool(outcome.asked & {"u", "w"})
                if outcome.faults:
                    print(f"seed {seed}: {outcome.faults}", flush=True)
    print(f"{failed} of {len(seeds)} seeds failed; {taken} prefetched an input")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
