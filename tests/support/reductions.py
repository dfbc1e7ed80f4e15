"""Seeded kernels that reduce, with what NumPy makes of the same terms.

Each kernel has several nests, so that they share a build. Terms are small whole numbers, which every order sums alike.
"""

import random
from dataclasses import dataclass

import numpy as np

TYPES = {"int": "i4", "uint": "u4", "long": "i8", "ulong": "u8", "float": "f4", "double": "f8"}
ON_NUMBERS = {
    "{p} += {v};": np.add,
    "{p} -= {v};": np.subtract,
    "{p} *= {v};": np.multiply,
    "{p} = {v} + {p};": np.add,
    "{p} = min({p}, {v});": np.fmin,
    "{p} = max({v}, {p});": np.fmax,
    "if ({v} < {p}) {p} = {v};": lambda old, term: term if term < old else old,
    "{p} = {p} < {v} ? {v} : {p};": lambda old, term: term if term > old else old,
}
ON_BITS = {"{p} &= {v};": np.bitwise_and, "{p} |= {v};": np.bitwise_or, "{p} ^= {v};": np.bitwise_xor}
ROWS, PLACES = 3, 6
BLOCKS = "(n + {B} - 1) / {B}"
# Each shape: its loops, its place, and the element of `out` that term i goes to, if any. `n` is a multiple of ROWS.
SHAPES = {
    "tiled": ("for (int i = 0; i < n; ++i; @tile({B}, @outer, @inner)) {{ UPDATE }}", "*{out}", lambda i, n: 0),
    "backwards": ("for (long i = n - 1; i >= 0; --i; @tile({B}, @outer, @inner)) UPDATE", "{out}[1]", lambda i, n: 1),
    "guarded": (
        f"for (int b = 0; b < {BLOCKS}; ++b; @outer) for (int t = 0; t < {{B}}; ++t; @inner) {{{{"
        " const int i = b * {B} + t; if (i < 2 || i >= n) continue; if (i % 3) UPDATE }}",
        "{out}[0]",
        lambda i, n: 0 if i >= 2 and i % 3 else None,
    ),
    "run-time block": ("for (int i = 0; i < n; ++i; @tile(width, @outer, @inner)) UPDATE", "{out}[0]", lambda i, n: 0),
    "two axes": (
        "for (int r = 0; r < 3; ++r; @tile(2, @outer, @inner))"
        " for (int c = 0; c < n / 3; ++c; @tile(16, @outer, @inner))"
        " {{ const int i = r * (n / 3) + c; UPDATE }}",
        "{out}[0]",
        lambda i, n: 0,
    ),
    "constant loop": (
        "for (int j = 0; j < n / 3; ++j; @tile({B}, @outer, @inner))"
        " for (int k = 0; k < 3; ++k) {{ const int i = 3 * j + k; UPDATE }}",
        "{out}[2 * k]",
        lambda i, n: 2 * (i % 3),
    ),
    "through shared": (
        f"for (int b = 0; b < {BLOCKS}; ++b; @outer) {{{{ @shared int s[{{B}}];"
        " for (int t = 0; t < {B}; ++t; @inner) s[{B} - 1 - t] = b * {B} + t;"
        " for (int t = 0; t < {B}; ++t; @inner) {{ const int i = s[t]; if (i < n) UPDATE }} }}",
        "{out}[0]",
        lambda i, n: 0,
    ),
    "rows": (
        "for (int r = 0; r < 3; ++r; @outer) for (int t = 0; t < {B}; ++t; @inner)"
        " for (int i = r * (n / 3) + t; i < (r + 1) * (n / 3); i += {B}) UPDATE",
        "{out}[r]",
        lambda i, n: i // (n // 3),
    ),
    "variable": (
        "for (int r = 0; r < 3; ++r; @outer) {{ {T} own = {out}[r]; for (int c = 0; c < n / 3; c += width)"
        " for (int t = 0; t < width; ++t; @inner) {{ const int i = r * (n / 3) + c + t; if (c + t < n / 3) UPDATE }}"
        " for (int t = 0; t < width; ++t; @inner) if (t == width - 1) {out}[r] = own; }}",
        "own",
        lambda i, n: i // (n // 3),
    ),
    "shared": (
        "for (int r = 0; r < 3; ++r; @outer) {{ @shared {T} s[2]; s[1] = {out}[r];"
        " for (int y = 0; y < 4; ++y; @inner) for (int t = 0; t < 8; ++t; @inner)"
        " for (int i = r * (n / 3) + 8 * y + t; i < (r + 1) * (n / 3); i += 32) UPDATE {out}[r] = s[1]; }}",
        "s[1]",
        lambda i, n: i // (n // 3),
    ),
}


@dataclass
class Nest:
    shape: str
    attribute: str
    type: str
    form: str
    block: int

    def okl(self, number):
        loops, place, _ = SHAPES[self.shape]
        names = {"B": self.block, "T": self.type, "out": f"out{number}"}
        update = self.form.format(p=place.format(**names), v=f"x{number}[i]")
        return loops.format(**names).replace("UPDATE", f"{self.attribute} {update}")

    def data(self, n, rng):
        dtype, operation = np.dtype(TYPES[self.type]), (ON_NUMBERS | ON_BITS)[self.form]
        terms, start = rng.integers(-99, 99, n + 1), rng.integers(-99, 99, PLACES)
        if operation is np.multiply:
            terms = np.where(rng.random(n + 1) < 8 / (n + 1), 2, np.where(terms < 0, -1, 1))
        elif operation in (np.bitwise_and, np.bitwise_or):
            terms = (rng.random(n + 1) < 8 / (n + 1)) << rng.integers(0, 30, n + 1)
            terms = ~terms if operation is np.bitwise_and else terms
        terms, start = terms.astype(dtype), start.astype(dtype)
        if dtype.kind == "f" and rng.random() < 0.6:
            ignores = operation not in (np.add, np.subtract, np.multiply)
            terms[rng.random(n + 1) < (rng.choice([0.5, 1]) if ignores else 0.5 / (n + 1))] = np.nan
            start[rng.random(PLACES) < 0.4 * ignores] = np.nan
        return terms, start

    def expected(self, n, terms, start):
        result, operation = start.copy(), (ON_NUMBERS | ON_BITS)[self.form]
        with np.errstate(all="ignore"):
            for i in range(n):
                if (at := SHAPES[self.shape][2](i, n)) is not None:
                    result[at] = operation(result[at], terms[i])
        return result


def nests(seed):
    """One of each shape."""
    rng, found = random.Random(seed), []
    for at, shape in enumerate(SHAPES):
        type = rng.choice([*TYPES, "float", "double"])
        form = rng.choice([*ON_NUMBERS, *(() if type in ("float", "double") else ON_BITS)])
        found.append(Nest(shape, ("@reduce", "@atomic")[(seed + at) % 2], type, form, rng.choice([5, 32, 45, 64, 300])))
    return found


def source(seed, shapes=slice(None)):
    chosen = list(enumerate(nests(seed)[shapes]))
    parameters = "".join(f", @restrict const {nest.type} *x{at}, {nest.type} *out{at}" for at, nest in chosen)
    body = "\n".join(nest.okl(at) for at, nest in chosen)
    return f"@kernel void k(const int n, const int width{parameters}) {{\n{body}\n}}"


def check(device, seed, sizes, props=None, shapes=slice(None)):
    kernel, rng = device.buildKernelFromString(source(seed, shapes), "k", props), np.random.default_rng(seed)
    chosen = nests(seed)[shapes]
    for n, width in sizes:
        data = [nest.data(n, rng) for nest in chosen]
        expected = [nest.expected(n, *pair) for nest, pair in zip(chosen, data, strict=True)]
        kernel(n, width, *(array for pair in data for array in pair))
        for nest, (_, actual), wanted in zip(chosen, data, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"seed {seed}, n = {n}, width = {width}: {nest}")
